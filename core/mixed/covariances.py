"""Σ(θ): how a term's effects covary among its facets, which are traits, environments or roles."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from kinfold.core.base.arrays import Floats


class Covariance(Protocol):
    """A matrix (f, f) of p parameters."""

    @property
    def constraint(self) -> Floats:
        """B (p, s, s), such that θ is allowed wherever Σk θk Bk is positive semi-definite. s is f, or 1 if B = 0."""

    @property
    def rank(self) -> int:
        """The most that Σ can have."""

    def matrix(self, theta: Floats) -> Floats: ...

    def jacobian(self, theta: Floats) -> Floats:
        """∂Σ/∂θk: (p, f, f)."""

    def parameters(self, sigma: Floats) -> Floats:
        """The θ whose matrix is closest to `sigma`."""

    def units(self, sd: Floats) -> Floats:
        """The size of each parameter, where the facets have these standard deviations (f,)."""


@dataclass(frozen=True)
class Linear:
    """Σ whose parameters are its own entries, at these `rows` and `columns` of the upper triangle. The rest are 0."""

    size: int
    rows: tuple[int, ...]
    columns: tuple[int, ...]

    @property
    def rank(self) -> int:
        return self.size

    @cached_property
    def constraint(self) -> Floats:
        basis = np.zeros((len(self.rows), self.size, self.size))
        each = np.arange(len(self.rows))
        basis[each, self.rows, self.columns] = 1
        basis[each, self.columns, self.rows] = 1
        return basis

    def matrix(self, theta: Floats) -> Floats:
        return np.tensordot(theta, self.constraint, 1)

    def jacobian(self, theta: Floats) -> Floats:
        return self.constraint

    def parameters(self, sigma: Floats) -> Floats:
        return sigma[self.rows, self.columns]

    def units(self, sd: Floats) -> Floats:
        return self.parameters(np.outer(sd, sd))


@dataclass(frozen=True)
class ReducedRank:
    """Σ = ΛΛ', whose parameters are the loadings Λ (size, rank), row by row.

    Rotating Λ changes nothing. That is left free, since pinning some loadings to 0 would make the search depend on
    the order of the facets.
    """

    size: int
    rank: int

    @property
    def constraint(self) -> Floats:
        return np.zeros((self.size * self.rank, 1, 1))

    @property
    def degrees_of_freedom(self) -> int:
        return self.size * self.rank - self.rank * (self.rank - 1) // 2

    def matrix(self, theta: Floats) -> Floats:
        loadings = theta.reshape(self.size, self.rank)
        return loadings @ loadings.T

    def jacobian(self, theta: Floats) -> Floats:
        half = np.einsum("ia,bk->ikab", np.eye(self.size), theta.reshape(self.size, self.rank))
        return np.asarray(half + half.swapaxes(2, 3)).reshape(-1, self.size, self.size)

    def parameters(self, sigma: Floats) -> Floats:
        sd = np.sqrt(np.diag(sigma))
        values, vectors = np.linalg.eigh(sigma / np.outer(sd, sd))
        leading = slice(-1, -1 - self.rank, -1)
        return np.asarray(sd[:, None] * vectors[:, leading] * np.sqrt(np.maximum(values[leading], 0.01))).ravel()

    def units(self, sd: Floats) -> Floats:
        return np.repeat(sd, self.rank)


@dataclass(frozen=True)
class Known:
    """A variance of 1, without parameters: that of a liability's residual."""

    rank: int = 1

    @property
    def constraint(self) -> Floats:
        return np.zeros((0, 1, 1))

    def matrix(self, theta: Floats) -> Floats:
        return np.ones((1, 1))

    def jacobian(self, theta: Floats) -> Floats:
        return self.constraint

    def parameters(self, sigma: Floats) -> Floats:
        return np.zeros(0)

    def units(self, sd: Floats) -> Floats:
        return np.zeros(0)


def unstructured(size: int) -> Linear:
    """Every variance and covariance. Of size 1, it is a single variance."""
    rows, columns = np.triu_indices(size)
    return Linear(size, tuple(rows.tolist()), tuple(columns.tolist()))


def diagonal(size: int) -> Linear:
    """A variance for each facet, and no covariances."""
    return Linear(size, tuple(range(size)), tuple(range(size)))


def symmetric_root(sigma: Floats, least: float = 0) -> Floats:
    """√Σ of one matrix or of a stack (..., f, f), with no eigenvalue of Σ below `least`."""
    if sigma.shape[-1] == 1:
        return np.sqrt(np.maximum(sigma, least))
    values, vectors = np.linalg.eigh(sigma)
    return np.asarray((vectors * np.sqrt(np.maximum(values, least))[..., None, :]) @ vectors.mT)
