"""A row for each individual of a pedigree or of a kinship."""

import numpy as np
import polars as pl

from kinfold.core.data.kinship import Kinship
from kinfold.core.data.pedigree import UNKNOWN, Pedigree


def pedigree_quality(pedigree: Pedigree) -> pl.DataFrame:
    """Founders are generation 0, and any other individual is one later than its later parent."""
    # The extra last item is what UNKNOWN, being -1, finds.
    generation = [0] * len(pedigree.ids) + [-1]
    for i, (first, second) in enumerate(pedigree.parents.tolist()):
        generation[i] = 1 + max(generation[first], generation[second])
    first, second = pedigree.parents.T
    parents = np.concatenate([first, second[second != first]])
    names = pl.Series([*pedigree.ids, None], dtype=pl.String)
    return pl.DataFrame(
        {
            "id": pedigree.ids,
            "parent1": names.gather(first),
            "parent2": names.gather(second),
            "generation": generation[:-1],
            "offspring": np.bincount(parents[parents != UNKNOWN], minlength=len(pedigree.ids)),
        }
    )


def kinship_quality(kinship: Kinship) -> pl.DataFrame:
    K, n = kinship.matrix, len(kinship.ids)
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
