"""The numerator relationship matrix A = TDT' of a diploid pedigree, with inbreeding and selfing."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.linear import slices
from kinfold.core.base.workspace import content_key
from kinfold.core.data import loops
from kinfold.core.data.pedigree import UNKNOWN, Pedigree
from kinfold.core.kernels.base import Relationship, SparseInverse


@dataclass(frozen=True)
class PedigreeRelationship(Relationship):
    parents: Ints

    @cached_property
    def key(self) -> str:
        return content_key("pedigree", self.parents)

    @cached_property
    def _variances(self) -> tuple[Floats, Floats]:
        return loops.mendelian_variances(np.array(self.parents, np.int64))

    @property
    def has_sparse_inverse(self) -> bool:
        """Many generations of selfing leave no Mendelian variance, and A is then all but singular."""
        return bool(self._variances[0].min() > 1e-5)

    @cached_property
    def inverse(self) -> SparseInverse:
        """A⁻¹ = (I - P)' D⁻¹ (I - P), where P has a half for each parent (Henderson 1976)."""
        count = len(self.ids)
        mendelian = self._variances[0]
        child, side = np.nonzero(self.parents != UNKNOWN)
        P = sparse.csr_array((np.full(len(child), 0.5), (child, self.parents[child, side])), shape=(count, count))
        deviations = sparse.eye_array(count, format="csr") - P
        inverse = deviations.T @ sparse.diags_array(1 / mendelian) @ deviations
        return SparseInverse(sparse.csr_array(inverse), float(np.log(mendelian).sum()))

    def diagonal(self, rows: Ints) -> Floats:
        return self._variances[1][rows]

    def _compute(self, rows: Ints, columns: Ints) -> Floats:
        A = np.empty((len(rows), len(columns)))
        for part in slices(len(columns), 2**23 // len(self.ids)):
            self.workspace.progress(0.4 * part.start / len(columns), "tracing the pedigree")
            A[:, part] = self.times(rows, columns[part], np.eye(part.stop - part.start))
        return A

    def times(self, rows: Ints, columns: Ints, a: Floats) -> Floats:
        """By two passes over the pedigree, so A is never formed for it."""
        x = np.zeros((len(self.ids), *a.shape[1:]))
        np.add.at(x, columns, a)
        loops.pedigree_times(np.array(self.parents, np.int64), self._variances[0], x.reshape(len(x), -1))
        return x[rows]


def with_founders(pedigree: Pedigree, ids: Iterable[str]) -> Pedigree:
    """The pedigree, and as founders those of `ids` that it lacks."""
    absent = sorted(set(ids) - set(pedigree.ids))
    return Pedigree(pedigree.ids + absent, np.vstack([pedigree.parents, np.full((len(absent), 2), UNKNOWN)]))
