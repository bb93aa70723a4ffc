"""Runs the analysis that reads a dataset on files, as a worker does."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

import pytest

from kinfold.core.base.errors import InputError
from kinfold.core.base.workspace import Workspace
from kinfold.core.data import stored
from kinfold.core.data.genotypes import as_floats
from kinfold.worker.analysis import Context, Input, Result
from kinfold.worker.datasets.run import DATASET, DatasetSpec


@dataclass(frozen=True)
class Dataset:
    kind: str
    folder: Path
    result: Result

    @property
    def data(self):
        return getattr(stored, f"open_{self.kind}")(self.folder)

    @property
    def summary(self):
        return self.result.description

    @property
    def warnings(self):
        return {notice.code: notice.message for notice in self.result.notices}

    @property
    def excluded(self):
        return dict(self.result.tables["excluded"].select("name", "reason").iter_rows())

    @property
    def dosages(self):
        """A list for each individual, with None for a missing call."""
        return [[None if x != x else x for x in row] for row in as_floats(self.data.calls).T.tolist()]

    def marker_column(self, name):
        return self.data.markers[name].to_list()


def _inputs(datasets):
    return {d.folder.name: Input(d.folder.name, d.kind, {}, d.summary.model_dump()) for d in datasets}


@dataclass(frozen=True)
class Uploader:
    root: Path

    def __call__(self, kind, *files, **options):
        """A file is a path, its content, or a pair of its name and its content."""
        return self._run(DatasetSpec(kind=kind, options=options), [self._saved(file) for file in files])

    def combine(self, *datasets, **options):
        sources = [dataset.folder.name for dataset in datasets]
        return self._run(DatasetSpec(kind=datasets[0].kind, options=options, sources=sources), [], datasets)

    def refusal(self, kind, *files, **options):
        with pytest.raises(InputError) as raised:
            self(kind, *files, **options)
        return f"{raised.value.code}: {raised.value.message}"

    def job(self, analysis, spec, **datasets):
        data = {name: dataset.folder.name for name, dataset in datasets.items()}
        inputs = _inputs(datasets.values())
        output, parsed = Path(mkdtemp(dir=self.root)), analysis.spec.model_validate(spec | {"data": data})
        analysis.assess(parsed, inputs)
        return analysis.run(parsed, Context(inputs, self.root.joinpath, Workspace(), output, output))

    def _saved(self, file):
        if isinstance(file, Path):
            return file
        name, content = file if isinstance(file, tuple) else ("data.txt", file)
        path = Path(mkdtemp(dir=self.root)) / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def _run(self, spec, uploads, sources=()):
        output = Path(mkdtemp(dir=self.root))
        result = DATASET.run(spec, Context(_inputs(sources), self.root.joinpath, Workspace(), output, output, uploads))
        (output / "tables").mkdir()
        for name, table in result.tables.items():
            table.write_parquet(output / f"tables/{name}.parquet")
        return Dataset(spec.kind, output, result)
