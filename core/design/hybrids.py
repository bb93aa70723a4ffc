"""Records of hybrids, whose parents are named in two columns."""

import polars as pl

from kinfold.core.base.errors import InputError, quoted
from kinfold.core.data.records import Records
from kinfold.core.design.terms import Product, term_name
from kinfold.core.kernels.hybrids import Side

PAIR = ("parent1", "parent2")


def crosses_in(records: Records, columns: Product) -> pl.DataFrame:
    """The `id`, `parent1` and `parent2` of each hybrid whose parents are named, in the order of the ids."""
    named = {side: records.text(column) for side, column in zip(PAIR, columns, strict=True)}
    crosses = pl.DataFrame({"id": records.ids} | named).drop_nulls()
    # A cross may be written either way round where both columns are of one pool.
    unordered = pl.struct(first=pl.min_horizontal(PAIR), second=pl.max_horizontal(PAIR))
    crosses = crosses.filter(pl.struct("id", unordered).is_first_distinct()).sort("id", maintain_order=True)
    if len(twice := crosses.filter(pl.col("id").is_duplicated()).head(2)):
        raise InputError(
            "ambiguous_parents",
            f"The hybrid {quoted(twice['id'][:1])} has the parents {quoted(twice.row(0)[1:])} in one record and "
            f"{quoted(twice.row(1)[1:])} in another. Correct that. If the ids were taken from the wrong column, upload "
            "again with the column of hybrids as `id_column`.",
        )
    return crosses


def pools_in(records: Records, columns: Product) -> dict[str, tuple[Side, ...]]:
    """The sides of each, by its name. The two columns are one pool if any line occurs in both."""
    first, second = (set(records.text(column).drop_nulls()) for column in columns)
    return {term_name(columns): (0, 1)} if first & second else {columns[0]: (0,), columns[1]: (1,)}
