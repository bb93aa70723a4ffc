"""The genomic relationship matrix: K = FF', where F is the centred dosages W with each marker scaled."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import get_blas_funcs

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.linear import mirror_lower, precision, row_squares, slices
from kinfold.core.base.workspace import Progress, Workspace, content_key
from kinfold.core.data.markers import Markers
from kinfold.core.kernels.base import Relationship
from kinfold.core.kernels.counting import are_diploid_calls, countable, counted_cross_products, counted_products
from kinfold.core.kernels.few import FEW, weighted_sums

Scaling = Literal["centered", "standardized"]
COUNTED_ABOVE = 5e9
"""Operations. A smaller product takes less time than loading the loops that count."""


def marker_scales(markers: Markers, scaling: Scaling) -> Floats:
    """1 / √(ploidy Σ p(1-p)) for every marker (VanRaden 2008), or 1 / √(count · variance) when standardized."""
    if scaling == "standardized":
        return np.asarray(1 / np.sqrt(len(markers) * markers.table["variance"].to_numpy()))
    ploidy = markers.genotypes.ploidy
    p = markers.means / ploidy
    return np.full(len(markers), 1 / np.sqrt(ploidy * np.sum(p * (1 - p))))


@dataclass(frozen=True)
class Features:
    """F = W diag(scales) for some individuals, read a block of markers at a time and never held whole."""

    markers: Markers
    scales: Floats
    individuals: Ints

    are_dosages: ClassVar[bool] = True

    def transposed(self, block: slice, dtype: DTypeLike = np.float64) -> Floats:
        """F' for a block of markers: (markers, individuals)."""
        return self.markers.subset(block).centred(self.individuals, dtype, self.scales[block])

    def squares(self) -> Floats:
        """diag(FF')."""
        return sum((row_squares(Ft.T) for _, Ft in self._stream()), np.zeros(len(self.individuals)))

    def times(self, b: Floats) -> Floats:
        """Fb, for b (markers, ...)."""
        return sum((Ft.T @ b[block] for block, Ft in self._stream()), np.zeros((len(self.individuals), *b.shape[1:])))

    def transposed_times(self, a: Floats) -> Floats:
        """F'a, for a (individuals, ...)."""
        return np.concatenate([Ft @ a for _, Ft in self._stream()])

    def between(self, other: "Features", workspace: Workspace) -> Floats:
        """F F_other', for the same markers on other individuals."""
        is_few = 0 < len(self.individuals) <= FEW
        if self.are_dosages and is_few and len(other.markers.genotypes.ids) < 4 * len(other.individuals):
            return self._between_few(other, workspace)
        return self._between_many(other, workspace)

    def _between_few(self, other: "Features", workspace: Workspace) -> Floats:
        K = weighted_sums(other.markers, self.transposed(slice(None)) * other.scales[:, None])[:, other.individuals]
        if len(imputed := other._imputed):
            K[:, imputed] = self._between_many(replace(other, individuals=other.individuals[imputed]), workspace)
        return K

    @property
    def _imputed(self) -> Ints:
        """The places of the individuals that have imputed dosages."""
        imputed = np.concatenate([self.individuals[:0], *(patch.individuals for patch in self.markers.patches)])
        return np.flatnonzero(np.isin(self.individuals, imputed))

    def _between_many(self, other: "Features", workspace: Workspace) -> Floats:
        n = len(self.individuals)
        m = len(other.individuals)
        p = len(self.markers)
        dtype = precision(2 * n * m * p)
        K = np.zeros((m, n), dtype, order="F")
        multiply = get_blas_funcs("gemm", dtype=dtype)
        if not K.size:
            return K.T
        for block in self.markers.blocks(max(n, m), dtype):
            workspace.progress(block.start / p, "relating the candidates")
            left = other.transposed(block, dtype).T
            right = self.transposed(block, dtype).T
            K = multiply(1.0, left, right, beta=1.0, c=K, trans_b=True, overwrite_c=True)
        return K.T

    def among(self, workspace: Workspace, double: bool = False, count: int = 1) -> Floats:
        """FF': counted if it is much work and the calls allow, or else summed by updates of one triangle.

        The job makes `count` such matrices, whose work together decides the precision.
        """
        n, p = len(self.individuals), len(self.markers)
        kept = precision(count * n**3, double)
        if self.are_dosages and n * n * p > COUNTED_ABOVE and np.ptp(self.scales) == 0 and countable(self.markers):
            K = counted_products(self.markers, self.individuals, kept, workspace.progress)
            K *= float(self.scales[0]) ** 2
            if len(imputed := self._imputed):
                K[imputed] = replace(self, individuals=self.individuals[imputed]).between(self, workspace.within(1, 1))
                K[:, imputed] = K[imputed].T
            return K
        dtype = precision(count * n * n * max(n, p), double)
        K = np.zeros((n, n), dtype, order="F")
        update = get_blas_funcs("syrk", dtype=dtype)
        for block in self.markers.blocks(min(n, 5000), dtype):
            workspace.progress(block.start / p, "computing the relationship matrix")
            K = update(1.0, self.transposed(block, dtype).T, beta=1.0, c=K, lower=True, overwrite_c=True)
        mirror_lower(K)
        return K.T.astype(kept, copy=False)

    @property
    def counts_cross_products(self) -> bool:
        """If they are much work, and the calls allow."""
        are_calls = self.are_dosages and are_diploid_calls(self.markers) and not len(self._imputed)
        return are_calls and len(self.individuals) * len(self.markers) ** 2 > COUNTED_ABOVE

    def cross_products(self, progress: Progress) -> Floats:
        """F'F."""
        if self.counts_cross_products:
            counted = counted_cross_products(self.markers, self.individuals, progress)
            counted *= self.scales
            counted *= self.scales[:, None]
            return counted
        total = np.zeros((len(self.markers),) * 2)
        for part in slices(len(self.individuals), 4096):
            progress(part.start / len(self.individuals), "computing the markers' cross-products")
            Ft = replace(self, individuals=self.individuals[part]).transposed(slice(None))
            total += Ft @ Ft.T
        return total

    def _stream(self) -> Iterator[tuple[slice, Floats]]:
        blocks = self.markers.blocks(len(self.individuals), np.float64, light=True)
        return ((block, self.transposed(block)) for block in blocks)


@dataclass(frozen=True)
class GenomicRelationship(Relationship):
    """`whole`, if given, has all these markers and a few more, and K is found by taking those away from it."""

    markers: Markers
    scaling: Scaling
    whole: "GenomicRelationship | None" = None
    _kept: dict[str, Floats] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def key(self) -> str:
        return content_key("genomic", self.markers.genotypes.fingerprint, self.markers.used, self.scaling)

    @cached_property
    def scales(self) -> Floats:
        return marker_scales(self.markers, self.scaling)

    @property
    def marker_variances(self) -> Floats:
        """What each marker adds to Kii, on average."""
        return np.asarray(self.scales**2 * self.markers.table["variance"].to_numpy())

    @property
    def feature_count(self) -> int | None:
        return len(self.markers) if len(self.markers) < 0.6 * len(self.members) else None

    @cached_property
    def _count(self) -> int:
        """A K without one chromosome has a fellow for each of the others."""
        return self.whole.markers.table["chromosome"].n_unique() if self.whole else 1

    def of(self, rows: Ints) -> Features:
        return Features(self.markers, self.scales, rows)

    def features(self, rows: Ints) -> Floats:
        return self.of(rows).transposed(slice(None)).T if self.in_marker_space else super().features(rows)

    def diagonal(self, rows: Ints) -> Floats:
        if self._keeps(rows):
            return np.diag(self._among_members)[self._place[rows]].astype(np.float64)
        return self.squares(rows)

    def squares(self, rows: Ints) -> Floats:
        return self.of(rows).squares()

    def keep_cross_products(self) -> None:
        """F'F over the members, for many fits that each lack a few of them."""
        if not self._kept:
            key = content_key("cross-products", self.key, self.members)
            F = self.of(self.members)
            self._kept.update(
                self.workspace.remembered(key, lambda: {"F'F": F.cross_products(self.workspace.progress)})
            )

    def cross_products(self, rows: Ints) -> Floats | None:
        """F'F over some of the members, if it can be counted, or the others be taken away from what is kept."""
        progress = self.workspace.within(0, 0.4).progress
        if not self._kept or 2 * len(rows) < len(self.members):
            F = self.of(rows)
            return F.cross_products(progress) if self.in_marker_space and F.counts_cross_products else None
        others = self.of(np.setdiff1d(self.members, rows)).cross_products(progress)
        return np.subtract(self._kept["F'F"], others, out=others)

    def without(self, left_out: Bools, progress: Progress) -> "GenomicRelationship":
        """K from the other markers. It serves one chromosome's scan, so it is not worth a place in the cache."""
        return replace(self, markers=self.markers.subset(~left_out), workspace=Workspace(progress), whole=self)

    def _compute(self, rows: Ints, columns: Ints) -> Floats:
        workspace = self.workspace.within(0, 0.4)
        if np.array_equal(rows, columns):
            return self.of(rows).among(workspace, self.double, self._count)
        return self.of(rows).between(self.of(columns), workspace)

    def _compute_times(self, rows: Ints, columns: Ints, a: Floats) -> Floats:
        return self.of(rows).times(self.of(columns).transposed_times(a))

    def _compute_members(self) -> Floats:
        if self.whole and not self.double and 2 * len(self.markers) > len(self.whole.markers):
            return self._subtract_from(self.whole)
        key = content_key(self.key, self.members)
        return np.asarray(self.workspace.remembered(key, lambda: {"K": self._compute(self.members, self.members)})["K"])

    def _subtract_from(self, whole: "GenomicRelationship") -> Floats:
        gone = ~np.isin(whole.markers.used, self.markers.used)
        left_out = Features(whole.markers.subset(gone), whole.scales[gone], self.members)
        K = left_out.among(self.workspace.within(0, 0.4), count=self._count)
        np.subtract(whole._among_members, K, out=K)
        K *= float(self.scales[0] / whole.scales[~gone][0]) ** 2
        return K


def genomic_relationship(
    markers: Markers, scaling: Scaling, recorded: Ints, workspace: Workspace
) -> GenomicRelationship:
    """If most individuals are `recorded`, all are members: one cached matrix then serves every trait and candidate."""
    ids = markers.genotypes.ids
    members = np.arange(len(ids)) if len(recorded) > 0.7 * len(ids) else recorded
    return GenomicRelationship(ids, members, workspace, markers, scaling)
