"""The contract between a job type and the machinery that queues, shards and stores it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from typing import Any, Generic, TypeVar

import polars as pl

from kinfold.core.base.errors import Notice
from kinfold.core.base.shares import Share
from kinfold.core.base.workspace import Workspace
from kinfold.worker.specs.base import DatasetKind, Schema, Spec
from kinfold.worker.views.findings import Report
from kinfold.worker.views.plots.plot import Plot

SpecT = TypeVar("SpecT", bound=Spec)
Tables = Mapping[str, pl.DataFrame]


@dataclass(frozen=True)
class Input:
    """A finished dataset or job, as far as it is known without opening its files.

    `type` is the dataset's kind or the job's type. `summary` is an object for a dataset, and rows for a job.
    """

    id: str
    type: str
    spec: Mapping[str, Any]
    summary: Any


Inputs = Mapping[str, Input]
"""By id: what a spec refers to, and the datasets that a stored model among those keeps."""


@dataclass(frozen=True)
class Cost:
    """What a job will need, estimated before it runs.

    `memory` is the peak bytes of one step, mapped files apart. `operations` counts floating-point operations to within
    a factor of a few, and tells small jobs from long ones. `advice` says how to make the job smaller.
    """

    memory: float = 0
    operations: float = 0
    fits: int = 0
    rows: int = 0
    advice: str = ""

    def __add__(self, other: "Cost") -> "Cost":
        """With the later advice, if it has any."""
        return Cost(
            self.memory + other.memory,
            self.operations + other.operations,
            self.fits + other.fits,
            self.rows + other.rows,
            other.advice or self.advice,
        )


@dataclass(frozen=True)
class Context:
    """What one step of a job works with.

    `folder` gives the files of an input: what its last step wrote to `output`, and `tables/<name>.parquet`.
    `output` is empty, and is kept if the step succeeds. `prepared` is the `output` of `run`, for shards and `combine`.
    `uploads` are the files of a dataset, in the order sent; the last part of each path is the name that the user gave.
    `shard_operations` is the number of floating-point operations that one shard should hold.
    `reserve` is told the cost once the data show it, before the costly work. It may refuse, or start the step anew.
    The workspace's progress is that of the whole job in `run`, and from 0 to 1 within a shard and within `combine`.
    """

    inputs: Inputs
    folder: Callable[[str], Path]
    workspace: Workspace
    output: Path
    prepared: Path
    uploads: Sequence[Path] = ()
    shard_operations: float = 4e11
    reserve: Callable[[Cost], None] = lambda cost: None

    def shard_count(self, operations: float, most: int, least: float) -> int:
        """Work of under `least` shards is left whole. An even number lets two processes finish together."""
        shards = operations / self.shard_operations
        return 1 if shards < least else max(1, min(2 * ceil(shards / 2), most))


@dataclass(frozen=True)
class NewDataset:
    """Files in `output` that become a dataset, as though they had been uploaded."""

    kind: DatasetKind
    name: str
    files: Sequence[Path]
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    """The outcome of a job. NaN and infinite numbers in `tables` are stored as null.

    A job's tables include `summary` and `excluded`; a dataset gives its summary as `description`.
    `keeps` lists the ids of the datasets that a stored model needs, which cannot be deleted while the job exists.
    """

    tables: Tables
    notices: Sequence[Notice] = ()
    description: Schema | None = None
    passed: bool | None = None
    keeps: Sequence[str] = ()
    datasets: Sequence[NewDataset] = ()


@dataclass(frozen=True)
class Shards:
    """The job is long: run `count` shards, which any worker can take. `done` is the share of the work behind us."""

    count: int
    done: float = 0.0


@dataclass(frozen=True)
class Sharding(Generic[SpecT]):
    """How the rest of a long job is done. `combine` gets the shards' tables in the order of their indices.

    A shard must divide the work by its `Share` alone, since its worker may have other settings than the first step's.
    """

    shard: Callable[[SpecT, Context, Share], Tables]
    combine: Callable[[SpecT, Context, Sequence[Tables]], Result]


@dataclass(frozen=True)
class Analysis(Generic[SpecT]):
    """A job type. Any of its functions may raise `InputError`, and any may be called twice.

    `summary` describes a row of the `summary` table. `assess` opens no file: it checks the spec against the summaries
    of its inputs, at submission if they are ready and otherwise before `run`. Its cost is the least that they prove.
    """

    spec: type[SpecT]
    summary: type[Schema]
    assess: Callable[[SpecT, Inputs], Cost]
    run: Callable[[SpecT, Context], Result | Shards]
    plots: Sequence[Plot]
    report: Report | None = None
    sharding: Sharding[SpecT] | None = None
