"""Kinfold and a peer on the same files, one after the other. A race whose answers differ is an error, not a figure."""

import time
from collections.abc import Iterator
from statistics import median
from typing import Any

import numpy as np
import polars as pl

from benchmarks import peers
from benchmarks.data import Case, Population, Setting
from benchmarks.measuring import Measured, Row, measured, middle, require, seconds, service

WHEAT_SPLITS = {"method": "random_splits", "test_size": 100, "repeats": 500}
ALL_MARKERS = {"min_maf": 0, "max_missing": 1}


def scan(setting: Setting) -> Iterator[Row]:
    population, work = setting.population(), "Mixed-model scan, null variance"
    ours, table = timed_scan(population)
    yield _against(work, ours, table, "JanusX `-fvlmm`", peers.janusx_scan(population, "fvlmm"))
    floor = 2 * 5000**2 * 50_000 / _single_precision_rate()
    yield Row("The same, against its floor", f"{ours.seconds / floor:.2f} times the floor", f"floor {seconds(floor)}")


def per_marker(setting: Setting) -> Iterator[Row]:
    population, work = setting.population(), "Scan with a variance per marker"
    ours, table = timed_scan(population, variance="per_marker")
    yield _against(work, ours, table, "JanusX `-lmm`", peers.janusx_scan(population, "lmm"))


def gemma(setting: Setting) -> Iterator[Row]:
    population = setting.population()
    ours, table = timed_scan(population, variance="per_marker")
    peer = peers.gemma_scan(population)
    yield _against("The same, against GEMMA", ours, table, "GEMMA `-gk 1`, `-lmm 1`", peer)


def ten_traits(setting: Setting) -> Iterator[Row]:
    population = setting.population()
    ours, table = timed_scan(population, traits=[f"t{k}" for k in range(1, 11)])
    peer = peers.janusx_scan(population, "fvlmm", traits=10)
    yield _against("Ten traits, null variance", ours, table, "JanusX `-fvlmm`", peer)


def least_squares(setting: Setting) -> Iterator[Row]:
    """The median of five each. plink2 drops a marker's missing calls, where Kinfold gives them the mean."""
    population, ours = setting.population(), []
    with service() as client:
        spec = {"type": "gwas", "data": population.upload(client), "traits": ["t1"], "model": {"method": "ols"}}
        for _ in range(5):
            with measured() as run:
                table = client.table(client.run(spec), "associations")
            ours.append(run)
    peer = sorted((peers.plink2_scan(population) for _ in range(5)), key=lambda run: run[0])[2]
    yield _against("OLS scan, dataset stored", middle(ours), table, "plink2 `--glm`", peer)


def validation(setting: Setting) -> Iterator[Row]:
    population = setting.population()
    with service() as client:
        with measured() as ours:
            data, scheme = population.upload(client), {"method": "kfold", "folds": 10, "repeats": 10}
            job = client.run(
                {"type": "validate", "data": data, "traits": ["t1"], "models": {"gblup": {}}, "scheme": scheme}
            )
            correlation = client.table(job, "splits")["test_correlation"].to_numpy().mean()
        with measured() as later:
            client.table(client.run({"type": "fit", "data": data, "traits": ["t2"]}), "predictions")
    times, correlations = zip(*(peers.janusx_validation(population, seed) for seed in range(setting.runs)), strict=True)
    require(abs(correlation - np.mean(correlations)) < 0.01, f"correlations {correlation} and {correlations}")
    peer = 10 * float(np.mean(times))
    how = "ten runs" if setting.runs == 10 else f"ten times the mean of {setting.runs} run{'s' * (setting.runs > 1)}"
    beside = f"JanusX `gs -BLUP -cv 10`, {how}: {seconds(peer)}, **{peer / ours.seconds:.0f}×**"
    agreement = f"mean fold correlation {correlation:.3f} and {np.mean(correlations):.3f}"
    work = "10-fold GBLUP validation, 10 repeats, variances refitted"
    yield Row(work, str(ours), f"{beside}; {agreement}")
    yield Row("A GBLUP fit of another trait, with `K` cached", str(later))


def wheat_splits(setting: Setting) -> Iterator[Row]:
    """Kinfold's time is the median of five, each on a new service."""
    spec, runs = {"type": "validate", "traits": ["env1"], "markers": ALL_MARKERS, "models": {"gblup": {}}}, []
    for _ in range(5):
        with service() as client, measured() as run:
            job = client.run(spec | {"data": setting.wheat(client), "scheme": WHEAT_SPLITS})
            table = client.table(job, "predictions")
        runs.append(run)
    ours = middle(runs)
    peer, both = peers.rrblup_splits(setting.shared / "data/wheat", table.select("id", "predicted", split="repeat"))
    difference = np.abs((both["predicted"] - both["peer"]).to_numpy()).max()
    require(difference < 2e-4, f"predictions differ by {difference}")
    beside = (
        f"rrBLUP `mixed.solve` {seconds(peer)}, **{peer / ours.seconds:.0f}×**; predictions within {difference:.0e}"
    )
    yield Row("Wheat, 500 splits, variances refitted", str(ours), beside)


def timed_scan(population: Population, **fields: Any) -> tuple[Measured, pl.DataFrame]:
    with service() as client, measured() as run:
        job = client.run({"type": "gwas", "data": population.upload(client), "traits": ["t1"]} | fields)
        table = client.table(job, "associations")
    return run, table


def timed_case(
    case: Case, table: str = "predictions", runs: int = 5, stored: bool = False
) -> tuple[Measured, pl.DataFrame, list[dict[str, Any]]]:
    """The median of some runs, each on a new service, with its table and summary. `stored` skips the upload."""
    times = []
    for _ in range(runs):
        with service() as client:
            data = case.upload(client) if stored else None
            with measured() as run:
                job = client.run(case.spec | {"data": data or case.upload(client)})
                result = client.table(job, table)
        times.append(run)
    return middle(times), result, job["summary"]


def _against(work: str, ours: Measured, table: pl.DataFrame, name: str, peer: tuple[float, pl.DataFrame]) -> Row:
    """The two agree if their signed test statistics correlate, once the same allele is counted."""
    both = table.join(peer[1].drop_nulls(), on=["trait", "marker"])
    sign = np.where(both["effect_allele"] == both["allele"], 1, -1)
    agreement = np.corrcoef(both["statistic"], sign * both["peer"].to_numpy())[0, 1]
    require(len(both) > 0.95 * len(table) and agreement > 0.995, f"{name}: r = {agreement} on {len(both)} markers")
    beside = f"{name} {seconds(peer[0])}, **{peer[0] / ours.seconds:.1f}×**; statistics correlate {agreement:.5f}"
    return Row(work, str(ours), beside)


def _single_precision_rate() -> float:
    """Operations a second in a large matrix product, on all cores."""
    A, times = np.ones((5000, 5000), np.float32), []
    B = A.copy()
    for _ in range(3):
        start = time.perf_counter()
        A @ B
        times.append(time.perf_counter() - start)
    return 2 * 5000**3 / median(times)
