"""The numerator relationship matrix A = TDT' of a diploid pedigree, with inbreeding and selfing."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.factorisation import Factoriser
from kinfold.core.base.linear import slices
from kinfold.core.base.workspace import content_key
from kinfold.core.data import pedigree_loops
from kinfold.core.data.pedigree import UNKNOWN
from kinfold.core.kernels.base import Relationship, SparseInverse

LEAST_MENDELIAN = 1e-5
"""Many generations of selfing leave less Mendelian variance than this, and A is then all but singular."""
MOST_KEPT = 30_000
"""Members. The block among more would take gigabytes, whatever few of them were asked for."""


def with_ancestors(parents: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """These individuals and their ancestors, ascending, and the parents of each as positions among those."""
    marked = np.bincount(rows, minlength=len(parents)) > 0
    pedigree_loops.mark_ancestors(np.asarray(parents, np.int64), marked)
    place = np.append(np.cumsum(marked) - 1, UNKNOWN)
    return np.flatnonzero(marked), place[parents[marked]]


@dataclass(frozen=True)
class Traced(Relationship):
    """A kernel whose `times` passes over a pedigree. Its blocks are found from that, a few columns at a time.

    `ordered` has the last equations that were ordered with it, by their pattern, for the next solver that has the same.
    """

    ordered: dict[str, Factoriser] = field(default_factory=dict, init=False, repr=False)

    def _compute(self, rows: Ints, columns: Ints) -> Floats:
        K = np.empty((len(rows), len(columns)))
        for part in slices(len(columns), min(2**23 // len(self.ids), 256)):
            self.workspace.progress(0.4 * part.start / len(columns), "tracing the pedigree")
            K[:, part] = self.times(rows, columns[part], np.eye(part.stop - part.start))
        return K

    def _keeps(self, rows: Ints) -> bool:
        return len(self.members) <= MOST_KEPT and super()._keeps(rows)


@dataclass(frozen=True)
class PedigreeRelationship(Traced):
    """`variances` are D and diag(A), if they are known already."""

    parents: Ints
    variances: tuple[Floats, Floats] | None = field(default=None, kw_only=True, repr=False)

    @cached_property
    def key(self) -> str:
        return content_key("pedigree", self.parents)

    @cached_property
    def _variances(self) -> tuple[Floats, Floats]:
        return self.variances or pedigree_loops.mendelian_variances(self.parents)

    @property
    def mendelian(self) -> Floats:
        """D: the variance of each individual around the mean of its parents."""
        return self._variances[0]

    @property
    def has_sparse_inverse(self) -> bool:
        return bool(self.mendelian.min() >= LEAST_MENDELIAN)

    @cached_property
    def invertible(self) -> "PedigreeRelationship":
        """This, with no Mendelian variance below the least."""
        if self.has_sparse_inverse:
            return self
        return replace(self, variances=(np.maximum(self.mendelian, LEAST_MENDELIAN), self._variances[1]))

    def ancestry_of(self, rows: Ints) -> tuple["PedigreeRelationship", Ints]:
        """The pedigree of these individuals alone, and their positions in it."""
        kept, parents = with_ancestors(self.parents, rows)
        ids = [self.ids[i] for i in kept.tolist()]
        variances = (self.mendelian[kept], self.diagonal(kept))
        ancestry = replace(self, ids=ids, members=kept[:0], parents=parents, variances=variances)
        return ancestry, np.searchsorted(kept, rows)

    @property
    def deviations(self) -> sparse.csr_array:
        """I - P, where P has a half for each parent. It takes values to their Mendelian deviations."""
        count = len(self.ids)
        child, side = (each.astype(np.int32) for each in np.nonzero(self.parents != UNKNOWN))
        parent = self.parents[child, side].astype(np.int32)
        P = sparse.csr_array((np.full(len(child), 0.5), (child, parent)), shape=(count, count))
        return sparse.csr_array(sparse.eye_array(count, format="csr") - P)

    @cached_property
    def inverse(self) -> SparseInverse:
        """A⁻¹ = (I - P)' D⁻¹ (I - P) (Henderson 1976)."""
        deviations = self.deviations
        inverse = deviations.T.tocsr() @ (sparse.diags_array(1 / self.mendelian, format="csr") @ deviations)
        return SparseInverse(sparse.csr_array(inverse), float(np.log(self.mendelian).sum()))

    def diagonal(self, rows: Ints) -> Floats:
        return self._variances[1][rows]

    def times(self, rows: Ints, columns: Ints, a: Floats) -> Floats:
        """By two passes over the pedigree, so A is never formed for it."""
        x = np.zeros((len(self.ids), math.prod(a.shape[1:])))
        pedigree_loops.add_rows(
            x, np.array(columns, np.int64), np.array(a, np.float64, order="C").reshape(len(a), x.shape[1])
        )
        pedigree_loops.pedigree_times(np.array(self.parents, np.int64), self.mendelian, x)
        return x[rows].reshape(len(rows), *a.shape[1:])
