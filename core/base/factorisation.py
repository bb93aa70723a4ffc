"""A sparse positive definite C as LDL'. The last columns of L are nearly full, and are left to LAPACK."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.linalg.blas import dtrsv
from scipy.linalg.lapack import dpotri
from scipy.sparse import csc_array, csr_array

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.compiled import compiled
from kinfold.core.base.linear import add_multiple
from kinfold.core.base.ordering import minimum_degree
from kinfold.core.base.selected_inverse import Rows, Selected, takahashi, upper_products


class Factoriser:
    """Factorises symmetric matrices whose entries all lie within one `pattern`, and orders its columns only once.

    Among the `dense` equations they may have any entries.
    """

    def __init__(self, pattern: csr_array, dense: Ints | None = None) -> None:
        pattern = csr_array(pattern)
        links = csr_array((np.ones(pattern.nnz, bool), pattern.indices, pattern.indptr), shape=pattern.shape)
        elimination = minimum_degree(csr_array(links + links.T), np.zeros(0, int) if dense is None else dense)
        self._order = elimination.order
        self._place = np.empty(len(self._order), np.int32)
        self._place[self._order] = np.arange(len(self._order))
        self._by_column = _structure(elimination.L)
        self._by_row = _structure(elimination.L.tocsr())

    @property
    def column_counts(self) -> Ints:
        """The entries below the diagonal, for each sparse column of L."""
        return np.diff(self._by_column[0])

    def factorise(self, C: csr_array) -> "Factorisation":
        """Raises `LinAlgError` unless C is positive definite."""
        C = csr_array(C, dtype=np.float64)
        values, D, rest = _eliminate(*_structure(C), C.data, self._order, self._place, *self._by_column, *self._by_row)
        if not ((D > 0).all() and np.isfinite(np.diag(rest)).all()):
            raise np.linalg.LinAlgError("The equations are not positive definite.")
        tail = cholesky(rest.T, lower=True, overwrite_a=True, check_finite=False)
        return Factorisation(*self._by_column, values, D, tail, self._order, self._place)


def factorised(C: csr_array) -> "Factorisation":
    """For a matrix that is factorised only once."""
    return Factoriser(C).factorise(C)


def error_variances(C: csr_array, factorisation: "Factorisation", W: csr_array) -> Floats:
    """diag(W C⁻¹ W'). Where the factorisation lacks entries that this needs, another is made that has them."""
    rows = np.arange(W.shape[0])
    variances = factorisation.between(W, W, rows, rows)
    if len(lacking := np.flatnonzero(np.isnan(variances) & ~np.isnan(W.sum(axis=1)))):
        wanted = abs(W[lacking])
        variances[lacking] = Factoriser(abs(C) + wanted.T @ wanted).factorise(C).between(W, W, lacking, lacking)
    return variances


def _structure(matrix: csr_array | csc_array) -> tuple[Ints, Ints]:
    """Always of the same kinds, since numba compiles a loop anew for each. Unsigned indices are the quickest."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False).view(np.uint32)


@dataclass(frozen=True)
class Factorisation:
    """C[order][:, order] = LDL', and equation i is at `place[i]` of that.

    The first columns of L are held sparse, without their unit diagonal. `tail` is the Cholesky factor of the rest.
    """

    starts: Ints
    rows: Ints
    values: Floats
    D: Floats
    tail: Floats
    order: Ints
    place: Ints

    @property
    def log_determinant(self) -> float:
        return float(np.log(self.D).sum() + 2 * np.log(np.diag(self.tail)).sum())

    def solve(self, B: Floats) -> Floats:
        """C⁻¹B."""
        x = np.ascontiguousarray(B[self.order], np.float64)
        head, rest = np.split(x, [len(self.D)])
        _forward(self.starts, self.rows, self.values, x)
        head /= self.D[:, None]
        if rest.size and x.shape[1] == 1:
            rest[:, 0] = dtrsv(self.tail, dtrsv(self.tail, rest[:, 0], lower=True), lower=True, trans=True)
        elif rest.size:
            rest[:] = cho_solve((self.tail, True), rest, check_finite=False)
        _backward(self.starts, self.rows, self.values, x)
        return x[self.place]

    def block(self, columns: Ints) -> Floats:
        """C⁻¹ among some columns. It depends only on the columns of L that can be reached from them."""
        reached = np.arange(len(self.order)) >= len(self.D)
        reached[self.place[columns]] = True
        _mark_ancestors(self.starts, self.rows, reached)
        among = np.flatnonzero(reached)
        first = among[among < len(self.D)]
        L = csc_array((self.values, self.rows, self.starts), shape=(len(self.order), len(self.D)))[:, first][among]
        x = np.zeros((len(among), len(columns)))
        x[np.searchsorted(among, self.place[columns]), np.arange(len(columns))] = 1
        _forward(*_structure(L), L.data, x)
        x[: len(first)] /= np.sqrt(self.D[first, None])
        x[len(first) :] = solve_triangular(self.tail, x[len(first) :], lower=True, check_finite=False)
        return np.asarray(x.T @ x)

    def between(self, left: csr_array, right: csr_array, i: Ints, j: Ints) -> Floats:
        """left[i] C⁻¹ right[j]' for each pair of rows. It is NaN where that needs an entry that L lacks."""
        first = self._in_order(left)
        second = first if right is left else self._in_order(right)
        i, j = i.astype(np.int64), j.astype(np.int64)
        upper = upper_products(self._selected, first, second, i, j)
        if second is first and np.array_equal(i, j):
            return 2 * upper
        return upper + upper_products(self._selected, second, first, j, i)

    def at(self, i: Ints, j: Ints) -> Floats:
        """C⁻¹[i, j]."""
        identity = sparse.eye_array(len(self.order), format="csr")
        return self.between(identity, identity, i, j)

    def trace(self, M: csr_array, i: int, j: int) -> float:
        """tr(M'B), for the block B of C⁻¹ that starts at row i and column j."""
        rows = np.arange(M.shape[0])
        moved = csr_array((M.data, M.indices + j, M.indptr), shape=(len(rows), len(self.order)))
        return float(self.between(sparse.eye_array(*moved.shape, k=i, format="csr"), moved, rows, rows).sum())

    def _in_order(self, M: csr_array) -> Rows:
        entries = M.data.astype(np.float64), self.place[M.indices], M.indptr.copy()
        M = csr_array(entries, shape=(M.shape[0], len(self.order)))
        M.sum_duplicates()
        return *_structure(M), M.data

    @cached_property
    def _selected(self) -> Selected:
        tail = np.ascontiguousarray((dpotri(self.tail, lower=True)[0] if self.tail.size else self.tail).T)
        return self.starts, self.rows, *takahashi(self.starts, self.rows, self.values, self.D, tail), tail


@compiled
def _eliminate(
    C_starts: Ints,
    C_columns: Ints,
    C: Floats,
    order: Ints,
    place: Ints,
    starts: Ints,
    rows: Ints,
    row_starts: Ints,
    columns: Ints,
) -> tuple[Floats, Floats, Floats]:
    """The sparse columns of L, their D, and the upper triangle of what they leave of the other equations.

    Column j is that of C, less a multiple of each earlier column that has an entry in row j.
    """
    head = len(starts) - 1
    L = np.zeros(len(rows))
    D = np.zeros(head)
    rest = np.zeros((len(order) - head, len(order) - head))
    reached = starts[:-1].copy()
    x = np.zeros(len(order))
    for j in range(len(order)):
        for entry in range(C_starts[order[j]], C_starts[order[j] + 1]):
            if place[C_columns[entry]] >= j:
                x[place[C_columns[entry]]] += C[entry]
        for link in range(row_starts[j], row_starts[j + 1]):
            k = columns[link]
            multiple = L[reached[k]] * D[k]
            for entry in range(np.uint64(reached[k]), np.uint64(starts[k + 1])):
                x[rows[entry]] -= multiple * L[entry]
            reached[k] += 1
        if j >= head:
            for i in range(j, len(order)):
                rest[j - head, i - head] = x[i]
                x[i] = 0
            continue
        D[j] = x[j]
        if not D[j] > 0:
            break
        for entry in range(starts[j], starts[j + 1]):
            L[entry] = x[rows[entry]] / D[j]
            x[rows[entry]] = 0
    return L, D, rest


@compiled
def _forward(starts: Ints, rows: Ints, L: Floats, x: Floats) -> None:
    for j in range(len(starts) - 1):
        for entry in range(starts[j], starts[j + 1]):
            add_multiple(x, rows[entry], j, -L[entry])


@compiled
def _backward(starts: Ints, rows: Ints, L: Floats, x: Floats) -> None:
    for j in range(len(starts) - 2, -1, -1):
        for entry in range(starts[j], starts[j + 1]):
            add_multiple(x, j, rows[entry], -L[entry])


@compiled
def _mark_ancestors(starts: Ints, rows: Ints, reached: Bools) -> None:
    for j in range(len(starts) - 1):
        if reached[j] and starts[j + 1] > starts[j]:
            reached[rows[starts[j]]] = True
