"""How cost grows: each kind of large job at two sizes."""

from collections.abc import Iterator

from benchmarks.data import Population, Setting
from benchmarks.measuring import Measured, Row, measured, service
from benchmarks.races import timed_scan

JOBS = {
    "GBLUP fit": ({"type": "fit"}, "predictions"),
    "10-fold validation": ({"type": "validate", "models": {"gblup": {}}}, "metrics"),
    "Mixed-model scan": ({"type": "gwas"}, "associations"),
}


def many_markers(setting: Setting) -> Iterator[Row]:
    small, large = (timed_scan(setting.population(5000, markers))[0] for markers in (50_000, 500_000))
    yield Row("Mixed-model scan, 5,000 by 500,000", str(large), f"by 50,000: {small}")


def many_individuals(setting: Setting) -> Iterator[Row]:
    for name in JOBS:
        small, large = (_timed(setting.population(50_000, markers), name) for markers in (1000, 5000))
        yield Row(f"{name}, 50,000 by 5,000", str(large), f"50,000 by 1,000: {small}")


def large_fit(setting: Setting) -> Iterator[Row]:
    small, large = (_timed(setting.population(individuals), "GBLUP fit") for individuals in (5000, 20_000))
    yield Row("GBLUP fit, 20,000 by 50,000", str(large), f"5,000 by 50,000: {small}")


def _timed(population: Population, job: str) -> Measured:
    spec, table = JOBS[job]
    with service() as client, measured() as run:
        client.table(client.run(spec | {"data": population.upload(client), "traits": ["t1"]}), table)
    return run
