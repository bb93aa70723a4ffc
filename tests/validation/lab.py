"""Runs jobs in this process, step by step as workers do, on simulated data."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp

import polars as pl
import pytest
from pydantic import ValidationError

from kinfold.core.base.errors import InputError
from kinfold.core.base.shares import Share
from kinfold.core.base.workspace import Workspace
from kinfold.core.simulation.simulate import write_files
from kinfold.worker.analysis import Context, Input, Shards
from kinfold.worker.jobs.registry import ANALYSES
from kinfold.worker.runtime.results import write_tables
from tests.readers.uploading import Uploader


@dataclass(frozen=True)
class Job:
    id: str
    tables: dict
    warnings: dict
    passed: bool | None
    shards: int

    def __getitem__(self, name):
        return self.tables[name]

    def metric(self, metric, column="estimate", **which):
        return self["metrics"].filter(metric=metric, **which)[column].item()


@dataclass(frozen=True)
class Lab:
    root: Path
    inputs: dict = field(default_factory=dict)

    def upload(self, kind, *files, **options):
        files = [file.write_csv() if isinstance(file, pl.DataFrame) else file for file in files]
        dataset = Uploader(self.root)(kind, *files, **options)
        write_tables(dataset.result.tables, dataset.folder)
        self.inputs[dataset.folder.name] = Input(dataset.folder.name, kind, {}, dataset.summary.model_dump())
        return dataset.folder.name

    def data(self, simulation):
        files = write_files(simulation, self.folder())
        return {kind: self.upload(kind, *files[kind]) for kind in ("genotypes", "phenotypes")}

    def folder(self):
        return Path(mkdtemp(dir=self.root))

    def run(self, type_, *, workspace=None, shard_operations=1e30, **fields):
        analysis, output = ANALYSES[type_], self.folder()
        given = analysis.spec.model_validate({"type": type_, **fields})
        spec = analysis.spec.model_validate_json(given.model_dump_json())
        analysis.assess(spec, self.inputs)
        workspace = workspace or Workspace()
        context = Context(self.inputs, self.root.joinpath, workspace, output, output, (), shard_operations)
        result, shards = analysis.run(spec, context), 1
        if isinstance(result, Shards):
            # The workers that take the shards may have other settings.
            shards, context = result.count, replace(context, output=self.folder(), shard_operations=1e30)
            parts = [analysis.sharding.shard(spec, context, Share(k, shards)) for k in reversed(range(shards))]
            result = analysis.sharding.combine(spec, context, parts[::-1])
        tables = {name: table.fill_nan(None) for name, table in result.tables.items()}
        write_tables(tables, output)
        summary = json.loads(tables["summary"].write_json())
        for row in summary:
            analysis.summary.model_validate(row)
        self.inputs[output.name] = Input(output.name, type_, spec.model_dump(mode="json"), summary)
        return Job(output.name, tables, {each.code: each.message for each in result.notices}, result.passed, shards)

    def refusal(self, type_, **fields):
        with pytest.raises((InputError, ValidationError)) as raised:
            self.run(type_, **fields)
        return str(raised.value)
