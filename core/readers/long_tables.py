"""Tables with a row for each measurement, as Field Book exports them, turned into a column for each trait."""

import polars as pl

from kinfold.core.readers import names
from kinfold.core.readers.options import Options
from kinfold.core.readers.tables import Table, check_names

MAX_CELLS = 50_000_000

_TRAIT = ("trait", "traitname", "observationvariablename", "variable")
_VALUE = ("value", "traitvalue", "observationvalue")
_TIME = ("timestamp", "timetaken", "observationtimestamp")
_OF_A_MEASUREMENT = (*_TIME, "unit", "units", "traitid", "observationdbid", "observationvariabledbid", "collector")
_OF_A_FIELD_BOOK_MEASUREMENT = ("person", "number", "devicename", "attachedphoto", "attachedvideo", "attachedaudio")
_COORDINATES = r"^-?\d+\.\d+ ?[;,] ?-?\d+\.\d+"


def long_columns(table: Table, options: Options) -> tuple[str, str] | None:
    """The columns of the traits' names and of their values, if the table is long."""
    columns = table.cells.columns
    trait, value = names.find(columns, _TRAIT), names.find(columns, _VALUE)
    if trait is not None and value is not None and options.format != "wide":
        return columns[trait], columns[value]
    if options.format == "long":
        raise table.source.error("unknown_column", "needs columns named `trait` and `value` to be read as long.")
    return None


def widened(table: Table, id_column: str, trait: str, value: str) -> Table:
    """Measurements that agree in every other column form a record. A repeated one starts another record."""
    cells = table.cells
    if (nameless := cells[trait].is_null()).any():
        raise table.source.error("missing_trait", "has a value but no trait.", table.rows[nameless.arg_true()[0]])
    keys = [name for name in cells.columns if name == id_column or name not in {trait, value, *_incidental(cells)}]
    plot = pl.DataFrame([cells[name] for name in keys]).to_struct("plot")
    long = pl.DataFrame({"plot": plot, "trait": cells[trait], "value": cells[value]}).with_row_index("i")
    long = long.with_columns(repeat=pl.int_range(pl.len()).over("plot", "trait"))
    long = long.with_columns(first=pl.col("i").min().over("plot", "repeat"))
    records = long.select(pl.col("first").unique(maintain_order=True))
    traits = cells[trait].unique(maintain_order=True).to_list()
    check_names(table.source, [*keys, *traits])
    if len(traits) * len(records) > MAX_CELLS:
        problem = f"has {len(traits)} traits on {len(records)} records, and the limit is {MAX_CELLS} cells. Split it."
        raise table.source.error("file_too_large", problem)
    measured = [
        records.join(rows, on="first", how="left", maintain_order="left")["value"].alias(name)
        for (name,), rows in long.group_by("trait", maintain_order=True)
    ]
    wide = pl.DataFrame([*(cells[name].gather(records["first"]) for name in keys), *measured])
    return Table(table.source, wide, [table.rows[i] for i in records["first"]])


def _incidental(cells: pl.DataFrame) -> list[str]:
    """Columns that describe the taking of one measurement. Field Book's `location` is a reading of the GPS."""
    found = names.find_all(cells.columns, _OF_A_MEASUREMENT)
    if names.find(cells.columns, _TIME) is not None:
        found += names.find_all(cells.columns, _OF_A_FIELD_BOOK_MEASUREMENT)
        located = names.find_all(cells.columns, ["location"])
        found += [i for i in located if cells.to_series(i).str.contains(_COORDINATES).all()]
    return [cells.columns[i] for i in found]
