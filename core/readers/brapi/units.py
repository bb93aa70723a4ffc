"""Observation units: where each lies in its trial."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from kinfold.core.base.errors import InputError, quoted
from kinfold.core.readers.brapi.germplasm import Germplasm
from kinfold.core.readers.brapi.replies import Object, child, children, text
from kinfold.core.readers.names import folded

DESIGN = ("study", "trial", "location", "replicate", "block", "sub_block", "row", "column", "plot", "entry_type")

_AXES = {"row": ("GRID_ROW", "MEASURED_ROW", "PLANTED_ROW"), "column": ("GRID_COL", "MEASURED_COL")}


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
    own = child(position, "observationLevel")
    above = children(position, "observationLevelRelationships")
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
