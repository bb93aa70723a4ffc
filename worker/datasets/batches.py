"""The sources of combined genotypes, and which of them each individual came from."""

import polars as pl

from kinfold.core.data import stored
from kinfold.core.readers.genotypes.calls import Calls
from kinfold.core.readers.genotypes.combined import combine_calls
from kinfold.worker.datasets.task import Task


def combined_calls(task: Task) -> tuple[Calls, list[pl.DataFrame]]:
    """The calls, and what was left out of them."""
    calls, extra = combine_calls([stored.open_genotypes(folder) for folder in task.sources])
    return calls, [pl.read_parquet(task.sources[0] / "tables/excluded.parquet", glob=False), extra]


def batch_numbers(task: Task) -> pl.Series:
    """The upload, counted from 1, of each individual of the sources. A source may itself hold several."""
    numbers = pl.Series("batch", [], pl.Int64)
    for folder in task.sources:
        individuals = pl.read_parquet(folder / "tables/individuals.parquet", glob=False)
        own = individuals.get_column("batch", default=pl.ones(len(individuals), pl.Int64, eager=True))
        numbers.append(own + (numbers.max() or 0))
    return numbers
