"""What a pool process does: load everything once, then take steps from SQL whenever a message says so."""

import logging
import time
from contextlib import suppress
from functools import cached_property

from celery import Celery

from kinfold.store import steps
from kinfold.store.backend import OUTAGES, Backend, open_backend
from kinfold.store.database import Database, now
from kinfold.store.steps import Attempt
from kinfold.store.tables import Resource, Step
from kinfold.worker.runtime.broker import Doorbell
from kinfold.worker.runtime.execution import Execution
from kinfold.worker.runtime.logs import logging_with
from kinfold.worker.runtime.pool_state import Assignment
from kinfold.worker.runtime.threads import ThreadShare
from kinfold.worker.runtime.warm_up import warm_up

log = logging.getLogger(__name__)


class Runner:
    def __init__(self, assignment: Assignment, app: Celery) -> None:
        self._settings = assignment.settings
        self._capacity = assignment.capacity
        self._pool_state = assignment.pool_state
        self._doorbell = Doorbell(app)
        warm_up()
        self._threads = ThreadShare(self._pool_state)
        self._pool_state.enrol()
        with suppress(*OUTAGES):
            self._show_life()

    @cached_property
    def _backend(self) -> Backend:
        return open_backend(self._settings, Database(self._settings))

    def take_steps(self) -> None:
        with suppress(*OUTAGES):  # The main process rings again when the database is back.
            while self._has_work() and (claimed := self._claim()):
                self._execute(*claimed)

    def _show_life(self) -> None:
        """The main process would do so only at its next tick."""
        with self._backend.database.write() as session:
            if not self._pool_state.is_closed():
                steps.show_life(session, self._capacity, now(session) + self._settings.lease_seconds)

    def _has_work(self) -> bool:
        """Asked without taking a turn to write, since most messages that come in a rush find their step taken."""
        with self._backend.database.read() as session:
            return steps.next_for(session, self._capacity) is not None

    def _claim(self) -> tuple[Step, Resource] | None:
        with self._backend.database.write() as session:
            if self._pool_state.is_closed():
                return None
            claimed = steps.claim(session, self._capacity, self._settings.lease_seconds)
            others = steps.count_ready(session)
        if claimed:
            self._doorbell.ring(min(others, 2))  # Whoever answers rings in turn, until all are busy or all is taken.
        return claimed

    def _execute(self, step: Step, resource: Resource) -> None:
        started = time.monotonic()
        ids = {"job_id": resource.id, "request_id": resource.request_id, "worker_id": self._capacity.worker_id}
        with (
            self._pool_state.working_on(Attempt.latest(step)),
            logging_with(**ids, step=step.kind, position=step.position, attempt=step.attempt),
        ):
            log.info("Step started")
            Execution(self._backend, self._capacity, self._threads, step, resource).run()
            with logging_with(seconds=round(time.monotonic() - started, 3)):
                log.info("Step ended")
