"""Kombu's filesystem transport, made to survive kill -9.

As shipped, a reader can take a message before it is written, and Celery pairs it with a pool whose processes share one
lock, which a killed process never gives back. Driven by the event loop, it gets the pool that Redis gets.

Looking in the folder often enough for a small job would take a twentieth of a core. So each worker listens at a named
pipe, its bell, which a sender rings. A worker that hears nothing still looks now and then.
"""

import json
import os
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from queue import Empty
from typing import Any, BinaryIO, Literal
from uuid import uuid4

from kombu.transport import filesystem

BELL = "bell"


class Channel(filesystem.Channel):
    supports_fanout = False

    def _put(self, queue: str, message: Any, **options: Any) -> None:  # type: ignore[override]
        draft = Path(self.data_folder_out) / f"{time.time_ns()}_{uuid4()}"
        try:
            draft.write_text(json.dumps(message))
        except OSError:  # Or a full disk would get another empty file at every ring.
            draft.unlink(missing_ok=True)
            raise
        draft.rename(f"{draft}.{queue}.msg")
        for bell in Path(self.transport_options["workers"]).glob(f"*/{BELL}"):
            with suppress(OSError), _open(bell, os.O_WRONLY, "wb") as pipe:  # Its worker may be dead.
                pipe.write(b"!")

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
        with suppress(OSError):  # Some file systems have no named pipes.
            loop.add_reader(self._bell, self._answer)

    @cached_property
    def _bell(self) -> BinaryIO:
        assert self.client
        path = Path(self.client.transport_options["own_folder"]) / BELL
        path.unlink(missing_ok=True)
        os.mkfifo(path)
        # Without a writer of its own, a pipe would be at its end, and so ready to be read, for ever.
        return _open(path, os.O_RDWR, "rb")

    def _answer(self) -> None:
        self._bell.read()
        self._deliver_waiting()

    def _deliver_waiting(self) -> None:
        queues: Any = self.cycle
        with suppress(Empty):
            while True:
                queues.get(self._deliver)


def _open(pipe: Path, access: int, mode: Literal["rb", "wb"]) -> BinaryIO:
    return os.fdopen(os.open(pipe, access | os.O_NONBLOCK), mode, buffering=0)
