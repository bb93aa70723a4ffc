"""Which traits are scores, and so are modelled as intervals of a liability."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import InputError, quoted

TraitType = Literal["continuous", "ordinal"]
MOST_CATEGORIES = 20


def categories_of(
    traits: Sequence[str], usable: Floats, types: Mapping[str, TraitType], binary_by_default: bool
) -> dict[str, Floats]:
    """The ascending values of each trait that is one. `usable` (records, traits) is NaN where a record is left out."""
    categories = {}
    for trait, y in zip(traits, usable.T, strict=True):
        if types.get(trait, "ordinal" if binary_by_default else "continuous") == "continuous":
            continue
        values = pl.Series(y[~np.isnan(y)]).unique().sort().to_numpy()
        if trait in types and len(values) > MOST_CATEGORIES:
            raise InputError(
                "too_many_categories",
                f"Trait {quoted([trait])} has {len(values):,} different values, and an `ordinal` trait at most "
                f"{MOST_CATEGORIES}. Means of scores are `continuous`.",
            )
        if trait in types or len(values) == 2:
            categories[trait] = values
    return categories
