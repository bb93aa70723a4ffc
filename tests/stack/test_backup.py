"""The recipe of docs/deployment.md, from the full stack to a single folder and back."""

import pytest

from tests.harness import work
from tests.harness.api import Api
from tests.harness.processes import Service, kinfold
from tests.stack.conftest import catch

pytestmark = pytest.mark.xdist_group("stack")


def run(*arguments, **settings):
    done = kinfold(*arguments, **settings)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_backup_of_a_running_service_restores_anywhere(stack, baseline, tmp_path):
    caught = catch(stack.api, stack.workers, baseline.spec)
    run("backup", tmp_path / "first", **stack.service.settings)
    caught.resume()

    single = Service(tmp_path / "single")
    run("restore", tmp_path / "first", **single.settings)
    assert "empty" in kinfold("restore", tmp_path / "first", **single.settings).stderr
    key = run("keys", "create", **single.settings)
    single.api = Api(single.api.url, key)
    with single:
        assert single.api.get(baseline.job) == baseline.job
        baseline.check(single.api, baseline.job)
        resumed = work.tables(single.api, single.api.succeeded(caught.job))
        work.assert_same_tables(resumed, baseline.tables, rel_tol=1e-6, abs_tol=1e-6)
        run("backup", tmp_path / "second", **single.settings)

    urls = {"database_url": stack.postgres.new_database("restored"), "storage_url": f"{stack.storage.url}/restored"}
    again = Service(tmp_path / "again", "api", key, **stack.storage.settings, **urls)
    run("restore", tmp_path / "second", **again.settings)
    assert run("keys", "webhook-secret", **again.settings) == run("keys", "webhook-secret", **stack.service.settings)
    try:
        again.answering()
        baseline.check(again.api, baseline.job)
        assert Api(again.api.url).http.get("/v1/jobs").status_code == 401
    finally:
        again.stop()
