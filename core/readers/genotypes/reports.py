"""Reports with a row for each call: Illumina's Final Report, and KASP results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import get_args

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Array, Ints
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.readers import names
from kinfold.core.readers.genotypes.calls import Calls, Setting, described, in_blocks
from kinfold.core.readers.genotypes.letters import MAX_DISTINCT_CALLS, read_letters
from kinfold.core.readers.genotypes.matrices import LATER_LETTER
from kinfold.core.readers.grids import Grid, TextCells
from kinfold.core.readers.options import Options, Reading, Strand
from kinfold.core.readers.sheets import Row, Sheet

MAX_CALLS = 2**30
"""A report may list its calls in any order, so they are gathered in memory."""

_SAMPLE = ("sampleid", "samplename", *names.INDIVIDUAL)
_CALL = ("snpcall", "call", "genotypecall", "gt", "genotype")


@dataclass(frozen=True)
class _Columns:
    marker: int
    sample: int
    alleles: list[int]
    strand: Strand | None = None


def is_report_header(row: Row) -> bool:
    return row.width <= 60 and _columns(row.cells, None) is not None


def read_report(sheet: Sheet, setting: Setting) -> Calls:
    return read_reports([sheet], setting)


def read_reports(sheets: Sequence[Sheet], setting: Setting) -> Calls:
    """A laboratory may send a file for each sample or plate. All are read from the strand of the first."""
    gathered = _Gathered(setting.options)
    strand = setting.options.strand
    for sheet in sheets:
        top = next(filter(is_report_header, sheet.head), None) or sheet.top_row(setting.options)
        header = sheet.header(top)
        if (columns := _columns(header.names, strand)) is None:
            alleles = f"`Allele1 - {strand}` and `Allele2 - {strand}`" if strand else "the call or its two alleles"
            problem = f"needs columns for the marker, the sample and {alleles}. It has {quoted(header.names, 12)}."
            raise sheet.source.error("unknown_column", problem)
        strand = columns.strand
        for cells in Grid(sheet, 0, header.names).below(header, setting.progress):
            gathered.add(cells, columns)
    letters = read_letters(gathered.batches(), setting, by_individual=False)
    letters.check_one_ploidy(list(gathered.samples))
    counted = f"{LATER_LETTER}, among the {strand.upper()} alleles" if strand else LATER_LETTER
    reading = Reading("illumina" if strand else "long", None, counted, None, header.row, letters.missing_codes)
    return Calls(list(gathered.samples), described(list(gathered.markers)), letters.blocks, letters.ploidy, reading)


def _columns(header: Sequence[str], strand: Strand | None) -> _Columns | None:
    marker = names.find(header, names.MARKER)
    sample = names.find(header, _SAMPLE)
    if marker is None or sample is None:
        return None
    for each in [strand] if strand else [*get_args(Strand), None]:
        if len(pair := names.find_all(header, [f"allele{k}{each or ''}" for k in (1, 2)])) == 2:
            return _Columns(marker, sample, pair, each)
    call = names.find(header, _CALL)
    return None if call in (None, sample) or strand else _Columns(marker, sample, [call or 0])


@dataclass
class _Gathered:
    """`codes` is (markers, samples), with room to grow. Code 0 is a call that the report leaves out."""

    options: Options
    markers: dict[str, int] = field(default_factory=dict)
    samples: dict[str, int] = field(default_factory=dict)
    calls: dict[str, int] = field(default_factory=lambda: {"\n": 0})
    codes: Array = field(default_factory=lambda: np.zeros((0, 0), np.uint8))

    def add(self, cells: TextCells, columns: _Columns) -> None:
        def text(column: int) -> pl.Series:
            return cells.tokens.gather(cells.codes[:, column])

        calls = pl.select(pl.concat_str(map(text, columns.alleles), separator="/").replace("/", "")).to_series()
        j = _numbered(text(columns.marker), self.markers)
        i = _numbered(text(columns.sample), self.samples)
        codes = _numbered(calls, self.calls)
        self._make_room()
        again = (self.codes[j, i] > 0) | ~pl.Series(j << 32 | i).is_first_distinct().to_numpy()
        if again.any() and self.options.duplicates == "error":
            row = int(again.argmax())
            sample, marker = (quoted([text(column)[row]]) for column in (columns.sample, columns.marker))
            problem = f"{sample}, called a second time at {marker}. Set `duplicates` to first or last, or rename it."
            raise InputError("duplicate_ids", cells.error(row, columns.sample, problem).message)
        kept = pl.Series(j << 32 | i).is_last_distinct().to_numpy() if self.options.duplicates == "last" else ~again
        self.codes[j[kept], i[kept]] = codes[kept]

    def batches(self) -> Iterator[TextCells]:
        codes = self.codes[: len(self.markers), : len(self.samples)]
        return in_blocks(codes, pl.Series(list(self.calls)).str.strip_chars(), list(self.markers), list(self.samples))

    def _make_room(self) -> None:
        p, n = len(self.markers), len(self.samples)
        if p * n > MAX_CALLS or len(self.calls) >= MAX_DISTINCT_CALLS:
            raise InputError(
                "file_too_large",
                f"A report with a row for each call may hold {MAX_CALLS} calls of {MAX_DISTINCT_CALLS} kinds. This one "
                f"has at least {p} markers by {n} samples, of {len(self.calls)} kinds. Convert it to PLINK or VCF.",
            )
        growth = [
            (0, 0 if need <= has else need + need // 4 - has)
            for need, has in zip((p, n), self.codes.shape, strict=True)
        ]
        if any(more for _, more in growth):
            self.codes = np.pad(self.codes, growth)
        self.codes = self.codes.astype(np.min_scalar_type(len(self.calls)), copy=False)


def _numbered(cells: pl.Series, numbers: dict[str, int]) -> Ints:
    """Each cell's number, in the order of first appearance. New cells are added to `numbers`."""
    distinct = cells.unique(maintain_order=True)
    found = [numbers.setdefault(cell, len(numbers)) for cell in distinct.to_list()]
    return cells.replace_strict(distinct, found, return_dtype=pl.Int64).to_numpy()
