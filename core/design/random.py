"""The random terms of a model, laid over the records. This is where `gxe` and the like become terms like any other."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from kinfold.core.base.arrays import Ints
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.design.classes import Coded
from kinfold.core.design.population import Population
from kinfold.core.design.terms import Product, Terms
from kinfold.core.kernels.base import Relationship
from kinfold.core.kernels.identity import Identity
from kinfold.core.mixed.terms import Role

MOST_RESIDUALS = 200


@dataclass(frozen=True)
class RandomTerm:
    """`level` is each record's position in the kernel, or -1 if the term does not touch it.

    A term with `environments` is drawn anew in each, and any other once.
    """

    name: str
    role: Role
    kernel: Relationship
    level: Ints
    environments: Coded | None = None

    @property
    def draw(self) -> Ints:
        """Of each record."""
        return self.environments.codes if self.environments else np.zeros(len(self.level), np.int64)

    @property
    def draws(self) -> int:
        return len(self.environments.classes.levels) if self.environments else 1


def random_terms(terms: Terms, population: Population, coded: Mapping[Product, Coded]) -> Iterator[RandomTerm]:
    """With the individual effect wherever it may be wanted: whether records repeat is for a training set to say."""
    if kernel := population.relationship:
        yield RandomTerm("genetic", "genetic", kernel, population.individual)
        if terms.gxe:
            yield RandomTerm("gxe", "interaction", kernel, population.individual, coded[terms.gxe,])
        # Among unrelated individuals it would be the genetic term over again.
        if terms.individual_effect is not False and not kernel.is_identity:
            yield RandomTerm("individual", "individual", Identity.of(population.ids), population.individual)
    for product in terms.random:
        classes = coded[product].classes
        yield RandomTerm(classes.name, "class", Identity.of(classes.labels), coded[product].codes)
    yield from _residual_terms(terms, len(population.individual), coded)


def _residual_terms(terms: Terms, count: int, coded: Mapping[Product, Coded]) -> Iterator[RandomTerm]:
    records = np.arange(count)
    kernel = Identity.of([""] * count)
    if terms.residual_by is None:
        yield RandomTerm("residual", "residual", kernel, records)
        return
    groups = coded[terms.residual_by,]
    if len(groups.classes.levels) > MOST_RESIDUALS:
        raise InputError(
            "too_many_residual_variances",
            f"{quoted([terms.residual_by])} has {len(groups.classes.levels):,} levels, and `residual_by` takes at most "
            f"{MOST_RESIDUALS}. Name a coarser column, such as the site.",
        )
    for code, label in enumerate(groups.classes.labels):
        yield RandomTerm(residual_name(label), "residual", kernel, np.where(groups.codes == code, records, -1))


def residual_name(label: str) -> str:
    return f"residual[{label}]"
