"""The covariance of the training records, and what the engine asks of a way to invert it.

    V = σg² ZKZ' + σge² (ZKZ' ∘ same environment) + Σ σk² ZkZk' + σe² diag(1/weight)

There are N records on m individuals. θ is the vector of variances, in the order of `Structure.components`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from kinfold.core.arrays import Floats, Ints
from kinfold.core.linear import QuadraticForm, product
from kinfold.core.relationships.base import Relationship


def incidence(codes: Ints, levels: int) -> csr_array:
    """The (records, levels) matrix with a 1 at each record's level. A code of -1 leaves its row empty."""
    rows = np.flatnonzero(codes >= 0)
    return csr_array((np.ones(len(rows)), (rows, codes[rows])), shape=(len(codes), levels))


@dataclass(frozen=True)
class Structure:
    """`individual` is each record's position in the relationship matrix, or -1 for none, in ascending order.

    `environment` and each of `classes` is an incidence matrix (N, levels). A class named `individual` has a level for
    each member of the population. Without a `relationship` there is no genetic term.
    """

    individual: Ints
    weights: Floats
    relationship: Relationship | None = None
    environment: csr_array | None = None
    classes: Mapping[str, csr_array] = field(default_factory=dict)

    @cached_property
    def components(self) -> list[str]:
        genetic = {"genetic": self.relationship, "gxe": self.environment}
        return [*(name for name, term in genetic.items() if term is not None), *self.classes, "residual"]

    @cached_property
    def individuals(self) -> Ints:
        """The m individuals with records."""
        return np.unique(self.individual[self.individual >= 0])

    @cached_property
    def Z(self) -> csr_array:
        place = np.where(self.individual >= 0, np.searchsorted(self.individuals, self.individual), -1)
        return incidence(place, len(self.individuals))

    @property
    def one_record_each(self) -> bool:
        """Whether Z = I."""
        return len(self.individual) == len(self.individuals)

    def on_records(self, B: Floats) -> Floats:
        """ZB."""
        return B if self.one_record_each else np.asarray(self.Z @ B)

    @property
    def plain(self) -> bool:
        """Whether V = σg² K + σe² I."""
        return self.components == ["genetic", "residual"] and self.one_record_each and bool((self.weights == 1).all())

    @cached_property
    def spreads(self) -> Floats:
        """What each variance is multiplied by in the heritability: d for the two genetic terms, otherwise 1."""
        d = self.relationship.spread(self.individuals) if self.relationship else 1.0
        return np.array([d if name in ("genetic", "gxe") else 1.0 for name in self.components])


@dataclass(frozen=True)
class Rotation:
    """A change of coordinates O that makes V simpler: scale each record, then turn each block of rows by its U'."""

    scale: Floats
    blocks: tuple[tuple[Ints, Floats], ...] = ()

    def forward(self, B: Floats) -> Floats:
        """OB, for B (N, ...)."""
        turned = (B.T * self.scale).T
        for rows, U in self.blocks:
            turned[rows] = product(U.T, turned[rows])
        return turned

    def back(self, B: Floats) -> Floats:
        """O'B, which takes V⁻¹ times something back to the records."""
        turned = B.copy()
        for rows, U in self.blocks:
            turned[rows] = product(U, turned[rows])
        return (turned.T * self.scale).T


class Inverse(Protocol):
    """V⁻¹ at one θ."""

    @property
    def log_determinant(self) -> float:
        """log|V|, in the covariance's own coordinates."""

    @property
    def resolution(self) -> float:
        """The relative rounding error of its results, which may depend on θ."""

    def solve(self, B: Floats) -> Floats:
        """V⁻¹B, in those coordinates too."""

    def traces(self) -> Floats:
        """tr(V⁻¹Vk) for each component."""

    def diagonal(self) -> Floats:
        """diag(V⁻¹), on the records."""

    def on_individuals(self) -> QuadraticForm:
        """Z'V⁻¹Z."""


class Covariance(Protocol):
    """V = Σ θk Vk, held in the coordinates that `rotation` leads to."""

    @property
    def structure(self) -> Structure: ...

    @property
    def rotation(self) -> Rotation: ...

    @property
    def resolution(self) -> float:
        """The relative rounding error of its arithmetic."""

    def times(self, v: Floats) -> Floats:
        """Vk v for each component: (N, ...) to (components, N, ...)."""

    def invert(self, theta: Floats) -> Inverse:
        """Raises `LinAlgError` where V is singular."""
