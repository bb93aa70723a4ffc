import os

import numpy as np
import pytest

from kinfold.worker.runtime.cache import ArrayCache
from tests.harness import work
from tests.harness.api import eventually, path_of
from tests.harness.reference import CASES, check_reference
from tests.store.conftest import new_backend

pytestmark = pytest.mark.xdist_group("stack")


def shards_of(worker, job):
    return worker.events("Step started", job_id=job["id"], step="shard")


@pytest.mark.parametrize("case", CASES)
def test_reference_case(stack, shared, case):
    check_reference(shared, stack.api, case)


def test_both_workers_take_shards_and_the_result_is_that_of_one_process(stack, baseline, api):
    def shared_job():
        """On a busy machine, one worker may finish these short shards before the other has woken."""
        job = stack.api.run(baseline.spec)
        return all(shards_of(worker, job) for worker in stack.workers) and job

    baseline.check(stack.api, eventually(shared_job))
    alone = api.run(baseline.spec | {"data": work.population(api)})
    work.assert_same_tables(work.tables(api, alone), baseline.tables, rel_tol=1e-6, abs_tol=1e-6)


def test_a_sharded_scan_equals_a_whole_one_and_a_small_one_is_not_sharded(stack, api):
    ours, theirs = (work.population(each, 1600, 12_500) for each in (stack.api, api))
    sharded, whole = (
        each.run(work.scan(data, "gblup") | {"variance": "per_marker"})
        for each, data in ((stack.api, ours), (api, theirs))
    )
    assert sum(len(shards_of(worker, sharded)) for worker in stack.workers) > 1
    work.assert_same_tables(work.tables(stack.api, sharded), work.tables(api, whole), rel_tol=1e-4, abs_tol=1e-5)
    small = stack.api.run(work.scan(work.population(stack.api, 40, 60)))
    assert not any(shards_of(worker, small) for worker in stack.workers)


def test_an_array_cached_on_one_host_is_found_on_another(stack, baseline, tmp_path, monkeypatch):
    for name, value in stack.storage.settings.items():
        monkeypatch.setenv(name, value)
    urls = {name: stack.service.settings[name] for name in ("database_url", "storage_url")}
    owners = [baseline.spec["data"]["genotypes"]]
    here, there = (ArrayCache(new_backend(tmp_path / host, **urls), owners) for host in ("here", "there"))
    assert there.get("key") is None
    here.put("key", {"kinship": np.eye(3)})
    np.testing.assert_equal(eventually(lambda: there.get("key")), {"kinship": np.eye(3)})
    for cache in (here, there):
        cache.backend.database.engine.dispose()


def test_views_come_from_the_shared_storage(stack, baseline):
    job = baseline.job
    for url in (
        job["plots"][0]["url"],
        job["plots"][0]["url"],
        stack.api.get(job["spec"]["data"]["phenotypes"])["files"][0]["url"],
    ):
        assert len(stack.api.http.get(url).raise_for_status().content) > 1000


def test_shards_and_deleted_data_leave_nothing_behind(stack, baseline):
    def folders(id_):
        paths = [each["path"].split("/") for each in stack.storage.store.list().collect()]
        return {path[2] for path in paths if path[1:2] == [id_]}

    eventually(lambda: len([name for name in folders(baseline.job["id"]) if not name.startswith("view")]) == 1)
    data = work.population(stack.api, 50, 80)
    stack.api.run(work.scan(data, "gblup"))
    eventually(lambda: len(folders(data["genotypes"])) > 2)  # The upload, what was read from it, and cached arrays.
    stack.api.http.delete(path_of(data["genotypes"])).raise_for_status()
    eventually(lambda: not folders(data["genotypes"]))
    # Unlike rglob, this passes over a folder that vanishes meanwhile.
    eventually(lambda: not any(data["genotypes"] in inside for _, inside, _ in os.walk(stack.folder)))


def test_text_of_any_kind_survives_postgresql_and_s3(stack):
    name, labels = "récolte 100% [a]*#?+.csv", {"種": "'; --\\"}
    answer = stack.api.http.post(
        "/v1/datasets", data={"kind": "phenotypes"}, files={"file": (name, b"id,y\nA,1\nB,2\n")}
    )
    [file] = stack.api.succeeded(answer.json())["files"]
    assert (file["name"], stack.api.http.get(file["url"]).content) == (name, b"id,y\nA,1\nB,2\n")
    job = stack.api.run(work.TINY | {"labels": labels})
    assert stack.api.http.get("/v1/jobs", params={"label": "種='; --\\"}).json()["items"] == [job]
    for path in ("/v1/jobs/%00", "/v1/jobs?label=a=%00", "/v1/jobs?cursor=%00"):
        assert stack.api.http.get(path).status_code in (404, 422)
