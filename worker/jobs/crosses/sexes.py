"""The sexes of the candidates, from a column of their pedigree or of their records."""

import numpy as np
import polars as pl

from kinfold.core.base.errors import Notice, quoted
from kinfold.core.data.pedigree import UNKNOWN, Pedigree
from kinfold.core.data.records import Records
from kinfold.core.readers import names
from kinfold.core.readers.impossible_links import sex_column
from kinfold.core.readers.sexes import WORDS, sexes_of
from kinfold.worker.jobs.fit.carried import of_individuals


def recorded_sexes(pedigree: Pedigree | None, records: Records | None) -> tuple[pl.DataFrame | None, list[Notice]]:
    """The `id` and `sex` of those who have one. Where codes had to be interpreted, a notice says how."""
    if pedigree and (cells := sex_column(pedigree.columns)) is not None:
        column = cells.name
    elif records and (place := names.find(records.columns, names.SEX)) is not None:
        column = records.columns[place]
    else:
        return None, []
    table = of_individuals(column, pedigree, records)
    fathers, mothers = (table["id"].is_in(own) for own in _parents_by_role(pedigree))
    table = table.with_columns(sex=sexes_of(table["text"], fathers, mothers))
    is_word = pl.col("text").str.to_lowercase().is_in(list(WORDS))
    codes = table.filter(~is_word).select("text", "sex").unique().sort("text")
    if codes.is_empty():
        return table, []
    read = ", ".join(f"{quoted([text])} as {sex or 'unknown'}" for text, sex in codes.head(6).iter_rows())
    message = f"The column {quoted([column])} was read with {read}. If that is wrong, name the `males` and `females`."
    return table, [Notice("sex_codes", message)]


def _parents_by_role(pedigree: Pedigree | None) -> list[list[str]]:
    """A stored pedigree does not say which of its columns has the fathers, but they are the fewer."""
    if pedigree is None:
        return [[], []]
    sides = (np.unique(side[side != UNKNOWN]) for side in pedigree.parents.T)
    return [[pedigree.ids[i] for i in side.tolist()] for side in sorted(sides, key=len)]
