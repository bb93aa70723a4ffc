"""The workspace of a study that is fitted many times."""

from collections.abc import Mapping
from dataclasses import dataclass

from kinfold.core.base.arrays import Array
from kinfold.core.base.workspace import Workspace


@dataclass
class Refits:
    """Stands between the models and the job, and is told which of two kinds of work they are doing.

    Work that all the splits share reports its own stages and is cached. A refit can be cancelled, but reports the
    job's progress and caches nothing: no one will ask for its training set again.
    """

    outer: Workspace
    span: tuple[float, float] = (0, 0)
    stage: str | None = None

    @property
    def workspace(self) -> Workspace:
        return Workspace(self.progress, self)

    def sharing(self, start: float, end: float) -> None:
        self.span, self.stage = (start, end), None

    def refitting(self, fraction: float, stage: str) -> None:
        self.span, self.stage = (fraction, fraction), stage
        self.outer.progress(fraction, stage)

    def progress(self, fraction: float, stage: str) -> None:
        start, end = self.span
        self.outer.progress(start + fraction * (end - start), self.stage or stage)

    def get(self, key: str) -> Mapping[str, Array] | None:
        return None if self.stage else self.outer.cache.get(key)

    def put(self, key: str, arrays: Mapping[str, Array]) -> None:
        if not self.stage:
            self.outer.cache.put(key, arrays)
