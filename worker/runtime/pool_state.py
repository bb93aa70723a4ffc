"""Who is doing what on one worker, as empty files that the main process and the pool processes all see."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kinfold.store.settings import Settings
from kinfold.store.steps import Attempt, Capacity


@dataclass(frozen=True)
class PoolState:
    folder: Path

    def enrol(self) -> None:
        """Say that this pool process has loaded all that it needs."""
        (self.folder / f"ready {os.getpid()}").touch()

    def is_warm(self) -> bool:
        """A worker counts as live only once one of its processes can take a step."""
        return any(self.folder.glob("ready *"))

    def show_life(self) -> None:
        """For a container's health check, which reads the time of this file."""
        (self.folder / "alive").touch()

    def close(self) -> None:
        (self.folder / "closed").touch()

    def is_closed(self) -> bool:
        return (self.folder / "closed").exists()

    @contextmanager
    def working_on(self, attempt: Attempt) -> Iterator[None]:
        self._entry(os.getpid(), attempt).touch()
        try:
            yield
        finally:
            self.strike(os.getpid(), attempt)

    def strike(self, pid: int, attempt: Attempt) -> None:
        self._entry(pid, attempt).unlink(missing_ok=True)

    def busy(self) -> dict[Attempt, int]:
        """The process id of each attempt."""
        entries = (path.name.split() for path in self.folder.glob("busy *"))
        return {Attempt(id_, int(position), int(number)): int(pid) for _, pid, id_, position, number in entries}

    def _entry(self, pid: int, attempt: Attempt) -> Path:
        return self.folder / f"busy {pid} {attempt.resource_id} {attempt.position} {attempt.number}"


@dataclass(frozen=True)
class Assignment:
    """What the main process hands to its pool, in Celery's configuration."""

    settings: Settings
    capacity: Capacity
    pool_state: PoolState
