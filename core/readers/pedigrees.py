"""Pedigrees in any row order, with either parent first."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from kinfold.core.base.errors import InputError, Notice, quoted, unknown_name
from kinfold.core.data.columns import is_label, mentions_design, words
from kinfold.core.data.ids import colliding_ids
from kinfold.core.data.pedigree import Pedigree, descents_of
from kinfold.core.data.phenotypes import SPREADSHEET_ERRORS
from kinfold.core.readers import names
from kinfold.core.readers.descents import assemble
from kinfold.core.readers.files import Source
from kinfold.core.readers.misspelt_parents import check_parents, check_parents_across
from kinfold.core.readers.options import Options, Reading
from kinfold.core.readers.sheets import Header, Row, Sheet
from kinfold.core.readers.tables import Table, read_records

_UNKNOWN_WORDS = ("", "0", "na", "nan", "n/a", "#n/a", ".", "-", "?", "*", "unknown", "null", "none", "-9", "-999")
_UNKNOWN_WITHOUT_A_ROW = (
    r"(?i)^(0+([.,]0*)?|[-−]\d+([.,]0*)?|[\W_]+|unk|unkn|nil|missing|n\.?[ad]\.?|<na>|\\n"
    r"|not[ _]?(known|available|recorded)|unknown[ _]?(sire|dam|parent|male|female)"
    r"|inconnue?|unbekannt|desconocid[oa]|desconhecid[oa]|onbekend)$"
)
_PARENT_WORDS = (
    *("sire", "dam", "father", "mother", "male", "female", "mum", "mom", "dad", "pat", "mat", "paternal", "maternal"),
    *("vater", "mutter", "père", "mère", "pere", "mere", "padre", "madre", "pai", "mãe", "mae"),
    *("parent", "parent1", "parent2", "parenta", "parentb", "par1", "par2", "seedparent", "pollenparent"),
)
_ENDINGS = (
    *("", "id", "name", "no", "code", "tag"),
    *("parent", "parentid", "parentname", "parentaccession", "parentaccessions"),
)
_PARENTS = frozenset(stem + ending for stem in _PARENT_WORDS for ending in _ENDINGS)
_PARENT_COLUMNS = pl.exclude("id")


def read_pedigree(sources: Sequence[Source], options: Options) -> tuple[Pedigree, Reading]:
    tables, readings = zip(*(_read(source, options) for source in sources), strict=True)
    descents = _renamed(pl.concat(tables), options)
    rowless = _rowless(descents)
    codes = _unknown_codes(rowless, options)
    descents = descents.with_columns(pl.when(~_PARENT_COLUMNS.is_in(codes)).then(_PARENT_COLUMNS))
    rowless = rowless.filter(~rowless.is_in(codes))
    _check_founders(descents, rowless, options)
    notices = [notice for each in readings for notice in each.notices]
    notices += check_parents(descents, rowless, descents["id"], options)
    return assemble(descents, options.on_conflict), replace(readings[0], missing_codes=codes, notices=notices)


def merge(pedigrees: Sequence[Pedigree], options: Options) -> tuple[Pedigree, Reading]:
    parts = [_renamed(descents_of(pedigree), options) for pedigree in pedigrees]
    merged = assemble(pl.concat(parts), options.on_conflict)
    notices = [*colliding_ids(merged.ids), *check_parents_across(parts, options)]
    return merged, Reading("combined", notices=notices)


def _read(source: Source, options: Options) -> tuple[pl.DataFrame, Reading]:
    sheet = Sheet.of(source, options)
    header, doubts = _header(sheet, options)
    table, notices = read_records(sheet, header)
    id_column, *parents = _columns(table, options)
    table = table.where(table.cells[id_column] != id_column) if header.row is not None else table
    ids = table.cells[id_column]
    if (nameless := _is_unknown(ids, options)).any():
        raise table.error_at("missing_id", nameless, id_column, "which stands for an unknown individual. Give its id.")
    for name in (id_column, *parents):
        if (errors := table.cells[name].is_in(set(SPREADSHEET_ERRORS) - set(options.missing))).any():
            raise table.error_at("spreadsheet_error", errors, name, "which is a spreadsheet's error. Correct it.")
    if len(parents) == 1:
        notices += _second_parent(table, id_column, parents[0])
    first, *second = (_like_ids(table.cells[name], ids) for name in parents)
    descents = pl.select(id=ids, parent1=first, parent2=second[0] if second else pl.lit(None, pl.String))
    return descents, Reading("pedigree", id_column=id_column, header_row=header.row, notices=doubts + notices)


def _header(sheet: Sheet, options: Options) -> tuple[Header, list[Notice]]:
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
    if len(first.cells) < 3 or max(row.width for row in sheet.head) > 3:
        problem = "has no header that names the parents, and not just three columns. Name them with `columns`"
        raise sheet.source.error("missing_header", f'{problem}, such as ["id", "sire", "dam", "sex"].')
    header = Header(["id", "parent1", "parent2"], first.number - 1)
    if _is_a_descent(first, sheet.head):
        return header, []
    message = (
        f"{quoted([sheet.source.name])} seems to have no header, so {quoted(first.cells[:3])} was read as an "
        f"individual and its parents. If that is the header, set `header_row` to {first.number}."
    )
    return header, [Notice("no_header", message)]


def _is_a_descent(row: Row, head: Sequence[Row]) -> bool:
    """The names of a header are not numbers or unknown parents, and are in no other row."""
    elsewhere = {cell for other in head if other.cells != row.cells for cell in other.cells}
    return any(cell.isdigit() or cell.casefold() in _UNKNOWN_WORDS or cell in elsewhere for cell in row.cells[1:3])


def _columns(table: Table, options: Options) -> list[str]:
    """The id's column, then one or two of parents."""
    columns = table.cells.columns
    if len(columns) > 3 and names.numbers_the_rows(columns[0].removeprefix("column_"), table.cells[:, 0].to_list()):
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
    cited = cited.filter(~cited.str.to_lowercase().is_in(_UNKNOWN_WORDS))
    # A column of generations or of families has far fewer values than there are individuals.
    most = max(table.cells[name].n_unique() for name in candidates)
    candidates = [name for name in candidates if 2 * table.cells[name].n_unique() > most or name == candidates[0]]
    return max(candidates, key=lambda name: cited.is_in(table.cells[name].implode()).sum())


def _second_parent(table: Table, id_column: str, parent: str) -> list[Notice]:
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


def _like_ids(parents: pl.Series, ids: pl.Series) -> pl.Series:
    """pandas writes a column of whole numbers with gaps as 12.0, though the full column of ids beside it has 12."""
    decimals = parents.str.contains(r"^(\d+\.0|\D*)$").all() and not ids.str.ends_with(".0").any()
    return parents.str.strip_suffix(".0") if decimals else parents.replace("0.0", "0")


def _is_unknown(cells: pl.Series, options: Options) -> pl.Series:
    codes = [*_UNKNOWN_WORDS, *(code.lower() for code in options.missing)]
    return cells.str.to_lowercase().is_in(codes) & ~cells.is_in(options.not_missing)


def _unknown_codes(rowless: pl.Series, options: Options) -> list[str]:
    """The parents that stand for an unknown one. `00`, `-1` or `UNK` does not if it has a row of its own."""
    likely = rowless.str.contains(_UNKNOWN_WITHOUT_A_ROW) & ~rowless.is_in(options.not_missing)
    return rowless.filter(likely | _is_unknown(rowless, options)).to_list()


def _rowless(descents: pl.DataFrame) -> pl.Series:
    parents = pl.concat([descents["parent1"], descents["parent2"]]).drop_nulls().to_frame("id")
    return parents.join(descents.select("id"), on="id", how="anti")["id"].unique().sort()


def _renamed(descents: pl.DataFrame, options: Options) -> pl.DataFrame:
    return descents.select(pl.all().replace(options.synonyms))


def _check_founders(descents: pl.DataFrame, rowless: pl.Series, options: Options) -> None:
    """A code that was taken for an animal would make all the founders full sibs, and inbred."""
    founders = descents.filter(pl.all_horizontal(_PARENT_COLUMNS.is_in(rowless.implode()).fill_null(True)))
    selfed = founders.filter(pl.col("parent1") == pl.col("parent2"))["parent1"]
    for name, count in selfed.value_counts(sort=True).head(1).iter_rows():
        if count > max(len(founders) / 2, 1) and name not in options.not_missing:
            raise InputError(
                "suspect_missing_code",
                f"{quoted([name])} has no row, and is both parents of {count} of the {len(founders)} founders. If it "
                "means an unknown parent, list it in the `missing` option. If they come from selfing it, give it a "
                "row or list it in `not_missing`.",
            )
