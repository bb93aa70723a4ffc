"""Generalised least squares at given variances.

β̂ = (X'V⁻¹X)⁻¹X'V⁻¹y,   P = V⁻¹ - V⁻¹X(X'V⁻¹X)⁻¹X'V⁻¹,   û = Cov(u, y) Py
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from kinfold.core.arrays import Floats
from kinfold.core.linear import inverse_cholesky
from kinfold.core.mixed.structure import Covariance, Inverse

Likelihood = Literal["reml", "ml"]


@dataclass(frozen=True)
class Equations:
    """y = Xβ + errors of covariance V, in the covariance's coordinates.

    The unweighted least-squares fit, `offset`, has been taken out of y, so that a large mean costs no precision.
    """

    covariance: Covariance
    X: Floats
    y: Floats
    offset: Floats

    def solve(self, theta: Floats) -> "Solution":
        inverse = self.covariance.invert(theta)
        solved = inverse.solve(np.column_stack([self.X, self.y]))
        VX, Vy = solved[:, :-1], solved[:, -1]
        root = inverse_cholesky(self.X.T @ VX).T
        A = VX @ root
        fitted = A.T @ self.y
        return Solution(self, theta, inverse, self.offset + root @ fitted, root, A, Vy - A @ fitted)


def equations(covariance: Covariance, X: Floats, y: Floats) -> Equations:
    """For records y (N,) and X (N, r) with orthonormal columns."""
    offset = X.T @ y
    rotated = covariance.rotation.forward(np.column_stack([X, y - X @ offset]))
    return Equations(covariance, rotated[:, :-1], rotated[:, -1], offset)


@dataclass(frozen=True)
class Solution:
    """Var(β̂) = `root` root'. A = V⁻¹X root, so that P = V⁻¹ - AA'. A and Py are in the covariance's coordinates."""

    equations: Equations
    theta: Floats
    inverse: Inverse
    beta: Floats
    root: Floats
    A: Floats
    Py: Floats

    @cached_property
    def yPy(self) -> float:
        return float(self.equations.y @ self.Py)

    @cached_property
    def inverse_diagonal(self) -> Floats:
        return self.inverse.diagonal()

    @cached_property
    def P_diagonal(self) -> Floats:
        """On the records."""
        return np.asarray(self.inverse_diagonal - np.square(self.on_records(self.A)).sum(axis=1))

    def P_column(self, record: int) -> Floats:
        """On the records."""
        unit = np.zeros((len(self.Py), 1))
        unit[record] = 1
        return self.on_records(self.P(self.equations.covariance.rotation.forward(unit)))[:, 0]

    def P(self, B: Floats) -> Floats:
        return self.inverse.solve(B) - self.A @ (self.A.T @ B)

    def on_records(self, B: Floats) -> Floats:
        """Py or A, back in the coordinates of the records."""
        return self.equations.covariance.rotation.back(B)

    def degrees(self, likelihood: Likelihood) -> int:
        N, rank = self.A.shape
        return int(N - rank if likelihood == "reml" else N)

    def log_likelihood(self, likelihood: Likelihood, scale: float = 1.0) -> float:
        """At `scale` θ. REML's is that of orthonormal error contrasts, so it does not depend on how X is coded."""
        log_determinant = self.inverse.log_determinant - 2 * np.log(self.equations.covariance.rotation.scale).sum()
        if likelihood == "reml":
            log_determinant -= 2 * np.log(np.diag(self.root)).sum()
        return float(-(self.degrees(likelihood) * np.log(2 * np.pi * scale) + log_determinant + self.yPy / scale) / 2)

    def best_scale(self, likelihood: Likelihood) -> float:
        """The multiple of θ with the highest likelihood."""
        return self.yPy / self.degrees(likelihood)

    def leverage(self) -> Floats:
        """How much each record's fitted value moves with the record itself: 1 - σe² Pii / weight."""
        weights = self.equations.covariance.structure.weights
        return np.asarray(np.clip(1 - self.theta[-1] * self.P_diagonal / weights, 0, 1))
