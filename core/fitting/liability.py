"""Scores as intervals of a liability: a record is in category k if t[k-1] < η + e ≤ t[k], with e ~ N(0, sd²)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from kinfold.core.base.arrays import Floats


@dataclass(frozen=True)
class Link:
    """`categories` (c,) are the trait's values, and `thresholds` (c - 1,) lie between them. Both ascend.

    `sd` is that of the residual, for each record or for one of weight 1. Where η is a posterior mean, it takes in the
    error of that too.
    """

    categories: Floats
    thresholds: Floats
    sd: Floats | float = 1.0

    @property
    def labels(self) -> list[str]:
        return [f"{category:.12g}" for category in self.categories]

    def of_records(self, weights: Floats, unseen: Floats) -> "Link":
        """A weight divides the residual variance, and random levels without records add their `unseen` variance."""
        return replace(self, sd=np.sqrt(self.sd**2 - 1 + 1 / weights + unseen))

    def probabilities(self, liability: Floats) -> Floats:
        """(records, categories)."""
        return np.diff(self._at_most(liability), prepend=0, append=1)

    def expected(self, liability: Floats) -> Floats:
        """The mean score. For 0 and 1, it is the chance of a 1."""
        return self.probabilities(liability) @ self.categories

    def quantile(self, liability: Floats, share: float) -> Floats:
        """The least score that this share of such records do not exceed."""
        category = np.sum(self._at_most(liability) < share, axis=1)
        return np.where(np.isnan(liability / self.sd), np.nan, self.categories[category])

    def columns(self, liability: Floats, prefix: str = "probability") -> dict[str, Floats]:
        names = (f"{prefix}_{label}" for label in self.labels)
        return dict(zip(names, self.probabilities(liability).T, strict=True))

    def _at_most(self, liability: Floats) -> Floats:
        return np.asarray(special.ndtr((self.thresholds - liability[:, None]) / np.reshape(self.sd, (-1, 1))))


@dataclass(frozen=True)
class Interval:
    """For x ~ N(0, 1) and a < x ≤ b: the log of the chance P, and the densities at the two ends as multiples of P."""

    a: Floats
    b: Floats
    log_chance: Floats
    at_a: Floats
    at_b: Floats

    @classmethod
    def of(cls, a: Floats, b: Floats) -> "Interval":
        """P is taken in the nearer tail, where it is no difference of numbers near 1."""
        upper = a > 0
        low = special.log_ndtr(np.where(upper, -b, a))
        high = special.log_ndtr(np.where(upper, -a, b))
        log_chance = high + np.log1p(-np.exp(low - high))
        at_a, at_b = (np.exp(-(end**2) / 2 - log_chance) / np.sqrt(2 * np.pi) for end in (a, b))
        return cls(np.nan_to_num(a, neginf=0), np.nan_to_num(b, posinf=0), log_chance, at_a, at_b)

    @property
    def slope(self) -> Floats:
        """Of log P, as the distribution moves up."""
        return self.at_a - self.at_b

    @property
    def curvature(self) -> Floats:
        """-∂² log P / ∂a², -∂² log P / ∂b² and -∂² log P / ∂a∂b, as three rows."""
        return np.array([self.at_a * (self.at_a - self.a), self.at_b * (self.at_b + self.b), -self.at_a * self.at_b])

    @property
    def information(self) -> Floats:
        """Minus the second derivative of log P, as the distribution moves. It lies between 0 and 1."""
        return np.asarray([1, 1, 2] @ self.curvature)
