"""The cheaper way to hold V for a pattern of missing cells, and what a fit then costs."""

import numpy as np

from kinfold.core.arrays import Bools, Ints
from kinfold.core.multitrait.covariance import Covariance
from kinfold.core.multitrait.dense import DenseCovariance
from kinfold.core.multitrait.rotated import RotatedCovariance
from kinfold.core.relationships.base import Relationship

USUAL_ITERATIONS = 12


def covariance(relationship: Relationship, individuals: Ints, observed: Bools, spread: float) -> Covariance:
    """V for the `observed` (individuals, traits) cells, with K divided by `spread`."""
    if _rotates(len(observed), observed.shape[1], int(observed.sum())):
        spectrum = relationship.spectrum(individuals)
        return RotatedCovariance(spectrum.values / spread, spectrum.vectors, ~observed)
    return DenseCovariance(np.divide(relationship.block(individuals, individuals), spread, dtype=np.float64), observed)


def multitrait_cost(individuals: int, traits: int, cells: int, fixed: int = 1) -> tuple[int, float]:
    """The peak bytes and the operations of a fit with its errors, once K is at hand.

    `cells` counts the observed ones, and `fixed` the columns of one trait's X.
    """
    n, t = individuals, traits
    columns = t * (t + 1 + fixed)
    if _rotates(n, t, cells):
        m = n * t - cells
        floats = 3 * m * m + 3 * m * n + (5 if m else 3) * n * n
        operations = USUAL_ITERATIONS * _rotated_iteration(n, m) + t * n * n * (3 * m + 2 * n * bool(m))
    else:
        floats = 3 * cells**2 + cells * n + 4 * n * n
        operations = USUAL_ITERATIONS * cells**3 + t * n * n * cells
    return 8 * (floats + 6 * n * t * columns), float(operations + USUAL_ITERATIONS * 4 * n * t * columns**2)


def _rotates(n: int, t: int, cells: int) -> bool:
    return _rotated_iteration(n, n * t - cells) < cells**3


def _rotated_iteration(n: int, m: int) -> int:
    """With its share of the eigendecomposition."""
    return m**3 + 3 * m * m * n + n**3
