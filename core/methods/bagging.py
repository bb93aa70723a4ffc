"""Iterated bagging (Breiman 2001), which takes bias out of a base model at some cost in variance.

A stage averages the base model over bootstrap samples of individuals. The next stage's response is this one's less its
out-of-bag predictions. The prediction is the sum of the stages up to the least out-of-bag error.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Protocol

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.design.design import Design
from kinfold.core.design.training import Training
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.fitting.effects import Effects
from kinfold.core.fitting.records import predict_records
from kinfold.core.fitting.settling import SETTLED
from kinfold.core.fitting.variances import Given
from kinfold.core.methods.linear_mixed import LinearMixed
from kinfold.core.methods.method import Method, TraitFit
from kinfold.core.mixed.solution import Cost

USUAL_STAGES = 3
GIVE_UP_AT = 1.1
"""Stages stop once the out-of-bag error passes this multiple of its minimum."""


class Base(Protocol):
    def refit(self, assembly: Assembly, y: Floats, counts: Floats, covariances: Given) -> Effects:
        """Its effects for a response, with each record counted some number of times, at given variances."""

    def cost(self, design: Design) -> Cost: ...


@dataclass(frozen=True)
class Bag:
    """The base model's effects on one bootstrap sample, and the training records that the sample lacks."""

    effects: Effects
    left_out: Bools


@dataclass(frozen=True)
class IteratedBagging(Method):
    base: Base
    bags: int = 30
    max_stages: int = 10

    def fit_traits(self, design: Design, y: Floats, rng: np.random.Generator) -> Iterator[TraitFit]:
        """Variances are estimated once and held: REML on duplicated records would drive the heritability to 1."""
        # Every trait gets the same draws, so that its result does not depend on which others are in the job.
        seed = rng.integers(2**63)
        for fit in LinearMixed(self.variances).fit_traits(design, y, rng):
            yield self._iterate(fit.without_errors(), np.random.default_rng(seed))

    def cost(self, design: Design) -> Cost:
        """A bag has about two thirds of the individuals, and costs a quarter of a solution on them all."""
        base = self.base.cost(design)
        solutions = self.bags * min(self.max_stages, USUAL_STAGES) / 4
        return Cost(2 * base.memory, 0, base.each * (1 + solutions / self.variances.solutions))

    def _iterate(self, fit: TraitFit, rng: np.random.Generator) -> TraitFit:
        training = fit.training
        response, stages, errors = training.y, [], []
        for stage in range(1, self.max_stages + 1):
            bags = list(self._bags(fit, response, rng, stage))
            response, error = _out_of_bag(training, response, bags)
            stages.append(reduce(add, (bag.effects for bag in bags)) / self.bags)
            errors.append(error)
            if error > GIVE_UP_AT * min(errors):
                break
        used = int(np.argmin(errors)) + 1
        history = pl.DataFrame({"stage": range(1, len(errors) + 1), "out_of_bag_mse": errors})
        history = history.with_columns(used=pl.col("stage") <= used)
        return replace(fit, effects=reduce(add, stages[:used]), tables={"stages": history})

    def _bags(self, fit: TraitFit, response: Floats, rng: np.random.Generator, stage: int) -> Iterator[Bag]:
        training = fit.training
        assembly = Assembly([fit.training])
        unit = _units(training)
        m = len(training.individuals)
        workspace = training.design.study.workspace.within(SETTLED, 1)
        for bag in range(self.bags):
            workspace.progress((stage - 1 + bag / self.bags) / self.max_stages, f"bagging, stage {stage}")
            # An unlinked record, of unit -1, takes the count at the end: it is in every bag.
            counts = np.append(np.bincount(rng.integers(m, size=m), minlength=m), 1.0)[unit]
            yield Bag(self.base.refit(assembly, response, counts, fit.covariances[training.trait,]), counts == 0)


def _out_of_bag(training: Training, response: Floats, bags: list[Bag]) -> tuple[Floats, float]:
    """Each record's residual from the bags that lack it, and the mean square of those."""
    design = training.design
    left_out = np.array([bag.left_out for bag in bags])
    predictions = np.array([predict_records(design, bag.effects, training.records).predicted for bag in bags])
    tested = left_out.any(axis=0)
    # A record that was in every bag has no better prediction than that of all of them.
    residual = response - np.mean(predictions, axis=0, where=left_out | ~tested)
    scored = tested if tested.any() else ~tested
    return residual, float(np.average(residual[scored] ** 2, weights=design.weights[training.records[scored]]))


def _units(training: Training) -> Ints:
    """Each record's individual, numbered by mean phenotype so that no id or row order changes what a seed draws."""
    design, Z, individuals = training.design, training.Z, training.individuals
    means = (Z.T @ training.y) / Z.sum(axis=0)
    genetic = design.relationship.diagonal(individuals) if design.relationship else np.zeros(len(individuals))
    ids = np.array([design.population.ids[i] for i in individuals])
    order = np.lexsort((ids, genetic.round(5), ((means - means.mean()) / training.y.std()).round(9)))
    return np.asarray(np.rint(Z @ (np.argsort(order) + 1)) - 1, np.int64)
