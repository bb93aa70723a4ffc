"""Plots, reports and conversions. They are made in helper processes, whose crash or appetite costs one request."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio
from anyio import to_process, to_thread
from fastapi import Request
from starlette.requests import ClientDisconnect

from kinfold.service.api.bodies import need_room
from kinfold.service.api.helpers import load_reports, politely
from kinfold.service.api.problems import Refusal
from kinfold.store.backend import Backend
from kinfold.store.sweep import VIEW_PREFIX
from kinfold.store.tables import Resource

T = TypeVar("T")
Maker = Callable[[Path], None]
"""Writes a file at the path that it is given. It must survive pickling."""

_LONGEST_SECONDS = 600
# One project never has every process. Downloads, which can take minutes, leave one of a project's and one of all.
_PROCESSES = 3
_PROCESSES_OF_A_PROJECT = 2


@dataclass(frozen=True)
class Workbench:
    """The files that one request works with. They stay until `held` is closed."""

    backend: Backend
    held: ExitStack
    request: Request

    async def local(self, name: str, part: str = "") -> Path:
        return await to_thread.run_sync(lambda: self.held.enter_context(self.backend.blobs.local(name, part)))

    def scratch(self) -> Path:
        return self.held.enter_context(self.backend.draft())

    @asynccontextmanager
    async def while_wanted(self) -> AsyncIterator[None]:
        """The block is cancelled if the client leaves."""

        async def watch() -> None:
            while (await self.request.receive())["type"] != "http.disconnect":
                continue
            scope.cancel()

        with anyio.CancelScope() as scope:
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()
        if scope.cancelled_caught:
            raise ClientDisconnect


class _Slots:
    def __init__(self, count: int) -> None:
        self._any = asyncio.Semaphore(count)
        self._downloads = asyncio.Semaphore(count - 1)

    @asynccontextmanager
    async def taken(self, is_download: bool) -> AsyncIterator[None]:
        async with self._downloads if is_download else nullcontext(), self._any:
            yield


class Renderer:
    def __init__(self, backend: Backend, is_private: bool) -> None:
        self._backend = backend
        self._is_private = is_private
        self._warming: asyncio.Task[None] | None = None
        self._limiter = anyio.CapacityLimiter(_PROCESSES)  # anyio's own allows only as many as there are cores.
        self._slots = _Slots(_PROCESSES)
        self._slots_of: dict[str, _Slots] = defaultdict(lambda: _Slots(_PROCESSES_OF_A_PROJECT))
        self._making: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def warm_up(self) -> None:
        """Starts a helper, so that the first report does not wait for one."""

        async def load() -> None:
            with suppress(anyio.BrokenWorkerProcess):  # The first request will start another.
                await self._run(load_reports)

        self._warming = asyncio.create_task(load())

    async def _run(self, work: Callable[[], T]) -> T:
        if self._is_private:  # There is no other caller to protect, and this process has loaded nearly all it takes.
            return await to_thread.run_sync(work, abandon_on_cancel=True)
        return await to_process.run_sync(politely, work, cancellable=True, limiter=self._limiter)

    async def apart(self, bench: Workbench, project: str, work: Callable[[], T], is_download: bool = False) -> T:
        """The process is killed if the client leaves."""
        try:
            with anyio.fail_after(_LONGEST_SECONDS):
                async with (
                    bench.while_wanted(),
                    self._slots_of[project].taken(is_download),
                    self._slots.taken(is_download),
                ):
                    if self._warming:  # That helper will be ready before a new one could.
                        await asyncio.wait([self._warming])
                    return await self._run(work)
        except (anyio.BrokenWorkerProcess, TimeoutError, MemoryError) as error:
            detail = "This took too much time or memory. Try again, or ask for less. Tables cost least as Parquet."
            raise Refusal(503, "rendering_failed", detail, {"Retry-After": "30"}) from error

    async def kept(
        self, bench: Workbench, resource: Resource, name: str, make: Maker, is_download: bool = False
    ) -> Path:
        """The file, made when first asked for and then stored with the resource."""
        blobs, folder = self._backend.blobs, f"{resource.id}/{VIEW_PREFIX}{name}"
        async with self._making.setdefault(folder, asyncio.Lock()):
            if not await to_thread.run_sync(blobs.list, folder):
                need_room(self._backend.settings)
                draft = bench.scratch()
                await self.apart(bench, resource.project, partial(make, draft / name), is_download)
                await to_thread.run_sync(blobs.put, folder, draft)
        return await bench.local(folder) / name
