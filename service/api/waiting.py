"""`Prefer: wait=N` (RFC 7240): holding an answer until the work ends."""

import asyncio
import re
import time
from contextlib import suppress
from typing import Annotated

from anyio import to_thread
from fastapi import Depends, Header, Request

from kinfold.store import resources
from kinfold.store.backend import OUTAGES
from kinfold.store.database import Database
from kinfold.store.tables import Resource

LONGEST_WAIT = 60


async def _seconds_to_wait(
    request: Request,
    prefer: Annotated[
        str, Header(description=f"`wait=N` holds the answer until the work ends, for up to {LONGEST_WAIT} seconds.")
    ] = "",
) -> int:
    """The RFC has a server ignore a preference that it cannot read, and read several lines as one list."""
    prefer = ",".join(request.headers.getlist("prefer"))  # FastAPI gives only the first line.
    match = re.search(r'(?:^|[,;])\s*wait\s*=\s*"?([0-9]{1,18})', prefer, re.IGNORECASE)
    return min(int(match[1]), LONGEST_WAIT) if match else 0


Wait = Annotated[int, Depends(_seconds_to_wait)]


class Watcher:
    """One query looks on behalf of all who wait: often while some work is new, and less often as it lasts.

    Each look takes a few milliseconds from cores that may be doing that very work.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: dict[asyncio.Event, str] = {}
        self._newest = 0.0
        self._task: asyncio.Task[None] | None = None
        self.closing = False

    async def until_ended(self, resource: Resource, seconds: float) -> None:
        ended = asyncio.Event()
        self._waiting[ended] = resource.id
        self._newest = max(self._newest, resource.created_at)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._watch())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), seconds)
        finally:
            del self._waiting[ended]

    async def _watch(self) -> None:
        while self._waiting:
            pause = max(0.004 * len(self._waiting), 0.008, (time.time() - self._newest) / 10)
            await asyncio.sleep(min(pause, 0.05))
            watched = dict(self._waiting)
            unfinished = set() if self.closing else await to_thread.run_sync(self._unfinished, set(watched.values()))
            for ended, resource_id in watched.items():
                if resource_id not in unfinished:
                    ended.set()

    def _unfinished(self, ids: set[str]) -> set[str]:
        with suppress(*OUTAGES), self._database.read() as session:
            return resources.unfinished(session, ids)
        return ids
