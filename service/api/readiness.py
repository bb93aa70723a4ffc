"""What the API asks of the database, the broker and the storage about their state."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from kinfold.service.api.probes import Probe
from kinfold.store import keys, steps
from kinfold.store.backend import OUTAGES, Backend
from kinfold.worker.runtime.broker import Doorbell


class Readiness:
    def __init__(self, backend: Backend, doorbell: Doorbell) -> None:
        self._database = backend.database
        self._workers = Probe("database", self._any_worker)
        self._broker = Probe("broker", partial(_passes, doorbell.check))
        self._storage = Probe("storage", partial(_passes, backend.blobs.check))
        self._keys = Probe("database", self._any_key)
        self._has_keys = False
        with suppress(*OUTAGES):
            self._has_keys = self._any_key()

    async def checks(self) -> dict[str, bool]:
        worker, broker, storage = await asyncio.gather(self._workers.ask(), self._broker.ask(), self._storage.ask())
        return {
            "database": worker is not None,
            "broker": bool(broker),
            "storage": bool(storage),
            "worker": bool(worker),
        }

    async def has_keys(self) -> bool | None:
        """None if the database does not say. Once true it stays true, so the database is not asked again."""
        if not self._has_keys and (answer := await self._keys.ask()) is not True:
            return answer
        self._has_keys = True
        return True

    def _any_worker(self) -> bool:
        with self._database.read() as session:
            return bool(steps.live_workers(session))

    def _any_key(self) -> bool:
        with self._database.read() as session:
            return keys.in_use(session)


def _passes(check: Callable[[], None]) -> bool:
    check()
    return True
