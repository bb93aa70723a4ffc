"""A design: the terms of one model laid over the records of a study. It knows nothing of the trait's values."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.errors import Notice
from kinfold.core.base.exclusions import excluded, gather
from kinfold.core.base.linear import Matrix, beside
from kinfold.core.data.records import Records
from kinfold.core.data.study import Study
from kinfold.core.design.classes import Classes, Coded, classes_of
from kinfold.core.design.fixed import Column, GenotypeTerms, RecordTerms, check_size, marker_products
from kinfold.core.design.groups import recorded_groups, shares_in
from kinfold.core.design.links import markers_of, unshared
from kinfold.core.design.population import Population, population_of
from kinfold.core.design.random import RandomTerm, random_terms
from kinfold.core.design.spatial import Surfaces, surfaces_of
from kinfold.core.design.terms import Product, Terms, term_name
from kinfold.core.design.usable import usable_records
from kinfold.core.kernels.base import Relationship
from kinfold.core.kernels.components import principal_components
from kinfold.core.kernels.dominance import check_heterozygous, heterozygosity


@dataclass(frozen=True)
class Layout:
    """What may differ from one trait to the next. `background` has the values of the `record_terms`."""

    usable: Bools
    record_terms: RecordTerms
    background: csr_array
    weights: Floats


@dataclass(frozen=True)
class Design:
    """Arrays have a row for each record of the study, and mean nothing where it is not `usable`.

    X is `background` (the record terms) beside `scores` (the genotype terms, which have a row for each member of the
    population). `coded` has the classifications that the random terms read. A trait with terms of its own has its
    layout in `layouts`, and is fitted under `for_trait`. `categories` has the values of each trait that is a score.
    """

    study: Study
    terms: Terms
    population: Population
    layout: Layout
    genotype_terms: GenotypeTerms
    scores: Floats
    coded: dict[Product, Coded]
    excluded: pl.DataFrame
    layouts: Mapping[str, Layout] = field(default_factory=dict)
    dropped: frozenset[str] = frozenset()
    categories: Mapping[str, Floats] = field(default_factory=dict)

    @property
    def usable(self) -> Bools:
        return self.layout.usable

    @property
    def record_terms(self) -> RecordTerms:
        return self.layout.record_terms

    @property
    def background(self) -> csr_array:
        return self.layout.background

    @property
    def weights(self) -> Floats:
        return self.layout.weights

    def for_trait(self, trait: str) -> "Design":
        if not self.layouts:
            return self
        return replace(self, terms=self.terms.of_trait(trait), layout=self.layouts.get(trait, self.layout), layouts={})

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
        surfaces = self.record_terms.surfaces
        smooth = surfaces.smooth(self.study.records) if surfaces and self.terms.spatial else {}
        terms = random_terms(self.terms, self.population, self.coded, smooth)
        return tuple(term for term in terms if term.name not in self.dropped)

    def with_random(self, factors: Collection[Classes]) -> "Design":
        """With these factors as random classes."""
        records = self.study.records
        products = [factor.columns for factor in factors]
        fixed = tuple(product for product in self.terms.factors if product not in products)
        kept = tuple(factor for factor in self.record_terms.factors if factor not in factors)
        record_terms = replace(self.record_terms, factors=kept)
        return replace(
            self,
            terms=replace(self.terms, factors=fixed, random=(*self.terms.random, *products)),
            layout=replace(self.layout, record_terms=record_terms, background=record_terms.values(records)),
            coded=self.coded | {factor.columns: Coded(factor, factor.codes(records)) for factor in factors},
        )

    def with_scores(self, categories: Mapping[str, Floats]) -> "Design":
        return replace(self, categories=categories)

    @property
    def has_scores(self) -> bool:
        return any(trait in self.categories for trait in self.study.traits)

    def without_terms(self, names: Collection[str]) -> "Design":
        """Without some of `random`."""
        return replace(self, dropped=self.dropped | set(names))

    @property
    def environments(self) -> Coded | None:
        """Those in which genetic values deviate."""
        return self.coded[self.terms.gxe,] if self.terms.gxe else None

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
            genotype_terms=GenotypeTerms.none(),
            scores=self.scores[:, :0],
        )

    @property
    def further_terms(self) -> list[str]:
        """The names of the random terms that the model can do without. `gxe` and `spatial` stand for all of theirs."""
        names = [term.name for term in self.random if term.role in ("nonadditive", "individual", "class")]
        wholes = {"gxe": self.terms.gxe, "maternal": self.terms.maternal, "spatial": self.terms.spatial}
        return [*(name for name, present in wholes.items() if present), *names]

    def with_only(self, further: Collection[str]) -> "Design":
        """With only these of the `further_terms`."""
        terms = replace(
            self.terms,
            random=tuple(product for product in self.terms.random if term_name(product) in further),
            individual_effect=self.terms.individual_effect if "individual" in further else False,
            gxe=self.terms.gxe if "gxe" in further else None,
            nonadditive=tuple(name for name in self.terms.nonadditive if name in further),
            maternal=self.terms.maternal if "maternal" in further else None,
            spatial=self.terms.spatial if "spatial" in further else None,
        )
        return replace(self, terms=terms).without_terms({"sca"} - set(further) if terms.parents else ())

    def without_records(self) -> pl.DataFrame:
        """The genotyped individuals that have no usable record, as rows of `excluded`."""
        ids = markers_of(self.study).genotypes.ids
        recorded = self.population.genotype_rows[self.individual[self.usable & (self.individual >= 0)]]
        others = np.setdiff1d(np.arange(len(ids)), recorded)
        return excluded("individual", (ids[i] for i in others), "is genotyped but has no record that can be used")

    def without_values(self) -> pl.DataFrame:
        """Where a model reads genotypes beside a pedigree or kinship, those in only one, as rows of `excluded`."""
        if not self.terms.uses_genotypes or self.terms.parents or self.terms.relationship == "single_step":
            return gather([])
        return unshared(markers_of(self.study).genotypes.ids, self.population.ids, self.terms.relationship)

    def with_relationship(self, relationship: Relationship) -> "Design":
        return replace(self, population=replace(self.population, relationship=relationship))

    def with_markers(self, products: tuple[Product, ...]) -> "Design":
        if not products:
            return self
        markers = markers_of(self.study)
        check_size(max(len(self.usable), len(markers.genotypes.ids)), len(self.genotype_terms.centres) + len(products))
        values = marker_products(markers, products, np.arange(len(markers.genotypes.ids)))
        terms = self.genotype_terms.adding(products, values.mean(axis=0))
        return replace(self, genotype_terms=terms, scores=np.hstack([self.scores, _by_member(self.population, values)]))


def design_of(study: Study, terms: Terms) -> Design:
    records = study.records
    population = population_of(study, terms)
    usable, left_out = usable_records(records, terms.shared, population)
    terms = _with_means(terms, records, usable, (terms.gxe,) if terms.gxe else ())
    terms = _with_means(terms, records, usable, terms.spatial.by if terms.spatial else ())
    surfaces = surfaces_of(records, terms.spatial, usable) if terms.spatial else None
    with_dam = usable & (population.dam >= 0)
    classes = {
        product: classes_of(records, product, with_dam if product == (terms.maternal,) else usable)
        for product in terms.classes
    }
    genotype_terms, scores, notices = _genotype_terms(study, terms, population, usable)
    design = Design(
        study,
        terms,
        replace(population, notices=(*population.notices, *notices)),
        _layout(records, terms, population, usable, surfaces),
        genotype_terms,
        scores,
        coded={product: Coded(each, each.codes(records)) for product, each in classes.items()},
        excluded=gather([study.excluded, left_out]),
    )
    for trait in (own.trait for own in terms.by_trait):
        design = _with_own_layout(design, trait)
    return design.with_markers(terms.fixed_markers)


def _layout(records: Records, terms: Terms, population: Population, usable: Bools, surfaces: Surfaces | None) -> Layout:
    unlinked = sorted({records.ids[i] for i in np.flatnonzero(usable & (population.individual < 0))})
    factors = tuple(classes_of(records, columns, usable) for columns in terms.factors)
    record_terms = RecordTerms(factors, terms.covariates, tuple(unlinked), surfaces)
    weights = records.numbers(terms.weights) if terms.weights else np.ones(len(records))
    return Layout(usable, record_terms, record_terms.values(records), weights)


def _with_own_layout(design: Design, trait: str) -> Design:
    study = design.study
    if trait not in study.traits:
        return design
    terms = design.terms.of_trait(trait)
    measured = design.usable & ~np.isnan(study.y[:, study.traits.index(trait)])
    usable, left_out = usable_records(study.records, terms, design.population, trait, measured)
    layout = _layout(study.records, terms, design.population, usable, design.record_terms.surfaces)
    return replace(design, layouts={**design.layouts, trait: layout}, excluded=gather([design.excluded, left_out]))


def _with_means(terms: Terms, records: Records, usable: Bools, places: Product | None) -> Terms:
    """Without a mean for each environment or field, their differences would pass for those within them.

    A factor nested in them gives those means already, and so does a random class of the same levels.
    """
    if not places:
        return terms

    def levels(*columns: str) -> int:
        return len(classes_of(records, tuple(dict.fromkeys(columns)), usable).levels)

    nested = any(levels(*product, *places) == levels(*product) for product in terms.factors)
    alike = any(levels(*product, *places) == levels(*product) == levels(*places) for product in terms.random)
    return terms if nested or alike else replace(terms, factors=(*terms.factors, places))


def _genotype_terms(
    study: Study, terms: Terms, population: Population, usable: Bools
) -> tuple[GenotypeTerms, Floats, list[Notice]]:
    """All but the fixed markers, and their values for each member of the population."""
    own = GenotypeTerms.none(terms.marker_scaling)
    scores: list[Floats] = [np.zeros((len(population.ids), 0))]
    centres = [own.centres]
    notices: list[Notice] = []
    if "dominance" in terms.nonadditive:
        values = heterozygosity(markers_of(study), np.arange(len(population.ids)))
        check_heterozygous(values)
        own = replace(own, heterozygosity=True)
        scores.append(values[:, None])
        centres.append(values.mean(keepdims=True))
    if population.pedigree and population.pedigree.groups:
        check_size(len(population.ids), len(population.pedigree.groups))
        recorded = population.individual[usable & (population.individual >= 0)]
        groups, means, notices = recorded_groups(population.pedigree, recorded)
        own = replace(own, groups=groups)
        scores.append(shares_in(population.pedigree, groups, means))
        centres.append(means)
    if count := terms.principal_components:
        components = principal_components(markers_of(study), count, own.scaling, study.workspace)
        own = replace(own, loadings=components.loadings)
        scores.append(_by_member(population, components.scores))
        centres.append(np.zeros(count))
    return replace(own, centres=np.concatenate(centres)), np.hstack(scores), notices


def _by_member(population: Population, values: Floats) -> Floats:
    """From a row for each genotyped individual to one for each member of the population, NaN without genotypes."""
    rows = population.genotype_rows
    return np.where(rows[:, None] < 0, np.nan, values[rows])
