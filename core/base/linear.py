"""Linear algebra that the models and the scan share."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs, solve_triangular
from scipy.sparse import csr_array, hstack, vstack

from kinfold.core.base.arrays import Bools, Floats
from kinfold.core.base.compiled import compiled

Matrix: TypeAlias = Floats | csr_array

SINGLE_PRECISION_ABOVE = 4e10
"""Work of more operations than this is done in single precision, at twice the speed and half the memory."""


def is_heavy(operations: float) -> bool:
    return operations > SINGLE_PRECISION_ABOVE


def precision(operations: float, double: bool = False) -> np.dtype[Any]:
    return np.dtype(np.float32 if is_heavy(operations) and not double else np.float64)


def square_bytes(size: int, double: bool = False) -> int:
    """Of one matrix of that many rows, in the precision in which it would be factorised."""
    return size**2 * precision(size**3, double).itemsize


def slices(count: int, size: int) -> Iterator[slice]:
    """0 to `count`, in steps of `size`."""
    size = max(size, 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def product(A: Floats, B: Floats) -> Floats:
    """AB, computed in the precision of A so that a large A is never copied, and returned in double precision."""
    return np.asarray(A @ B.astype(A.dtype, copy=False), np.float64)


def triangular_product(H: Floats, B: Floats, transposed: bool = False) -> Floats:
    """HB or H'B in the precision of H, which is lower triangular and in Fortran order: half the work of `product`."""
    return np.asarray(get_blas_funcs("trmm", (H,))(1.0, H, B, lower=True, trans_a=transposed))


def dense(A: Matrix) -> Floats:
    return A if isinstance(A, np.ndarray) else np.asarray(A.toarray())


def compact(A: Matrix) -> Matrix:
    """Sparse only if it is large and so empty that sparse products beat those of BLAS."""
    if isinstance(A, np.ndarray) or A.shape[0] * A.shape[1] < max(20 * A.nnz, 20_000):
        return dense(A)
    return A


def beside(left: csr_array, right: Floats) -> Matrix:
    """[left right], which stays sparse unless `right` is a good part of it."""
    if not right.shape[1]:
        return left
    if 4 * right.shape[1] > left.shape[1]:
        return np.hstack([left.toarray(), right])
    return csr_array(hstack([left, csr_array(right)], format="csr"))


def block_diagonal(blocks: Sequence[csr_array]) -> csr_array:
    """Of square blocks. scipy's goes by way of coordinates, at several times the time and memory."""
    *starts, size = np.cumsum([0, *(block.shape[0] for block in blocks)]).tolist()
    shifted = [
        csr_array((block.data, block.indices + start, block.indptr), shape=(block.shape[0], size))
        for block, start in zip(blocks, starts, strict=True)
    ]
    return csr_array(vstack(shifted, format="csr"))


def gram(A: Matrix) -> Floats:
    """A'A."""
    A = compact(A)
    return dense(A.T @ A)


def row_squares(A: Floats) -> Floats:
    """diag(AA')."""
    return np.asarray(np.einsum("ij,ij->i", A, A), np.float64)


@compiled
def add_multiple(x: Floats, target: int, source: int, multiple: float) -> None:
    """x[target] += multiple · x[source], for two rows."""
    for k in range(x.shape[1]):
        x[target, k] += multiple * x[source, k]


def mirror_lower(A: Floats) -> None:
    """Copy the lower triangle over the upper, in tiles that stay in the processor's cache."""
    for tile in slices(len(A), 256):
        A[tile, tile] = np.tril(A[tile, tile]) + np.tril(A[tile, tile], -1).T
        A[tile, tile.stop :] = A[tile.stop :, tile].T


def inverse_cholesky(A: Floats) -> Floats:
    """The lower triangular L⁻¹, where LL' = A. Overwrites A. Raises `LinAlgError` unless A is positive definite."""
    if not A.size:
        return A
    factorise, invert = get_lapack_funcs(("potrf", "trtri"), (A,))
    # A symmetric matrix is its own transpose, which is in the order that LAPACK wants.
    L, failure = factorise(A.T if A.flags.c_contiguous else A, lower=True, overwrite_a=True)
    if failure:
        raise np.linalg.LinAlgError("The matrix is not positive definite.")
    return np.asarray(invert(L, lower=True, overwrite_c=True)[0])


def inverse_from(H: Floats) -> Floats:
    """H'H, for a lower triangular H: the inverse of the matrix that `inverse_cholesky` was given."""
    if not H.size:
        return H
    inverse = np.asarray(get_lapack_funcs("lauum", (H,))(H, lower=True)[0])
    mirror_lower(inverse)
    return inverse


def inverses(blocks: Floats) -> Floats:
    """Of many small matrices (count, f, f)."""
    return 1 / blocks if blocks.shape[1] == 1 else np.linalg.inv(blocks)


def square_root(M: Floats) -> Floats:
    """R (rank, n) with R'R = M, for a positive semi-definite M: a Cholesky factor with pivoting."""
    R, pivots, rank, _ = get_lapack_funcs("pstrf", (M,))(M)
    return np.asarray(np.triu(R[:rank])[:, np.argsort(pivots)])


def wald_statistic(estimates: Floats, root: Floats) -> float:
    """b' Var(b)⁻¹ b, where Var(b) = root root'. That product is not formed, since it would square the condition."""
    R = np.linalg.qr(root.T, mode="r")
    return float(np.sum(solve_triangular(R, estimates, trans="T") ** 2))


def independent_columns(gram: Floats, tolerance: float, rounding: float = 1e-12) -> Bools:
    """Which columns add something to those before them, given the cross-products of columns of unit length.

    A column is redundant if less than `tolerance` of its sum of squares is left after regression on the earlier ones,
    or less than `rounding` (1 + b'b) for that regression's coefficients b. Errors grow with b'b, so that without the
    second rule a long run of linked markers, each of which seems to add a little, ends in a singular matrix.
    """

    def independent(left: Floats, magnification: Floats) -> Bools:
        """For what earlier columns leave of some others: its cross-products, and I + B'B."""
        if len(left) <= 1:
            return np.asarray(np.diag(left) > np.maximum(tolerance, rounding * np.diag(magnification)))
        with suppress(np.linalg.LinAlgError):
            H = inverse_cholesky(left.copy())
            if np.diag(H).max() ** -2 > tolerance and rounding * np.sum(H @ magnification * H, axis=1).max() < 1:
                return np.ones(len(left), bool)
        half = len(left) // 2
        first = independent(left[:half, :half], magnification[:half, :half])
        kept = np.flatnonzero(first)
        H = inverse_cholesky(left[np.ix_(kept, kept)])
        explained = H @ left[kept, half:]
        B = H.T @ explained
        crossed = B.T @ (magnification[np.ix_(kept, kept)] @ B / 2 - magnification[kept, half:])
        rest = independent(
            left[half:, half:] - explained.T @ explained, magnification[half:, half:] + crossed + crossed.T
        )
        return np.concatenate([first, rest])

    return independent(gram, np.eye(len(gram)))


@dataclass(frozen=True)
class QuadraticForm:
    """x'Tx, for T = diag(δ) + H' diag(w) H.

    `factor` is H (r, m). `diagonal` is δ (m,) and `weights` is w (r,); given (s, m) and (s, r), they describe s
    matrices that share H. A `triangular` H is lower triangular and in Fortran order, and costs half as much to apply.
    """

    diagonal: Floats
    factor: Floats
    weights: Floats
    triangular: bool = False

    def __call__(self, x: Floats) -> Floats:
        """x'Tx for each row of x (b, m): (b,), or (s, b) for s matrices."""
        return np.asarray(np.add(*self.terms(x.astype(self.factor.dtype, copy=False))))

    def terms(self, x: Floats) -> tuple[Floats, Floats]:
        """What δ and H add to x'Tx, computed in the precision of x, which is at least that of H."""
        Hx = self._apply_factor(x)
        second = _weighted_sums(np.square(Hx, out=Hx), self.weights)
        return _weighted_sums(np.square(x), self.diagonal) if self.diagonal.any() else np.zeros_like(second), second

    def on_units(self) -> Floats:
        """diag(T), for one matrix."""
        squares = (
            self.weights[rows] @ np.square(self.factor[rows], dtype=float) for rows in slices(len(self.factor), 1024)
        )
        return sum(squares, self.diagonal)

    def between(self, x: Floats) -> Floats:
        """xTx' (b, b) for one matrix T, in double precision."""
        total = _weighted_gram(x, self.diagonal)
        for rows in slices(len(self.factor), 1024):
            total += _weighted_gram(x @ self.factor[rows].astype(np.float64).T, self.weights[rows])
        return total

    def times(self, scale: float) -> "QuadraticForm":
        return QuadraticForm(scale * self.diagonal, self.factor, scale * self.weights, self.triangular)

    def _apply_factor(self, x: Floats) -> Floats:
        if x.dtype != self.factor.dtype:
            parts = [x @ self.factor[rows].astype(x.dtype).T for rows in slices(len(self.factor), 256)]
            return np.hstack([x[:, :0], *parts])
        return triangular_product(self.factor, x.T).T if self.triangular else x @ self.factor.T


def sum_of_squares(R: Floats) -> QuadraticForm:
    """|Rx|²."""
    return QuadraticForm(np.zeros(R.shape[1]), R, np.ones(len(R)))


def form_of(T: Floats, dtype: np.dtype[Any]) -> QuadraticForm:
    """x'Tx for a positive semi-definite T. If it is definite, a Cholesky factorisation from its last row serves."""
    try:
        H = np.linalg.cholesky(T[::-1, ::-1]).T[::-1, ::-1]
    except np.linalg.LinAlgError:
        return sum_of_squares(square_root(T).astype(dtype))
    return QuadraticForm(np.zeros(len(T)), np.asfortranarray(H, dtype), np.ones(len(T)), triangular=True)


def _weighted_sums(squares: Floats, weights: Floats) -> Floats:
    # Weights carry the trait's units, which single precision could overflow.
    largest = np.abs(weights).max(axis=-1, initial=1e-300, keepdims=True)
    scaled = (weights / largest).T
    total = np.zeros((len(squares), *weights.shape[:-1]))
    # Dosages take few values, so the rounding errors of one long sum would pile up instead of cancelling.
    for part in slices(len(scaled), 1024):
        total += product(squares[:, part], scaled[part])
    return np.asarray(total.T * largest)


def _weighted_gram(x: Floats, weights: Floats) -> Floats:
    """x diag(weights) x', for weights that are all of one sign."""
    if not weights.any():
        return np.zeros((len(x), len(x)))
    scaled = x * np.sqrt(np.abs(weights))
    return np.asarray(np.sign(weights.sum()) * (scaled @ scaled.T))
