"""The training records of several traits, joined by individual and put on one scale."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.linalg import orth

from kinfold.core.arrays import Bools, Floats, Ints
from kinfold.core.errors import InputError, quoted
from kinfold.core.models.training import Training

FEW_INDIVIDUALS = 10
DEPENDENT_BELOW = 5e-5
"""The least eigenvalue of the traits' correlations. It is not zero, since a computed trait is usually rounded."""
COINCIDENCE = 20
"""Scores of fewer individuals than this may well agree by chance."""


@dataclass(frozen=True)
class Cells:
    """Arrays have a row for each of `individuals`, and 0 where a cell is not `observed` (n, t).

    y is what each trait's least-squares fit leaves, divided by its standard deviation `scale`, so that neither a
    trait's units nor its mean cost any precision. `designs` has each trait's orthonormal X.
    """

    traits: list[str]
    individuals: Ints
    observed: Bools
    y: Floats
    scale: Floats
    designs: Sequence[Floats]

    @cached_property
    def count(self) -> int:
        return int(self.observed.sum())

    @cached_property
    def thin(self) -> Bools:
        """The pairs of traits (t, t) that are seen together on some individuals, but on few."""
        shared = self.observed.T.astype(np.float64) @ self.observed
        return np.asarray((shared > 0) & (shared < FEW_INDIVIDUALS))


def cells_of(trainings: Sequence[Training]) -> Cells:
    owners = [_owners(training) for training in trainings]
    individuals = np.unique(np.concatenate(owners))
    observed = np.column_stack([np.isin(individuals, each) for each in owners])
    y, designs = np.zeros(observed.shape), [np.zeros((len(individuals), each.Q.shape[1])) for each in trainings]
    for j, training in enumerate(trainings):
        designs[j][observed[:, j]] = training.Q
        y[observed[:, j], j] = training.y - training.Q @ (training.Q.T @ training.y)
    scale = np.linalg.norm(y, axis=0) / np.sqrt([len(each.y) - each.basis.rank for each in trainings])
    return Cells([each.trait for each in trainings], individuals, observed, y / scale, scale, designs)


def _owners(training: Training) -> Ints:
    """The individual of each record, who must have no other."""
    individual, records = training.design.individual[training.records], training.design.study.records
    if len(repeats := np.flatnonzero(np.diff(individual) == 0)):
        first, second = training.records[repeats[0] : repeats[0] + 2]
        raise InputError(
            "repeated_records",
            f"Individual {quoted([records.ids[first]])} has more than one value of {quoted([training.trait])} (records "
            f"{records.numbering[first]} and {records.numbering[second]}), and `multitrait_gblup` takes one for each "
            "trait. Upload a mean for each individual, keep one record with `where`, or use `gblup`, which fits "
            "repeated records.",
        )
    return individual


def check_independent(cells: Cells) -> None:
    """Refuse traits that are a linear function of each other, for which the likelihood has no maximum."""
    cleared = np.zeros((0, len(cells.traits)), bool)
    for traits in _trait_sets(cells.observed):
        if (cleared >= traits).all(axis=1).any() or (correlations := _correlations(cells, traits)) is None:
            continue
        values, vectors = np.linalg.eigh(correlations)
        if values[0] < DEPENDENT_BELOW:
            involved = np.square(vectors[:, values < DEPENDENT_BELOW]).sum(axis=1) > 1e-4
            raise InputError(
                "dependent_traits",
                f"Traits {quoted(np.array(cells.traits)[traits][involved], 12)} repeat each other: after the fixed "
                "terms, one is a copy, a multiple or a weighted sum of the others, to within rounding. Leave it out "
                "of `traits`. For a sum of traits, use `index`.",
            )
        cleared = np.vstack([cleared, traits])


def _trait_sets(observed: Bools) -> Iterator[Bools]:
    """The sets of traits that some individual has, the largest first, and then every pair."""
    patterns = observed[np.unique(observed @ 2 ** np.arange(observed.shape[1]), return_index=True)[1]]
    yield from sorted(patterns, key=np.sum, reverse=True)
    yield from (first | second for first, second in combinations(np.eye(observed.shape[1], dtype=bool), 2))


def _correlations(cells: Cells, traits: Bools) -> Floats | None:
    """After the fixed terms, among the individuals who have all these traits. None if they cannot tell."""
    rows = np.asarray(cells.observed[:, traits].all(axis=1))
    if rows.sum() < min(COINCIDENCE, len(rows)):
        return None
    # On these rows the traits' designs span the same space.
    Q, y = orth(cells.designs[int(np.argmax(traits))][rows], rcond=1e-8), cells.y[np.ix_(rows, traits)]
    y -= Q @ (Q.T @ y)
    lengths, spare = np.linalg.norm(y, axis=0), len(y) - Q.shape[1] - traits.sum()
    if spare < min(COINCIDENCE, len(rows)) / 4 or lengths.min() < 1e-8:
        return None
    return np.asarray(y.T @ y / np.outer(lengths, lengths))
