"""Traits that each lack a few records, on one decomposition of K.

A missing record can be filled with any value if it also gets a fixed effect of its own: P is then zero in its row and
column and unchanged elsewhere, and so are the REML likelihood and every test. Each such trait then costs a thin
product for a block of markers, instead of a pass of its own.
"""

from collections.abc import Sequence

import numpy as np

from kinfold.core.mixed.gls import Equations, equations
from kinfold.core.mixed.routes import covariance
from kinfold.core.mixed.structure import Structure
from kinfold.core.models.training import Training

MOST_MISSING = 0.1


def nearly_complete(trainings: Sequence[Training]) -> list[Training]:
    """The traits with V = σg² K + σe² I that have records on nearly all the individuals of such traits."""
    plain = [each for each in trainings if each.structure.plain]
    everyone = len(common_structure(plain).individual) if plain else 0
    return [each for each in plain if len(each.y) >= (1 - MOST_MISSING) * everyone]


def common_structure(trainings: Sequence[Training]) -> Structure:
    individuals = np.unique(np.concatenate([each.structure.individuals for each in trainings]))
    return Structure(individuals, np.ones(len(individuals)), trainings[0].design.relationship)


def padded_equations(training: Training, common: Structure) -> Equations:
    """The trait's own fixed effects come first."""
    observed, rank = np.isin(common.individual, training.structure.individuals), training.basis.rank
    missing = np.flatnonzero(~observed)
    X, y = np.zeros((len(observed), rank + len(missing))), np.zeros(len(observed))
    X[observed, :rank], y[observed] = training.Q, training.y
    X[missing, rank + np.arange(len(missing))] = 1
    return equations(covariance(common), X, y)
