"""What a long computation asks of whoever runs it: somewhere to report progress, and a memory of costly arrays."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from kinfold.core.base.arrays import Array

Progress = Callable[[float, str], None]
"""Told the fraction done and the stage, between blocks of work. It is cheap, and raises to cancel the work."""


class Cache(Protocol):
    """Arrays keyed by content. Any item may be evicted, and what `get` returns is read-only."""

    def get(self, key: str) -> Mapping[str, Array] | None: ...

    def put(self, key: str, arrays: Mapping[str, Array]) -> None: ...


class NoCache:
    """Remembers nothing."""

    def get(self, key: str) -> None:
        return None

    def put(self, key: str, arrays: Mapping[str, Array]) -> None:
        return None


def no_progress(fraction: float, stage: str) -> None:
    """Tells nobody."""


@dataclass(frozen=True)
class Workspace:
    progress: Progress = no_progress
    cache: Cache = field(default_factory=NoCache)

    def within(self, start: float, end: float) -> "Workspace":
        """For a part of the work: its progress from 0 to 1 is reported as `start` to `end`."""
        return replace(self, progress=lambda fraction, stage: self.progress(start + fraction * (end - start), stage))

    def remembered(self, key: str, compute: Callable[[], Mapping[str, Array]]) -> Mapping[str, Array]:
        if (arrays := self.cache.get(key)) is None:
            arrays = compute()
            self.cache.put(key, arrays)
        return arrays


def content_key(*parts: str | float | Array) -> str:
    """A cache key that changes with any of its parts."""
    digest = hashlib.sha256()
    for part in parts:
        array = np.ascontiguousarray(part)
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
