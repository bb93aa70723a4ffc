"""How a model gets from training sets to predictions: by an exact shortcut if it has one, or else by refitting."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.random import Generator

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import InputError, Notice
from kinfold.core.design.basis import MOST_DENSE
from kinfold.core.fitting.assembly import RELATED, Assembly
from kinfold.core.fitting.effects import Effects
from kinfold.core.fitting.settling import solver_for, trainings_of
from kinfold.core.kernels.genomic import GenomicRelationship
from kinfold.core.methods.linear_mixed import LinearMixed, least_squares_cost
from kinfold.core.methods.method import Fit, Model
from kinfold.core.mixed.solution import Cost
from kinfold.core.mixed.solvers.spectral import on_spectrum, solution_operations
from kinfold.core.validation.costs import (
    MOST_DECOMPOSED,
    MOST_HIDDEN,
    REFIT_OVERHEAD,
    SECOND,
    holdout_cost,
    ridge_cost,
    sparse_operations,
)
from kinfold.core.validation.layouts import stream
from kinfold.core.validation.least_squares import SparseLeastSquares
from kinfold.core.validation.plan import SplitBatch, Tick
from kinfold.core.validation.scores import brier_of_fit, liability_scale
from kinfold.core.validation.separable import INSEPARABLE, separable_fit
from kinfold.core.validation.shortcuts import ByEigenvectors, ByMarkers, ExactGblup, ExactLeastSquares, Shortcut

UNFIT_TRAINING_SETS = ("too_few_records", "constant_trait", "perfect_fit", "identical_individuals", INSEPARABLE)
"""These faults of one training set make its predictions null. Any other error is the whole job's."""

VALUES = ("predicted", "genetic_value", "total_value", "breeding_value", "liability_scale", "brier")
"""What a strategy gives for a record. The breeding value is the genetic one without its deviation in that environment.

Times `liability_scale`, the three are in the trait's units.
"""


def refit(model: Model, y: Floats, records: Ints, rng: Generator) -> tuple[Floats, list[Notice]]:
    """The strategy for every method. Gives the `VALUES` (6, records, traits), and what went wrong."""
    try:
        fit, troubles = separable_fit(model, y, rng)
    except InputError as error:
        if error.code not in UNFIT_TRAINING_SETS:
            raise
        return np.full((len(VALUES), len(records), y.shape[1]), np.nan), [Notice("not_fitted", error.message)]
    prediction = fit.predict(records)
    troubles += [notice for notice in fit.notices if notice.code == "not_converged"]
    breeding = breeding_values(fit, records) if model.design.terms.gxe else prediction.genetic
    scales = np.broadcast_to([liability_scale(each) for each in fit.traits], breeding.shape)
    observed = model.design.study.y[records].T
    brier = np.column_stack([brier_of_fit(each, records, own) for each, own in zip(fit.traits, observed, strict=True)])
    return np.array([prediction.predicted, prediction.genetic, prediction.total, breeding, scales, brier]), troubles


def breeding_values(fit: Fit, records: Ints) -> Floats:
    """(records, traits)."""
    additive = (replace(each, effects=Effects(each.effects.fixed, each.effects.of("genetic"))) for each in fit.traits)
    return Fit(list(additive)).predict(records).genetic


def baselines_of(model: Model) -> list[Model]:
    """For each of its traits, least squares on its fixed effects alone."""
    return [each for _, each in Model(LinearMixed(), model.design.fixed_effects_alone().with_scores({})).by_traits()]


def refit_cost(model: Model) -> Cost:
    """Of each training set, taken to be as large as all the records."""
    cost = model.method.cost(model.design)
    return replace(cost, each=cost.each + REFIT_OVERHEAD * len(model.design.study.traits))


def share_relationships(model: Model) -> None:
    """Computes each K before the refits, which cache nothing. A pedigree is quicker through its inverse."""
    if not model.method.forms_kernel:
        return
    for kernel in (term.kernel for term in model.design.random if term.role in RELATED):
        if not (kernel.in_marker_space or kernel.has_sparse_inverse):
            kernel.block(kernel.members, kernel.members)


def troubles_table(troubles: list[tuple[int, Notice]]) -> pl.DataFrame:
    rows = [(split, notice.code, notice.message) for split, notice in troubles]
    return pl.DataFrame(rows, {"split": pl.Int64, "code": pl.String, "message": pl.String}, orient="row")


@dataclass(frozen=True)
class Strategy:
    """A model whose study has only the traits that it fits together, and what each split will `cost`.

    Its refits share the eigenvectors of K among the individuals `decomposed`, if that is given.
    """

    model: Model
    cost: Cost
    shortcut: Shortcut | None = None
    decomposed: Ints | None = None

    def prepare(self) -> None:
        """Computes, or fetches from the cache, what all the splits share."""
        if self.shortcut:
            self.shortcut.prepare()
        share_relationships(self.model)
        if self.decomposed is not None and (kernel := self.model.design.relationship):
            kernel.spectrum(self.decomposed)

    def holding_variances(self, seed: int) -> "Strategy":
        """With the variances of a fit to all the records, test records included."""
        design = self.model.design
        shortcut = self.shortcut
        method = self.model.method.holding(self.model.fit(design.study.y, stream(seed, "whole")))
        if isinstance(shortcut, ExactGblup):
            shortcut = replace(shortcut, variances=method.variances)
        return replace(self, model=Model(method, design), shortcut=shortcut)

    def predict(
        self, batch: SplitBatch, split: Ints, record: Ints, tick: Tick
    ) -> tuple[Floats, list[tuple[int, Notice]]]:
        """The `VALUES` (6, pairs, traits) for pairs sorted by split, and each split's troubles."""
        y = self.model.design.study.y
        values = np.full((len(VALUES), len(split), y.shape[1]), np.nan)
        solved = np.zeros(len(batch.numbers), bool)
        if self.shortcut:
            # A model with a shortcut has one genetic term, so its three values are the same.
            (values[0, :, 0], values[1:4, :, 0]), solved = self.shortcut.predict(batch.hidden[0], split, record, tick)
            values[4] = 1
        troubles = []
        for s in np.intersect1d(np.flatnonzero(~solved), split):
            tick(s)
            rows = slice(*np.searchsorted(split, [s, s + 1]))
            rng = stream(batch.seed, "fit", batch.numbers[s])
            values[:, rows], notices = refit(self.model, batch.training(y, s), record[rows], rng)
            troubles += [(int(batch.numbers[s]), notice) for notice in notices]
        return values, troubles


def strategy_for(model: Model, splits: int, hidden: float) -> Strategy:
    """The cheapest. `hidden` is the share of the records that a typical split hides."""
    refits = Strategy(model, refit_cost(model))
    others = list(_shortcuts(refits, hidden)) or _on_one_spectrum(refits, hidden)
    return min([refits, *others], key=lambda strategy: strategy.cost.operations(splits))


def _on_one_spectrum(refits: Strategy, hidden: float) -> Iterator[Strategy]:
    """Refits by the spectral solver, to which a hidden record is one more column."""
    method = refits.model.method
    design = refits.model.design
    kernel = design.relationship
    if not kernel or kernel.in_marker_space or method.joint or not method.forms_kernel or design.has_scores:
        return
    (whole,) = trainings_of(design, design.study.y, method.variances)
    records = len(whole.records)
    if records > MOST_DECOMPOSED or not whole.one_record_each:
        return
    assembly = Assembly([whole])
    solutions = method.variances.solutions * (2 if design.terms.marker_rule else 1)
    for solver in on_spectrum(assembly.model, whole.individuals):
        columns = solver.columns + hidden * records
        usual = solver_for(assembly, solutions).cost.operations(solutions) * (1 - hidden) ** 3
        saved = usual - solutions * solution_operations(records, columns)
        shared = holdout_cost(records, hidden)
        cost = Cost(refits.cost.memory + shared.memory, shared.once, refits.cost.each - saved)
        yield Strategy(refits.model, cost, decomposed=whole.individuals)


def _shortcuts(refits: Strategy, hidden: float) -> Iterator[Strategy]:
    model = refits.model
    design = model.design
    variances = model.method.variances
    if not model.method.linear or design.terms.marker_rule or design.terms.further_variances:
        return
    (whole,) = trainings_of(design, design.study.y, variances)
    records = len(whole.records)
    basis = least_squares_cost(records, whole.basis.rank)

    def by(shortcut: Shortcut, cost: Cost) -> Strategy:
        """Any split may need a refit after all."""
        memory = max(basis.memory + cost.memory, refits.cost.memory)
        return Strategy(model, Cost(memory, basis.each + cost.once, cost.each), shortcut)

    if (kernel := design.relationship) is None:
        yield Strategy(model, replace(refits.cost, each=sparse_operations(design)), SparseLeastSquares(whole))
    if hidden > MOST_HIDDEN or len(design.columns) > MOST_DENSE:
        return
    if kernel is None:
        yield by(ExactLeastSquares(whole), Cost(0, 0, (1e-4 if hidden * records > 1 else 1e-5) * SECOND))
        return
    if whole.two_variances and records <= MOST_DECOMPOSED:
        yield by(ByEigenvectors(whole, kernel, variances), holdout_cost(records, hidden))
    if whole.plain and isinstance(kernel, GenomicRelationship) and kernel.feature_count:
        yield by(ByMarkers(whole, kernel, variances), ridge_cost(records, kernel.feature_count, hidden))
