"""What the two routes for GBLUP cost, in floating-point operations. A second of Python counts as 1e11 of them."""

from dataclasses import dataclass

SECOND = 1e11
MOST_HIDDEN = 0.6
"""The share of the records. Past this a refit is quicker than a shortcut."""
MOST_DECOMPOSED = 20_000
"""Records. Past this a decomposition needs more memory than the refits that it would save."""


@dataclass(frozen=True)
class Dimensions:
    """`markers` is None unless they are so few that refits work in marker space."""

    records: int
    individuals: int
    markers: int | None

    @property
    def decomposition(self) -> float:
        return 16.0 * self.records**3

    @property
    def refit(self) -> float:
        width = self.markers or self.individuals
        return 0.005 * SECOND + 2.0 * self.records * width**2 + 6.0 * width**3

    def holdout(self, hidden: float) -> float:
        """For a split that hides this share of the records."""
        return 0.002 * SECOND + (6 * (hidden * self.records) ** 2 + 4 * self.records) * self.records

    def worth_decomposing(self, splits: int, hidden: float) -> bool:
        saved = splits * (self.refit - self.holdout(hidden))
        return hidden <= MOST_HIDDEN and self.records <= MOST_DECOMPOSED and saved > self.decomposition
