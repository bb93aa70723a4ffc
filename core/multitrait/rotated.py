"""V in the eigenvectors U of K, for data with few missing cells or none.

With every cell present, eigenvalue d has a t × t block of its own, and V⁻¹ is W = (d Σg + Σe)⁻¹ block by block.
A missing cell is as good as a present one with its own fixed effect. With E the columns that mark the m missing cells,

    C = E'WE,   V⁻¹ = W - WE C⁻¹ E'W,   log|V| = log|C| - log|W|
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import eigh

from kinfold.core.arrays import Bools, Floats
from kinfold.core.linear import QuadraticForm, inverse_cholesky, product, slices
from kinfold.core.multitrait.covariance import by_trait, inverse_from, square_root, sum_of_squares

COLUMNS_AT_ONCE = 256


@dataclass(frozen=True)
class RotatedCovariance:
    d: Floats
    U: Floats
    missing: Bools

    @cached_property
    def E(self) -> Floats:
        """E' in these coordinates, without its zeros: the row of U for each missing cell. (m, n)."""
        return self.U[np.nonzero(self.missing.T)[1]].astype(np.float64)

    @cached_property
    def gaps(self) -> list[tuple[int, slice]]:
        """Each trait that has missing cells, and its rows of `E`."""
        return [(j, rows) for j, rows in enumerate(by_trait(self.missing)) if rows.stop > rows.start]

    def forward(self, B: Floats) -> Floats:
        return product(self.U.T, B)

    def back(self, B: Floats) -> Floats:
        return product(self.U, B)

    def related(self, B: Floats) -> Floats:
        return self.d[:, None] * B

    def invert(self, sigma: Floats) -> "RotatedInverse":
        # T makes both matrices diagonal at once: T'ΣgT = diag(h) and T'ΣeT = diag(1 - h).
        total = sigma[0] + sigma[1]
        h, T = eigh(sigma[0], total, check_finite=False)
        variances = np.outer(self.d, np.maximum(h, 0)) + (1 - h)
        W = np.tensordot(1 / variances, np.einsum("ja,ka->ajk", T, T), 1)
        C = np.zeros((len(self.E), len(self.E)), order="F")
        for (j, columns), (k, rows) in combinations_with_replacement(self.gaps, 2):
            C[rows, columns] = (self.E[rows] * W[:, k, j]) @ self.E[columns].T
        H = inverse_cholesky(C)
        complete = np.log(variances).sum() + len(self.d) * np.linalg.slogdet(total)[1]
        return RotatedInverse(self, W, H, float(complete - 2 * np.log(np.diag(H)).sum()))


@dataclass(frozen=True)
class RotatedInverse:
    """W is (n, t, t), and C⁻¹ = H'H."""

    covariance: RotatedCovariance
    W: Floats
    H: Floats
    log_determinant: float

    def solve(self, B: Floats) -> Floats:
        WB, E, gaps = self.W @ B, self.covariance.E, self.covariance.gaps
        if not gaps:
            return WB
        at_gaps = np.concatenate([E[rows] @ WB[:, j] for j, rows in gaps])
        return WB - self._WE(self.H.T @ (self.H @ at_gaps))

    def traces(self) -> Floats:
        E, inverse, S = self.covariance.E, inverse_from(self.H), np.zeros_like(self.W)
        for (j, rows), (k, columns) in combinations_with_replacement(self.covariance.gaps, 2):
            S[:, j, k] = S[:, k, j] = np.einsum("ci,ci->i", E[rows], inverse[rows, columns] @ E[columns])
        blocks = self.W - self.W @ S @ self.W
        return np.stack([np.tensordot(self.covariance.d, blocks, 1), blocks.sum(axis=0)])

    def within_individuals(self) -> Floats:
        U, (n, t, _) = self.covariance.U, self.W.shape
        parts = [product(np.square(U[rows]), self.W.reshape(n, -1)) for rows in slices(n, COLUMNS_AT_ONCE)]
        blocks = np.concatenate(parts).reshape(n, t, t)
        for G in self._corrections():
            G = self.covariance.back(G.reshape(n, -1)).reshape(G.shape)
            blocks -= G @ G.swapaxes(1, 2)
        return blocks

    def on_individuals(self, s: Floats) -> QuadraticForm:
        U, E, Ws = self.covariance.U, self.covariance.E, self.W @ s
        if not self.covariance.gaps:
            return QuadraticForm(np.zeros(len(U)), U.T, Ws @ s)
        G = self.H @ np.concatenate([E[rows] * Ws[:, j] for j, rows in self.covariance.gaps])
        return sum_of_squares(square_root(np.diag(Ws @ s) - G.T @ G).astype(U.dtype) @ U.T)

    def _corrections(self) -> Iterator[Floats]:
        """G = WEH', for which V⁻¹ = W - GG', a few columns at a time."""
        return (self._WE(self.H[rows].T) for rows in slices(len(self.H), COLUMNS_AT_ONCE))

    def _WE(self, values: Floats) -> Floats:
        """WE times `values` (m, columns)."""
        spread = np.zeros((*self.W.shape[:2], values.shape[1]))
        for j, rows in self.covariance.gaps:
            spread[:, j] = self.covariance.E[rows].T @ values[rows]
        return self.W @ spread
