"""Which way a matrix of calls lies, and which of its first columns describe a row."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from kinfold.core.base.errors import quoted, unknown_name
from kinfold.core.readers import names
from kinfold.core.readers.genotypes.calls import Setting
from kinfold.core.readers.genotypes.letters import letter_call
from kinfold.core.readers.genotypes.maps import names_a_map
from kinfold.core.readers.options import Options, Orientation
from kinfold.core.readers.sheets import Header, Row, Sheet, is_number

_OF_A_MARKER = {*names.MARKER, *names.CHROMOSOME, *names.POSITION, "alleles", "strand", "id", "name"}
_OF_A_MARKER |= {"maf", "af", "freq", "frequency", "callrate", "pic", "qual", "filter", "info"}
_OF_AN_INDIVIDUAL = {*names.INDIVIDUAL, "fid", "family", "population", "pop", "group", "sex", "breed", "plate", "well"}
_ALLELE_COLUMNS = {name for pair in names.ALLELE_PAIRS for name in pair}


@dataclass(frozen=True)
class Layout:
    """The first `leading` columns describe a row, and the one at `key` names it."""

    header: Header
    leading: int
    key: int
    orientation: Orientation

    @property
    def columns(self) -> list[str]:
        return self.header.names[self.leading :]


def layout_of(sheet: Sheet, setting: Setting) -> Layout:
    options = setting.options
    header = _header(sheet, options)
    rows = sheet.below(header)
    first = int(_starts_with_row_numbers(header, rows))
    leading = _count_leading(header.names, rows, first, options)
    _check_order(sheet, header, rows, range(first, leading))
    described_by = header.names[first:leading]
    orientation = options.orientation or _orientation(sheet, header, described_by, first, setting.marker_map)
    usual = (*names.MARKER, "id", "name") if orientation == "markers_in_rows" else names.INDIVIDUAL
    key = first + (names.find(described_by, usual) or 0)
    if options.id_column is not None:
        key = header.names.index(options.id_column)
    return Layout(header, leading, key, orientation)


def _header(sheet: Sheet, options: Options) -> Header:
    tagged = [row for row in sheet.head if row.cells[0].lower() == "<marker>"]
    if tagged and options.header_row is None:
        # TASSEL's tag introduces the markers' names, where any other corner cell describes the column below it.
        return Header(["Taxa", *tagged[0].cells[1 : tagged[0].width]], tagged[0].last, tagged[0].number)
    top = sheet.top_row(options)
    if options.header_row is None and _holds_calls(top):
        problem = (
            f"holds calls where a header is expected: {quoted(top.cells)}. Add a row that names the markers or the "
            f"individuals. If this is the header, set `header_row` to {top.number}."
        )
        raise sheet.source.error("missing_header", problem, top.number)
    return sheet.header(top)


def _holds_calls(row: Row) -> bool:
    """Individuals may be called 1, 2, 3 or A, B, C, but then none is repeated and most are no possible call."""
    cells = row.cells[1 : row.width][-200:]
    calls = sum(_is_call(cell) for cell in cells)
    if row.names_its_ids or not row.cells[0] or not cells:
        return False
    return calls == len(cells) or (2 * calls > len(cells) and 2 * len(set(cells)) < len(cells))


def _is_call(cell: str) -> bool:
    if is_number(cell):
        return cell.lstrip("-").replace(",", ".").partition(".")[0] in ("", "0", "1", "2", "3", "4", "5", "9")
    return letter_call(cell) is not None


def _starts_with_row_numbers(header: Header, rows: Sequence[Row]) -> bool:
    """Where calls come next, the numbers are the ids."""
    if len(header.names) < 3 or not names.numbers_the_rows(header.names[0], [row.cells[0] for row in rows]):
        return False
    named = names.folded(header.names[1]) in _OF_A_MARKER | _OF_AN_INDIVIDUAL
    return named or not any(_is_call(cell) for row in rows for cell in row.cells[1:2])


def _count_leading(columns: Sequence[str], rows: Sequence[Row], first: int, options: Options) -> int:
    leading = first + 1
    if options.id_column is not None:
        if options.id_column not in columns:
            raise unknown_name("column", options.id_column, columns[:20])
        leading = max(leading, columns.index(options.id_column) + 1)
    for name in map(names.folded, columns[leading:]):
        cells = [cell for row in rows for cell in row.cells[leading : leading + 1]]
        is_allele = name in _ALLELE_COLUMNS and not any(map(is_number, cells)) and _has_allele_pair(columns)
        if not is_allele and name not in _OF_A_MARKER | _OF_AN_INDIVIDUAL:
            break
        leading += 1
    return leading


def _check_order(sheet: Sheet, header: Header, rows: Sequence[Row], leading: range) -> None:
    """Columns of calls before the one that names the rows would be lost, or be taken for the names."""
    usual = _OF_A_MARKER | _OF_AN_INDIVIDUAL | _ALLELE_COLUMNS
    later = names.find(header.names[leading.stop :], (*names.MARKER, *names.INDIVIDUAL))
    suspects = leading if later is not None else leading[:-1]
    for k in (k for k in suspects if names.folded(header.names[k]) not in usual):
        if rows and all(_is_call(cell) for row in rows for cell in row.cells[k : k + 1]):
            naming = header.names[leading[-1] if later is None else leading.stop + later]
            problem = f"has calls in column {quoted([header.names[k]])}, before column {quoted([naming])}."
            advice = "Move the columns that describe a row to the front."
            raise sheet.source.error("misplaced_column", f"{problem} {advice}")


def _has_allele_pair(columns: Sequence[str]) -> bool:
    return any(len(names.find_all(columns[:20], pair)) == 2 for pair in names.ALLELE_PAIRS)


def _orientation(
    sheet: Sheet, header: Header, described_by: Sequence[str], first: int, marker_map: pl.DataFrame | None
) -> Orientation:
    """The map knows best, then the header. Illumina's matrix has an empty corner and markers in rows."""
    if marker_map is not None:
        in_rows = marker_map["marker"].is_in([row.cells[first] for row in sheet.below(header) if row.cells[first:]])
        in_columns = marker_map["marker"].is_in(header.names)
        if in_rows.any() != in_columns.any():
            return "markers_in_rows" if in_rows.any() else "individuals_in_rows"
    illumina = any(row.cells[0] == "[Data]" for row in sheet.head)
    if illumina or names_a_map(described_by) or names.find(described_by, names.MARKER) is not None:
        return "markers_in_rows"
    return "individuals_in_rows"
