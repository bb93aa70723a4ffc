"""Holds the memory that a job reserves against the peak that it reaches, on jobs of many kinds.

usage: python -m benchmarks.job_memory [CASE ...]

Each runs in a new process that has loaded what a worker loads. The peak leaves out mapped files.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from time import process_time
from typing import Any

import numpy as np
import polars as pl

from benchmarks.data import HERD_MODEL, Data, Setting
from benchmarks.measuring import measured
from tests.harness.bench import Bench

SETTING = Setting(Path(gettempdir()) / "kinfold-benchmarks", runs=1)
Source = Callable[[Bench], Data]


def population(individuals: int, markers: int, plots: int = 1, gaps: float = 0) -> Source:
    """With several `plots` for each individual, they lie in 20 sites of 200 blocks."""

    def read(bench: Bench) -> Data:
        files, rng = SETTING.population(individuals, markers), np.random.default_rng(1)
        records = pl.concat([pl.read_csv(files.phenotypes, separator="\t")] * plots)
        count, traits = len(records), [f"t{k}" for k in range(1, 5)]
        noisy = [pl.when(pl.Series(rng.random(count) >= gaps)).then(pl.col(t) + rng.normal(size=count)) for t in traits]
        classes = {"site": rng.integers(20, size=count), "block": rng.integers(200, size=count)}
        records = records.select(records.columns[0], *noisy, **classes, age=rng.random(count))
        return {
            "genotypes": bench.read("genotypes", files.genotypes),
            "phenotypes": bench.upload("phenotypes", records),
        }

    return read


def herd(animals: int) -> Source:
    return lambda bench: {kind: bench.read(kind, paths) for kind, paths in SETTING.herd(animals).files().items()}


def kinship(bench: Bench) -> Data:
    rng, ids = np.random.default_rng(1), [f"L{i}" for i in range(4000)]
    F = rng.normal(size=(4000, 500)) / np.sqrt(500)
    matrix = pl.from_numpy((F @ F.T + 0.1 * np.eye(4000)).round(4), ids).insert_column(0, pl.Series("id", ids))
    records = pl.DataFrame({"id": ids, "t1": F @ rng.normal(size=500) + rng.normal(size=4000)})
    return {"kinship": bench.upload("kinship", matrix), "phenotypes": bench.upload("phenotypes", records)}


def without_genotypes(bench: Bench) -> Data:
    return {"phenotypes": population(6000, 8000, plots=4)(bench)["phenotypes"]}


BLOCKS = {"factors": ["site"], "random": [["site", "block"]]}
JOINT = {"method": "multitrait_gblup"}
BAGGED = {"method": "iterated_bagging", "bags": 3}
FOLDS = {"scheme": {"method": "kfold", "folds": 5}, "bootstrap": 100}
CASES: dict[str, tuple[Source, str, dict[str, Any]]] = {
    "small fit": (population(500, 2000), "fit", {}),
    "fit": (population(6000, 8000), "fit", {}),
    "fit of a fiftieth": (population(6000, 8000), "fit", {"where": [{"column": "age", "op": "lt", "value": 0.02}]}),
    "fit in marker space": (population(20_000, 1500), "fit", {}),
    "blocks within sites": (population(2000, 4000, plots=4), "fit", {"model": BLOCKS}),
    "gxe": (population(2000, 4000, plots=4), "fit", {"model": {"gxe": "site"}}),
    "no genotypes": (without_genotypes, "fit", {"model": BLOCKS | {"relationship": "identity", "residual_by": "site"}}),
    "three traits with gaps": (population(2000, 4000, gaps=0.3), "fit", {"traits": ["t1", "t2", "t3"], "model": JOINT}),
    "student t": (population(2000, 4000), "fit", {"model": {"method": "t_gblup"}}),
    "kinship": (kinship, "fit", {"model": {"relationship": "kinship"}}),
    "herd": (herd(100_000), "fit", {"traits": ["gain"], "model": HERD_MODEL}),
    "herd, two traits": (herd(10_000), "fit", {"traits": ["gain", "fat"], "model": HERD_MODEL | JOINT}),
    "herd, bagged": (herd(10_000), "fit", {"traits": ["gain"], "model": HERD_MODEL | BAGGED, "seed": 1}),
    "least squares": (population(20_000, 1500), "fit", {"model": {"method": "ols", "fixed_markers": {"top": 300}}}),
    "scan": (population(6000, 8000), "gwas", {}),
    "scan of four traits": (population(6000, 8000), "gwas", {"traits": ["t1", "t2", "t3", "t4"]}),
    "scan in marker space": (population(20_000, 1500), "gwas", {}),
    "scan of plots": (population(2000, 4000, plots=4), "gwas", {"model": BLOCKS}),
    "validation": (population(6000, 8000), "validate", FOLDS | {"scheme": {"method": "kfold", "repeats": 2}}),
    "validation in marker space": (population(50_000, 1000), "validate", FOLDS),
    "validation by refits": (population(2000, 4000, plots=2), "validate", FOLDS | {"models": {"m": {"gxe": "site"}}}),
}


def run(bench: Bench, type: str, data: Data, fields: dict[str, Any]) -> tuple[float, float]:
    """The estimate in GB, and the CPU seconds."""
    import_module("kinfold.worker.runtime.runner")
    start, bench.shard_operations = process_time(), 1e30
    bench.run(type, data, **{"traits": ["t1"]} | fields)
    return max(cost.memory for cost in bench.costs) / 1e9, process_time() - start


def main() -> None:
    SETTING.folder.mkdir(exist_ok=True)
    print("| job | estimate, GB | peak, GB | peak of estimate | CPU seconds |\n|---|---|---|---|---|")
    with TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        for case in sys.argv[1:] or CASES:
            source, type, fields = CASES[case]
            data = source(bench)
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                process.submit(int).result()
                with measured() as peak:
                    estimate, seconds = process.submit(run, bench, type, data, fields).result()
            figures = f"{estimate:.2f} | {peak.memory:.2f} | {peak.memory / estimate:.0%} | {seconds:.1f}"
            print(f"| {case} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
