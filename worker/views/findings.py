"""What a report opens with, and how numbers and lists are put into words."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import polars as pl

from kinfold.worker.views.plots.plot import matching
from kinfold.worker.views.tables import scan, table_path

Row = Mapping[str, Any]
Tone = Literal["good", "plain", "caution"]


@dataclass(frozen=True)
class Outcome:
    """A job as the API serves it, and the folder of its tables."""

    job: Mapping[str, Any]
    folder: Path

    @property
    def spec(self) -> Mapping[str, Any]:
        spec: Mapping[str, Any] = self.job["spec"]
        return spec

    def has(self, name: str) -> bool:
        return table_path(self.folder, name).exists()

    def warns(self, code: str) -> bool:
        return any(warning["code"] == code for warning in self.job["warnings"])

    def table(self, name: str, /, **key: Any) -> pl.DataFrame:
        """The rows that match `key`, in those of its columns that the table has."""
        return matching(scan(table_path(self.folder, name)), key).collect()


@dataclass(frozen=True)
class Excerpt:
    """The first rows of a table of `total` rows."""

    title: str
    rows: pl.DataFrame
    total: int


@dataclass(frozen=True)
class Finding:
    """One answer: a sentence to act on, what it rests on, and perhaps the rows to act upon."""

    headline: str
    details: Sequence[str] = ()
    tone: Tone = "plain"
    excerpt: Excerpt | None = None


@dataclass(frozen=True)
class Report:
    """What a job type's report is called, and the findings that it opens with."""

    title: str
    findings: Callable[[Outcome], Iterable[Finding]]


def excerpt(title: str, table: pl.DataFrame, *columns: str, most: int = 10) -> Excerpt:
    """With `columns`, those of them that hold something."""
    rows = table.head(most)
    filled = [name for name in columns if name in rows.columns and rows[name].null_count() < rows.height]
    return Excerpt(title, rows.select(filled) if columns else rows, table.height)


def number(value: float | None, digits: int = 3) -> str:
    """About `digits` significant digits, and never fewer than the whole part has."""
    if value is None:
        return "unknown"
    if value == 0 or not 1e-3 <= abs(value) < 1e15:
        return f"{value + 0:.{digits - 1}g}"
    magnitude = math.floor(math.log10(abs(float(f"{value:.{digits}g}"))))
    return f"{value:,.{max(0, digits - 1 - magnitude)}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[object]) -> str:
    *others, last = map(str, names)
    return f"{', '.join(others)} and {last}" if others else last


def cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if value.is_integer() and abs(value) < 1e15 else number(value)
    return "–" if value is None else str(value)
