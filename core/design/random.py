"""The random terms of a model, laid over the records. This is where `gxe` and the like become terms like any other."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Bools, Ints
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.design.classes import Coded
from kinfold.core.design.population import Population
from kinfold.core.design.terms import Product, Terms
from kinfold.core.kernels.base import Relationship
from kinfold.core.kernels.identity import Identity
from kinfold.core.mixed.terms import Role, incidence_matrix

MOST_LEVELS = {"residual_by": 200, "diagonal": 100, "factor_analytic": 100, "unstructured": 20}
"""Of a column whose levels each have variances of their own."""
MATERNAL_ASPECTS = ("genetic", "maternal")


@dataclass(frozen=True)
class RandomTerm:
    """Z (records, aspects · levels of the kernel) has a block for each of the term's `aspects`.

    Aspects are correlated effects of one level on one trait: in each environment, or direct and maternal. They are
    named as their variances are. A term with `draws` is drawn anew in each environment, and a term with an
    `environment` is the deviation in that one alone.
    """

    name: str
    role: Role
    kernel: Relationship
    Z: csr_array
    aspects: tuple[str, ...]
    draws: Coded | None = None
    environment: int | None = None

    @classmethod
    def at(cls, name: str, role: Role, kernel: Relationship, level: Ints) -> "RandomTerm":
        """Each record has the effect of one level, or none where that is -1."""
        return cls(name, role, kernel, incidence_matrix(level, len(kernel.ids)), (name,))

    @cached_property
    def touches(self) -> Bools:
        """For each record."""
        return np.asarray(np.diff(self.Z.indptr) > 0)

    @property
    def kernel_name(self) -> str:
        """As in `Population.kernels`."""
        return "genetic" if self.role == "interaction" else self.name


def random_terms(
    terms: Terms, population: Population, coded: Mapping[Product, Coded], smooth: Mapping[str, csr_array]
) -> Iterator[RandomTerm]:
    """With the individual effect wherever it may be wanted: whether records repeat is for a training set to say."""
    if kernel := population.relationship:
        yield from _genetic_terms(terms, population, kernel, coded)
        if terms.gxe:
            yield from _interactions(terms, kernel, population.individual, coded[terms.gxe,])
        for name in (*terms.nonadditive, "sca") if terms.parents else terms.nonadditive:
            yield RandomTerm.at(name, "nonadditive", population.kernels[name], population.individual)
        # Among unrelated individuals it would be the genetic term over again.
        if terms.individual_effect is not False and not kernel.is_identity:
            yield RandomTerm.at("individual", "individual", Identity.of(population.ids), population.individual)
    for product in terms.random:
        classes = coded[product].classes
        yield RandomTerm.at(classes.name, "class", Identity.of(classes.labels), coded[product].codes)
    for name, Z in smooth.items():
        yield RandomTerm(name, "spatial", Identity.of([""] * Z.shape[1]), Z, (name,))
    yield from _residual_terms(terms, len(population.individual), coded)


def _genetic_terms(
    terms: Terms, population: Population, kernel: Relationship, coded: Mapping[Product, Coded]
) -> Iterator[RandomTerm]:
    count = len(kernel.ids)
    individual = population.individual
    if terms.gxe and terms.has_correlated_environments:
        environments = coded[terms.gxe,]
        labels = _labels(environments, terms.gxe_covariance)
        known = (individual >= 0) & (environments.codes >= 0)
        Z = incidence_matrix(np.where(known, environments.codes * count + individual, -1), len(labels) * count)
        yield RandomTerm("genetic", "genetic", kernel, Z, tuple(f"genetic[{label}]" for label in labels))
    elif terms.maternal:
        Z = sparse.hstack([incidence_matrix(who, count) for who in (individual, population.dam)], format="csr")
        yield RandomTerm("genetic", "genetic", kernel, csr_array(Z), MATERNAL_ASPECTS)
    elif population.hybrids:
        for pool in population.hybrids.pools:
            yield RandomTerm.at(pool.term, "genetic", population.kernels[pool.term], individual)
    else:
        yield RandomTerm.at("genetic", "genetic", kernel, individual)


def _interactions(terms: Terms, kernel: Relationship, individual: Ints, environments: Coded) -> Iterator[RandomTerm]:
    """An unstructured matrix among the environments leaves nothing for them."""
    if terms.gxe_covariance == "uniform":
        yield replace(RandomTerm.at("gxe", "interaction", kernel, individual), draws=environments)
    elif terms.gxe_covariance != "unstructured":
        for code, label in enumerate(_labels(environments, terms.gxe_covariance)):
            level = np.where(environments.codes == code, individual, -1)
            yield replace(RandomTerm.at(f"gxe[{label}]", "interaction", kernel, level), environment=code)


def _residual_terms(terms: Terms, count: int, coded: Mapping[Product, Coded]) -> Iterator[RandomTerm]:
    records = np.arange(count)
    kernel = Identity.of([""] * count)
    if terms.residual_by is None:
        yield RandomTerm.at("residual", "residual", kernel, records)
        return
    groups = coded[terms.residual_by,]
    for code, label in enumerate(_labels(groups, "residual_by")):
        yield RandomTerm.at(f"residual[{label}]", "residual", kernel, np.where(groups.codes == code, records, -1))


def _labels(coded: Coded, use: str) -> list[str]:
    if (count := len(coded.classes.levels)) > MOST_LEVELS[use]:
        instead = ", or use `factor_analytic`" if use == "unstructured" else ""
        raise InputError(
            "too_many_residual_variances" if use == "residual_by" else "too_many_environments",
            f"{quoted([coded.classes.name])} has {count:,} levels, and `{use}` takes at most {MOST_LEVELS[use]}. "
            f"Name a coarser column, such as the site{instead}.",
        )
    return coded.classes.labels
