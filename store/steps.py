"""The queue of steps: claims, leases and crashes.

A claim raises a step's attempt number. Whatever an attempt writes to SQL is written only if that number still stands,
so a worker that was given up for dead can do no harm when it wakes.
"""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version

from sqlalchemy import ColumnElement, and_, delete, func, or_, select, true
from sqlalchemy.orm import Session, aliased

from kinfold.store import resources
from kinfold.store.database import now
from kinfold.store.tables import ID_DIGITS, Resource, Step, Worker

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
    """What a worker offers. So that a small job always finds room, long steps get neither the last process nor
    `spare_memory`, which comes on top of `memory`."""

    worker_id: str
    long_steps: int
    memory: int
    release: str = version("kinfold")
    spare_memory: int = 0

    @property
    def processes(self) -> int:
        return self.long_steps + 1


def running_on(session: Session, worker_id: str) -> Sequence[Step]:
    return session.scalars(select(Step).filter_by(status="running", worker_id=worker_id)).all()


def next_for(session: Session, capacity: Capacity) -> Step | None:
    """Of the steps that have room, one of the job with the fewest steps running, and then of the oldest."""
    load = _Load(capacity, running_on(session, capacity.worker_id))
    if len(load.running) >= capacity.processes:
        return None
    has_room = or_(
        and_(load.free >= _MEMORY, _leaves_room(session, load)),
        and_(load.free_spare >= _MEMORY, ~Step.long),
        # A step that no worker can hold is taken too, so that it fails with the reason instead of waiting for ever.
        select(func.max(Worker.memory)).scalar_subquery() < _MEMORY,
    )
    query = select(Step).where(Step.status == "ready", has_room)
    if not load.takes_long:
        query = query.where(~Step.long)
    return session.scalar(query.order_by(_RUNNING_SIBLINGS, _BIRTH, Step.position).limit(1))


_MEMORY = func.coalesce(Step.memory, 0)
_BIRTH = func.substr(Step.resource_id, func.length(Step.resource_id) - ID_DIGITS + 1)
_Sibling = aliased(Step)
_RUNNING_SIBLINGS = (
    select(func.count()).where(_Sibling.resource_id == Step.resource_id, _Sibling.status == "running").scalar_subquery()
)


@dataclass(frozen=True)
class _Load:
    """What the running steps take of a worker. Small ones fill its spare memory first."""

    capacity: Capacity
    running: Sequence[Step]

    @property
    def long(self) -> list[Step]:
        return [step for step in self.running if step.long]

    @property
    def small(self) -> list[Step]:
        return [step for step in self.running if not step.long]

    @property
    def takes_long(self) -> bool:
        return len(self.long) < self.capacity.long_steps

    @property
    def in_spare(self) -> int:
        spare = self.capacity.spare_memory
        return min(spare, _memory_of(step for step in self.small if (step.memory or 0) <= spare))

    @property
    def free_spare(self) -> int:
        return self.capacity.spare_memory - self.in_spare

    @property
    def free(self) -> int:
        return self.capacity.memory - _memory_of(self.running) + self.in_spare


def _birth(step: Step) -> str:
    """Sorts jobs and datasets together by age."""
    return step.resource_id[-ID_DIGITS:]


def _memory_of(steps: Iterable[Step]) -> int:
    return sum(step.memory or 0 for step in steps)


def _leaves_room(session: Session, load: _Load) -> ColumnElement[bool]:
    """Younger jobs pass the oldest one that waits for memory only where they cannot hold it up."""
    lacks_memory = and_(load.free < _MEMORY, load.capacity.memory >= _MEMORY)
    query = select(Step).where(Step.status == "ready", lacks_memory, _RUNNING_SIBLINGS == 0)
    if (waiting := session.scalar(query.order_by(_BIRTH).limit(1))) is None:
        return true()
    beside = load.capacity.memory - _memory_of([waiting])
    is_older = _birth(waiting) > _BIRTH
    if _memory_of(load.long) <= beside and (load.takes_long or not waiting.long):
        # Only small jobs are in its way, for seconds. No long one may take its place meanwhile.
        younger = [step for step in load.small if _birth(step) > _birth(waiting)]
        return or_(is_older, and_(~Step.long, beside - _memory_of(load.long) - _memory_of(younger) >= _MEMORY))
    younger = [step for step in load.long if _birth(step) > _birth(waiting)]
    return or_(is_older, ~Step.long, beside - _memory_of(younger) >= _MEMORY)


def claim(session: Session, capacity: Capacity, lease_seconds: float) -> tuple[Step, Resource] | None:
    if (step := next_for(session, capacity)) is None:
        return None
    if step.kind != "run" and session.get_one(Step, (step.resource_id, 0)).release != capacity.release:
        step = _start_over(session, step.resource_id)
    step.status = "running"
    step.attempt += 1
    step.worker_id = capacity.worker_id
    step.release = capacity.release
    step.lease_until = now(session) + lease_seconds
    resource = session.get_one(Resource, step.resource_id)
    if resource.status == "queued":
        resource.status = "running"
        resource.stage = "starting"
        resource.started_at = time.time()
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
    resource = session.get_one(Resource, step.resource_id, options=resources.WITHOUT_JSON)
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


def ask_for(step: Step, demand: resources.Demand) -> None:
    """What a step asks only grows. If it could shrink, a step that starts anew might go back for ever."""
    step.long = step.long or demand.long
    step.memory = max(step.memory or 0, demand.memory or 0)


def enlarge(session: Session, step: Step, capacity: Capacity, demand: resources.Demand) -> bool:
    """A running step has learnt what it needs. If its worker has no room for that, it goes back to wait for some."""
    ask_for(step, demand)
    load = _Load(capacity, running_on(session, capacity.worker_id))
    if not (has_room := load.free >= 0 and len(load.long) <= capacity.long_steps):
        hand_back(step)
    return has_room


def hand_back(step: Step) -> None:
    step.status = "ready"
    step.worker_id = step.lease_until = None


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
