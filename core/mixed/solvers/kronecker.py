"""V = Σg ⊗ K + Σe ⊗ I in the eigenvectors U of K, for n individuals with at most one observation of each of t traits.

With every cell present, eigenvalue d has a t × t block of its own, and V⁻¹ is W = (d Σg + Σe)⁻¹ block by block.
A missing cell is as good as a present one with its own fixed effect. With E the columns that mark the missing cells,

    C = E'WE,   V⁻¹ = W - WE C⁻¹ E'W,   log|V| = log|C| - log|W|

The solver's coordinates are the n·t cells, eigenvector by eigenvector.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Bools, Floats, Ints, consecutive
from kinfold.core.base.forms import QuadraticForm, sum_of_squares
from kinfold.core.base.linear import inverse_cholesky, inverse_from, product, slices, square_bytes, square_root
from kinfold.core.kernels.base import DECOMPOSITION, Spectrum
from kinfold.core.mixed.blocks import BlockMatrix
from kinfold.core.mixed.solution import Cost, Factors
from kinfold.core.mixed.solvers.gls import DenseSolver, Inverse
from kinfold.core.mixed.terms import Covariances, Draw, Incidence, MixedModel

COLUMNS_AT_ONCE = 256


def kronecker_solvers(model: MixedModel) -> Iterator["Kronecker"]:
    draws = list(model.draws())
    if len(draws) != 2 or list(model.is_residual) != [False, True] or draws[0].term.kernel.is_identity:
        return
    genetic, residual = (draw.incidence.entries for draw in draws)
    one_each = np.array_equal(genetic.row, residual.row) and (genetic.value == 1).all() and (residual.value == 1).all()
    if one_each and np.array_equal(genetic.facet, residual.facet) and draws[0].size == draws[1].size:
        pairs = np.unique(genetic.place * draws[0].size + residual.place)
        if len(pairs) == draws[0].size and np.bincount(draws[0].incidence.Z.indices).max() == 1:
            yield Kronecker(model, draws[0])


@dataclass(frozen=True)
class Kronecker(DenseSolver):
    genetic: Draw

    @property
    def inversion(self) -> Cost:
        n = self.genetic.size
        gaps = n * self.genetic.term.facets - len(self.model.y)
        square = square_bytes(n)
        memory = 3 * square + 8 * (3 * gaps**2 + 3 * gaps * n + (2 * n**2 if gaps else 0))
        decomposed = self.genetic.term.kernel.has_spectrum(self.genetic.incidence.levels)
        return Cost(memory, 0 if decomposed else DECOMPOSITION * square / 8 * n, gaps**3 + 3 * gaps**2 * n)

    @property
    def resolution(self) -> float:
        return float(np.finfo(self.spectrum.vectors.dtype).eps)

    @cached_property
    def spectrum(self) -> Spectrum:
        return self.genetic.term.kernel.spectrum(self.genetic.incidence.levels)

    @property
    def cells(self) -> tuple[Ints, Ints]:
        """The individual and the trait of each observation."""
        entries = self.genetic.incidence.entries
        return entries.place, entries.facet

    @cached_property
    def missing(self) -> Bools:
        missing = np.ones((self.genetic.size, self.genetic.term.facets), bool)
        missing[self.cells] = False
        return missing

    @cached_property
    def E(self) -> Floats:
        """E' in these coordinates, without its zeros: the row of U for each missing cell, trait after trait."""
        return self.spectrum.vectors[np.nonzero(self.missing.T)[1]].astype(np.float64)

    @cached_property
    def gaps(self) -> list[tuple[int, slice]]:
        """Each trait that has missing cells, and its rows of `E`."""
        return [(j, rows) for j, rows in enumerate(consecutive(self.missing.sum(axis=0))) if rows.stop > rows.start]

    @cached_property
    def factors(self) -> list[Factors]:
        n, t = self.missing.shape
        vector, trait = np.divmod(np.arange(n * t), t)
        cells = Incidence.of(vector, trait, t)
        return [Factors(0, cells, lambda U: self.spectrum.values[:, None] * U), Factors(1, cells, lambda U: U)]

    def forward(self, B: Floats) -> Floats:
        cells = np.zeros((*self.missing.shape, B.shape[1]))
        cells[self.cells] = B
        return product(self.spectrum.vectors.T, cells.reshape(len(cells), -1)).reshape(-1, B.shape[1])

    def back(self, B: Floats) -> Floats:
        return self.on_individuals(B)[self.cells]

    def on_individuals(self, B: Floats) -> Floats:
        """From these coordinates to (n, t, columns)."""
        n, t = self.missing.shape
        return product(self.spectrum.vectors, B.reshape(n, -1)).reshape(n, t, -1)

    def invert(self, covariances: Covariances) -> "KroneckerInverse":
        d = self.spectrum.values
        # K is brought to a mean of 1, so that the two matrices are of a size.
        genetic = covariances[0] * d.mean()
        residual = covariances[1]
        # T makes both matrices diagonal at once: T'ΣgT = diag(h) and T'ΣeT = diag(1 - h).
        h, T = eigh(genetic, genetic + residual, check_finite=False)
        variances = np.outer(d / d.mean(), np.maximum(h, 0)) + np.einsum("ja,jk,ka->a", T, residual, T)
        if variances.min() <= 0:
            raise np.linalg.LinAlgError("V is singular.")
        W = np.tensordot(1 / variances, np.einsum("ja,ka->ajk", T, T), 1)
        C = np.zeros((len(self.E), len(self.E)), order="F")
        for (j, columns), (k, rows) in combinations_with_replacement(self.gaps, 2):
            C[rows, columns] = (self.E[rows] * W[:, k, j]) @ self.E[columns].T
        H = inverse_cholesky(C)
        complete = np.log(variances).sum() + len(d) * np.linalg.slogdet(genetic + residual)[1]
        return KroneckerInverse(self, W, H, float(complete - 2 * np.log(np.diag(H)).sum()))


@dataclass(frozen=True)
class KroneckerInverse(Inverse):
    """W is (n, t, t), and C⁻¹ = H'H."""

    solver: Kronecker
    W: Floats
    H: Floats
    log_determinant: float

    @property
    def resolution(self) -> float:
        """Single precision changes U once and for all, and so adds no noise from one solution to the next."""
        return self.solver.resolution if self.W.shape[1] == 1 else float(np.finfo(float).eps)

    def solve(self, B: Floats) -> Floats:
        WB = self.W @ B.reshape(*self.W.shape[:2], -1)
        if gaps := self.solver.gaps:
            at_gaps = np.concatenate([self.solver.E[rows] @ WB[:, j] for j, rows in gaps])
            WB -= self._WE(self.H.T @ (self.H @ at_gaps))
        return WB.reshape(B.shape)

    def traces(self) -> list[Floats]:
        E = self.solver.E
        inverse = inverse_from(self.H)
        S = np.zeros_like(self.W)
        for (j, rows), (k, columns) in combinations_with_replacement(self.solver.gaps, 2):
            S[:, j, k] = S[:, k, j] = np.einsum("ci,ci->i", E[rows], inverse[rows, columns] @ E[columns])
        blocks = self.W - self.W @ S @ self.W if len(E) else self.W
        return [np.tensordot(self.solver.spectrum.values, blocks, 1), blocks.sum(axis=0)]

    def within(self) -> BlockMatrix:
        U, W = self.solver.spectrum.vectors, self.W
        parts = [product(np.square(U[rows]), W.reshape(len(W), -1)) for rows in slices(len(W), COLUMNS_AT_ONCE)]
        blocks = np.concatenate(parts).reshape(W.shape)
        for rows in slices(len(self.H), COLUMNS_AT_ONCE):
            G = self.solver.on_individuals(self._WE(self.H[rows].T))
            blocks -= G @ G.swapaxes(1, 2)
        individual, trait = self.solver.cells
        partition = self.solver.residual.partition
        row, column = partition.pairs
        return BlockMatrix(partition, blocks[individual[row], trait[row], trait[column]])

    def form(self, Z: csr_array) -> QuadraticForm:
        """The only classes here are the individuals, so Z is s ⊗ I, with a weight in s for each trait."""
        U, E = self.solver.spectrum.vectors, self.solver.E
        s = np.zeros(self.W.shape[1])
        s[self.solver.cells[1]] = Z.sum(axis=1)
        Ws = self.W @ s
        if not self.solver.gaps:
            return QuadraticForm(np.zeros(len(U)), U.T, Ws @ s)
        G = self.H @ np.concatenate([E[rows] * Ws[:, j] for j, rows in self.solver.gaps])
        return sum_of_squares(square_root(np.diag(Ws @ s) - G.T @ G).astype(U.dtype) @ U.T)

    def _WE(self, values: Floats) -> Floats:
        """WE times `values` (missing cells, columns)."""
        spread = np.zeros((*self.W.shape[:2], values.shape[1]))
        for j, rows in self.solver.gaps:
            spread[:, j] = self.solver.E[rows].T @ values[rows]
        return self.W @ spread
