"""Observations: one value for each unit, variable and occasion."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from math import isfinite
from statistics import mode
from typing import NamedTuple

import polars as pl

from kinfold.core.base.errors import InputError, quoted
from kinfold.core.data.phenotypes import NEGATIVE_CODES
from kinfold.core.readers.brapi.replies import Object, child, text
from kinfold.core.readers.brapi.units import Unit, unit_id
from kinfold.core.readers.decimals import with_decimal_points
from kinfold.core.readers.files import Source
from kinfold.core.readers.options import Options
from kinfold.core.readers.sheets import MISSING_WORDS, Sheet
from kinfold.core.readers.tables import Table


class Occasion(NamedTuple):
    """Tells the records of one plot apart. Only a variable that is followed over time has a `date`."""

    year: str = ""
    season: str = ""
    date: str = ""
    repeat: int = 1


@dataclass(frozen=True, slots=True)
class Observation:
    unit: Unit
    variable: str
    value: str
    time: str
    occasion: Occasion


def variable_id(holder: Object) -> str:
    return text(holder, "observationVariableDbId", "observationVariableName")


def read_observations(
    objects: Sequence[Object], units: Mapping[str, Unit], variables: Mapping[str, str], source: Source, options: Options
) -> list[Observation]:
    """Those with a value, each once: pages can overlap, and a unit can bring what /observations brings again."""
    absent = {*MISSING_WORDS, *options.missing}
    absent_numbers = {_number(code) for code in options.missing} - {None}
    by_variable: dict[str, dict[tuple[str, ...], Observation]] = defaultdict(dict)
    for each in objects:
        unit = units[unit_id(each)]
        value = text(each, "value")
        if value in absent or (absent_numbers and _number(value) in absent_numbers):
            continue
        if not (variable := variables[variable_id(each)]):
            raise InputError("missing_trait", f"An observation of unit {quoted([unit.name])} names no variable.")
        observation = Observation(unit, variable, value, text(each, "observationTimeStamp"), _season(each))
        identity = text(each, "observationDbId") or observation.time + observation.occasion.year
        by_variable[variable].setdefault((identity, unit.db_id, value), observation)
    return [each for found in by_variable.values() for each in _with_points(list(found.values()), source, options)]


def _season(holder: Object) -> Occasion:
    season = child(holder, "season")
    year = text(season, "year")
    name = text(season, "seasonName", "season")
    return Occasion(year, "" if name == year else name)


def _with_points(observations: list[Observation], source: Source, options: Options) -> list[Observation]:
    """A value is text as someone typed it, so one variable's may have decimal commas."""
    if options.decimal != "," and not any("," in each.value for each in observations):
        return observations
    name = observations[0].variable
    cells = pl.DataFrame({name: [each.value for each in observations]})
    table = Table(Sheet(source, "\t"), cells, pl.int_range(1, len(cells) + 1, eager=True))
    table = with_decimal_points(table, [name], options.decimal)
    return [replace(each, value=value) for each, value in zip(observations, table.cells[name], strict=True)]


def settled(observations: Sequence[Observation], options: Options) -> list[Observation]:
    """With an occasion of its own for each value of a unit and variable."""
    dated = _followed_over_time(observations) if options.repeats in ("error", "keep") else set()
    groups = defaultdict(list)
    for each in observations:
        date = each.time[:10] if (each.variable, each.unit.design["study"]) in dated else ""
        groups[each.unit.db_id, each.variable, each.occasion._replace(date=date)].append(each)
    return [
        replace(group[0], value=value, occasion=occasion._replace(repeat=repeat))
        for (_, _, occasion), group in groups.items()
        for repeat, value in enumerate(_values(group, options), 1)
    ]


def _followed_over_time(observations: Iterable[Observation]) -> set[tuple[str, str]]:
    """Each variable and study in which most units have several days. A few second values may be corrections."""
    days: dict[tuple[str, str], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for each in observations:
        days[each.variable, each.unit.design["study"]][each.unit.db_id].add(each.time[:10])
    several = {key: sum(len(each - {""}) > 1 for each in by_unit.values()) for key, by_unit in days.items()}
    return {key for key, by_unit in days.items() if 2 * several[key] > len(by_unit)}


def _values(group: Sequence[Observation], options: Options) -> list[str]:
    values = [each.value for each in group]
    if options.repeats == "keep" or len(values) == 1:
        return values
    if len({value if _number(value) is None else _number(value) for value in values}) == 1:
        return values[:1]
    if options.repeats == "mean":
        return [mean_of(values, options)]
    found = (
        f"Unit {quoted([group[0].unit.name])} has several values of {quoted([group[0].variable])}: {quoted(values)}."
    )
    if options.repeats == "error":
        advice = "Set `repeats` to mean, to first or last by their time stamps, or to keep for a record each."
        raise InputError("repeated_observations", f"{found} {advice}")
    moments = [moment for each in group if (moment := _moment(each.time))]
    if len(moments) == len(group):
        wanted = min(moments) if options.repeats == "first" else max(moments)
        if len(chosen := {value for value, moment in zip(values, moments, strict=True) if moment == wanted}) == 1:
            return list(chosen)
    advice = f"Their time stamps do not tell which is the {options.repeats}. Set `repeats` to mean or keep."
    raise InputError("repeated_observations", f"{found} {advice}")


def _moment(time: str) -> datetime | None:
    with suppress(ValueError):
        moment = datetime.fromisoformat(time)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


def _number(value: str) -> float | None:
    with suppress(ValueError):
        return float(value) if isfinite(float(value)) and "_" not in value else None
    return None


def mean_of(values: Sequence[str], options: Options) -> str:
    """A word or a code among numbers must not vanish in a mean. It stands for all, and is then listed as suspect."""
    numbers = {value: number for value in values if (number := _number(value)) is not None}
    if len(values) == 1 or not numbers:
        return mode(sorted(values))
    codes = set(NEGATIVE_CODES) - {_number(value) for value in options.not_missing}
    if odd := [value for value in values if value not in numbers or numbers[value] in codes]:
        return odd[0]
    return f"{sum(numbers[value] / len(values) for value in values):.12g}"
