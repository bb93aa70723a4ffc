"""What is reported about the variances: standard errors, correlations, heritabilities, and which lie on a boundary.

Var(θ̂) is the inverse of the average information, and that of a function of θ follows by the delta method. A singular
matrix is not held to its rank there: that would call a correlation of 1 certain.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy import special

from kinfold.core.base.arrays import Bools, Floats
from kinfold.core.base.errors import Notice, quoted
from kinfold.core.data.study import LEVEL
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.mixed.reml import SINGULAR_BELOW, Estimate
from kinfold.core.mixed.solution import Likelihood
from kinfold.core.mixed.terms import Role, Term

SIDES = special.ndtri([(1 - LEVEL) / 2, (1 + LEVEL) / 2])
"""An interval's ends, in standard errors."""


@dataclass(frozen=True)
class Component:
    """A variance, or with `other_trait` a covariance and its correlation. NaN stands for what is not known."""

    name: str
    role: Role
    estimate: float
    se: float = np.nan
    boundary: bool = False
    other_trait: str | None = None
    correlation: float = np.nan
    correlation_se: float = np.nan

    def interval(self) -> Floats:
        """A variance's is taken on the log scale, where the estimate is nearer to normal."""
        if self.other_trait:
            return np.asarray(self.estimate + SIDES * self.se)
        with np.errstate(over="ignore"):
            return np.asarray(self.estimate * np.exp(SIDES * self.se / (self.estimate or np.nan)))

    def correlation_interval(self) -> Floats:
        """On the scale of Fisher's z. There is none at ±1."""
        r = self.correlation if abs(self.correlation) < 1 - 1e-6 else np.nan
        return np.asarray(np.tanh(np.arctanh(r) + SIDES * self.correlation_se / (1 - r**2)))


@dataclass(frozen=True)
class Variances:
    """One trait's variances, then its covariances with the traits after it. `genetic_sd` is √(d σg²).

    A fit `reproduces` records if a residual variance is zero, of this trait or of some combination of the traits.
    """

    components: tuple[Component, ...]
    log_likelihood: float
    converged: bool = True
    heritability: float = np.nan
    heritability_se: float = np.nan
    genetic_sd: float = np.nan
    reproduces: bool = False

    @property
    def by_name(self) -> dict[str, float]:
        return {each.name: each.estimate for each in self.components if each.other_trait is None}


@dataclass(frozen=True)
class Components:
    """Reads an estimate in the traits' own units."""

    assembly: Assembly
    estimate: Estimate
    likelihood: Likelihood

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.estimate.solution.model.terms

    @cached_property
    def matrices(self) -> dict[str, Floats]:
        pairs = zip(self.terms, self.estimate.solution.covariances, strict=True)
        return {term.name: sigma * self.assembly.units for term, sigma in pairs}

    def of_trait(self, j: int) -> Variances:
        indices = range(len(self.terms))
        own = [c for c in indices if self.terms[c].observed[j]]
        later = range(j + 1, len(self.assembly.traits))
        components = (
            *(self._variance(c, j) for c in own),
            *(self._covariance(c, j, k) for c in own for k in later if self.terms[c].observed[k]),
        )
        is_genetic = np.array([term.role == "genetic" for term in self.terms])
        if not is_genetic.any():
            return Variances(components, self._log_likelihood, self.estimate.converged)
        weights = np.array([self._weight(term, j) for term in self.terms])
        shares = weights * [sigma[j, j] for sigma in self.matrices.values()]
        heritability = float(shares[is_genetic].sum() / shares.sum())
        slopes = weights * (is_genetic - heritability) / shares.sum()
        at_an_end = (
            self.vanished[is_genetic, j].any() or self.vanished[self.estimate.solution.model.is_residual, j].all()
        )
        se = np.nan if at_an_end else self._se(slopes @ np.array([self._gradient(c, j, j) for c in indices]))
        genetic_sd = float(np.sqrt(shares[is_genetic].sum()))
        search = self.estimate.search
        residuals = self.estimate.solution.model.is_residual
        reproduces = bool(search and (search.vanished[:, j] | search.lost_rank)[residuals].any())
        converged = self.estimate.converged
        return Variances(components, self._log_likelihood, converged, heritability, se, genetic_sd, reproduces)

    def _weight(self, term: Term, j: int) -> float:
        """What a variance is multiplied by in the heritability: d, or for a residual its share of the records."""
        if term.role == "residual":
            return float(
                np.sum(term.incidences[0].entries.facet == j) / np.sum(self.estimate.solution.model.trait == j)
            )
        individuals = self.assembly.trainings[j].individuals
        return term.spread if len(individuals) == len(term.levels) else term.kernel.spread(individuals)

    @cached_property
    def _log_likelihood(self) -> float:
        """Of all the traits together."""
        degrees = [len(each.y) - each.basis.rank * (self.likelihood == "reml") for each in self.assembly.trainings]
        return float(self.estimate.solution.log_likelihood(self.likelihood) - degrees @ np.log(self.assembly.scales))

    @cached_property
    def vanished(self) -> Bools:
        """The variances that were estimated as zero: (terms, traits)."""
        search = self.estimate.search
        return search.vanished if search else np.zeros((len(self.terms), len(self.assembly.traits)), bool)

    def is_unknown(self, c: int, j: int, k: int) -> bool:
        """Whether the records say nothing about that entry of term c's matrix."""
        search = self.estimate.search
        return bool(search and self._gradient(c, j, k)[~search.informed].any())

    def _variance(self, c: int, j: int) -> Component:
        term = self.terms[c]
        vanished = bool(self.vanished[c, j])
        se = np.nan if vanished else self._se(self._gradient(c, j, j))
        return Component(term.name, term.role, float(self.matrices[term.name][j, j]), se, vanished)

    def _covariance(self, c: int, j: int, k: int) -> Component:
        term = self.terms[c]
        other = self.assembly.traits[k]
        S = self.matrices[term.name]
        search = self.estimate.search
        if self.is_unknown(c, j, k):
            return Component(term.name, term.role, np.nan, other_trait=other)
        if (vanished := bool(self.vanished[c, [j, k]].any())) or min(S[j, j], S[k, k]) <= 0:
            return Component(term.name, term.role, float(S[j, k]), np.nan, vanished, other)
        sds = np.sqrt(S[j, j]) * np.sqrt(S[k, k])
        r = float(S[j, k] / sds)
        of_variances = self._gradient(c, j, j) / S[j, j] + self._gradient(c, k, k) / S[k, k]
        se = self._se(self._gradient(c, j, k))
        r_se = np.nan if np.isnan(se) else self._se(self._gradient(c, j, k) / sds - r * of_variances / 2)
        boundary = bool(search and search.lost_rank[c] and self._gradient(c, j, k).any())
        return Component(term.name, term.role, float(S[j, k]), se, boundary, other, float(np.clip(r, -1, 1)), r_se)

    def _gradient(self, c: int, j: int, k: int) -> Floats:
        """Of an entry of term c's matrix, by θ."""
        if (search := self.estimate.search) is None:
            return np.zeros(0)
        gradient = np.zeros(len(search.theta))
        gradient[search.parameters.places[c]] = self._jacobians[c][:, j, k] * self.assembly.units[j, k]
        return gradient

    @cached_property
    def _jacobians(self) -> list[Floats]:
        search = self.estimate.search
        return search.parameters.jacobians(search.theta) if search else []

    def _se(self, gradient: Floats) -> float:
        """Of a function with this gradient. NaN if the information does not cover it."""
        if not (largest := np.abs(gradient).max(initial=0)):
            return np.nan
        values, axes = self._axes
        squares = np.square(gradient / largest @ axes)
        known = values > SINGULAR_BELOW
        if squares[~known].sum() >= 1e-6 * squares.sum():
            return np.nan
        return float(largest * np.sqrt(squares[known] @ (1 / values[known])))

    @cached_property
    def _axes(self) -> tuple[Floats, Floats]:
        """Var(θ̂) = axes diag(1 / values) axes'. What belongs to a variance of zero is held there."""
        search = self.estimate.search
        assert search
        of_vanished = np.einsum("kcjl,cj->k", search.parameters.constraint, search.vanished) > 0
        free = search.informed & ~of_vanished
        information = search.information[np.ix_(free, free)]
        unit = np.diag(information) ** -0.5
        values, vectors = np.linalg.eigh(information * np.outer(unit, unit))
        axes = np.zeros((len(free), len(values)))
        axes[free] = unit[:, None] * vectors
        return values, axes


def variance_table(variances: Variances, trait: str) -> pl.DataFrame:
    rows = (
        {"component": each.name, "trait": trait, "other_trait": each.other_trait or trait}
        | {name: getattr(each, name) for name in ("estimate", "se", "boundary", "correlation", "correlation_se")}
        | dict(zip(("lower", "upper"), each.interval(), strict=True))
        | dict(zip(("correlation_lower", "correlation_upper"), each.correlation_interval(), strict=True))
        for each in variances.components
    )
    return pl.DataFrame(list(rows), infer_schema_length=None)


def variance_notices(variances: Variances, trait: str) -> list[Notice]:
    consequences = {
        "genetic": "The records show no genetic differences that the relationships can explain.",
        "residual": "The model then reproduces the records that have it. Reliabilities and intervals allow for more.",
    }
    notices = [
        Notice(
            "boundary_estimate",
            f"For {quoted([trait])}, the {quoted([each.name])} variance is estimated at its boundary, zero. "
            + consequences.get(each.role, "That term adds nothing to the model."),
        )
        for each in variances.components
        if each.boundary and each.other_trait is None
    ]
    if not variances.converged:
        message = f"The variances of {quoted([trait])} did not converge, so nobody is ranked. Try a simpler model."
        notices.append(Notice("not_converged", message))
    return notices
