"""How far the covariances may lie from their estimates.

An estimate at or near a boundary is no centre of what the records allow: all the rest lies on one side of it. So the
uncertainty is taken around the most likely covariances under a prior that vanishes on the boundary,

    maximise   log L(θ) + Σ log|Σk(θ)|

which for a single variance is the gamma prior of Chung et al. (2013). Far from a boundary it changes next to nothing.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinfold.core.base.arrays import Floats
from kinfold.core.mixed.parameters import Parameters
from kinfold.core.mixed.reml import Estimate, covariance_derivatives, derivatives
from kinfold.core.mixed.solution import Likelihood, Solution

NEGLIGIBLE_SHIFT = 0.1
"""Variances that would all move by less than this share of themselves, or a tenth of that of the trait's, stay."""
MOST_SOLUTIONS = 2


@dataclass(frozen=True)
class Plausible:
    """The `solution` at the centre θ of the plausible covariances, which vary around it as `root` root'."""

    solution: Solution
    parameters: Parameters
    theta: Floats
    root: Floats

    @cached_property
    def _jacobians(self) -> list[Floats]:
        return self.parameters.jacobians(self.theta)

    @cached_property
    def _PVPy(self) -> Floats:
        solution = self.solution
        VPy = covariance_derivatives(solution, self.parameters, self._jacobians)
        return solution.solver.back(solution.working_P(VPy))

    def slopes(self, index: int) -> Floats:
        """How the loads of the term at `index`, Σ Z'Py, move along each column of `root`: (levels, facets, columns)."""
        solution = self.solution
        incidence = solution.model.terms[index].incidences[0]
        slopes = -solution.covariances[index] @ incidence.on_levels(self._PVPy)
        ZPy = incidence.on_levels(solution.Py[:, None])[:, :, 0]
        slopes[:, :, self.parameters.places[index]] += np.tensordot(ZPy, self._jacobians[index].T, 1)
        return np.asarray(slopes @ self.root)


def plausible(estimate: Estimate, likelihood: Likelihood) -> Plausible | None:
    """None for covariances that were given."""
    if (search := estimate.search) is None:
        return None
    parameters, solution = search.parameters, estimate.solution
    theta, score, information = search.theta, search.score, search.information
    for solutions in range(MOST_SOLUTIONS + 1):
        centre, curvature = _most_plausible(parameters, theta, score * search.informed, information)
        variances = theta[parameters.is_variance]
        shifts = np.abs(centre - theta)[parameters.is_variance]
        negligible = NEGLIGIBLE_SHIFT * np.maximum(variances, 0.1 * (variances > 0))
        if solutions == MOST_SOLUTIONS or (shifts < negligible).all():
            break
        del solution
        theta = centre
        solution = estimate.solution.solver.solve(parameters.covariances(centre))
        slope = derivatives(solution, parameters, theta, likelihood)
        score, information = slope.score, slope.information
    values, vectors = np.linalg.eigh(curvature)
    return Plausible(solution, parameters, theta, vectors / np.sqrt(values))


def _most_plausible(parameters: Parameters, theta: Floats, score: Floats, information: Floats) -> tuple[Floats, Floats]:
    """The optimum, and the curvature there, with the likelihood taken as quadratic around θ. By damped Newton steps.

    In a tiny sample the likelihood is all but flat, and the prior alone would carry the variances off. A slight ridge
    holds them within about the size of the trait's.
    """
    basis = parameters.constraint
    information = information + np.eye(len(theta))
    centre = theta + 1e-3 * parameters.is_variance
    for _ in range(200):
        whitened = np.linalg.inv(parameters.bounded(centre)) @ basis
        gradient = score - information @ (centre - theta) + np.einsum("kcjj->k", whitened)
        curvature = information + np.tensordot(whitened, whitened, ((1, 2, 3), (1, 3, 2)))
        step = np.linalg.solve(curvature, gradient)
        decrement = np.sqrt(max(step @ gradient, 0))
        centre = centre + step / (1 + decrement)
        if decrement < 1e-6:
            break
    return centre, curvature
