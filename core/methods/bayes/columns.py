"""The effects beside the markers', as the columns of one sparse Z: those of the random terms, then the fixed ones.

Every level of a factor has a column. The sampler mixes best so, and a prior then treats all levels alike.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csc_array

from kinfold.core.base.arrays import Floats, Ints, consecutive
from kinfold.core.base.compiled import fused
from kinfold.core.base.linear import dense
from kinfold.core.design.random import RandomTerm
from kinfold.core.design.training import Training

WEAK_VARIANCE = 4.0
"""Of the prior of a fixed effect on a liability, which keeps it finite though all its records have one outcome."""
LEVEL_DEGREES = 3
"""A factor's levels share a variance of their own instead, 3 / χ²(3), so that each alone follows Student's t."""


@dataclass(frozen=True)
class Columns:
    """Each of the random `terms` has a column for each of its `levels` that has records.

    The intercept comes next, then the levels of the factors and the unlinked individuals, and last the basis' slopes.
    `groups` are the columns of each class and factor. `slopes` (columns of X, slopes) says what each is made of.
    """

    Z: csc_array
    terms: Sequence[RandomTerm]
    levels: Sequence[Ints]
    groups: Sequence[slice]
    slopes: Floats

    @cached_property
    def of_terms(self) -> list[slice]:
        return consecutive(len(levels) for levels in self.levels)

    @cached_property
    def term(self) -> Ints:
        """Of each column before the intercept."""
        return np.repeat(np.arange(len(self.terms)), [len(levels) for levels in self.levels])

    @property
    def intercept(self) -> int:
        return len(self.term)

    @property
    def of_slopes(self) -> slice:
        return slice(self.Z.shape[1] - self.slopes.shape[1], None)

    @property
    def has_individual_effect(self) -> bool:
        """It is then the first term."""
        return bool(self.terms) and self.terms[0].role == "individual"

    def mean_squares(self) -> Floats:
        """What a unit of each term's variance adds to that of a record which has the term."""
        parts = (self.Z[:, place] for place in self.of_terms)
        return np.array([np.square(Z.data).sum() / len(np.unique(Z.indices)) for Z in parts])


def columns_of(training: Training, terms: Sequence[RandomTerm], order: Ints, individuals: Ints) -> Columns:
    """For the training records in this `order`, and an individual effect in the order of `individuals`."""
    design, basis = training.design, training.basis
    records = training.records[order]
    random = [csc_array(term.Z[records]) for term in terms]
    levels = [individuals if term.role == "individual" else _filled(Z) for term, Z in zip(terms, random, strict=True)]
    is_slope = np.array([j > 0 and not (column.level or column.unlinked) for j, column in enumerate(design.columns)])
    background = csc_array(design.background[records])
    indicators = [j for j in _filled(background) if not is_slope[j]]
    made_of = dense(basis.scaling[np.flatnonzero(is_slope)])
    slopes = np.flatnonzero(made_of.any(axis=0))
    values = dense(basis.fixed.X[:, slopes])[order]
    # Which way a slope points may be a file's choice, as that of a marker's allele is.
    signs = np.where(irrational(len(values)) @ values < 0, -1, 1)
    parts = [
        *(Z[:, own] for Z, own in zip(random, levels, strict=True)),
        background[:, indicators],
        csc_array(values * signs),
    ]
    Z = csc_array(sparse.hstack(parts, format="csc"))
    Z.indices, Z.indptr = Z.indices.astype(np.int64), Z.indptr.astype(np.int64)
    sizes = [len(own) for own in levels]
    classes = [place for term, place in zip(terms, consecutive(sizes), strict=True) if term.role == "class"]
    factors = [len(np.unique(factor.codes(design.study.records)[records])) for factor in design.record_terms.factors]
    groups = classes + consecutive(factors, sum(sizes) + 1)
    return Columns(Z, terms, levels, groups, dense(basis.scaling[:, slopes]) * signs)


def irrational(count: int) -> Floats:
    """Weights under which different values all but never have the same sum."""
    return np.asarray(np.sqrt(np.pi + np.arange(count)))


@fused
def draw_columns(
    starts: Ints,
    rows: Ints,
    values: Floats,
    precisions: Floats,
    variances: Floats,
    normals: Floats,
    effects: Floats,
    errors: Floats,
) -> None:
    """Draws in turn the effect of each column of a sparse Z, whose prior is N(0, `variances`). That may be flat."""
    for j in range(len(effects)):
        lhs = rhs = 0.0
        for entry in range(starts[j], starts[j + 1]):
            weighted = values[entry] * precisions[rows[entry]]
            lhs += weighted * values[entry]
            rhs += weighted * errors[rows[entry]]
        variance = 1 / (lhs + 1 / variances[j])
        change = variance * (rhs + lhs * effects[j]) + math.sqrt(variance) * normals[j] - effects[j]
        effects[j] += change
        for entry in range(starts[j], starts[j + 1]):
            errors[rows[entry]] -= values[entry] * change


def _filled(Z: csc_array) -> Ints:
    return np.flatnonzero(np.diff(Z.indptr))
