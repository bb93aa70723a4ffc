"""The bench, for jobs on simulated data whose specs may have no `data`, and which run whole unless told otherwise."""

from dataclasses import replace

import pytest
from pydantic import ValidationError

from kinfold.core.base.errors import InputError
from kinfold.core.base.workspace import Workspace
from kinfold.core.simulation.simulate import write_files
from tests.harness.bench import Bench, Done


class Job(Done):
    def metric(self, metric, column="estimate", **which):
        return self["metrics"].filter(metric=metric, **which)[column].item()


class Lab(Bench):
    def upload(self, kind, table, **options):
        """Read anew each time. A lab outlasts a test, and a job there would see other tests' fits of its dataset."""
        table.write_csv(path := self._folder() / "data.txt")
        return self.read(kind, [path], **options)

    def data(self, simulation, kinds=("genotypes", "phenotypes")):
        files = write_files(simulation, self._folder())
        return {kind: self.read(kind, files[kind]) for kind in kinds}

    def run(self, type, *, workspace=None, shard_operations=1e30, **fields):
        own = replace(self, workspace=workspace or Workspace(), shard_operations=shard_operations)
        return Job(**vars(Bench.run(own, type, **fields)))

    def refusal(self, type, **fields):
        with pytest.raises((InputError, ValidationError)) as raised:
            self.run(type, **fields)
        return str(raised.value)
