"""Σg and Σe by REML or ML: average information, with each step kept among the positive semi-definite matrices.

V is linear in the entries θ of the two matrices, so that with Vk = ∂V/∂θk

    score_k = (y'PVkPy - tr(PVk)) / 2,   information_kl = y'PVk P VlPy / 2

ML has V⁻¹ in place of P in the trace. Traits must have a variance near 1, and K a spread of 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kinfold.core.arrays import Bools, Floats
from kinfold.core.errors import InputError, quoted
from kinfold.core.mixed.gls import Likelihood
from kinfold.core.mixed.reml import secant
from kinfold.core.multitrait.cells import Cells
from kinfold.core.multitrait.gls import Equations, Solution, inner
from kinfold.core.multitrait.step import best_step
from kinfold.core.workspace import Progress, no_progress

MOST_ITERATIONS = 200
STEPS_REMEMBERED = 5
SINGULAR_BELOW = 1e-12
"""For an eigenvalue of the information, scaled to a diagonal of 1."""
ENOUGH = 1e-9
"""A gain of g in log likelihood is a step of √(2g) standard errors."""


@dataclass(frozen=True)
class Estimate:
    """Σ = Σk θk `basis`[k] (p, 2, t, t), apart from entries that the records say nothing about, which are `unknown`.

    `information` is that of θ. An eigenvalue below its matrix's `limits` (2, 1) lies on the boundary. Given matrices
    have no parameters and no boundary.
    """

    solution: Solution
    basis: Floats
    information: Floats
    unknown: Bools
    limits: Floats
    converged: bool = True


def given_covariances(equations: Equations, sigma: Floats, unknown: Bools) -> Estimate:
    limits = np.full((2, 1), -np.inf)
    return Estimate(equations.solve(sigma), np.zeros((0, *sigma.shape)), np.zeros((0, 0)), unknown, limits)


def estimate_covariances(
    equations: Equations, likelihood: Likelihood, diagonal: bool, progress: Progress = no_progress
) -> Estimate:
    """With `diagonal`, the residual covariances are zero.

    An entry without information stays a parameter. It does not touch the likelihood, and moves only to let the others
    be any that some positive semi-definite matrix has.
    """
    traits = equations.cells.traits
    basis, floor = _basis(len(traits), diagonal), _residual_floor(equations.cells, likelihood)
    solution = equations.solve(_start(equations, basis))
    score, information = _derivatives(solution, basis, likelihood)
    informed = np.diag(information) > 1e-8
    _check_separable(information, basis, informed, traits)
    history: list[tuple[Floats, Floats]] = []
    for iteration in range(MOST_ITERATIONS):
        progress(1 - 0.8**iteration, "estimating covariances")
        curvature = _curvature(information, history, informed)
        step = best_step(score * informed, curvature, basis, _room(solution.sigma, floor))
        promised = float((score * informed) @ step - step @ curvature @ step / 2)
        if converged := abs(promised) < ENOUGH:
            break
        line = _Line(equations, likelihood, floor, solution.sigma, np.tensordot(step, basis, 1))
        baseline = solution.log_likelihood(likelihood)
        # Two factorisations of a large V should not be held at once.
        del solution
        solution, climbed = line.climb(baseline, promised)
        if not climbed:
            break
        earlier, (score, information) = score, _derivatives(solution, basis, likelihood)
        history.append((np.tensordot(basis, np.triu(solution.sigma - line.start), 3), earlier - score))
    unknown, limits = basis[~informed].sum(axis=0) > 0, np.array([[0], [floor]]) + 1e-6
    # Steps stop just inside the boundary, and what that leaves of a genetic variance would rank individuals by noise.
    if (vanished := np.diag(solution.sigma[0]) < limits[0]).any():
        sigma = np.stack([solution.sigma[0] * np.outer(~vanished, ~vanished), solution.sigma[1]])
        del solution
        solution = equations.solve(sigma)
    return Estimate(solution, basis[informed], information[np.ix_(informed, informed)], unknown, limits, converged)


def _basis(t: int, diagonal: bool) -> Floats:
    """∂Σ/∂θk for each free entry: (p, 2, t, t)."""
    entries = [(c, j, k) for c in (0, 1) for j in range(t) for k in range(j, t) if j == k or not (c and diagonal)]
    basis = np.zeros((len(entries), 2, t, t))
    for B, (c, j, k) in zip(basis, entries, strict=True):
        B[c, j, k] = B[c, k, j] = 1
    return basis


def _residual_floor(cells: Cells, likelihood: Likelihood) -> float:
    """The least eigenvalue of Σe, since V may be singular without it.

    The likelihood can also rise without limit, and ever more steeply, as Σe becomes singular: under ML, because a
    centred K leaves the mean no genetic variance, and where a few individuals can be fitted exactly. So stop sooner.
    """
    return 1e-3 if likelihood == "ml" or cells.thin.any() else 1e-6


def _start(equations: Equations, basis: Floats) -> Floats:
    """Half of the traits' correlations for each matrix. Missing cells are 0, which shrinks them."""
    y = equations.y[:, :, 0] / np.linalg.norm(equations.y[:, :, 0], axis=0)
    return np.asarray(basis.sum(axis=0) * (0.99 * y.T @ y + 0.01 * np.eye(y.shape[1])) / 2)


def _derivatives(solution: Solution, basis: Floats, likelihood: Likelihood) -> tuple[Floats, Floats]:
    related, Py = solution.equations.covariance.related, solution.Py
    vectors = np.concatenate([Py, solution.A], axis=2) if likelihood == "reml" else Py
    products = np.stack([related(vectors.reshape(len(Py), -1)).reshape(vectors.shape), vectors])
    gradient = (np.tensordot(products, vectors, ((1, 3), (0, 2))) - solution.inverse.traces()) / 2
    VPy = np.tensordot(products[..., 0], basis.transpose(1, 2, 3, 0), ((0, 2), (0, 1)))
    information = inner(VPy, solution.P(VPy)) / 2
    return np.tensordot(basis, gradient, 3), (information + information.T) / 2


def _check_separable(information: Floats, basis: Floats, informed: Bools, traits: Sequence[str]) -> None:
    """A covariance may be unknown. A variance may not, nor may a genetic entry be known only together with others.

    Residual covariances may: their average information is singular whenever few individuals have both traits.
    """
    needed = informed | np.einsum("kcjj->k", basis).astype(bool)
    unit = np.where(informed, np.diag(information), np.inf)[needed] ** -0.5
    values, vectors = np.linalg.eigh(information[np.ix_(needed, needed)] * np.outer(unit, unit))
    confounded = basis[needed][np.square(vectors[:, values < SINGULAR_BELOW]).sum(axis=1) > 1e-4].sum(axis=0)
    if (lost := confounded[0].sum(axis=0) + np.diag(confounded[1])).any():
        raise inseparable([trait for trait, count in zip(traits, lost, strict=True) if count])


def inseparable(traits: Sequence[str]) -> InputError:
    return InputError(
        "inseparable_variances",
        f"The records cannot tell the genetic from the residual variation of {quoted(traits, 12)}. That happens when "
        "individuals are unrelated, all alike or too few, and when the fixed terms take up the relationships. "
        "Check the ids and the relationships, or use fewer traits or terms.",
    )


def _curvature(information: Floats, history: list[tuple[Floats, Floats]], informed: Bools) -> Floats:
    """The information, corrected by the last steps.

    It is first raised by about what one individual adds, for the entries that rest on very few. The last, slight ridge
    holds θ still where the records say nothing.
    """
    information = information + 0.3 * np.eye(len(informed))
    for step, fall in history[-STEPS_REMEMBERED:]:
        information = secant(information, step, fall)
    return np.asarray(information * np.outer(informed, informed) + np.diag(1e-6 + 1e-13 * np.diag(information)))


def _room(sigma: Floats, floor: float) -> Floats:
    """How far each matrix may fall in one step: Σg to zero, and Σe tenfold."""
    values, vectors = np.linalg.eigh(sigma[1])
    return np.stack([sigma[0], (vectors * (values - np.maximum(values / 10, floor))) @ vectors.T])


@dataclass(frozen=True)
class _Line:
    """The matrices `start` + length × `change`."""

    equations: Equations
    likelihood: Likelihood
    floor: float
    start: Floats
    change: Floats

    def climb(self, baseline: float, promised: float) -> tuple[Solution, bool]:
        """Halve the step until the likelihood falls by no more than its rounding error, or stretch a timid one."""
        noise = 1e-11 * self.equations.cells.count
        for length in 0.5 ** np.arange(20):
            solution, height = self._try(self.start + length * self.change)
            if solution and height >= baseline - noise:
                if length < 1 or height - baseline < 1.5 * promised + noise:
                    return solution, True
                del solution
                return self.equations.solve(self._stretch(height)), True
            del solution
        return self.equations.solve(self.start), False

    def _stretch(self, height: float) -> Floats:
        """Double the step while that gains, bending it along the boundary. Small samples can need it."""
        best, lowest = self.start + self.change, np.linalg.eigvalsh(self.start + self.change) / 10
        lowest[0], lowest[1] = 0, np.maximum(lowest[1], self.floor)
        for length in 2.0 ** np.arange(1, 20):
            values, vectors = np.linalg.eigh(self.start + length * self.change)
            sigma = (vectors * np.maximum(values, lowest)[:, None]) @ vectors.swapaxes(1, 2)
            if (higher := self._try(sigma)[1]) <= height:
                break
            best, height = sigma, higher
        return best

    def _try(self, sigma: Floats) -> tuple[Solution | None, float]:
        try:
            solution = self.equations.solve(sigma)
        except np.linalg.LinAlgError:
            return None, -np.inf
        return solution, solution.log_likelihood(self.likelihood)
