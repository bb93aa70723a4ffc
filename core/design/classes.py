"""Classifications of the records: sites, sexes, blocks within sites."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinfold.core.base.arrays import Bools, Ints
from kinfold.core.data.records import Records
from kinfold.core.design.terms import Product, term_name


@dataclass(frozen=True)
class Classes:
    """The combinations of `columns` that were seen, in sorted order."""

    columns: Product
    levels: tuple[tuple[str, ...], ...]

    @property
    def name(self) -> str:
        return term_name(self.columns)

    @property
    def labels(self) -> list[str]:
        return [":".join(level) for level in self.levels]

    def codes(self, records: Records) -> Ints:
        """Each record's position in `levels`, or -1 if its level is missing or was not seen."""
        code = {level: i for i, level in enumerate(self.levels)}
        return np.array([code.get(level, -1) for level in _levels(records, self.columns)], np.int64)


@dataclass(frozen=True)
class Coded:
    """Classes, with each record's position among their levels."""

    classes: Classes
    codes: Ints


def classes_of(records: Records, columns: Product, which: Bools) -> Classes:
    """The levels among the records marked in `which`, none of which may be missing."""
    seen = set(_levels(records.subset(which), columns))
    return Classes(columns, tuple(sorted(seen, key=lambda level: [_sort_key(label) for label in level])))


def _levels(records: Records, columns: Product) -> Iterator[tuple[Any, ...]]:
    return zip(*(records.labels(column) for column in columns), strict=True)


def _sort_key(label: str) -> tuple[float, str, str]:
    """Numbers by value and then words whatever their case, so that the first level is the one that R would take."""
    return float(label) if re.fullmatch(r"-?\d+(\.\d+)?", label) else np.inf, label.casefold(), label
