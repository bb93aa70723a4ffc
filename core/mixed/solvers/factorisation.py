"""A sparse positive definite C as LDL', and those entries of C⁻¹ that lie where L has one (Takahashi et al. 1973).

    C⁻¹[i, j] = δij / Dj - Σk>j L[k, j] C⁻¹[i, k]

The recursion runs from the last column to the first. The last columns of L are nearly full, and are left to LAPACK.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import qdldl
from scipy import sparse
from scipy.linalg.lapack import dtrtri
from scipy.sparse import csc_array, csr_array

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.compiled import compiled
from kinfold.core.base.linear import inverse_from

MOST_DENSE = 4000
"""Columns."""


class Factoriser:
    """Factorises matrices whose entries all lie within one symmetric `pattern`, and orders its columns only once."""

    def __init__(self, pattern: csr_array) -> None:
        self._upper = csc_array(sparse.triu(pattern, format="csc"))
        self._upper.sort_indices()
        self._keys = _keys(self._upper)
        self._solver: qdldl.Solver | None = None

    def factorise(self, C: csr_array) -> "Factorisation":
        """Raises `LinAlgError` unless C is positive definite."""
        given = csc_array(sparse.triu(C, format="csc"))
        # Sparse products drop entries that happen to be zero, and those must keep their places.
        self._upper.data = np.bincount(np.searchsorted(self._keys, _keys(given)), given.data, len(self._keys))
        try:
            if self._solver is None:
                self._solver = qdldl.Solver(self._upper, upper=True)
            else:
                self._solver.update(self._upper, upper=True)
        except (RuntimeError, ValueError) as error:
            raise np.linalg.LinAlgError(str(error)) from error
        L, D, order = self._solver.factors()
        if not (D > 0).all():
            raise np.linalg.LinAlgError("The equations are not positive definite.")
        return Factorisation(L.indptr.astype(np.int64), L.indices.astype(np.int32), L.data.copy(), D.copy(), order)


def error_variances(C: csr_array, factorisation: "Factorisation", W: csr_array) -> Floats:
    """diag(W C⁻¹ W'). Where the factorisation lacks entries that this needs, another is made that has them."""
    rows = np.arange(W.shape[0])
    variances = factorisation.between(W, W, rows, rows)
    if len(lacking := np.flatnonzero(np.isnan(variances) & ~np.isnan(W.sum(axis=1)))):
        wanted = abs(W[lacking])
        variances[lacking] = Factoriser(abs(C) + wanted.T @ wanted).factorise(C).between(W, W, lacking, lacking)
    return variances


def _keys(matrix: csc_array) -> Ints:
    size = matrix.shape[0]
    return np.asarray(np.repeat(np.arange(size) * size, np.diff(matrix.indptr)) + matrix.indices)


@dataclass(frozen=True)
class Factorisation:
    """C[order][:, order] = LDL'. L has a unit diagonal, and is held by columns without it."""

    starts: Ints
    rows: Ints
    values: Floats
    D: Floats
    order: Ints

    @property
    def log_determinant(self) -> float:
        return float(np.log(self.D).sum())

    @cached_property
    def _place(self) -> Ints:
        return np.argsort(self.order)

    def solve(self, B: Floats) -> Floats:
        """C⁻¹B."""
        x = np.ascontiguousarray(B[self.order], np.float64)
        _substitute(self.starts, self.rows, self.values, self.D, x)
        return x[self._place]

    def block(self, columns: Ints) -> Floats:
        """C⁻¹ among some columns. It depends only on the columns of L that can be reached from them."""
        reached = np.zeros(len(self.D), bool)
        reached[self._place[columns]] = True
        _mark_ancestors(self.starts, self.rows, reached)
        among = np.flatnonzero(reached)
        wanted = np.searchsorted(among, self._place[columns])
        return self._dense_inverse(among)[np.ix_(wanted, wanted)]

    def between(self, left: csr_array, right: csr_array, i: Ints, j: Ints) -> Floats:
        """left[i] C⁻¹ right[j]' for each pair of rows. It is NaN where that needs an entry that L lacks."""
        sides = [(side.indptr.astype(np.int64), self._place[side.indices], side.data) for side in (left, right)]
        return _bilinear(self.starts, self.rows, *self._selected, *sides[0], *sides[1], i, j)

    def at(self, i: Ints, j: Ints) -> Floats:
        """C⁻¹[i, j]."""
        identity = sparse.eye_array(len(self.D), format="csr")
        return self.between(identity, identity, i.astype(np.int64), j.astype(np.int64))

    @cached_property
    def _selected(self) -> tuple[Floats, Floats, Floats]:
        """C⁻¹ at the entries of L, on the diagonal, and among the last columns."""
        n = len(self.D)
        counts = np.diff(self.starts)[::-1][:MOST_DENSE].astype(float)
        # The recursion costs a column the square of its entries, and LAPACK is some thirty times as fast.
        saved = np.cumsum(counts**2 - np.arange(len(counts)) ** 2 / 30)
        tail = self._dense_inverse(np.arange(n - 1 - int(saved.argmax()), n))
        return *_takahashi(self.starts, self.rows, self.values, self.D, tail), tail

    def _dense_inverse(self, among: Ints) -> Floats:
        L = csc_array((self.values, self.rows, self.starts), shape=(len(self.D),) * 2)[:, among][among].toarray("F")
        L[np.diag_indices_from(L)] = 1
        L *= np.sqrt(self.D[among])
        return np.ascontiguousarray(inverse_from(dtrtri(L, lower=True, overwrite_c=True)[0]).T)


@compiled
def _substitute(starts: Ints, rows: Ints, values: Floats, D: Floats, x: Floats) -> None:
    """Forward through L, and back through L'."""
    for j in range(len(D)):
        for entry in range(starts[j], starts[j + 1]):
            for c in range(x.shape[1]):
                x[rows[entry], c] -= values[entry] * x[j, c]
    for j in range(len(D) - 1, -1, -1):
        x[j] /= D[j]
        for entry in range(starts[j], starts[j + 1]):
            for c in range(x.shape[1]):
                x[j, c] -= values[entry] * x[rows[entry], c]


@compiled
def _mark_ancestors(starts: Ints, rows: Ints, reached: Bools) -> None:
    for j in range(len(reached)):
        if reached[j] and starts[j + 1] > starts[j]:
            reached[rows[starts[j]]] = True


@compiled
def _takahashi(starts: Ints, rows: Ints, L: Floats, D: Floats, tail: Floats) -> tuple[Floats, Floats]:
    head = len(D) - len(tail)
    inverse = np.zeros(starts[head])
    diagonal = np.zeros(head)
    entry_of = np.full(len(D), -1)
    for j in range(head - 1, -1, -1):
        start = starts[j]
        stop = starts[j + 1]
        for entry in range(start, stop):
            entry_of[rows[entry]] = entry
        first_in_tail = start + np.searchsorted(rows[start:stop], head)
        for entry in range(start, first_in_tail):
            k = rows[entry]
            total = L[entry] * diagonal[k]
            for below in range(starts[k], starts[k + 1]):
                other = entry_of[rows[below]]
                if other >= 0:
                    total += L[other] * inverse[below]
                    inverse[other] -= L[entry] * inverse[below]
            inverse[entry] -= total
        for entry in range(first_in_tail, stop):
            known = tail[rows[entry] - head]
            total = 0.0
            for other in range(first_in_tail, stop):
                total += L[other] * known[rows[other] - head]
            inverse[entry] -= total
        diagonal[j] = 1 / D[j]
        for entry in range(start, stop):
            diagonal[j] -= L[entry] * inverse[entry]
            entry_of[rows[entry]] = -1
    return inverse, diagonal


@compiled
def _bilinear(
    starts: Ints,
    rows: Ints,
    inverse: Floats,
    diagonal: Floats,
    tail: Floats,
    left_starts: Ints,
    left_columns: Ints,
    left_values: Floats,
    right_starts: Ints,
    right_columns: Ints,
    right_values: Floats,
    i: Ints,
    j: Ints,
) -> Floats:
    head = len(diagonal)
    sums = np.zeros(len(i))
    for pair in range(len(i)):
        for a in range(left_starts[i[pair]], left_starts[i[pair] + 1]):
            for b in range(right_starts[j[pair]], right_starts[j[pair] + 1]):
                column = min(left_columns[a], right_columns[b])
                row = max(left_columns[a], right_columns[b])
                if column >= head:
                    value = tail[column - head, row - head]
                elif row == column:
                    value = diagonal[column]
                else:
                    entry = starts[column] + np.searchsorted(rows[starts[column] : starts[column + 1]], row)
                    value = inverse[entry] if entry < starts[column + 1] and rows[entry] == row else np.nan
                sums[pair] += left_values[a] * value * right_values[b]
    return sums
