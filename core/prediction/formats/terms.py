"""The JSON of the terms that are read from the records."""

from kinfold.core.base.array_files import Arrays, Json
from kinfold.core.data.ids import comparable
from kinfold.core.design.classes import Classes
from kinfold.core.design.fixed import RecordTerms
from kinfold.core.design.spatial import Field, Surfaces
from kinfold.core.design.splines import Axis
from kinfold.core.design.terms import Slope


def classes_to_json(classes: Classes) -> Json:
    return {"columns": classes.columns, "levels": classes.levels}


def classes_from_json(stored: Json) -> Classes:
    return Classes(tuple(stored["columns"]), tuple(map(tuple, stored["levels"])))


def record_terms_to_json(terms: RecordTerms) -> Json:
    return {
        "factors": [classes_to_json(each) for each in terms.factors],
        "covariates": [{"columns": each.columns, "power": each.power} for each in terms.covariates],
        "unlinked": terms.unlinked,
        "surfaces": terms.surfaces and _surfaces_to_json(terms.surfaces),
    }


def record_terms_from_json(stored: Json, array: Arrays) -> RecordTerms:
    return RecordTerms(
        factors=tuple(map(classes_from_json, stored["factors"])),
        covariates=tuple(Slope(tuple(each["columns"]), each["power"]) for each in stored["covariates"]),
        unlinked=tuple(comparable(stored["unlinked"])),
        surfaces=stored["surfaces"] and _surfaces(stored["surfaces"], array),
    )


def _surfaces_to_json(surfaces: Surfaces) -> Json:
    """The knots follow from each axis and the number of its `centres`, so `splines.py` is a part of the format."""
    fields = [
        {
            "label": field.label,
            "axes": [{"low": axis.low, "high": axis.high, "count": axis.count} for axis in (field.rows, field.columns)],
            "centres": {part: own.tolist() for part, own in field.centres.items()},
        }
        for field in surfaces.fields
    ]
    by = surfaces.by and classes_to_json(surfaces.by)
    return {"row": surfaces.row, "column": surfaces.column, "by": by, "fields": fields}


def _surfaces(stored: Json, array: Arrays) -> Surfaces:
    fields = []
    for each in stored["fields"]:
        rows, columns = (Axis(axis["low"], axis["high"], axis["count"]) for axis in each["axes"])
        fields.append(Field(each["label"], rows, columns, {part: array(own) for part, own in each["centres"].items()}))
    return Surfaces(stored["row"], stored["column"], stored["by"] and classes_from_json(stored["by"]), tuple(fields))
