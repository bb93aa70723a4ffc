"""Trials: the records of a population, in several environments and with the odd gross error."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.random import Generator

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.simulation.architectures import Genetics, with_variance
from kinfold.core.simulation.populations import numbered


@dataclass(frozen=True)
class Trial:
    """Everyone but the `candidates`, chosen at random, has `replicates` records in each environment.

    `y = environment + additive + epistatic + gxe + e`. The QTL have further effects in each environment, which give
    `gxe` its variance. An outlier is moved up or down by `outlier_size` standard deviations of the other terms but the
    environment's.
    """

    environments: int = 1
    replicates: int = 1
    environment_variance: float = 1.0
    gxe_variance: float = 0.0
    outliers: float = 0.0
    outlier_size: float = 5.0
    candidates: int = 0

    def draw(self, genetics: Genetics, traits: list[str], rng: Generator) -> tuple[Ints, pl.DataFrame]:
        """Each record's individual, and its columns. `true_<trait>` is the record's expected value."""
        tested = np.sort(rng.permutation(len(genetics.Q))[self.candidates :])
        shape = (self.environments, self.replicates, len(tested))
        environment, replicate, position = np.indices(shape).reshape(3, -1)
        individual = tested[position]
        columns = {"environment": np.array(numbered("E", self.environments))[environment], "replicate": replicate + 1}
        for trait, g in zip(traits, (genetics.additive + genetics.epistatic).T, strict=True):
            μ = (g[:, None] + self.environment_terms(genetics, rng))[individual, environment]
            e = rng.normal(0, np.sqrt(genetics.residual_variance), len(μ))
            errors = self.gross_errors(len(μ), rng) * np.sqrt(g.var() + self.gxe_variance + genetics.residual_variance)
            columns |= {trait: μ + e + errors, f"true_{trait}": μ, f"outlier_{trait}": (errors != 0).astype(np.int8)}
        return individual, pl.DataFrame(columns)

    def environment_terms(self, genetics: Genetics, rng: Generator) -> Floats:
        """(n, environments): each environment's mean plus the individual's deviation in it."""
        if self.environments == 1:
            return np.zeros((len(genetics.Q), 1))
        W = genetics.Q - genetics.Q.mean(axis=0)
        effects = with_variance(self.gxe_variance, W, rng.standard_normal((W.shape[1], self.environments)))
        return np.asarray(rng.normal(0, np.sqrt(self.environment_variance), self.environments) + W @ effects)

    def gross_errors(self, records: int, rng: Generator) -> Floats:
        hit = rng.permutation(records) < round(self.outliers * records)
        return np.asarray(hit * rng.choice([-self.outlier_size, self.outlier_size], records))
