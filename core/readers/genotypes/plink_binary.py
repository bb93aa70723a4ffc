"""PLINK's binary calls: the .bed of version 1, and the .pgen of version 2, which may hold dosages."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing
from math import ceil
from pathlib import Path
from uuid import uuid4

import numpy as np
import pgenlib
import polars as pl

from kinfold.core.base.arrays import Array
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.data.genotypes import MISSING
from kinfold.core.readers.files import MAX_UNPACKED, PLINK, Source, size
from kinfold.core.readers.genotypes.calls import Block, Calls, Setting, beside, block_size
from kinfold.core.readers.genotypes.plink_lists import marker_likeness, read_individuals, read_markers
from kinfold.core.readers.options import Reading

_BED = PLINK + b"\x01"
_BED_BY_INDIVIDUAL = PLINK + b"\x00"
_VARYING_RECORDS = 0x10

# A byte holds four calls, the first in its lowest bits: 00 is two copies of the first allele, 01 missing, 10 one.
_DOSAGES = np.array([2, MISSING, 1, 0], np.uint8)
_FOUR_DOSAGES = _DOSAGES[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3].view(np.uint32).ravel()


def is_binary(source: Source) -> bool:
    return source.start(2) == PLINK or source.has_suffix(".bed", ".pgen")


def read_binary(binary: Source, companions: Sequence[Source], setting: Setting) -> Calls:
    start = binary.start(3)
    if not start.startswith(PLINK) or start in (PLINK, _BED_BY_INDIVIDUAL):
        problem = "does not start like a .bed or .pgen file of PLINK 1.9 or later."
        raise binary.error("damaged_file", f"{problem} Write it again with `plink --make-bed`.")
    if len(companions) != 2:
        need = "A .bed file needs its .bim and its .fam" if start == _BED else "A .pgen file needs its .pvar and .psam"
        found = quoted(source.name for source in (binary, *companions))
        raise InputError("missing_file", f"{need}, and no other file. Got {found}.")
    of_individuals, of_markers = sorted(companions, key=marker_likeness)
    ids, notices = read_individuals(of_individuals, setting.options)
    markers = read_markers(of_markers, setting.options)
    if start == _BED:
        reading = Reading("plink_bed", "markers_in_rows", "the fifth column of the .bim", notices=notices)
        return Calls(ids, markers, lambda rows: beside(rows, _unpack(binary, len(ids), len(rows))), 2, reading)
    reading = Reading("plink_pgen", "markers_in_rows", "ALT", notices=notices)
    return Calls(ids, markers, lambda rows: _pgen_blocks(binary, len(ids), rows, setting), 2, reading)


def _unpack(bed: Source, n: int, p: int) -> Iterator[Array]:
    width = (n + 3) // 4
    step = block_size(n)
    expected = f"the {3 + p * width} bytes that the {n} individuals of the .fam and the {p} markers of the .bim need"
    with bed.open() as stream:
        stream.read(3)
        for start in range(0, p, step):
            size = min(step, p - start) * width
            if len(data := stream.read(size)) < size:
                found = 3 + start * width + len(data)
                problem = f"is cut short: it has {found} of {expected}. Upload it again, with its own .bim and .fam."
                raise bed.error("damaged_file", problem)
            calls = _FOUR_DOSAGES.take(np.frombuffer(data, np.uint8)).view(np.uint8).reshape(-1, 4 * width)
            # A .fam that lost its last lines can still fit the size. Then the padding holds their calls.
            if len(np.unique(calls[:, n:])) > 1:
                raise bed.error("damaged_file", f"has calls for more than the {n} individuals of the .fam.")
            yield calls[:, :n]
        if stream.read(1):
            raise bed.error("damaged_file", f"is longer than {expected}. Check that the three files belong together.")


def _pgen_blocks(pgen: Source, n: int, markers: pl.DataFrame, setting: Setting) -> Iterator[Block]:
    """Only the calls show whether there are fractions, so they are gone through until the first is met."""
    if n * len(markers) > MAX_UNPACKED:
        raise pgen.error("file_too_large", f"unpacks to more than the limit of {size(MAX_UNPACKED)}. Split it.")
    path = setting.scratch / uuid4().hex
    with pgen.open() as packed, path.open("wb") as plain:
        shutil.copyfileobj(packed, plain)
    misfit = pgen.error(
        "damaged_file",
        f"is damaged, or does not hold the {n} individuals and {len(markers)} markers that came with it. "
        "Upload it again, with its own .pvar and .psam.",
    )
    try:
        whole = all((dosages == dosages.round()).all() for dosages in _pgen_dosages(path, n, markers))
        yield from beside(markers, (_stored(dosages, whole) for dosages in _pgen_dosages(path, n, markers)))
    except RuntimeError:  # pgenlib raises nothing more particular.
        raise misfit from None
    if _has_extra_bytes(path, len(markers)):
        raise misfit


def _has_extra_bytes(path: Path, p: int) -> bool:
    """pgenlib does not notice bytes that were slipped in, as a transfer in text mode does, and misreads the rest.

    The header has the offset of each block of 2¹⁶ records, and then for each block the records' types, their
    lengths, and two optional arrays. Its twelfth byte gives the widths of these four.
    """
    content = np.memmap(path, np.uint8, "r")
    mode, control = int(content[2]), int(content[11])
    if mode != _VARYING_RECORDS or control & 8:
        return False
    type_bits = 8 if control & 4 else 4
    length_bytes = 1 + (control & 3)
    bits_per_record = type_bits + 8 * length_bytes + 8 * (control >> 4 & 3) + (control >> 6 == 3)
    full_blocks = (p - 1) >> 16
    records = p - (full_blocks << 16)
    offset = int.from_bytes(content[12 + 8 * full_blocks :][:8].tobytes(), "little")
    start = 20 + full_blocks * (8 + (bits_per_record << 13)) + ceil(records * type_bits / 8)
    lengths = content[start:][: records * length_bytes].reshape(records, -1) @ 256 ** np.arange(length_bytes)
    return bool(offset + lengths.sum() != len(content))


def _pgen_dosages(path: Path, n: int, markers: pl.DataFrame) -> Iterator[Array]:
    """(markers, n) of ALT, with -9 for a missing call."""
    p, step = len(markers), block_size(n)
    alleles = markers["effect_allele"].str.count_matches(",").fill_null(0).to_numpy() + 2
    offsets = np.concatenate([[0], alleles.cumsum()]).astype(np.uintp) if alleles.max() > 2 else None
    with closing(pgenlib.PgenReader(bytes(path), raw_sample_ct=n, variant_ct=p, allele_idx_offsets=offsets)) as reader:
        for start in range(0, p, step):
            dosages = np.empty((min(step, p - start), n), np.float32)
            reader.read_dosages_range(start, start + len(dosages), dosages)
            yield dosages


def _stored(dosages: Array, whole: bool) -> Array:
    dosages[dosages < 0] = MISSING if whole else np.nan
    return dosages.astype(np.uint8) if whole else dosages
