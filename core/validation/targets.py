"""What is learnt from all the records, and shown to no model: the adjusted phenotypes, and the outliers."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import InputError
from kinfold.core.design.design import design_of
from kinfold.core.design.terms import Product, Terms, TraitTerms
from kinfold.core.fitting.variances import VarianceRule
from kinfold.core.methods.linear_mixed import LinearMixed
from kinfold.core.methods.method import Model
from kinfold.core.screening.outliers import Outlier, fullness, outliers_of, outliers_under
from kinfold.core.validation.layouts import stream


def adjusted_and_outliers(models: Sequence[Model]) -> tuple[Floats, list[Outlier]]:
    """y (records, traits) less its non-genetic effects, and the outliers under the fullest model.

    The first is what genetic values are scored against. It is the same for every model, or one could look better only
    for having a less noisy target.
    """
    y = models[0].design.study.y
    fullest = max(models, key=lambda each: fullness(each.design.terms))
    if (model := adjusting_model(models)) is None:
        return np.asarray(y - np.nanmean(y, axis=0)), _outliers(fullest)
    one_fit_serves = model.design is fullest.design and fullest.method.variances.likelihood == "reml"
    adjusted = np.full(y.shape, np.nan)
    outliers = []
    for fit in model.method.fit_traits(model.design, y, stream(0, "unused")):
        j = model.design.study.traits.index(fit.training.trait)
        usable = np.flatnonzero(fit.training.design.usable)
        adjusted[usable, j] = y[usable, j] - fit.predict(usable).background
        if one_fit_serves and fit.inference:
            outliers += outliers_of(fit.inference.assembly, fit.inference.solution)
        del fit  # Its largest arrays make room for the next trait's.
    return adjusted, outliers if one_fit_serves else _outliers(fullest)


def _outliers(model: Model) -> list[Outlier]:
    """The faults of a model are for its splits to report."""
    with suppress(InputError):
        return outliers_under(model.design, model.method.variances)
    return []


def adjusting_model(models: Sequence[Model]) -> Model | None:
    """The non-genetic terms of all the models that give genetic values, if any, beside one model's genetic terms.

    That is the first whose given variances cover the random ones, or else the first with a maternal effect or with
    relationships. Variances are given where the records cannot settle them: estimated anew, a litter's would take in
    its parents' genes.
    """
    genetic = [each for each in models if each.design.relationship or each.design.terms.uses_genotypes] or list(models)
    shared = _non_genetic_terms([each.design.terms for each in genetic], models[0].design.study.traits)
    if shared == Terms():
        return None
    given = next((each for each in genetic if _covers(each, shared)), None)
    first = (given or max(genetic, key=_genetic_detail)).design
    terms = _beside(first.terms, shared)
    if not given:
        terms = replace(terms, random=shared.random, spatial=shared.spatial, residual_by=None)
        terms = replace(terms, gxe=None, gxe_covariance="uniform", gxe_rank=None)
    design = first if terms == first.terms and not first.categories else design_of(first.study, terms)
    if first.relationship and design is not first:
        kernels = replace(design.population, relationship=first.relationship, further=first.population.further)
        design = replace(design, population=kernels)
    return Model(LinearMixed(given.method.variances.of_single_traits() if given else VarianceRule()), design)


def _genetic_detail(model: Model) -> tuple[bool, bool]:
    return bool(model.design.terms.maternal), bool(model.design.relationship)


def _beside(own: Terms, shared: Terms) -> Terms:
    """A model's random terms and weights, with the `shared` fixed terms in place of its own and of its markers."""
    weights = {each.trait: each.weights for each in own.by_trait}
    by_trait = {each.trait: TraitTerms(each.trait) for each in own.by_trait}
    by_trait |= {each.trait: each for each in shared.by_trait}
    return replace(
        own,
        factors=shared.factors,
        covariates=shared.covariates,
        by_trait=tuple(replace(each, weights=weights.get(trait)) for trait, each in by_trait.items()),
        fixed_markers=(),
        marker_rule=None,
        principal_components=0,
        scanned=False,
        individual_effect=own.individual_effect if own.relationship else False,
    )


def _non_genetic_terms(models: Sequence[Terms], traits: Sequence[str]) -> Terms:
    factors = _distinct(terms.factors for terms in models)
    fixed = set(map(frozenset, factors))
    by_trait = []
    for trait in traits:
        own = [each for terms in models for each in terms.by_trait if each.trait == trait]
        slopes = tuple(dict.fromkeys(slope for each in own for slope in each.covariates))
        by_trait.append(TraitTerms(trait, _distinct(each.factors for each in own), slopes))
    return Terms(
        factors=factors,
        covariates=tuple(dict.fromkeys(slope for terms in models for slope in terms.covariates)),
        by_trait=tuple(each for each in by_trait if each.factors or each.covariates),
        random=tuple(each for each in _distinct(terms.random for terms in models) if frozenset(each) not in fixed),
        spatial=next((terms.spatial for terms in models if terms.spatial), None),
        maternal=next((terms.maternal for terms in models if terms.maternal), None),
    )


def _distinct(lists: Iterable[Sequence[Product]]) -> tuple[Product, ...]:
    return tuple({frozenset(product): product for products in lists for product in products}.values())


def _covers(model: Model, terms: Terms) -> bool:
    """Whether the model has given variances in the traits' units, and one for each random term of these."""
    if model.method.variances.estimates or model.design.categories:
        return False
    own = model.design.terms
    classes = set(map(frozenset, own.random)) >= set(map(frozenset, terms.random))
    return classes and (own.spatial, own.maternal) == (terms.spatial, terms.maternal)
