"""BLUPF90's SNP file: an id, then one string of digits, in which 5 is missing."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from kinfold.core.errors import InputError
from kinfold.core.readers.files import Line, Source
from kinfold.core.readers.genotypes.calls import Calls, Setting, described
from kinfold.core.readers.genotypes.dosages import read_dosages
from kinfold.core.readers.grids import Cells, in_batches
from kinfold.core.readers.options import Reading
from kinfold.core.readers.sheets import Sheet


def is_blupf90(source: Source) -> bool:
    return all(re.fullmatch(r"\s*[^\s,;]+\s+\d{2,}\s*", line.text) for line in source.head[:2])


def read_blupf90(sheet: Sheet, setting: Setting) -> Calls:
    """The file names no markers. They are those of the map, in its order, or else snp1, snp2 and so on."""
    source = sheet.source
    p = len(source.head[0].text.split()[-1])
    markers = described([f"snp{j + 1}" for j in range(p)]) if setting.marker_map is None else setting.marker_map
    if len(markers) != p:
        raise source.error(
            "ragged_row", f"has {p} calls, but the map has {len(markers)} markers.", source.head[0].number
        )
    dosages = read_dosages(_batches(source, p, setting), setting, by_individual=True, ploidy=2, missing=["5"])
    reading = Reading("blupf90", "individuals_in_rows", "the dosage as given", missing_codes=dosages.missing_codes)
    reading = replace(reading, invented_names=setting.marker_map is None)
    return Calls(dosages.leading["0"].to_list(), markers, dosages.blocks, 2, reading)


def _batches(source: Source, p: int, setting: Setting) -> Iterator[Cells]:
    for lines in in_batches(source.filled_lines(setting.progress)):
        ids, digits = zip(*(_split(source, line, p) for line in lines), strict=True)
        characters = np.frombuffer("".join(digits).encode("ascii", "replace"), np.uint8).reshape(-1, p)
        counts = np.bincount(characters.ravel())
        seen = counts > 0

        def error(i: int, j: int, problem: str, lines: list[Line] = lines) -> InputError:
            return source.error("bad_genotype", f"has at marker {j + 1} {problem}", lines[i].number)

        tokens = pl.Series([chr(byte) for byte in seen.nonzero()[0]])
        yield Cells(pl.DataFrame({"0": ids}), (seen.cumsum() - 1)[characters], tokens, counts[seen], error)


def _split(source: Source, line: Line, p: int) -> list[str]:
    cells = line.text.split()
    if len(cells) != 2 or len(cells[1]) != p:
        problem = f"is not an id and a string of {p} calls like the first row. Is it cut short?"
        raise source.error("ragged_row", problem, line.number)
    return cells
