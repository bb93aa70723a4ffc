"""Linear algebra that the models and the scan share."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from kinfold.core.arrays import Bools, Floats

SINGLE_PRECISION_ABOVE = 4e10
"""Work of more operations than this is done in single precision, at twice the speed and half the memory."""


def is_heavy(operations: float) -> bool:
    return operations > SINGLE_PRECISION_ABOVE


def precision(operations: float, double: bool = False) -> np.dtype[Any]:
    return np.dtype(np.float32 if is_heavy(operations) and not double else np.float64)


def slices(count: int, size: int) -> Iterator[slice]:
    """0 to `count`, in steps of `size`."""
    size = max(size, 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def product(A: Floats, B: Floats) -> Floats:
    """AB, computed in the precision of A so that a large A is never copied, and returned in double precision."""
    return np.asarray(A @ B.astype(A.dtype, copy=False), np.float64)


def row_squares(A: Floats) -> Floats:
    """diag(AA')."""
    return np.asarray(np.einsum("ij,ij->i", A, A), np.float64)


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
        if not self.triangular:
            return x @ self.factor.T
        return np.asarray(get_blas_funcs("trmm", (self.factor,))(1.0, self.factor, x.T, lower=True).T)


def _weighted_sums(squares: Floats, weights: Floats) -> Floats:
    # Weights carry the trait's units, which single precision could overflow.
    largest = np.abs(weights).max(axis=-1, initial=1e-300, keepdims=True)
    scaled, total = (weights / largest).T, np.zeros((len(squares), *weights.shape[:-1]))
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
