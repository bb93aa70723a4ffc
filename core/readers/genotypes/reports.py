"""Reports with a row for each call: Illumina's Final Report, and KASP results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import polars as pl

from kinfold.core.base.arrays import Ints
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.readers import names
from kinfold.core.readers.genotypes.calls import LATER_LETTER, Calls, Setting, described, in_blocks
from kinfold.core.readers.genotypes.gathered import NOT_SENT, Gathered, numbered
from kinfold.core.readers.genotypes.letters import read_letters
from kinfold.core.readers.grids import Grid, TextCells
from kinfold.core.readers.options import Options, Reading, Strand
from kinfold.core.readers.sheets import Row, Sheet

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
    gathered = Gathered()
    strand = setting.options.strand
    for sheet in sheets:
        header = sheet.header_like(is_report_header, setting.options)
        if (columns := _columns(header.names, strand)) is None:
            alleles = f"`Allele1 - {strand}` and `Allele2 - {strand}`" if strand else "the call or its two alleles"
            problem = f"needs columns for the marker, the sample and {alleles}. It has {quoted(header.names, 12)}."
            raise sheet.source.error("unknown_column", problem)
        strand = columns.strand
        for cells in Grid(sheet, 0, header.names).below(header, setting.progress):
            _gather(gathered, cells, columns, setting.options)
    markers = list(gathered.markers)
    ids = list(gathered.samples)
    batches = in_blocks(gathered.matrix(), pl.Series(list(gathered.calls)), markers, ids)
    letters = read_letters(batches, setting, by_individual=False)
    letters.check_one_ploidy(ids)
    counted = f"{LATER_LETTER}, among the {strand.upper()} alleles" if strand else LATER_LETTER
    layout = "illumina" if strand else "long"
    reading = Reading(layout, None, counted, header_row=header.row)
    return letters.as_calls(ids, described(markers), reading)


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


def _gather(gathered: Gathered, cells: TextCells, columns: _Columns, options: Options) -> None:
    def text(column: int) -> pl.Series:
        return cells.tokens.gather(cells.codes[:, column])

    calls = pl.select(pl.concat_str(map(text, columns.alleles), separator="/").replace("/", "")).to_series()
    j = _numbered(text(columns.marker), gathered.markers)
    i = _numbered(text(columns.sample), gathered.samples)
    codes = _numbered(calls, gathered.calls)
    gathered.make_room()
    place = pl.Series(j << 32 | i)
    again = (gathered.codes[j, i] != NOT_SENT) | ~place.is_first_distinct().to_numpy()
    if again.any() and options.duplicates == "error":
        row = int(again.argmax())
        sample, marker = (quoted([text(column)[row]]) for column in (columns.sample, columns.marker))
        problem = f"{sample}, called a second time at {marker}. Set `duplicates` to first or last, or rename it."
        raise InputError("duplicate_ids", cells.error(row, columns.sample, problem).message)
    kept = place.is_last_distinct().to_numpy() if options.duplicates == "last" else ~again
    gathered.codes[j[kept], i[kept]] = codes[kept]


def _numbered(cells: pl.Series, numbers: dict[str, int]) -> Ints:
    """Only the distinct cells are looked up."""
    distinct = cells.unique(maintain_order=True)
    return cells.replace_strict(distinct, numbered(distinct.to_list(), numbers), return_dtype=pl.Int64).to_numpy()
