"""What finding loci adds to a scan's time, and how often a credible set holds the causal marker. Prints Markdown rows.

KINFOLD_SHARED_DIR=... python -m benchmarks.loci time | coverage [--scans default ols] [--traits 100]

The scans run in this process, so that the processor time of the search can be told from the rest.
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import polars as pl
from bed_reader import open_bed

from benchmarks.data import Population, Setting
from benchmarks.measuring import Row
from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.scan import findings, genome
from tests.harness.bench import Bench

QTL = 10
LARGE, POLYGENIC = 0.5, 0.1
"""The shares of a trait's variance that the large QTL have between them, and all the markers."""
SEARCH = [
    (findings, "credible_sets"),
    (findings, "without_echoes"),
    (findings, "locus_tables"),
    (genome, "credible_sets"),
]
SCANS: dict[str, dict[str, Any]] = {
    "the default model": {},
    "`multi_locus`": {"multi_locus": True},
    "`per_marker`": {"variance": "per_marker"},
    "`leave_one_chromosome_out`": {"leave_one_chromosome_out": True},
    "`saddlepoint`": {"test": "saddlepoint"},
    "`ols`": {"model": {"method": "ols"}},
}


def simulated(dosages: Floats, traits: int) -> tuple[dict[str, Floats], dict[str, Ints]]:
    """Traits with ten QTL of equal variance among the markers (individuals, markers), and which markers those are."""
    rng = np.random.default_rng(1)
    frequency = np.nanmean(dosages, axis=0) / 2
    W = np.nan_to_num(dosages - 2 * frequency)
    common = np.flatnonzero(np.minimum(frequency, 1 - frequency) >= 0.1)
    causal = {f"t{k}": rng.choice(common, QTL, replace=False) for k in range(traits)}
    values = {}
    for trait, own in causal.items():
        large = W[:, own] / W[:, own].std(axis=0) @ rng.choice([-1, 1], QTL) * np.sqrt(LARGE / QTL)
        small = W @ rng.normal(size=W.shape[1]).astype(W.dtype)
        noise = rng.normal(size=len(W)) * np.sqrt(1 - LARGE - POLYGENIC)
        values[trait] = large + small / small.std() * np.sqrt(POLYGENIC) + noise
    return values, causal


def uploaded(bench: Bench, population: Population, traits: int) -> tuple[dict[str, str], pl.DataFrame]:
    """The data, and each `trait`'s causal `marker`s."""
    with open_bed(population.genotypes[0]) as bed:
        values, causal = simulated(bed.read(), traits)
        records = pl.DataFrame({"id": bed.iid} | values)
        truth = pl.DataFrame([{"trait": trait, "marker": bed.sid[j]} for trait, own in causal.items() for j in own])
    genotypes = bench.read("genotypes", population.genotypes)
    return {"genotypes": genotypes, "phenotypes": bench.upload("phenotypes", records)}, truth


def timing(setting: Setting, bench: Bench, scans: list[str]) -> Iterator[Row]:
    spent: list[float] = []

    def timed(step: Callable[..., Any]) -> Callable[..., Any]:
        def run(*given: Any) -> Any:
            start = time.process_time()
            result = step(*given)
            spent.append(time.process_time() - start)
            return result

        return run

    data, _ = uploaded(bench, setting.population(), 1)
    with ExitStack() as stack:
        for module, name in SEARCH:
            stack.enter_context(patch.object(module, name, timed(getattr(module, name))))
        for name in scans:
            spent.clear()
            start = time.process_time()
            summary = bench.run("gwas", data, traits=["t0"], **SCANS[name])["summary"].row(0, named=True)
            rest = time.process_time() - start - sum(spent)
            measured = f"{sum(spent):.2f} s on {rest:.1f} s, **{sum(spent) / rest:.1%}**"
            found = f"{summary['loci']} loci from {summary['significant']:,} significant markers"
            yield Row(f"Loci of 5,000 by 50,000, {name}", measured, found)


def coverage(setting: Setting, bench: Bench, scans: list[str], traits: int) -> Iterator[str]:
    """A false locus counts as a set that misses."""
    data, truth = uploaded(bench, Population(setting.shared / "data/mice/mice"), traits)
    for name in scans:
        members = bench.run("gwas", data, traits=truth["trait"].unique().sort().to_list(), **SCANS[name])[
            "locus_markers"
        ]
        members = members.join(truth.with_columns(causal=True), ["trait", "marker"], "left")
        sets = members.group_by("trait", "locus").agg(held=pl.col("causal").any(), size=pl.len())
        held, size = sets.select(pl.mean("held"), pl.mean("size")).row(0)
        found = members.filter("causal").n_unique(["trait", "marker"]) / len(truth)
        yield f"| {name} | {len(sets):,} | {held:.1%} | {size:.1f} | {found:.0%} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loci", description=__doc__)
    parser.add_argument("what", choices=["time", "coverage"])
    parser.add_argument("--scans", nargs="+", default=[""], help="parts of their names; by default all")
    parser.add_argument("--traits", type=int, default=100, help="how many to simulate for the coverage")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "kinfold-benchmarks")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    setting = Setting(arguments.folder, 1)
    scans = [name for name in SCANS if any(part in name for part in arguments.scans)]
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), shard_operations=1e30)
        timed = arguments.what == "time"
        for row in timing(setting, bench, scans) if timed else coverage(setting, bench, scans, arguments.traits):
            print(row, flush=True)


if __name__ == "__main__":
    main()
