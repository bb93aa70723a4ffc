"""Crossing plans: two rows for `python -m benchmarks`, and the tables of docs/accuracy.md.

`python -m benchmarks.crosses [agreement] [gains]` prints those, from jobs that run in this process.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from benchmarks.data import Setting
from benchmarks.measuring import Measured, Row, measured, service
from kinfold.core.simulation.architectures import Polygenic
from kinfold.core.simulation.populations import Families
from kinfold.core.simulation.simulate import simulate, write_files
from kinfold.core.simulation.trials import Trial
from tests.crosses.breeding import by_plan, cycles, from_the_top, spreads
from tests.harness.bench import Bench

MARKERS = 10_000
POPULATIONS = 10
PROGRAMS = 20
KINDS = [
    ("doubled_haploid", 2, True),
    ("inbred", 2, True),
    ("doubled_haploid", 2, False),
    ("inbred", 2, False),
    ("outbred", 2, False),
    ("outbred", 4, False),
]


def all_pairs(setting: Setting) -> Iterator[Row]:
    run, summary, crosses = _planned(setting, 1000, "crosses", count=50, max_uses=5, max_listed=500_000)
    assert crosses["sd"].count() == 499_500 and summary["count"] == 50
    beside = f"the plan's means gain {summary['plan_gain'] / summary['optimum_gain']:.0%} of the optimum contributions'"
    yield Row("All 499,500 pairs of 1,000 lines at 10,000 markers, and a plan of 50", str(run), beside)


def contributions(setting: Setting) -> Iterator[Row]:
    run, summary, table = _planned(setting, 5000, "contributions", count=100)
    assert len(table) == 5000 and summary["optimum_coancestry"] <= summary["max_coancestry"]
    beside = f"{summary['contributors']} contribute; with the spreads of {summary['pairs']:,} pairs and a plan of 100"
    yield Row("Optimum contributions of 5,000 lines at 10,000 markers", str(run), beside)


def _planned(setting: Setting, lines: int, table: str, **fields: Any) -> tuple[Measured, dict[str, Any], pl.DataFrame]:
    """From the job's submission to its table, with the fit stored."""
    (folder := setting.folder / f"lines{lines}").mkdir(exist_ok=True)
    population = Families(lines, MARKERS, founders=lines // 10, families=lines // 10, inbred=True)
    files = write_files(simulate(population, Polygenic(qtl=200, heritability=0.5), Trial(), ["y"], seed=1), folder)
    with service() as client:
        data = {kind: client.upload(kind, *files[kind]).id for kind in ("genotypes", "phenotypes")}
        fit = client.run({"type": "fit", "data": data, "traits": ["y"]})
        with measured() as run:
            job = client.run({"type": "crosses", "fit": fit.id, "progeny": "doubled_haploid", "cm_per_mb": 1} | fields)
            result = client.table(job, table)
    return run, job["summary"][0], result


def agreement(bench: Bench) -> None:
    """Predicted over simulated spread: of their means, and its standard deviation from cross to cross."""
    for progeny, ploidy, pure in KINDS:
        found = pl.concat(spreads(bench, seed, progeny, ploidy, pure, loci=1000) for seed in range(POPULATIONS))
        ratio, scatter = found.select(
            pl.mean("sd") / pl.mean("simulated"), scatter=(pl.col("sd") / pl.col("simulated")).std()
        ).row(0)
        print(
            f"| `{progeny}` | {'pure' if pure else 'heterozygous'}, ploidy {ploidy} | {ratio:.2f} | {scatter:.0%} |",
            flush=True,
        )


def gains(bench: Bench) -> None:
    """Both ways start from the same lines in each program."""
    planned, topped = (
        pl.concat(cycles(bench, seed, choose) for seed in range(PROGRAMS)) for choose in (by_plan, from_the_top)
    )
    both = planned.with_columns(top_gain=topped["gain"], top_sd=topped["sd"], lead=planned["gain"] - topped["gain"])
    table = both.group_by("cycle", maintain_order=True).agg(
        pl.all().mean(), lead_se=pl.std("lead") / PROGRAMS**0.5, plan_ahead=(pl.col("lead") > 0).sum()
    )
    print(table.write_csv(float_precision=2))


if __name__ == "__main__":
    for study in (agreement, gains):
        if study.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with TemporaryDirectory() as scratch:
                study(Bench(Path(scratch)))
