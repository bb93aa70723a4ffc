"""Populations whose markers are linked, and the jobs that bring their batches together."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from kinfold.worker.datasets.run import DATASET, DatasetSpec
from tests.harness.textbook import Panel


def founders(rng, count=6, markers=300):
    """Haplotypes in which neighbouring markers often come from the same branch of a genealogy."""
    frequency = rng.uniform(0.1, 0.6, markers // 3).repeat(3)
    haplotypes = (rng.random((count, markers // 3)).repeat(3, axis=1) < frequency) ^ (
        rng.random((count, markers)) < 0.05
    )
    return haplotypes ^ (rng.random(markers) < 0.5)


def descendants(rng, haplotypes, individuals, inbred=False):
    """Dosages of individuals whose chromosomes are mosaics of the `haplotypes`."""
    count, markers = haplotypes.shape

    def gametes():
        segment = np.cumsum(rng.random((individuals, markers)) < 0.01, axis=1)
        origin = np.take_along_axis(rng.integers(count, size=(individuals, markers + 1)), segment, axis=1)
        return haplotypes[origin, np.arange(markers)].astype(float)

    return 2 * gametes() if inbred else gametes() + gametes()


@dataclass(frozen=True)
class Program:
    """The first 200 individuals have records of `y`. The others are candidates."""

    panel: Panel
    records: pl.DataFrame

    @classmethod
    def of(cls, seed=0):
        rng = np.random.default_rng(seed)
        panel = Panel(descendants(rng, founders(rng), 300))
        y = panel.genetic_values(rng) + 0.7 * rng.normal(size=300)
        return cls(panel, pl.DataFrame({"id": panel.ids, "y": y}))

    def upload(self, bench, individuals, markers=slice(None), dosages=None):
        panel = self.panel if dosages is None else Panel(dosages)
        names = np.array(panel.names)[markers]
        return bench.upload(
            "genotypes", panel.table()[individuals].select("id", *names), panel.map()[markers], ploidy=2
        )

    def fit(self, bench, genotypes=None, **fields):
        phenotypes = bench.upload("phenotypes", self.records[TRAINING])
        data = {"genotypes": genotypes or self.upload(bench, TRAINING), "phenotypes": phenotypes}
        return bench.run("fit", data, traits=["y"], **fields)


TRAINING, CANDIDATES = slice(200), slice(200, None)


def combine(bench, *sources, **options):
    return bench._run(DATASET, DatasetSpec(kind="genotypes", sources=sources, options=options), "genotypes", [])


def predict(bench, fit, genotypes, **fields):
    return bench.run("predict", {"genotypes": genotypes}, fit=fit.id, **fields)
