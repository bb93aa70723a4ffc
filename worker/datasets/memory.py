"""The memory that making a dataset will take, from the profiles of its files or the summaries of its sources.

Each figure is the bytes held for one thing at the peak. benchmarks/reading_memory.py holds them against measurements.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from math import sqrt
from typing import Any

from kinfold.core.readers.files import BCF, MAX_TABLE, PLINK
from kinfold.core.readers.genotypes.calls import BLOCK_CELLS
from kinfold.core.readers.genotypes.gathered import MAX_CALLS
from kinfold.core.readers.genotypes.reports import is_report_header
from kinfold.core.readers.genotypes.spool import TILE_BYTES
from kinfold.core.readers.grids import BATCH_CHARACTERS
from kinfold.core.readers.kinships import MAX_INDIVIDUALS
from kinfold.core.readers.profiles import Profile
from kinfold.core.readers.sheets import Row
from kinfold.worker.specs.base import DatasetKind

BASELINE = 320 * 2**20
"""The interpreter and its libraries."""
ADVICE: dict[DatasetKind, str] = {
    "genotypes": "Upload fewer markers, or text or PLINK files rather than a workbook or JSON.",
    "phenotypes": "Upload fewer records or columns, or CSV rather than a workbook or JSON.",
    "pedigree": "Upload only the ancestors of the individuals that are analysed.",
    "kinship": "Upload fewer individuals, or genotypes or a pedigree instead.",
}

_PER_MARKER = 700
_PER_MATCHED_MARKER = 100
_PER_BATCH_CHARACTER = 30
_PER_ROW = {"phenotypes": 260, "pedigree": 450}
_PER_CELL = 70
_PER_TABLE_BYTE = 3
_PER_XML_BYTE = 5
_PER_JSON_BYTE = 13
_PER_RELATIONSHIP = 5 * 8
_OF_CALLS = re.compile(rb'"(dataMatrices|callSetDbIds|variantDbIds|genotypeValue)"|"genotype"\s*:\s*\{')


def memory_to_read(kind: DatasetKind, files: Iterable[Profile]) -> int:
    """What each file leaves behind adds up. What is only needed while one is read does not."""
    held = passing = 0.0
    for file in files:
        held += _held(kind, file)
        passing = max(passing, _passing(kind, file))
    return int(BASELINE + held + passing)


def memory_to_combine(kind: DatasetKind, sources: Sequence[Mapping[str, Any]]) -> int:
    individuals: int = sum(source["individuals"] for source in sources)
    if kind == "genotypes":
        markers: list[int] = [source["markers"] for source in sources]
        described = _PER_MARKER * (max(markers) + individuals) + _PER_MATCHED_MARKER * len(sources) * max(markers)
        return BASELINE + described + _PER_BATCH_CHARACTER * min(individuals * markers[0], BLOCK_CELLS)
    if kind == "pedigree":
        others = {name for source in sources for name in source.get("columns") or ()}
        return BASELINE + individuals * (_PER_ROW[kind] + _PER_CELL * len(others))
    records: int = sum(source["records"] for source in sources)
    columns = {name for source in sources for name in source["columns"]}
    return BASELINE + records * (_PER_ROW[kind] + _PER_CELL * len(columns))


def _held(kind: DatasetKind, file: Profile) -> float:
    if kind == "kinship":
        return _of_kinship(file)
    size = min(file.size, MAX_TABLE)
    if file.is_workbook:
        return _PER_XML_BYTE * size
    if file.is_json:
        # A page of BrAPI calls is let go once its calls are coded, at a few bytes each.
        return size * (1 if _is_page_of_calls(file) else _PER_JSON_BYTE)
    if kind == "genotypes":
        return _of_calls(file)
    rows = file.rows * size / max(file.size, 1)
    return rows * (_PER_ROW[kind] + _PER_CELL * file.columns) + _PER_TABLE_BYTE * size


def _passing(kind: DatasetKind, file: Profile) -> float:
    if _is_page_of_calls(file):
        return _PER_JSON_BYTE * min(file.size, MAX_TABLE) + _PER_BATCH_CHARACTER * min(file.size, BLOCK_CELLS / 2)
    if file.is_json or kind not in ("genotypes", "kinship"):
        return 0
    batch = min(file.size, BATCH_CHARACTERS + file.line_length)
    # Rows of individuals are gathered into a tile, which is copied to be transposed.
    by_marker = kind == "kinship" or file.sample.startswith((b"##", BCF, PLINK))
    return _PER_BATCH_CHARACTER * batch + (0 if by_marker else 2 * min(file.size / 2, TILE_BYTES))


def _is_page_of_calls(file: Profile) -> bool:
    return file.is_json and _OF_CALLS.search(file.sample) is not None


def _of_kinship(file: Profile) -> float:
    """A larger one is refused before it is read. GCTA's triangle has 4 bytes a value, and pairs are a table."""
    if file.is_workbook or file.is_json:
        return (_PER_XML_BYTE if file.is_workbook else _PER_JSON_BYTE) * min(file.size, MAX_TABLE)
    name = file.name.lower().removesuffix(".gz")
    if name.endswith((".n.bin", ".id")):
        return 0
    if name.endswith(".bin"):
        n = sqrt(file.size / 2)
    elif file.columns > 5:
        n = file.columns
    else:
        return _held("phenotypes", file)
    return _PER_RELATIONSHIP * n**2 if n <= MAX_INDIVIDUALS + 2 else 0


def _of_calls(file: Profile) -> float:
    """Calls are streamed, but the descriptions of markers and individuals are kept, whichever are in the rows."""
    if file.sample.startswith(PLINK):
        return 0
    if file.sample.startswith(BCF):
        samples = file.sample.partition(b"#CHROM")[2].partition(b"\n")[0].count(b"\t")
        fields = max(file.sample.count(b"##FORMAT"), 1)
        return _PER_MARKER * (samples + file.size / (40 + (1 + fields) * samples))
    if any(map(_is_report_header, file.lines[:40])):
        return 3 * min(file.rows, MAX_CALLS) + _PER_MARKER * _markers_of_report(file)
    last = file.lines[-1].split()
    columns = len(last[1]) / (4 if b"." in last[1] else 1) if len(last) == file.columns == 2 else file.columns
    return _PER_MARKER * (file.rows + columns)


def _is_report_header(line: bytes) -> bool:
    return is_report_header(Row(1, 1, re.split(r"[,;\t]", line[:2000].decode(errors="replace"))))


def _markers_of_report(file: Profile) -> float:
    """Illumina's header states the number. Otherwise the markers are at most those of a dense chip."""
    stated = re.search(rb"Num SNPs\W+(\d{1,9})", file.sample[:2000])
    return min(file.rows, int(stated[1]) if stated else 100_000)
