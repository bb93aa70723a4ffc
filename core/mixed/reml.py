"""Covariances by REML or ML: average information (Gilmour, Thompson and Cullis 1995) with step control.

    score_k = (y'PVkPy - tr(PVk)) / 2,   information_kl = y'PVk P VlPy / 2,   where Vk = ∂V/∂θk

ML has V⁻¹ in place of P in the trace. Each step maximises that quadratic among the positive semi-definite matrices, so
a variance can reach zero or a matrix lose rank, and either can come back.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.workspace import Progress, no_progress
from kinfold.core.mixed.parameters import Parameters
from kinfold.core.mixed.separability import check_separable
from kinfold.core.mixed.solution import Likelihood, Solution, Solver
from kinfold.core.mixed.step import best_step
from kinfold.core.mixed.terms import Covariances

MOST_ITERATIONS = 200
STEPS_REMEMBERED = 5
MOST_EXCESS = 10
ENOUGH = 1e-9
"""A gain of g in log likelihood is a step of √(2g) standard errors."""
ENOUGH_WITH_LOADINGS = 1e-5
"""Σ is not linear in its loadings, so the last digits would take many steps."""
LEAST_RESIDUAL = 1e-6
"""As a share of the trait's variance. V may be singular without it."""
VANISHED = 1e-6
"""A variance within this share of its limit lies on the boundary."""


@dataclass(frozen=True)
class Search:
    """Where the search ended, in the units of `parameters`. The records say nothing about θk unless it is `informed`.

    `floors` (terms,) has the least eigenvalue that each matrix was allowed.
    """

    parameters: Parameters
    theta: Floats
    score: Floats
    information: Floats
    informed: Bools
    floors: Floats
    converged: bool

    @cached_property
    def vanished(self) -> Bools:
        """The variances that ended at their limit: (terms, f)."""
        return np.asarray(np.einsum("cjj->cj", self.parameters.bounded(self.theta)) < self._limits)

    @property
    def lost_rank(self) -> Bools:
        """The matrices that are singular for more reason than a variance of zero: (terms,)."""
        return np.asarray(self.nullities > self.vanished.sum(axis=1))

    @cached_property
    def nullities(self) -> Ints:
        return np.asarray((np.linalg.eigvalsh(self.parameters.bounded(self.theta)) < self._limits).sum(axis=1))

    @property
    def _limits(self) -> Floats:
        return self.floors[:, None] + VANISHED


@dataclass(frozen=True)
class Estimate:
    """`search` is None for covariances that were given."""

    solution: Solution
    search: Search | None = None

    @property
    def converged(self) -> bool:
        return self.search is None or self.search.converged

    @property
    def unresolved(self) -> bool:
        """Whether a residual variance stopped at a floor that only single precision sets."""
        if self.search is None:
            return False
        return bool((self.search.vanished.any(axis=1) & (self.search.floors > LEAST_RESIDUAL)).any())


def given_ratios(solver: Solver, ratios: Covariances, likelihood: Likelihood) -> Estimate:
    """The covariances are a multiple of `ratios`, and only that multiple is estimated."""
    scale = solver.solve(ratios).best_scale(likelihood)
    return Estimate(solver.solve(tuple(scale * sigma for sigma in ratios)))


def estimate_covariances(
    solver: Solver,
    likelihood: Likelihood,
    progress: Progress = no_progress,
    least_residual: float = LEAST_RESIDUAL,
    near: Covariances | None = None,
) -> Estimate:
    """A covariance that the records say nothing about stays a parameter. It does not touch the likelihood, and moves
    only to let the others be any that some positive semi-definite matrix has.
    """
    parameters = Parameters(solver.model)
    theta = parameters.near(near) if near else parameters.start()
    solution = solver.solve(parameters.covariances(theta))
    if len(theta) == 1:
        return _scaled(solution, parameters, theta, likelihood)
    floors = solver.model.is_residual * max(least_residual, 1e3 * solver.resolution * parameters.all_variances)
    climb = _Climb(solver, parameters, likelihood, floors)
    slope = derivatives(solution, parameters, theta, likelihood)
    informed = np.diag(slope.information) > max(1e-8, 100 * solution.resolution)
    check_separable(parameters, slope.information, informed, solution.resolution)
    history: list[tuple[Floats, Floats]] = []
    for iteration in range(MOST_ITERATIONS):
        progress(1 - 0.75**iteration, "estimating variances")
        score = slope.score
        curvature = _curvature(parameters, slope, history, informed)
        step = best_step(score * informed, curvature, parameters.constraint, climb.room(theta))
        promised = float((score * informed) @ step - step @ curvature @ step / 2)
        rounding = min(len(solver.model.y) / 30, 100) * solution.resolution
        if converged := abs(promised) < max(rounding, ENOUGH_WITH_LOADINGS if parameters.has_loadings else ENOUGH):
            break
        earlier_theta = theta
        baseline = solution.log_likelihood(likelihood)
        # Two factorisations of a large V should not be held at once.
        del solution
        theta, solution = climb.along(theta, step, baseline, promised)
        if theta is earlier_theta:
            break
        slope = derivatives(solution, parameters, theta, likelihood)
        history.append((theta - earlier_theta, score - slope.score))
    if not np.array_equal(settled := snapped(parameters, theta), theta):
        del solution
        solution = solver.solve(parameters.covariances(settled))
    return Estimate(solution, Search(parameters, settled, slope.score, slope.information, informed, floors, converged))


@dataclass(frozen=True)
class Derivatives:
    """For each parameter, the `observed` y'PVkPy and its expectation tr(PVk), and the average information."""

    observed: Floats
    expected: Floats
    information: Floats

    @property
    def score(self) -> Floats:
        return (self.observed - self.expected) / 2


def derivatives(solution: Solution, parameters: Parameters, theta: Floats, likelihood: Likelihood) -> Derivatives:
    jacobians = parameters.jacobians(theta)
    VPy = covariance_derivatives(solution, parameters, jacobians)
    pairs = zip(jacobians, solution.traces(likelihood), strict=True)
    traces = np.concatenate([np.tensordot(jacobian, own, 2) for jacobian, own in pairs])
    information = VPy.T @ solution.working_P(VPy) / 2
    return Derivatives(solution.working_Py @ VPy, traces, (information + information.T) / 2)


def covariance_derivatives(solution: Solution, parameters: Parameters, jacobians: list[Floats]) -> Floats:
    """VkPy = Z (∂Σ/∂θk ⊗ K) Z'Py for every parameter, in the solver's coordinates."""
    Py = solution.working_Py[:, None]
    VPy = np.zeros((len(Py), len(parameters.units)))
    for factors in solution.solver.factors:
        KU = factors.through_kernel(Py)[1][:, :, 0]
        effects = np.tensordot(KU, jacobians[factors.index].T, 1)
        VPy[:, parameters.places[factors.index]] += factors.incidence.on_observations(effects)
    return VPy


def _scaled(solution: Solution, parameters: Parameters, theta: Floats, likelihood: Likelihood) -> Estimate:
    """With a residual variance alone, the optimum is known."""
    theta = theta * solution.best_scale(likelihood)
    information = solution.degrees(likelihood) / (2 * theta[None] ** 2)
    search = Search(parameters, theta, np.zeros(1), information, np.ones(1, bool), np.zeros(1), converged=True)
    return Estimate(solution.solver.solve(parameters.covariances(theta)), search)


def _curvature(
    parameters: Parameters, slope: Derivatives, history: list[tuple[Floats, Floats]], informed: Bools
) -> Floats:
    """The information, corrected for how far off each term is, and by the last steps.

    A matrix's entries may rest on very few individuals, so theirs is first raised by about what one adds. The last,
    slight ridge holds θ still where the records say nothing.
    """
    in_matrix = np.array([term.facets > 1 for term in parameters.terms])[parameters.term]
    excess = _excess(parameters, slope, informed)
    information = slope.information / np.sqrt(np.outer(excess, excess)) + np.diag(0.3 * in_matrix)
    for step, fall in history[-STEPS_REMEMBERED:]:
        information = _secant(information, step, fall)
    return np.asarray(information * np.outer(informed, informed) + np.diag(1e-6 + 1e-13 * np.diag(information)))


def _excess(parameters: Parameters, slope: Derivatives, informed: Bools) -> Floats:
    """How many times its expectation a term's y'PVkPy is, for each of its parameters. It is 1 at an inner optimum.

    The average information is too large by as much, so that a variance would creep up, or fall far too low.
    """
    counted = parameters.is_variance & informed
    observed = np.bincount(parameters.term, slope.observed * counted)
    expected = np.bincount(parameters.term, slope.expected * counted)
    excess = np.divide(observed, expected, out=np.ones(len(expected)), where=expected > 0)
    return np.asarray(excess.clip(1 / MOST_EXCESS, MOST_EXCESS)[parameters.term])


def _secant(information: Floats, step: Floats, fall: Floats) -> Floats:
    """Near the optimum, correct the curvature along a step by the fall in the score that it caused (BFGS).

    Average information alone converges only linearly, and slowly in small samples.
    """
    expected = information @ step
    if not (0 < step @ expected < 1 and step @ fall > 0.05 * (step @ expected)):
        return information
    return information - np.outer(expected, expected) / (step @ expected) + np.outer(fall, fall) / (step @ fall)


def snapped(parameters: Parameters, theta: Floats) -> Floats:
    """Steps may stop just inside the boundary, and what that leaves of a genetic variance would rank by noise."""
    matrices = parameters.bounded(theta)
    kept = (np.einsum("cjj->cj", matrices) >= VANISHED) | parameters.model.is_residual[:, None]
    return theta if kept.all() else parameters.with_bounded(theta, matrices * kept[:, :, None] * kept[:, None])


@dataclass(frozen=True)
class _Climb:
    """How far θ may move, and how far it should."""

    solver: Solver
    parameters: Parameters
    likelihood: Likelihood
    floors: Floats

    def room(self, theta: Floats) -> Floats:
        """How far each matrix may fall in one step: to zero, but a residual only tenfold."""
        values, vectors = np.linalg.eigh(self.parameters.bounded(theta))
        return np.asarray((vectors * (values - self._lowest(values))[:, None]) @ vectors.swapaxes(1, 2))

    def _lowest(self, eigenvalues: Floats) -> Floats:
        return np.asarray(np.maximum(eigenvalues / 10, self.floors[:, None]) * self.solver.model.is_residual[:, None])

    def along(self, theta: Floats, step: Floats, baseline: float, promised: float) -> tuple[Floats, Solution]:
        """Halve the step until the likelihood falls by no more than its rounding error, or stretch a timid one.

        Where no step climbs, θ itself comes back.
        """
        for length in 0.5 ** np.arange(20):
            moved = theta + length * step
            if (solution := self._solve(moved)) is None:
                continue
            gain = solution.log_likelihood(self.likelihood) - baseline
            noise = len(self.solver.model.y) * max(1e-11, 10 * solution.resolution)
            if gain >= -noise and (length < 1 or promised > 1 or gain < 1.5 * promised + noise):
                return moved, solution
            del solution
            if gain >= -noise:
                theta = self._stretched(theta, step, baseline + gain)
                break
        return theta, self.solver.solve(self.parameters.covariances(theta))

    def _stretched(self, theta: Floats, step: Floats, height: float) -> Floats:
        """Double the step while that gains, bending it along the boundary. Small samples can need it."""
        best: Floats = theta + step
        lowest = self._lowest(np.linalg.eigvalsh(self.parameters.bounded(best)))
        for length in 2.0 ** np.arange(1, 20):
            values, vectors = np.linalg.eigh(self.parameters.bounded(theta + length * step))
            allowed = (vectors * np.maximum(values, lowest)[:, None]) @ vectors.swapaxes(1, 2)
            further = self.parameters.with_bounded(theta + length * step, allowed)
            solution = self._solve(further)
            if solution is None or (higher := solution.log_likelihood(self.likelihood)) <= height:
                break
            best, height = further, higher
        return best

    def _solve(self, theta: Floats) -> Solution | None:
        try:
            return self.solver.solve(self.parameters.covariances(theta))
        except np.linalg.LinAlgError:
            return None
