"""A design: the terms of one model laid over the records of a study. It knows nothing of the trait's values."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.base.exclusions import excluded, gather
from kinfold.core.base.linear import Matrix, beside
from kinfold.core.data.records import Records
from kinfold.core.data.study import Study
from kinfold.core.design.classes import Coded, classes_of
from kinfold.core.design.fixed import Column, GenotypeTerms, RecordTerms, check_size, marker_products
from kinfold.core.design.population import Population, markers_of, population_of, unshared
from kinfold.core.design.random import RandomTerm, random_terms
from kinfold.core.design.terms import Product, Terms, term_name
from kinfold.core.kernels.base import Relationship
from kinfold.core.kernels.components import principal_components


@dataclass(frozen=True)
class Design:
    """Arrays have a row for each record of the study, and mean nothing where it is not `usable`.

    X is `background` (the record terms) beside `scores` (the genotype terms, which have a row for each member of the
    population). `coded` has the classifications that the random terms read.
    """

    study: Study
    terms: Terms
    population: Population
    usable: Bools
    record_terms: RecordTerms
    background: csr_array
    genotype_terms: GenotypeTerms
    scores: Floats
    coded: dict[Product, Coded]
    weights: Floats
    excluded: pl.DataFrame

    @property
    def relationship(self) -> Relationship | None:
        return self.population.relationship

    @property
    def individual(self) -> Ints:
        return self.population.individual

    @property
    def notices(self) -> tuple[Notice, ...]:
        return self.study.notices + self.population.notices

    @cached_property
    def columns(self) -> list[Column]:
        return self.record_terms.columns + self.genotype_terms.columns

    @cached_property
    def random(self) -> tuple[RandomTerm, ...]:
        return tuple(random_terms(self.terms, self.population, self.coded))

    @property
    def environments(self) -> Coded | None:
        """Those in which genetic values deviate."""
        return next((term.environments for term in self.random if term.environments), None)

    def X(self, records: Ints) -> Matrix:
        return beside(self.background[records], self.genotype_values(records))

    def genotype_values(self, records: Ints) -> Floats:
        """The last columns of X. An unlinked individual has its own effect, and the mean of every genotype term."""
        individual = self.individual[records]
        values = self.scores[individual]
        values[individual < 0] = self.genotype_terms.centres
        return values

    def fixed_effects_alone(self) -> "Design":
        """Least squares on the same records, without the genetic and random terms."""
        return replace(
            self,
            terms=Terms(relationship=None, individual_effect=False),
            population=replace(self.population, relationship=None),
            genotype_terms=GenotypeTerms(np.zeros((0, 0)), self.terms.marker_scaling, (), np.zeros(0)),
            scores=self.scores[:, :0],
        )

    @property
    def further_terms(self) -> list[str]:
        """The names of the random terms beside the genetic and the residual."""
        return [term.name for term in self.random if term.role not in ("genetic", "residual")]

    def with_only(self, further: Collection[str]) -> "Design":
        """With only these of the `further_terms`."""
        terms = replace(
            self.terms,
            random=tuple(product for product in self.terms.random if term_name(product) in further),
            individual_effect=self.terms.individual_effect if "individual" in further else False,
            gxe=self.terms.gxe if "gxe" in further else None,
        )
        return replace(self, terms=terms)

    def without_records(self) -> pl.DataFrame:
        """The genotyped individuals that have no usable record, as rows of `excluded`."""
        ids = markers_of(self.study).genotypes.ids
        recorded = self.population.genotype_rows[self.individual[self.usable & (self.individual >= 0)]]
        others = np.setdiff1d(np.arange(len(ids)), recorded)
        return excluded("individual", (ids[i] for i in others), "is genotyped but has no record that can be used")

    def without_values(self) -> pl.DataFrame:
        """Where a model reads genotypes beside a pedigree or kinship, those in only one, as rows of `excluded`."""
        if not self.terms.uses_genotypes:
            return gather([])
        return unshared(markers_of(self.study).genotypes.ids, self.population.ids, self.terms.relationship)

    def with_relationship(self, relationship: Relationship) -> "Design":
        return replace(self, population=replace(self.population, relationship=relationship))

    def with_markers(self, products: tuple[Product, ...]) -> "Design":
        if not products:
            return self
        markers = markers_of(self.study)
        check_size(max(len(self.usable), len(markers.genotypes.ids)), len(self.columns) + len(products))
        values = marker_products(markers, products, np.arange(len(markers.genotypes.ids)))
        terms = self.genotype_terms.adding(products, values.mean(axis=0))
        return replace(self, genotype_terms=terms, scores=np.hstack([self.scores, _of(self.population, values)]))


def design_of(study: Study, terms: Terms) -> Design:
    records = study.records
    population = population_of(study, terms)
    weights = records.numbers(terms.weights) if terms.weights else np.ones(len(records))
    usable, left_out = _usable(records, terms, population, weights)
    terms = _with_environment_means(terms, records, usable)
    unlinked = sorted({records.ids[i] for i in np.flatnonzero(usable & (population.individual < 0))})
    factors = tuple(classes_of(records, columns, usable) for columns in terms.factors)
    record_terms = RecordTerms(factors, terms.covariates, tuple(unlinked))
    classes = {product: classes_of(records, product, usable) for product in terms.classes}
    design = Design(
        study,
        terms,
        population,
        usable,
        record_terms,
        record_terms.values(records),
        *_principal_components(study, terms, population),
        coded={product: Coded(each, each.codes(records)) for product, each in classes.items()},
        weights=weights,
        excluded=gather([study.excluded, left_out]),
    )
    return design.with_markers(terms.fixed_markers)


def _usable(records: Records, terms: Terms, population: Population, weights: Floats) -> tuple[Bools, pl.DataFrame]:
    """The records that have all that the model needs, and each of the others with the first thing that it lacks."""
    if (weights < 0).any():
        raise InputError(
            "negative_weight",
            f"Record {records.numbering[np.argmax(weights < 0)]} has a negative weight in {quoted([terms.weights])}. "
            "A weight divides the residual variance, so it must be positive; 0 leaves a record out.",
        )
    failures, parts = {}, []
    if terms.unlinked == "exclude":
        for source, absent in population.absent_from.items():
            failures[f"its individual is not in the {source}"] = absent
            strangers = dict.fromkeys(records.ids[i] for i in np.flatnonzero(absent))
            parts.append(excluded("individual", strangers, f"has records but is not in the {source}"))
    for column in terms.columns:
        failures[f"no value for {quoted([column])}"] = np.array([label is None for label in records.labels(column)])
    failures["its weight is zero"] = weights == 0
    usable = np.ones(len(records), bool)
    for reason, failed in failures.items():
        parts.append(excluded("record", records.numbering[usable & failed], reason))
        usable &= ~failed
    left_out = gather(parts)
    if not (usable & (population.individual >= 0)).any():
        reasons = "; ".join(left_out.filter(kind="record")["reason"].unique(maintain_order=True))
        raise InputError("no_records", f"No record can be used: {reasons}. Check those columns, or change the model.")
    return usable, left_out


def _with_environment_means(terms: Terms, records: Records, usable: Bools) -> Terms:
    """Without a mean for each environment, their differences would pass for genotype by environment.

    A factor nested in the environments gives those means already, and so does a random class of the same levels.
    """
    if terms.gxe is None:
        return terms

    def levels(*columns: str) -> int:
        return len(classes_of(records, columns, usable).levels)

    nested = any(levels(*product, terms.gxe) == levels(*product) for product in terms.factors)
    alike = any(levels(*product, terms.gxe) == levels(*product) == levels(terms.gxe) for product in terms.random)
    return terms if nested or alike else replace(terms, factors=(*terms.factors, (terms.gxe,)))


def _principal_components(study: Study, terms: Terms, population: Population) -> tuple[GenotypeTerms, Floats]:
    count, scaling = terms.principal_components, terms.marker_scaling
    if not count:
        return GenotypeTerms(np.zeros((0, 0)), scaling, (), np.zeros(0)), np.zeros((len(population.ids), 0))
    components = principal_components(markers_of(study), count, scaling, study.workspace)
    return GenotypeTerms(components.loadings, scaling, (), np.zeros(count)), _of(population, components.scores)


def _of(population: Population, values: Floats) -> Floats:
    """From a row for each genotyped individual to one for each member of the population, NaN without genotypes."""
    rows = population.genotype_rows
    return np.where(rows[:, None] < 0, np.nan, values[rows])
