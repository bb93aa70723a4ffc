"""Calls that come in any order, as in a report or in BrAPI's pages, and so are gathered in memory."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from kinfold.core.base.arrays import Array, Ints
from kinfold.core.base.errors import InputError
from kinfold.core.readers.genotypes.letters import MAX_DISTINCT_CALLS

MAX_CALLS = 2**30
NOT_SENT = 0
NO_CALL = 1


@dataclass
class Gathered:
    """Each dictionary numbers its keys in the order in which they came.

    `codes` is (markers, samples) of the numbers of `calls`, with room to grow.
    """

    markers: dict[str, int] = field(default_factory=dict)
    samples: dict[str, int] = field(default_factory=dict)
    calls: dict[str, int] = field(default_factory=lambda: {"\n": NOT_SENT, "": NO_CALL})
    codes: Array = field(default_factory=lambda: np.zeros((0, 0), np.uint8))

    def matrix(self) -> Array:
        """Once all have come: the part of `codes` that is in use, in which what was not sent becomes no call."""
        codes = self.codes[: len(self.markers), : len(self.samples)]
        return np.maximum(codes, NO_CALL, out=codes)

    def make_room(self) -> None:
        """For all that the dictionaries hold."""
        p = len(self.markers)
        n = len(self.samples)
        if p * n > MAX_CALLS or len(self.calls) > MAX_DISTINCT_CALLS:
            raise InputError(
                "file_too_large",
                f"A report with a row for each call, or BrAPI replies, may hold {MAX_CALLS} calls of "
                f"{MAX_DISTINCT_CALLS} kinds. Here are at least {p} markers by {n} samples, of {len(self.calls)} "
                "kinds. Convert them to PLINK or VCF.",
            )
        rows, columns = self.codes.shape
        if p > rows or n > columns:
            self.codes = np.pad(self.codes, [(0, _growth(rows, p)), (0, _growth(columns, n))])
        self.codes = self.codes.astype(np.min_scalar_type(len(self.calls)), copy=False)


def numbered(keys: Iterable[str], numbers: dict[str, int]) -> Ints:
    """New keys are added to `numbers`."""
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def _growth(size: int, needed: int) -> int:
    return needed + needed // 4 - size if needed > size else 0
