"""Zip archives, workbooks and JSON records, turned into the plain files that the readers take."""

import csv
import json
import re
import shutil
import zipfile
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, MutableSequence, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, time
from pathlib import Path, PurePosixPath
from uuid import uuid4

from python_calamine import CellError

from kinfold.core.readers import names
from kinfold.core.readers.brapi.replies import is_reply
from kinfold.core.readers.files import MAX_TABLE, MAX_UNPACKED, XLS, ZIP, Source, check_unpacked
from kinfold.core.readers.workbooks import sheet_rows

MAX_MEMBERS = 1000
ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


class _Number(str):
    """A number of JSON, as it was written."""


def unpacked(
    uploads: Iterable[Path], scratch: Path, sheet: str | None = None, encoding: str | None = None
) -> list[Source]:
    """An archive may hold workbooks and gzipped files, but no further archive."""
    files = [file for path in uploads for file in _members(Source(path.name, path), scratch)]
    return [_as_text(replace(file, given_encoding=encoding), scratch, sheet) for file in files]


def _members(source: Source, scratch: Path) -> list[Source]:
    if source.start(4) != ZIP:
        return [source]
    with _archive(source) as archive:
        if is_workbook(archive):
            return [source]
        return [_extracted(archive, member, scratch) for member in _wanted(source, archive, MAX_UNPACKED)]


@contextmanager
def _archive(source: Source) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(source.path) as archive:
            yield archive
    except ARCHIVE_ERRORS as error:
        raise source.error("damaged_file", f"cannot be unpacked ({error}). Save and upload it again.") from None


def is_workbook(archive: zipfile.ZipFile) -> bool:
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
    if is_reply(source):
        return source
    start = source.start(256)
    if start.startswith((ZIP, XLS)):
        return replace(_written(source, _workbook_rows(source, sheet), scratch, first_row=1), is_workbook=True)
    if re.match(rb"(\xef\xbb\xbf)?\s*\[\s*[{\]]", start):
        return _written(source, _record_rows(source), scratch, first_row=0)
    return source


def _written(source: Source, rows: Iterable[Sequence[object]], scratch: Path, first_row: int) -> Source:
    path = scratch / uuid4().hex
    numeric = defaultdict[int, MutableSequence[int]](lambda: array("I"))
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file, delimiter="\t")
        for number, row in enumerate(rows, first_row):
            texts = [_text(cell) for cell in row]
            writer.writerow(texts)
            for j, cell in enumerate(row):
                if isinstance(cell, float | _Number) and texts[j][-4:-3] == ".":
                    numeric[j].append(number)
    return Source(source.name, path, "\t", first_row, "utf-8", numeric)


def _text(cell: object) -> str:
    """A workbook holds the id 4226 as the number 4226.0, and a day as its midnight."""
    match cell:
        case None:
            return ""
        case CellError():
            return cell.value
        case bool():
            return str(cell).upper()
        case float() if cell.is_integer() and abs(cell) < 1e15:
            return str(int(cell))
        case datetime() if cell.time() == time():
            return cell.date().isoformat()
    return re.sub(r"[\r\n]+", " ", str(cell))


def _workbook_rows(source: Source, sheet: str | None) -> Sequence[Sequence[object]]:
    if source.start(4) != ZIP:
        return sheet_rows(source, sheet, None)
    with _archive(source) as archive:
        _wanted(source, archive, MAX_TABLE)
        return sheet_rows(source, sheet, archive)


def _record_rows(source: Source) -> Iterator[Sequence[object]]:
    """Keys have no order, so those that name a row or place it on the map are put first."""
    try:
        with source.open(limit=MAX_TABLE) as stream:
            records = json.load(stream, parse_float=_Number, parse_int=str)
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
