"""Where markers lie: from a separate map, joined by name, or from the columns before the calls."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.readers import names
from kinfold.core.readers.decimals import with_decimal_points
from kinfold.core.readers.files import Source
from kinfold.core.readers.genotypes.calls import Calls, described, excluding
from kinfold.core.readers.options import Options
from kinfold.core.readers.sheets import MISSING_WORDS, Header, Sheet, is_value
from kinfold.core.readers.tables import Table, read_table

PLINK_COLUMNS = ["chromosome", "marker", "cM", "position", "effect_allele", "other_allele"]
MOST_MORGANS = 8


def names_a_map(columns: Sequence[str]) -> bool:
    return names.find(columns[:20], (*names.CHROMOSOME, *names.POSITION)) is not None


def read_map(sheet: Sheet, options: Options) -> pl.DataFrame:
    """With a header, or without: marker, chromosome and position as in Flapjack, or PLINK's .map or .bim."""
    top = sheet.top_row(Options())
    if names_a_map(top.cells):
        return describe(read_table(sheet, sheet.header(top)), options)
    if top.width not in (3, 4, 6) or not all(map(is_value, top.cells[2:4])) or top.names_its_ids:
        problem = (
            "came with the genotypes but is not a marker map, which has the columns marker, chromosome and position. "
            "To join several files of genotypes, upload each alone and combine them with `sources`."
        )
        raise sheet.source.error("not_a_map", problem)
    columns = PLINK_COLUMNS[: top.width] if top.width > 3 else ["chromosome", "marker", "position"]
    table = read_table(sheet, Header(columns, top.number - 1))
    if top.width == 3 and table.cells["chromosome"].n_unique() >= table.cells["marker"].n_unique():
        flapjack = table.cells.rename({"marker": "chromosome", "chromosome": "marker"})
        return describe(replace(table, cells=flapjack), options)
    return describe_plink(table, options)


def describe_plink(table: Table, options: Options) -> pl.DataFrame:
    """From `PLINK_COLUMNS`. Where no marker has a position in base pairs, the centimorgans serve.

    PLINK allows Morgans in their place, which shows in the lengths of the chromosomes.
    """
    cells = table.cells
    dropped = cells["position"].str.contains(r"^-\d") & ~cells["position"].is_in(options.missing)
    if "cM" in cells and (dropped | (cells["position"] == "0")).all():
        cells = cells.drop("position")
    genetic = pl.col("centimorgans")
    centimorgans = pl.when(genetic.max() > MOST_MORGANS).then(genetic).otherwise(100 * genetic)
    markers = describe(replace(table, cells=cells), options, "marker").with_columns(centimorgans)
    return excluding(markers, dropped, "has a negative position, by which PLINK leaves a marker out")


def describe(table: Table, options: Options, marker: str | None = None) -> pl.DataFrame:
    """The description of markers from whichever usual columns a table has."""
    cells = table.cells
    columns = cells.columns
    found: dict[str, pl.Series] = {}
    if name := names.find_name(columns, names.CHROMOSOME):
        found["chromosome"] = or_null(cells[name]).str.replace(r"^(\d+)[.,]0$", "$1")
    if name := names.find_name(columns, names.POSITION):
        found["position"] = positions(table, name, options)
    if name := names.find_name(columns, names.CENTIMORGANS):
        found["centimorgans"] = _genetic_positions(table, name, options)
    for pair in (*names.ALLELE_PAIRS, ("a1", "a2")):
        if len(both := names.find_all(columns, pair)) == 2:
            found["effect_allele"], found["other_allele"] = (or_null(cells[:, i], "0") for i in both)
            break
    return described(cells[marker or _marker_column(cells)], **found)


def _genetic_positions(table: Table, column: str, options: Options) -> pl.Series:
    """A column of zeros holds no map. Nor does one that cannot be read, where another column has the positions."""
    with suppress(InputError):
        if ((values := positions(table, column, options)) > 0).any():
            return values
    return pl.repeat(None, len(table.cells), dtype=pl.Float64, eager=True)


def _marker_column(cells: pl.DataFrame) -> str:
    """Illumina's map has the markers under `Name` and their alleles under `SNP`, so distinct names count most."""
    usual = names.find_all(cells.columns, (*names.MARKER, "name", "id"))
    numbered = names.numbers_the_rows(cells.columns[0], cells[:, 0].to_list())
    return cells.columns[max(usual, key=lambda i: cells[:, i].n_unique(), default=int(numbered))]


def positions(table: Table, column: str, options: Options) -> pl.Series:
    table = replace(table, cells=or_null(table.cells[column], "-", *options.missing).to_frame())
    text = table.cells[column]
    if not text.str.contains(r"^\d+$").all():
        text = with_decimal_points(table, [column], options.decimal).cells[column]
    values = text.cast(pl.Float64, strict=False)
    if (bad := text.is_not_null() & ~values.is_finite().fill_null(False)).any():
        raise table.error_at("bad_position", bad, column, "which is not a position. Correct it, or leave it empty.")
    return values


def or_null(column: pl.Series, *more: str) -> pl.Series:
    return column.set(column.is_in([*MISSING_WORDS, *more]), None)


def mapped(calls: Calls, marker_map: pl.DataFrame, source: Source) -> Calls:
    """The map decides where a marker lies. Its alleles only serve where the file of calls gives none."""
    markers = calls.markers
    listed = marker_map.join(markers, on="marker", how="semi").unique(maintain_order=True)
    if listed.is_empty():
        shown = f"It has {quoted(marker_map['marker'])}, and the genotypes have {quoted(markers['marker'])}."
        raise source.error("no_shared_markers", f"maps none of the markers. {shown} Check the names and `orientation`.")
    if len(twice := listed["marker"].filter(listed["marker"].is_duplicated())):
        raise source.error("duplicate_markers", f"gives more than one place to {quoted(twice.unique().sort())}.")
    joined = markers.join(listed, on="marker", how="left", suffix="_map", maintain_order="left")
    own_alleles = pl.col("effect_allele").is_not_null() | pl.col("other_allele").is_not_null()
    placed = joined.with_columns(
        *(pl.coalesce(f"{name}_map", name).alias(name) for name in ("chromosome", "position", "centimorgans")),
        *(pl.when(own_alleles).then(name).otherwise(f"{name}_map") for name in ("effect_allele", "other_allele")),
    )
    absent = markers.join(listed, on="marker", how="anti", maintain_order="left")["marker"]
    message = f"{len(absent)} markers are not in the map, such as {quoted(absent)}. They are kept."
    notices = [Notice("unmapped_markers", message)] if len(absent) else []
    return calls.with_markers(placed.select(markers.columns), notices)


def with_unique_names(markers: pl.DataFrame) -> tuple[pl.DataFrame, list[Notice]]:
    """A missing name becomes chromosome:position. A repeated one gains the place, and then the alleles."""
    name = pl.col("marker")
    position = pl.col("position").cast(pl.String).str.strip_suffix(".0")
    place = pl.concat_str("chromosome", position, separator=":")
    alleles = pl.concat_str("other_allele", "effect_allele", separator=":")
    nameless = name.is_in(["", "."])
    if not markers.select((nameless | name.is_duplicated()).any()).item():
        return markers, []
    named = markers.with_columns(
        marker=pl.when(nameless).then(place).when(name.is_duplicated()).then(name + ":" + place).otherwise(name)
    )
    if len(unplaced := markers["marker"].filter(named["marker"].is_null()).unique(maintain_order=True)):
        problem = f"Marker names are repeated or missing, with no position to tell them apart: {quoted(unplaced)}."
        raise InputError("duplicate_markers", f"{problem} Give each its own name, or check `orientation`.")
    longer = pl.concat_str(name, alleles, separator=":", ignore_nulls=True)
    named = named.with_columns(marker=pl.when(name.is_duplicated()).then(longer).otherwise(name))
    named = excluding(named, name.is_duplicated(), "is listed more than once, with the same position and alleles")
    changed = named["marker"].filter(named["marker"] != markers["marker"])
    message = f"{len(changed)} markers had no name or shared one, and are named by position, such as {quoted(changed)}."
    return named, [Notice("markers_renamed", message)]
