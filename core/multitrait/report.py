"""What is reported about Σg and Σe: standard errors, correlations, heritabilities, and which answers are boundaries.

Var(θ̂) is the inverse of the average information, and that of a function of θ follows by the delta method. A singular
matrix is not held to its rank there: that would call a correlation of 1 certain.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinfold.core.arrays import Bools, Floats, Ints
from kinfold.core.errors import Notice, quoted
from kinfold.core.models.variances import Component, Variances
from kinfold.core.multitrait.cells import FEW_INDIVIDUALS, Cells
from kinfold.core.multitrait.reml import SINGULAR_BELOW, Estimate

NAMES = ("genetic", "residual")


@dataclass(frozen=True)
class Report:
    """`units` (2, t, t) takes Σ from the scale of the fit to the traits' own units and the scale of K."""

    cells: Cells
    estimate: Estimate
    units: Floats
    log_likelihood: float

    @property
    def sigma(self) -> Floats:
        return self.estimate.solution.sigma

    @cached_property
    def zero(self) -> Bools:
        """The variances that were estimated as zero: (2, t)."""
        return np.asarray(np.einsum("cjj->cj", self.sigma) < self.estimate.limits)

    @cached_property
    def estimated(self) -> Bools:
        """The entries of Σ that are neither given, held at zero nor unknown."""
        return np.asarray(self.estimate.basis.any(axis=0))

    @cached_property
    def ranks(self) -> Ints:
        return np.asarray((np.linalg.eigvalsh(self.sigma) >= self.estimate.limits).sum(axis=1))

    def singular(self, c: int) -> bool:
        """Whether matrix c is so for more reason than a variance of zero."""
        return bool(self.ranks[c] < (~self.zero[c]).sum())

    def variances(self, j: int, spread: float) -> Variances:
        """For trait j, among whose individuals K has this `spread`."""
        covariances = [self._covariance(c, j, k) for c in (0, 1) for k in range(j + 1, len(self.cells.traits))]
        weights = self.units[:, j, j] * [spread, 1]
        shares = weights * self.sigma[:, j, j]
        heritability = float(shares[0] / shares.sum())
        gradient = np.zeros(self.sigma.shape)
        gradient[:, j, j] = weights * [1 - heritability, -heritability] / shares.sum()
        return Variances(
            (self._variance(0, j), self._variance(1, j), *covariances),
            self.log_likelihood,
            self.estimate.converged,
            heritability,
            np.nan if self.zero[:, j].any() else self._se(gradient),
            float(np.sqrt(shares[0])),
        )

    @property
    def notices(self) -> list[Notice]:
        singular = [self._singular_notice(c) for c in (0, 1) if self.singular(c)]
        unknown = [self._unknown_notice(c) for c in (0, 1) if self.estimate.unknown[c].any()]
        return singular + unknown + self._thin_notices()

    def _variance(self, c: int, j: int) -> Component:
        estimate, se = self._entry(c, j, j)
        return Component(NAMES[c], estimate, np.nan if self.zero[c, j] else se, bool(self.zero[c, j]))

    def _covariance(self, c: int, j: int, k: int) -> Component:
        name, other, S = NAMES[c], self.cells.traits[k], self.sigma[c]
        if self.estimate.unknown[c, j, k]:
            return Component(name, np.nan, other_trait=other)
        estimate, se = self._entry(c, j, k)
        if (bounded := bool(self.zero[c, [j, k]].any())) or min(S[j, j], S[k, k]) <= 0:
            return Component(name, estimate, np.nan, bounded, other)
        r, gradient = S[j, k] / np.sqrt(S[j, j] * S[k, k]), np.zeros(self.sigma.shape)
        gradient[c, [j, j, k], [k, j, k]] = 1 / np.sqrt(S[j, j] * S[k, k]), -r / S[j, j] / 2, -r / S[k, k] / 2
        boundary = self.singular(c) and self.estimated[c, j, k]
        correlation_se = np.nan if np.isnan(se) else self._se(gradient)
        return Component(name, estimate, se, bool(boundary), other, float(np.clip(r, -1, 1)), correlation_se)

    def _entry(self, c: int, j: int, k: int) -> tuple[float, float]:
        """Σ[c, j, k] and its standard error, in the traits' units."""
        unit, gradient = float(self.units[c, j, k]), np.zeros(self.sigma.shape)
        gradient[c, j, k] = 1
        return unit * float(self.sigma[c, j, k]), unit * self._se(gradient)

    def _se(self, gradient: Floats) -> float:
        """Of a function with this gradient by the entries of Σ. NaN if the information does not cover it."""
        values, axes = self._axes
        squares, known = np.square(np.tensordot(self.estimate.basis, gradient, 3) @ axes), values > SINGULAR_BELOW
        if squares[~known].sum() >= 1e-6 * squares.sum():
            return np.nan
        return float(np.sqrt(squares[known] @ (1 / values[known])))

    @cached_property
    def _axes(self) -> tuple[Floats, Floats]:
        """Var(θ̂) = axes diag(1 / values) axes'."""
        unit = np.diag(self.estimate.information) ** -0.5
        values, vectors = np.linalg.eigh(self.estimate.information * np.outer(unit, unit))
        return values, unit[:, None] * vectors

    def _singular_notice(self, c: int) -> Notice:
        consequence = (
            "That is usual when traits are closely correlated or one has little genetic variance, and the predictions "
            "stand.",
            "The model then reproduces that combination of each individual's records, so its reliabilities may be too "
            "hopeful. If the traits come from different plots, set `residual_covariance` to `diagonal`. "
            "It happens more often under `ml` than under `reml`.",
        )[c]
        return Notice(
            "singular_covariance",
            f"The {NAMES[c]} covariance matrix is singular, of rank {self.ranks[c]} for {len(self.zero[c])} traits: "
            f"the best fit lies on the boundary, where some combination of the traits has no {NAMES[c]} variance. "
            f"{consequence} The standard errors of its entries and correlations are only a rough guide.",
        )

    def _unknown_notice(self, c: int) -> Notice:
        pairs = self._listed(self.estimate.unknown[c])
        reason = (
            "The individuals with one are not related to those with the other, so their values for the other trait "
            "rest on an assumption.",
            "No individual has usable records of both. No prediction depends on it.",
        )[c]
        return Notice(
            "unknown_covariance",
            f"The {NAMES[c]} covariance cannot be estimated, and is null, for {pairs}. {reason}",
        )

    def _thin_notices(self) -> list[Notice]:
        if not (pairs := self._listed(self.estimated[1] & self.cells.thin)):
            return []
        message = (
            f"The residual covariance rests on fewer than {FEW_INDIVIDUALS} individuals with both traits, and so says "
            f"little, for {pairs}. If the traits come from different plots, set `residual_covariance` to `diagonal`."
        )
        return [Notice("few_shared_individuals", message)]

    def _listed(self, chosen: Bools) -> str:
        """The first few pairs of traits that are `chosen` (t, t), for a message."""
        traits = self.cells.traits
        pairs = [" and ".join(quoted([traits[j]]) for j in pair) for pair in np.argwhere(np.triu(chosen, 1))]
        return "; ".join(pairs[:6] + ["..."] * (len(pairs) > 6))
