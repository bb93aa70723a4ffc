"""The parameters of all of a model's covariances as one vector, in units that make them of a size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinfold.core.base.arrays import Bools, Floats, Ints, consecutive
from kinfold.core.mixed.terms import Covariances, MixedModel, Term

LEAST_START = 0.01
"""The search judges at its start which variances the records can tell apart, and V must not be near singular there."""


@dataclass(frozen=True)
class Parameters:
    """A variance of 1 in these units would by itself make up all that the fixed effects leave of its trait.

    θ is allowed wherever each term's matrix in `bounded(θ)` is positive semi-definite.
    """

    model: MixedModel

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.model.terms

    @cached_property
    def places(self) -> list[slice]:
        """Where each term's parameters lie."""
        return consecutive(len(term.covariance.constraint) for term in self.terms)

    @cached_property
    def term(self) -> Ints:
        """Of each parameter."""
        return np.repeat(np.arange(len(self.terms)), [place.stop - place.start for place in self.places])

    @cached_property
    def _sds(self) -> list[Floats]:
        """For each facet. A term of one environment or field takes the variance there, which may be far off."""
        model = self.model
        squares = model.deviations**2 * len(model.y) / (len(model.y) - model.fixed.rank)
        overall = np.bincount(model.trait, squares) / np.bincount(model.trait)
        sds = []
        for term in self.terms:
            facet, row = (
                np.concatenate([vars(each.entries)[name] for each in term.incidences]) for name in ("facet", "row")
            )
            total = np.bincount(facet, squares[row], term.facets) + overall[term.traits]
            sds.append(np.sqrt(total / (np.bincount(facet, minlength=term.facets) + 1) / term.contribution))
        return sds

    @cached_property
    def units(self) -> Floats:
        return np.concatenate([term.covariance.units(sd) for term, sd in zip(self.terms, self._sds, strict=True)])

    def covariances(self, theta: Floats) -> Covariances:
        own = theta * self.units
        return tuple(term.covariance.matrix(own[place]) for term, place in zip(self.terms, self.places, strict=True))

    def jacobians(self, theta: Floats) -> list[Floats]:
        """For each term, ∂Σ/∂θk by its own parameters: (p, f, f)."""
        own = theta * self.units
        return [
            term.covariance.jacobian(own[place]) * self.units[place, None, None]
            for term, place in zip(self.terms, self.places, strict=True)
        ]

    def start(self) -> Floats:
        """Half of each trait's variance for the residual and equal shares for the others, correlated as the traits."""
        # A term of one environment or field counts only for its share of the observations.
        others = sum(term.observations for term in self.terms if term.role != "residual") / len(self.model.y)
        parts = []
        for term, sd in zip(self.terms, self._sds, strict=True):
            share = 1 / 2 if term.role == "residual" else 1 / 2 / max(round(others), 1)
            parts.append(term.covariance.parameters(share * self._correlations(term) * np.outer(sd, sd)))
        return np.concatenate(parts) / self.units

    def near(self, variances: Covariances) -> Floats:
        """A start at these single variances."""
        return np.asarray(np.maximum(np.ravel(variances) / self.units, LEAST_START))

    def _correlations(self, term: Term) -> Floats:
        """Of the sums of y at the term's levels. A level without a facet counts as 0, which shrinks them."""
        if term.facets == 1:
            return np.ones((1, 1))
        sums = np.concatenate([each.on_levels(self.model.deviations[:, None])[:, :, 0] for each in term.incidences])
        products = sums.T @ sums
        if term.covariance.rank < term.facets:
            # Environments that share no individual would start with loadings of 0, where they seem inseparable.
            products = np.where(products == 0, sums.T @ term.kernel.times(term.levels, term.levels, sums), products)
        lengths = np.maximum(np.sqrt(np.diag(products)), 1e-150)
        correlations = np.clip(0.99 * products / np.outer(lengths, lengths), -0.99, 0.99)
        np.fill_diagonal(correlations, 1)
        return np.asarray(correlations)

    @cached_property
    def has_loadings(self) -> bool:
        return any(term.covariance.rank < term.facets for term in self.terms)

    @property
    def all_variances(self) -> bool:
        """Whether every term has a single variance."""
        return all(term.covariance.constraint.shape == (1, 1, 1) for term in self.terms)

    @cached_property
    def constraint(self) -> Floats:
        """∂ bounded / ∂θk: (parameters, terms, f, f), for the largest f of any constraint."""
        constraints = [term.covariance.constraint for term in self.terms]
        size = max(own.shape[1] for own in constraints)
        basis = np.zeros((len(self.units), len(self.terms), size, size))
        for index, (own, place) in enumerate(zip(constraints, self.places, strict=True)):
            basis[place, index, : own.shape[1], : own.shape[1]] = own
        return basis

    @cached_property
    def is_variance(self) -> Bools:
        return np.asarray(np.einsum("kcjj->k", self.constraint) > 0)

    @cached_property
    def is_needed(self) -> Bools:
        """The variances that V depends on."""
        return self._variances_of([term.observed for term in self.terms])

    @cached_property
    def is_lumped(self) -> Bools:
        return self._variances_of([np.isin(np.arange(term.facets), term.lumped) for term in self.terms])

    def _variances_of(self, facets: list[Bools]) -> Bools:
        diagonals = (np.einsum("kjj->kj", term.covariance.constraint) for term in self.terms)
        return np.concatenate([(own * chosen).any(axis=1) for own, chosen in zip(diagonals, facets, strict=True)])

    def bounded(self, theta: Floats) -> Floats:
        """(terms, f, f). A term with fewer facets is filled up with I."""
        matrices = np.tensordot(theta, self.constraint, 1)
        filler = np.einsum("kcjj->cj", self.constraint) == 0
        return np.asarray(matrices + filler[:, :, None] * np.eye(filler.shape[1]))

    def with_bounded(self, theta: Floats, matrices: Floats) -> Floats:
        """θ with the parameters that `bounded` depends on read from `matrices`."""
        entries = self.constraint.sum(axis=(1, 2, 3))
        return np.where(entries > 0, np.tensordot(self.constraint, matrices, 3) / np.maximum(entries, 1), theta)
