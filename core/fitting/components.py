"""The variances of an estimate, with their standard errors, correlations, heritabilities, and which lie on a boundary.

Var(θ̂) is the inverse of the average information, and that of a function of θ follows by the delta method. A singular
matrix is not held to its rank there: that would call a correlation of 1 certain.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinfold.core.base.arrays import Bools, Floats
from kinfold.core.design.random import MATERNAL_ASPECTS
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.fitting.heritability import VarianceShares, Weights, weighed
from kinfold.core.fitting.reported import Component, Variances
from kinfold.core.fitting.values import Values
from kinfold.core.fitting.variances import Given
from kinfold.core.mixed.covariances import ReducedRank
from kinfold.core.mixed.reml import Estimate
from kinfold.core.mixed.separability import SINGULAR_BELOW
from kinfold.core.mixed.solution import Likelihood
from kinfold.core.mixed.solvers.iterative import IterativeSolution
from kinfold.core.mixed.terms import Term


@dataclass(frozen=True)
class Sampled(Estimate):
    """The covariances were estimated from a sample of `counts` records of each trait, which gave these `variances`."""

    variances: Sequence[Variances] = ()
    counts: Sequence[int] = ()

    @property
    def converged(self) -> bool:
        return all(own.converged for own in self.variances)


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
    def _own_units(self) -> list[Floats]:
        return [sigma * self.assembly.units(c) for c, sigma in enumerate(self.estimate.solution.covariances)]

    @cached_property
    def matrices(self) -> Given:
        """With zeros for the facets that the records lack."""
        matrices = {}
        for term, facets, sigma in zip(self.assembly.random, self.assembly.facets, self._own_units, strict=True):
            matrices[term.name] = np.zeros((len(term.aspects) * len(self.assembly.traits),) * 2)
            matrices[term.name][np.ix_(facets, facets)] = sigma
        return matrices

    def of_trait(self, j: int) -> Variances:
        own = self._of_all_records(j)
        if not isinstance(self.estimate, Sampled):
            return replace(own, records=len(self.assembly.trainings[j].y) if self.estimate.search else 0)
        sample = self.estimate.variances[j]
        return replace(
            own, components=sample.components, heritability_se=sample.heritability_se, records=self.estimate.counts[j]
        )

    def _of_all_records(self, j: int) -> Variances:
        values = Values(self.assembly, j)
        of_effects = values.effect_variances(self.estimate.solution.covariances)
        components = tuple(self._components(j))
        variances = Variances(components, self._log_likelihood, self.estimate.converged, of_effects=of_effects)
        if not values.genetic.weights:
            return variances
        solution = self.estimate.solution
        shares = VarianceShares(values, solution.model)
        genetic = shares.of_value(values.genetic)
        total = shares.of_value(values.genetic + values.nonadditive + values.individual)
        heritability, se = self._heritability(genetic, shares.of_record, j)
        is_repeated = not self.assembly.trainings[j].one_record_each
        return replace(
            variances,
            heritability=heritability,
            heritability_se=se,
            genetic_sd=float(self.assembly.scales[j] * np.sqrt(weighed(genetic, solution.covariances))),
            total_sd=float(self.assembly.scales[j] * np.sqrt(weighed(total, solution.covariances))),
            entry_mean_heritability=shares.of_entry_means(solution.covariances) if is_repeated else np.nan,
            reproduces=any(self._vanished(c, j) or self.lost_rank(c) for c in self._residuals),
            gxe_rank=self.terms[0].covariance.rank // len(self.assembly.traits) * self.assembly.is_factor_analytic,
            among_environments=self._among_environments(values),
        )

    def _components(self, j: int) -> Iterator[Component]:
        """The variances, and then the covariances."""
        aspects = [(c, a) for c, term in enumerate(self.assembly.random) for a in range(len(term.aspects))]
        own = [(c, a, facet) for c, a in aspects if (facet := self._facet(c, a, j)) is not None]
        yield from (self._variance(c, a, facet) for c, a, facet in own)
        for c, a, facet in own:
            names = self.assembly.random[c].aspects
            others = [(names[a], a, k) for k in range(j + 1, len(self.assembly.traits))]
            if names == MATERNAL_ASPECTS and a == 0:
                others += [("maternal_covariance", 1, k) for k in range(len(self.assembly.traits))]
            for name, b, k in others:
                if (other := self._facet(c, b, k)) is not None:
                    yield replace(self._covariance(c, facet, other), name=name)

    def _facet(self, c: int, aspect: int, trait: int) -> int | None:
        """If it has records."""
        found = self.assembly.is_facet(c, aspect, trait) & self.terms[c].observed
        return int(found.argmax()) if found.any() else None

    @property
    def _residuals(self) -> list[int]:
        return [c for c, term in enumerate(self.terms) if term.role == "residual"]

    def _heritability(self, genetic: Weights, of_record: Weights, j: int) -> tuple[float, float]:
        """And its standard error."""
        covariances = self.estimate.solution.covariances
        total = weighed(of_record, covariances)
        heritability = weighed(genetic, covariances) / total
        se = np.nan
        if self.estimate.search and heritability > 0 and not all(self._vanished(c, j) for c in self._residuals):
            slopes = zip(self._jacobians, genetic, of_record, strict=True)
            se = self._se(np.concatenate([np.tensordot(J, G - heritability * T, 2) for J, G, T in slopes]) / total)
        return heritability, se

    def _among_environments(self, values: Values) -> Floats | None:
        """The covariances of the values in each, per unit of K. NaN where the records say nothing."""
        if not values.environments:
            return None
        covariances = np.zeros((len(values.environments),) * 2)
        for c, draw in {draw for value in values.environments for draw in value.weights}:
            W = np.array(
                [value.weights.get((c, draw), np.zeros(self.terms[c].facets)) for value in values.environments]
            )
            covariances += W @ self._own_units[c] @ W.T
            covariances[W @ self.unknown(c) @ W.T > 0] = np.nan
        unrecorded = np.array(values.unrecorded_environments)
        return np.where(unrecorded | unrecorded[:, None], np.nan, covariances)

    @cached_property
    def _log_likelihood(self) -> float:
        """Of all the traits together."""
        if isinstance(self.estimate.solution, IterativeSolution):
            return np.nan
        degrees = [len(each.y) - each.basis.rank * (self.likelihood == "reml") for each in self.assembly.trainings]
        return float(self.estimate.solution.log_likelihood(self.likelihood) - degrees @ np.log(self.assembly.scales))

    def _vanished(self, c: int, facet: int) -> bool:
        """Whether that variance of term c was estimated as zero."""
        search = self.estimate.search
        return bool(search and search.vanished[c, facet : facet + 1].any())

    def lost_rank(self, c: int) -> bool:
        return bool(self.estimate.search and self.estimate.search.lost_rank[c])

    def unknown(self, c: int) -> Bools:
        """The entries of term c's matrix that the records say nothing about."""
        if (search := self.estimate.search) is None or isinstance(self.terms[c].covariance, ReducedRank):
            return np.zeros((self.terms[c].facets,) * 2, bool)
        return np.asarray(self._jacobians[c][~search.informed[search.parameters.places[c]]].any(axis=0))

    def _variance(self, c: int, aspect: int, a: int) -> Component:
        term = self.assembly.random[c]
        vanished = self._vanished(c, a)
        se = np.nan if vanished else self._se(self._gradient(c, a, a))
        role = "maternal" if term.aspects == MATERNAL_ASPECTS and aspect else term.role
        return Component(term.aspects[aspect], role, float(self._own_units[c][a, a]), se, vanished)

    def _covariance(self, c: int, a: int, b: int) -> Component:
        term = self.terms[c]
        other = self.assembly.traits[term.traits[b]]
        S = self._own_units[c]
        if self.unknown(c)[a, b]:
            return Component(term.name, term.role, np.nan, other_trait=other)
        if (vanished := self._vanished(c, a) or self._vanished(c, b)) or min(S[a, a], S[b, b]) <= 0:
            return Component(term.name, term.role, float(S[a, b]), np.nan, vanished, other)
        sds = np.sqrt(S[a, a]) * np.sqrt(S[b, b])
        r = float(S[a, b] / sds)
        of_variances = self._gradient(c, a, a) / S[a, a] + self._gradient(c, b, b) / S[b, b]
        se = self._se(self._gradient(c, a, b))
        r_se = np.nan if np.isnan(se) else self._se(self._gradient(c, a, b) / sds - r * of_variances / 2)
        boundary = bool(self.lost_rank(c) and self._gradient(c, a, b).any())
        return Component(term.name, term.role, float(S[a, b]), se, boundary, other, float(np.clip(r, -1, 1)), r_se)

    def _gradient(self, c: int, a: int, b: int) -> Floats:
        """Of an entry of term c's matrix, by θ."""
        if (search := self.estimate.search) is None:
            return np.zeros(0)
        gradient = np.zeros(len(search.theta))
        gradient[search.parameters.places[c]] = self._jacobians[c][:, a, b] * self.assembly.units(c)[a, b]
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
