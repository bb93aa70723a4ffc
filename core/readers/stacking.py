"""Tables of phenotypes, one after another, with no record counted twice."""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from kinfold.core.base.errors import InputError, Notice, quoted, unknown_name
from kinfold.core.data.ids import colliding_ids
from kinfold.core.data.phenotypes import Phenotypes
from kinfold.core.readers.keys import one_for_each_key
from kinfold.core.readers.options import Derivation, Options, Reading
from kinfold.core.readers.resent import check_not_resent
from kinfold.core.readers.tables import is_usable_name


def stack(parts: Sequence[Phenotypes], options: Options) -> tuple[Phenotypes, Reading]:
    """By column name. The ids go under the name that the first part has for them."""
    id_column = parts[0].id_column
    if any(part.id_column != id_column and id_column in part.columns for part in parts):
        found = quoted(dict.fromkeys(part.id_column for part in parts))
        raise InputError("ambiguous_id_column", f"The tables have their ids in {found}. Choose one with `id_column`.")
    tables = _spelled_alike([part.table.rename({part.id_column: id_column}) for part in parts])
    table = pl.concat(tables, how="diagonal", rechunk=True)
    table = table.with_columns(table[id_column].replace(options.synonyms))
    places = pl.concat([part.places for part in parts])
    not_missing = sorted({*options.not_missing, *(value for part in parts for value in part.not_missing)})
    stacked = Phenotypes(_derived(table, options.derive), id_column, places, not_missing)
    origin = pl.concat([pl.repeat(i, len(each), eager=True) for i, each in enumerate(tables)])
    if options.key:
        stacked = one_for_each_key(stacked, origin, options.key, options.on_conflict or "error")
    elif len(parts) > 1 and options.on_conflict != "keep":
        check_not_resent(stacked, origin)
    notices = [*_uneven_columns(tables), *colliding_ids(stacked.ids)]
    return stacked, Reading("combined", id_column=id_column, notices=notices)


def _spelled_alike(tables: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
    """`Plant height` in one table is the `plant_height` of an earlier one, unless some table has both."""

    def plain(name: str) -> str:
        return re.sub(r"[ _.]", "", name.casefold())

    spellings: dict[str, str] = {}
    distinct = set()
    for table in tables:
        own = {plain(name): name for name in table.columns}
        distinct |= {plain(name) for name in table.columns if own[plain(name)] != name}
        spellings = own | spellings
    return [table.rename(lambda name: name if plain(name) in distinct else spellings[plain(name)]) for table in tables]


def _derived(table: pl.DataFrame, derivations: Mapping[str, Derivation]) -> pl.DataFrame:
    for name, rule in derivations.items():
        if rule.column not in table:
            raise unknown_name("column", rule.column, table.columns)
        if name in table or not is_usable_name(name):
            raise InputError("bad_column_name", f"`derive` needs a new and plain name, not {quoted([name])}.")
        whole = table[rule.column]
        part = whole.str.split(rule.split).list.get(rule.part - 1, null_on_oob=True).str.strip_chars()
        if len(short := whole.filter(part.is_null() & whole.is_not_null())):
            raise InputError(
                "cannot_derive",
                f"Column {quoted([name])} cannot be derived: {quoted(short.unique(maintain_order=True))} in column "
                f"{quoted([rule.column])} has no part {rule.part} when cut at {quoted([rule.split])}.",
            )
        table = table.with_columns(part.replace("", None).alias(name))
    return table


def _uneven_columns(tables: Sequence[pl.DataFrame]) -> list[Notice]:
    columns = dict.fromkeys(name for table in tables for name in table.columns)
    if uneven := [name for name in columns if not all(name in table for table in tables)]:
        message = f"Not every table has the columns {quoted(uneven, 10)}. They are missing in the others' records."
        return [Notice("columns_differ", message)]
    return []
