"""A job's `where`: conditions that choose among the records."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Floats
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.data.ids import near_matches
from kinfold.core.data.records import Records


@dataclass(frozen=True)
class Condition:
    """`in` and `not_in` take any number of values. `lt` and `gt` take one number or date."""

    column: str
    op: Literal["in", "not_in", "lt", "gt"]
    values: tuple[str | float | date, ...]

    def __str__(self) -> str:
        return f"{self.column} {self.op} {quoted(_shown(value) for value in self.values)}"

    def holds(self, records: Records) -> Bools:
        """A record without a value passes `not_in` alone."""
        if self.op in ("in", "not_in"):
            wanted = set(self.values)
            labels = records.text(self.column)
            matching = [label for label in labels.unique() if wanted & _readings(label)]
            return np.asarray(labels.is_in(matching).fill_null(False).to_numpy() == (self.op == "in"))
        (bound,) = self.values
        if isinstance(bound, date):
            values = _days(records, self.column)
            limit = float(bound.toordinal())
        else:
            values = records.numbers(self.column)
            limit = float(bound)
        return values < limit if self.op == "lt" else values > limit

    def unseen(self, records: Records) -> list[str]:
        """The listed values that no record has, which are usually typing errors."""
        if self.op in ("lt", "gt"):
            return []
        seen = {reading for label in records.text(self.column).unique() for reading in _readings(label)}
        return [_shown(value) for value in self.values if value not in seen]

    def check_spelling(self, records: Records) -> None:
        """A misspelt site would be missing from the analysis or, under `not_in`, stay in it."""
        if not (unseen := self.unseen(records)):
            return
        listed = set(self.values)
        others = {label for label in records.text(self.column).unique() if label and not listed & _readings(label)}
        if near := near_matches(unseen, sorted(others)):
            typed, meant = near[0]
            raise InputError(
                "where_value_misspelt",
                f"`where` lists {quoted([typed])}, which no record has in {quoted([self.column])}, but some have "
                f"{quoted([meant])}. Write the value as the records do, or leave it out of the list.",
            )


def _shown(value: str | float | date) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def _readings(label: str | None) -> set[str | float]:
    """Text is matched as text, and a number by its value, so 7 finds `007` and "7" does not."""
    if label is None:
        return set()
    try:
        return {label, float(label)}
    except ValueError:
        return {label}


def _days(records: Records, column: str) -> Floats:
    labels = records.text(column)
    days = {}
    for label in labels.drop_nulls().unique(maintain_order=True):
        try:
            days[label] = date.fromisoformat(label[:10]).toordinal()
        except ValueError:
            i = (labels == label).arg_true()[0]
            raise InputError(
                "not_a_date",
                f"`where` compares column {quoted([column])} with a date, but record {records.numbering[i]} has "
                f"{quoted([label])}. Write dates as 2024-05-31.",
            ) from None
    return labels.replace_strict(days, default=None, return_dtype=pl.Float64).to_numpy(writable=True)
