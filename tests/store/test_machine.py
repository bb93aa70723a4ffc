import os

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from kinfold.store.settings import Settings
from kinfold.store.steps import Attempt
from kinfold.worker.runtime import machine, threads
from kinfold.worker.runtime.roster import Roster


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000", "memory.max": "1000000"},
        {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000", "memory/memory.limit_in_bytes": "1000000"},
    ],
)
def test_a_containers_limits_are_respected(tmp_path, monkeypatch, files):
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000")
    assert machine.cores() == len(os.sched_getaffinity(0))
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (machine.cores(), machine.memory_for_jobs(Settings(memory_limit=None))) == (1, 800_000)


def test_steps_share_the_cores(tmp_path, monkeypatch):
    import scipy.linalg  # noqa: F401

    def allowed():
        share.adjust()
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    monkeypatch.setattr(threads, "cores", lambda: 4)
    roster = Roster(tmp_path)
    with threadpool_limits(4), roster.working_on(Attempt("job_1", 0, 1)):
        share = threads.ThreadShare(roster)
        assert allowed() == {4}
        with roster.working_on(Attempt("job_2", 0, 1)):
            assert allowed() == {2}
        assert allowed() == {4}
