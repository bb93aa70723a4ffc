"""Iterated bagging (Breiman 2001), which takes bias out of a base model at some cost in variance.

A stage averages the base model over bootstrap samples of individuals. The next stage's response is this one's less its
out-of-bag predictions. The prediction is the sum of the stages up to the least out-of-bag error.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.linear import slices
from kinfold.core.base.workspace import Progress, Workspace
from kinfold.core.design.design import Design
from kinfold.core.design.training import Training
from kinfold.core.fitting.settling import SETTLED
from kinfold.core.methods.linear_mixed import LinearMixed, least_squares_cost
from kinfold.core.methods.method import Method, TraitFit
from kinfold.core.methods.reweighting import Reweighted, Reweighting, solutions_for
from kinfold.core.mixed.solution import Cost

USUAL_STAGES = 3
CELLS_AT_ONCE = 2**19
GIVE_UP_AT = 1.1
"""Stages stop once the out-of-bag error passes this multiple of its minimum."""


class Base(Protocol):
    @property
    def reweightings(self) -> int:
        """About how many a refit takes."""

    def refit(self, plain: Reweighting, y: Floats, counts: Floats, progress: Progress) -> Reweighted:
        """Its fits to responses (records, fits), with each record counted some number of times, at given variances."""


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
            yield self._iterate(fit, np.random.default_rng(seed)).without_errors()

    def cost(self, design: Design) -> Cost:
        """A bag costs a quarter of a refit on all the individuals, or half a solution if it must be solved anew."""
        plain = LinearMixed(self.variances).cost(design)
        refits = self.bags * min(self.max_stages, USUAL_STAGES) * self.base.reweightings
        anew = refits * _chance_of_losing_a_level(design)
        solutions = anew / 2 + solutions_for(design, (refits - anew) / 4)
        dense = least_squares_cost(int(design.usable.sum()), len(design.columns)).memory if anew > 0.01 else 0
        return Cost(2 * plain.memory + dense, 0, plain.each * (1 + solutions / self.variances.solutions))

    def _iterate(self, fit: TraitFit, rng: np.random.Generator) -> TraitFit:
        """Effects are linear in the working response, so one solution gives those of all the bags and stages."""
        training = fit.training
        plain = Reweighting.of(fit)
        unit = _units(training)
        workspace = training.design.study.workspace.within(SETTLED, 1)
        response = training.y
        working = []
        errors = []
        for stage in range(self.max_stages):
            share = workspace.within(stage / self.max_stages, (stage + 1) / self.max_stages)
            counts = np.column_stack([_drawn(len(training.individuals), rng)[unit] for _ in range(self.bags)])
            fitted, mean_working = self._bagged(plain, response, counts, share)
            response, error = _out_of_bag(training, response, fitted, counts == 0)
            working.append(mean_working)
            errors.append(error)
            if error > GIVE_UP_AT * min(errors):
                break
        used = int(np.argmin(errors)) + 1
        history = pl.DataFrame({"stage": range(1, len(errors) + 1), "out_of_bag_mse": errors})
        history = history.with_columns(used=pl.col("stage") <= used)
        return replace(fit, effects=plain.effects(np.sum(working[:used], axis=0)), tables={"stages": history})

    def _bagged(self, plain: Reweighting, y: Floats, counts: Floats, workspace: Workspace) -> tuple[Floats, Floats]:
        """The fitted values (records, bags), and the mean of the bags' working responses."""
        fitted = np.empty(counts.shape)
        working = np.zeros(len(y))
        for bags in slices(self.bags, CELLS_AT_ONCE // len(y)):
            progress = workspace.within(bags.start / self.bags, bags.stop / self.bags).progress
            own = counts[:, bags]
            refits = self.base.refit(plain, np.broadcast_to(y[:, None], own.shape), own, progress)
            fitted[:, bags] = refits.fitted
            working += refits.working.sum(axis=1) / self.bags
        return fitted, working


def _drawn(individuals: int, rng: np.random.Generator) -> Floats:
    """How often a bag has each. An unlinked record, of unit -1, takes the count at the end: it is in every bag."""
    return np.append(np.bincount(rng.integers(individuals, size=individuals), minlength=individuals), 1.0)


def _chance_of_losing_a_level(design: Design) -> float:
    """A bag lacks all the m individuals at a level of a factor with the probability e⁻ᵐ."""
    keeps = 1.0
    for factor in design.record_terms.factors:
        records = pl.DataFrame({"level": factor.codes(design.study.records), "individual": design.individual})
        m = records.filter(design.usable).unique()["level"].unique_counts().sort().to_numpy()
        keeps *= np.prod(1 - np.exp(-m.astype(float)))
    return 1 - keeps


def _out_of_bag(training: Training, response: Floats, fitted: Floats, left_out: Bools) -> tuple[Floats, float]:
    """Each record's residual from the bags that lack it, and the mean square of those. `fitted` is (records, bags)."""
    tested = np.asarray(left_out.any(axis=1))
    # A record that was in every bag has no better prediction than that of all of them.
    residual = response - np.mean(fitted, axis=1, where=left_out | ~tested[:, None])
    scored = tested if tested.any() else ~tested
    weights = training.design.weights[training.records[scored]]
    return residual, float(np.average(residual[scored] ** 2, weights=weights))


def _units(training: Training) -> Ints:
    """Each record's individual, numbered by mean phenotype so that no id or row order changes what a seed draws."""
    design, Z, individuals = training.design, training.Z, training.individuals
    means = (Z.T @ training.y) / Z.sum(axis=0)
    genetic = design.relationship.diagonal(individuals) if design.relationship else np.zeros(len(individuals))
    ids = np.array([design.population.ids[i] for i in individuals])
    order = np.lexsort((ids, genetic.round(5), ((means - means.mean()) / training.y.std()).round(9)))
    return np.asarray(np.rint(Z @ (np.argsort(order) + 1)) - 1, np.int64)
