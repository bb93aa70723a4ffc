"""How a model gets from training sets to predictions: by an exact shortcut if it has one, or else by refitting."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.random import Generator

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import InputError, Notice
from kinfold.core.fitting.settling import trainings_of
from kinfold.core.kernels.genomic import GenomicRelationship
from kinfold.core.methods.method import Model
from kinfold.core.mixed.solution import Cost
from kinfold.core.validation.costs import MOST_DECOMPOSED, MOST_HIDDEN, REFIT_OVERHEAD, SECOND, holdout_cost
from kinfold.core.validation.layouts import stream
from kinfold.core.validation.plan import SplitBatch, Tick
from kinfold.core.validation.separable import INSEPARABLE, separable_fit
from kinfold.core.validation.shortcuts import ExactGblup, ExactLeastSquares

UNFIT_TRAINING_SETS = ("too_few_records", "constant_trait", "perfect_fit", "identical_individuals", INSEPARABLE)
"""These faults of one training set make its predictions null. Any other error is the whole job's."""


def refit(model: Model, y: Floats, records: Ints, rng: Generator) -> tuple[Floats, list[Notice]]:
    """The strategy for every method. Gives (2, records, traits) predicted and genetic values, and what went wrong."""
    try:
        fit, troubles = separable_fit(model, y, rng)
    except InputError as error:
        if error.code not in UNFIT_TRAINING_SETS:
            raise
        return np.full((2, len(records), y.shape[1]), np.nan), [Notice("not_fitted", error.message)]
    prediction = fit.predict(records)
    troubles += [notice for notice in fit.notices if notice.code == "not_converged"]
    return np.array([prediction.predicted, prediction.genetic]), troubles


def refit_cost(model: Model) -> Cost:
    """Of each training set, taken to be as large as all the records."""
    cost = model.method.cost(model.design)
    return replace(cost, each=cost.each + REFIT_OVERHEAD * len(model.design.study.traits))


def share_relationships(model: Model) -> None:
    """Computes K before the refits, which cache nothing. A pedigree is quicker through its inverse."""
    relationship = model.design.relationship
    if relationship and not (relationship.in_marker_space or relationship.has_sparse_inverse):
        relationship.block(relationship.members, relationship.members)


def troubles_table(troubles: list[tuple[int, Notice]]) -> pl.DataFrame:
    rows = [(split, notice.code, notice.message) for split, notice in troubles]
    return pl.DataFrame(rows, {"split": pl.Int64, "code": pl.String, "message": pl.String}, orient="row")


@dataclass(frozen=True)
class Strategy:
    """A model whose study has only the traits that it fits together, and what each split will `cost`.

    `downdates` says that refits can share F'F.
    """

    model: Model
    cost: Cost
    shortcut: ExactLeastSquares | ExactGblup | None = None
    downdates: bool = False

    def prepare(self) -> None:
        """Computes, or fetches from the cache, what all the splits share."""
        relationship = self.model.design.relationship
        if isinstance(self.shortcut, ExactGblup):
            _ = self.shortcut.spectrum
        share_relationships(self.model)
        if self.downdates and isinstance(relationship, GenomicRelationship) and relationship.in_marker_space:
            relationship.keep_cross_products()

    def holding_variances(self, seed: int) -> "Strategy":
        """With the variances of a fit to all the records, test records included."""
        design, shortcut = self.model.design, self.shortcut
        method = self.model.method.holding(self.model.fit(design.study.y, stream(seed, "whole")))
        if isinstance(shortcut, ExactGblup):
            shortcut = replace(shortcut, variances=method.variances)
        return Strategy(Model(method, design), self.cost, shortcut)

    def predict(
        self, batch: SplitBatch, split: Ints, record: Ints, tick: Tick
    ) -> tuple[Floats, list[tuple[int, Notice]]]:
        """(2, pairs, traits) predicted and genetic values for pairs sorted by split, and each split's troubles."""
        y = self.model.design.study.y
        values = np.full((2, len(split), y.shape[1]), np.nan)
        solved = np.zeros(len(batch.numbers), bool)
        if self.shortcut:
            values[:, :, 0], solved = self.shortcut.predict(batch.hidden[0], split, record, tick)
        troubles = []
        for s in np.intersect1d(np.flatnonzero(~solved), split):
            tick(s)
            rows = slice(*np.searchsorted(split, [s, s + 1]))
            rng = stream(batch.seed, "fit", batch.numbers[s])
            values[:, rows], notices = refit(self.model, batch.training(y, s), record[rows], rng)
            troubles += [(int(batch.numbers[s]), notice) for notice in notices]
        return values, troubles


def strategy_for(model: Model, splits: int, hidden: float) -> Strategy:
    """`hidden` is the share of the records that a typical split hides."""
    design, variances = model.design, model.method.variances
    if not model.method.linear or design.terms.marker_rule:
        return Strategy(model, refit_cost(model))
    (whole,) = trainings_of(design, design.study.y, variances)
    records = len(whole.records)
    if design.relationship is None:
        each = (1e-4 if hidden * records > 1 else 1e-5) * SECOND
        return Strategy(model, Cost(48 * records * whole.basis.rank, 0, each), ExactLeastSquares(whole))
    refits = refit_cost(model)
    holdouts = holdout_cost(records, hidden)
    possible = whole.two_variances and hidden <= MOST_HIDDEN and records <= MOST_DECOMPOSED
    if possible and holdouts.operations(splits) < refits.operations(splits):
        return Strategy(model, holdouts, ExactGblup(whole, design.relationship, variances))
    return Strategy(model, refits, downdates=whole.plain and splits > 1 and hidden < 0.4)
