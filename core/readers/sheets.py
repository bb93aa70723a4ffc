"""A delimited file as rows of cells, and where among them the table starts."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, takewhile
from statistics import median_high, mode

import clevercsv

from kinfold.core.base.errors import InputError, quoted
from kinfold.core.readers import names
from kinfold.core.readers.files import MAX_LINE, MAX_TABLE, Source
from kinfold.core.readers.options import Options

SPACES = " "
"""As a separator: any run of spaces and tabs."""
MISSING_WORDS = ("", "NA", "NaN", "nan", "NAN", ".", "N/A", "n/a", "#N/A")

_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)([eE][-+]?\d+)?")
_TELLING = frozenset((*names.INDIVIDUAL, *names.MARKER, "entry", "gen"))

csv.field_size_limit(MAX_LINE)


@dataclass(frozen=True)
class Row:
    """A quoted cell can hold line ends, so a row runs from line `number` to line `last`."""

    number: int
    last: int
    cells: list[str]

    @cached_property
    def width(self) -> int:
        """Up to the last cell that holds something."""
        return next((i for i in range(len(self.cells), 0, -1) if self.cells[i - 1]), 0)

    @cached_property
    def has_numbers(self) -> bool:
        return any(map(is_number, self.cells[1:200]))

    @cached_property
    def names_its_ids(self) -> bool:
        cells = self.cells[:2] if self.has_numbers else self.cells[:200]
        return not _TELLING.isdisjoint(map(names.folded, cells))


@dataclass(frozen=True)
class Header:
    """The names of the columns. The table's rows follow line `last`. `row` is None if the file has no header."""

    names: list[str]
    last: int
    row: int | None = None


@dataclass(frozen=True)
class Sheet:
    source: Source
    separator: str

    @classmethod
    def of(cls, source: Source, options: Options) -> "Sheet":
        return cls(source, source.separator or options.separator or _separator(source))

    def rows(self) -> Iterator[Row]:
        """The rows that hold something, each cell less its outer spaces."""
        for number, last, cells in self.raw_rows():
            if any(cells := [cell.strip().replace("\n", " ") for cell in cells]):
                yield Row(number, last, cells)

    def raw_rows(self) -> Iterator[tuple[int, int, list[str]]]:
        """The first line, the last line and the cells of every row, with no work spent on any one of them."""
        blocks = (io.StringIO(block + "\n") for _, block in self.source.blocks(limit=MAX_TABLE))
        texts: Iterable[str] = chain.from_iterable(blocks)
        if self.separator == SPACES:
            texts = (self.tidy(text) + "\n" for text in texts)
        reader = csv.reader(texts, delimiter=self.separator, skipinitialspace=True, strict=True)
        number = first_row = self.source.first_row
        try:
            for cells in reader:
                following = first_row + reader.line_num
                yield number, following - 1, cells
                number = following
        except csv.Error:
            problem = 'has a quotation mark (") that is not closed, or text just after a closing one. Correct it.'
            raise self.source.error("unbalanced_quotes", problem, number) from None

    def tidy(self, text: str) -> str:
        """Where spaces separate the cells, with one between each two."""
        if self.separator != SPACES:
            return text
        return " ".join(text.split()) if "  " in text or "\t" in text else text.strip()

    @cached_property
    def head(self) -> list[Row]:
        last = self.source.line_number(len(self.source.head) - 1)
        head = []
        for row in self.rows():
            head.append(row)
            if row.last >= last:
                break
        if not head:
            raise self.source.error("empty_file", "holds only empty cells.")
        return head

    def below(self, header: Header | Row) -> list[Row]:
        """The first rows of the table itself."""
        return [row for row in self.head if row.number > header.last]

    def top_row(self, options: Options) -> Row:
        """The first row of the table, below any titles: its header, if it has one."""
        if options.header_row is None:
            return _top_row(self.head)
        for row in takewhile(lambda row: row.number <= (options.header_row or 0), self.rows()):
            if row.number == options.header_row:
                return row
        raise self.source.error("missing_header", "is empty, yet `header_row` points to it.", options.header_row)

    def header(self, row: Row) -> Header:
        """With an unnamed first column where the header is one cell short, as R writes row names."""
        below = self.below(row)
        longer = [other for other in below if len(other.cells) == len(row.cells) + 1]
        if 2 * len(longer) > len(below) and any(other.width > row.width for other in longer):
            return Header(["", *row.cells[: row.width]], row.last, row.number)
        return Header(row.cells[: row.width], row.last, row.number)

    def header_like(self, is_header: Callable[[Row], bool], options: Options) -> Header:
        """That of a known format. Where the format was given and no row looks like it, the table's top row."""
        return self.header(next(filter(is_header, self.head), None) or self.top_row(options))

    def header_with_notes(self, row: Row) -> Header:
        """With the unnamed last columns in which people make notes beside a table."""
        header = self.header(row)
        below = self.below(header)
        # R's short header, once padded by a spreadsheet, has an unnamed last column too, but a full one.
        full = 2 * sum(any(other.cells[row.width : row.width + 1]) for other in below) > len(below)
        if len(header.names) > row.width or (full and not row.names_its_ids):
            return header
        length = min((len(other.cells) for other in below), default=0)
        return replace(header, names=row.cells[: max(length, row.width)])

    def given_header(self, options: Options) -> Header | None:
        """The `columns` option names the columns of a file that has no header, or replaces `header_row`."""
        if options.columns is None:
            return None
        return Header(list(options.columns), self.top_row(options).last if options.header_row else -1)

    def ragged(self, number: int, found: int, expected: int) -> InputError:
        between = "spaces" if self.separator == SPACES else quoted([self.separator])
        problem = (
            f"has {found} cells where {expected} are expected, with {between} as the separator. Look there for a "
            "missing or extra cell, a column without a name, or the end of a file that was cut short."
        )
        return self.source.error("ragged_row", problem, number)


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_value(cell: str) -> bool:
    return cell in MISSING_WORDS or is_number(cell)


def _separator(source: Source) -> str:
    # What is between quotes says nothing, and to cut a line there would leave a quote open.
    sample = "\n".join(re.sub(r'("[^"]*")+', "x", line[: 2**16])[:600] for line in source.head)
    dialect = clevercsv.Detector().detect(sample, delimiters=[",", ";", "\t", SPACES])
    if dialect is None or not dialect.delimiter:
        problem = "does not split into columns at commas, semicolons, tabs or spaces. Give the `separator` option."
        raise source.error("unknown_separator", problem)
    return str(dialect.delimiter)


def _top_row(head: Sequence[Row]) -> Row:
    """Titles are narrower than the table, or at least do not name its ids. The header comes before any numbers."""
    body = head[len(head) // 2 :]
    width = median_high(row.width for row in body)
    length = mode(len(row.cells) for row in reversed(body))
    end = next((i for i, row in enumerate(head) if _is_data(row, width, length)), len(head))
    candidates = [i for i, row in enumerate(head[: end + 1]) if row.width >= max(width - 1, min(width, 2))]

    def doubts(i: int) -> tuple[bool, ...]:
        row = head[i]
        below = head[i + 1 : i + 2]
        above_header = i + 1 < end < len(head) and below[0].width > row.width and not any(map(is_value, below[0].cells))
        below_header = row.has_numbers and i > 0 and head[i - 1].width == row.width and all(head[i - 1].cells[1:width])
        return below_header, not row.names_its_ids, row.cells[0].startswith("# "), row.width > length, above_header

    return head[min(candidates, key=doubts, default=0)]


def _is_data(row: Row, width: int, length: int) -> bool:
    return row.has_numbers and width <= row.width <= length and not row.cells[0].startswith("#")
