"""Pedigree and markers in one relationship matrix (Legarra, Aguilar and Misztal 2009; Christensen and Lund 2010).

With 2 for the genotyped, G is (1 - w) K + w A22, shifted and scaled to the mean and the mean diagonal of A22, and

    H = A + A·2 A22⁻¹ (G - A22) A22⁻¹ A2·,   H⁻¹ = A⁻¹ + diag(0, G⁻¹ - A22⁻¹)
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import InputError
from kinfold.core.base.linear import mirror_lower
from kinfold.core.base.workspace import content_key
from kinfold.core.data import pedigree_loops
from kinfold.core.data.markers import Markers
from kinfold.core.kernels.base import InverseCost, SparseInverse
from kinfold.core.kernels.genomic import Features, Scaling, marker_scales
from kinfold.core.kernels.pedigree import PedigreeRelationship, Traced
from kinfold.core.kernels.single_step_genomic import Blend, Blended, Whole
from kinfold.core.kernels.single_step_markers import ThroughMarkers
from kinfold.core.kernels.single_step_pedigree import AmongGenotyped

LEAST_WEIGHT = 1e-4
"""Without some of A22, G has no inverse where there are clones, or more animals than markers."""
ALWAYS_WHOLE = 3000
"""Genotyped animals."""
EXACT_DIAGONAL_UP_TO = 1.5e9
"""Genotyped animals times the parents and families of the pedigree."""


@dataclass(frozen=True)
class SingleStep(Traced):
    """`genotype_rows` has each individual's position in the genotypes, or -1."""

    pedigree: PedigreeRelationship
    markers: Markers
    scaling: Scaling
    genotype_rows: Ints
    pedigree_weight: float

    @classmethod
    def of(
        cls, pedigree: PedigreeRelationship, markers: Markers, scaling: Scaling, genotype_rows: Ints, weight: float
    ) -> "SingleStep":
        if (genotype_rows < 0).all():
            raise InputError("no_shared_ids", "A single step needs genotyped individuals that are in the pedigree.")
        return cls(
            pedigree.ids, pedigree.members, pedigree.workspace, pedigree, markers, scaling, genotype_rows, weight
        )

    @cached_property
    def key(self) -> str:
        markers = (self.markers.genotypes.fingerprint, self.markers.used, self.scaling)
        return content_key("single step", self.pedigree.key, *markers, self.genotype_rows, self.pedigree_weight)

    @property
    def carrier(self) -> PedigreeRelationship:
        return self.pedigree

    @cached_property
    def genotyped(self) -> Ints:
        """Their positions among the ids, ascending. This is their order in G."""
        return np.flatnonzero(self.genotype_rows >= 0)

    @cached_property
    def F(self) -> Features:
        """K = FF' among the genotyped."""
        return Features(self.markers, marker_scales(self.markers, self.scaling), self.genotype_rows[self.genotyped])

    @cached_property
    def A(self) -> PedigreeRelationship:
        """H is defined through A22⁻¹, so A must have an inverse even after long selfing."""
        return self.pedigree.invertible

    @cached_property
    def A22(self) -> AmongGenotyped:
        return AmongGenotyped.of(self.A, self.genotyped)

    @cached_property
    def blend(self) -> Blend:
        n = len(self.genotyped)
        w = max(self.pedigree_weight, LEAST_WEIGHT)
        if n == 1:
            return Blend(0.0, 0.0, 1.0)
        mean_A = self.A22.mean
        mean_K = float(np.square(self.F.transposed_times(np.ones(n))).sum()) / n**2
        spread_A = float(self.A22.diagonal.mean()) - mean_A
        spread_K = float(self._K_diagonal.mean()) - mean_K
        scale = spread_A / ((1 - w) * spread_K + w * spread_A)
        # Only frequencies from outside the pedigree can ask for a shift below 0, which could leave G indefinite.
        shift = max(mean_A - scale * ((1 - w) * mean_K + w * mean_A), 0.0)
        return Blend(shift, scale * (1 - w), scale * w)

    @cached_property
    def G(self) -> Blended:
        if len(self.genotyped) <= max(ALWAYS_WHOLE, 1.5 * len(self.markers)):
            return self._whole
        return ThroughMarkers(self.blend, self.F, self.A22, self.workspace)

    @cached_property
    def G_diagonal(self) -> Floats:
        blend = self.blend
        return np.asarray(blend.shift + blend.on_markers * self._K_diagonal + blend.on_pedigree * self.A22.diagonal)

    def alpha(self, effects: Floats) -> Floats:
        """G⁻¹û2, from the effects (ids, ...) of everyone. Another genotyped animal's is its row of G times this."""
        own = effects[self.genotyped]
        return self.G.inverse_times(own.reshape(len(own), -1)).reshape(own.shape)

    def times(self, rows: Ints, columns: Ints, a: Floats) -> Floats:
        flat = a.reshape(len(a), math.prod(a.shape[1:]))
        through_pedigree = self.A.times(self.genotyped, columns, flat)
        surplus = self.G.times(self.A22.inverse_times(through_pedigree)) - through_pedigree
        both = np.vstack([flat, self.A22.inverse_times(surplus)])
        return self.A.times(rows, np.append(columns, self.genotyped), both).reshape(len(rows), *a.shape[1:])

    def diagonal(self, rows: Ints) -> Floats:
        """Exact for the genotyped, and for the others up to `EXACT_DIAGONAL_UP_TO`."""
        if (self.genotype_rows[rows] >= 0).all():
            return self.G_diagonal[np.searchsorted(self.genotyped, rows)]
        return self.A.diagonal(rows) + self._surplus[rows]

    @property
    def has_sparse_inverse(self) -> bool:
        return True

    @cached_property
    def inverse(self) -> SparseInverse:
        inverse_G, log_G = self._whole.inverse
        block = inverse_G.copy(order="F")
        mirror_lower(block)
        for part, units in self.A22.units("inverting the pedigree relationships"):
            block[:, part] -= self.A22.inverse_times(units)
        n = len(block)
        starts = n * np.append(0, np.cumsum(self.genotype_rows >= 0))
        index = sparse.get_index_dtype(maxval=n**2)
        entries = (block.T.ravel(), np.tile(self.genotyped.astype(index), n), starts.astype(index))
        matrix = self.A.inverse.matrix + csr_array(entries, shape=(len(self.ids),) * 2)
        return SparseInverse(csr_array(matrix), self.A.inverse.log_determinant + log_G - self.A22.log_determinant)

    def inverse_times(self, x: Floats) -> Floats:
        product = self.A.inverse_times(x)
        product[self.genotyped] += self.G.correction(x[self.genotyped])
        return product

    @property
    def rough_inverse_diagonal(self) -> Floats:
        diagonal = self.A.rough_inverse_diagonal
        diagonal[self.genotyped] += self.G.rough_correction_diagonal
        return diagonal

    @property
    def sparse_in_inverse(self) -> csr_array:
        return self.A.inverse.matrix

    @property
    def dense_in_inverse(self) -> Ints:
        return self.genotyped

    @property
    def inverse_cost(self) -> InverseCost:
        return self.G.cost

    @cached_property
    def _K_diagonal(self) -> Floats:
        return self.F.squares()

    @cached_property
    def _whole(self) -> Whole:
        return Whole(self.blend, self.F, self.A22, self.workspace)

    @cached_property
    def _surplus(self) -> Floats:
        """diag(H - A). Full sibs without genotypes or offspring have the same, so one of them stands for all."""
        parents = self.A.parents
        distinct = self.genotype_rows >= 0
        distinct[parents[parents >= 0]] = True
        family = (parents[:, 0] + 1).astype(np.int64) * (len(parents) + 1) + parents[:, 1] + 1
        kinds = np.where(distinct, -1 - np.arange(len(parents)), family)
        _, standing, kind = np.unique(kinds, return_index=True, return_inverse=True)
        of_markers = 0 if self.G is self._whole else len(self.genotyped) * len(self.markers) / 10
        if (len(standing) + of_markers) * len(self.genotyped) > EXACT_DIAGONAL_UP_TO:
            return pedigree_loops.inherited_variances(
                np.array(parents, np.int64), self.genotyped, self.G_diagonal - self.A22.diagonal
            )
        pedigree, rows = self.A.ancestry_of(standing)
        everyone = np.arange(len(rows))
        genotyped = rows[kind[self.genotyped]]
        surplus = np.zeros(len(rows))
        for part, units in self.A22.units("relating everyone through the genotyped"):
            difference = self.G.columns(part) - self.A22.times(units)
            left, right = (pedigree.times(everyone, genotyped, self.A22.inverse_times(x)) for x in (units, difference))
            surplus += np.einsum("ij,ij->i", left, right)
        return surplus[rows[kind]]
