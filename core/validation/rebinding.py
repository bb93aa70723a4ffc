"""Models derived from a job's own: for one trait, for the fixed effects alone, and to adjust the phenotypes."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import TypeVar

import numpy as np

from kinfold.core.arrays import Floats
from kinfold.core.models.design import Design, design_of
from kinfold.core.models.fixed import GenotypeTerms
from kinfold.core.models.linear import LinearModel
from kinfold.core.models.model import Model
from kinfold.core.models.terms import Terms
from kinfold.core.validation.layouts import stream

ModelT = TypeVar("ModelT", bound=Model)


def on_design(model: ModelT, design: Design) -> ModelT:
    """The same method, and any that it wraps, bound to another design."""
    values = {field.name: getattr(model, field.name) for field in fields(model)}
    inner = {name: on_design(value, design) for name, value in values.items() if isinstance(value, Model)}
    return replace(model, design=design, **inner)


def for_trait(model: ModelT, trait: int) -> ModelT:
    study = model.design.study
    return on_design(
        model, replace(model.design, study=replace(study, traits=[study.traits[trait]], y=study.y[:, [trait]]))
    )


def fixed_effects_alone(design: Design) -> LinearModel:
    """Least squares on the same records, without the genetic and random terms: what `skill` compares with."""
    return LinearModel(
        replace(
            design,
            terms=Terms(relationship=None, individual_effect=False),
            population=replace(design.population, relationship=None),
            genotype_terms=GenotypeTerms(np.zeros((0, 0)), design.terms.marker_scaling, (), np.zeros(0)),
            scores=design.scores[:, :0],
            random=(),
            codes={},
            environments=None,
            environment=None,
        )
    )


def adjusting_terms(models: Sequence[Terms]) -> Terms:
    """The non-genetic terms of all the models that give genetic values, beside the first one's relationships."""
    genetic = [terms for terms in models if terms.relationship or terms.uses_genotypes] or list(models)
    first = next((terms for terms in genetic if terms.relationship), genetic[0])
    factors = {frozenset(product): product for terms in genetic for product in terms.factors}
    random = {frozenset(product): product for terms in genetic for product in terms.random}
    return Terms(
        first.relationship,
        first.marker_scaling,
        tuple(factors.values()),
        tuple(dict.fromkeys(slope for terms in genetic for slope in terms.covariates)),
        random=tuple(product for columns, product in random.items() if columns not in factors),
        individual_effect=first.individual_effect if first.relationship else False,
        weights=first.weights,
        unlinked=first.unlinked,
    )


def adjusted_phenotypes(designs: Sequence[Design]) -> Floats:
    """y (records, traits) less its non-genetic effects, estimated from all the records.

    It is what genetic values are scored against, and no model sees it. It is the same for every model, or one could
    look better only for having a less noisy target.
    """
    study, terms = designs[0].study, adjusting_terms([design.terms for design in designs])
    if not (terms.factors or terms.covariates or terms.random):
        return np.asarray(study.y - np.nanmean(study.y, axis=0))
    design = design_of(study, terms)
    if relationship := next((each.relationship for each in designs if each.relationship), None):
        design = design.with_relationship(relationship)
    usable, adjusted = np.flatnonzero(design.usable), np.full(study.y.shape, np.nan)
    adjusted[usable] = (
        study.y[usable] - LinearModel(design).fit(study.y, stream(0, "unused")).predict(usable).background
    )
    return adjusted
