"""Generalised least squares for several traits at given covariances. X is block diagonal: each trait has its own.

β̂ = (X'V⁻¹X)⁻¹X'V⁻¹y,   P = V⁻¹ - V⁻¹X(X'V⁻¹X)⁻¹X'V⁻¹,   ĝ = K (Py) Σg for Py as (n, t)
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinfold.core.arrays import Floats, Ints
from kinfold.core.linear import inverse_cholesky
from kinfold.core.mixed.gls import Likelihood
from kinfold.core.multitrait.cells import Cells
from kinfold.core.multitrait.covariance import Covariance, Inverse


@dataclass(frozen=True)
class Equations:
    """X (n, t, r) and y (n, t, 1), in the covariance's coordinates. `trait` says whose each column of X is."""

    covariance: Covariance
    X: Floats
    y: Floats
    trait: Ints
    cells: Cells

    def solve(self, sigma: Floats) -> "Solution":
        inverse = self.covariance.invert(sigma)
        VX = inverse.solve(self.X)
        root = inverse_cholesky(inner(self.X, VX)).T
        return Solution(self, sigma, inverse, root, VX @ root)


def equations(covariance: Covariance, cells: Cells) -> Equations:
    designs, y = cells.designs, cells.y
    trait = np.repeat(np.arange(len(designs)), [X.shape[1] for X in designs])
    X = np.zeros((*y.shape, len(trait)))
    X[:, trait, np.arange(len(trait))] = covariance.forward(np.hstack(designs))
    return Equations(covariance, X, covariance.forward(y)[:, :, None], trait, cells)


def inner(A: Floats, B: Floats) -> Floats:
    """A'B, for vectors over the cells."""
    return A.reshape(-1, A.shape[2]).T @ B.reshape(-1, B.shape[2])


@dataclass(frozen=True)
class Solution:
    """Var(β̂) = `root` root', and A = V⁻¹X root (n, t, r), so that P = V⁻¹ - AA'."""

    equations: Equations
    sigma: Floats
    inverse: Inverse
    root: Floats
    A: Floats

    @cached_property
    def beta(self) -> Floats:
        return self.root @ inner(self.A, self.equations.y)[:, 0]

    @cached_property
    def Py(self) -> Floats:
        return self.P(self.equations.y)

    def P(self, B: Floats) -> Floats:
        return self.inverse.solve(B) - self.A @ inner(self.A, B)

    def log_likelihood(self, likelihood: Likelihood) -> float:
        """REML's is that of orthonormal error contrasts, as it is for one trait."""
        total = self.equations.cells.count * np.log(2 * np.pi) + self.inverse.log_determinant
        if likelihood == "reml":
            total -= np.log(2 * np.pi * np.diag(self.root) ** 2).sum()
        return float(-(total + np.vdot(self.equations.y, self.Py)) / 2)

    def on_individuals(self, B: Floats, j: int) -> Floats:
        """(Σg[:, j] ⊗ I)'B, back in the coordinates of the individuals. Of Py, K times it is trait j's ĝ."""
        return self.equations.covariance.back(self.sigma[0, j] @ B)

    @cached_property
    def leverage(self) -> Floats:
        """How much each cell's fitted value moves with the cell itself: the diagonal of I - (Σe ⊗ I)P, as (n, t)."""
        A = self.equations.covariance.back(self.A.reshape(len(self.A), -1)).reshape(self.A.shape)
        P = self.inverse.within_individuals() - A @ A.swapaxes(1, 2)
        return np.asarray(1 - np.einsum("jk,ikj->ij", self.sigma[1], P))
