"""A row for each individual of a pedigree or of a kinship."""

import numpy as np
import polars as pl

from kinfold.core.data.kinship import Kinship
from kinfold.core.data.pedigree import UNKNOWN, Pedigree, descents_of, generations


def pedigree_quality(pedigree: Pedigree) -> pl.DataFrame:
    first, second = pedigree.parents.T
    parents = np.concatenate([first, second[second != first]])
    offspring = np.bincount(parents[parents != UNKNOWN], minlength=len(pedigree.ids))
    return descents_of(pedigree).with_columns(generation=generations(pedigree.parents), offspring=offspring)


def kinship_quality(kinship: Kinship) -> pl.DataFrame:
    K = kinship.matrix
    n = len(kinship.ids)
    closest = np.array([np.where(np.arange(n) == i, -np.inf, row).argmax() for i, row in enumerate(K)])
    others = pl.DataFrame(
        {
            "mean_relationship": (K.sum(axis=1) - K.diagonal()) / max(n - 1, 1),
            "closest": pl.Series(kinship.ids).gather(closest),
            "closest_relationship": K[np.arange(n), closest],
        }
    )
    own = pl.DataFrame({"id": kinship.ids, "diagonal": K.diagonal()})
    return own.with_columns(others if n > 1 else others.clear(1))
