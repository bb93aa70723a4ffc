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
        """B (p, f, f), such that θ is allowed wherever Σk θk Bk is positive semi-definite."""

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


def unstructured(size: int) -> Linear:
    """Every variance and covariance. Of size 1, it is a single variance."""
    rows, columns = np.triu_indices(size)
    return Linear(size, tuple(rows.tolist()), tuple(columns.tolist()))


def diagonal(size: int) -> Linear:
    """A variance for each facet, and no covariances."""
    return Linear(size, tuple(range(size)), tuple(range(size)))
