"""What the multi-trait engine asks of a way to invert V = Σg ⊗ K + Σe ⊗ I.

There are n individuals and t traits, and a cell is one trait of one individual. Vectors over the cells are held as
(n, t, columns), and V⁻¹ is padded with zeros for the missing cells, so that their values never count.
Σ (2, t, t) is Σg and Σe.
"""

from itertools import pairwise
from typing import Protocol

import numpy as np
from scipy.linalg.lapack import dlauum, dpstrf

from kinfold.core.arrays import Bools, Floats
from kinfold.core.linear import QuadraticForm, mirror_lower


class Inverse(Protocol):
    """V⁻¹ at one Σ."""

    @property
    def log_determinant(self) -> float:
        """log|V|."""

    def solve(self, B: Floats) -> Floats:
        """V⁻¹B, in the covariance's coordinates."""

    def traces(self) -> Floats:
        """tr(V⁻¹[j, k] K) and tr(V⁻¹[j, k]), for the block of each two traits j and k: (2, t, t)."""

    def within_individuals(self) -> Floats:
        """The block of V⁻¹ among each individual's own cells: (n, t, t)."""

    def on_individuals(self, s: Floats) -> QuadraticForm:
        """(s ⊗ I)' V⁻¹ (s ⊗ I), for s (t,)."""


class Covariance(Protocol):
    """V, in coordinates that may mix individuals but never traits."""

    def forward(self, B: Floats) -> Floats:
        """From the individuals to these coordinates, for B (n, columns)."""

    def back(self, B: Floats) -> Floats: ...

    def related(self, B: Floats) -> Floats:
        """KB, in these coordinates."""

    def invert(self, sigma: Floats) -> Inverse:
        """Raises `LinAlgError` where V is singular."""


def by_trait(cells: Bools) -> list[slice]:
    """Where each trait lies, when the chosen `cells` (n, t) are listed one trait after another."""
    return [slice(start, stop) for start, stop in pairwise([0, *np.cumsum(cells.sum(axis=0))])]


def inverse_from(H: Floats) -> Floats:
    """H'H, for a lower triangular H."""
    if not H.size:
        return H
    inverse = np.asarray(dlauum(H, lower=True)[0])
    mirror_lower(inverse)
    return inverse


def square_root(M: Floats) -> Floats:
    """R (rank, n) with R'R = M, for a positive semi-definite M: a Cholesky factor with pivoting."""
    R, pivots, rank, _ = dpstrf(M)
    return np.asarray(np.triu(R[:rank])[:, np.argsort(pivots)])


def sum_of_squares(R: Floats) -> QuadraticForm:
    """|Rx|²."""
    return QuadraticForm(np.zeros(R.shape[1]), R, np.ones(len(R)))
