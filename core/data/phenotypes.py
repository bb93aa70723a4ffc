"""Phenotypes: records kept as text, which become numbers or labels when an analysis asks for a column."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Floats
from kinfold.core.base.errors import InputError, quoted, unknown_name
from kinfold.core.data.columns import is_count

SPREADSHEET_ERRORS = ("#DIV/0!", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")
LARGEST = 1e100
"""Sums of squares of anything larger come too close to overflow."""

NEGATIVE_CODES = (-9, -99, -999, -9999, -99999)
_LOW = (0, -1)
_HIGH = (99, 999, 9999, 99999)
USUAL_CODES = (*NEGATIVE_CODES, *_LOW, *_HIGH)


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
    _parsed: dict[str, Floats] = field(default_factory=dict, init=False, repr=False, compare=False)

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

    @cached_property
    def columns_with_errors(self) -> set[str]:
        """Those that hold a spreadsheet's error."""
        found = self.table.select(pl.all().filter(pl.all().str.starts_with("#")).is_in(SPREADSHEET_ERRORS).any())
        return set(compress(found.columns, found.row(0)))

    def labels(self, column: str) -> list[str | None]:
        return self.text(column).to_list()

    def text(self, column: str) -> pl.Series:
        """Null where missing. A spreadsheet's error would pass for one more level."""
        text = self._cells(column)
        if column in self.columns_with_errors:
            problem = "which is a spreadsheet's error. Correct it, or upload again with it in the `missing` option."
            raise self._bad_value("spreadsheet_error", column, spreadsheet_errors(text), problem)
        return text

    def numbers(self, column: str) -> Floats:
        """(records,), NaN where missing. Anything else that is not a measurement is an error."""
        if column not in self._parsed:
            self._parsed[column] = self._checked_numbers(column)
        return self._parsed[column].copy()

    def _checked_numbers(self, column: str) -> Floats:
        values, words = parsed(self._cells(column))
        if words.any():
            advice = "Correct it, or upload again with it in the `missing` option if it means that there is no value."
            raise self._bad_value("not_a_number", column, words, f"which is not a usable number. {advice}")
        if (codes := missing_value_codes(column, values, self.not_missing)).any():
            advice = (
                "Empty those cells, or upload again with it in the `missing` option, which holds for every column. "
                "If it is a true value, list it in `not_missing`."
            )
            problem = f"which lies far outside the other values and looks like a code for a missing one. {advice}"
            raise self._bad_value("suspect_missing_code", column, codes, problem)
        return values

    def _cells(self, column: str) -> pl.Series:
        if column not in self.table:
            raise unknown_name("column", column, self.columns)
        return self.table.get_column(column)

    def _bad_value(self, code: str, column: str, bad: Bools, problem: str) -> InputError:
        i = int(bad.argmax())
        others = f" and in {bad.sum() - 1} more" if bad.sum() > 1 else ""
        where = f"{self.places[i]} (record {i + 1}, id {quoted([self.ids[i]])}){others}"
        value = quoted([self._cells(column)[i]])
        return InputError(code, f"Column {quoted([column])} has a bad value in {where}: {value}, {problem}")


def parsed(text: pl.Series) -> tuple[Floats, Bools]:
    """The numbers of a column, NaN where there is none, and which cells hold something else."""
    values = text.cast(pl.Float64, strict=False).to_numpy()
    usable = np.abs(values) < LARGEST
    return np.where(usable, values, np.nan), ~usable & text.is_not_null().to_numpy()


def spreadsheet_errors(text: pl.Series) -> Bools:
    return text.is_in(SPREADSHEET_ERRORS).fill_null(False).to_numpy()


def missing_value_codes(name: str, values: Floats, not_missing: Sequence[str]) -> Bools:
    """Where a column has a usual code for a missing value, and its other values show that it is not one of them."""
    true = parsed(pl.Series(not_missing))[0] if not_missing else np.zeros(0)
    negative, low, high = (np.isin(values, codes) & ~np.isin(values, true) for codes in (NEGATIVE_CODES, _LOW, _HIGH))
    rest = values[~np.isnan(values) & ~np.isin(values, NEGATIVE_CODES) & ~high]
    if not len(rest):
        return negative
    below = (rest.min() >= 0) | (values < min(rest.min(), rest.mean() - 4 * rest.std()))
    coded: Bools = negative & below
    measured = rest[~np.isin(rest, _LOW)]
    if low.any() and not is_count(name) and _is_continuous(measured) and _is_far_from_zero(measured):
        coded |= low if measured[0] > 0 else low & (values == 0)
    if len(rest) >= 10 and not is_count(name):
        coded |= high & (values > max(3 * rest.max(), rest.mean() + 10 * rest.std()))
    return coded


def _is_continuous(values: Floats) -> bool:
    """Whole numbers of up to a hundred are taken for scores or counts, of which 0 is as true as any other."""
    if pl.Series(values).n_unique() < 10:
        return False
    whole = (2 * values == np.round(2 * values)).all()
    return not whole or bool(np.median(np.abs(values)) > 100)


def _is_far_from_zero(values: Floats) -> bool:
    """Their mean by four standard deviations, and the nearest of them by one."""
    toward = values * np.sign(values.mean())
    return bool(toward.mean() > 4 * toward.std() and toward.min() > toward.std())
