"""Fixed effects that scores would make infinite, since all the records that show them have an extreme score."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csc_array

from kinfold.core.base.arrays import Bools, Floats
from kinfold.core.base.errors import Notice, quoted
from kinfold.core.design.training import Training


@dataclass(frozen=True)
class Separated:
    """The `names` of such effects, and which training `records` (records, effects) show each."""

    trait: str
    names: list[str]
    records: csc_array

    @classmethod
    def of(cls, training: Training) -> "Separated":
        columns = training.design.columns
        X = csc_array(training.design.X(training.records))
        lowest = training.y == training.y.min()
        highest = training.y == training.y.max()
        is_level = np.array([column.level or column.unlinked for column in columns])
        counts = X.sum(axis=0)
        levels = np.flatnonzero(is_level & (counts > 0) & (np.maximum(X.T @ lowest, X.T @ highest) == counts))
        names = [columns[j].name for j in levels]
        records = [X[:, levels]]
        for j in np.flatnonzero(~is_level & training.basis.kept):
            x = X[:, [j]].toarray()[:, 0]
            if (shown := _past_a_cut(x, lowest, highest) | _past_a_cut(-x, lowest, highest)).any():
                names.append(columns[j].name)
                records.append(csc_array(shown[:, None], dtype=float))
        return cls(training.trait, names, sparse.hstack(records, format="csc"))

    @property
    def notices(self) -> list[Notice]:
        message = (
            f"For {quoted([self.trait])}, the records that show the effect of {quoted(self.names)} have only the "
            "lowest score or the highest. A weak prior keeps that effect finite, and its size means little."
        )
        return [Notice("one_outcome", message)] if self.names else []


def _past_a_cut(x: Floats, lowest: Bools, highest: Bools) -> Bools:
    """If all records below some x have the lowest score and all above it the highest, those. Otherwise none."""
    last_below_highest = x[~highest].max()
    first_above_lowest = x[~lowest].min()
    is_past = (x > last_below_highest) | (x < first_above_lowest)
    return np.asarray(is_past & (last_below_highest <= first_above_lowest))
