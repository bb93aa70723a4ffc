from dataclasses import replace

import pytest

from kinfold.store import resources, steps
from kinfold.store.database import now
from kinfold.store.resources import Demand
from kinfold.store.steps import Attempt, Capacity
from kinfold.store.tables import Resource, new_id

WORKER = Capacity("first", long_steps=2, memory=100)


@pytest.fixture
def session(backend):
    with backend.database.write() as session:
        steps.show_life(session, WORKER, now(session) + 600)
        yield session


def add(session, long=False, memory=0, needs=(), prefix="job"):
    fields = {"project": "p", "collection": "jobs", "type": "any", "spec": {"labels": {}}, "request_id": "r"}
    resources.add(session, job := Resource(id=new_id(prefix), **fields), needs, Demand(long, memory))
    return job


def claim(session, worker=WORKER, lease=600):
    claimed = steps.claim(session, worker, lease)
    return claimed and claimed[0]


def claim_all(session, worker=WORKER):
    return [step.resource_id for step in iter(lambda: claim(session, worker), None)]


def test_long_jobs_leave_a_process_for_small_ones(session):
    long = [add(session, long=True).id for _ in range(3)]
    assert claim_all(session) == long[:2]
    small = [add(session).id for _ in range(2)]
    assert claim_all(session) == small[:1]


def test_steps_run_together_only_if_their_memory_fits(session):
    first, second, third = (add(session, memory=memory).id for memory in (60, 60, 40))
    assert claim_all(session) == [first, third]
    assert claim_all(session, Capacity("small", 1, 50)) == []
    assert claim_all(session, Capacity("large", 1, 100)) == [second]


def test_a_step_that_turns_out_larger_goes_on_if_there_is_room_and_otherwise_waits(session):
    add(session, memory=50), add(session, memory=10)
    first, second = claim(session), claim(session)
    assert steps.enlarge(session, second, WORKER, Demand(long=False, memory=50))
    assert not steps.enlarge(session, second, WORKER, Demand(long=False, memory=60))
    assert (second.status, second.memory, claim(session)) == ("ready", 60, None)
    first.status = "done"
    assert claim(session) is second


def test_a_step_that_turns_out_long_leaves_the_process_for_small_jobs(session):
    add(session, long=True), add(session, long=True), add(session)
    *_, last = (claim(session) for _ in range(3))
    assert not steps.enlarge(session, last, WORKER, Demand(long=True, memory=0))
    assert claim(session) is None


def test_a_small_job_runs_beside_a_long_one_that_holds_all_the_memory(session):
    worker = replace(WORKER, spare_memory=10)
    large = add(session, long=True, memory=100).id
    add(session, long=True, memory=5)
    small = [add(session, memory=6).id for _ in range(2)]
    assert claim_all(session, worker) == [large, small[0]]


@pytest.mark.parametrize("is_long", [False, True])
@pytest.mark.parametrize(
    "stream", [{"memory": 30}, {"memory": 30, "long": True}, {"memory": 0}, {"memory": 30, "prefix": "ds"}], ids=str
)
def test_a_large_job_waits_only_for_those_that_came_before_it(session, is_long, stream):
    for _ in range(3):
        add(session, **stream)
    running = claim_all(session)
    large = add(session, long=is_long, memory=90)
    for _ in range(3):
        add(session, **stream)
        resources.succeed(session, session.get(Resource, running.pop(0)), [])
        running += claim_all(session)
    assert large.id in running


def test_while_a_large_job_waits_for_a_long_one_others_use_the_memory_that_it_cannot(session):
    first = add(session, long=True, memory=50)
    assert claim_all(session) == [first.id]
    large = add(session, long=True, memory=80)
    add(session, long=True, memory=30)
    beside, small = add(session, long=True, memory=20), add(session, memory=30)
    assert claim_all(session) == [beside.id, small.id]
    for job in (first, small):
        resources.succeed(session, job, [])
    assert claim_all(session) == [large.id]


def test_a_step_that_no_worker_can_hold_does_not_wait_for_ever(session):
    job = add(session, memory=101)
    assert claim_all(session) == [job.id]


def test_a_job_of_many_shards_shares_the_worker(session):
    first = add(session, long=True)
    steps.split(session, claim(session), 10, 0.2)
    second = add(session, long=True)
    assert claim_all(session) == [first.id, second.id]


def test_the_last_shard_adds_the_combining_step_once(session):
    job = add(session)
    steps.split(session, claim(session), 2, 0.2)
    one, other = claim(session), claim(session)
    steps.complete(session, other)
    assert claim(session) is None
    assert job.fraction == pytest.approx(0.59)
    steps.complete(session, one)
    assert (claim(session).kind, claim(session)) == ("combine", None)
    assert steps.outputs(session, job.id) == [f"{job.id}/{position}-1" for position in range(3)]


def test_shards_of_two_releases_are_never_combined(session):
    job = add(session)
    steps.split(session, claim(session), 2, 0.2)
    steps.complete(session, claim(session))
    old = steps.outputs(session, job.id)
    upgraded = Capacity("second", 2, 100, release="next")
    step = claim(session, upgraded)
    assert (step.kind, steps.outputs(session, job.id)) == ("run", [])
    steps.split(session, step, 1, 0.2)
    steps.complete(session, claim(session, upgraded))
    assert len({*old, *steps.outputs(session, job.id)}) == 4


def test_an_attempt_whose_lease_ran_out_no_longer_stands(session):
    add(session)
    late = Attempt.latest(claim(session, lease=-1))
    assert steps.expired(session) == [late]
    steps.crashed(session, late)
    step = claim(session)
    steps.crashed(session, late)
    assert steps.standing(session, late) is None
    assert (steps.standing(session, Attempt.latest(step)), step.crashes) == (step, 1)


def test_work_waits_for_all_that_it_needs_and_fails_down_the_chain(session):
    first, second = add(session), add(session)
    middle = add(session, needs=[first.id, second.id])
    last = add(session, needs=[middle.id])
    resources.succeed(session, first, [])
    assert claim_all(session) == [second.id]
    resources.succeed(session, second, [])
    assert claim_all(session) == [middle.id]
    resources.fail(session, middle, "ragged_row", "Row 3 is short.")
    assert last.error["code"] == "dependency_failed"
    assert last.error["message"].endswith("Row 3 is short.")
