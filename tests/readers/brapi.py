"""BrAPI replies, as servers write them."""

import json
from math import ceil

from tests.readers.formats import numbers


def reply(objects, page=0, total=None, **result):
    pagination = {"currentPage": page, "pageSize": len(objects), "totalCount": total or len(objects)}
    return {"metadata": {"pagination": pagination, "status": []}, "result": {"data": objects, **result}}


def paged(objects, size):
    return [reply(objects[k * size :][:size], k, len(objects)) for k in range(ceil(len(objects) / size))]


def files(*replies):
    return [(f"page{k}.json", json.dumps(each).encode()) for k, each in enumerate(replies)]


def germplasm(name, **more):
    return {"germplasmDbId": f"g-{name}", "germplasmName": name, **more}


def observation(variable, value, time=None, **more):
    named = {"observationVariableDbId": f"v-{variable}", "observationVariableName": variable}
    return {"observationDbId": f"{variable}{value}{time}", **named, "value": value, "observationTimeStamp": time} | more


def unit(name, line, *observations, level="plot", study="North", x=None, y=None, above=(), **more):
    position = {
        "observationLevel": {"levelName": level, "levelCode": name},
        "observationLevelRelationships": [{"levelName": key, "levelCode": code} for key, code in dict(above).items()],
        "positionCoordinateX": x,
        "positionCoordinateXType": "GRID_COL",
        "positionCoordinateY": y,
        "positionCoordinateYType": "GRID_ROW",
    }
    return {
        "observationUnitDbId": f"{study}-{name}",
        "observationUnitName": name,
        "studyDbId": f"s-{study}",
        "studyName": study,
        "observationUnitPosition": position,
        "observations": list(observations),
        **germplasm(line),
        **more,
    }


def flattened(units):
    """What /observations says of the same units."""
    kept = ("observationUnitDbId", "observationUnitName", "studyDbId", "germplasmDbId", "germplasmName")
    return [each | {key: unit[key] for key in kept} for unit in units for each in unit["observations"]]


def matrix(variants, call_sets, rows, **result):
    depths = {"dataMatrixAbbreviation": "DP", "dataMatrix": [["7"] * len(call_sets)] * len(variants)}
    matrices = [depths, {"dataMatrixAbbreviation": "GT", "dataMatrix": rows}]
    ids = {"variantDbIds": variants, "callSetDbIds": call_sets, "variantSetDbIds": ["set"]}
    return {"metadata": {}, "result": {**ids, "dataMatrices": matrices, **result}}


def call_sets(names):
    return reply([{"callSetDbId": f"c{i}", "callSetName": name} for i, name in enumerate(names)])


def genotype_replies(s):
    """A population's matrix in pages of 9 variants by 10 call sets, which lead through samples to the germplasm."""
    calls = s.spelled(numbers("0/0", "1|0", "1/1", ".")).T
    variants, columns = [f"v{j}" for j in range(len(s.markers))], [f"c{i}" for i in range(len(s.ids))]
    tiles = [
        matrix(variants[j : j + 9], columns[i : i + 10], calls[j : j + 9, i : i + 10].tolist())
        for j in range(0, len(variants), 9)
        for i in range(0, len(columns), 10)
    ]
    described = [
        {"variantDbId": variants[j], "variantNames": [name], "referenceName": s.chromosomes[j]}
        | {"start": s.positions[j] - 1, "end": s.positions[j], "referenceBases": s.ref[j], "alternateBases": [s.alt[j]]}
        for j, name in enumerate(s.markers)
    ]
    runs = [{"callSetDbId": each, "callSetName": f"run {each}", "sampleDbId": f"s{each}"} for each in columns]
    samples = [{"sampleDbId": f"sc{i}", "germplasmDbId": f"g-{name}"} for i, name in enumerate(s.ids)]
    return [*tiles, reply(described[::-1]), *paged(runs[::-1], 15), reply(samples), reply([*map(germplasm, s.ids)])]
