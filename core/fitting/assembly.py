"""The mixed model of one trait's training records, or of several traits' together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinfold.core.base.arrays import Bools, Floats, Ints, consecutive
from kinfold.core.design.design import Design
from kinfold.core.design.random import RandomTerm
from kinfold.core.design.training import Training
from kinfold.core.mixed.covariances import Covariance, ReducedRank, unstructured
from kinfold.core.mixed.fixed import Fixed
from kinfold.core.mixed.terms import Entries, Incidence, MixedModel, Role, Term

RELATED: tuple[Role, ...] = ("genetic", "interaction", "maternal", "nonadditive")
"""The roles of the effects that an individual's relatives tell of."""


@dataclass(frozen=True)
class Assembly:
    """The observations are the records of each of `trainings` in turn. A term has a facet for each trait and aspect.

    The engine sees each trait divided by its entry of `scales`, which brings it to the size of the first. `rank` is the
    number of factors among the environments that is being tried, where the model leaves it open.
    """

    trainings: Sequence[Training]
    residual_covariance: Callable[[int], Covariance] = unstructured
    rank: int | None = None

    @property
    def design(self) -> Design:
        return self.trainings[0].design

    @property
    def traits(self) -> tuple[str, ...]:
        return tuple(training.trait for training in self.trainings)

    @cached_property
    def records(self) -> Ints:
        return np.concatenate([training.records for training in self.trainings])

    @cached_property
    def trait(self) -> Ints:
        """Of each observation."""
        return np.repeat(np.arange(len(self.trainings)), [len(training.y) for training in self.trainings])

    def columns(self, trait: int) -> slice:
        """A trait's fixed effects, among those of all."""
        return consecutive(training.basis.rank for training in self.trainings)[trait]

    @cached_property
    def scales(self) -> Floats:
        sds = np.array([training.sd for training in self.trainings])
        return np.asarray(sds / sds[0])

    @cached_property
    def weights(self) -> Floats:
        return np.concatenate([training.design.weights[training.records] for training in self.trainings])

    @cached_property
    def random(self) -> list[RandomTerm]:
        """Those of the design that the records have. All but the residual's have the same index in `model`."""
        repeated = any(training.individual_effect for training in self.trainings)
        wanted = [term for term in self.design.random if term.role != "individual" or repeated]
        return [term for term in wanted if term.touches[self.records].any()]

    @cached_property
    def facets(self) -> list[Ints]:
        """For each term, aspect · traits + trait. An environment has no facet for a trait that it has no record of."""
        count = len(self.trainings)
        is_correlated = self.design.terms.has_correlated_environments
        return [
            np.unique(self._entries(term).facet)
            if is_correlated and term.role == "genetic"
            else np.arange(len(term.aspects) * count)
            for term in self.random
        ]

    def is_facet(self, index: int, aspect: int, trait: int) -> Bools:
        return np.asarray(self.facets[index] == aspect * len(self.trainings) + trait)

    def units(self, index: int) -> Floats:
        """What takes a term's covariance matrix from the engine's scale to the traits' own."""
        scales = self.scales[self.facets[index] % len(self.trainings)]
        return np.outer(scales, scales)

    @cached_property
    def model(self) -> MixedModel:
        y = np.concatenate([training.y for training in self.trainings]) / self.scales[self.trait]
        fixed = Fixed.stacked([training.basis.fixed for training in self.trainings])
        return MixedModel(y, fixed, self.terms(self.weights), self.trait)

    def terms(self, weights: Floats) -> tuple[Term, ...]:
        """For the observations whose `weights` are above 0."""
        counted = self.records[weights > 0]
        return tuple(
            self._residual_term(term, weights) if term.role == "residual" else self._term(index, weights > 0)
            for index, term in enumerate(self.random)
            if term.role != "residual" or term.touches[counted].any()
        )

    def _entries(self, term: RandomTerm, counted: Bools | slice = slice(None)) -> Entries:
        """Of the term's Z at the counted observations, with its kernel's own positions as their places."""
        Z = term.Z[self.records[counted]].tocoo()
        aspect, level = np.divmod(Z.col.astype(np.int64), len(term.kernel.ids))
        return Entries(Z.row, aspect * len(self.trainings) + self.trait[counted][Z.row], level, Z.data)

    def _term(self, index: int, counted: Bools) -> Term:
        term = self.random[index]
        facets = self.facets[index]
        entries = self._entries(term, counted)
        entries = replace(entries, facet=np.searchsorted(facets, entries.facet))
        draws = [entries]
        if term.draws:
            environment = term.draws.codes[self.records[counted][entries.row]]
            draws = [entries.where(environment == code) for code in range(len(term.draws.classes.levels))]
        incidences = tuple(Incidence.of_entries(own, int(counted.sum()), len(facets)) for own in draws)
        traits = facets % len(self.trainings)
        return Term(term.name, term.role, term.kernel, self._covariance(index), incidences, traits, self._lumped(term))

    def _lumped(self, term: RandomTerm) -> tuple[int, ...]:
        """The individual effect on a trait without repeats. And among many fields, a small one whose smooth parts
        cannot be told apart is no reason to stop: only their sum matters.
        """
        surfaces = self.design.record_terms.surfaces
        if term.role == "spatial" and surfaces and len(surfaces.fields) > 1:
            return tuple(range(len(self.trainings)))
        unrepeated = tuple(j for j, training in enumerate(self.trainings) if not training.individual_effect)
        return unrepeated if term.role == "individual" else ()

    def _covariance(self, index: int) -> Covariance:
        """Every trait has `gxe_rank` factors."""
        size = len(self.facets[index])
        if self.random[index].role == "genetic" and self.is_factor_analytic:
            return ReducedRank(size, min((self.gxe_rank or 1) * len(self.trainings), size))
        return unstructured(size)

    @property
    def is_factor_analytic(self) -> bool:
        return bool(self.design.terms.gxe) and self.design.terms.gxe_covariance == "factor_analytic"

    @property
    def gxe_rank(self) -> int | None:
        return self.rank or self.design.terms.gxe_rank

    def _residual_term(self, term: RandomTerm, weights: Floats) -> Term:
        counted = weights > 0
        count = len(self.trainings)
        level = np.where(term.touches[self.records[counted]], self.residual_units[counted], -1)
        incidence = Incidence.of(level, self.trait[counted], count, weights[counted] ** -0.5)
        return Term(term.name, term.role, term.kernel, self.residual_covariance(count), (incidence,), np.arange(count))

    @cached_property
    def residual_units(self) -> Ints:
        """For each observation, the record whose residuals it shares.

        Where no trait is repeated, an individual's traits share theirs though they stand on several rows.
        """
        if len(self.trainings) == 1 or not all(training.one_record_each for training in self.trainings):
            return self.records
        _, first, owner = np.unique(self.design.individual[self.records], return_index=True, return_inverse=True)
        return self.records[first[owner]]

    def recounted(self, y: Floats, counts: Floats, fixed: Fixed) -> MixedModel:
        """The model of another response, with each observation counted `counts` times. `fixed` is of those counted."""
        counted = counts > 0
        return MixedModel(y[counted], fixed, self.terms(self.weights * counts), self.trait[counted])
