"""From a design's records to the estimate of its variances, by the cheapest solver."""

import numpy as np

from kinfold.core.base.arrays import Floats
from kinfold.core.base.workspace import Progress
from kinfold.core.design.design import Design
from kinfold.core.design.training import Training, training_of
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.fitting.gxe_rank import with_best_rank
from kinfold.core.fitting.latest import from_latest_records
from kinfold.core.fitting.variances import VarianceRule
from kinfold.core.mixed.reml import LEAST_RESIDUAL, Estimate
from kinfold.core.mixed.solution import Solver
from kinfold.core.mixed.solvers import all_solvers, best_solver, cheapest, dense_solvers
from kinfold.core.mixed.solvers.iterative import Iterative

TRAITS_WORTH_A_SPECTRUM = 3
SETTLED = 0.7
"""The progress of a fit once its variances are known."""


def trainings_of(design: Design, y: Floats, rule: VarianceRule, only: int | None = None) -> list[Training]:
    """Variances that are given for an individual effect keep it in the model, though a training set has no repeats."""
    held = {trait for traits, matrices in rule.given.items() if "individual" in matrices for trait in traits}
    return [
        training_of(design, trait, y[:, j], keeps_individual_effect=trait in held)
        for j, trait in enumerate(design.study.traits)
        if only in (None, j)
    ]


def fullest_training(design: Design, rule: VarianceRule) -> Training:
    """Where traits are fitted one after another, the one with the most records stands for what each costs."""
    counts = np.sum(design.usable[:, None] & ~np.isnan(design.study.y), axis=0)
    return trainings_of(design, design.study.y, rule, only=int(counts.argmax()))[0]


def solver_for(assembly: Assembly, solutions: int) -> Solver:
    """A scan needs a direct solver, and a dense one unless its kernel has a pedigree's sparse inverse."""
    terms = assembly.design.terms
    if terms.scanned or terms.marker_rule:
        solvers = all_solvers if terms.uses_pedigree and not terms.marker_rule else dense_solvers
        return cheapest(solvers(assembly.model), solutions)
    return best_solver(assembly.model, solutions)


def settle(assembly: Assembly, rule: VarianceRule, least_residual: float = LEAST_RESIDUAL) -> Estimate:
    def with_solver(own: Assembly, solver: Solver) -> Estimate:
        return rule.settle(own, solver, settling_progress(assembly.design), least_residual)

    def estimate(own: Assembly) -> Estimate:
        solver = solver_for(own, rule.solutions)
        if rule.estimates and isinstance(solver, Iterative):
            return from_latest_records(own, solver, rule, with_solver)
        return with_solver(own, solver)

    return with_best_rank(assembly, estimate, rule) if assembly.is_factor_analytic else estimate(assembly)


def settling_progress(design: Design) -> Progress:
    """K comes before this part of a fit, and any reweighting or bagging after."""
    return design.study.workspace.within(0.5, SETTLED).progress


def decompose(training: Training) -> None:
    """Have the eigenvectors of K at hand, which makes the solver that uses them the cheapest."""
    kernel = training.design.relationship
    if training.plain and kernel and not (kernel.in_marker_space or kernel.has_sparse_inverse):
        kernel.spectrum(training.individuals)
