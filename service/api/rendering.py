"""Plots, reports and conversions. They are made in helper processes, whose crash or appetite costs one request."""

import asyncio
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio
from anyio import to_process, to_thread

from kinfold.service.api.bodies import need_room
from kinfold.service.api.problems import Refusal
from kinfold.store import disk
from kinfold.store.backend import Backend
from kinfold.store.sweep import VIEW_PREFIX
from kinfold.store.tables import Resource

T = TypeVar("T")
Maker = Callable[[Path], None]
"""Writes a file at the path that it is given. It must survive pickling."""

_PROCESSES, _LONGEST_SECONDS = 2, 600


@dataclass(frozen=True)
class Workbench:
    """The files that one request works with. They stay until `held` is closed."""

    backend: Backend
    held: ExitStack

    async def local(self, name: str, part: str = "") -> Path:
        return await to_thread.run_sync(lambda: self.held.enter_context(self.backend.blobs.local(name, part)))

    def scratch(self) -> Path:
        folder = self.held.enter_context(disk.scratch(self.backend.settings.folder("scratch"))) / "files"
        folder.mkdir()
        return folder


class Renderer:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._limiter = anyio.CapacityLimiter(_PROCESSES)
        self._making: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def apart(self, work: Callable[[], T]) -> T:
        try:
            with anyio.fail_after(_LONGEST_SECONDS):
                return await to_process.run_sync(_politely, work, cancellable=True, limiter=self._limiter)
        except (anyio.BrokenWorkerProcess, TimeoutError, MemoryError) as error:
            detail = "Making this took too much time or memory. Try again, or download the tables as Parquet."
            raise Refusal(503, "rendering_failed", detail, {"Retry-After": "30"}) from error

    async def kept(self, bench: Workbench, resource: Resource, name: str, make: Maker) -> Path:
        """The file, made when first asked for and then stored with the resource."""
        blobs, folder = self._backend.blobs, f"{resource.id}/{VIEW_PREFIX}{name}"
        async with self._making.setdefault(folder, asyncio.Lock()):
            if not await to_thread.run_sync(blobs.list, folder):
                need_room(self._backend.settings)
                draft = bench.scratch()
                await self.apart(partial(make, draft / name))
                await to_thread.run_sync(blobs.put, folder, draft)
        return await bench.local(folder) / name


def _politely(work: Callable[[], T]) -> T:
    """Below the API in the scheduler's eyes, and first in line should memory run out."""
    os.setpriority(os.PRIO_PROCESS, 0, max(5, os.getpriority(os.PRIO_PROCESS, 0)))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    return work()
