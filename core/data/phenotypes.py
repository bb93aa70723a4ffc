"""Phenotypes: records kept as text, which become numbers or labels when an analysis asks for a column."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from kinfold.core.arrays import Bools, Floats
from kinfold.core.errors import InputError, quoted, unknown_name

MISSING_VALUE_CODES = (-9, -99, -999, -9999, -99999)
LARGEST = 1e100
"""Sums of squares of anything larger come too close to overflow."""


@dataclass(frozen=True)
class Phenotypes:
    """A row of `table` for each record, all text, null where missing. A record's number is its position + 1.

    `places` says for each record where the user will find it, such as "row 12 of 'trial.csv'". `not_missing` has the
    values, such as 0 or -9, that look like codes for a missing one and that the user has declared to be true.
    """

    table: pl.DataFrame
    id_column: str
    places: pl.Series
    not_missing: Sequence[str] = ()

    @classmethod
    def of(cls, ids: Sequence[str], /, **columns: Iterable[object]) -> "Phenotypes":
        """In memory, with the ids in a column `id`. None and NaN are missing."""
        cells = {
            name: [None if value is None or value != value else str(value) for value in values]
            for name, values in {"id": ids, **columns}.items()
        }
        table = pl.DataFrame(cells, schema=dict.fromkeys(cells, pl.String))
        return cls(table, "id", pl.Series([f"row {i + 1}" for i in range(len(ids))], dtype=pl.String))

    @cached_property
    def ids(self) -> list[str]:
        return self.table[self.id_column].to_list()

    @property
    def columns(self) -> list[str]:
        return self.table.columns

    def labels(self, column: str) -> list[str | None]:
        return self._text(column).to_list()

    def numbers(self, column: str) -> Floats:
        """(records,), NaN where missing. Anything else that is not a measurement is an error."""
        values, words = parsed(self._text(column))
        if words.any():
            advice = "Correct it, or upload again with it in the `missing` option if it means that there is no value."
            raise self._bad_value("not_a_number", column, words, f"which is not a usable number. {advice}")
        if (codes := missing_value_codes(values)).any():
            advice = "Upload again with it in the `missing` option."
            problem = f"which lies far outside the other values and looks like a code for a missing one. {advice}"
            raise self._bad_value("suspect_missing_code", column, codes, problem)
        return values

    def _text(self, column: str) -> pl.Series:
        if column not in self.table:
            raise unknown_name("column", column, self.columns)
        return self.table.get_column(column)

    def _bad_value(self, code: str, column: str, bad: Bools, problem: str) -> InputError:
        i = int(bad.argmax())
        others = f" and in {bad.sum() - 1} more" if bad.sum() > 1 else ""
        where = f"{self.places[i]} (record {i + 1}, id {quoted([self.ids[i]])}){others}"
        value = quoted([self._text(column)[i]])
        return InputError(code, f"Column {quoted([column])} has a bad value in {where}: {value}, {problem}")


def parsed(text: pl.Series) -> tuple[Floats, Bools]:
    """The numbers of a column, NaN where there is none, and which cells hold something else."""
    values = text.cast(pl.Float64, strict=False).to_numpy()
    usable = np.abs(values) < LARGEST
    return np.where(usable, values, np.nan), ~usable & text.is_not_null().to_numpy()


def missing_value_codes(values: Floats) -> Bools:
    """Where -9, -999 or the like is the only negative value, or lies below the rest by 4 standard deviations."""
    coded = np.isin(values, MISSING_VALUE_CODES)
    rest = values[~coded & ~np.isnan(values)]
    if not coded.any() or not len(rest) or rest.min() >= 0:
        return coded
    return coded & (values < float(min(rest.min(), rest.mean() - 4 * rest.std())))
