"""The cells of a workbook's one sheet."""

import re
import zipfile
from typing import Any

from python_calamine import CalamineError, CalamineSheet, SheetVisibleEnum, load_workbook

from kinfold.core.base.errors import quoted, unknown_name
from kinfold.core.readers.files import MAX_TABLE, Source, check_unpacked

SPARSE_FROM = 2**21
SPARSEST = 20
"""A sheet is held as a full rectangle. One of more cells than this must have something in one cell of twenty."""

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d{1,7})"[^<>]*(?<!/)>')


def sheet_rows(source: Source, chosen: str | None, archive: zipfile.ZipFile | None) -> list[list[Any]]:
    """`archive` is the workbook itself, unless it is an old .xls. An error such as #DIV/0! is kept."""
    parts = archive.namelist() if archive else []
    for part in parts:
        if archive and re.fullmatch(r"xl/worksheets/[^/]+\.xml", part):
            _check_reach(source, archive, part)
    shows_merges = "content.xml" not in parts  # The library cannot see them in OpenDocument.
    try:
        with source.path.open("rb") as file, load_workbook(file) as workbook:
            if chosen is not None and chosen not in workbook.sheet_names:
                raise unknown_name("sheet", chosen, workbook.sheet_names)
            visible = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            wanted = [chosen] if chosen else visible
            sheets = [workbook.get_sheet_by_name(name, load_merged_cells=shows_merges) for name in wanted]
    except CalamineError as error:
        raise source.error("damaged_file", f"cannot be read as a workbook ({error}). Save it again.") from None
    filled = [sheet for sheet in sheets if sheet.height]
    if len(filled) > 1:
        listed = quoted((sheet.name for sheet in filled), 12)
        raise source.error("several_sheets", f"has several sheets: {listed}. Name one in the `sheet` option.")
    if not filled:
        return []
    last_row, last_column = filled[0].end or (0, 0)
    check_unpacked(source, MAX_TABLE, 8 * last_row * last_column, MAX_TABLE)
    rows = filled[0].to_python(skip_empty_area=False, preserve_errors=True)
    if shows_merges:
        _fill_merged(rows, filled[0])
    return rows


def _fill_merged(rows: list[list[Any]], sheet: CalamineSheet) -> None:
    """Downwards only: a cell that is merged across columns is a title or a remark."""
    for (top, column), (bottom, _) in sheet.merged_cell_ranges:
        if top < len(rows) and column < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                if any(cell != "" for cell in row):
                    row[column] = rows[top][column]


def _check_reach(source: Source, archive: zipfile.ZipFile, part: str) -> None:
    """Before the library opens the sheet: one stray cell in the last row would have it ask for gigabytes."""
    count = 0
    last_row = 0
    letters = set[bytes]()
    with archive.open(part) as xml:
        rest = b""
        while chunk := xml.read(2**20):
            cells = _FILLED_CELL.findall(rest + chunk)
            rest = chunk[-200:]
            count += len(cells)
            last_row = max([last_row, *map(int, {row for _, row in cells})])
            letters |= {column for column, _ in cells}
    last_column = max(letters, key=lambda column: (len(column), column), default=b"A").decode()
    width = sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(last_column)))
    if last_row * width > max(SPARSE_FROM, SPARSEST * count):
        problem = (
            f"has a sheet that is nearly empty, yet has cells as far out as row {last_row} and column {last_column}. "
            "Delete the stray cells far from the table, or save the table as CSV."
        )
        raise source.error("stray_cell", problem)
