"""A large table, read in batches of rows. A batch has few distinct cells, so each is interpreted only once."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Array, Bools, Floats, Ints
from kinfold.core.base.compiled import compiled
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.base.workspace import Progress
from kinfold.core.readers.decimals import is_code, with_points
from kinfold.core.readers.files import Line
from kinfold.core.readers.sheets import Header, Sheet

BATCH_CHARACTERS = 2**22
WHOLE_CELL = -1

_NEWLINE, _QUOTE, _COLON = b'\n":'


@dataclass(frozen=True)
class TextCells:
    """Cell (i, j) holds `tokens[codes[i, j]]`, and token k occurs `counts[k]` times.

    `leading` has the cells that describe each row, in columns "0", "1" and so on, and its number in `row`. `error`
    makes the error about a cell from its position and the rest of a sentence.
    """

    leading: pl.DataFrame
    codes: Ints
    tokens: pl.Series
    counts: Ints
    error: Callable[[int, int, str], InputError]

    def error_about(self, bad_tokens: Bools, problem: str) -> InputError:
        i, j = np.unravel_index(bad_tokens[self.codes].argmax(), self.codes.shape)
        return self.error(int(i), int(j), f"{quoted([self.tokens[int(self.codes[i, j])]])}, {problem}")

    def numbers(self, missing: Sequence[str]) -> tuple[Floats, Bools]:
        """Each token's value, NaN if it has none, and whether it is one of the codes for `missing`."""
        values = with_points(self.tokens).cast(pl.Float64, strict=False)
        absent = is_code(self.tokens, values, missing).to_numpy()
        return np.where(absent, np.nan, values.to_numpy()), absent


@dataclass(frozen=True)
class Grid:
    """Each row has `leading` cells that describe it, and then one for each of `columns`.

    Where a cell has parts between colons, as in VCF, `part` says from a row's leading cells which part to take.
    """

    sheet: Sheet
    leading: int
    columns: Sequence[str]
    code: str = "bad_genotype"
    part: Callable[[Sequence[str]], int] = lambda _: WHOLE_CELL

    def below(self, header: Header, progress: Progress) -> Iterator[TextCells]:
        return self.batches(dropwhile(lambda line: line[0] <= header.last, self.sheet.source.lines(progress)))

    def batches(self, lines: Iterable[Line]) -> Iterator[TextCells]:
        empty = True
        for batch in in_batches(lines):
            empty = False
            yield self._cells(batch)
        if empty:
            raise self.sheet.source.no_rows()

    def _cells(self, lines: Sequence[Line]) -> TextCells:
        width = len(self.columns)
        numbers = [number for number, _ in lines]
        rests: Sequence[str] = [self.sheet.tidy(text) for _, text in lines]
        described: dict[str, Sequence[str]] = {}
        parts = np.full(len(lines), WHOLE_CELL)
        if self.leading:
            leading, rests = zip(*map(self._split, numbers, rests), strict=True)
            described = {str(k): cells for k, cells in enumerate(zip(*leading, strict=True))}
            parts = np.array([self.part(cells) for cells in leading])
        # Rows that are far too short are caught first: room for their codes could exceed any memory.
        for number, rest in zip(numbers, rests, strict=True):
            if len(rest) + 1 < width:
                raise self._ragged(number, self.leading + rest.count(self.sheet.separator) + 1)
        codes, tokens, counts, widths = factorize(rests, self.sheet.separator, width, parts)
        if (ragged := widths != width).any():
            first = ragged.argmax()
            raise self._ragged(numbers[first], self.leading + widths[first])

        def error(i: int, j: int, problem: str) -> InputError:
            found = f"has in column {quoted([self.columns[j]])} {problem}"
            return self.sheet.source.error(self.code, found, numbers[i])

        return TextCells(pl.DataFrame({**described, "row": numbers}), codes, tokens, counts, error)

    def _split(self, number: int, text: str) -> tuple[list[str], str]:
        """A row's leading cells, and the rest of it."""
        separator = self.sheet.separator
        *cells, rest = text.split(separator, self.leading)
        if '"' in "".join(cells):
            cell = rf'(?: *"(?:[^"]|"")*" *|[^{re.escape(separator)}]*){re.escape(separator)}'
            if start := re.match(f"(?>{cell}){{{self.leading}}}", text):
                cells = next(csv.reader([start[0]], delimiter=separator, skipinitialspace=True))[: self.leading]
                rest = text[start.end() :]
        if len(cells) != self.leading:
            raise self._ragged(number, len(cells) + 1)
        return [cell.strip() for cell in cells], rest

    def _ragged(self, number: int, found: int) -> InputError:
        return self.sheet.ragged(number, found, self.leading + len(self.columns))


def in_batches(lines: Iterable[Line]) -> Iterator[list[Line]]:
    batch, length = [], 0
    for number, text in lines:
        batch.append((number, text))
        # A short line costs more than its characters.
        if (length := length + len(text) + 100) >= BATCH_CHARACTERS:
            yield batch
            batch, length = [], 0
    if batch:
        yield batch


def factorize(rows: Sequence[str], separator: str, width: int, parts: Ints) -> tuple[Ints, pl.Series, Ints, Ints]:
    """Codes (rows, width), the tokens that they stand for, the count of each, and each row's number of cells."""
    if any("\n" in row for row in rows):
        raise ValueError("A row holds a line end, and the compiled loop has room only for the rows that it is given.")
    text = np.frombuffer("\n".join([*rows, ""]).encode(), np.uint8)
    codes = np.zeros((len(rows), width), np.uint32)
    widths = np.zeros(len(rows), np.int64)
    slots = np.zeros(1 << (2 * codes.size).bit_length(), np.uint32)
    hashes = np.empty(codes.size, np.uint64)
    counts = np.empty(codes.size, np.int64)
    spelled = np.empty(len(text), np.uint8)
    found, end = _factorize(text, ord(separator), parts, codes, widths, slots, hashes, counts, spelled)
    tokens = pl.Series([spelled[: max(end - 1, 0)].tobytes().decode()]).str.split("\n")[0]
    return codes, tokens.str.strip_chars(), counts[:found], widths


@compiled
def _factorize(
    text: Array,
    separator: int,
    parts: Array,
    codes: Array,
    widths: Array,
    slots: Array,
    hashes: Array,
    counts: Array,
    spelled: Array,
) -> tuple[int, int]:
    """Looks each cell up in a table of 64-bit FNV-1a hashes, and spells new ones out, a line each, in `spelled`.

    `slots` holds a token's code + 1. Empty cells past the end of a row are not counted in its width.
    """
    basis = np.uint64(0xCBF29CE484222325)
    prime = np.uint64(0x100000001B3)
    mask = np.uint64(len(slots) - 1)
    found = start = end = row = column = part = 0
    digest = basis
    in_quotes = False
    wanted = parts[0]
    width = codes.shape[1]
    for byte in text:
        if byte == _NEWLINE or (byte == separator and not in_quotes):
            if column < width:
                slot = (digest ^ (digest >> np.uint64(32))) & mask
                while slots[slot] and hashes[slots[slot] - 1] != digest:
                    slot = (slot + np.uint64(1)) & mask
                if not slots[slot]:
                    hashes[found], counts[found], spelled[end] = digest, 0, _NEWLINE
                    found, start = found + 1, end + 1
                    slots[slot] = found
                code = np.uint32(slots[slot] - 1)
                codes[row, column] = code
                counts[code] += 1
            elif end > start:
                widths[row] = column + 1
            column = column + 1
            part = 0
            end = start
            digest = basis
            if byte == _NEWLINE:
                widths[row] = max(widths[row], min(column, width))
                row = row + 1
                column = 0
                in_quotes = False
                wanted = parts[min(row, len(parts) - 1)]
        elif byte == _QUOTE:
            in_quotes = not in_quotes
        elif byte == _COLON and wanted != WHOLE_CELL:
            part += 1
        elif part == wanted or wanted == WHOLE_CELL:
            spelled[end] = byte
            end = end + 1
            digest = (digest ^ np.uint64(byte)) * prime
    return found, start
