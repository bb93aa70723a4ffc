import os
from contextlib import ExitStack
from pathlib import Path
from threading import Barrier, get_ident

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from kinfold.core.base.threads import side_by_side, threads_for
from kinfold.store.settings import Settings
from kinfold.store.steps import Attempt
from kinfold.worker.runtime import machine, threads
from kinfold.worker.runtime.pool_state import PoolState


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
    pool_state = PoolState(tmp_path)
    with threadpool_limits(4), pool_state.working_on(Attempt("job_1", 0, 1)):
        share = threads.ThreadShare(pool_state)
        assert allowed() == {4}
        with pool_state.working_on(Attempt("job_2", 0, 1)):
            assert allowed() == {2}
        assert allowed() == {4}
        with ExitStack() as small_matrices:
            small_matrices.enter_context(threads_for(10))
            assert allowed() == {1}
            with pool_state.working_on(Attempt("job_2", 0, 1)):
                share.adjust()
                small_matrices.close()
                assert allowed() == {2}
        with ExitStack() as other_job:
            other_job.enter_context(pool_state.working_on(Attempt("job_2", 0, 1)))
            assert allowed() == {2}
            with threads_for(10):
                other_job.close()
                assert allowed() == {1}
        assert allowed() == {4}


def test_array_work_takes_the_cores_of_its_step_and_no_more():
    def work(number):
        together.wait(timeout=30)
        return number, get_ident(), max(each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas")

    together = Barrier(3)
    with threadpool_limits(3):
        numbers, workers, blas = zip(*side_by_side(work, range(12)), strict=True)
    assert (numbers, len(set(workers)), set(blas)) == (tuple(range(12)), 3, {1})


def test_a_batch_schedulers_limits_are_found_in_its_own_groups(tmp_path, monkeypatch):
    """As Slurm lays out version 1: the job has the limit, and the process is two levels below it."""
    job = "slurm/uid_7/job_12"
    membership = f"5:memory:/{job}/step_0/task_0\n3:cpu,cpuacct:/{job}/step_0\n1:name=systemd:/other\n0::/\n"
    files = {
        "memory/memory.limit_in_bytes": 2**63 - 4096,
        f"memory/{job}/memory.limit_in_bytes": 1_000_000,
        "memory/other/memory.limit_in_bytes": 1000,
        "cpu/cpu.cfs_quota_us": -1,
        f"cpu/{job}/cpu.cfs_quota_us": 50_000,
        f"cpu/{job}/cpu.cfs_period_us": 100_000,
    }
    for name, number in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(number))
    read = Path.read_text
    monkeypatch.setattr(Path, "read_text", lambda path: membership if str(path) == "/proc/self/cgroup" else read(path))
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    assert (machine.cores(), machine.memory_for_jobs(Settings(memory_limit=None))) == (1, 800_000)
    assert machine.spare_memory(Settings(memory_limit=None)) == 200_000
