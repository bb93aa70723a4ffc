"""Calls in a table with individuals along one side and markers along the other: dosages, letter grids, HapMap."""

import re
from dataclasses import replace

import polars as pl

from kinfold.core.readers import names
from kinfold.core.readers.genotypes.calls import AS_GIVEN, LATER_LETTER, Calls, Setting, described
from kinfold.core.readers.genotypes.dosages import MISSING_CALLS, Dosages, read_dosages
from kinfold.core.readers.genotypes.letters import Letters, gapped_call, letter_call, read_letters
from kinfold.core.readers.genotypes.maps import describe
from kinfold.core.readers.genotypes.matrix_layout import Layout, layout_of
from kinfold.core.readers.grids import Grid
from kinfold.core.readers.options import Options, Reading
from kinfold.core.readers.sheets import Row, Sheet, is_number
from kinfold.core.readers.tables import Table

_HAPMAP_COLUMNS = 11
_SCORED = r"^([A-Z-]{2})\|(?:\d[\d.,Ee-]*|NaN)$"
"""Illumina's matrix can have the GenCall score behind each call: AB|0.91."""


def read_matrix(sheet: Sheet, setting: Setting) -> Calls:
    layout = layout_of(sheet, setting)
    values = _values(sheet, setting, layout, hapmap=False)
    if layout.orientation == "markers_in_rows":
        ids = layout.columns
        markers = _markers(sheet, setting, layout, values.leading)
    else:
        ids = values.leading[:, layout.key].to_list()
        markers = described(layout.columns)
    return values.as_calls(ids, markers, _reading(layout, values))


def read_hapmap(sheet: Sheet, setting: Setting) -> Calls:
    """The `alleles` column only says which allele to count, and only where the calls bear it out."""
    header = sheet.header_like(is_hapmap_header, setting.options)
    layout = Layout(header, _HAPMAP_COLUMNS, 0, "markers_in_rows")
    values = _values(sheet, setting, layout, hapmap=True)
    markers = _markers(sheet, setting, layout, values.leading)
    reading = replace(_reading(layout, values), format="hapmap")
    if isinstance(values, Letters):
        listed = values.leading["1"].str.to_uppercase().str.extract_groups(r"^([ACGT+-])/([ACGT+-])$").struct
        markers = markers.with_columns(other_allele=listed[0], effect_allele=listed[1])
        counted = "the second of the `alleles` column where the calls agree with it, else the later in the alphabet"
        reading = replace(reading, counted_allele=counted)
    return values.as_calls(layout.columns, markers, reading)


def is_hapmap_header(row: Row) -> bool:
    columns = [names.folded(cell) for cell in row.cells[:_HAPMAP_COLUMNS]]
    return columns[1:2] == ["alleles"] and columns[-1].startswith("qc") and len(columns) == _HAPMAP_COLUMNS


def _values(sheet: Sheet, setting: Setting, layout: Layout, hapmap: bool) -> Dosages | Letters:
    if not layout.columns:
        problem = "has no columns of calls. If it is a marker map, upload it together with the genotypes."
        raise sheet.source.error("no_genotypes", problem)
    batches = Grid(sheet, layout.leading, layout.columns).below(layout.header, setting.progress)
    by_individual = layout.orientation == "individuals_in_rows"
    if _holds_letters(sheet, layout, setting.options):
        batches = (replace(cells, tokens=cells.tokens.str.replace(_SCORED, "$1")) for cells in batches)
        letters = read_letters(batches, setting, gapped_call if hapmap else letter_call, by_individual=by_individual)
        letters.check_one_ploidy(letters.leading[:, layout.key].to_list() if by_individual else layout.columns)
        return letters
    return read_dosages(batches, setting, by_individual=by_individual)


def _holds_letters(sheet: Sheet, layout: Layout, options: Options) -> bool:
    if options.format in ("letters", "dosage"):
        return options.format == "letters"
    cells = [cell for row in sheet.below(layout.header) for cell in row.cells[layout.leading :][:200]]
    called = [cell for cell in cells if cell not in (*MISSING_CALLS, *options.missing)]
    letters = [cell for cell in called if not is_number(cell) and letter_call(re.sub(_SCORED, r"\1", cell))]
    return sum(is_number(cell) for cell in called if cell != "0") < len(letters)


def _markers(sheet: Sheet, setting: Setting, layout: Layout, leading: pl.DataFrame) -> pl.DataFrame:
    columns = {k: layout.header.names[k] or f"column_{k + 1}" for k in range(layout.leading)}
    return describe(Table.of_leading(sheet, leading, columns), setting.options, columns[layout.key])


def _reading(layout: Layout, values: Dosages | Letters) -> Reading:
    id_column = layout.header.names[layout.key] if layout.orientation == "individuals_in_rows" else None
    reading = Reading("letters", layout.orientation, LATER_LETTER, id_column=id_column, header_row=layout.header.row)
    if isinstance(values, Letters):
        return reading
    counted = f"{AS_GIVEN}, plus 1" if values.shift else AS_GIVEN
    return replace(reading, format="dosage", counted_allele=counted, notices=values.notices)
