import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.harness import work
from tests.harness.api import eventually
from tests.harness.stack import full_stack

QUICK_RECOVERY = {"lease_seconds": 4, "shard_operations": 3e10, "sweep_seconds": 15}


@pytest.fixture(scope="session")
def running_stack():
    with full_stack(**QUICK_RECOVERY) as stack:
        yield stack


@pytest.fixture
def stack(running_stack):
    running_stack.mend()
    return running_stack


@dataclass(frozen=True)
class Baseline:
    """A job of several shards, and its tables when nothing disturbs it."""

    spec: dict
    job: dict
    tables: dict

    @classmethod
    def on(cls, api):
        spec = work.validation(work.population(api), repeats=6) | {"models": {"t": {"method": "t_gblup"}}}
        job = api.run(spec)
        return cls(spec, job, work.tables(api, job))

    def check(self, api, job):
        work.assert_same_tables(work.tables(api, api.succeeded(job)), self.tables)


@pytest.fixture(scope="session")
def baseline(running_stack):
    return Baseline.on(running_stack.api)


@dataclass(frozen=True)
class Caught:
    """A pool process that has been stopped in the middle of a step."""

    job: dict
    worker: object
    pid: int
    position: int

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)

    def resume(self):
        os.kill(self.pid, signal.SIGCONT)

    def was_done_again(self, workers):
        step = {"job_id": self.job["id"], "position": self.position, "attempt": 2}
        return any(each.events("Step ended", **step) for each in workers)


def has_yet_to_write(pid):
    """Whether it holds an empty folder for its output. The log cannot tell: "Step ended" comes after the commit."""
    for held in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):
            if not any((held / "files").iterdir()):
                return True
    return False


def try_to_catch(api, workers, job, **which):
    """None if the job ends first."""

    def is_under_way(worker, event):
        return not worker.events("Step ended", **{key: event[key] for key in ("job_id", "position", "attempt")})

    def caught():
        for worker in workers:
            for event in worker.events("Step started", job_id=job["id"], **which)[-1:]:
                if is_under_way(worker, event):
                    os.kill(event["pid"], signal.SIGSTOP)
                    if has_yet_to_write(event["pid"]) and is_under_way(worker, event):
                        return Caught(job, worker, event["pid"], event["position"])
                    os.kill(event["pid"], signal.SIGCONT)
        return None

    found = eventually(lambda: caught() or api.get(job)["finished_at"])
    if isinstance(found, Caught):
        return found
    api.succeeded(job)
    return None


def catch(api, workers, spec):
    """A shard of such a job, so that a fault strikes during the work, however fast or slow the machine is."""
    return eventually(lambda: try_to_catch(api, workers, api.submit(spec), step="shard"))
