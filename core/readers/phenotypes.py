"""Phenotype tables: wide or long, from TASSEL, Breedbase or Field Book, one trial or several."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from kinfold.core.base.errors import Notice, quoted
from kinfold.core.data.phenotypes import SPREADSHEET_ERRORS, Phenotypes
from kinfold.core.readers import names
from kinfold.core.readers.decimals import is_code, with_decimal_points
from kinfold.core.readers.files import Source
from kinfold.core.readers.genotypes.matrices import is_hapmap_header
from kinfold.core.readers.id_columns import id_column_of
from kinfold.core.readers.long_tables import long_columns, widened
from kinfold.core.readers.options import Options, Reading
from kinfold.core.readers.sheets import MISSING_WORDS, Header, Row, Sheet, is_number, is_value
from kinfold.core.readers.stacking import stack
from kinfold.core.readers.tables import Table, read_records

_TASSEL_TAGS = ("<trait>", "<phenotype>", "<covariate>", "<factor>", "<data>")
_TOTALS = ("total", "totals", "sum", "mean", "means", "average", "grandtotal", "grandmean", "trialmean")
_TIME_STAMP = r",\s*\d{4}-\d\d-\d\d[ T]\d\d:\d\d.*$"


def read_phenotypes(sources: Sequence[Source], options: Options) -> tuple[Phenotypes, Reading]:
    parts, readings = zip(*(_read(source, options) for source in sources), strict=True)
    phenotypes, reading = stack(parts, options)
    codes = sorted({code for each in readings for code in each.missing_codes})
    notices = [*dict.fromkeys(notice for each in readings for notice in each.notices), *reading.notices]
    return phenotypes, replace(readings[0], missing_codes=codes, notices=notices)


def _read(source: Source, options: Options) -> tuple[Phenotypes, Reading]:
    sheet = Sheet.of(source, options)
    if any(map(is_hapmap_header, sheet.head)):
        raise source.error("unsupported_format", "is a HapMap file of marker calls. Upload it as `genotypes`.")
    tassel = any(row.cells[0].lower() in _TASSEL_TAGS for row in sheet.head)
    header = sheet.given_header(options) or _header(sheet, options, tassel)
    table, notices = read_records(sheet, header)
    id_column, doubts = id_column_of(table, options)
    table, footers = _without_totals(_without_headers(table, id_column), id_column)
    _check_ids(table, id_column)
    missing = [*options.missing, "-999"] if tassel else options.missing
    table, codes = _with_nulls(table, id_column, [*MISSING_WORDS, *missing])
    others = [name for name in table.cells.columns if name != id_column]
    table = with_decimal_points(table, others, options.decimal)
    # Now that -999,0 reads -999.0, it can be recognised as well.
    table, more_codes = _with_nulls(table, id_column, missing)
    notices += [*doubts, *footers, *_columns_of_zeros(table, options)]
    if long := long_columns(table, options):
        table = widened(table, id_column, *long)
    places = pl.select(pl.format("row {} of {}", table.rows, pl.lit(quoted([source.name])))).to_series()
    layout = "long" if long else "wide"
    reading = Reading(
        layout, id_column=id_column, header_row=header.row, missing_codes=codes + more_codes, notices=notices
    )
    return Phenotypes(table.cells, id_column, places), reading


def _header(sheet: Sheet, options: Options, tassel: bool) -> Header:
    if tassel and options.header_row is None:
        return _tassel_header(sheet)
    row = sheet.top_row(options)
    if options.header_row is None and _is_a_record(row, sheet.below(row)):
        problem = (
            f"looks like a record, not a header: {quoted(row.cells)}. Add a header, or name the columns in the "
            f"`columns` option. If it is the header, set `header_row` to {row.number}."
        )
        raise sheet.source.error("missing_header", problem, row.number)
    return sheet.header_with_notes(row)


def _is_a_record(row: Row, below: Sequence[Row]) -> bool:
    """Whether the row has values, not names, above all the columns of numbers."""
    columns = zip(row.cells, *(other.cells for other in below), strict=False)
    tops = [top for top, *rest in list(columns)[1:] if any(map(is_number, rest or [top])) and all(map(is_value, rest))]
    return not row.names_its_ids and any(tops) and all(map(is_value, tops))


def _tassel_header(sheet: Sheet) -> Header:
    """The names follow `<Trait>`, or come two rows below `<Phenotype>`, after a row of the columns' types."""
    for i, row in enumerate(sheet.head):
        if row.cells[0].lower().startswith("<header"):
            problem = "has a TASSEL <Header> line, which is not read. Export it in TASSEL's <Phenotype> format."
            raise sheet.source.error("unsupported_format", problem)
        if row.cells[0].lower() == "<phenotype>" and i + 2 < len(sheet.head):
            return sheet.header(sheet.head[i + 2])
        if not row.cells[0].startswith("<") and i and sheet.head[i - 1].cells[0].lower() == "<trait>":
            header = sheet.header(sheet.head[i - 1])
            return replace(header, names=["Taxa", *header.names[1:]])
    raise sheet.source.error("missing_header", "starts like a TASSEL file, but has no <Trait> line above its records.")


def _without_headers(table: Table, id_column: str) -> Table:
    """Files that were joined end to end repeat their header. A row that repeats only part of it is a second header."""
    if not (suspect := table.cells[id_column] == id_column).any():
        return table
    repeats = suspect
    for column in table.cells:
        repeats = repeats & column.is_in([column.name, ""])
    if (suspect & ~repeats).any():
        problem = "so the row seems to be a second header. Make one header of the two, or give `header_row`."
        raise table.error_at("second_header", suspect & ~repeats, id_column, problem)
    return table.where(~repeats)


def _without_totals(table: Table, id_column: str) -> tuple[Table, list[Notice]]:
    """People sum up their columns in the last rows of a sheet."""
    labels = table.cells[:, 0], table.cells[id_column]
    end = len(table.rows)
    while end > 1 and any(names.folded(column[end - 1]) in _TOTALS for column in labels):
        end -= 1
    if end == len(table.rows):
        return table, []
    message = f"From row {table.rows[end]} on, {quoted([table.source.name])} has totals or means. They were left out."
    return replace(table, cells=table.cells[:end], rows=table.rows[:end]), [Notice("totals_left_out", message)]


def _check_ids(table: Table, id_column: str) -> None:
    ids = table.cells[id_column]
    if (nameless := (ids == "") | ids.is_in(SPREADSHEET_ERRORS)).any():
        problem = "where an id is needed. Fill it in or remove the row; if the ids are elsewhere, give `id_column`."
        raise table.error_at("missing_id", nameless, id_column, problem)


def _with_nulls(table: Table, id_column: str, codes: Sequence[str]) -> tuple[Table, list[str]]:
    """The table with nulls for `codes`, and those of them that it had."""
    columns = []
    met = set()
    for column in table.cells:
        if column.name != id_column:
            # Breedbase puts the time of a measurement behind it, in columns that end with an ontology term.
            values = column.str.replace(_TIME_STAMP, "") if "|" in column.name else column
            absent = is_code(values, values.cast(pl.Float64, strict=False), codes)
            met |= set(values.filter(absent).unique())
            columns.append(values.set(absent, None))
    return replace(table, cells=table.cells.with_columns(columns)), sorted(met)


def _columns_of_zeros(table: Table, options: Options) -> list[Notice]:
    """A program that writes formulas into a workbook stores 0 for each, and the library shows only that."""
    if not table.source.is_workbook or "0" in options.not_missing:
        return []
    if not (zeros := [column.name for column in table.cells if column.count() > 1 and (column == "0").all()]):
        return []
    message = (
        f"{quoted([table.source.name])} has nothing but 0 in {quoted(zeros)}. If these are formulas, they were never "
        "calculated: open the workbook, save it and upload it again. If they are true, list 0 in `not_missing`."
    )
    return [Notice("only_zeros", message)]
