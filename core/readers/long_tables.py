"""Tables with a row for each measurement, as Field Book exports them, turned into a column for each trait."""

import polars as pl

from kinfold.core.readers import names
from kinfold.core.readers.options import Options
from kinfold.core.readers.tables import MAX_CELLS, Table, check_names

_TRAIT = ("trait", "traitname", "observationvariablename", "variable")
_VALUE = ("value", "traitvalue", "observationvalue")
_TIME = ("timestamp", "timetaken", "observationtimestamp")
_OF_A_MEASUREMENT = (*_TIME, "traitid", "observationdbid", "observationvariabledbid", "collector")
_OF_A_FIELD_BOOK_MEASUREMENT = ("person", "devicename", "attachedphoto", "attachedvideo", "attachedaudio")
_TIME_OF_DAY = r"[ T]+\d\d?:\d\d.*$|^(\d{5})[.,]\d+$"
"""After a date, or as the fraction of a spreadsheet's number for the day."""
_COORDINATES = r"^-?\d+\.\d+ ?[;,] ?-?\d+\.\d+"


def long_columns(table: Table, options: Options) -> tuple[str, str] | None:
    """The columns of the traits' names and of their values, if the table is long."""
    trait = names.find_name(table.cells.columns, _TRAIT)
    value = names.find_name(table.cells.columns, _VALUE)
    if trait and value and options.format != "wide":
        return trait, value
    if options.format == "long":
        raise table.source.error("unknown_column", "needs columns named `trait` and `value` to be read as long.")
    return None


def widened(table: Table, id_column: str, trait: str, value: str) -> Table:
    """Measurements that agree in every other column form a record. A repeated one starts another record."""
    cells = table.cells
    if (nameless := cells[trait].is_null()).any():
        raise table.source.error("missing_trait", "has a value but no trait.", table.rows[nameless.arg_true()[0]])
    apart = {trait, value, *_incidental(cells, trait)}
    keys = [name for name in cells.columns if name == id_column or name not in apart]
    long = _in_records(cells, keys, trait).with_columns(value=cells[value])
    records = long.select(pl.col("first").unique(maintain_order=True))
    traits = cells[trait].unique(maintain_order=True).to_list()
    check_names(table.source, [*keys, *traits])
    if len(traits) * len(records) > MAX_CELLS:
        problem = f"has {len(traits)} traits on {len(records)} records, and the limit is {MAX_CELLS} cells. Split it."
        raise table.source.error("file_too_large", problem)
    by_trait = {
        str(name): records.join(rows, on="first", how="left", maintain_order="left")
        for (name,), rows in long.select("first", "trait", "value", "day").group_by("trait", maintain_order=True)
    }
    columns = {name: cells[name].gather(records["first"]) for name in keys}
    columns |= {name: rows["value"] for name, rows in by_trait.items()}
    if (time := names.find_name(cells.columns, _TIME)) is not None:
        if long.select((pl.col("day").n_unique().over("first") == 1).all()).item():
            dates = {time: cells[time].gather(records["first"]), "date": long["day"].gather(records["first"])}
        else:
            dates = {f"{name}_date": rows["day"] for name, rows in by_trait.items()}
        columns |= {name: column for name, column in dates.items() if name not in columns}
    return Table(table.sheet, pl.DataFrame(columns), table.rows.gather(records["first"]))


def _in_records(cells: pl.DataFrame, keys: list[str], trait: str) -> pl.DataFrame:
    """For each measurement its `trait`, its `day`, and the position of the `first` measurement of its record.

    If any trait was measured on a plot on several days, each day has its own records.
    """
    time = names.find_name(cells.columns, _TIME)
    of_the_plot = [name for name in keys if names.folded(name) != "number"] or keys
    long = pl.select(
        keys=pl.DataFrame([cells[name] for name in keys]).to_struct(),
        plot=pl.DataFrame([cells[name] for name in of_the_plot]).to_struct(),
        trait=cells[trait],
        day=pl.lit(None, pl.String) if time is None else cells[time].str.replace(_TIME_OF_DAY, "$1"),
    )
    in_series = long.select((pl.col("day").n_unique().over("plot", "trait") > 1).any()).item()
    record = ["keys", "day"] if in_series else ["keys"]
    long = long.with_row_index("i").with_columns(repeat=pl.int_range(pl.len()).over(*record, "trait"))
    return long.with_columns(first=pl.col("i").min().over(*record, "repeat"))


def _incidental(cells: pl.DataFrame, trait: str) -> list[str]:
    """Columns that describe the taking of one measurement. Field Book's `location` is a reading of the GPS."""
    found = names.find_all(cells.columns, _OF_A_MEASUREMENT)
    for i in names.find_all(cells.columns, ["unit", "units"]):
        # A trait with values in two units must not lose the column that says so.
        units = pl.DataFrame({"trait": cells[trait], "unit": cells.to_series(i)}).drop_nulls().unique()
        found += [i] if units["trait"].is_unique().all() else []
    if names.find_name(cells.columns, _TIME) is not None:
        found += names.find_all(cells.columns, _OF_A_FIELD_BOOK_MEASUREMENT)
        located = names.find_all(cells.columns, ["location"])
        found += [i for i in located if cells.to_series(i).str.contains(_COORDINATES).all()]
    return [cells.columns[i] for i in found]
