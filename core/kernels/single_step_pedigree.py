"""A22, the pedigree relationships among the genotyped. Only their ancestors matter to it, and it is never formed.

With 1 for those ancestors, and superscripts for the blocks of the sparse A⁻¹ (Strandén and Mäntysaari 2014):

    A22⁻¹ = A²² - A²¹ (A¹¹)⁻¹ A¹²,   |A22| = |A| |A¹¹|
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.factorisation import Factorisation, factorised
from kinfold.core.base.linear import slices
from kinfold.core.kernels.pedigree import PedigreeRelationship


@dataclass(frozen=True)
class AmongGenotyped:
    """`ancestry` is the pedigree of the genotyped, and `rows` (n,) are their positions in it."""

    ancestry: PedigreeRelationship
    rows: Ints

    @classmethod
    def of(cls, pedigree: PedigreeRelationship, genotyped: Ints) -> "AmongGenotyped":
        return cls(*pedigree.ancestry_of(genotyped))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def diagonal(self) -> Floats:
        return self.ancestry.diagonal(self.rows)

    @cached_property
    def mean(self) -> float:
        return float(self.times(np.ones(len(self))).sum()) / len(self) ** 2

    def times(self, x: Floats) -> Floats:
        return self.ancestry.times(self.rows, self.rows, x)

    def inverse_times(self, x: Floats) -> Floats:
        """A22⁻¹x, for x (n, c)."""
        _, A12, A22 = self._blocks
        return np.asarray(A22 @ x - A12.T @ self._A11.solve(A12 @ x))

    @property
    def rough_inverse_diagonal(self) -> Floats:
        """With A¹¹ taken as diagonal."""
        A11, A12, A22 = self._blocks
        return np.asarray(np.maximum(A22.diagonal() - A12.power(2).T @ (1 / A11.diagonal()), 1 / self.diagonal))

    @property
    def log_determinant(self) -> float:
        return self.ancestry.inverse.log_determinant + self._A11.log_determinant

    def with_information(self, scale: float, information: Floats) -> Factorisation:
        """The equations of the ancestry, where its variance is `scale` and the genotyped have this information (n,)."""
        added = np.bincount(self.rows, information, len(self.ancestry.ids))
        return factorised(csr_array(self.ancestry.inverse.matrix / scale + sparse.diags_array(added)))

    def units(self, stage: str) -> Iterator[tuple[slice, Floats]]:
        """The columns of I (n, n), a few at a time."""
        for part in slices(len(self), 64):
            self.ancestry.workspace.progress(0.4 * part.start / len(self), stage)
            yield part, np.eye(len(self), part.stop - part.start, -part.start)

    @cached_property
    def _blocks(self) -> tuple[csr_array, csr_array, csr_array]:
        inverse = self.ancestry.inverse.matrix
        others = np.delete(np.arange(len(self.ancestry.ids)), self.rows)
        return inverse[others][:, others], inverse[others][:, self.rows], inverse[self.rows][:, self.rows]

    @cached_property
    def _A11(self) -> Factorisation:
        return factorised(self._blocks[0])
