"""One fit of one trial, with those of the model's random terms that its plots can support."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.base.linear import independent_columns
from kinfold.core.design.design import Design
from kinfold.core.design.training import Training, training_of
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.mixed.parameters import Parameters
from kinfold.core.mixed.reml import Estimate, derivatives, estimate_covariances
from kinfold.core.mixed.solution import Solution, Solver
from kinfold.core.mixed.solvers import cheapest, dense_solvers
from kinfold.core.mixed.solvers.contrasts import contrast_solvers
from kinfold.core.mixed.terms import MixedModel

FEWEST_ERROR_DEGREES = 2
"""With fewer left for the residual, the other terms have all but reproduced the plots."""
ESSENTIAL = ("residual", "genetic")


@dataclass(frozen=True)
class TrialFit:
    """`dropped` names the random terms of the design that it does without."""

    assembly: Assembly
    estimate: Estimate
    dropped: tuple[str, ...]

    @property
    def training(self) -> Training:
        return self.assembly.trainings[0]

    @property
    def design(self) -> Design:
        return self.assembly.design

    @property
    def solution(self) -> Solution:
        return self.estimate.solution

    @cached_property
    def R(self) -> Floats:
        """The residual variance of each plot."""
        return self.solution.solver.residual.matrix(self.solution.covariances).diagonal()

    @cached_property
    def error_degrees(self) -> float:
        """tr(RP): the plots, less the effective dimensions of all the other terms."""
        return float(self.R @ self.solution.P_within.diagonal())

    def largest_optional_term(self) -> str | None:
        """By its effective dimension, σ² tr(PZKZ'), among those whose variance is not zero."""
        solution = self.solution
        parts = zip(solution.model.terms, solution.covariances, solution.traces("reml"), strict=True)
        sizes = {term.name: np.vdot(sigma, trace) for term, sigma, trace in parts if term.role not in ESSENTIAL}
        return max((name for name in sizes if sizes[name] > 1e-6), key=sizes.__getitem__, default=None)


def fit_trial(design: Design) -> TrialFit:
    """A term that the plots cannot tell from the others is dropped. So is one that leaves nothing for the error."""
    training = training_of(design, design.study.traits[0], design.study.y[:, 0])
    fit = _fit_without(training, ())
    while fit.error_degrees < FEWEST_ERROR_DEGREES or not fit.estimate.converged:
        if (largest := fit.largest_optional_term()) is None:
            break
        fit = _fit_without(training, (*fit.dropped, largest))
    if not fit.estimate.converged:
        raise InputError("not_converged", f"The variances of {quoted([training.trait])} did not converge.")
    return fit


def _fit_without(training: Training, dropped: Collection[str]) -> TrialFit:
    """And without any that prove inseparable."""
    design = training.design.without_terms(dropped) if dropped else training.design
    assembly = Assembly([replace(training, design=design)])
    try:
        estimate = estimate_covariances(_solver(assembly.model), "reml", design.study.workspace.progress)
    except InputError:
        return _fit_without(training, (*dropped, *_inseparable_terms(assembly.model)))
    return TrialFit(assembly, estimate, tuple(dropped))


def _solver(model: MixedModel) -> Solver:
    return cheapest([*dense_solvers(model), *contrast_solvers(model)])


def _inseparable_terms(model: MixedModel) -> list[str]:
    """Those whose information repeats that of the residual, the entries and the terms before them."""
    parameters = Parameters(model)
    theta = parameters.start()
    solution = _solver(model).solve(parameters.covariances(theta))
    information = derivatives(solution, parameters, theta, "reml").information
    order = np.argsort([term.role != "residual" for term in model.terms], kind="stable")
    informed = order[np.diag(information)[order] > 1e-7]
    unit = np.diag(information)[informed] ** -0.5
    separable = informed[independent_columns(information[np.ix_(informed, informed)] * np.outer(unit, unit), 1e-7)]
    lost = [term for index, term in enumerate(model.terms) if index not in separable]
    if not lost or any(term.role in ESSENTIAL for term in lost):
        raise InputError(
            "inseparable_variances",
            "The entries cannot be told from the error or from the model's factors: there are too few plots, or no "
            "entry is repeated from one level of a factor to another.",
        )
    return [term.name for term in lost]
