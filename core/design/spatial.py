"""The fields of a study, each with its own smooth surface. A surface averages zero over the plots of its field."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Array, Bools, Floats, Ints
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.data.records import Records
from kinfold.core.design.classes import Classes, classes_of, codes_if_present
from kinfold.core.design.splines import MOST_SEGMENTS, Axis, linear_parts, smooth_parts
from kinfold.core.design.terms import Spatial

MOST_FIELDS = 60
MOST_SHARED_POSITIONS = 0.2
"""A larger share of positions with several individuals shows that the records come from more than one field."""

Parts = Callable[["Field", Floats, Floats], dict[str, Floats]]


@dataclass(frozen=True)
class Field:
    """`centres` has the mean over the field's plots of each part's columns."""

    label: str
    rows: Axis
    columns: Axis
    centres: dict[str, Floats]

    @classmethod
    def of(cls, label: str, row: Floats, column: Floats) -> "Field":
        if not len(row):
            return cls(label, Axis(0, 0, 0), Axis(0, 0, 0), {})
        rows = Axis.of(row)
        columns = Axis.of(column)
        segments = [min(side.count, MOST_SEGMENTS) for side in (rows, columns)]
        parts = linear_parts(rows, columns, row, column) | smooth_parts(rows, columns, row, column, segments)
        return cls(label, rows, columns, {name: values.mean(axis=0) for name, values in parts.items()})

    def linear(self, row: Floats, column: Floats) -> dict[str, Floats]:
        return linear_parts(self.rows, self.columns, row, column)

    def smooth(self, row: Floats, column: Floats) -> dict[str, Floats]:
        """With the knots that the field was fitted with: a side has one curve more than segments."""
        segments = [len(self.centres.get(part, ())) - 1 for part in ("f(row)", "f(column)")]
        return smooth_parts(self.rows, self.columns, row, column, segments)

    def name(self, part: str) -> str:
        return f"spatial[{self.label}: {part}]" if self.label else f"spatial[{part}]"


@dataclass(frozen=True)
class Surfaces:
    """`fields` are in the order of the levels of `by`. A record without a position in its field lies at its mean."""

    row: str
    column: str
    by: Classes | None
    fields: tuple[Field, ...]

    @property
    def slope_names(self) -> list[str]:
        return [field.name(part) for field in self.fields for part in field.centres if "f(" not in part]

    def slopes(self, records: Records) -> csr_array:
        """Their columns of X."""
        parts = [values for _, values in self._laid_over(records, Field.linear)]
        return csr_array(sparse.hstack([csr_array((len(records), 0)), *parts], format="csr"))

    def smooth(self, records: Records) -> dict[str, csr_array]:
        """The Z of each random term, by its name."""
        return dict(self._laid_over(records, Field.smooth))

    def places(self, records: Records) -> dict[str, Array]:
        """The `field`, if there are several, and the `row` and `column` of records that the fit used."""
        field = {"field": np.array(self.by.labels)[self.by.codes(records)]} if self.by else {}
        return field | {"row": records.numbers(self.row), "column": records.numbers(self.column)}

    def _laid_over(self, records: Records, parts: Parts) -> Iterator[tuple[str, csr_array]]:
        row, column = (_positions(records, name) for name in (self.row, self.column))
        codes = _field_codes(self.by, records)
        for code, field in enumerate(self.fields):
            plots = np.flatnonzero((codes == code) & field.rows.holds(row) & field.columns.holds(column))
            # A spline cannot be evaluated at no position at all.
            place = (np.append(row[plots], 0), np.append(column[plots], 0))
            for part, values in parts(field, *place).items():
                yield field.name(part), _in_rows(values[:-1] - field.centres[part], plots, len(records))


def surfaces_of(records: Records, spatial: Spatial, usable: Bools) -> Surfaces:
    by = classes_of(records, spatial.by, usable) if spatial.by else None
    labels = by.labels if by else [""]
    if len(labels) > MOST_FIELDS:
        raise InputError(
            "too_many_fields",
            f"`spatial.by` tells {len(labels):,} fields apart, and one model takes at most {MOST_FIELDS}. Run a "
            "`trial` job, which fits each by itself, and then fit its means.",
        )
    row = records.numbers(spatial.row)
    column = records.numbers(spatial.column)
    if not (usable := usable & ~np.isnan(row + column)).any():
        raise InputError(
            "no_positions", f"No record has both {quoted([spatial.row, spatial.column])}, which `spatial` needs."
        )
    if spatial.by is None:
        _check_one_field(spatial, pl.DataFrame({"id": records.ids, "row": row, "column": column}).filter(usable))
    codes = np.where(usable, _field_codes(by, records), -1)
    fields = (Field.of(label, row[codes == code], column[codes == code]) for code, label in enumerate(labels))
    return Surfaces(spatial.row, spatial.column, by, tuple(fields))


def _check_one_field(spatial: Spatial, plots: pl.DataFrame) -> None:
    occupants = plots.group_by("row", "column").agg(pl.col("id").n_unique())["id"]
    if (shared := (occupants > 1).sum()) > MOST_SHARED_POSITIONS * len(occupants):
        raise InputError(
            "shared_positions",
            f"{shared:,} of the {len(occupants):,} positions in {quoted([spatial.row, spatial.column])} have records "
            "of several individuals, as when each site or replicate numbers its own rows. Name the columns that tell "
            "the fields apart in `spatial.by`. If it is one field, set that to [].",
        )


def _positions(records: Records, column: str) -> Floats:
    return records.numbers(column) if column in records.columns else np.full(len(records), np.nan)


def _field_codes(by: Classes | None, records: Records) -> Ints:
    return codes_if_present(by, records) if by else np.zeros(len(records), np.int64)


def _in_rows(values: Floats, rows: Ints, count: int) -> csr_array:
    """(count, k), with `values` in these ascending rows."""
    width = values.shape[1]
    starts = width * np.searchsorted(rows, np.arange(count + 1))
    return csr_array((values.ravel(), np.tile(np.arange(width), len(rows)), starts), shape=(count, width))
