"""Other people's machines: a pooler, TLS, another application's variables, and nowhere to write."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import psycopg
import pytest
from kombu.exceptions import OperationalError
from sqlalchemy import text

from kinfold.core.data import loops
from kinfold.store.settings import Settings
from kinfold.worker.runtime.broker import Doorbell, celery_app
from tests.harness import work
from tests.harness.api import PATIENCE, accepted, eventually, path_of
from tests.harness.processes import KINFOLD, Process, Service, environment, kinfold, kinfold_here, program
from tests.harness.servers import PgBouncer, Postgres, TlsRedis
from tests.stack.conftest import catch
from tests.store.conftest import new_backend

FOREIGN = ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL", "CELERY_RESULT_BACKEND")
MEMORY = 2 * 10**9


@pytest.fixture(scope="module")
def servers():
    with ExitStack() as held:
        folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="kinfold-elsewhere-")))
        folder.chmod(0o755)  # PostgreSQL and PgBouncer may run as another user.
        postgres = held.enter_context(Postgres(folder)).start()
        pooler = held.enter_context(PgBouncer(folder, postgres)).start()
        yield SimpleNamespace(postgres=postgres, pooler=pooler, redis=held.enter_context(TlsRedis(folder)).start())


def reach(url):
    Doorbell(celery_app(Settings(broker_url=url))).check()


def test_redis_must_show_a_trusted_certificate_for_its_name(servers):
    bare = servers.redis.url.partition("?")[0]
    for url in (bare, f"{bare}?ssl_check_hostname=true", servers.redis.url.replace("127.0.0.1", "localhost")):
        with pytest.raises(OperationalError, match="CERTIFICATE_VERIFY_FAILED"):
            reach(url)
    reach(servers.redis.url)
    reach(f"{bare}?ssl_cert_reqs=none")
    with pytest.raises(ValueError, match="ssl_cert_reqs takes"):
        reach(f"{bare}?ssl_cert_reqs=Required")


@pytest.mark.parametrize("variable", FOREIGN)
def test_another_applications_celery_variables_are_ignored(servers, monkeypatch, variable):
    monkeypatch.setenv(variable, f"redis://127.0.0.1:{servers.redis.port}/1")
    app = celery_app(Settings(broker_url=servers.redis.url))
    assert {app.conf.broker_read_url, app.conf.broker_write_url} == {servers.redis.url}
    assert not app.conf.result_backend


def test_the_urls_own_options_are_kept(servers, tmp_path):
    url = servers.postgres.new_database("with_schema")
    with psycopg.connect(url) as connection:
        connection.execute("CREATE SCHEMA breeding")
        connection.commit()
        backend = new_backend(tmp_path, database_url=f"{url}?options=-csearch_path%3Dbreeding")
        schemas = connection.execute("SELECT schemaname FROM pg_tables WHERE tablename = 'resources'").fetchall()
    backend.database.engine.dispose()
    assert schemas == [("breeding",)]


def test_through_a_pooler_a_writer_has_its_limits_and_leaves_nothing_behind(servers, tmp_path):
    servers.postgres.new_database("pooled")
    database = new_backend(tmp_path, database_url=servers.pooler.url("pooled")).database
    limit = text("SHOW idle_in_transaction_session_timeout")
    for _ in range(8):  # psycopg would prepare a statement at its sixth use.
        with database.write() as session:
            assert session.scalar(limit) == "10s"
    with database.read() as session:
        assert session.scalar(limit) == "0"
        assert session.scalar(text("SELECT count(*) FROM pg_prepared_statements")) == 0
    database.engine.dispose()


def test_a_mistyped_database_is_not_backed_up(servers, tmp_path):
    done = kinfold_here(
        "backup", tmp_path / "b", data_dir=tmp_path, database_url=servers.postgres.new_database("other")
    )
    assert (done.exit_code, "no data in the PostgreSQL database other" in done.stderr) == (1, True)


@pytest.fixture(scope="module")
def service(servers, tmp_path_factory):
    """With all of these at once, and with a worker that has yet to start."""
    servers.postgres.new_database("kinfold")
    settings = {"database_url": servers.pooler.url("kinfold"), "broker_url": servers.redis.url, "memory_limit": MEMORY}
    settings |= dict.fromkeys(FOREIGN, f"redis://127.0.0.1:{servers.redis.port}/1")
    service = Service(tmp_path_factory.mktemp("elsewhere"), "api", **settings)
    service.worker = Process([*KINFOLD, "worker"], service.log, env=environment(**service.settings))
    with service.worker:
        try:
            yield service.answering()
        finally:
            service.stop()


def with_worker(service):
    if not service.worker.is_running():
        service.worker.start()
    return service.ready().api


def test_a_long_chain_fails_behind_its_first_link(service):
    def post(**request):
        return accepted(service.api.http.post("/v1/datasets", **request))["id"]

    service.worker.stop()
    sound = post(json={"kind": "phenotypes", "records": work.RECORDS})
    chain = [post(data={"kind": "phenotypes"}, files={"file": ("empty.csv", b"")})]
    for _ in range(600):
        chain.append(post(json={"kind": "phenotypes", "sources": [chain[-1], sound]}))
    api = with_worker(service)
    error = eventually(lambda: api.get(chain[-1], headers={"Prefer": "wait=5"})["error"])
    cause = api.get(chain[0])["error"]["message"]
    way = f"the dataset {chain[-2]}, which depends on the dataset {chain[0]}"
    assert error == {"code": "dependency_failed", "message": f"This needs {way}, which failed: {cause}"}
    eventually(lambda: not api.http.get("/v1/datasets", params={"status": "queued"}).json()["items"])


def test_a_small_job_runs_while_a_long_one_holds_the_memory(service):
    api = with_worker(service)
    data = work.population(api)
    long = catch(api, [service.worker], work.endless(data)).job  # Or the small job could slip in between two shards.
    with psycopg.connect(service.settings["database_url"]) as connection:  # Whatever its estimate was.
        connection.execute("UPDATE steps SET memory = %s WHERE resource_id = %s", [MEMORY, long["id"]])
    api.run(work.scan(data))
    assert api.get(long)["status"] == "running"
    api.http.delete(path_of(long))


@pytest.fixture
def nowhere_to_write(tmp_path):
    """Variables under which each cache folder's place is taken by a file, which stops even root."""
    core = tmp_path / "installed/kinfold/core"
    shutil.copytree(Path(loops.__file__).parents[1], core, ignore=shutil.ignore_patterns("__pycache__"))
    for package in core.rglob("__init__.py"):
        (package.parent / "__pycache__").touch()
    (tmp_path / "file").touch()
    path = os.pathsep.join([str(tmp_path / "installed"), os.environ.get("PYTHONPATH", "")])
    home = tmp_path / "file/home"
    return {"PYTHONPATH": path, "HOME": home, "XDG_CACHE_HOME": home / ".cache", "NUMBA_CACHE_DIR": ""}


def test_the_api_needs_no_writable_home_or_installation(tmp_path, nowhere_to_write):
    service = Service(tmp_path, "api", **nowhere_to_write)
    try:
        service.answering()
    finally:
        service.stop()
    assert list(service.data.glob("numba/*"))
    assert kinfold("openapi", **nowhere_to_write).returncode == 0


def test_without_a_temporary_folder_the_data_folder_has_one(tmp_path):
    """In a private view of the disks, where all the usual places are read-only."""
    script = 'mount --bind "$0" "$0"; for d in /tmp /var/tmp; do mount --rbind $d $d; mount -o remount,bind,ro $d; done'
    confined = [
        program("unshare"),
        "--map-root-user",
        "--mount",
        "sh",
        "-ec",
        f'{script}; cd /tmp; exec "$@"',
        tmp_path,
    ]
    if subprocess.run([*confined, "true"], capture_output=True).returncode:
        pytest.skip("folders cannot be made read-only here")
    code = "from kinfold.service.cli.options import *; load_settings(); import tempfile; print(tempfile.mkdtemp())"
    variables = environment(data_dir=tmp_path, TMPDIR="", TEMP="", TMP="")
    done = subprocess.run([*confined, sys.executable, "-c", code], env=variables, capture_output=True, text=True)
    assert Path(done.stdout.strip()).parent == tmp_path.resolve() / "tmp", done.stderr


def test_serve_says_so_and_ends_when_the_api_cannot_start(tmp_path):
    service = Service(tmp_path)
    service.data.mkdir()
    (service.data / "kinfold.db").write_text("This is no database. " * 100)
    try:
        assert service.start().popen.wait(PATIENCE) == 1
    finally:
        service.stop()
    assert "Kinfold is at" not in service.log.read_text()
    assert "The API could not start" in service.log.read_text()
