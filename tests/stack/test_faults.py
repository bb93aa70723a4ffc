"""Once a POST has been answered, the work ends with the undisturbed result, whatever happens next."""

import signal

import pytest

from tests.harness import work
from tests.harness.api import accepted, eventually, path_of
from tests.harness.problems import problem
from tests.stack.conftest import catch, try_to_catch

pytestmark = pytest.mark.xdist_group("stack")


@pytest.fixture
def caught(stack, baseline):
    return catch(stack.api, stack.workers, baseline.spec)


@pytest.fixture
def job(caught):
    return caught.job


def test_a_killed_pool_process(stack, baseline, job, caught):
    caught.kill()
    baseline.check(stack.api, job)
    eventually(lambda: caught.was_done_again(stack.workers))


def test_a_killed_worker(stack, baseline, job, caught):
    caught.worker.kill()
    baseline.check(stack.api, job)
    eventually(lambda: caught.was_done_again(stack.workers))


def test_a_worker_told_to_stop_hands_its_step_back(stack, baseline, job, caught):
    caught.worker.popen.terminate()
    assert caught.worker.popen.wait(60) == 0
    baseline.check(stack.api, job)
    eventually(lambda: caught.was_done_again(stack.workers))
    assert not any(each.events("A step was lost with its process", job_id=job["id"]) for each in stack.workers)


def test_a_frozen_worker_that_wakes_late(stack, baseline, job, caught):
    caught.worker.signal(signal.SIGSTOP)
    try:
        finished = stack.api.succeeded(job)
    finally:
        caught.worker.signal(signal.SIGCONT)
    eventually(lambda: not list(stack.folder.glob(f"*/workers/*/busy * {job['id']} *")))
    assert stack.api.get(job) == finished
    baseline.check(stack.api, job)


def test_a_killed_api(stack, baseline):
    job = stack.api.submit(baseline.spec)
    stack.service.kill()
    stack.mend()
    baseline.check(stack.api, job)


def test_redis_restarted_empty(stack, baseline, job, caught):
    stack.redis.kill()
    caught.resume()
    second = stack.api.submit(baseline.spec)
    assert problem(stack.api.http.get("/readyz"), 503, "not_ready")["checks"]["broker"] is False
    stack.mend()
    baseline.check(stack.api, job)
    baseline.check(stack.api, second)
    stack.api.run(work.TINY)  # The workers were idle, so only a message can have brought this one.


def until_a_step_waits(stack, job):
    waits = "Waiting for the database or the storage"
    eventually(lambda: any(waits in each["message"] for one in stack.workers for each in one.events(job_id=job["id"])))


def test_the_database_away_for_longer_than_a_lease(stack, baseline, job, caught):
    stack.postgres.stop()
    caught.resume()
    problem(stack.api.http.get(path_of(job)), 503, "unavailable")
    assert stack.api.http.get("/healthz").status_code == 200
    eventually(lambda: len(caught.worker.events(job_id=job["id"], level="warning", pid=caught.pid)) > 5)
    stack.mend()
    baseline.check(stack.api, job)
    assert not any(each.events("A step was lost with its process", job_id=job["id"]) for each in stack.workers)


def test_the_storage_away_for_a_while(stack, baseline, job, caught):
    stack.storage.kill()
    caught.resume()
    request = {"json": {"kind": "phenotypes", "records": work.RECORDS}, "headers": {"Idempotency-Key": job["id"]}}
    problem(stack.api.http.post("/v1/datasets", **request), 503, "unavailable")
    until_a_step_waits(stack, job)
    stack.mend()
    baseline.check(stack.api, job)
    stack.api.succeeded(accepted(stack.api.http.post("/v1/datasets", **request)))


def test_a_step_that_keeps_crashing_fails_its_job(stack, baseline):
    def crashed_three_times():
        job = stack.api.submit(baseline.spec)
        for attempt in (1, 2, 3):
            if not (caught := try_to_catch(stack.api, stack.workers, job, position=1, attempt=attempt)):
                return None
            caught.kill()
        return job

    error = stack.api.wait(eventually(crashed_three_times))["error"]
    assert error["code"] == "worker_crashed"
    assert "3 times" in error["message"]


def test_cancelling_ends_even_a_step_that_does_not_answer(stack, job, caught):
    assert stack.api.http.post(f"{path_of(job)}/cancel").json()["status"] == "cancelled"
    eventually(lambda: not list(stack.folder.glob(f"*/workers/*/busy * {job['id']} *")))
    stack.api.run(work.TINY)


@pytest.mark.parametrize(("part", "server"), [("database", "postgres"), ("storage", "storage"), ("broker", "redis")])
def test_readiness_names_a_frozen_part(stack, part, server):
    def is_named_alone():
        """On a busy machine a sound part can be late too, now and then."""
        checks = problem(stack.api.http.get("/readyz", timeout=30), 503, "not_ready")["checks"]
        assert checks[part] is False
        return all(answers for name, answers in checks.items() if name not in (part, "worker"))

    with getattr(stack, server).frozen():
        eventually(is_named_alone)
        assert stack.api.is_alive()
