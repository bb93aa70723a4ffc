"""The worker's main process keeps its pool's leases, and picks up after whatever has died.

It cannot be left to a thread of the pool process: LAPACK holds the interpreter lock for a whole call.
"""

import logging
import time
from dataclasses import dataclass, field

from sqlalchemy.orm import Session

from kinfold.store import resources, steps
from kinfold.store.backend import Backend
from kinfold.store.database import now
from kinfold.store.steps import Attempt, Capacity
from kinfold.store.tables import Resource
from kinfold.worker.runtime import pids
from kinfold.worker.runtime.broker import Doorbell
from kinfold.worker.runtime.logs import logging_with
from kinfold.worker.runtime.pool_state import PoolState

TICK_SECONDS = 0.5
_GRACE_SECONDS = 2
log = logging.getLogger(__name__)


@dataclass
class Leases:
    backend: Backend
    capacity: Capacity
    pool_state: PoolState
    doorbell: Doorbell
    _in_touch: float = 0
    _renewed_at: float = float("-inf")
    _superseded_at: dict[Attempt, float] = field(default_factory=dict)

    def tick(self) -> None:
        busy = self.pool_state.busy()
        if self.pool_state.is_closed() or not self.pool_state.is_warm():
            return
        if busy or time.monotonic() > self._renewed_at + self.backend.settings.lease_seconds / 4:
            self._end_superseded(self._renew(busy), busy)
        self._ring_if_idle()
        self.pool_state.show_life()

    def hand_back(self) -> None:
        """Once the pool is closed: give up the running steps, without counting a crash against them."""
        for pid in self.pool_state.busy().values():
            pids.kill(pid)
        with self.backend.database.write() as session:
            for step in steps.running_on(session, self.capacity.worker_id):
                steps.hand_back(step)
            steps.retire(session, self.capacity.worker_id)

    def _renew(self, busy: dict[Attempt, int]) -> list[Attempt]:
        """Returns the attempts that are still being worked on though they no longer stand."""
        lease = self.backend.settings.lease_seconds
        dead = [attempt for attempt, pid in busy.items() if not pids.is_alive(pid)]
        with self.backend.database.write() as session:
            if self.pool_state.is_closed():
                return []  # The worker was told to stop while this waited for its turn.
            gap = time.monotonic() - self._renewed_at
            # After an outage every lease has run out, so the other workers get a lease's time to renew theirs.
            self._in_touch = self._in_touch + gap if gap < lease else 0
            until = now(session) + lease
            steps.show_life(session, self.capacity, until)
            for attempt in dead:
                _count_crash(session, attempt)
            superseded = [each for each in busy if not self._extend(session, each, until, min(gap, 2 * TICK_SECONDS))]
            for attempt in steps.expired(session) if self._in_touch > lease else ():
                _count_crash(session, attempt)
        self._renewed_at = time.monotonic()
        for attempt in dead:
            self.pool_state.strike(busy[attempt], attempt)
        return superseded

    def _extend(self, session: Session, attempt: Attempt, until: float, seconds: float) -> bool:
        if (step := steps.standing(session, attempt)) is None:
            return False
        step.lease_until = until
        resource = session.get_one(Resource, attempt.resource_id, options=resources.WITHOUT_JSON)
        resource.seconds_run += seconds
        if resource.seconds_run > (limit := self.backend.settings.time_limit_seconds):
            message = (
                f"This ran for longer than the limit of {limit:g} seconds, summed over its shards. "
                "Make it smaller, or ask the operator to raise KINFOLD_TIME_LIMIT_SECONDS."
            )
            resources.fail(session, resource, "time_limit", message)
        return True

    def _end_superseded(self, superseded: list[Attempt], busy: dict[Attempt, int]) -> None:
        """A step stops by itself when it next reports progress, but one long matrix operation may come first."""
        moment = time.monotonic()
        self._superseded_at = {attempt: self._superseded_at.get(attempt, moment) for attempt in superseded}
        for attempt, since in self._superseded_at.items():
            if moment > since + _GRACE_SECONDS and attempt in self.pool_state.busy():
                pids.kill(busy[attempt])
                self.pool_state.strike(busy[attempt], attempt)

    def _ring_if_idle(self) -> None:
        """Makes up for lost messages. Any worker may get one, so each is sent its own."""
        with self.backend.database.read() as session:
            if steps.next_for(session, self.capacity):
                self.doorbell.ring(len(steps.live_workers(session)))


def _count_crash(session: Session, attempt: Attempt) -> None:
    if steps.standing(session, attempt):
        with logging_with(job_id=attempt.resource_id, position=attempt.position, attempt=attempt.number):
            log.warning("A step was lost with its process")
        steps.crashed(session, attempt)
