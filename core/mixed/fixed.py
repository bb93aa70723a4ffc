"""The fixed effects of a mixed model, as the engine sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csc_array, csr_array
from scipy.sparse.linalg import LinearOperator, spsolve_triangular

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.factorisation import factorised
from kinfold.core.base.linear import Matrix, compact, dense, gram, inverse_cholesky

SPARSE_ABOVE = 1000
"""Columns. For a wider sparse X, no matrix with a row and a column for each is formed."""


class SparseRoot(LinearOperator):  # type: ignore[misc]
    """The T with T'CT = I that a sparse factorisation C[order][:, order] = LL' gives: T[order] = L⁻ᵀ."""

    def __init__(self, L: csc_array, order: Ints) -> None:
        super().__init__(np.float64, L.shape)
        self.L = csc_array((L.data, *sparse.safely_cast_index_arrays(L, np.int32)), shape=L.shape)
        self.order = order

    @classmethod
    def of(cls, C: csr_array) -> "SparseRoot":
        """Raises `LinAlgError` unless C is positive definite."""
        factors = factorised(C)
        shape = (C.shape[0], len(factors.D))
        below = csc_array((factors.values, factors.rows.astype(np.int32), factors.starts), shape=shape)
        head = (below + sparse.eye_array(*shape)) * np.sqrt(factors.D)
        tail = sparse.vstack([csc_array((len(factors.D), len(factors.tail))), csc_array(np.tril(factors.tail))])
        return cls(csc_array(sparse.hstack([head, tail], format="csc")), factors.order)

    @classmethod
    def joined(cls, parts: Sequence["Floats | SparseRoot"]) -> "SparseRoot":
        """Block diagonal. A dense part is upper triangular."""
        roots = [part if isinstance(part, SparseRoot) else cls._of_triangle(part) for part in parts]
        starts = np.cumsum([0, *(len(root.order) for root in roots[:-1])])
        order = np.concatenate([root.order + start for root, start in zip(roots, starts, strict=True)])
        return cls(csc_array(sparse.block_diag([root.L for root in roots], format="csc")), order)

    @classmethod
    def _of_triangle(cls, T: Floats) -> "SparseRoot":
        return cls(csc_array(np.tril(np.linalg.inv(T).T)), np.arange(len(T)))

    def _matmat(self, beta: Floats) -> Floats:
        b = np.empty(beta.shape)
        b[self.order] = spsolve_triangular(self.L.T, np.asarray(beta, np.float64), lower=False)
        return b

    def _rmatmat(self, b: Floats) -> Floats:
        return np.asarray(spsolve_triangular(self.L, np.asarray(b[self.order], np.float64)))


@dataclass(frozen=True)
class Fixed:
    """X (N, r), of full rank and well scaled. The engine's β belongs to the orthonormal Q = XT."""

    X: Matrix
    T: Floats | SparseRoot

    @classmethod
    def of(cls, X: Matrix) -> "Fixed":
        if not isinstance(X, np.ndarray) and X.shape[1] > SPARSE_ABOVE:
            return cls(X, SparseRoot.of(X.T @ X))
        return cls(X, inverse_cholesky(gram(X)).T)

    @classmethod
    def stacked(cls, parts: Sequence["Fixed"]) -> "Fixed":
        """Of several traits, each with its own observations and effects."""
        if len(parts) == 1:
            return parts[0]
        X = compact(csr_array(sparse.block_diag([csr_array(part.X) for part in parts], format="csr")))
        roots = [part.T for part in parts]
        is_sparse = any(isinstance(root, SparseRoot) for root in roots)
        return cls(X, SparseRoot.joined(roots) if is_sparse else linalg.block_diag(*roots))

    @property
    def rank(self) -> int:
        return int(self.T.shape[0])

    @property
    def log_determinant(self) -> float:
        """log|X'X|."""
        if isinstance(self.T, SparseRoot):
            return float(2 * np.log(self.T.L.diagonal()).sum())
        return float(-2 * np.log(np.diag(self.T)).sum())

    def in_basis(self, b: Floats) -> Floats:
        """The β (r, ...) for which Qβ = Xb."""
        if isinstance(self.T, SparseRoot):
            return np.asarray(self.T.L.T @ b[self.T.order])
        return np.asarray(linalg.solve_triangular(self.T, b))

    @property
    def dense_T(self) -> Floats:
        return np.asarray(self.T @ np.eye(self.rank)) if isinstance(self.T, SparseRoot) else self.T

    @cached_property
    def Q(self) -> Floats:
        """Dense, so the sparse solver never asks for it."""
        return dense(self.X @ self.dense_T)

    def coefficients(self, y: Floats) -> Floats:
        """Q'y: those of least squares."""
        return np.asarray(self.T.T @ (self.X.T @ y))

    def fitted(self, beta: Floats) -> Floats:
        """Qβ."""
        return np.asarray(self.X @ (self.T @ beta))

    def residual(self, y: Floats) -> Floats:
        """What least squares leaves of y. A second pass removes what rounding leaves of a large mean."""
        once = y - self.fitted(self.coefficients(y))
        return once - self.fitted(self.coefficients(once))
