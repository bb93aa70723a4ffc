"""The queue of steps: claims, leases and crashes.

A claim raises a step's attempt number. Whatever an attempt writes to SQL is written only if that number still stands,
so a worker that was given up for dead can do no harm when it wakes.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

from sqlalchemy import ColumnElement, delete, func, or_, select
from sqlalchemy.orm import Session, aliased

from kinfold.store import resources
from kinfold.store.database import now
from kinfold.store.tables import Resource, Step, Worker

MOST_CRASHES = 3
_COMBINING_SHARE = 0.02


@dataclass(frozen=True)
class Attempt:
    resource_id: str
    position: int
    number: int

    @classmethod
    def latest(cls, step: Step) -> "Attempt":
        return cls(step.resource_id, step.position, step.attempt)

    @property
    def output(self) -> str:
        """The blob folder that this attempt alone writes."""
        return f"{self.resource_id}/{self.position}-{self.number}"


@dataclass(frozen=True)
class Capacity:
    """What a worker offers. It has one process more than `long_steps`, so that a small job always finds one."""

    worker_id: str
    long_steps: int
    memory: int
    release: str = version("kinfold")

    @property
    def processes(self) -> int:
        return self.long_steps + 1


def running_on(session: Session, worker_id: str) -> Sequence[Step]:
    return session.scalars(select(Step).filter_by(status="running", worker_id=worker_id)).all()


def next_for(session: Session, capacity: Capacity) -> Step | None:
    """Small jobs first. Among long ones, that with the fewest steps running, and then the oldest."""
    running = running_on(session, capacity.worker_id)
    if len(running) >= capacity.processes:
        return None
    query = select(Step).where(Step.status == "ready", _fits_memory(capacity, running))
    if sum(step.long for step in running) >= capacity.long_steps:
        query = query.where(~Step.long)
    return session.scalar(query.order_by(Step.long, _RUNNING_SIBLINGS, Step.resource_id, Step.position).limit(1))


_Sibling = aliased(Step)
_RUNNING_SIBLINGS = (
    select(func.count()).where(_Sibling.resource_id == Step.resource_id, _Sibling.status == "running").scalar_subquery()
)


def _fits_memory(capacity: Capacity, running: Sequence[Step]) -> ColumnElement[bool]:
    fits = func.coalesce(Step.memory, 0) <= capacity.memory - sum(step.memory or 0 for step in running)
    # A step that no worker can hold is taken too, so that it fails with the reason instead of waiting for ever.
    return or_(fits, Step.memory > select(func.max(Worker.memory)).scalar_subquery())


def claim(session: Session, capacity: Capacity, lease_seconds: float) -> tuple[Step, Resource] | None:
    if (step := next_for(session, capacity)) is None:
        return None
    if step.kind != "run" and session.get_one(Step, (step.resource_id, 0)).release != capacity.release:
        step = _start_over(session, step.resource_id)
    step.lease_until, step.release = now(session) + lease_seconds, capacity.release
    step.status, step.attempt, step.worker_id = "running", step.attempt + 1, capacity.worker_id
    resource = session.get_one(Resource, step.resource_id)
    if resource.status == "queued":
        resource.status, resource.stage, resource.started_at = "running", "starting", time.time()
    return step, resource


def _start_over(session: Session, resource_id: str) -> Step:
    """Shards of two releases must not be combined. Attempt numbers go on rising, so no blob's name is used twice."""
    first = session.get_one(Step, (resource_id, 0))
    first.attempt = session.scalars(select(func.max(Step.attempt)).filter_by(resource_id=resource_id)).one()
    first.share, first.fraction = 1.0, 0.0
    session.execute(delete(Step).where(Step.resource_id == resource_id, Step.position > 0))
    return first


def standing(session: Session, attempt: Attempt) -> Step | None:
    """The step, unless its job has ended or it has been taken from this attempt."""
    step = session.get(Step, (attempt.resource_id, attempt.position))
    return step if step and step.status == "running" and step.attempt == attempt.number else None


def report(session: Session, step: Step, fraction: float, stage: str | None = None) -> None:
    step.fraction = fraction
    resource = session.get_one(Resource, step.resource_id)
    done = session.scalars(select(func.sum(Step.share * Step.fraction)).filter_by(resource_id=resource.id)).one()
    resource.fraction = min(max(resource.fraction, done), 0.99)
    resource.stage = stage or resource.stage


def split(session: Session, step: Step, count: int, done: float) -> None:
    """Follow the `run` step, which was the share `done` of the job, by `count` shards."""
    step.share = done
    share = max(1 - done - _COMBINING_SHARE, 0) / max(count, 1)
    session.add_all(_following(step, "shard", position, share) for position in range(1, count + 1))
    complete(session, step)


def complete(session: Session, step: Step) -> None:
    """The last shard to finish adds the combining step."""
    step.status = "done"
    report(session, step, 1.0)
    statuses = session.scalars(select(Step.status).filter_by(resource_id=step.resource_id)).all()
    if all(status == "done" for status in statuses):
        session.add(_following(step, "combine", len(statuses), _COMBINING_SHARE))


def _following(step: Step, kind: str, position: int, share: float) -> Step:
    inherited = {"resource_id": step.resource_id, "memory": step.memory, "attempt": step.attempt - 1}
    return Step(position=position, kind=kind, status="ready", share=share, long=True, **inherited)


def outputs(session: Session, resource_id: str) -> list[str]:
    """The blob folders of the steps that are done, in order."""
    done = select(Step).filter_by(resource_id=resource_id, status="done").order_by(Step.position)
    return [Attempt.latest(step).output for step in session.scalars(done)]


def count_shards(session: Session, resource_id: str) -> int:
    return session.scalars(select(func.count()).where(Step.resource_id == resource_id, Step.kind == "shard")).one()


def hand_back(step: Step) -> None:
    step.status, step.worker_id, step.lease_until = "ready", None, None


def crashed(session: Session, attempt: Attempt) -> None:
    if (step := standing(session, attempt)) is None:
        return
    step.crashes += 1
    hand_back(step)
    if step.crashes >= MOST_CRASHES:
        message = (
            f"The process that ran this work crashed or was killed {MOST_CRASHES} times, so it is not tried again. "
            "The usual cause is too little memory: make the job smaller, or ask the operator to read the worker's log."
        )
        resources.fail(session, session.get_one(Resource, step.resource_id), "worker_crashed", message)


def expired(session: Session) -> list[Attempt]:
    late = select(Step).where(Step.status == "running", Step.lease_until < now(session))
    return [Attempt.latest(step) for step in session.scalars(late)]


def show_life(session: Session, capacity: Capacity, until: float) -> None:
    session.merge(Worker(id=capacity.worker_id, memory=capacity.memory, alive_until=until))
    session.execute(delete(Worker).where(Worker.alive_until < now(session)))


def retire(session: Session, worker_id: str) -> None:
    session.execute(delete(Worker).filter_by(id=worker_id))


def live_workers(session: Session) -> Sequence[Worker]:
    return session.scalars(select(Worker).where(Worker.alive_until >= now(session))).all()


def count_ready(session: Session) -> int:
    return session.scalars(select(func.count()).where(Step.status == "ready")).one()
