"""What genotypes add to the reliabilities of a single step (in the manner of Liu et al. 2017).

All that pedigree and records say of a genotyped animal becomes one record of its own. The genotypes act on those
records exactly. What that gains is found as more such records, which the propagation passes on to other relatives.

Facets are taken one at a time, along the axes on which the genotyped animals' errors are on average independent.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats
from kinfold.core.base.forms import QuadraticForm
from kinfold.core.base.workspace import Progress
from kinfold.core.kernels.single_step import SingleStep
from kinfold.core.kernels.single_step_pedigree import AmongGenotyped
from kinfold.core.mixed.reliabilities.regions import STAGE, CopiedEffects, Propagation

SWEEPS = 25
STEP = 0.6
"""Relatives make up the same shortfall at the same time, so whole steps would overshoot."""
LEAST_SHARE = 0.02
"""Of an error variance by pedigree, that the genotypes are believed to leave."""


@dataclass(frozen=True)
class Genomic:
    """Along each of the `axes` (f, f), for the genotyped (n, f): `pev` around their mean, and information gained.

    For one more animal that PEV is its own G, less the `mean` of G, less the axis' form in `explained`.
    """

    axes: Floats
    pev: Floats
    gain: Floats
    mean: float
    explained: list[QuadraticForm]

    @classmethod
    def of(cls, kernel: SingleStep, by_pedigree: Floats, progress: Progress) -> "Genomic":
        """From the genotyped animals' error variances (n, f, f) without their genotypes."""
        axes = np.linalg.eigh(by_pedigree.mean(axis=0))[1]
        pev, gain = np.empty((2, *by_pedigree.shape[:2]))
        mean = kernel.A22.mean
        explained = []
        for c, axis in enumerate(axes.T):
            records = _OwnRecords(kernel.A22, progress)
            without = by_pedigree @ axis @ axis
            information = records.matching(without)
            posterior = kernel.G.posterior(information)
            pev[:, c] = np.maximum(posterior.pev - mean, LEAST_SHARE * without)
            gain[:, c] = np.maximum(records.matching(pev[:, c]) - information, 0)
            explained.append(posterior.explained)
        return cls(axes, pev, gain, mean, explained)

    @property
    def information(self) -> Floats:
        """The gain, as (n, f, f)."""
        return np.asarray(np.einsum("ac,ic,bc->iab", self.axes, self.gain, self.axes))

    def variances(self, propagated: Floats) -> Floats:
        """`pev` as (n, f, f), with the correlations of the propagation's variances."""
        along = self.axes.T @ propagated @ self.axes
        scale = np.sqrt(self.pev / np.einsum("icc->ic", along))
        return np.asarray(self.axes @ (along * scale[:, :, None] * scale[:, None]) @ self.axes.T)

    def explained_of(self, loadings: Floats) -> list[QuadraticForm]:
        """For each sum of the facets with a row of `loadings`. The forms share one factor."""
        shares = np.square(loadings @ self.axes)
        if len(self.explained) == 1:
            return [self.explained[0].times(float(own[0])) for own in shares]
        factor = np.vstack([form.factor for form in self.explained])
        diagonals = shares @ np.array([form.diagonal for form in self.explained])
        weights = np.hstack([np.outer(own, form.weights) for own, form in zip(shares.T, self.explained, strict=True)])
        return [QuadraticForm(diagonal, factor, own) for diagonal, own in zip(diagonals, weights, strict=True)]


class _OwnRecords:
    """The pedigree of the genotyped, where each of them has one record and nobody else has any."""

    def __init__(self, genotyped: AmongGenotyped, progress: Progress) -> None:
        self._rows = genotyped.rows
        self._progress = progress
        self._information = np.zeros(len(genotyped))
        W = csr_array((0, len(genotyped.ancestry.ids)))
        effects, structure = CopiedEffects.of_individuals(genotyped.ancestry, np.ones(1), W, self._rows[:0])
        self._propagation = Propagation([effects], structure, csr_array((0, 0)))

    def matching(self, pev: Floats) -> Floats:
        """The inverse variances of the records that leave these error variances."""
        for _ in range(SWEEPS):
            self._progress(1, STAGE)
            self._propagation.sweep()
            shortfall = 1 / pev - 1 / self._propagation.variances(0)[self._rows, 0, 0]
            step = np.maximum(STEP * shortfall, -self._information)
            self._propagation.inform(self._rows, step[:, None, None])
            self._information = self._information + step
        return self._information
