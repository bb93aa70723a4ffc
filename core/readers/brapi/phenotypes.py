"""Observation units and observations, as a table with a row for each plot and a column for each variable."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import polars as pl

from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.readers.brapi.germplasm import Germplasm
from kinfold.core.readers.brapi.observations import (
    Observation,
    Occasion,
    mean_of,
    read_observations,
    settled,
    variable_id,
)
from kinfold.core.readers.brapi.plots import Plots, depth_in_plot
from kinfold.core.readers.brapi.replies import Object, Replies, children, text
from kinfold.core.readers.brapi.units import DESIGN, Unit, read_units, unit_id
from kinfold.core.readers.options import Options
from kinfold.core.readers.tables import MAX_CELLS

Records = dict[Occasion, dict[str, str]]
"""Of one plot: the value of each variable on each occasion."""


def phenotype_table(replies: Replies, options: Options) -> tuple[pl.DataFrame, list[Notice]]:
    found = replies.by_kind()
    sent_units = found["observationunits"]
    objects = [*_observations_within(sent_units), *found["observations"]]
    if not objects and not sent_units:
        raise replies.lacking("Phenotypes", "/observationunits or /observations")
    germplasm = Germplasm.of([*objects, *sent_units, *found["germplasm"]], options.id_column)
    units = read_units(sent_units, objects, found["studies"], germplasm)
    plots = Plots(units)
    plot_of = {db_id: plot for db_id, unit in units.items() if (plot := plots.record_of(unit))}
    if not plot_of:
        raise InputError("missing_id", "No observation unit of the replies names its germplasm.")
    factors = dict.fromkeys(factor for plot in plot_of.values() for factor in plot.treatments)
    described_by = [germplasm.field, *DESIGN, *Occasion._fields, *factors]
    variables = _variables([*objects, *found["variables"]], described_by)
    observations = read_observations(objects, units, variables, replies.sources[0], options)
    kept = settled([each for each in observations if each.unit.db_id in plot_of], options)
    columns = [*described_by, *dict.fromkeys(each.variable for each in kept)]
    table = _table(plot_of.values(), _by_plot(kept, plot_of, options), columns)
    return table, list(_notices(observations, plot_of, {unit_id(unit) for unit in sent_units}))


def _observations_within(units: Iterable[Object]) -> list[Object]:
    return [each | {"observationUnitDbId": unit_id(unit)} for unit in units for each in children(unit, "observations")]


def _variables(objects: Iterable[Object], taken: Sequence[str]) -> dict[str, str]:
    """The column of each variable, by DbId: its name, with the DbId where that name is not its alone."""
    names: dict[str, str] = {}
    for each in objects:
        db_id = variable_id(each)
        names[db_id] = names.get(db_id) or text(each, "observationVariableName")
    uses = Counter(name or db_id for db_id, name in names.items() if db_id != name)
    return {
        db_id: f"{name or db_id} ({db_id})" if uses[name or db_id] > 1 or (name or db_id) in taken else name or db_id
        for db_id, name in names.items()
    }


def _by_plot(observations: Sequence[Observation], plot_of: Mapping[str, Unit], options: Options) -> dict[str, Records]:
    """A plot's own value of a variable, or else the mean of its subplots, or else that of its plants."""
    groups = defaultdict(list)
    for each in observations:
        groups[plot_of[each.unit.db_id].db_id, each.occasion._replace(repeat=1), each.variable].append(each)
    by_plot: dict[str, Records] = defaultdict(lambda: defaultdict(dict))
    for (plot, _, variable), group in groups.items():
        nearest = min(depth_in_plot(each.unit) for each in group)
        values = defaultdict(list)
        for each in group:
            if depth_in_plot(each.unit) == nearest:
                values[each.occasion].append(each.value)
        for occasion, found in values.items():
            by_plot[plot][occasion][variable] = mean_of(found, options)
    return by_plot


def _table(plots: Iterable[Unit], by_plot: Mapping[str, Records], columns: Sequence[str]) -> pl.DataFrame:
    """The first column has the ids. Columns that would be empty are left out."""
    is_repeated = any(occasion.repeat > 1 for records in by_plot.values() for occasion in records)
    rows = []
    for plot in {plot.db_id: plot for plot in plots}.values():
        for occasion, values in _merged(by_plot.get(plot.db_id, {Occasion(): {}})).items():
            when = occasion._asdict() | {"repeat": str(occasion.repeat) if is_repeated else ""}
            described = {**plot.design, **when, **plot.treatments, columns[0]: plot.individual}
            rows.append({name: cell for name, cell in (described | values).items() if cell})
    filled = {name for row in rows for name in row}
    if len(rows) * len(filled) > MAX_CELLS:
        problem = f"The replies have {len(filled)} columns on {len(rows)} records, and the limit is {MAX_CELLS} cells."
        raise InputError("file_too_large", f"{problem} Upload fewer studies at a time.")
    return pl.DataFrame({name: [row.get(name) for row in rows] for name in columns if name in filled})


def _merged(records: Records) -> Records:
    """What is measured once in a season joins the first of its dated records."""
    merged: Records = {}
    for occasion in sorted(records, key=lambda each: (not each.date, each)):
        first = next((each for each in merged if each._replace(date="") == occasion), None)
        is_free = first and records[occasion].keys().isdisjoint(merged[first])
        merged.setdefault(first if first and is_free else occasion, {}).update(records[occasion])
    return merged


def _notices(
    observations: Sequence[Observation], plot_of: Mapping[str, Unit], sent: Collection[str]
) -> Iterator[Notice]:
    measured = {each.unit.db_id: each.unit.name for each in observations}
    if not observations:
        message = "The units have no observations. Ask for them with includeObservations=true, or add /observations."
        yield Notice("no_observations", message)
    if lost := [name for db_id, name in measured.items() if db_id not in plot_of]:
        yield Notice(
            "units_left_out",
            f"{len(lost)} measured units were left out, as they have no germplasm, sum up plots, or are plants whose "
            f"plot cannot be told: {quoted(lost)}.",
        )
    if bare := [name for db_id, name in measured.items() if db_id not in sent]:
        yield Notice(
            "no_layout",
            f"{len(bare)} units came only with their observations, such as {quoted(bare)}. Their replicate, block and "
            "place are unknown, and a plant counts as a plot unless it is named after one. Add /observationunits.",
        )
    if parts := [name for db_id, name in measured.items() if db_id in plot_of and plot_of[db_id].db_id != db_id]:
        yield Notice(
            "plants_averaged",
            f"{len(parts)} plants or other parts of plots were measured, such as {quoted(parts)}. Their mean is the "
            "plot's value, where the plot has none of its own.",
        )
