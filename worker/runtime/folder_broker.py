"""Kombu's filesystem transport, made to survive kill -9.

As shipped, a reader can take a message before it is written, and Celery pairs it with a pool whose processes share one
lock, which a killed process never gives back. Driven by the event loop, it gets the pool that Redis gets.
"""

import json
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty
from typing import Any
from uuid import uuid4

from kombu.transport import filesystem


class Channel(filesystem.Channel):
    supports_fanout = False

    def _put(self, queue: str, message: Any, **options: Any) -> None:  # type: ignore[override]
        draft = Path(self.data_folder_out) / f"{time.time_ns()}_{uuid4()}"
        draft.write_text(json.dumps(message))
        draft.rename(f"{draft}.{queue}.msg")

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for path in sorted(Path(self.data_folder_in).glob(f"*.{queue}.msg")):
            with suppress(FileNotFoundError, ValueError):  # Taken by another worker, or torn by a power cut.
                payload = path.read_bytes()
                path.unlink()
                return json.loads(payload)
        raise Empty


class Transport(filesystem.Transport):
    Channel = Channel
    implements = filesystem.Transport.implements.extend(asynchronous=True, exchange_type=frozenset(["direct"]))

    def register_with_event_loop(self, connection: Any, loop: Any) -> None:
        loop.call_repeatedly(self.polling_interval, self._deliver_waiting)

    def _deliver_waiting(self) -> None:
        queues: Any = self.cycle
        with suppress(Empty):
            while True:
                queues.get(self._deliver)
