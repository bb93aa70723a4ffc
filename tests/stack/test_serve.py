"""`kinfold serve` under the same faults, on SQLite, a folder of blobs and a folder of messages."""

import os
import signal

import pytest

from tests.harness import work
from tests.harness.api import eventually
from tests.harness.processes import Service, live_processes
from tests.stack.conftest import QUICK_RECOVERY, Baseline, catch

pytestmark = pytest.mark.xdist_group("serve")


@pytest.fixture(scope="module")
def own_service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("serve"), **QUICK_RECOVERY) as service:
        yield service


@pytest.fixture
def service(own_service):
    return (own_service if own_service.is_running() else own_service.start()).ready()


@pytest.fixture(scope="module")
def baseline(own_service):
    return Baseline.on(own_service.api)


def family(service):
    """The command line of each live process that the service started, by process id."""
    return {pid: line for pid, group, line in live_processes("pgid") if group == service.popen.pid}


def warm_pool(service):
    return {int(path.name.split()[1]) for path in service.data.glob("workers/*/ready *")} & set(family(service))


def whole_pool(service):
    """The service is ready with its first process, and the others follow."""
    eventually(lambda: len(warm_pool(service)) == 2)
    return warm_pool(service)


def stop_cleanly(service):
    logged = len(service.log.read_text().splitlines())
    service.signal(signal.SIGINT)
    assert service.popen.wait(60) == 0
    eventually(lambda: not family(service))
    assert [line for line in service.log.read_text().splitlines()[logged:] if '"level": "info"' not in line] == []


def test_all_of_it_killed(service, baseline):
    caught = catch(service.api, [service], baseline.spec)
    service.kill()
    baseline.check(service.start().ready().api, caught.job)
    eventually(lambda: caught.was_done_again([service]))
    eventually(lambda: not list(service.data.glob("scratch/*")))


def test_the_worker_and_the_api_are_started_again(service, baseline):
    caught = catch(service.api, [service], baseline.spec)
    halves = [pid for pid, line in family(service).items() if "--supervised" in line]
    assert len(halves) == 2
    for pid in halves:
        os.kill(pid, signal.SIGKILL)
    baseline.check(service.ready().api, caught.job)
    eventually(lambda: caught.was_done_again([service]))


def test_idle_pool_processes_killed(service):
    for pid in whole_pool(service):
        os.kill(pid, signal.SIGKILL)
    service.api.run(work.TINY)
    assert any("SIGKILL" in event["message"] for event in service.events(level="error"))


def test_ctrl_c_stops_it_cleanly_in_the_middle_of_a_job(service, baseline):
    caught = catch(service.api, [service], baseline.spec)
    caught.resume()
    stop_cleanly(service)
    baseline.check(service.start().ready().api, caught.job)
    assert not service.events("A step was lost with its process", job_id=caught.job["id"])


def test_ctrl_c_does_not_reach_a_pool_process_that_is_starting(service):
    victim = min(whole_pool(service))
    before = set(family(service))
    os.kill(victim, signal.SIGKILL)
    successor = min(eventually(lambda: set(family(service)) - before))  # Its imports may start others.

    def is_warm_though_interrupted():
        os.kill(successor, signal.SIGINT)
        return successor in warm_pool(service)

    eventually(is_warm_though_interrupted)


def test_stopping_does_not_wait_for_a_pool_process(service):
    os.kill(min(eventually(lambda: warm_pool(service))), signal.SIGSTOP)
    stop_cleanly(service)


def test_its_children_do_not_outlive_it(service):
    service.popen.kill()
    service.popen.wait()
    eventually(lambda: not family(service))
