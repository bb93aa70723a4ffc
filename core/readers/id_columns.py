"""Which column of a table of phenotypes has the ids."""

import polars as pl

from kinfold.core.base.errors import InputError, Notice, quoted, unknown_name
from kinfold.core.data.columns import mentions_design
from kinfold.core.readers import names
from kinfold.core.readers.options import Options
from kinfold.core.readers.sheets import MISSING_WORDS
from kinfold.core.readers.tables import Table

_DATE = r"^(\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{4})\b"
_FRACTION = r"^-?\d*[.,]\d+$"
_MOST_GENERATIONS = 20


def id_column_of(table: Table, options: Options) -> tuple[str, list[Notice]]:
    """A column with a usual name, else the first, else one with a less telling name such as `entry`."""
    if options.id_column is not None:
        if options.id_column not in table.cells:
            raise unknown_name("column", options.id_column, table.cells.columns)
        return options.id_column, []
    usual = _named(table, names.INDIVIDUAL)
    possible = _named(table, names.PERHAPS_INDIVIDUAL)
    chosen = usual[0] if usual else _without_a_usual_name(table, possible)
    # An `entry` with several rows beside an `id` for each row suggests that the ids are those of plots.
    coarser = [other for other in possible if _is_coarser(other, chosen) and not _may_be_generations(other)]
    rivals = [*usual[1:], *coarser]
    counts = len(chosen) > 1 and names.counts_up(chosen.to_list())
    if counts and rivals:
        raise _in_doubt(table, [chosen, *rivals])
    # Text that is taken from the wrong one of two equivalent columns matches nothing, and so cannot go unnoticed.
    if doubts := [other.name for other in rivals if _is_numbers(chosen) or other.n_unique() != chosen.n_unique()]:
        return chosen.name, [_guessed(chosen.name, f"and not from {quoted(doubts)}")]
    if counts and names.numbers_the_rows(chosen.name, chosen.to_list()):
        return chosen.name, [_guessed(chosen.name, "which only numbers the rows")]
    return chosen.name, []


def _named(table: Table, usual: tuple[str, ...]) -> list[pl.Series]:
    columns = (table.cells.to_series(i) for i in names.find_all(table.cells.columns, usual))
    return [column for column in columns if (column != "").any()]


def _without_a_usual_name(table: Table, possible: list[pl.Series]) -> pl.Series:
    first = _first_column(table)
    if any(column.name == first.name for column in possible):
        return first
    possible = [column for column in possible if not _are_generations(column)]
    if mentions_design(first.name) or first.str.contains(_DATE).all() or (possible and _has_fractions(first)):
        if not possible:
            problem = f"has no column that is clearly the id: {quoted([first.name])}, its first, does not seem to be."
            advice = f"Choose among {quoted(table.cells.columns, 12)} with the `id_column` option."
            raise table.source.error("ambiguous_id_column", f"{problem} {advice}")
        return possible[0]
    for other in possible:
        by_chance = _is_numbers(first) and _is_coarser(other, first) and not _may_be_generations(other)
        if by_chance or _is_coarser(first, other):
            raise _in_doubt(table, [first, other])
    return first


def _first_column(table: Table) -> pl.Series:
    """Row numbers are passed over, unless measurements come next: then they are all the ids that there are."""
    first, *others = table.cells.get_columns()
    if others and names.numbers_the_rows(first.name, first.to_list()):
        measured = others[0].str.contains(_FRACTION) | others[0].is_in(MISSING_WORDS)
        return first if measured.any() and not others[0].str.contains(r"^[A-Za-z]\w*\d").any() else others[0]
    return first


def _is_coarser(column: pl.Series, other: pl.Series) -> bool:
    return column.n_unique() < other.n_unique()


def _is_numbers(column: pl.Series) -> bool:
    return column.str.contains(r"^\d+$").all()


def _has_fractions(column: pl.Series) -> bool:
    return 2 * column.str.contains(_FRACTION).sum() > len(column)


def _may_be_generations(column: pl.Series) -> bool:
    return names.folded(column.name) == "gen" and column.n_unique() <= _MOST_GENERATIONS


def _are_generations(column: pl.Series) -> bool:
    """Nobody numbers their genotypes from 0, or calls them F2 and BC1."""
    return _may_be_generations(column) and ("0" in column or column.str.contains(r"^(F|BC)\d").all())


def _in_doubt(table: Table, candidates: list[pl.Series]) -> InputError:
    listed = quoted(column.name for column in candidates)
    return table.source.error("ambiguous_id_column", f"may have its ids in any of {listed}. Choose with `id_column`.")


def _guessed(column: str, doubt: str) -> Notice:
    message = f"Ids were taken from column {quoted([column])}, {doubt}. If that is wrong, give `id_column`."
    return Notice("id_column_guessed", message)
