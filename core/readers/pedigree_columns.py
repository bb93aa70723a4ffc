"""Which columns of a pedigree file have the ids and the parents, and which of those are fathers."""

from collections.abc import Sequence

import polars as pl

from kinfold.core.base.errors import InputError, Notice, quoted, unknown_name
from kinfold.core.data.columns import is_label, mentions_design, words
from kinfold.core.readers import names
from kinfold.core.readers.files import Source
from kinfold.core.readers.options import Options
from kinfold.core.readers.sheets import Header, Row, Sheet
from kinfold.core.readers.tables import Table

UNKNOWN_WORDS = ("", "0", "na", "nan", "n/a", "#n/a", ".", "-", "?", "*", "unknown", "null", "none", "-9", "-999")
_FATHERS = ("sire", "father", "male", "dad", "pat", "paternal", "vater", "père", "pere", "padre", "pai", "pollenparent")
_MOTHERS = (
    *("dam", "mother", "female", "mum", "mom", "mat", "maternal", "mutter", "mère", "mere", "madre", "mãe", "mae"),
    "seedparent",
)
_EITHER = ("parent", "parent1", "parent2", "parenta", "parentb", "par1", "par2")
_ENDINGS = (
    *("", "id", "name", "no", "code", "tag"),
    *("parent", "parentid", "parentname", "parentaccession", "parentaccessions"),
)
_PARENTS = {
    stem + ending: role
    for role, stems in {"father": _FATHERS, "mother": _MOTHERS, None: _EITHER}.items()
    for stem in stems
    for ending in _ENDINGS
}


def header_of(sheet: Sheet, options: Options) -> tuple[Header, list[Notice]]:
    """A header is known by its names. Any other first row is kept: a lost individual would harm more than a stray."""
    if given := sheet.given_header(options):
        return given, []
    if options.header_row is not None:
        return sheet.header_with_notes(sheet.top_row(options)), []
    first = next((row for row in sheet.head if len(row.cells) >= 3), sheet.head[0])
    for row in sheet.head:
        named = set(map(names.folded, _parent_columns(row.cells))) - {"p1", "p2"}
        # A lone "male" is more likely a sex than the name of a column, and a lone "Mae" further down is a cow.
        among_records = len(row.cells) == 3 and all(row.cells) and _is_a_descent(row, sheet.head)
        lone = len(named) == 1 and (named <= {"male", "female"} or among_records)
        if row.width > 1 and (row.names_its_ids or (named and not lone)):
            return sheet.header_with_notes(row), []
    others = [f"column_{i + 1}" for i in range(3, max(row.width for row in sheet.head))]
    header = Header(["id", "parent1", "parent2", *others], first.number - 1)
    if len(first.cells) >= 3 and _is_a_descent(first, sheet.head):
        return header, []
    if len(first.cells) < 3 or others:
        raise _unnamed(sheet.source)
    message = (
        f"{quoted([sheet.source.name])} seems to have no header, so {quoted(first.cells[:3])} was read as an "
        f"individual and its parents. If that is the header, set `header_row` to {first.number}."
    )
    return header, [Notice("no_header", message)]


def _is_a_descent(row: Row, head: Sequence[Row]) -> bool:
    """The names of a header are not numbers or unknown parents, and are in no other row."""
    elsewhere = {cell for other in head if other.cells != row.cells for cell in other.cells}
    return any(cell.isdigit() or cell.casefold() in UNKNOWN_WORDS or cell in elsewhere for cell in row.cells[1:3])


def columns_of(table: Table, options: Options) -> list[str]:
    """The id's column, then one or two of parents."""
    columns = table.cells.columns
    if len(columns) > 3 and names.numbers_the_rows(columns[0], table.cells[:, 0].to_list()):
        columns = columns[1:]
    if options.id_column is not None and options.id_column not in table.cells:
        raise unknown_name("column", options.id_column, columns)
    parents = _parent_columns(columns)
    id_column = options.id_column or _id_column(table, [name for name in columns if name not in parents], parents)
    if not parents and len(columns) == 3 and options.header_row is not None:
        parents = [name for name in columns if name != id_column]
    if not id_column or not 1 <= len(parents) <= 2 or id_column in parents:
        problem = f"has the columns {quoted(columns, 12)}, among which the id and the parents cannot be told."
        advice = "Call them `id`, `sire` and `dam`, or give `id_column`, or `columns` with `header_row`."
        raise table.source.error("unknown_column", f"{problem} {advice}")
    return [id_column, *parents]


def _parent_columns(columns: Sequence[str]) -> list[str]:
    """Those with a parent's name, or else two with the same word before one, like `Hybrid_Parent1`."""
    plain = [name for name in columns if names.folded(name) in _PARENTS or names.folded(name) in ("p1", "p2")]
    if len(plain) > 2:
        return [name for name in plain if not names.folded(name).endswith(("no", "code", "tag"))]
    if plain:
        return plain
    first_words = {name: word for name in columns for word in words(name)[:1]}
    prefixed = [name for name, word in first_words.items() if names.folded(name).removeprefix(word) in _PARENTS]
    return prefixed if len(prefixed) == 2 and first_words[prefixed[0]] == first_words[prefixed[1]] else []


def _id_column(table: Table, others: Sequence[str], parents: Sequence[str]) -> str:
    """Among the columns that may have the ids, the one in which most parents are found, or else the likeliest."""
    usual, possible = (names.find_all(others, each) for each in (names.INDIVIDUAL, names.PERHAPS_INDIVIDUAL))
    plain = [i for i, name in enumerate(others) if not mentions_design(name)]
    first = [0] if 0 in plain else []
    candidates = [others[i] for i in dict.fromkeys([*usual, *first, *possible] or plain[:1])]
    if len(candidates) < 2 or not parents:
        return next(iter(candidates), "")
    cited = pl.concat([table.cells[name] for name in parents]).unique()
    cited = cited.filter(~cited.str.to_lowercase().is_in(UNKNOWN_WORDS))
    # A column of generations or of families has far fewer values than there are individuals.
    most = max(table.cells[name].n_unique() for name in candidates)
    candidates = [name for name in candidates if 2 * table.cells[name].n_unique() > most or name == candidates[0]]
    return max(candidates, key=lambda name: cited.is_in(table.cells[name].implode()).sum())


def check_second_parent(table: Table, id_column: str, parent: str) -> list[Notice]:
    """A pedigree may know only mothers. But a column of its own ids beside them is likely to have the fathers."""
    ids = table.cells[id_column]
    unread = [column for column in table.cells if column.name not in (id_column, parent) and not is_label(column.name)]
    unread = [column for column in unread if not {"mgs", "grandsire", "grand"} & set(words(column.name))]
    advice = "If that is the second parent, call the two `sire` and `dam`"
    for column in unread:
        found = column.filter(column.is_in(ids.implode()) & (column != ids) & ~column.str.contains(r"^\d*$"))
        if 2 * found.n_unique() >= column.n_unique() > 1:
            problem = f"has parents in {quoted([parent])} and more of its ids in {quoted([column.name])}. {advice}"
            raise table.source.error("unknown_column", f"{problem}. If it is a grandsire, call it `mgs`.")
    if not unread:
        return []
    others = quoted(column.name for column in unread)
    return [Notice("one_parent_column", f"Only {quoted([parent])} was read as a parent, not {others}. {advice}.")]


def role_of(column: str) -> str | None:
    """`father` or `mother`, where the name of a column of parents says which."""
    name = names.folded(column)
    return _PARENTS.get(name) or _PARENTS.get(name.removeprefix("".join(words(column)[:1])))


def check_unnamed(table: Table) -> list[Notice]:
    """Without a header, the cells must show that the first three of more columns are the id and the parents."""
    ids, *others = table.cells
    if len(others) == 9 and others[-1].is_unique().all():
        problem = (
            "looks like a pedigree that RENUMF90 has renumbered, whose first column has other ids than the records do. "
            "Upload the pedigree that it was made from. To use its numbers, give `columns`, and any `groups`."
        )
        raise table.source.error("missing_header", problem)
    cited = [column.filter(column.is_in(ids.implode())).n_unique() for column in others]
    # A column of sexes, coded 1 and 2, also has two of the ids.
    if ids.n_unique() < 0.9 * len(ids) or min(cited[:2]) == 0 or max(cited[2:], default=0) > max(2, min(cited[:2])):
        raise _unnamed(table.source)
    message = (
        f"{quoted([table.source.name])} has no header, so its first three columns were read as an individual and its "
        f"parents, and the others are called {quoted(table.cells.columns[3:])}. To name them, give `columns`."
    )
    return [Notice("no_header", message)]


def _unnamed(source: Source) -> InputError:
    problem = "has no header that names the parents, and not just three columns. Name them with `columns`"
    return source.error("missing_header", f'{problem}, such as ["id", "sire", "dam", "sex"].')
