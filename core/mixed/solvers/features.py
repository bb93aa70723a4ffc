"""Terms of low rank, as the Woodbury solver holds them: Z (Σ ⊗ K) Z' = ZF G F'Z', with K = F diag(d) F'."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, consecutive
from kinfold.core.base.linear import Matrix, compact, dense, is_diagonal, slices
from kinfold.core.kernels.base import Relationship
from kinfold.core.mixed.solution import Factors
from kinfold.core.mixed.terms import Covariances, Draw, Incidence

ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Group:
    """Draws with the same Z that share one F (m, q): a kernel's eigenvectors serve the identity too.

    F is the markers, or the eigenvectors of the first draw's kernel, or I for a class. A draw with Σ = ΛΛ' of reduced
    rank has a group to itself. Once its `loadings` Λ are known, the group's facets are the factors, and its Z is
    Z (Λ ⊗ I).
    """

    draws: Sequence[Draw]
    loadings: Floats | None = None

    @cached_property
    def incidence(self) -> Incidence:
        own = self.draws[0].incidence
        if self.loadings is None:
            return own
        Z = sparse.hstack([own.combined(factor) for factor in self.loadings.T], format="csr")
        return Incidence(csr_array(Z), own.levels, self.facets)

    @property
    def is_reduced(self) -> bool:
        term = self.draws[0].term
        return term.covariance.rank < term.facets

    def at(self, covariances: Covariances) -> "Group":
        if not self.is_reduced:
            return self
        values, vectors = np.linalg.eigh(covariances[self.draws[0].index])
        kept = values >= 1e-12 * values[-1]
        return Group(self.draws, vectors[:, kept] * np.sqrt(np.maximum(values[kept], 0)))

    @property
    def kernel(self) -> Relationship:
        return self.draws[0].term.kernel

    @property
    def count(self) -> int:
        """q."""
        return self.kernel.feature_count or len(self.incidence.levels)

    @property
    def facets(self) -> int:
        return self.draws[0].term.covariance.rank if self.loadings is None else self.loadings.shape[1]

    @cached_property
    def _decomposition(self) -> tuple[Floats | None, Floats]:
        levels = self.incidence.levels
        if self.kernel.is_identity or self.kernel.feature_count:
            return None if self.kernel.is_identity else self.kernel.features(levels), np.ones(self.count)
        spectrum = self.kernel.spectrum(levels)
        return spectrum.vectors.astype(np.float64, copy=False), spectrum.values

    @property
    def F(self) -> Floats | None:
        return self._decomposition[0]

    def d(self, draw: Draw) -> Floats:
        return self._decomposition[1] if draw is self.draws[0] else np.ones(self.count)

    def G(self, covariances: Covariances) -> Floats:
        """The covariance among the facets of each feature: (q, f, f)."""
        if self.loadings is not None:
            return np.multiply.outer(self.d(self.draws[0]), np.eye(self.facets))
        return np.asarray(sum(np.multiply.outer(self.d(draw), covariances[draw.index]) for draw in self.draws))

    def factors(self, draw: Draw) -> Factors:
        """With the very K that V is made of, and no pass over the markers."""
        F = self.F
        d = self.d(draw)
        if F is None or draw is not self.draws[0]:
            return Factors(draw.index, draw.incidence, lambda U: U)
        return Factors(draw.index, draw.incidence, lambda U: F @ (d[:, None] * (F.T @ U)))


def groups_of(draws: Sequence[Draw]) -> list[Group]:
    groups = [[draw] for draw in draws if not draw.term.kernel.is_identity]
    square = [group for group in groups if not (group[0].term.kernel.feature_count or Group(group).is_reduced)]
    for draw in (draw for draw in draws if draw.term.kernel.is_identity):
        if alike := next((group for group in square if group[0].incidence.same_as(draw.incidence)), None):
            alike.append(draw)
        else:
            groups.append([draw])
    return [Group(group) for group in groups]


@dataclass(frozen=True)
class Span:
    """One facet of one group: its columns of Z, its columns of Φ = ZF, and its F."""

    levels: slice
    features: slice
    group: Group


@dataclass(frozen=True)
class StackedFeatures:
    """Φ = ZF for all the groups side by side. Z is sparse and F is block diagonal, and Φ is never formed."""

    groups: Sequence[Group]
    observations: int

    def at(self, covariances: Covariances) -> "StackedFeatures":
        if not self.is_reduced:
            return self
        return StackedFeatures([group.at(covariances) for group in self.groups], self.observations)

    @property
    def is_reduced(self) -> bool:
        return any(group.is_reduced for group in self.groups)

    def levels(self, group: Group) -> slice:
        """The group's columns of Z, facet after facet."""
        own = [span.levels for span in self.spans if span.group is group]
        return slice(own[0].start, own[-1].stop)

    @cached_property
    def Z(self) -> csr_array:
        parts = [group.incidence.Z for group in self.groups]
        return csr_array(sparse.hstack(parts, format="csr")) if parts else csr_array((self.observations, 0))

    @cached_property
    def compact_Z(self) -> Matrix:
        """Dense where there is no F and it is full enough, as under the splines of one field."""
        is_full = self.are_levels and 10 * self.Z.nnz > self.observations * self.count
        return self.Z.toarray() if is_full else self.Z

    @cached_property
    def are_levels(self) -> bool:
        """Whether F = I."""
        return all(group.kernel.is_identity for group in self.groups)

    @cached_property
    def spans(self) -> list[Span]:
        each = [group for group in self.groups for _ in range(group.facets)]
        levels = consecutive(len(group.incidence.levels) for group in each)
        features = consecutive(group.count for group in each)
        return list(map(Span, levels, features, each))

    @property
    def count(self) -> int:
        return sum(group.count * group.facets for group in self.groups)

    def columns(self, group: Group) -> slice:
        """The group's columns of Φ, facet after facet."""
        own = [span.features for span in self.spans if span.group is group]
        return slice(own[0].start, own[-1].stop)

    def on_levels(self, B: Floats) -> Floats:
        """FB. Rows that B lacks at its end count as zero."""
        if self.are_levels and len(B) == self.count:
            return B
        product = np.empty((self.Z.shape[1], B.shape[1]))
        for span in self.spans:
            own = B[span.features]
            F = span.group.F
            if F is None:
                product[span.levels] = np.pad(own, ((0, span.group.count - len(own)), (0, 0)))
            else:
                np.matmul(F[:, : len(own)], own, out=product[span.levels])
        return product

    def on_features(self, B: Floats) -> Floats:
        """F'B."""
        parts = [B[span.levels] if span.group.F is None else span.group.F.T @ B[span.levels] for span in self.spans]
        return np.concatenate([B[:0], *parts])

    def between(self, M: csr_array) -> Floats:
        """F'MF, for a symmetric M among the levels."""
        if self.are_levels:
            return dense(M)
        T = np.empty((self.count, self.count))
        for left, right in combinations_with_replacement(self.spans, 2):
            block = M[left.levels, right.levels]
            own = _weighted_gram(left.group, block.diagonal()) if left is right and is_diagonal(block) else None
            T[left.features, right.features] = _between(left.group.F, block, right.group.F) if own is None else own
            if left is not right:
                T[right.features, left.features] = T[left.features, right.features].T
        return T


def _weighted_gram(group: Group, weights: Floats) -> Floats:
    """F' diag(weights) F."""
    if (F := group.F) is None:
        return np.diag(weights)
    if np.ptp(weights) == 0:
        known = group.kernel.cross_products(group.incidence.levels)
        return np.asarray(weights[0] * (F.T @ F if known is None else known))
    total = np.zeros((group.count, group.count))
    for rows in slices(len(F), ROWS_AT_ONCE):
        scaled = F[rows] * np.sqrt(weights[rows, None])
        total += scaled.T @ scaled
    return total


def _between(left: Floats | None, M: csr_array, right: Floats | None) -> Floats:
    """left' M right, where None stands for I."""
    product: Matrix = compact(M) if right is None else compact(M) @ right
    return dense(product if left is None else (product.T @ left).T)
