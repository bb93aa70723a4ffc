"""The records of an analysis: rows of the phenotypes, with the columns of a covariate table joined by id."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.errors import InputError, quoted, unknown_name
from kinfold.core.data.ids import no_shared_ids, repeated
from kinfold.core.data.phenotypes import Phenotypes


@dataclass(frozen=True)
class Records:
    """`rows` are positions in `phenotypes`, in ascending order."""

    phenotypes: Phenotypes
    rows: Ints
    covariates: Phenotypes | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def numbering(self) -> Ints:
        """The number by which each record is known in results."""
        return self.rows + 1

    @cached_property
    def ids(self) -> list[str]:
        return self.id_text.to_list()

    @cached_property
    def id_text(self) -> pl.Series:
        return self.text(self.phenotypes.id_column)

    @property
    def columns(self) -> list[str]:
        return self.phenotypes.columns + (self.covariates.columns if self.covariates else [])

    @property
    def readable_columns(self) -> list[str]:
        """To look through unasked: not the ids, a name that both tables have, or a column with spreadsheet errors."""
        ids = [table.id_column for table in filter(None, (self.phenotypes, self.covariates))]
        passed_over = {*ids, *repeated(self.columns), *self.columns_with_errors}
        return [column for column in self.columns if column not in passed_over]

    @property
    def columns_with_errors(self) -> list[str]:
        tables = filter(None, (self.phenotypes, self.covariates))
        return sorted(column for table in tables for column in table.columns_with_errors)

    def subset(self, which: Bools | Ints) -> "Records":
        return replace(self, rows=self.rows[which])

    def numbers(self, column: str) -> Floats:
        """NaN where missing."""
        table, rows = self._source(column)
        return np.append(table.numbers(column), np.nan)[rows]

    def text(self, column: str) -> pl.Series:
        """Null where missing."""
        table, rows = self._source(column)
        text = table.text(column)
        return text[rows] if table is self.phenotypes else text.extend_constant(None, 1)[rows]

    def labels(self, column: str) -> list[str | None]:
        return self.text(column).to_list()

    def _source(self, column: str) -> tuple[Phenotypes, Ints]:
        """The table with this column, and each record's row in it, or -1."""
        ours = column in self.phenotypes.columns
        if self.covariates is None or column not in self.covariates.columns or column == self.phenotypes.id_column:
            if not ours:
                raise unknown_name("column", column, self.columns)
            return self.phenotypes, self.rows
        if ours:
            raise InputError(
                "ambiguous_column",
                f"Both the phenotypes and the covariates have a column {quoted([column])}. Rename one of them.",
            )
        return self.covariates, self._covariate_rows

    @cached_property
    def _covariate_rows(self) -> Ints:
        return positions(self.ids, self.covariates.ids if self.covariates else [])


def positions(ids: Sequence[str] | pl.Series, among: Sequence[str] | pl.Series) -> Ints:
    """Where each id stands in `among`, or -1."""
    return matching_rows(*(pl.DataFrame({"id": each}, {"id": pl.String}) for each in (ids, among)))


def matching_rows(table: pl.DataFrame, among: pl.DataFrame) -> Ints:
    """For each row of `table`, the last row of `among` with the same values, or -1. No column is called `row`."""
    pairs = table.with_row_index("row").join(among.with_row_index("row"), on=table.columns)
    found = np.full(len(table), -1)
    np.maximum.at(found, pairs["row"].to_numpy(), pairs["row_right"].to_numpy().astype(np.int64))
    return found


def all_records(phenotypes: Phenotypes, covariates: Phenotypes | None = None) -> Records:
    if covariates:
        if twice := repeated(covariates.ids):
            raise InputError(
                "repeated_covariate_id",
                f"The covariates are joined by id, so each id may have only one row. Repeated: {quoted(twice)}. "
                "Put columns that differ between the records of an individual in the phenotypes.",
            )
        if set(covariates.ids).isdisjoint(phenotypes.ids):
            raise no_shared_ids("phenotypes", phenotypes.ids, "covariates", covariates.ids)
    return Records(phenotypes, np.arange(len(phenotypes.table)), covariates)
