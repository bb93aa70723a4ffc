"""V = σg² K + Σ σk² ZkZk' + σe² diag(1/weight), for one record each, inverted by a Cholesky factorisation at each θ.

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
        classes = [Z @ (Z.T @ v) for Z in self.structure.classes.values()]
        return np.stack([product(self.K, v), *classes, (v.T / self.structure.weights).T])

    def invert(self, theta: Floats) -> "CholeskyInverse":
        genetic, *classes, residual = map(float, theta)
        V = self.K * (genetic / residual)
        for Z, variance in zip(self.structure.classes.values(), classes, strict=True):
            for records in Z.T.tolil().rows:
                V[np.ix_(records, records)] += variance / residual
        V[np.diag_indices_from(V)] += 1 / self.structure.weights
        return CholeskyInverse(self, theta, inverse_cholesky(V))


@dataclass(frozen=True)
class CholeskyInverse:
    """V⁻¹ = H'H / σe², with H lower triangular."""

    covariance: CholeskyCovariance
    theta: Floats
    H: Floats

    @property
    def residual(self) -> float:
        return float(self.theta[-1])

    @property
    def resolution(self) -> float:
        return self.covariance.resolution

    @property
    def log_determinant(self) -> float:
        return float(len(self.H) * np.log(self.residual) - 2 * np.log(np.diag(self.H), dtype=np.float64).sum())

    def solve(self, B: Floats) -> Floats:
        return product(self.H.T, product(self.H, B)) / self.residual

    def traces(self) -> Floats:
        structure = self.covariance.structure
        classes = [row_squares(Z.T.astype(self.H.dtype) @ self.H.T).sum() for Z in structure.classes.values()]
        others = np.append(np.array(classes) / self.residual, np.sum(self.diagonal() / structure.weights))
        return np.append(self._genetic_trace(others), others)

    def _genetic_trace(self, others: Floats) -> float:
        K, structure = self.covariance.K, self.covariance.structure
        if self.theta[0] * np.mean(np.diag(K) * structure.weights) >= 100 * self.resolution**0.75 * self.residual:
            # Σ θk tr(V⁻¹Vk) = N, which saves forming V⁻¹.
            return float((len(K) - self.theta[1:] @ others) / self.theta[0])
        if structure.classes:
            return float(np.einsum("ij,ij->i", self.H @ K, self.H).sum(dtype=np.float64) / self.residual)
        return float(np.diag(K) @ structure.weights / self.residual)

    def diagonal(self) -> Floats:
        return row_squares(self.H.T) / self.residual

    def on_individuals(self) -> QuadraticForm:
        return QuadraticForm(np.zeros(len(self.H)), self.H, np.full(len(self.H), 1 / self.residual), triangular=True)
