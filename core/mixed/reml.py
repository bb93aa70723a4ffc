"""Variances by REML or ML: average information (Gilmour, Thompson and Cullis 1995) with step control.

    score_k = (y'PVkPy - tr(PVk)) / 2,   information_kl = y'PVk P VlPy / 2

ML has V⁻¹ in place of P in the trace. Each step maximises that quadratic subject to θ ≥ 0, so a variance can reach
zero exactly, and can leave it again.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from kinfold.core.arrays import Bools, Floats
from kinfold.core.errors import InputError, quoted
from kinfold.core.mixed.gls import Equations, Likelihood, Solution
from kinfold.core.mixed.structure import Structure
from kinfold.core.workspace import Progress, no_progress

MOST_ITERATIONS = 100
LEAST_RESIDUAL = 1e-6
"""As a share of its starting value. V may be singular without it."""


@dataclass(frozen=True)
class Estimate:
    """`information` is None for variances that were given. `bounded` marks those that ended at their lower limit."""

    solution: Solution
    information: Floats | None
    bounded: Bools
    converged: bool = True

    @property
    def unresolved(self) -> bool:
        """Whether the residual variance stopped at a floor that only single precision sets."""
        return bool(self.bounded[-1]) and _least_residual(self.solution.equations) > LEAST_RESIDUAL


def given_variances(equations: Equations, theta: Floats) -> Estimate:
    return Estimate(equations.solve(theta), None, np.zeros(len(theta), bool))


def given_ratios(equations: Equations, ratios: Floats, likelihood: Likelihood) -> Estimate:
    """θ is a multiple of `ratios`, and only that multiple is estimated."""
    return given_variances(equations, ratios * equations.solve(ratios).best_scale(likelihood))


def estimate_variances(equations: Equations, likelihood: Likelihood, progress: Progress = no_progress) -> Estimate:
    if len(equations.covariance.structure.components) == 1:
        solution = given_ratios(equations, np.ones(1), likelihood).solution
        return Estimate(solution, solution.degrees(likelihood) / (2 * solution.theta[None] ** 2), np.zeros(1, bool))
    theta = _start(equations)
    floor = np.zeros(len(theta))
    floor[-1] = _least_residual(equations) * theta[-1]
    solution, earlier = equations.solve(theta), None
    for iteration in range(MOST_ITERATIONS):
        progress(1 - 0.7**iteration, "estimating variances")
        theta, (score, information) = solution.theta, _derivatives(solution, likelihood)
        if not iteration:
            _check_separable(solution, information)
        curvature = secant(information, theta - earlier[0], earlier[1] - score) if earlier else information
        step = _step(solution, score, curvature, floor, likelihood)
        # A gain of g in log likelihood is a step of √(2g) standard errors.
        if score @ step - step @ curvature @ step / 2 < max(1e-12, 100 * solution.inverse.resolution):
            return Estimate(solution, information, theta <= floor * (1 + 1e-9))
        earlier, baseline = (theta, score), solution.log_likelihood(likelihood)
        # Two factorisations of a large V should not be held at once.
        del solution
        solution, climbed = _climb(equations, theta, step, baseline, likelihood)
        if not climbed:
            break
    return Estimate(solution, _derivatives(solution, likelihood)[1], solution.theta <= floor * (1 + 1e-9), False)


def _least_residual(equations: Equations) -> float:
    return max(LEAST_RESIDUAL, 1e3 * equations.covariance.resolution)


def _start(equations: Equations) -> Floats:
    """Half of the variance around the fixed effects for the residual, and equal shares of the rest for the others."""
    structure, (N, rank) = equations.covariance.structure, equations.X.shape
    records = equations.covariance.rotation.back(equations.y) / equations.covariance.rotation.scale**2
    theta = records @ records / (N - rank) / 2 / _contributions(structure)
    theta[:-1] /= len(theta) - 1
    return np.asarray(theta)


def _contributions(structure: Structure) -> Floats:
    """What a unit of each variance adds to the variance among the records, whatever the scale of K or the weights."""
    return np.append(structure.spreads[:-1], np.mean(1 / structure.weights))


def _derivatives(solution: Solution, likelihood: Likelihood) -> tuple[Floats, Floats]:
    Py, A = solution.Py, solution.A
    products = solution.equations.covariance.times(np.column_stack([Py, A]))
    VPy, traces = products[:, :, 0], solution.inverse.traces()
    if likelihood == "reml":
        traces = traces - np.einsum("kij,ij->k", products[:, :, 1:], A)
    information = VPy @ solution.P(VPy.T) / 2
    return (VPy @ Py - traces) / 2, (information + information.T) / 2


def _units(solution: Solution) -> Floats:
    """For each variance, the value at which it alone would make up the total."""
    contributions = _contributions(solution.equations.covariance.structure)
    return np.asarray((solution.theta @ contributions) / contributions)


def _check_separable(solution: Solution, information: Floats) -> None:
    covariance, unit = solution.equations.covariance, _units(solution)
    values, vectors = np.linalg.eigh(information * np.outer(unit, unit))
    if values[0] > max(1e-12 * len(solution.Py), 100 * covariance.resolution):
        return
    names = np.array(covariance.structure.components)[np.abs(vectors[:, 0]) > 0.01]
    raise InputError(
        "inseparable_variances",
        f"The records cannot tell the variance of {quoted(names)} from "
        f"{'one another' if len(names) > 1 else 'the fixed effects'}. That happens when a random class has one level, "
        "one record to a level or the levels of a factor, when `gxe` has one environment, and when individuals are "
        "unrelated or too few. Remove the term, or give `variances`.",
    )


def secant(information: Floats, step: Floats, fall: Floats) -> Floats:
    """Near the optimum, correct the curvature along the last step by the fall in the score that it caused (BFGS).

    Average information alone converges only linearly, and slowly in small samples.
    """
    expected = information @ step
    if not (0 < step @ expected < 1 and step @ fall > 0.05 * (step @ expected)):
        return information
    return information - np.outer(expected, expected) / (step @ expected) + np.outer(fall, fall) / (step @ fall)


def _step(solution: Solution, score: Floats, curvature: Floats, floor: Floats, likelihood: Likelihood) -> Floats:
    """Newton's step within the bounds. The residual falls at most tenfold, since V may be singular without it."""
    theta = solution.theta
    lowest = floor.copy()
    lowest[-1] = max(floor[-1], theta[-1] / 10)
    unit = _units(solution)
    values, vectors = np.linalg.eigh(curvature * np.outer(unit, unit))
    # Along a direction that the records say nothing about, the floor on the curvature keeps θ where it is.
    root = np.sqrt(np.maximum(values, 1e-9 * solution.degrees(likelihood)))[:, None] * vectors.T
    target = root @ ((theta - lowest) / unit) + np.linalg.solve(root.T, score * unit)
    return np.asarray(lowest + unit * nnls(root, target)[0] - theta)


def _climb(
    equations: Equations, theta: Floats, step: Floats, baseline: float, likelihood: Likelihood
) -> tuple[Solution, bool]:
    """Halve the step until the likelihood does not fall by more than its own rounding error."""
    for halvings in range(20):
        try:
            solution = equations.solve(np.maximum(theta + step / 2**halvings, 0))
        except np.linalg.LinAlgError:
            continue
        noise = len(equations.y) * max(1e-11, 10 * solution.inverse.resolution)
        if solution.log_likelihood(likelihood) >= baseline - noise:
            return solution, True
        del solution
    return equations.solve(theta), False
