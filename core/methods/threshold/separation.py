"""Fixed effects that scores would make infinite, since the records that show them leave no doubt of their score."""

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
        y = training.y
        lowest = y == y.min()
        highest = y == y.max()
        is_level = np.array([column.level or column.unlinked for column in columns])
        counts = X.sum(axis=0)
        levels = np.flatnonzero(is_level & (counts > 0) & (np.maximum(X.T @ lowest, X.T @ highest) == counts))
        names = [columns[j].name for j in levels]
        records = [X[:, levels]]
        for j in np.flatnonzero(~is_level & training.basis.kept):
            x = X[:, [j]].toarray()[:, 0]
            if (shown := _set_apart(x, y) | _set_apart(-x, y)).any():
                names.append(columns[j].name)
                records.append(csc_array(shown[:, None], dtype=float))
        return cls(training.trait, names, sparse.hstack(records, format="csc"))

    @property
    def notices(self) -> list[Notice]:
        message = (
            f"For {quoted([self.trait])}, the records that show the effect of {quoted(self.names)} have only the "
            "lowest score or the highest, or follow it without exception. A weak prior keeps that effect finite, and "
            "its size means little."
        )
        return [Notice("one_outcome", message)] if self.names else []


def _set_apart(x: Floats, y: Floats) -> Bools:
    """If no record has a larger x than one with a higher score: those whose x no other score shares. Otherwise none."""
    in_order = np.lexsort((x, y))
    if (np.diff(x[in_order]) < 0).any():
        return np.zeros(len(x), bool)
    last_of_a_score = np.flatnonzero(np.diff(y[in_order]))
    below = x[in_order[last_of_a_score]]
    above = x[in_order[last_of_a_score + 1]]
    return ~np.isin(x, below[below == above])
