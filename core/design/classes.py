"""Classifications of the records: sites, sexes, blocks within sites."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Ints
from kinfold.core.data.records import Records, matching_rows
from kinfold.core.design.terms import Product, term_name


@dataclass(frozen=True)
class Classes:
    """The combinations of `columns` that were seen, in sorted order."""

    columns: Product
    levels: tuple[tuple[str, ...], ...]

    @cached_property
    def name(self) -> str:
        return term_name(self.columns)

    @property
    def labels(self) -> list[str]:
        return [":".join(level) for level in self.levels]

    def codes(self, records: Records) -> Ints:
        """Each record's position in `levels`, or -1 if its level is missing or was not seen."""
        found = _levels(records, self.columns)
        known = pl.DataFrame(
            {name: [level[j] for level in self.levels] for j, name in enumerate(found.columns)}, found.schema
        )
        return matching_rows(found, known)


@dataclass(frozen=True)
class Coded:
    """Classes, with each record's position among their levels."""

    classes: Classes
    codes: Ints


def classes_of(records: Records, columns: Product, which: Bools) -> Classes:
    """The levels among the records marked in `which`, none of which may be missing."""
    seen = _levels(records.subset(which), columns).unique()
    return Classes(columns, tuple(seen.sort([key for labels in seen for key in _sort_keys(labels)]).rows()))


def codes_if_present(classes: Classes | None, records: Records) -> Ints:
    """Planned records may lack the columns of a random term, and are then at a level that was not seen."""
    if classes and set(classes.columns) <= set(records.columns):
        return classes.codes(records)
    return np.full(len(records), -1)


def _levels(records: Records, columns: Product) -> pl.DataFrame:
    return pl.DataFrame({str(j): records.text(column) for j, column in enumerate(columns)})


def _sort_keys(labels: pl.Series) -> list[pl.Expr]:
    """Numbers by value and then words whatever their case, so that the first level is the one that R would take."""
    label = pl.col(labels.name)
    number = pl.when(label.str.contains(r"^-?\d+(\.\d+)?$")).then(label.cast(pl.Float64, strict=False))
    return [number.fill_null(np.inf), label.str.to_lowercase(), label]
