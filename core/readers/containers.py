"""Zip archives, workbooks and JSON records, turned into the plain files that the readers take."""

import csv
import json
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, time
from pathlib import Path, PurePosixPath
from uuid import uuid4

from python_calamine import CalamineError, SheetVisibleEnum, load_workbook

from kinfold.core.errors import quoted, unknown_name
from kinfold.core.readers import names
from kinfold.core.readers.files import MAX_TABLE, MAX_UNPACKED, Source, check_unpacked

MAX_MEMBERS = 1000
_ZIP, _XLS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


def unpacked(
    uploads: Iterable[Path], scratch: Path, sheet: str | None = None, encoding: str | None = None
) -> list[Source]:
    """An archive may hold workbooks and gzipped files, but no further archive."""
    files = [file for path in uploads for file in _members(Source(path.name, path), scratch)]
    return [_as_text(replace(file, given_encoding=encoding), scratch, sheet) for file in files]


def _members(source: Source, scratch: Path) -> list[Source]:
    if source.start(4) != _ZIP:
        return [source]
    try:
        with zipfile.ZipFile(source.path) as archive:
            if _is_workbook(archive):
                return [source]
            members = _wanted(source, archive, MAX_UNPACKED)
            return [_extracted(archive, member, scratch) for member in members]
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise source.error("damaged_file", f"cannot be unpacked ({error}). Save and upload it again.") from None


def _is_workbook(archive: zipfile.ZipFile) -> bool:
    return not _WORKBOOK_PARTS.isdisjoint(archive.namelist())


def _wanted(source: Source, archive: zipfile.ZipFile, limit: int) -> list[zipfile.ZipInfo]:
    """The members but for folders, and the hidden files that macOS adds."""
    members = [m for m in archive.infolist() if not m.is_dir() and not PurePosixPath(m.filename).name.startswith(".")]
    if not 0 < len(members) <= MAX_MEMBERS:
        raise source.error("unreadable_file", f"holds {len(members)} files. An archive may hold 1 to {MAX_MEMBERS}.")
    check_unpacked(source, source.path.stat().st_size, sum(member.file_size for member in members), limit)
    return members


def _extracted(archive: zipfile.ZipFile, member: zipfile.ZipInfo, scratch: Path) -> Source:
    path = scratch / uuid4().hex
    with archive.open(member) as packed, path.open("wb") as plain:
        shutil.copyfileobj(packed, plain)
    return Source(PurePosixPath(member.filename).name, path)


def _as_text(source: Source, scratch: Path, sheet: str | None) -> Source:
    start = source.start(256)
    if start.startswith((_ZIP, _XLS)):
        return _written(source, _sheet_rows(source, sheet), scratch, first_row=1)
    if re.match(rb"(\xef\xbb\xbf)?\s*\[\s*[{\]]", start):
        return _written(source, _record_rows(source), scratch, first_row=0)
    return source


def _written(source: Source, rows: Iterable[Sequence[object]], scratch: Path, first_row: int) -> Source:
    path = scratch / uuid4().hex
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file, delimiter="\t").writerows([_text(cell) for cell in row] for row in rows)
    return Source(source.name, path, "\t", first_row)


def _text(cell: object) -> str:
    """A workbook holds the id 4226 as the number 4226.0, and a day as its midnight."""
    match cell:
        case None:
            return ""
        case bool():
            return str(cell).upper()
        case float() if cell.is_integer() and abs(cell) < 1e15:
            return str(int(cell))
        case datetime() if cell.time() == time():
            return cell.date().isoformat()
    return re.sub(r"[\r\n]+", " ", str(cell))


def _sheet_rows(source: Source, chosen: str | None) -> Sequence[Sequence[object]]:
    try:
        if source.start(4) == _ZIP:
            with zipfile.ZipFile(source.path) as archive:
                _wanted(source, archive, MAX_TABLE)
        with source.path.open("rb") as file, load_workbook(file) as workbook:
            if chosen is not None and chosen not in workbook.sheet_names:
                raise unknown_name("sheet", chosen, workbook.sheet_names)
            visible = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            sheets = [
                workbook.get_sheet_by_name(name, load_merged_cells=False) for name in ([chosen] if chosen else visible)
            ]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise source.error("damaged_file", f"cannot be read as a workbook ({error}). Save it again.") from None
    filled = [sheet for sheet in sheets if sheet.height]
    if len(filled) > 1:
        listed = quoted((sheet.name for sheet in filled), 12)
        raise source.error("several_sheets", f"has several sheets: {listed}. Name one in the `sheet` option.")
    if not filled:
        return []
    rows, columns = filled[0].end or (0, 0)
    check_unpacked(source, MAX_TABLE, 8 * rows * columns, MAX_TABLE)
    return filled[0].to_python(skip_empty_area=False)


def _record_rows(source: Source) -> Iterator[Sequence[object]]:
    """Keys have no order, so those that name a row or place it on the map are put first."""
    try:
        with source.open(limit=MAX_TABLE) as stream:
            records = json.load(stream, parse_float=str, parse_int=str)
    except (ValueError, RecursionError) as error:
        raise source.error("damaged_file", f"is not valid JSON ({error}).") from None
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict) or any(isinstance(value, list | dict) for value in record.values()):
            raise source.error("bad_record", "must be an object whose values are text, numbers or null.", number)
    keys = list(dict.fromkeys(key for record in records for key in record))
    leading = names.find_all(keys, (*names.MARKER, *names.INDIVIDUAL, *names.CHROMOSOME, *names.POSITION))
    header = list(dict.fromkeys([*(keys[i] for i in leading), *keys]))
    check_unpacked(source, MAX_TABLE, len(header) * len(records), MAX_TABLE)
    yield header
    yield from ([record.get(key) for key in header] for record in records)
