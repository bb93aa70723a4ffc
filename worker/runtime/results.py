"""A result as it is stored: tables as Parquet files, and the rest as JSON."""

import hashlib
import json
import platform
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl
import polars.selectors as cs

from kinfold.core.base.errors import Notice
from kinfold.store.tables import Resource
from kinfold.worker.analysis import Result, Tables
from kinfold.worker.runtime.admission import analysis_of
from kinfold.worker.runtime.publishing import NOT_PUBLISHED
from kinfold.worker.views import plots
from kinfold.worker.views.tables import write_tables

VERSIONS = {"python": platform.python_version()} | {
    name: version(name) for name in ("kinfold", "numpy", "scipy", "polars")
}
_INCIDENTAL = ("name", "labels", "webhook", "publish", "expires_in")


def read_tables(folder: Path) -> Tables:
    return {path.stem: pl.read_parquet(path, glob=False) for path in sorted(folder.glob("tables/*.parquet"))}


def write_result(result: Result, resource: Resource, inputs: Mapping[str, Resource], folder: Path) -> dict[str, Any]:
    """Write the tables, and return what SQL keeps, which of each table is its count of cells."""
    tables = {name: _without_nan(table) for name, table in result.tables.items()}
    write_tables(tables, folder)
    summary = result.description.model_dump_json() if result.description else tables["summary"].write_json()
    notices = dict.fromkeys([*result.notices, *_inherited(result, resource, inputs)])
    return {
        "summary": json.loads(summary),
        "warnings": [asdict(notice) for notice in notices],
        "passed": None if result.passed is None else bool(result.passed),
        "tables": {name: table.height * table.width for name, table in tables.items()},
        "plots": plots.available(analysis_of(resource.collection, resource.type).plots, folder),
        "checksum": _checksum(resource, inputs),
        "provenance": {"inputs": [_origin(each) for each in inputs.values()], "versions": VERSIONS},
    }


def _inherited(result: Result, resource: Resource, inputs: Mapping[str, Resource]) -> list[Notice]:
    """The warnings of its datasets, since a script may never look at those."""
    datasets = [each for each in inputs.values() if each.collection == "datasets"]
    notices = [Notice(**warning) for dataset in datasets for warning in dataset.result["warnings"]]
    # What a combined dataset finds in the whole replaces what its sources found in the parts.
    found_again = {notice.code for notice in result.notices} if resource.collection == "datasets" else set()
    return [notice for notice in notices if notice.code not in (*found_again, NOT_PUBLISHED)]


def _without_nan(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(pl.when(cs.float().is_finite()).then(cs.float()))


def _checksum(resource: Resource, inputs: Mapping[str, Resource]) -> str:
    """Of all that decides the content: the files, the settings and the inputs, but not their ids."""
    settings = json.dumps({key: value for key, value in resource.spec.items() if key not in _INCIDENTAL})
    for each in inputs.values():
        settings = settings.replace(each.id, each.result["checksum"])
    return hashlib.sha256(" ".join([settings, *(file["sha256"] for file in resource.files)]).encode()).hexdigest()


def _origin(resource: Resource) -> dict[str, Any]:
    known = {name: resource.result[name] for name in ("checksum", "warnings")}
    return {"id": resource.id, "type": resource.type, "files": resource.files} | known
