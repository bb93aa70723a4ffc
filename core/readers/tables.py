"""A table small enough to hold in memory: phenotypes, a pedigree, a map."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import polars as pl

from kinfold.core.errors import InputError, quoted
from kinfold.core.readers.files import Source
from kinfold.core.readers.sheets import Header, Row, Sheet

MAX_COLUMNS = 10_000
MAX_NAME = 300


@dataclass(frozen=True)
class Table:
    """`cells` are text, and empty where there is nothing. `rows` gives each one's number in the file."""

    source: Source
    cells: pl.DataFrame
    rows: list[int]

    def error_at(self, code: str, where: pl.Series, column: str, problem: str) -> InputError:
        """About the first cell of `column` for which `where` holds."""
        i = where.arg_true()[0]
        found = f"has {quoted([self.cells[column][i]])} in column {quoted([column])}"
        return self.source.error(code, f"{found}, {problem}", self.rows[i])


def read_table(sheet: Sheet, header: Header) -> Table:
    """Unnamed columns are called `column_1` and so on by their place, and left out if they are also empty."""
    columns = [name or f"column_{i}" for i, name in enumerate(header.names, 1)]
    check_names(sheet.source, columns, header.row)
    rows, numbers, parts = _even_rows(sheet, header), [], []
    while batch := list(islice(rows, 1 + 2**18 // len(columns))):
        numbers += [row.number for row in batch]
        by_column = zip(*(row.cells for row in batch), strict=False)
        parts.append(pl.DataFrame(dict(zip(columns, by_column, strict=False))))
    if not parts:
        raise sheet.source.error("empty_file", "has a header but no rows below it.")
    cells = pl.concat(parts, rechunk=True)
    kept = [column for column, name in zip(cells, header.names, strict=True) if name or (column != "").any()]
    return Table(sheet.source, pl.DataFrame(kept), numbers)


def repeated(names: Sequence[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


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


def _even_rows(sheet: Sheet, header: Header) -> Iterator[Row]:
    width = len(header.names)
    for row in sheet.rows():
        if row.number > header.last:
            if len(row.cells) < width or any(row.cells[width:]):
                raise sheet.ragged(row.number, min(len(row.cells), max(row.width, width)), width)
            yield row
