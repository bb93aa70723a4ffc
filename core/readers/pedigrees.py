"""Pedigrees in any row order, with either parent first."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np
import polars as pl

from kinfold.core.data.ids import near_matches
from kinfold.core.data.pedigree import UNKNOWN, Pedigree
from kinfold.core.errors import InputError, Notice, quoted, unknown_name
from kinfold.core.readers import names
from kinfold.core.readers.files import Source
from kinfold.core.readers.options import Options, Reading
from kinfold.core.readers.sheets import Header, Sheet
from kinfold.core.readers.synonyms import renamed
from kinfold.core.readers.tables import Table, read_table

Descent = tuple[str, tuple[str, ...]]
"""An individual and its known parents: none, one or two."""

_UNKNOWN_WORDS = ("", "0", "na", "nan", "n/a", ".", "-", "?", "*", "unknown", "null", "none", "-9", "-999")
_PARENT_WORDS = ("sire", "dam", "father", "mother", "male", "female", "mum", "mom", "dad", "pat", "mat")
_PARENTS = frozenset(
    stem + ending
    for stem in (*_PARENT_WORDS, "parent", "parent1", "parent2", "parenta", "parentb", "par1", "par2")
    for ending in ("", "id", "name", "parent", "parentid", "parentname", "parentaccession", "parentaccessions")
)


def read_pedigree(sources: Sequence[Source], options: Options) -> tuple[Pedigree, Reading]:
    descents: list[Descent] = []
    readings = []
    for source in sources:
        sheet = Sheet.of(source, options)
        header, notices = _header(sheet, options)
        table = read_table(sheet, header)
        id_column, *parents = _columns(table, options)
        if len(parents) == 1 and len(table.cells.columns) > 2:
            advice = "If another column has the second parent, call the two `sire` and `dam`."
            notices.append(Notice("one_parent_column", f"Only {quoted(parents)} was read as a parent. {advice}"))
        unknown = {*_UNKNOWN_WORDS, *(code.casefold() for code in options.missing)}
        descents += _descents(table, id_column, parents, unknown)
        met = sorted({cell for name in parents for cell in table.cells[name].unique() if cell.casefold() in unknown})
        readings.append(Reading("pedigree", None, None, id_column, header.row, met, notices))
    notices = [
        *(notice for each in readings for notice in each.notices),
        *_misspelt_parents(descents, options.synonyms),
    ]
    return assemble(descents, options.synonyms), replace(readings[0], notices=notices)


def assemble(descents: Iterable[Descent], synonyms: Mapping[str, str]) -> Pedigree:
    """Parents come first, and within a generation ids are sorted, so the order of the rows leaves no trace."""
    parents_of: dict[str, tuple[str, ...]] = {}
    for individual, parents in descents:
        name, *known = renamed([individual, *parents], synonyms)
        parents_of[name] = _agreed(name, parents_of.get(name, ()), tuple(sorted(known)))
    ids = list(_in_birth_order(parents_of))
    position = {name: i for i, name in enumerate(ids)}
    pairs = [[*(position[parent] for parent in parents_of.get(name, ())), UNKNOWN, UNKNOWN][:2] for name in ids]
    return Pedigree(ids, np.array(pairs, dtype=np.int64))


def descents_of(pedigree: Pedigree) -> Iterator[Descent]:
    for name, parents in zip(pedigree.ids, pedigree.parents.tolist(), strict=True):
        yield name, tuple(pedigree.ids[i] for i in parents if i != UNKNOWN)


def _agreed(name: str, earlier: tuple[str, ...], later: tuple[str, ...]) -> tuple[str, ...]:
    """A row may add a parent that another left unknown, but not contradict it."""
    fewer, more = sorted((earlier, later), key=len)
    if fewer != more and (len(fewer) == len(more) or not set(fewer) <= set(more)):
        raise InputError(
            "conflicting_parents",
            f"{quoted([name])} has two different pairs of parents: {quoted(earlier)} and {quoted(later)}. Keep one.",
        )
    return more


def _in_birth_order(parents_of: Mapping[str, tuple[str, ...]]) -> Iterator[str]:
    sorter = TopologicalSorter(parents_of)
    try:
        sorter.prepare()
    except CycleError as error:
        first, *between, _ = error.args[1]
        loop = f"ancestor, by way of {quoted(between, 20)}" if between else "parent"
        message = f"The pedigree has a loop: {quoted([first])} is its own {loop}. Correct the parents or the ids."
        raise InputError("pedigree_loop", message) from None
    while generation := sorted(sorter.get_ready()):
        yield from generation
        sorter.done(*generation)


def _header(sheet: Sheet, options: Options) -> tuple[Header, list[Notice]]:
    """A header is known by its names. Any other first row is kept: a lost individual would harm more than a stray."""
    if given := sheet.given_header(options):
        return given, []
    if options.header_row is not None:
        return sheet.header(sheet.top_row(options)), []
    for row in sheet.head:
        named = _PARENTS.intersection(map(names.folded, row.cells))
        # A lone "male" is more likely a sex than the name of a column.
        if row.width > 1 and (row.names_its_ids or (named and named not in ({"male"}, {"female"}))):
            return sheet.header(row), []
    first = next((row for row in sheet.head if len(row.cells) >= 3), sheet.head[0])
    if len(first.cells) < 3 or max(row.width for row in sheet.head) > 3:
        problem = "has no header that names the parents, and not just three columns. Name them with `columns`"
        raise sheet.source.error("missing_header", f'{problem}, such as ["id", "sire", "dam", "sex"].')
    message = (
        f"{quoted([sheet.source.name])} seems to have no header, so {quoted(first.cells[:3])} was read as an "
        f"individual and its parents. If that is the header, set `header_row` to {first.number}."
    )
    return Header(["id", "parent1", "parent2"], first.number - 1), [Notice("no_header", message)]


def _columns(table: Table, options: Options) -> list[str]:
    """The id's column, then one or two of parents."""
    columns = table.cells.columns
    if len(columns) > 3 and names.numbers_the_rows(columns[0].removeprefix("column_"), table.cells[:, 0].to_list()):
        columns = columns[1:]
    if options.id_column is not None and options.id_column not in table.cells:
        raise unknown_name("column", options.id_column, columns)
    parents = [name for name in columns if names.folded(name) in (*_PARENTS, "p1", "p2")]
    others = [name for name in columns if name not in parents]
    id_column = options.id_column or (others[names.find(others, names.INDIVIDUAL) or 0] if others else "")
    if not parents and len(columns) == 3 and options.header_row is not None:
        parents = [name for name in columns if name != id_column]
    if not id_column or not 1 <= len(parents) <= 2 or id_column in parents:
        problem = f"has the columns {quoted(columns, 12)}, among which the id and the parents cannot be told."
        advice = "Call them `id`, `sire` and `dam`, in the file or with the `columns` and `header_row` options."
        raise table.source.error("unknown_column", f"{problem} {advice}")
    return [id_column, *parents]


def _descents(table: Table, id_column: str, parents: Sequence[str], unknown: set[str]) -> Iterator[Descent]:
    if (nameless := table.cells[id_column].str.to_lowercase().is_in(list(unknown))).any():
        raise table.error_at("missing_id", nameless, id_column, "which stands for an unknown individual. Give its id.")
    ids = table.cells[id_column]
    for name, *cells in zip(ids, *(_like_ids(table.cells[parent], ids) for parent in parents), strict=True):
        yield name, tuple(cell for cell in cells if cell.casefold() not in unknown)


def _like_ids(parents: pl.Series, ids: pl.Series) -> pl.Series:
    """pandas writes a column of whole numbers with gaps as 12.0, though the full column of ids beside it has 12."""
    decimals = parents.str.contains(r"^(\d+\.0|\D*)$").all() and not ids.str.ends_with(".0").any()
    return parents.str.strip_suffix(".0") if decimals else parents.replace("0.0", "0")


def _misspelt_parents(descents: Sequence[Descent], synonyms: Mapping[str, str]) -> list[Notice]:
    ids = renamed((name for name, _ in descents), synonyms)
    rowless = set(renamed((parent for _, parents in descents for parent in parents), synonyms)) - set(ids)
    if not (near := near_matches(sorted(rowless), ids)):
        return []
    pairs = "; ".join(f"{quoted([parent])} and {quoted([name])}" for parent, name in near[:5])
    message = (
        f"{len(near)} parents have no row but nearly match an id that has: {pairs}. They were taken as further "
        "founders. If they are the same, correct them or give the `synonyms` option."
    )
    return [Notice("near_matching_parents", message)]
