"""One record for each value of a key. `origin` gives the number of the table that each stacked record came from."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from kinfold.core.base.errors import InputError, quoted, unknown_name
from kinfold.core.data.columns import is_label
from kinfold.core.data.phenotypes import Phenotypes
from kinfold.core.readers import names
from kinfold.core.readers.options import OnConflict


def one_for_each_key(stacked: Phenotypes, origin: pl.Series, key: Sequence[str], on_conflict: OnConflict) -> Phenotypes:
    """Records with the same key become one, where the first of them stood. They fill each other's empty cells.

    If they contradict each other, the first or the last stands as it is, in the columns that its table has.
    """
    _check_key(stacked, origin, key)
    values = by_value(stacked)
    first = _first_alike(pl.DataFrame([values[name] for name in dict.fromkeys(key)]))
    compared = [column for column in values if not numbers_rows(column.name, stacked)]
    conflict = _contradicts(compared, first)
    if conflict.any():
        # Within one of several tables, different records with one key are replicates that the key fails to tell apart.
        within = _contradicts(compared, _first_alike(pl.DataFrame({"first": first, "origin": origin})))
        if within.any() and origin.n_unique() > 1:
            advice = "Add to `key` a column that tells them apart."
            raise InputError("key_not_unique", f"{_shown(stacked, values, first, within, origin)} {advice}")
        if on_conflict == "error":
            advice = "Set `on_conflict` to `first` or `last`, or add to `key` a column that tells them apart."
            raise InputError("conflicting_records", f"{_shown(stacked, values, first, conflict)} {advice}")
    offered = [_with_blanks(column, origin, conflict) for column in stacked.table]
    places = _one_each(stacked.places, first, on_conflict)
    table = pl.DataFrame([_one_each(column, first, on_conflict).replace("", None) for column in offered])
    return replace(stacked, table=table, places=places)


def _check_key(stacked: Phenotypes, origin: pl.Series, key: Sequence[str]) -> None:
    for name in key:
        if name not in stacked.table:
            raise unknown_name("column", name, stacked.columns)
        if (lacking := ~_in_table(stacked.table[name], origin)).any():
            where = stacked.places[lacking.arg_true()[0]]
            problem = f"The table that starts at {where} has nothing in {quoted([name])}, which is part of `key`."
            raise InputError("incomplete_key", f"{problem} Fill it in, or choose other columns.")


def _first_alike(columns: pl.DataFrame) -> pl.Series:
    """For each row, the position of the first that is equal to it."""
    rows = columns.to_struct("row").to_frame().with_row_index("first")
    return rows.select(pl.col("first").min().over("row")).to_series()


def _contradicts(columns: Sequence[pl.Series], group: pl.Series) -> pl.Series:
    """Whether a record's group has two different values in some column."""
    table = pl.DataFrame([group.alias("group"), *(column.alias(str(i)) for i, column in enumerate(columns))])
    return table.select(pl.any_horizontal(pl.exclude("group").drop_nulls().n_unique().over("group") > 1)).to_series()


def _in_table(column: pl.Series, origin: pl.Series) -> pl.Series:
    """Whether a record's table has anything in the column."""
    return origin.is_in(origin.filter(column.is_not_null()).unique().to_list())


def _with_blanks(column: pl.Series, origin: pl.Series, conflict: pl.Series) -> pl.Series:
    """A correction that empties a cell has withdrawn its value."""
    return column.set(column.is_null() & conflict & _in_table(column, origin), "")


def _one_each(column: pl.Series, first: pl.Series, on_conflict: OnConflict) -> pl.Series:
    offered = pl.col("cell").drop_nulls()
    groups = pl.DataFrame({"first": first, "cell": column}).group_by("first", maintain_order=True)
    return groups.agg(offered.last() if on_conflict == "last" else offered.first())["cell"].alias(column.name)


def _shown(
    stacked: Phenotypes, values: pl.DataFrame, first: pl.Series, bad: pl.Series, origin: pl.Series | None = None
) -> str:
    i = bad.arg_true()[0]
    group = (first == first[i]) if origin is None else (first == first[i]) & (origin == origin[i])
    differing = [column.name for column in values.filter(group) if column.drop_nulls().n_unique() > 1]
    places = " and ".join(stacked.places.filter(group)[:3])
    return (
        f"{bad.sum()} records share their `key` with one that has other values. For id {quoted([stacked.ids[i]])}, "
        f"{places} differ in {quoted(differing)}."
    )


def by_value(stacked: Phenotypes) -> pl.DataFrame:
    """With one spelling for each number, since a file that was saved again may have 1.5 for 1.50."""

    def respelled(column: pl.Series) -> pl.Series:
        fractions = column.str.contains(r"\.0$" if is_label(column.name) else "[.eE]")
        numbers = column.cast(pl.Float64, strict=False).round_sig_figs(12).cast(pl.String).str.strip_suffix(".0")
        return numbers.zip_with((fractions & numbers.is_not_null()).fill_null(False), column)

    return pl.DataFrame([column if column.name == stacked.id_column else respelled(column) for column in stacked.table])


def numbers_rows(name: str, stacked: Phenotypes) -> bool:
    """A record has another row number in each file that holds it."""
    usual = names.folded(name) in ("column1", "unnamed0", "index", "rownames", "obs", "no", "nr")
    return usual and name != stacked.id_column and bool(stacked.table[name].str.contains(r"^\d+$").all())
