"""Observation units: where each lies in its trial, and which plot a plant belongs to."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from kinfold.core.errors import InputError, quoted
from kinfold.core.readers.brapi.germplasm import Germplasm
from kinfold.core.readers.brapi.replies import Object, child, children, text
from kinfold.core.readers.names import folded

DESIGN = ("study", "trial", "location", "replicate", "block", "sub_block", "row", "column", "plot", "entry_type")

_PARTS = ("subplot", "plant", "pot", "sample", "tissuesample", "leaf")
_GROUPS = ("study", "field", "entry", "rep", "replicate", "block", "subblock", "means", "summary")
_AXES = {"row": ("GRID_ROW", "MEASURED_ROW", "PLANTED_ROW"), "column": ("GRID_COL", "MEASURED_COL")}
_BREEDBASE_PART = re.compile(r"(.+?)(_subplot_\d+)?(_plant_\d+.*)?")


@dataclass(frozen=True)
class Unit:
    """`design` has a value for each column that describes a record. `codes` are its own and those above, by level."""

    db_id: str
    name: str
    level: str
    individual: str
    design: Mapping[str, str]
    treatments: Mapping[str, str]
    codes: Mapping[str, str]
    parent: str

    @property
    def place(self) -> tuple[str, ...]:
        """Plots may be numbered anew in each replicate or block."""
        return tuple(self.design[name] for name in ("study", "replicate", "block"))


def read_units(
    objects: Sequence[Object], observations: Sequence[Object], studies: Sequence[Object], germplasm: Germplasm
) -> dict[str, Unit]:
    """By DbId. A unit that only its observations mention is known as far as they describe it."""
    about_study = _studies([*objects, *studies])
    units: dict[str, Unit] = {}
    for each in objects:
        unit = _unit(each, about_study, germplasm)
        if units.setdefault(unit.db_id, unit).individual != unit.individual:
            problem = f"The observation unit {quoted([unit.db_id])} comes twice, with different germplasm."
            raise InputError("bad_reply", f"{problem} Upload each server's replies alone, and combine with `sources`.")
    for each in observations:
        if unit_id(each) not in units:
            units[unit_id(each)] = _unit(each, about_study, germplasm)
    return units


def unit_id(holder: Object) -> str:
    if db_id := text(holder, "observationUnitDbId"):
        return db_id
    if name := text(holder, "observationUnitName"):
        return f"{text(holder, 'studyDbId')} {name}"
    raise InputError("bad_reply", "An observation or its unit has no observationUnitDbId, so its plot is unknown.")


def _studies(objects: Iterable[Object]) -> dict[str, Object]:
    """By DbId. Studies of one name are told apart by it."""
    by_id = {text(each, "studyDbId"): each for each in objects if text(each, "studyDbId") and text(each, "studyName")}
    uses = Counter(text(each, "studyName") for each in by_id.values())
    for db_id, each in by_id.items():
        name = text(each, "studyName")
        label = name if uses[name] == 1 else f"{name} ({db_id})"
        by_id[db_id] = {key: each.get(key) for key in ("trialName", "locationName")} | {"studyName": label}
    return by_id


def _unit(holder: Object, studies: Mapping[str, Object], germplasm: Germplasm) -> Unit:
    position = child(holder, "observationUnitPosition")
    own, above = child(position, "observationLevel"), children(position, "observationLevelRelationships")
    levels = {folded(text(level, "levelName")): level for level in [*above, own]}
    codes = {name: text(level, "levelCode") for name, level in levels.items()}
    study = studies.get(text(holder, "studyDbId"), {})
    name = text(holder, "observationUnitName", "observationUnitDbId")
    design = {
        "study": text(study, "studyName") or text(holder, "studyName", "studyDbId"),
        "trial": text(holder, "trialName") or text(study, "trialName"),
        "location": text(holder, "locationName") or text(study, "locationName"),
        "replicate": codes.get("rep") or codes.get("replicate", ""),
        "block": codes.get("block", ""),
        "sub_block": codes.get("subblock", ""),
        **_coordinates(position),
        "plot": name,
        "entry_type": text(position, "entryType").lower(),
    }
    treatments = {text(each, "factor"): text(each, "modality") for each in children(holder, "treatments")}
    parent = text(levels.get("plot", {}), "observationUnitDbId")
    is_blank = text(holder, "germplasmName") == "BLANK"
    return Unit(
        db_id=unit_id(holder),
        name=name,
        level=folded(text(own, "levelName")),
        individual="" if is_blank else germplasm.id_of(holder) or text(holder, "crossName"),
        design=design,
        # Breedbase says so where there is no treatment.
        treatments={factor: level for factor, level in treatments.items() if factor not in ("", "No ManagementFactor")},
        codes=codes,
        parent=parent or text(child(holder, "additionalInfo"), "observationUnitParent"),
    )


def _coordinates(position: Object) -> dict[str, str]:
    """Either of X and Y can be the row. Without a type, X is the column. Longitudes and latitudes are neither."""
    by_type = {
        text(position, f"positionCoordinate{axis}Type").upper() or usual: text(position, f"positionCoordinate{axis}")
        for axis, usual in (("X", "GRID_COL"), ("Y", "GRID_ROW"))
    }
    return {name: text(by_type, *types) for name, types in _AXES.items()}


class Plots:
    """Finds the record that a unit's observations go to."""

    def __init__(self, units: Mapping[str, Unit]) -> None:
        self.units = units
        plots = [unit for unit in units.values() if unit.level == "plot" or not self._is_part(unit)]
        self.studies_with_plots = {unit.design["study"] for unit in plots if unit.level == "plot"}
        self.by_key = {key: unit for unit in plots if unit.level not in _GROUPS for key in _own_keys(unit)}

    def record_of(self, unit: Unit) -> Unit | None:
        """Its plot, or itself. None if it holds no germplasm, or sums up plots that are there themselves."""
        if unit.level in _GROUPS and unit.design["study"] in self.studies_with_plots:
            return None
        plot = self._plot_of(unit) if self._is_part(unit) else unit
        # A subplot with its own germplasm or treatment is an experimental unit, as in a split plot.
        own_treatment = unit.treatments and unit.treatments != plot.treatments
        if plot is not unit and (own_treatment or unit.individual not in ("", plot.individual)):
            plot = self.by_key.setdefault((plot.db_id, unit.individual, *sorted(unit.treatments.values())), unit)
        return plot if plot.individual else None

    def _is_part(self, unit: Unit) -> bool:
        return unit.level in _PARTS or (not unit.level and _plot_name(unit) != unit.name)

    def _plot_of(self, unit: Unit) -> Unit:
        """Where the plot itself was not sent, its first part stands for it. A tree may have no plot at all."""
        # A sample lies in a plant, that in a subplot, and that in a plot.
        for _ in range(3):
            if self._is_part(unit) and unit.parent in self.units:
                unit = self.units[unit.parent]
        if not self._is_part(unit):
            return unit
        keys = _plot_keys(unit)
        plot = next((self.by_key[key] for key in keys if key in self.by_key), None) or _as_plot(unit)
        self.by_key |= {key: plot for key in keys if key not in self.by_key}
        return plot


def _plot_name(unit: Unit) -> str:
    """Breedbase names a plant after its plot, which is all that an observation shows of its level."""
    match = _BREEDBASE_PART.fullmatch(unit.name)
    return match[1] if match else unit.name


def _own_keys(plot: Unit) -> list[tuple[str, ...]]:
    study, code = plot.design["study"], plot.codes.get("plot", "")
    by_code = [("code", *plot.place, code), ("code", study, "", "", code)] if code else []
    return [("name", study, plot.name), *by_code]


def _plot_keys(part: Unit) -> list[tuple[str, ...]]:
    keys: list[tuple[str, ...]] = [("id", part.parent)] if part.parent else []
    if code := part.codes.get("plot"):
        keys.append(("code", *part.place, code))
    if _plot_name(part) != part.name:
        keys.append(("name", part.design["study"], _plot_name(part)))
    return keys


def _as_plot(part: Unit) -> Unit:
    if not _plot_keys(part):
        return part
    name = _plot_name(part) if _plot_name(part) != part.name else part.codes.get("plot") or part.parent
    return replace(part, db_id=f"plot of {part.db_id}", name=name, level="plot", design={**part.design, "plot": name})
