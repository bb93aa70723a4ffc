"""The liabilities behind a score (Albert and Chib 1993): category k is seen if tk-1 < η + e ≤ tk, for e ~ N(0, 1 / w).

Given the liabilities a threshold could hardly move, since they crowd it from both sides. So they move with it.

The prior of each width between thresholds is flat, or flat in its logarithm where the variances are estimated. Widths
grow with the liability's spread, so there a flat one would reward large variances, and from six categories without end.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import special

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.compiled import fused

ROUNDS = 20
"""Metropolis steps for each threshold in a sweep."""


@dataclass(frozen=True)
class Liabilities:
    """Every category has records, and the first threshold is 0. `values` and `thresholds` change in place.

    `stiffness` is about the precision that the counts of its two categories give each threshold. `powers` are those of
    each category's width in the posterior: its count, less 1 if the prior is flat in the logarithm.
    """

    category: Ints
    weights: Floats
    values: Floats
    thresholds: Floats
    stiffness: Floats
    powers: Ints

    @classmethod
    def of(cls, category: Ints, weights: Floats, estimates: bool) -> "Liabilities":
        """To start from: a mean and thresholds that give the categories their shares, and each value at that mean."""
        counts = np.bincount(category)
        cuts = special.ndtri(np.cumsum(counts)[:-1] / len(category)) * np.sqrt(2 * np.mean(1 / weights))
        of_widths = counts / np.diff(cuts, prepend=-np.inf, append=np.inf) ** 2
        stiffness = of_widths[:-1] + of_widths[1:]
        return cls(category, weights, np.full(len(category), -cuts[0]), cuts - cuts[0], stiffness, counts - estimates)

    def draw(self, rng: Generator, errors: Floats) -> float:
        """Draws the values and the thresholds, updates the `errors`, and gives what is to be added to the intercept."""
        eta = self.values - errors
        bounds = np.concatenate([[-np.inf], self.thresholds, [np.inf]])
        root = np.sqrt(self.weights)
        lower = (bounds[self.category] - eta) * root
        upper = (bounds[self.category + 1] - eta) * root
        errors[:] = truncated_normals(rng, lower, upper) / root
        self.values[:] = eta + errors
        steps = (ROUNDS, len(self.thresholds))
        noise = rng.standard_normal(steps), rng.standard_exponential(steps)
        _stretch(self.category, self.weights, self.stiffness, self.powers, *noise, self.thresholds, self.values, errors)
        shift = -float(self.thresholds[0])
        self.thresholds[:] += shift
        self.values[:] += shift
        return shift


def truncated_normals(rng: Generator, lower: Floats, upper: Floats) -> Floats:
    """By inversion, mirrored into the lower tail, where the logarithm of Φ keeps its precision."""
    sign = np.where(lower > -upper, -1.0, 1.0)
    far = special.log_ndtr(np.minimum(sign * lower, sign * upper))
    near = special.log_ndtr(np.maximum(sign * lower, sign * upper))
    return np.asarray(sign * special.ndtri_exp(near + np.log1p(rng.random(len(sign)) * np.expm1(far - near))))


@fused
def _stretch(
    category: Ints,
    weights: Floats,
    stiffness: Floats,
    powers: Ints,
    normals: Floats,
    exponentials: Floats,
    thresholds: Floats,
    liabilities: Floats,
    errors: Floats,
) -> None:
    """Moves the thresholds by Δ, and the liabilities by BΔ so that each keeps its place within its category.

    The log density of Δ is -Δ'HΔ / 2 - Δ'B'We + Σk powerk log(width of k), with the tridiagonal H = B'WB. So after one
    pass over the records, a Metropolis step for each of `normals` (rounds, thresholds) costs next to nothing.
    """
    last = len(thresholds) - 1
    upper = np.zeros(len(category))
    # A threshold's place in these is one further on, so that those at both ends have neighbours too.
    slope = np.zeros(last + 3)
    diagonal = np.zeros(last + 3)
    beside = np.zeros(last + 3)
    moved = np.zeros(last + 3)
    for i, k in enumerate(category):
        if 0 < k <= last:
            upper[i] = (liabilities[i] - thresholds[k - 1]) / (thresholds[k] - thresholds[k - 1])
        elif k == 0:
            upper[i] = 1
        slope[k] += weights[i] * (1 - upper[i]) * errors[i]
        slope[k + 1] += weights[i] * upper[i] * errors[i]
        diagonal[k] += weights[i] * (1 - upper[i]) ** 2
        diagonal[k + 1] += weights[i] * upper[i] ** 2
        beside[k] += weights[i] * (1 - upper[i]) * upper[i]
    for turn in range(len(normals)):
        for k in range(last + 1):
            step = 2.4 * normals[turn, k] / math.sqrt(diagonal[k + 1] + stiffness[k])
            below = 1 + step / (thresholds[k] - thresholds[k - 1]) if k > 0 else 1.0
            above = 1 - step / (thresholds[k + 1] - thresholds[k]) if k < last else 1.0
            if min(below, above) <= 0:
                continue
            pull = slope[k + 1] + beside[k] * moved[k] + beside[k + 1] * moved[k + 2]
            gain = powers[k] * math.log(below) + powers[k + 1] * math.log(above)
            if step * (pull + diagonal[k + 1] * (moved[k + 1] + step / 2)) - gain < exponentials[turn, k]:
                moved[k + 1] += step
                thresholds[k] += step
    for i, k in enumerate(category):
        change = (1 - upper[i]) * moved[k] + upper[i] * moved[k + 1]
        liabilities[i] += change
        errors[i] += change
