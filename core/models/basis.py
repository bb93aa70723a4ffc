"""What the training records can tell about the fixed effects: an orthonormal basis for X, and what lies outside it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kinfold.core.arrays import Bools, Floats
from kinfold.core.linear import independent_columns, inverse_cholesky
from kinfold.core.models.fixed import Column

REDUNDANT_BELOW = 1e-11
"""The share of a column's variance that must be left after regression on the earlier columns."""


@dataclass(frozen=True)
class Basis:
    """X `transform` (k, rank) is orthonormal, and gives no weight to the columns that are not `kept`.

    `redundant` columns repeat earlier ones, and are dropped as in R's `lm`. The other dropped columns are reference
    levels, or levels without records. x'β can be estimated if x' `aliases` = 0.
    """

    transform: Floats
    kept: Bools
    redundant: Bools
    aliases: Floats

    @property
    def rank(self) -> int:
        return int(self.transform.shape[1])


def estimable(X: Floats, aliases: Floats) -> Bools:
    return np.asarray((np.abs(X @ aliases) <= 1e-4 + 1e-12 * (np.abs(X) @ np.abs(aliases))).all(axis=1))


def basis_of(X: Floats, columns: Sequence[Column]) -> tuple[Basis, Floats]:
    """The basis, and X in it, for X (N, k) whose first column is the intercept."""
    means = X.mean(axis=0)
    means[0] = 0
    centred = X - means
    gram = centred.T @ centred
    lengths = np.sqrt(np.diag(gram))
    varies = lengths > 1e-12 * np.sqrt(len(X)) * np.abs(means)
    wanted = ~_references(means, columns)
    tried = np.flatnonzero(wanted & varies)
    gram = gram[np.ix_(tried, tried)] / np.outer(lengths[tried], lengths[tried])
    independent = independent_columns(gram, REDUNDANT_BELOW)
    kept = np.isin(np.arange(len(columns)), tried[independent])
    transform = np.zeros((len(columns), kept.sum()))
    transform[kept] = inverse_cholesky(gram[np.ix_(independent, independent)]).T / lengths[kept, None]
    # The cross-products square the condition number, and a second pass removes the error that this leaves.
    Q = centred @ transform
    correction = inverse_cholesky(Q.T @ Q).T
    Q, transform = Q @ correction, transform @ correction
    transform[0] -= means @ transform
    aliases = np.eye(len(columns))[:, ~kept] - transform @ (Q.T @ X[:, ~kept])
    typical = np.where(varies, lengths / np.sqrt(len(X)), np.where(means == 0, 1, np.abs(means)))
    sizes = np.linalg.norm(aliases[1:] * typical[1:, None], axis=0)
    return Basis(transform, kept, wanted & ~kept, aliases / sizes), Q


def _references(means: Floats, columns: Sequence[Column]) -> Bools:
    """Levels and unlinked individuals without records, and the first level with records of each factor."""
    reference, settled = np.zeros(len(columns), bool), set()
    for j, column in enumerate(columns):
        if means[j] == 0:
            reference[j] = column.level or column.unlinked
        elif column.level and column.term not in settled:
            reference[j] = True
            settled.add(column.term)
    return reference
