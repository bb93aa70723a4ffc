"""BLUPF90's SNP file: an id, then one string of calls, each a digit or a fraction such as 1.25. 5 is missing."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Array
from kinfold.core.base.errors import InputError
from kinfold.core.data.matching import numbered_names
from kinfold.core.readers.files import Line, Source
from kinfold.core.readers.genotypes.calls import AS_GIVEN, Calls, Setting, cells_of, described
from kinfold.core.readers.genotypes.dosages import read_dosages
from kinfold.core.readers.grids import TextCells, in_batches
from kinfold.core.readers.options import Reading
from kinfold.core.readers.sheets import Sheet


def is_blupf90(source: Source) -> bool:
    return all(re.fullmatch(r"\s*[^\s,;]+\s+(\d{2,}+|(?:\d\.\d\d){2,}+)\s*", line) for line in source.head[:2])


def read_blupf90(sheet: Sheet, setting: Setting) -> Calls:
    """The file names no markers. They are those of the map, in its order, or else snp1, snp2 and so on."""
    source = sheet.source
    first = source.head[0].split()[-1]
    width = len("1.25") if "." in first else 1
    p = len(first) // width
    markers = described(numbered_names(p)) if setting.marker_map is None else setting.marker_map
    if len(markers) != p:
        problem = f"has {p} calls, but the map has {len(markers)} markers."
        raise source.error("ragged_row", problem, source.line_number(0))
    dosages = read_dosages(_batches(source, p, width, setting), setting, by_individual=True, ploidy=2, missing=["5"])
    reading = Reading("blupf90", "individuals_in_rows", AS_GIVEN, invented_names=setting.marker_map is None)
    return dosages.as_calls(dosages.leading["0"].to_list(), markers, reading)


def _batches(source: Source, p: int, width: int, setting: Setting) -> Iterator[TextCells]:
    for lines in in_batches(source.lines(setting.progress)):
        ids, strings = zip(*(_split(source, number, text, p, width) for number, text in lines), strict=True)
        codes, tokens = _factorized("".join(strings).encode("ascii", "replace"), width)

        def error(i: int, j: int, problem: str, lines: list[Line] = lines) -> InputError:
            return source.error("bad_genotype", f"has at marker {j + 1} {problem}", lines[i][0])

        yield cells_of(pl.DataFrame({"0": ids}), codes.reshape(-1, p), tokens, error)


def _factorized(text: bytes, width: int) -> tuple[Array, pl.Series]:
    """A digit is its own code. The four characters of a fraction are sorted as one number."""
    if width == 1:
        return np.frombuffer(text, np.uint8), pl.Series([chr(byte) for byte in range(128)])
    distinct, codes = np.unique(np.frombuffer(text, np.uint32), return_inverse=True)
    return codes, pl.Series([each.tobytes().decode() for each in distinct])


def _split(source: Source, number: int, text: str, p: int, width: int) -> list[str]:
    cells = text.split()
    if len(cells) != 2 or len(cells[1]) != p * width:
        problem = f"is not an id and a string of {p} calls like the first row. Is it cut short?"
        raise source.error("ragged_row", problem, number)
    return cells
