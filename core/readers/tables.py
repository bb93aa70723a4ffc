"""A table small enough to hold in memory: phenotypes, a pedigree, a map."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, dropwhile

import polars as pl

from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.data.ids import composed_cells, repeated
from kinfold.core.readers.files import MAX_TABLE, Source
from kinfold.core.readers.sheets import SPACES, Header, Row, Sheet

MAX_COLUMNS = 10_000
MAX_CELLS = 50_000_000
"""Of a table that is made from a list of measurements."""
MAX_NAME = 300
_BATCH_CELLS = 2**18

_Rows = tuple[pl.Series, pl.Series]
"""The numbers of some rows, and their cells end to end, as many for each row as the header has."""


@dataclass(frozen=True)
class Table:
    """`cells` are text, and empty where there is nothing. `rows` gives each one's number in the file.

    `numeric` is the source's, by the name of the column.
    """

    sheet: Sheet
    cells: pl.DataFrame
    rows: pl.Series
    numeric: Mapping[str, Sequence[int]] = field(default_factory=dict)

    @classmethod
    def of_leading(cls, sheet: Sheet, leading: pl.DataFrame, names: Mapping[int, str]) -> "Table":
        """Some of the cells that describe the rows of a grid, with a name for each position."""
        return cls(sheet, pl.DataFrame({name: leading[str(k)] for k, name in names.items()}), leading["row"])

    @property
    def source(self) -> Source:
        return self.sheet.source

    def where(self, kept: pl.Series) -> "Table":
        if kept.all():
            return self
        return replace(self, cells=self.cells.filter(kept), rows=self.rows.filter(kept))

    def error_at(self, code: str, where: pl.Series, column: str, problem: str) -> InputError:
        """About the first cell of `column` for which `where` holds."""
        i = where.arg_true()[0]
        found = f"has {quoted([self.cells[column][i]])} in column {quoted([column])}"
        return self.source.error(code, f"{found}, {problem}", self.rows[i])


def read_table(sheet: Sheet, header: Header) -> Table:
    """Unnamed columns are called `column_1` and so on by their place, and left out if they are also empty."""
    columns = [name or f"column_{i}" for i, name in enumerate(header.names, 1)]
    check_names(sheet.source, columns, header.row)
    batches = _plain_batches(sheet, header) or list(_parsed_batches(sheet, header))
    numeric = {columns[j]: rows for j, rows in sheet.source.numeric.items() if j < len(columns)}
    if batches:
        numbers, cells = (pl.concat(each, rechunk=True) for each in zip(*batches, strict=True))
        everything = (cells.gather_every(len(columns), j).alias(name) for j, name in enumerate(columns))
        kept = [column for column, name in zip(everything, header.names, strict=True) if name or (column != "").any()]
        table = Table(sheet, pl.DataFrame(kept), numbers, numeric)
        if kept and (filled := _filled(table.cells)).any():
            return table.where(filled)
    raise sheet.source.no_rows()


def read_records(sheet: Sheet, header: Header) -> tuple[Table, list[Notice]]:
    """A table that people keep by hand: names may repeat, and notes beside it may go on below it."""
    names = _told_apart(header.names)
    table = read_table(sheet, replace(header, names=names))
    table = replace(table, cells=pl.DataFrame([composed_cells(column) for column in table.cells]))
    if all(names[:2]) and (named := _filled(pl.DataFrame([table.cells[name] for name in names if name]))).any():
        table = table.where(named)
    if not (renamed := [new for old, new in zip(header.names, names, strict=True) if new != old]):
        return table, []
    message = f"{quoted([sheet.source.name])} repeats the names of columns. The later are called {quoted(renamed, 10)}."
    return table, [Notice("columns_renamed", message)]


def _told_apart(names: Sequence[str]) -> list[str]:
    """The second `awns` becomes `awns_2`, or the next that is free."""
    taken = set(names)
    seen = Counter[str]()
    distinct = []
    for name in names:
        seen[name] += 1
        if name and seen[name] > 1:
            name = next(free for k in count(seen[name]) if (free := f"{name}_{k}") not in taken)
            taken.add(name)
        distinct.append(name)
    return distinct


def _filled(cells: pl.DataFrame) -> pl.Series:
    return cells.select(pl.any_horizontal(pl.all() != "")).to_series()


def check_names(source: Source, columns: Sequence[str], row: int | None = None) -> None:
    if len(columns) > MAX_COLUMNS:
        problem = f"has {len(columns)} columns, and the limit is {MAX_COLUMNS}. Is it a file of genotypes?"
        raise source.error("too_many_columns", problem)
    if twice := repeated(columns):
        raise source.error("duplicate_columns", f"names more than one column {quoted(twice)}. Rename them.", row)
    if unusable := [name for name in columns if not is_usable_name(name)]:
        problem = f"has the column name {quoted(unusable)}, which is over {MAX_NAME} characters or between ^ and $."
        raise source.error("bad_column_name", f"{problem} Rename it.", row)


def is_usable_name(name: str) -> bool:
    """No job can name a longer one, and polars takes ^...$ for a pattern."""
    return len(name) <= MAX_NAME and not (name.startswith("^") and name.endswith("$"))


def _plain_batches(sheet: Sheet, header: Header) -> list[_Rows]:
    """Most large files can simply be cut at each separator, which is several times as quick. Empty for any other."""
    batches = []
    for first, block in sheet.source.blocks(limit=MAX_TABLE):
        lines = pl.Series([block]).str.split("\n")[0].to_frame("line").with_row_index("row", first)
        lines = lines.filter(pl.col("row").cast(pl.Int64) > header.last, pl.col("line") != "")
        if sheet.separator == SPACES:
            rows = lines["line"].str.extract_all(r"[^ \t]+")
        else:
            rows = lines["line"].str.split(sheet.separator)
        cells = _unquoted(rows.explode()) if '"' in block else rows.explode()
        if cells is None or (rows.list.len() != len(header.names)).any():
            return []
        if len(lines):
            batches.append((lines["row"].cast(pl.Int64), cells.str.strip_chars()))
    return batches


def _unquoted(cells: pl.Series) -> pl.Series | None:
    """None unless every quotation mark is one of a pair around a whole cell."""
    inner = cells.str.strip_prefix('"').str.strip_suffix('"')
    is_whole = (cells.str.len_bytes() - inner.str.len_bytes()) != 1
    return inner if (is_whole & ~inner.str.contains('"', literal=True)).all() else None


def _parsed_batches(sheet: Sheet, header: Header) -> Iterator[_Rows]:
    width = len(header.names)
    numbers = list[int]()
    cells = list[str]()
    for number, _, row in dropwhile(lambda row: row[0] <= header.last, sheet.raw_rows()):
        if len(row) != width:
            if not (filled := Row(number, number, [cell.strip() for cell in row]).width):
                continue
            if len(row) < width or filled > width:
                raise sheet.ragged(number, min(len(row), max(filled, width)), width)
            del row[width:]
        numbers.append(number)
        cells += row
        if len(cells) >= _BATCH_CELLS:
            yield _batch(numbers, cells)
            numbers, cells = [], []
    if numbers:
        yield _batch(numbers, cells)


def _batch(numbers: list[int], cells: list[str]) -> _Rows:
    return pl.Series(numbers), pl.Series(cells).str.strip_chars().str.replace_all("\n", " ", literal=True)
