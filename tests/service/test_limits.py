import errno
import fcntl
import io
import os
import shutil
import subprocess
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.harness import work
from tests.harness.api import accepted, eventually, path_of
from tests.harness.problems import problem
from tests.harness.processes import Service, program

pytestmark = pytest.mark.xdist_group("guarded")


@pytest.fixture(scope="module")
def caller(guarded):
    return guarded.caller("limits")


@pytest.fixture(scope="module")
def data(caller):
    return work.population(caller)


def until_idle(api):
    """A simulation leaves datasets that no test waits for. They take places in the queue, and room on the disk."""
    for dataset in api.http.get("/v1/datasets").json()["items"]:
        api.wait(dataset)


def upload(api, content):
    return api.http.post("/v1/datasets", data={"kind": "phenotypes"}, files={"file": ("plots.csv", content)})


def test_a_body_past_the_limit_is_refused_whether_or_not_it_declares_its_size(caller):
    assert "2.0 MB" in problem(upload(caller, bytes(2_100_000)), 413, "body_too_large")["detail"]
    for content in (b" " * 60_000, iter([b" " * 30_000] * 2)):
        answer = caller.http.post("/v1/jobs", content=content, headers={"Content-Type": "application/json"})
        problem(answer, 413, "body_too_large")


def test_a_job_that_cannot_fit_is_refused_with_the_figure(caller):
    """Only the data show that this one needs square matrices, and how few records `where` keeps."""
    spec = work.scan(work.population(caller, 15_000, 20), "gblup") | {"variance": "per_marker"}
    error = caller.wait(caller.submit(spec))["error"]
    assert error["code"] == "not_enough_memory"
    assert "GB of memory, and the limit is 2.0 GB" in error["message"]
    few = caller.run(spec | {"where": [{"column": "family", "op": "in", "value": ["F01", "F02"]}]})
    assert few["summary"][0]["n"] == 15_000 * 2 // 20  # Two of twenty families.


def test_fits_and_rows_are_capped(caller, data):
    models = {name: {"method": "gblup"} for name in "abcdefgh"}
    many_rows = work.validation(data, 1000) | {"models": models}
    many_fits = many_rows | {"scheme": {"method": "kfold", "folds": 100, "repeats": 1000}}
    problem(caller.http.post("/v1/jobs", json=many_rows), 422, "too_many_rows")
    problem(caller.http.post("/v1/jobs", json=many_fits), 422, "too_many_fits")


def test_a_full_queue_refuses_one_project_but_not_its_retries(guarded, caller, data):
    until_idle(caller)
    jobs = [caller.submit(work.endless(data), headers={"Idempotency-Key": str(i)}) for i in range(4)]
    for answer in (caller.http.post("/v1/jobs", json=work.TINY), upload(caller, b"id,y\nA,1\n")):
        problem(answer, 429, "queue_full")
        assert answer.headers["retry-after"] == "5"
    assert caller.submit(work.endless(data), headers={"Idempotency-Key": "0"})["id"] == jobs[0]["id"]
    guarded.api.records("phenotypes", work.RECORDS)
    for job in jobs:
        caller.http.delete(path_of(job)).raise_for_status()


def test_the_files_of_a_lost_attempt_are_swept_and_no_others(guarded, caller, data):
    [root] = guarded.data.glob("blobs/*")
    abandoned = root / data["genotypes"] / "0-9"
    kept = set((root / data["genotypes"]).rglob("*"))
    abandoned.mkdir()
    (abandoned / "left.csv").write_text("over")
    eventually(lambda: not abandoned.exists())
    assert set((root / data["genotypes"]).rglob("*")) == kept


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    """A service on a disk of 40 MB that only it can see."""
    service = Service(tmp_path_factory.mktemp("cramped"), min_free_disk="4MB")
    service.data.mkdir()
    mounted = [program("unshare"), "--map-root-user", "--mount"]
    mounted += ["sh", "-c", 'mount -t tmpfs -o size=40m none "$0" && exec "$@"']
    if subprocess.run([*mounted, service.data, "true"], capture_output=True).returncode:
        pytest.skip("a private tmpfs cannot be mounted here")
    service.command[:0] = [*mounted, str(service.data)]
    with service:
        yield service


def test_an_upload_is_refused_before_the_disk_is_full(cramped):
    before = cramped.api.http.get("/v1/datasets").json()
    problem(upload(cramped.api, bytes(38_000_000)), 507, "storage_full")
    head = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a.csv"\r\n\r\n'
    undeclared = {
        "content": iter([head, *[bytes(10**6)] * 50]),
        "headers": {"Content-Type": "multipart/form-data; boundary=x"},
    }
    problem(cramped.api.http.post("/v1/datasets", **undeclared), 507, "storage_full")
    assert cramped.api.http.get("/v1/datasets").json() == before
    cramped.api.succeeded(accepted(upload(cramped.api, b"id,y\nA,1\nB,2\n")))


def test_a_job_that_fills_the_disk_fails_whole(cramped):
    before = cramped.api.http.get("/v1/datasets").json()
    job = cramped.api.submit(work.TINY | {"population": {"design": "families", "individuals": 1200, "markers": 20_000}})
    assert cramped.api.wait(job)["error"]["code"] == "storage_full"
    assert (cramped.api.get(job)["tables"], cramped.api.http.get("/v1/datasets").json()) == ([], before)
    cramped.api.run(work.TINY)


def small_disk(cramped):
    folder = Path(f"/proc/{cramped.popen.pid}/root{cramped.data}")
    assert shutil.disk_usage(folder).total <= 40 * 2**20
    return folder


@contextmanager
def filled(cramped):
    """As by another program, which also takes whatever is freed when `top_up` is called."""
    disk = small_disk(cramped)
    filler = disk / "filler"

    def top_up():
        with (disk / "kinfold.db.lock").open("a") as lock, filler.open("ab", buffering=0) as file:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Between two transactions, since the reserve lies open during one.
            with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
                for _ in range(42):
                    file.write(bytes(2**20))

    try:
        top_up()
        yield top_up
    finally:
        filler.unlink()


def test_on_a_full_disk_things_can_be_deleted(cramped):
    datasets = [cramped.api.records("phenotypes", work.RECORDS) for _ in range(3)]
    until_idle(cramped.api)
    with filled(cramped) as top_up:
        problem(upload(cramped.api, b"id,y\nA,1\n"), 507, "storage_full")
        for dataset in datasets:
            top_up()
            assert cramped.api.http.delete(path_of(dataset)).status_code == 204
            problem(cramped.api.http.get(path_of(dataset)), 404, "not_found")


def opened_if_read(pipe):
    with suppress(OSError):
        return os.fdopen(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb")


def test_a_running_job_fails_when_another_program_fills_the_disk(cramped):
    """The job is held at its first input, a named pipe, until the disk is full."""
    data = work.population(cramped.api, 40, 60, kinds=["genotypes"])
    until_idle(cramped.api)
    [facts] = small_disk(cramped).glob(f"blobs/*/{data['genotypes']}/*/dataset.json")
    whole = facts.rename(facts.with_name("whole"))
    os.mkfifo(facts)
    job = cramped.api.submit({"type": "qc", "data": data})
    with eventually(lambda: opened_if_read(facts)) as pipe, filled(cramped):
        whole.replace(facts)
        pipe.write(facts.read_bytes())
        pipe.close()
        assert cramped.api.wait(job)["error"]["code"] == "storage_full"
    cramped.api.run(work.TINY)


def test_an_archive_that_fills_the_disk_is_not_called_damaged(cramped):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("plots.csv", b"id,y\n" + b"".join(b"L%d,1.5\n" % i for i in range(1000)) * 5000)
    assert cramped.api.wait(accepted(upload(cramped.api, packed.getvalue())))["error"]["code"] == "storage_full"


def test_a_job_has_a_time_limit(tmp_path):
    """The data are made without it, since on a busy machine any work may pass a short one."""
    with Service(tmp_path) as unlimited:
        data = work.population(unlimited.api, 40, 60)
    with Service(tmp_path, time_limit_seconds=2) as limited:
        error = limited.api.failure(work.endless(data))
    assert error["code"] == "time_limit"
    assert "2 seconds" in error["message"]
