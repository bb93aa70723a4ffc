"""A fresh service for each measurement, a stopwatch, and the memory of every process that either starts."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from threading import Event, Thread

import httpx

from kinfold.service.client import Client
from kinfold.service.supervisor import embedded_service


@dataclass
class Measured:
    """`memory` is the peak of the largest process in GB, apart from mapped files."""

    seconds: float = 0
    memory: float = 0

    def __str__(self) -> str:
        return f"{seconds(self.seconds)}, {self.memory:.2f} GB"


@dataclass(frozen=True)
class Row:
    """A row of a table in docs/performance.md."""

    work: str
    kinfold: str
    beside: str = ""

    def __str__(self) -> str:
        return f"| {self.work} | {self.kinfold} | {self.beside} |"


def require(agreed: object, what: str) -> None:
    if not agreed:
        raise SystemExit(f"Kinfold and its peer disagree: {what}.")


def middle(runs: Sequence[Measured]) -> Measured:
    """The run of median time."""
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def seconds(value: float) -> str:
    return f"{value:.2f} s" if value < 10 else f"{value:.1f} s" if value < 100 else f"{value:,.0f} s"


@contextmanager
def measured() -> Iterator[Measured]:
    result, stop = Measured(), Event()

    def watch() -> None:
        processes: list[int] = []
        for tick in count():
            if stop.wait(0.05):
                return
            # Finding the processes costs a tenth of a core if it is done at every look.
            processes = _descendants(os.getpid()) if tick % 40 == 0 else processes
            result.memory = max([result.memory, *map(_anonymous_gigabytes, processes)])

    (watcher := Thread(target=watch)).start()
    start = time.perf_counter()
    try:
        yield result
    finally:
        result.seconds = time.perf_counter() - start
        stop.set()
        watcher.join()


@contextmanager
def service() -> Iterator[Client]:
    """A running service with default settings and nothing stored or cached."""
    with embedded_service() as url, Client(url) as client:
        yield ready(client)


def ready(client: Client) -> Client:
    for _ in range(1200):
        with suppress(httpx.TransportError):
            if client.http.get("/readyz").is_success:
                break
        time.sleep(0.1)
    # The pool's other processes may still be loading their libraries.
    time.sleep(5)
    return client


def _descendants(pid: int) -> list[int]:
    children = []
    with suppress(OSError):
        children = [
            int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
        ]
    return [*children, *(later for child in children for later in _descendants(child))]


def _anonymous_gigabytes(pid: int) -> float:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) * 1024 / 1e9
    return 0
