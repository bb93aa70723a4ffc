"""A scan in which each marker has its own REML estimate of the ratio γ = σg² / σe².

With V = V₀ + γ ZKZ', one decomposition serves every γ: Z'V⁻¹Z = H' diag(1 / (1 + γd)) H. A block of markers is
rotated by H once, and its REML criterion

    log|V| + log|X'V⁻¹X| + log x'Px + df log rss

follows on a whole grid of γ from a few thin products. It is smooth in log γ, so a spline finds the optimum between the
grid's points. Any further variances are in V₀, and keep the null model's ratio to the residual.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.interpolate import BSpline, make_interp_spline
from scipy.linalg import eigh, solve_triangular

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.forms import QuadraticForm
from kinfold.core.base.linear import precision, product
from kinfold.core.design.training import Training
from kinfold.core.mixed.solution import Solution
from kinfold.core.mixed.solvers import cheapest, dense_solvers
from kinfold.core.mixed.solvers.gls import DenseSolver
from kinfold.core.scan.scanner import Moments, Scanner, Tests, tests_of

LOG_RATIOS = np.linspace(-11.5, 11.5, 47)
"""The grid of log(γ d), which takes the heritability within 1e-5 of 0 and of 1."""
REFINEMENT = 10
"""The points at which the spline is searched, for each of the grid's."""


@dataclass(frozen=True)
class RatioGrid:
    """`scanner` has a null model for each γ, and `criterion` is log|V| + log|X'V⁻¹X| for each."""

    scanner: Scanner
    criterion: Floats

    def tests(self, moments: Moments) -> Tests:
        """One test for each marker, at its own γ."""
        total = self.scanner.total[:, None]
        df = self.scanner.df[0]
        explained = np.isnan(moments.xx).any(axis=0)
        xx = np.where(explained, 1, moments.xx)
        xy = np.where(explained, 0, moments.xy)
        left = np.maximum(total - xy**2 / xx, 1e-15 * total)
        weights = _weights_at_minimum(self.criterion[:, None] + np.log(xx) + df * np.log(left))
        best_xx, best_total = (np.exp((weights * np.log(values)).sum(axis=0)) for values in (xx, total))
        best_xx[explained] = np.nan
        effect = (weights * xy / xx).sum(axis=0)
        return tests_of(Moments(best_xx[None], (effect * best_xx)[None]), best_total, df)


def ratio_grid(training: Training, null: Solution, individuals: Ints) -> RatioGrid:
    d, H, c, outside = _diagonalise(training, null)
    unit = null.model.terms[0].spread * training.design.weights[training.records].mean()
    w = 1 / (1 + np.exp(LOG_RATIOS)[:, None] / unit * d)
    weighted = w[:, :, None] * c
    L = np.linalg.cholesky(c.T @ weighted + outside)
    # The last column of V⁻¹[X y]L⁻ᵀ is Py / √(y'Py), and the others are A.
    whitened = np.linalg.solve(L, weighted.transpose(0, 2, 1))
    whitened = product(H.T, whitened.reshape(-1, len(d)).T).T.reshape(whitened.shape)
    pivots = np.diagonal(L, axis1=1, axis2=2)
    scanner = Scanner(
        individuals,
        QuadraticForm(np.zeros_like(w), H, w),
        whitened[:, :-1].transpose(0, 2, 1),
        whitened[:, -1] * pivots[:, -1:],
        pivots[:, -1] ** 2,
        np.full(len(w), null.degrees("reml") - 1.0),
        null.solver.resolution,
    )
    return RatioGrid(scanner, 2 * np.log(pivots[:, :-1]).sum(axis=1) - np.log(w).sum(axis=1))


def _diagonalise(training: Training, null: Solution) -> tuple[Floats, Floats, Floats, Floats]:
    """d, H, c and C, such that for B = [X y]: Z'V⁻¹B = H' diag(w) c and B'V⁻¹B = c' diag(w) c + C."""
    model, kernel, individuals = null.model, training.design.relationship, training.individuals
    assert kernel
    B = np.column_stack([training.Q, model.deviations])
    if training.plain:
        spectrum = kernel.spectrum(individuals)
        return spectrum.values, spectrum.vectors.T, product(spectrum.vectors.T, B), np.zeros((B.shape[1],) * 2)
    others = zip(model.terms, null.covariances, strict=True)
    solver = null.solver if isinstance(null.solver, DenseSolver) else cheapest(dense_solvers(model), 1)
    inverse = solver.invert(tuple(sigma / null.residual_variance * (term.role != "genetic") for term, sigma in others))
    solved = solver.back(inverse.solve(solver.forward(B)))
    m = len(individuals)
    L = np.linalg.cholesky(inverse.form(training.Z).between(np.eye(m)))
    d, E = eigh(L.T @ kernel.block(individuals, individuals) @ L, driver="evd")
    c = E.T @ solve_triangular(L, training.Z.T @ solved, lower=True)
    outside = np.zeros((B.shape[1],) * 2) if training.one_record_each else B.T @ solved - c.T @ c
    return np.maximum(d, 0), (L @ E).T.astype(precision(m**3)), c, outside


def _weights_at_minimum(values: Floats) -> Floats:
    """For each column of `values` (grid, markers), the weights that interpolate the grid where that column is least."""
    spline = _cardinal_spline(len(values))
    last = (len(values) - 1) * REFINEMENT
    fine = spline(np.arange(last + 1) / REFINEMENT) @ (values - values.min(axis=0))
    best = np.clip(fine.argmin(axis=0), 1, last - 1)
    before, at, after = (fine[best + shift, np.arange(fine.shape[1])] for shift in (-1, 0, 1))
    vertex = (before - after) / (2 * np.maximum(before - 2 * at + after, 1e-300))
    return np.asarray(spline((best + np.clip(vertex, -1, 1)) / REFINEMENT).T)


@cache
def _cardinal_spline(points: int) -> BSpline:
    return make_interp_spline(np.arange(points), np.eye(points), k=7)
