"""The sources of combined genotypes, and which of them each individual came from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from kinfold.core.data import stored
from kinfold.core.data.genotypes import Genotypes
from kinfold.core.data.matching import Claims, is_numbered
from kinfold.core.readers.genotypes.calls import Calls
from kinfold.core.readers.genotypes.combined import Batch, combine_calls
from kinfold.worker.datasets.task import Task


def combined_calls(task: Task) -> tuple[Calls, list[pl.DataFrame]]:
    """The calls, and what was left out of them."""
    batches = []
    for number, (folder, summary) in enumerate(zip(task.sources, task.source_summaries, strict=True), 1):
        genotypes = stored.open_genotypes(folder)
        batches.append(Batch(genotypes, f"source number {number}", has_invented_names(genotypes, summary)))
    calls, extra = combine_calls(batches, Claims(task.options.flip, task.options.trust_markers))
    return calls, [pl.read_parquet(task.sources[0] / "tables/excluded.parquet", glob=False), extra]


def has_invented_names(genotypes: Genotypes, summary: Mapping[str, Any]) -> bool:
    """A dataset whose summary does not say is told by its format, and by numbered markers that lie nowhere."""
    if summary.get("invented_names") is not None:
        return bool(summary["invented_names"])
    markers = genotypes.markers
    unmapped = markers["chromosome"].is_null().all() and markers["position"].is_null().all()
    return summary["format"] in ("blupf90", "combined") and unmapped and is_numbered(markers)


def batch_numbers(task: Task) -> pl.Series:
    """The upload, counted from 1, of each individual of the sources. A source may itself hold several."""
    parts, earlier = [], 0
    for folder in task.sources:
        parts.append(batches_in(folder) + earlier)
        earlier = parts[-1].to_numpy().max()
    return pl.concat(parts)


def batches_in(folder: Path) -> pl.Series:
    """For each individual of stored genotypes. Only combined ones have more than one."""
    individuals = pl.read_parquet(folder / "tables/individuals.parquet", glob=False)
    return individuals.get_column("batch", default=pl.ones(len(individuals), pl.Int64, eager=True))
