"""Tail probabilities of a weighted sum of residuals, whatever their distribution.

With the uᵢ drawn independently from the observed residuals, z = Σ cᵢuᵢ + a normal remainder of variance ρ has the
cumulant generating function

    K(t) = Σ Kᵤ(cᵢt) + ρt² / 2,   Kᵤ(s) = log mean exp(su)

At the saddlepoint t, where K'(t) = z, Barndorff-Nielsen's formula gives

    P(Z ≥ z) = Φ(-w - log(v / w) / w),   w = √(2 (tz - K(t))),   v = t √K''(t)

Unlike the normal curve's, its relative error stays small far into the tail.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.interpolate import CubicSpline
from scipy.optimize.elementwise import find_root

from kinfold.core.base.arrays import Floats, Ints, fieldwise

RESIDUAL_STEP = 0.01
"""Residuals this close together count as one value, their mean."""
GRID = np.linspace(-18, 18, 721)
"""Where Kᵤ is tabulated, in asinh(s max|u|)."""
SIZES = 24
"""The weights of either sign are pooled into this many classes, so that finding t takes no pass over individuals."""
LEAST_REMAINDER = 0.01
"""With some normal variance in the sum, every z has a saddlepoint."""


@dataclass(frozen=True)
class Cumulants:
    """Kᵤ, Kᵤ' and Kᵤ'' of the centred residuals, as one spline over `GRID`."""

    spline: CubicSpline
    largest: float
    variance: float

    @classmethod
    def of(cls, residuals: Floats) -> "Cumulants":
        centred = residuals - residuals.mean()
        _, pool, counts = np.unique(np.rint(centred / RESIDUAL_STEP), return_inverse=True, return_counts=True)
        u = np.bincount(pool, centred) / counts
        largest = float(np.abs(u).max())
        exponents = np.outer(np.sinh(GRID) / largest, u) + np.log(counts / len(centred))
        highest = exponents.max(axis=1, keepdims=True)
        tilted = np.exp(exponents - highest)
        total = tilted.sum(axis=1)
        mean = tilted @ u / total
        variance = tilted @ u**2 / total - mean**2
        table = np.column_stack([highest[:, 0] + np.log(total), mean, variance])
        return cls(CubicSpline(GRID, table), largest, float(centred.var()))

    def __call__(self, s: Floats) -> Floats:
        """(3, ...) for s (...)."""
        return np.asarray(np.moveaxis(self.spline(np.arcsinh(s * self.largest)), -1, 0))


@dataclass(frozen=True)
class Sums:
    """For each of b sums, `counts` (b, classes) residuals have each of the `weights`. `remainder` (b,) is ρ."""

    weights: Floats
    counts: Floats
    remainder: Floats

    @classmethod
    def joined(cls, parts: Sequence["Sums"]) -> "Sums":
        return fieldwise(lambda *values: np.concatenate(values), *parts)


def sums_of(c: Floats, residual_variance: float) -> Sums:
    """Sums of variance 1, from the weights c (b, individuals).

    A class keeps the Σc² and Σc³ of its members. Correlated residuals can make the terms add up to more than the whole
    variance, and the smallest then give way, since the largest shape the tail.
    """
    size = np.abs(c)
    from_largest = np.rint((SIZES - 1) * (1 - np.sqrt(size / size.max(axis=1, keepdims=True)))).astype(np.int64)
    classes = (2 * from_largest + (c < 0) + 2 * SIZES * np.arange(len(c))[:, None]).ravel()
    square = c * c
    squares = np.bincount(classes, square.ravel(), 2 * SIZES * len(c)).reshape(len(c), SIZES, 2)
    cubes = np.bincount(classes, (square * c).ravel(), 2 * SIZES * len(c)).reshape(len(c), SIZES, 2)
    weights = cubes / np.maximum(squares, 1e-100)
    variances = residual_variance * squares.sum(axis=2)
    room = 1 - LEAST_REMAINDER - (np.cumsum(variances, axis=1) - variances)
    kept = np.clip(room / np.maximum(variances, 1e-100), 0, 1)
    counts = kept[:, :, None] * squares / np.maximum(weights**2, 1e-100)
    return Sums(weights.reshape(len(c), -1), counts.reshape(len(c), -1), 1 - (kept * variances).sum(axis=1))


def two_sided(z: Floats, sums: Sums, cumulants: Cumulants) -> Floats:
    """-log₁₀ P(|Z| ≥ |z|) for each sum."""
    # The formula is 0 / 0 at z = 0, where p is all but 1.
    size = np.maximum(np.abs(z), 0.05)
    mirrored = Sums(-sums.weights, sums.counts, sums.remainder)
    log_p = np.logaddexp(_log_tail(size, sums, cumulants), _log_tail(size, mirrored, cumulants))
    return np.asarray(np.maximum(-log_p, 0) / np.log(10))


def _log_tail(z: Floats, sums: Sums, cumulants: Cumulants) -> Floats:
    """log P(Z ≥ z), for z > 0."""

    def derivatives(t: Floats, rows: Ints) -> Floats:
        """K, K' and K''."""
        c = sums.weights[rows]
        counts = sums.counts[rows]
        remainder = sums.remainder[rows]
        value, slope, curvature = counts * cumulants(c * t[:, None])
        return np.array(
            [
                value.sum(axis=1) + remainder * t**2 / 2,
                (slope * c).sum(axis=1) + remainder * t,
                (np.maximum(curvature, 0) * c**2).sum(axis=1) + remainder,
            ]
        )

    def excess(log_t: Floats, rows: Ints) -> Floats:
        return np.asarray(np.log(derivatives(np.exp(log_t), rows)[1] / z[rows]))

    rows = np.arange(len(z))
    bracket = np.log(z / 1000), np.log(2 * z / sums.remainder)
    t = np.exp(find_root(excess, bracket, args=(rows,), tolerances={"xatol": 1e-9}).x)
    value, _, curvature = derivatives(t, rows)
    w = np.sqrt(2 * (t * z - value))
    v = t * np.sqrt(curvature)
    return np.asarray(special.log_ndtr(-w - np.log(v / w) / w))
