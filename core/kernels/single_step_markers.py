"""G where the genotyped far outnumber the markers (Mäntysaari, Evans and Strandén 2017). Nothing here is (n, n).

With U = [√shift, √a F] and N = A22⁻¹ / γ,

    G⁻¹ = N - T'T,   T = H U'N,   H'H = (I + U'NU)⁻¹
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from kinfold.core.base.arrays import Floats
from kinfold.core.base.compiled import compiled
from kinfold.core.base.forms import QuadraticForm
from kinfold.core.base.linear import inverse_cholesky, precision, row_squares, slices
from kinfold.core.base.threads import side_by_side
from kinfold.core.base.workspace import Progress
from kinfold.core.kernels.base import InverseCost
from kinfold.core.kernels.genomic import Features
from kinfold.core.kernels.single_step_genomic import Blended, Posterior

FLAT = 1e-6
"""The prior precision of μ."""
MARKERS_AT_ONCE = 1024


@dataclass(frozen=True)
class ThroughMarkers(Blended):
    @property
    def cost(self) -> InverseCost:
        n, m, size = len(self.A22), len(self.F.markers), self._dtype.itemsize
        ancestry = len(self.A22.ancestry.ids)
        once = n * m**2 * size / 4 + m**3 + 2500 * m * ancestry
        # In simulated herds, about this many of the ancestry's equations end up dense.
        tail = 0.07 * ancestry
        memory = size * n * (m + 3 * min(m, MARKERS_AT_ONCE)) + 16 * tail**2
        return InverseCost(memory, once, each=3.0 * size * n * m, errors=2.0 * size * m**2)

    def times(self, x: Floats) -> Floats:
        of_markers = self.blend.on_markers * self.F.times(self.F.transposed_times(x))
        return np.asarray(self.blend.shift * x.sum(axis=0) + of_markers + self.blend.on_pedigree * self.A22.times(x))

    def inverse_times(self, x: Floats) -> Floats:
        return self._N(x) - self._of_markers(x)

    def correction(self, x: Floats) -> Floats:
        return (1 - self.blend.on_pedigree) * self._N(x) - self._of_markers(x)

    @property
    def rough_correction_diagonal(self) -> Floats:
        """G⁻¹ is taken to have no less on its diagonal than A22⁻¹, whose own is known only roughly."""
        of_pedigree = self.A22.rough_inverse_diagonal
        return np.asarray(np.maximum(of_pedigree / self.blend.on_pedigree - row_squares(self._T.T) - of_pedigree, 0))

    def posterior(self, d: Floats) -> Posterior:
        """An animal's row is its row of F. Given μ and the markers' effects, the variance of u is Q = (N + D)⁻¹."""
        rows = self.A22.rows
        equations = self.A22.with_information(self.blend.on_pedigree, d)

        def unexplained(U: Floats) -> Floats:
            """(I - QD) U."""
            right = np.zeros((len(equations.order), U.shape[1]))
            right[rows] = d[:, None] * U
            return U - equations.solve(right)[rows]

        columns = self._columns(1.0, self.workspace.within(0.7, 0.8).progress)
        H = columns.whitening(lambda U: d[:, None] * unexplained(U), FLAT, self._dtype)
        pev = self.blend.shift + equations.at(rows, rows)
        for block, whitened in columns.whitened(unexplained, H):
            # μ is in the records, but is no part of u.
            pev += row_squares((whitened - H[block, :1]).T)
        a = np.full(len(H) - 1, self.blend.on_markers)
        return Posterior(pev, QuadraticForm(a, np.asfortranarray(H[1:, 1:]), -a, triangular=True))

    @property
    def _dtype(self) -> np.dtype[Any]:
        """The smaller γ, the more digits cancel in N - T'T."""
        return precision(len(self.A22) * len(self.F.markers) ** 2, double=self.blend.on_pedigree < 0.02)

    def _N(self, x: Floats) -> Floats:
        return self.A22.inverse_times(x) / self.blend.on_pedigree

    def _columns(self, constant: float, progress: Progress) -> "_Columns":
        scaled = Features(self.F.markers, self.F.scales * self.blend.on_markers**0.5, self.F.individuals)
        return _Columns(constant, scaled, self._dtype, progress)

    @cached_property
    def _T(self) -> Floats:
        columns = self._columns(self.blend.shift**0.5, self.workspace.within(0.1, 0.5).progress)
        H = columns.whitening(self._N, 1, np.float64)
        T = np.empty((len(H), len(self.A22)), self._dtype)
        for block, whitened in columns.whitened(self._N, H):
            T[block] = whitened
        return T

    def _of_markers(self, x: Floats) -> Floats:
        T, columns = self._T, np.ascontiguousarray(x.T)
        parts = side_by_side(lambda block: _gram_times(T[block], columns), slices(len(T), MARKERS_AT_ONCE))
        return sum(parts, np.zeros(columns.shape)).T


@dataclass(frozen=True)
class _Columns:
    """U = [constant, F], which is read again and again, a block at a time, and never held.

    An operator is a matrix B (n, n), as a function from x (n, c) to Bx.
    """

    constant: float
    F: Features
    dtype: np.dtype[Any]
    progress: Progress

    def whitening(self, operator: Callable[[Floats], Floats], prior: float, dtype: DTypeLike) -> Floats:
        """The lower triangular H with H'H = (diag(prior, I) + U'BU)⁻¹, for a symmetric B."""
        M = np.eye(1 + len(self.F.markers), dtype=dtype)
        M[0, 0] = prior
        for k, block in enumerate(self._blocks):
            self.progress(block.start / len(M) / 2, "relating the markers to the pedigree")
            image = _applied(operator, self._transposed(block))
            for earlier in self._blocks[: k + 1]:
                M[earlier, block] += self._transposed(earlier) @ image.T
        return inverse_cholesky(M).astype(self.dtype, copy=False)

    def whitened(self, operator: Callable[[Floats], Floats], H: Floats) -> Iterator[tuple[slice, Floats]]:
        """H (BU)', a block of rows at a time."""
        for k, block in enumerate(self._blocks):
            self.progress((1 + block.start / len(H)) / 2, "relating the markers to the pedigree")
            total = H[block, block] @ self._transposed(block)
            for earlier in self._blocks[:k]:
                total += H[block, earlier] @ self._transposed(earlier)
            yield block, _applied(operator, total)

    @property
    def _blocks(self) -> list[slice]:
        of_markers = slices(len(self.F.markers), MARKERS_AT_ONCE)
        return [slice(0, 1), *(slice(1 + block.start, 1 + block.stop) for block in of_markers)]

    def _transposed(self, block: slice) -> Floats:
        if not block.start:
            return np.full((1, len(self.F.individuals)), self.constant, self.dtype)
        return self.F.transposed(slice(block.start - 1, block.stop - 1), self.dtype)


def _applied(operator: Callable[[Floats], Floats], rows: Floats) -> Floats:
    """Replaces each row x by Bx."""
    for part in slices(len(rows), 64):
        rows[part] = operator(np.ascontiguousarray(rows[part].T, np.float64)).T
    return rows


@compiled
def _gram_times(T: Floats, x: Floats) -> Floats:
    """xT'T, in one pass over T and in double precision, so that rounding does not stall conjugate gradients."""
    total = np.zeros_like(x)
    for j in range(len(T)):
        for c in range(len(x)):
            # Only over plain rows are the loops vectorised.
            row, given, target = T[j], x[c], total[c]
            along = 0.0
            for i in range(len(row)):
                along += row[i] * given[i]
            for i in range(len(row)):
                target[i] += along * row[i]
    return total
