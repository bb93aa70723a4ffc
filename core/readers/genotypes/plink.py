"""PLINK's calls as text: the alleles of .ped and .tped, and the dosages of .raw and .traw."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from kinfold.core.base.errors import InputError
from kinfold.core.readers.files import Source
from kinfold.core.readers.genotypes.calls import LATER_LETTER, Calls, Setting, described, excluding
from kinfold.core.readers.genotypes.dosages import Dosages, read_dosages
from kinfold.core.readers.genotypes.letters import Call, Letters, read_letters
from kinfold.core.readers.genotypes.maps import PLINK_COLUMNS, describe_plink
from kinfold.core.readers.genotypes.plink_lists import FAM_COLUMNS, ids_of, ids_of_joined, read_individuals
from kinfold.core.readers.grids import Grid, TextCells
from kinfold.core.readers.options import Reading
from kinfold.core.readers.sheets import SPACES, Header, Row, Sheet, is_value
from kinfold.core.readers.tables import Table

_TRAW_COLUMNS = ["CHR", "SNP", "(C)M", "POS", "COUNTED", "ALT"]


def is_ped(source: Source) -> bool:
    """No header, a sex and a phenotype in the fifth and sixth columns, and then pairs of alleles."""
    rows = [line.split(maxsplit=6) for line in source.head]
    return all(len(row) == 7 and row[4] in ("0", "1", "2", "-9", "NA") and is_value(row[5]) for row in rows)


def read_ped(sheet: Sheet, setting: Setting) -> Calls:
    if (markers := setting.marker_map) is None:
        problem = "looks like PLINK's .ped, which needs its .map. If it is a dosage matrix, it needs a header."
        raise sheet.source.error("missing_file", problem)
    letters = _read_alleles(sheet.source, len(FAM_COLUMNS), markers["marker"].to_list(), setting, by_individual=True)
    ids, notices = ids_of(letters.leading["0"].to_list(), letters.leading["1"].to_list(), setting.options)
    reading = Reading("plink_ped", "individuals_in_rows", LATER_LETTER, notices=notices)
    return letters.as_calls(ids, markers, reading)


def read_tped(sources: Sequence[Source], setting: Setting) -> Calls:
    """A row is a line of a .map, and then the alleles of each individual."""
    if len(sources) != 2:
        raise InputError("missing_file", "A .tped file needs its .tfam, and no other file.")
    tfam, tped = sorted(sources, key=lambda source: (source.has_suffix(".tped"), len(source.head[0].split())))
    ids, notices = read_individuals(tfam, setting.options)
    letters = _read_alleles(tped, 4, ids, setting, by_individual=False)
    reading = Reading("plink_tped", "markers_in_rows", LATER_LETTER, notices=notices)
    return letters.as_calls(ids, _markers(tped, letters.leading, setting), reading)


def _markers(source: Source, leading: pl.DataFrame, setting: Setting) -> pl.DataFrame:
    columns = dict(enumerate(PLINK_COLUMNS[: leading.width - 1]))
    return describe_plink(Table.of_leading(Sheet(source, SPACES), leading, columns), setting.options)


def _read_alleles(
    source: Source, leading: int, columns: Sequence[str], setting: Setting, *, by_individual: bool
) -> Letters:
    """A call takes two cells, or one if it is compound, as AG is."""
    first = source.head[0].split()[leading:]
    compound = len(first) == len(columns) and all(len(cell) == 2 for cell in first)
    grid = Grid(Sheet(source, SPACES), leading, columns if compound else [name for name in columns for _ in range(2)])
    batches = grid.below(Header([], 0), setting.progress)
    if compound:
        return read_letters(batches, setting, lambda cell: _ped_call(" ".join(cell)), by_individual=by_individual)
    return read_letters(map(_paired, batches), setting, _ped_call, by_individual=by_individual)


def _paired(cells: TextCells) -> TextCells:
    """One cell for each two."""
    k = len(cells.tokens)
    pairs = cells.codes[:, ::2].astype(np.int64) * k + cells.codes[:, 1::2]
    seen, counts = np.unique(pairs, return_counts=True)
    tokens = cells.tokens.gather(seen // k) + " " + cells.tokens.gather(seen % k)
    return TextCells(
        cells.leading, seen.searchsorted(pairs), tokens, counts, lambda i, j, text: cells.error(i, 2 * j, text)
    )


def _ped_call(cell: str) -> Call | None:
    alleles = cell.upper().split()
    if not {"0", "N", "-", "."}.isdisjoint(alleles):
        return ()
    return tuple(alleles) if len(alleles) == 2 and all(a.isascii() and a.isalnum() for a in alleles) else None


def is_raw_header(row: Row) -> bool:
    return [cell.lstrip("#") for cell in row.cells[:6]] == FAM_COLUMNS


def read_raw(sheet: Sheet, setting: Setting) -> Calls:
    """A column is named marker_G for counted allele G, marker_G(/A) with the other, and marker_0 if it is unknown."""
    header = sheet.header_like(is_raw_header, setting.options)
    columns, dosages = _read_recoded(sheet, header, setting, by_individual=True)
    whole = pl.Series(columns)
    parts = whole.str.extract_groups(r"^(.+)_([^_(]+)(?:\(/(.+)\))?$").struct
    dominance = (parts[1] == "HET").fill_null(False)
    markers = described(
        whole.zip_with(dominance | parts[0].is_null(), parts[0]),
        effect_allele=parts[1].replace("0", None),
        other_allele=parts[2].replace("0", None),
    )
    markers = excluding(markers, dominance, "is a dominance column, not a dosage")
    counted = "the allele at the end of each column's name"
    ids, notices = ids_of(dosages.leading["0"].to_list(), dosages.leading["1"].to_list(), setting.options)
    reading = Reading(
        "plink_raw", "individuals_in_rows", counted, id_column="IID", header_row=header.row, notices=notices
    )
    return dosages.as_calls(ids, markers, reading)


def is_traw_header(row: Row) -> bool:
    return [cell.lstrip("#") for cell in row.cells[:6]] == _TRAW_COLUMNS


def read_traw(sheet: Sheet, setting: Setting) -> Calls:
    """A row is a line of a .bim, and then the dosage of each individual, in a column named FID_IID."""
    header = sheet.header_like(is_traw_header, setting.options)
    columns, dosages = _read_recoded(sheet, header, setting, by_individual=False)
    ids, notices = ids_of_joined(columns, setting.options)
    counted = "the allele in the column COUNTED"
    reading = Reading("plink_traw", "markers_in_rows", counted, header_row=header.row, notices=notices)
    return dosages.as_calls(ids, _markers(sheet.source, dosages.leading, setting), reading)


def _read_recoded(sheet: Sheet, header: Header, setting: Setting, *, by_individual: bool) -> tuple[list[str], Dosages]:
    if not (columns := header.names[6:]):
        raise sheet.source.error("no_genotypes", "has no columns of calls after PLINK's first six.")
    batches = Grid(sheet, 6, columns).below(header, setting.progress)
    return columns, read_dosages(batches, setting, by_individual=by_individual, ploidy=2)
