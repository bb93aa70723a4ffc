"""What the training records can tell about the fixed effects: an orthonormal basis for X, and what lies outside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.linear import Matrix, compact, dense, gram, independent_columns, inverse_cholesky
from kinfold.core.design.dependence import combinations, independent_levels
from kinfold.core.design.fixed import Column
from kinfold.core.mixed.fixed import SPARSE_ABOVE, Fixed, SparseRoot

MOST_DENSE = 5000
"""Columns. `transform` and `fixed.Q` are dense, and are not to be asked of a wider X."""
REDUNDANT_BELOW = 1e-11
"""The share of a column's variance that must be left after regression on the earlier columns."""


@dataclass(frozen=True)
class Basis:
    """X `transform` (k, rank) is orthonormal, and gives no weight to the columns that are not `kept`.

    X `scaling` is the X of `fixed`: the kept levels as they are, and the slopes made orthogonal to what precedes them.
    `redundant` columns repeat earlier ones, and are dropped as in R's `lm`. The other dropped columns are reference
    levels, or levels without records. x'β can be estimated if x' `aliases` = 0. Both that and `scaling` are sparse
    where X has over `SPARSE_ABOVE` levels.
    """

    fixed: Fixed
    scaling: Matrix
    kept: Bools
    redundant: Bools
    aliases: Matrix

    @property
    def rank(self) -> int:
        return self.fixed.rank

    @cached_property
    def transform(self) -> Floats:
        scaling = self.scaling if isinstance(self.fixed.X, np.ndarray) else csr_array(self.scaling)
        return np.asarray(scaling @ self.fixed.dense_T)

    def effects(self, beta: Floats) -> Floats:
        """From the engine's β to an effect for each column of X."""
        return np.asarray(self.scaling @ (self.fixed.T @ beta))


def estimable(X: Matrix, aliases: Matrix) -> Bools:
    """For each row of X. One with a NaN is not, if there are aliases."""
    excess = abs(X @ aliases) - 1e-12 * (abs(X) @ abs(aliases))
    known = np.isfinite(X.sum(axis=1)) | (aliases.shape[1] == 0)
    return np.asarray(known & ((excess > 1e-4).sum(axis=1) == 0))


def basis_of(X: Matrix, columns: Sequence[Column]) -> Basis:
    """For X (N, k) whose first column is the intercept. A sparse X stays sparse."""
    is_slope = np.array([not (column.level or column.unlinked) for column in columns])
    is_slope[0] = False
    means = np.asarray(X.sum(axis=0)) / X.shape[0]
    wanted = ~_references(means, columns)
    if isinstance(X, np.ndarray) or np.sum(~is_slope) <= SPARSE_ABOVE:
        return _dense_basis(compact(X), means, is_slope, wanted)
    return _sparse_basis(X, means, is_slope, wanted)


def _dense_basis(X: Matrix, means: Floats, is_slope: Bools, wanted: Bools) -> Basis:
    N, k = X.shape
    shifted = _shifted(X, means * is_slope)
    # The levels are centred only in their cross-products, where that costs no precision.
    level_means = np.append(0, (means * ~is_slope)[1:])
    products = gram(shifted) - N * np.outer(level_means, level_means)
    products[0, 1:] = products[1:, 0] = 0
    lengths = np.sqrt(np.maximum(np.diag(products), 0))
    varies, typical = _spreads(lengths, means, N)
    tried = np.flatnonzero(wanted & varies)
    correlations = products[np.ix_(tried, tried)] / np.outer(lengths[tried], lengths[tried])
    independent = independent_columns(correlations, REDUNDANT_BELOW)
    kept = np.isin(np.arange(k), tried[independent])
    scaling = np.eye(k)[:, kept]
    if (slopes := np.flatnonzero(is_slope[kept])).size:
        whitening = inverse_cholesky(correlations[np.ix_(independent, independent)])[slopes].T
        scaling[np.ix_(kept, slopes)] = np.sqrt(N) * whitening / lengths[kept, None]
        scaling[0, slopes] -= level_means @ scaling[:, slopes]
    # The cross-products square the condition number, and this second pass removes the error that they leave.
    scaled = _times(shifted, scaling)
    fixed = Fixed(scaled, inverse_cholesky(gram(scaled)).T)
    scaling[0] -= (means * is_slope) @ scaling
    aliases = np.eye(k)[:, ~kept] - scaling @ (fixed.T @ (fixed.T.T @ dense(fixed.X.T @ X[:, ~kept])))
    sizes = np.linalg.norm(aliases[1:] * typical[1:, None], axis=0)
    return Basis(fixed, scaling, kept, wanted & ~kept, aliases / sizes)


def _sparse_basis(X: csr_array, means: Floats, is_slope: Bools, wanted: Bools) -> Basis:
    """The levels by a sparse factorisation, and then the slopes, by what all the levels leave of them."""
    levels = np.flatnonzero(~is_slope)
    C = csr_array(X[:, levels].T @ X[:, levels])
    independent, root = independent_levels(C, wanted[levels])
    of_levels = Fixed(X[:, levels[independent]], root)
    identity = sparse.eye_array(len(means), format="csc")
    scaling = identity[:, levels[independent]]
    aliases = identity[:, levels[~independent]] - scaling @ combinations(C, independent, root)
    kept = np.isin(np.arange(len(means)), levels[independent])
    basis = Basis(of_levels, csr_array(scaling), kept, wanted & ~kept, csr_array(aliases))
    return _with_slopes(basis, X, means, np.flatnonzero(is_slope)) if is_slope.any() else basis


def _with_slopes(levels: Basis, X: csr_array, means: Floats, slopes: Ints) -> Basis:
    N, k = X.shape
    centred = X[:, slopes].toarray() - means[slopes]
    lengths = np.linalg.norm(centred, axis=0)
    left, directions = _left_by(levels, centred)
    directions[slopes, np.arange(len(slopes))] = 1
    directions[0] -= means[slopes]
    varies, typical = _spreads(lengths, means[slopes], N)
    correlations = gram(left[:, varies] / lengths[varies])
    independent = independent_columns(correlations, REDUNDANT_BELOW)
    chosen = np.isin(np.arange(len(slopes)), np.flatnonzero(varies)[independent])
    whitening = np.zeros((len(slopes), chosen.sum()))
    whitening[chosen] = inverse_cholesky(correlations[np.ix_(independent, independent)]).T / lengths[chosen, None]
    own = Fixed.of(left @ (np.sqrt(N) * whitening))
    scaling = directions @ (np.sqrt(N) * whitening)
    aliases = directions[:, ~chosen] - scaling @ (own.T @ own.coefficients(left[:, ~chosen]))
    kept = levels.kept | np.isin(np.arange(k), slopes[chosen])
    return Basis(
        Fixed(_beside(levels.fixed.X, own.X), SparseRoot.joined([levels.fixed.T, own.T])),
        _beside(levels.scaling, scaling),
        kept,
        levels.redundant & ~kept,
        _beside(levels.aliases, aliases / typical[~chosen]),
    )


def _spreads(lengths: Floats, means: Floats, N: int) -> tuple[Bools, Floats]:
    """From the lengths of centred columns: which vary, and a typical size of each."""
    sds = lengths / np.sqrt(N)
    varies = sds > 1e-12 * np.abs(means)
    return varies, np.where(varies, sds, np.where(means == 0, 1, np.abs(means)))


def _left_by(basis: Basis, S: Floats) -> tuple[Floats, Floats]:
    """The residuals of S (N, s) by least squares, and minus its effects (k, s). A second pass mends the rounding."""
    beta = basis.fixed.coefficients(S)
    beta += basis.fixed.coefficients(S - basis.fixed.fitted(beta))
    return S - basis.fixed.fitted(beta), -basis.effects(beta)


def _beside(left: Matrix, right: Matrix) -> csr_array:
    return csr_array(sparse.hstack([csr_array(left), csr_array(right)], format="csr"))


def _shifted(X: Matrix, shifts: Floats) -> Matrix:
    if isinstance(X, np.ndarray):
        return X - shifts
    return csr_array(X - sparse.kron(np.ones((X.shape[0], 1)), csr_array(shifts[None]), format="csr"))


def _times(X: Matrix, B: Floats) -> Matrix:
    return X @ B if isinstance(X, np.ndarray) else csr_array(X @ csr_array(B))


def _references(means: Floats, columns: Sequence[Column]) -> Bools:
    """Levels and unlinked individuals without records, and the first level with records of each factor."""
    reference = np.zeros(len(columns), bool)
    settled = set()
    for j, column in enumerate(columns):
        if means[j] == 0:
            reference[j] = column.level or column.unlinked
        elif column.level and column.term not in settled:
            reference[j] = True
            settled.add(column.term)
    return reference
