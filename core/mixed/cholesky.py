"""V = σg² K + σe² diag(1/weight), for one record each, inverted by a Cholesky factorisation at each θ.

For one trait this beats an eigendecomposition: REML needs only a few θ, and L⁻¹ is triangular, which halves a scan.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinfold.core.arrays import Floats
from kinfold.core.linear import QuadraticForm, inverse_cholesky, product, row_squares
from kinfold.core.mixed.structure import Rotation, Structure


@dataclass(frozen=True)
class CholeskyCovariance:
    structure: Structure
    K: Floats

    @cached_property
    def rotation(self) -> Rotation:
        return Rotation(np.ones(len(self.K)))

    @property
    def resolution(self) -> float:
        return float(np.finfo(self.K.dtype).eps)

    def times(self, v: Floats) -> Floats:
        return np.stack([product(self.K, v), (v.T / self.structure.weights).T])

    def invert(self, theta: Floats) -> "CholeskyInverse":
        genetic, residual = map(float, theta)
        V = self.K * (genetic / residual)
        V[np.diag_indices_from(V)] += 1 / self.structure.weights
        return CholeskyInverse(self, genetic, residual, inverse_cholesky(V))


@dataclass(frozen=True)
class CholeskyInverse:
    """V⁻¹ = H'H / σe², with H lower triangular."""

    covariance: CholeskyCovariance
    genetic: float
    residual: float
    H: Floats

    @property
    def log_determinant(self) -> float:
        return float(len(self.H) * np.log(self.residual) - 2 * np.log(np.diag(self.H), dtype=np.float64).sum())

    def solve(self, B: Floats) -> Floats:
        return product(self.H.T, product(self.H, B)) / self.residual

    def traces(self) -> Floats:
        K, weights = self.covariance.K, self.covariance.structure.weights
        residual = np.sum(self.diagonal() / weights)
        if self.genetic * np.mean(np.diag(K) * weights) < 100 * self.covariance.resolution**0.75 * self.residual:
            return np.array([np.diag(K) @ weights / self.residual, residual])
        # σg² tr(V⁻¹K) + σe² tr(V⁻¹ diag(1/weight)) = N, which saves forming V⁻¹.
        return np.array([(len(K) - self.residual * residual) / self.genetic, residual])

    def diagonal(self) -> Floats:
        return row_squares(self.H.T) / self.residual

    def on_individuals(self) -> QuadraticForm:
        return QuadraticForm(np.zeros(len(self.H)), self.H, np.full(len(self.H), 1 / self.residual), triangular=True)
