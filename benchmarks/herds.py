"""An animal breeder's weekly run, from the upload to predictions with reliabilities."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from benchmarks import gaston
from benchmarks.data import HERD_MODEL, Case, Herd, Setting
from benchmarks.measuring import Measured, Row, seconds
from benchmarks.races import timed_case

GIVEN = {"variances": {"genetic": 0.3, "litter": 0.1, "residual": 0.6}}


def holstein(setting: Setting) -> Iterator[Row]:
    """Kinfold's time is the median of five."""
    ours, table, _ = timed_case(setting.case("holstein-lactations"))
    peer, values = gaston.lactations(setting.shared / "data/holstein_milk")
    beside = (
        f"gaston {seconds(peer)}, **{peer / ours.seconds:.0f}×**; {gaston.agreement(table, values, 'genetic_value')}"
    )
    yield Row("Holstein, 3,397 lactations", str(ours), beside)


def herd(setting: Setting) -> Iterator[Row]:
    work = "Pedigree REML with groups and litters"
    run, accuracy = _evaluated(setting.herd(10_000))
    yield Row(f"{work}, 10,000 animals", str(run), accuracy)
    run, accuracy = _evaluated(setting.herd(100_000))
    yield Row(f"{work}, 100,000 animals", str(run), accuracy)


def two_traits(setting: Setting) -> Iterator[Row]:
    run, accuracy = _evaluated(setting.herd(100_000), ("gain", "fat"), method="multitrait_gblup")
    yield Row("The same 100,000, two traits", str(run), accuracy)


def million(setting: Setting) -> Iterator[Row]:
    run, accuracy = _evaluated(setting.herd(1_000_000, 10_000, 10_000), **GIVEN)
    yield Row("A million animals, pedigree, variances given", str(run), accuracy)


def single_step(setting: Setting) -> Iterator[Row]:
    yield _single_step(setting, 10_000)


def wide_single_step(setting: Setting) -> Iterator[Row]:
    yield _single_step(setting, 50_000)


def relationships(setting: Setting) -> Iterator[Row]:
    """Among the genotyped of the last generation, whom all three can rank."""
    animals = setting.herd(20_000, 4000, 5000)
    runs = {"single_step": None, "pedigree": None, "genomic": "pedigree"}
    young, times = animals.truth().filter(year=pl.max("year")), []
    for relationship, unused in runs.items():
        files = animals.files(with_genotypes=relationship != "pedigree")
        datasets = {kind: (paths, {}) for kind, paths in files.items() if kind != unused}
        model = HERD_MODEL | GIVEN | {"relationship": relationship}
        run, table, _ = timed_case(Case(datasets, {"type": "fit", "traits": ["gain"], "model": model}), runs=1)
        young = young.join(table.select("id", pl.col("genetic_value").alias(relationship)), "id")
        times.append(run)
    both, pedigree, genomic = young.select(pl.corr(name, "true_gain") for name in runs).row(0)
    beside = f"accuracy {both:.2f} for genotyped young; pedigree alone {pedigree:.2f}, markers alone {genomic:.2f}"
    work = "Single step, 20,000 animals, 4,000 genotyped at 5,000 markers"
    yield Row(work, str(times[0]), beside)


def _single_step(setting: Setting, genotyped: int) -> Row:
    run, accuracy = _evaluated(setting.herd(1_000_000, genotyped, 10_000), relationship="single_step", **GIVEN)
    return Row(f"The same, single step, {genotyped:,} genotyped at 10,000 markers", str(run), accuracy)


def _evaluated(animals: Herd, traits: tuple[str, ...] = ("gain",), **fields: Any) -> tuple[Measured, str]:
    """And in words, how well the values of `gain` agree with the true ones in the generation without records."""
    files = animals.files(with_genotypes=fields.get("relationship") == "single_step")
    datasets = {kind: (paths, {}) for kind, paths in files.items()}
    run, table, summary = timed_case(
        Case(datasets, {"type": "fit", "traits": traits, "model": HERD_MODEL | fields}), runs=1
    )
    truth = animals.truth()
    assert all(row["converged"] for row in summary) and table["reliability"].count() == len(truth) * len(traits)
    young = truth.filter(year=pl.max("year")).join(table.filter(trait="gain"), "id")
    return run, f"accuracy {young.select(pl.corr('true_gain', 'genetic_value')).item():.2f} in the last generation"
