"""V written out over the N observed cells, for data in which many are missing."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from kinfold.core.arrays import Bools, Floats, Ints
from kinfold.core.linear import QuadraticForm, inverse_cholesky
from kinfold.core.multitrait.covariance import by_trait, inverse_from, square_root, sum_of_squares


@dataclass(frozen=True)
class DenseCovariance:
    """The rows of V are the `observed` (n, t) cells, one trait after another."""

    K: Floats
    observed: Bools

    @cached_property
    def cells(self) -> tuple[Ints, Ints]:
        """The individual and the trait of each row."""
        trait, individual = np.nonzero(self.observed.T)
        return individual, trait

    @cached_property
    def blocks(self) -> list[tuple[int, int, tuple[slice, slice], Floats]]:
        """For each two traits j ≥ k: where their block lies in V, and K between its rows and its columns."""
        individual, traits = self.cells[0], enumerate(by_trait(self.observed))
        return [
            (j, k, (rows, columns), np.asfortranarray(self.K[np.ix_(individual[rows], individual[columns])]))
            for (k, columns), (j, rows) in combinations_with_replacement(traits, 2)
        ]

    @cached_property
    def together(self) -> tuple[Ints, Ints]:
        """The rows and columns of V that are two cells of one individual."""
        individual = self.cells[0]
        rows, columns = np.nonzero(individual[:, None] == individual)
        return rows, columns

    def forward(self, B: Floats) -> Floats:
        return B

    def back(self, B: Floats) -> Floats:
        return B

    def related(self, B: Floats) -> Floats:
        return self.K @ B

    def invert(self, sigma: Floats) -> "DenseInverse":
        trait, (rows, columns) = self.cells[1], self.together
        V = np.zeros((len(trait), len(trait)), order="F")
        for j, k, place, K in self.blocks:
            np.multiply(sigma[0, j, k], K, out=V[place])
        V[rows, columns] += sigma[1, trait[rows], trait[columns]]
        return DenseInverse(self, inverse_cholesky(V))


@dataclass(frozen=True)
class DenseInverse:
    """V⁻¹ = H'H."""

    covariance: DenseCovariance
    H: Floats

    @property
    def log_determinant(self) -> float:
        return float(-2 * np.log(np.diag(self.H)).sum())

    def solve(self, B: Floats) -> Floats:
        solved, cells = np.zeros(B.shape), self.covariance.cells
        solved[cells] = self.H.T @ (self.H @ B[cells])
        return solved

    def traces(self) -> Floats:
        inverse = inverse_from(self.H)
        residual = self._own_blocks(inverse).sum(axis=0)
        genetic = np.zeros_like(residual)
        for j, k, place, K in self.covariance.blocks:
            genetic[j, k] = genetic[k, j] = np.einsum("ij,ij->", inverse[place], K)
        return np.stack([genetic, residual])

    def within_individuals(self) -> Floats:
        return self._own_blocks(inverse_from(self.H))

    def on_individuals(self, s: Floats) -> QuadraticForm:
        observed = self.covariance.observed
        G = np.zeros((len(observed), len(self.H)))
        for j, columns in enumerate(by_trait(observed)):
            G[observed[:, j]] += s[j] * self.H[:, columns].T
        return sum_of_squares(square_root(G @ G.T))

    def _own_blocks(self, inverse: Floats) -> Floats:
        (n, t), (individual, trait) = self.covariance.observed.shape, self.covariance.cells
        rows, columns = self.covariance.together
        blocks = np.zeros((n, t, t))
        blocks[individual[rows], trait[rows], trait[columns]] = inverse[rows, columns]
        return blocks
