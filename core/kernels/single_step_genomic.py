"""G = shift + a FF' + γ A22 among the n genotyped, held whole or, where they far outnumber the markers, through those.

Each form also says what is left unknown of values u with variance G, once every animal has a record

    yi = μ + ui + ei,   Var(ei) = 1 / di

which is how approximate reliabilities take in the genotypes.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg.blas import dger, dsymm, dsymv
from scipy.linalg.lapack import dpotrf, dpotri

from kinfold.core.base.arrays import Floats
from kinfold.core.base.forms import QuadraticForm, sum_of_squares
from kinfold.core.base.linear import inverse_cholesky, precision, row_squares, slices
from kinfold.core.base.workspace import Workspace
from kinfold.core.kernels.base import InverseCost
from kinfold.core.kernels.genomic import Features
from kinfold.core.kernels.single_step_pedigree import AmongGenotyped

LEAST_INFORMATION = 1e-3
"""A record with less than this says next to nothing."""


@dataclass(frozen=True)
class Blend:
    """G = shift + on_markers · K + on_pedigree · A22."""

    shift: float
    on_markers: float
    on_pedigree: float


@dataclass(frozen=True)
class Posterior:
    """`pev` (n,) is that of the genotyped. That of one more animal is its own G less `explained` of its row."""

    pev: Floats
    explained: QuadraticForm


@dataclass(frozen=True)
class Blended(ABC):
    blend: Blend
    F: Features
    A22: AmongGenotyped
    workspace: Workspace

    @property
    @abstractmethod
    def cost(self) -> InverseCost: ...

    @abstractmethod
    def times(self, x: Floats) -> Floats:
        """Gx, for x (n, c)."""

    def columns(self, part: slice) -> Floats:
        return self.times(np.eye(len(self.A22), part.stop - part.start, -part.start))

    @abstractmethod
    def inverse_times(self, x: Floats) -> Floats:
        """G⁻¹x, for x (n, c)."""

    @abstractmethod
    def correction(self, x: Floats) -> Floats:
        """(G⁻¹ - A22⁻¹) x."""

    @property
    @abstractmethod
    def rough_correction_diagonal(self) -> Floats:
        """Good enough for a preconditioner."""

    @abstractmethod
    def posterior(self, d: Floats) -> Posterior: ...


@dataclass(frozen=True)
class Whole(Blended):
    @property
    def cost(self) -> InverseCost:
        n = len(self.A22)
        once = n**3 + n**2 * len(self.F.markers) / 4 + 200 * n * len(self.A22.ancestry.ids)
        return InverseCost(memory=24.0 * n**2, once=once, each=10.0 * n**2, errors=8.0 * n**2)

    @cached_property
    def matrix(self) -> Floats:
        G = self.F.among(self.workspace.within(0, 0.4), double=True)
        G *= self.blend.on_markers
        for part, units in self.A22.units("tracing the pedigree"):
            G[part] += self.blend.shift + self.blend.on_pedigree * self.A22.times(units).T
        return G

    @cached_property
    def inverse(self) -> tuple[Floats, float]:
        """The lower triangle of G⁻¹, and log|G|."""
        G = self.matrix.T
        self.workspace.progress(0.4, "inverting the genomic relationships")
        L, failure = dpotrf(G, lower=True)
        if failure:
            raise np.linalg.LinAlgError("The genomic relationships are not positive definite.")
        log_determinant = float(2 * np.log(np.diag(L)).sum())
        self.workspace.progress(0.4, "inverting the genomic relationships")
        return dpotri(L, lower=True, overwrite_c=True)[0], log_determinant

    def times(self, x: Floats) -> Floats:
        return self.matrix @ x

    def columns(self, part: slice) -> Floats:
        return self.matrix[part].T

    def inverse_times(self, x: Floats) -> Floats:
        inverse = self.inverse[0]
        if x.shape[1] > 4:
            return np.asarray(dsymm(1.0, inverse, x, lower=True))
        return np.column_stack([dsymv(1.0, inverse, column, lower=True) for column in x.T])

    def correction(self, x: Floats) -> Floats:
        return self.inverse_times(x) - self.A22.inverse_times(x)

    @property
    def rough_correction_diagonal(self) -> Floats:
        return np.diag(self.inverse[0]) - self.A22.rough_inverse_diagonal

    def posterior(self, d: Floats) -> Posterior:
        """An animal's row is its row of G. With V = G + D⁻¹, and P = H'H the V⁻¹ that allows for μ, g'Pg is explained.

        Among those with records G = V - D⁻¹, so that HG follows from H without a product.
        """
        G = self.matrix
        recorded = np.flatnonzero(d > LEAST_INFORMATION)
        if not len(recorded):
            return Posterior(np.diag(G).copy(), sum_of_squares(np.zeros((0, len(d)))))
        V = G[np.ix_(recorded, recorded)]
        V[np.diag_indices_from(V)] += 1 / d[recorded]
        H = inverse_cholesky(V)
        of_mean = H.sum(axis=1)
        weights = of_mean @ H / (of_mean @ of_mean)
        H = dger(-1.0, of_mean, weights, a=H, overwrite_a=True)
        factor = np.zeros((len(H), len(d)), precision(len(d) ** 3), order="F")
        for part in slices(len(H), 512):
            factor[:, recorded[part]] = H[:, part]
        explained = sum_of_squares(factor)
        pev = np.diag(G).copy()
        error = 1 / d[recorded]
        pev[recorded] = error - error**2 * row_squares(H.T) - 2 * error * weights + 1 / (of_mean @ of_mean)
        others = np.flatnonzero(d <= LEAST_INFORMATION)
        for part in slices(len(others), 1024):
            self.workspace.progress(0.8, "approximating reliabilities")
            pev[others[part]] -= explained(G[others[part]])
        return Posterior(pev, explained)
