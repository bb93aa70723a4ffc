"""Runs analyses in this process, step by step as workers do, for tests that need hundreds of jobs."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp

import polars as pl
import pytest

from kinfold.core.base.errors import InputError
from kinfold.core.base.shares import Share
from kinfold.core.base.workspace import Workspace, content_key
from kinfold.worker.analysis import Context, Input, Shards
from kinfold.worker.datasets.run import DATASET, DatasetSpec
from kinfold.worker.jobs.registry import ANALYSES
from kinfold.worker.views.tables import table_path

READ = {}
"""The datasets of earlier tests, by content. Reading one takes longer than most jobs on it."""


class MemoryCache(dict):
    put = dict.__setitem__


@dataclass(frozen=True)
class Done:
    id: str
    tables: dict
    warnings: dict
    shards: int
    passed: bool | None

    def __getitem__(self, name):
        return self.tables[name]

    def column(self, table, name, by="id"):
        """In the order of `by`, so that results can be compared whatever the order of their inputs."""
        return self[table].sort(by)[name].to_numpy()

    @property
    def variances(self):
        return dict(self["variance_components"].select("component", "estimate").iter_rows())


@dataclass
class Bench:
    root: Path
    shard_operations: float = 4e11
    workspace: Workspace = field(default_factory=Workspace)
    inputs: dict = field(default_factory=dict)
    costs: list = field(default_factory=list)

    def upload(self, kind, *tables, **options):
        """The id of a dataset whose files are these data frames."""
        texts = [table.fill_nan(None).write_csv() for table in tables]
        if (key := content_key(kind, repr(options), *texts)) not in READ:
            paths = [self._folder() / f"{kind}-{k}.csv" for k in range(len(tables))]
            for text, path in zip(texts, paths, strict=True):
                path.write_text(text)
            name = self.read(kind, paths, **options)
            READ[key] = self.inputs[name], self.root / name
        dataset, folder = READ[key]
        if not (self.root / dataset.id).exists():
            (self.root / dataset.id).symlink_to(folder)
        self.inputs[dataset.id] = dataset
        return dataset.id

    def read(self, kind, paths, **options):
        return self._run(DATASET, DatasetSpec(kind=kind, options=options), kind, paths).id

    def run(self, type, data=None, **fields):
        analysis = ANALYSES[type]
        spec = analysis.spec.model_validate({"type": type} | ({} if data is None else {"data": data}) | fields)
        # A worker gets the spec as it was stored, with every default filled in.
        done = self._run(analysis, analysis.spec.model_validate_json(spec.model_dump_json()), type, [])
        for row in done["summary"].to_dicts():
            analysis.summary.model_validate(row)
        return done

    def refusal(self, type, data, **fields):
        with pytest.raises(InputError) as raised:
            self.run(type, data, **fields)
        return f"{raised.value.code}: {raised.value.message}"

    def _folder(self):
        return Path(mkdtemp(dir=self.root))

    def _context(self, prepared, uploads=()):
        folder = self._folder()
        return Context(
            self.inputs,
            self.root.joinpath,
            self.workspace,
            folder,
            prepared or folder,
            uploads,
            shard_operations=self.shard_operations,
            reserve=self.costs.append,
        )

    def _run(self, analysis, spec, type, uploads):
        self.costs = [analysis.assess(spec, self.inputs)]
        context, count = self._context(None, uploads), 0
        if isinstance(result := analysis.run(spec, context), Shards):
            count = result.count
            # The workers that take the shards may have other settings, and end in any order.
            elsewhere = {k: replace(self._context(context.output), shard_operations=1e30) for k in range(count)[::-1]}
            parts = [analysis.sharding.shard(spec, each, Share(k, count)) for k, each in elsewhere.items()][::-1]
            context = self._context(context.output)
            result = analysis.sharding.combine(spec, context, parts)
        tables = {name: table.with_columns(pl.col(pl.Float64).fill_nan(None)) for name, table in result.tables.items()}
        (context.output / "tables").mkdir(exist_ok=True)
        for name, table in tables.items():
            table.write_parquet(table_path(context.output, name))
        summary = result.description.model_dump() if result.description else tables["summary"].to_dicts()
        name = context.output.name
        self.inputs[name] = Input(name, type, spec.model_dump(mode="json"), summary)
        return Done(name, tables, {notice.code: notice.message for notice in result.notices}, count, result.passed)


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
