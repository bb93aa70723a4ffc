"""Models derived from a job's own: for one trait, for the fixed effects alone, and with fewer random terms."""

from collections.abc import Collection
from dataclasses import fields, replace
from typing import TypeVar

import numpy as np

from kinfold.core.models.design import Design
from kinfold.core.models.fixed import GenotypeTerms
from kinfold.core.models.linear import LinearModel
from kinfold.core.models.model import Model
from kinfold.core.models.terms import Terms

ModelT = TypeVar("ModelT", bound=Model)


def wrapped(model: Model) -> dict[str, Model]:
    """The models that this one is built on, by the names of their fields."""
    values = {field.name: getattr(model, field.name) for field in fields(model)}
    return {name: value for name, value in values.items() if isinstance(value, Model)}


def on_design(model: ModelT, design: Design) -> ModelT:
    """The same method, and any that it wraps, bound to another design."""
    inner = {name: on_design(each, design) for name, each in wrapped(model).items()}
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


def with_random_terms(model: ModelT, names: Collection[str]) -> ModelT:
    """With only these of the model's `random_terms`."""
    design, gxe = model.design, "gxe" in names
    random = tuple(classes for classes in design.random if classes.name in names)
    terms = replace(
        design.terms,
        random=tuple(classes.columns for classes in random),
        individual_effect=design.terms.individual_effect if "individual" in names else False,
        gxe=design.terms.gxe if gxe else None,
    )
    simpler = replace(design, terms=terms, random=random, codes={each.name: design.codes[each.name] for each in random})
    return on_design(model, simpler if gxe else replace(simpler, environments=None, environment=None))


def random_terms(design: Design) -> list[str]:
    """The variances that a model may have beside the genetic and the residual."""
    own = {"individual": design.terms.individual_effect is not False, "gxe": design.terms.gxe is not None}
    return [*(name for name, present in own.items() if present), *design.codes]
