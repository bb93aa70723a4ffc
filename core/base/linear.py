"""Linear algebra that the models and the scan share."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs, solve_triangular
from scipy.sparse import csr_array, hstack, vstack

from kinfold.core.base.arrays import Bools, Floats
from kinfold.core.base.compiled import compiled

Matrix: TypeAlias = Floats | csr_array

SINGLE_PRECISION_ABOVE = 4e10
"""Work of more operations than this is done in single precision, at twice the speed and half the memory."""


def precision(operations: float, double: bool = False) -> np.dtype[Any]:
    return np.dtype(np.float32 if operations > SINGLE_PRECISION_ABOVE and not double else np.float64)


def square_bytes(size: int) -> int:
    """Of one matrix of that many rows, in the precision in which it would be factorised."""
    return size**2 * precision(size**3).itemsize


def slices(count: int, size: int) -> Iterator[slice]:
    """0 to `count`, in steps of `size`."""
    size = max(size, 1)
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def product(A: Floats, B: Floats) -> Floats:
    """AB, computed in the precision of A so that a large A is never copied, and returned in double precision."""
    # BLAS is twice as quick with the thin matrix on the left.
    return np.asarray((B.T.astype(A.dtype, copy=False) @ A.T).T, np.float64)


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


def is_diagonal(A: csr_array) -> bool:
    """Whether its entries are those of the whole diagonal."""
    rows, columns = A.shape
    return bool(rows == columns and (np.diff(A.indptr) == 1).all() and (A.indices == np.arange(rows)).all())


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
