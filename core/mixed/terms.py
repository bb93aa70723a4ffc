"""A mixed model as the engine sees it: fixed effects, and a list of random terms of which the residual is one.

    y = Xβ + Σk Zk uk,   Var(uk) = Σk ⊗ Kk,   V = Σk Zk (Σk ⊗ Kk) Zk'

An observation is one trait of one record, and there are N. A term has an effect for each of its f facets at each of
its m levels. Σ relates the facets, and the kernel K the levels.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Bools, Floats, Ints, distinct
from kinfold.core.base.linear import Matrix, is_diagonal
from kinfold.core.kernels.base import Relationship
from kinfold.core.mixed.covariances import Covariance
from kinfold.core.mixed.fixed import Fixed

Role = Literal["genetic", "interaction", "maternal", "nonadditive", "individual", "class", "spatial", "residual"]
"""The engine tells only the residual from the rest. The other roles say what a term counts towards in results."""
Covariances = tuple[Floats, ...]
"""Σ (f, f) for each term of a model."""


def incidence_matrix(codes: Ints, levels: int) -> csr_array:
    """The (records, levels) matrix with a 1 at each record's level. A code of -1 leaves its row empty."""
    present = codes >= 0
    starts = np.append(0, np.cumsum(present))
    return csr_array((np.ones(starts[-1]), codes[present], starts), shape=(len(codes), levels))


@dataclass(frozen=True)
class Incidence:
    """Z (N, f·m), with a block of m columns for each facet. `levels` are their positions in the kernel, ascending."""

    Z: csr_array
    levels: Ints
    facets: int

    @classmethod
    def of(cls, level: Ints, facet: Ints, facets: int, value: Floats | None = None) -> "Incidence":
        """Each observation has one effect, times its `value`, or none if its level is -1."""
        rows = np.flatnonzero(level >= 0)
        values = np.ones(len(rows)) if value is None else value[rows]
        return cls.of_entries(Entries(rows, facet[rows], level[rows], values), len(level), facets)

    @classmethod
    def of_entries(cls, entries: "Entries", observations: int, facets: int) -> "Incidence":
        """From entries in the order of their rows, whose places are positions in the kernel."""
        present = np.bincount(entries.place) > 0
        levels = np.flatnonzero(present)
        columns = entries.facet * len(levels) + (np.cumsum(present) - 1)[entries.place]
        starts = np.append(0, np.cumsum(np.bincount(entries.row, minlength=observations)))
        Z = csr_array((entries.value, columns, starts), shape=(observations, facets * len(levels)))
        return cls(Z, levels, facets)

    @cached_property
    def entries(self) -> "Entries":
        rows = np.repeat(np.arange(self.Z.shape[0]), np.diff(self.Z.indptr))
        facet, place = np.divmod(self.Z.indices.astype(np.int64), max(len(self.levels), 1))
        return Entries(rows, facet, place, self.Z.data)

    @cached_property
    def _transposed(self) -> sparse.csc_array:
        return self.Z.T

    def on_levels(self, B: Floats) -> Floats:
        """Z'B, from (N, c) to (m, f, c)."""
        return np.asarray(self._transposed @ B).reshape(self.facets, len(self.levels), B.shape[1]).swapaxes(0, 1)

    def on_observations(self, U: Floats) -> Floats:
        """ZU, from (m, f, c) to (N, c)."""
        return np.asarray(self.Z @ U.swapaxes(0, 1).reshape(self.Z.shape[1], U.shape[2]))

    def combined(self, s: Floats) -> csr_array:
        """Z (s ⊗ I), which is (N, m): the blocks of the facets, summed with the weights s (f,)."""
        entries = self.entries
        shape = (self.Z.shape[0], len(self.levels))
        return csr_array((entries.value * s[entries.facet], entries.place, self.Z.indptr), shape=shape)

    def same_as(self, other: "Incidence") -> bool:
        return np.array_equal(self.levels, other.levels) and all(
            np.array_equal(getattr(self.Z, part), getattr(other.Z, part)) for part in ("indptr", "indices", "data")
        )


@dataclass(frozen=True)
class Entries:
    """The entries of a Z: for each its observation, its facet, its position in `levels`, and its value."""

    row: Ints
    facet: Ints
    place: Ints
    value: Floats

    def where(self, kept: Bools) -> "Entries":
        return Entries(self.row[kept], self.facet[kept], self.place[kept], self.value[kept])


@dataclass(frozen=True)
class Term:
    """Each of `incidences` has its own independent draw of the effects, as each environment has under `gxe`.

    `traits` (f,) says to which trait each facet belongs. A residual term has the identity kernel, and the residual
    terms together give every observation exactly one effect. The variances of `lumped` facets may be
    inseparable from others, and only their sum then matters.
    """

    name: str
    role: Role
    kernel: Relationship
    covariance: Covariance
    incidences: tuple[Incidence, ...]
    traits: Ints
    lumped: tuple[int, ...] = ()

    @property
    def facets(self) -> int:
        return len(self.traits)

    @cached_property
    def levels(self) -> Ints:
        """Those that have observations, in any draw."""
        return distinct(np.concatenate([each.levels for each in self.incidences]))

    @cached_property
    def observed(self) -> Bools:
        """The facets that have observations: (f,). The residual of a site lacks the traits not recorded there."""
        counts = [np.bincount(each.entries.facet, minlength=self.facets) for each in self.incidences]
        return np.asarray(np.any(counts, axis=0))

    @cached_property
    def spread(self) -> float:
        """The variance among the effects of those levels, for each unit of Σ."""
        return self.kernel.spread(self.levels) if len(self.levels) else 1.0

    @cached_property
    def contribution(self) -> float:
        """What a unit of Σ adds to the variance of an observation, whatever the scale of K or of the weights."""
        values = np.concatenate([each.Z.data for each in self.incidences])
        return self.spread * (float(values @ values) / self.observations if self.observations else 1.0)

    @cached_property
    def observations(self) -> int:
        """How many it touches."""
        return sum(int(np.count_nonzero(np.diff(each.Z.indptr))) for each in self.incidences)


@dataclass(frozen=True)
class MixedModel:
    """`trait` (N,) says which trait each observation is of. Traits must be on scales of about the same size."""

    y: Floats
    fixed: Fixed
    terms: tuple[Term, ...]
    trait: Ints

    @cached_property
    def offset(self) -> Floats:
        """The coefficients of least squares. Solvers work on what they leave, so a large mean costs no precision."""
        return self.fixed.coefficients(self.y)

    @cached_property
    def deviations(self) -> Floats:
        return self.y - self.fixed.fitted(self.offset)

    @property
    def trait_count(self) -> int:
        return int(self.trait.max()) + 1

    @cached_property
    def is_residual(self) -> Bools:
        """For each term."""
        return np.array([term.role == "residual" for term in self.terms])

    def draws(self) -> Iterator["Draw"]:
        for index, term in enumerate(self.terms):
            yield from (Draw(index, term, incidence) for incidence in term.incidences if len(incidence.levels))


@dataclass(frozen=True, eq=False)
class Draw:
    """One independent part Z (Σ ⊗ K) Z' of V, of the term at `index`. Solvers sort these by how they hold them."""

    index: int
    term: Term
    incidence: Incidence

    @property
    def size(self) -> int:
        return len(self.incidence.levels)

    def kernel_times(self, U: Floats) -> Floats:
        """KU, for U (m, c)."""
        return self.term.kernel.times(self.incidence.levels, self.incidence.levels, U)

    def parts(self) -> Iterator["Part"]:
        """Za K Zb' for each two facets a ≥ b, among the observations that have them."""
        levels, facets = self.incidence.levels, self.term.facets
        K = None if self.term.kernel.is_identity else self.term.kernel.block(levels, levels)
        blocks = [self._facet(a) for a in range(facets)]
        for a, b in zip(*np.tril_indices(facets), strict=True):
            rows, left = blocks[a]
            columns, right = blocks[b]
            yield Part(self.index, int(a), int(b), rows, columns, _between(left, K, right))

    def _facet(self, facet: int) -> tuple[Ints, csr_array]:
        Z = self.incidence.Z
        if self.term.facets > 1:
            Z = Z[:, facet * self.size : (facet + 1) * self.size]
        rows = np.flatnonzero(np.diff(Z.indptr))
        return rows, Z if len(rows) == Z.shape[0] else Z[rows]


@dataclass(frozen=True)
class Part:
    """V[rows, columns] has Σ[a, b] times `values` from the term at `index`, and if a ≠ b its transpose likewise."""

    index: int
    a: int
    b: int
    rows: Ints
    columns: Ints
    values: Matrix


def _between(left: csr_array, K: Floats | None, right: csr_array) -> Matrix:
    """left K right'. It is K itself, and not a copy, where each level has one observation."""
    if K is None:
        is_full = left.nnz > 2 * left.shape[0] and left.nnz == left.shape[0] * left.shape[1]
        return left.toarray() @ right.toarray().T if is_full else csr_array(left @ right.T)
    if not _is_identity(right):
        K = (right.astype(K.dtype) @ K).T
    return K if _is_identity(left) else np.asarray(left.astype(K.dtype) @ K)


def _is_identity(Z: csr_array) -> bool:
    return is_diagonal(Z) and bool((Z.data == 1).all())
