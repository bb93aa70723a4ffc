"""Phenotype tables: wide or long, from TASSEL, Breedbase or Field Book, one trial or several."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from kinfold.core.data.phenotypes import Phenotypes
from kinfold.core.errors import InputError, Notice, quoted, unknown_name
from kinfold.core.readers import names
from kinfold.core.readers.decimals import with_decimal_points
from kinfold.core.readers.files import Source
from kinfold.core.readers.genotypes.matrices import is_hapmap_header
from kinfold.core.readers.long_tables import long_columns, widened
from kinfold.core.readers.options import Derivation, Options, Reading
from kinfold.core.readers.sheets import MISSING_WORDS, Header, Row, Sheet, is_number, is_value
from kinfold.core.readers.synonyms import renamed
from kinfold.core.readers.tables import Table, is_usable_name, read_table

_TASSEL_TAGS = ("<trait>", "<phenotype>", "<covariate>", "<factor>", "<data>")
_TOTALS = ("total", "totals", "sum", "mean", "means", "average", "grandtotal", "grandmean", "trialmean")
_TIME_STAMP = r",\s*\d{4}-\d\d-\d\d[ T]\d\d:\d\d.*$"


def read_phenotypes(sources: Sequence[Source], options: Options) -> tuple[Phenotypes, Reading]:
    parts, readings = zip(*(_read(source, options) for source in sources), strict=True)
    phenotypes, reading = stack(parts, options)
    codes = sorted({code for each in readings for code in each.missing_codes})
    notices = [*dict.fromkeys(notice for each in readings for notice in each.notices), *reading.notices]
    return phenotypes, replace(readings[0], missing_codes=codes, notices=notices)


def stack(parts: Sequence[Phenotypes], options: Options) -> tuple[Phenotypes, Reading]:
    """One after another, by column name. The ids go under the name that the first part has for them."""
    id_column = parts[0].id_column
    if any(part.id_column != id_column and id_column in part.columns for part in parts):
        found = quoted(dict.fromkeys(part.id_column for part in parts))
        raise InputError("ambiguous_id_column", f"The tables have their ids in {found}. Choose one with `id_column`.")
    tables = [part.table.rename({part.id_column: id_column}) for part in parts]
    table = pl.concat(tables, how="diagonal", rechunk=True)
    table = table.with_columns(pl.Series(id_column, renamed(table[id_column], options.synonyms)))
    stacked = Phenotypes(_derived(table, options.derive), id_column, pl.concat([part.places for part in parts]))
    return stacked, Reading("combined", id_column=id_column, notices=_uneven_columns(tables) + _repeats(tables))


def _read(source: Source, options: Options) -> tuple[Phenotypes, Reading]:
    sheet = Sheet.of(source, options)
    if any(map(is_hapmap_header, sheet.head)):
        raise source.error("unsupported_format", "is a HapMap file of marker calls. Upload it as `genotypes`.")
    tassel = any(row.cells[0].lower() in _TASSEL_TAGS for row in sheet.head)
    header = sheet.given_header(options) or _header(sheet, options, tassel)
    table = read_table(sheet, header)
    id_column, notices = _id_column(table, header, options)
    table, footers = _without_totals(table, id_column)
    table, codes = _with_nulls(table, id_column, [*MISSING_WORDS, *options.missing, *["-999"] * tassel])
    others = [name for name in table.cells.columns if name != id_column]
    table = with_decimal_points(table, others, options.decimal, sheet.separator)
    # Now that -999,0 reads -999.0, it can be recognised as well.
    table, more_codes = _with_nulls(table, id_column, [*options.missing, *["-999"] * tassel])
    if long := long_columns(table, options):
        table = widened(table, id_column, *long)
    places = pl.select(pl.format("row {} of {}", pl.Series(table.rows), pl.lit(quoted([source.name])))).to_series()
    layout = "long" if long else "wide"
    reading = Reading(layout, None, None, id_column, header.row, [*codes, *more_codes], notices + footers)
    return Phenotypes(table.cells, id_column, places), reading


def _header(sheet: Sheet, options: Options, tassel: bool) -> Header:
    if tassel and options.header_row is None:
        return _tassel_header(sheet)
    row = sheet.top_row(options)
    if options.header_row is None and _is_a_record(row, [other for other in sheet.head if other.number > row.number]):
        problem = (
            f"looks like a record, not a header: {quoted(row.cells)}. Add a header, or name the columns in the "
            f"`columns` option. If it is the header, set `header_row` to {row.number}."
        )
        raise sheet.source.error("missing_header", problem, row.number)
    header = sheet.header(row)
    # Unnamed last columns are only safe to take where the header cannot be R's short one, padded by a spreadsheet.
    padded = len(header.names) == row.width and row.names_its_ids
    length = min((len(other.cells) for other in sheet.below(header)), default=0)
    return replace(header, names=row.cells[: max(length, row.width)]) if padded else header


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


def _id_column(table: Table, header: Header, options: Options) -> tuple[str, list[Notice]]:
    columns = table.cells.columns
    if options.id_column is not None:
        if options.id_column not in columns:
            raise unknown_name("column", options.id_column, columns)
        return options.id_column, []
    usual = [columns[i] for i in names.find_all(columns, names.INDIVIDUAL)]
    usual = [name for name in usual if (table.cells[name] != "").any()]
    first, *rivals = usual or [_first_column(table, header)]
    counts = len(table.cells) > 1 and names.counts_up(table.cells[first].to_list())
    if counts and rivals:
        problem = f"may have its ids in {quoted([first])}, which only numbers the rows, or in {quoted(rivals)}."
        raise table.source.error("ambiguous_id_column", f"{problem} Choose with the `id_column` option.")
    if rivals or (counts and not usual):
        doubt = f"and not from {quoted(rivals)}" if rivals else "which only numbers the rows"
        message = f"Ids were taken from column {quoted([first])}, {doubt}. If that is wrong, give `id_column`."
        return first, [Notice("id_column_guessed", message)]
    return first, []


def _first_column(table: Table, header: Header) -> str:
    """Row numbers are passed over, unless measurements come next: then they are all the ids that there are."""
    first, *others = table.cells.get_columns()
    if others and names.numbers_the_rows(header.names[0], first.to_list()):
        measured = others[0].str.contains(r"^-?\d*[.,]\d+$") | others[0].is_in(MISSING_WORDS)
        return first.name if measured.any() and not others[0].str.contains(r"^[A-Za-z]\w*\d").any() else others[0].name
    return first.name


def _without_totals(table: Table, id_column: str) -> tuple[Table, list[Notice]]:
    """People sum up their columns in the last rows of a sheet."""
    labels = table.cells[:, 0], table.cells[id_column]
    end = len(table.rows)
    while end > 1 and any(names.folded(column[end - 1]) in _TOTALS for column in labels):
        end -= 1
    if end == len(table.rows):
        return table, []
    message = f"From row {table.rows[end]} on, {quoted([table.source.name])} has totals or means. They were left out."
    return Table(table.source, table.cells[:end], table.rows[:end]), [Notice("totals_left_out", message)]


def _with_nulls(table: Table, id_column: str, codes: Sequence[str]) -> tuple[Table, list[str]]:
    """The table with nulls for `codes`, and those of them that it had. The code -999 also covers -999.0."""
    if (nameless := table.cells[id_column] == "").any():
        problem = "where an id is needed. Fill it in or remove the row; if the ids are elsewhere, give `id_column`."
        raise table.error_at("missing_id", nameless, id_column, problem)
    numbers = pl.Series(codes, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls().drop_nans().to_list()
    columns, met = [], set()
    for column in table.cells:
        if column.name != id_column:
            # Breedbase puts the time of a measurement behind it, in columns that end with an ontology term.
            values = column.str.replace(_TIME_STAMP, "") if "|" in column.name else column
            absent = (values.is_in(codes) | values.cast(pl.Float64, strict=False).is_in(numbers)).fill_null(False)
            met |= set(values.filter(absent).unique())
            columns.append(values.set(absent, None))
    return replace(table, cells=table.cells.with_columns(columns)), sorted(met)


def _derived(table: pl.DataFrame, derivations: Mapping[str, Derivation]) -> pl.DataFrame:
    for name, rule in derivations.items():
        if rule.column not in table:
            raise unknown_name("column", rule.column, table.columns)
        if name in table or not is_usable_name(name):
            raise InputError("bad_column_name", f"`derive` needs a new and plain name, not {quoted([name])}.")
        whole = table[rule.column]
        part = whole.str.split(rule.split).list.get(rule.part - 1, null_on_oob=True).str.strip_chars()
        if len(short := whole.filter(part.is_null() & whole.is_not_null())):
            raise InputError(
                "cannot_derive",
                f"Column {quoted([name])} cannot be derived: {quoted(short.unique(maintain_order=True))} in column "
                f"{quoted([rule.column])} has no part {rule.part} when cut at {quoted([rule.split])}.",
            )
        table = table.with_columns(part.replace("", None).alias(name))
    return table


def _uneven_columns(tables: Sequence[pl.DataFrame]) -> list[Notice]:
    columns = dict.fromkeys(name for table in tables for name in table.columns)
    if uneven := [name for name in columns if not all(name in table for table in tables)]:
        message = f"Not every table has the columns {quoted(uneven, 10)}. They are missing in the others' records."
        return [Notice("columns_differ", message)]
    return []


def _repeats(tables: Sequence[pl.DataFrame]) -> list[Notice]:
    """A season that is stacked twice counts twice, and makes every result look more certain than it is."""
    if len(tables) == 1:
        return []
    records = pl.concat([table.unique() for table in tables], how="diagonal")
    if count := len(records) - records.n_unique():
        message = f"{count} records are the same in every column as one of another table. Was a trial included twice?"
        return [Notice("repeated_records", message)]
    return []
