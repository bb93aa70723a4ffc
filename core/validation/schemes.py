"""Validation schemes. Each lays the cells out in folds, and knows nothing of models."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.random import Generator

from kinfold.core.base.arrays import Bools, Ints
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.validation.layouts import NEVER_TESTED, Cells, Layout, codes, distinct_counts


class Scheme(Protocol):
    def draw(self, rng: Generator) -> Layout:
        """One repeat."""


@dataclass(frozen=True)
class Units:
    """What a random scheme hides as a whole. `of_cell` is (records, traits), and `owner` is each unit's genotype.

    A unit's size is 1, or the number of samples that share it.
    """

    of_cell: Ints
    owner: Ints
    sizes: Ints
    noun: str

    def __len__(self) -> int:
        return len(self.owner)

    @cached_property
    def starts(self) -> Ints:
        """The first unit of each owner."""
        return np.flatnonzero(np.diff(self.owner, prepend=-1))

    def layout(self, fold: Ints, count: int) -> Layout:
        """From each unit's fold."""
        return Layout(np.where(self.of_cell == NEVER_TESTED, NEVER_TESTED, fold[self.of_cell]), count)


def units_by(cells: Cells, key: Ints, noun: str) -> Units:
    """A unit takes in every cell with its key, even one that cannot be scored: some model might train on it."""
    candidates = cells.candidates
    key = np.broadcast_to(key, cells.y.shape)
    keys, first = np.unique(key[candidates], return_index=True)
    of_cell = np.where(np.isin(key, keys), np.searchsorted(keys, key), NEVER_TESTED)
    record = np.nonzero(candidates)[0]
    sizes = distinct_counts(cells.individual[record], of_cell[candidates])
    noun = f"distinct {noun}" if (sizes > 1).any() else noun
    return Units(of_cell, codes(cells.genotype[record][first]), sizes, noun)


def whole_individuals(cells: Cells) -> Units:
    return units_by(cells, cells.genotype[:, None], "individuals")


def sparse_cells(cells: Cells, environment: Ints) -> Units:
    """A unit is one trait of one individual in one environment, so replicates of a plot stay together."""
    traits = cells.y.shape[1]
    place = cells.genotype * (environment.max() + 1) + environment
    units = units_by(cells, place[:, None] * traits + np.arange(traits), "cells")
    if len(units) == units.owner[-1] + 1:
        raise InputError(
            "no_sparse_cells",
            "The unit 'cell' hides an individual in some environments or traits and shows it in others, but each "
            "individual has only one. Name the scheme's `environment`, add traits, or use the unit 'individual'.",
        )
    return units


def too_few(asked: str, count: int, noun: str) -> InputError:
    return InputError("too_few_to_split", f"The scheme asks for {asked}, but only {count} {noun} can be tested.")


@dataclass(frozen=True)
class KFold:
    """Deals the units out like cards, so that an individual's cells fall in different folds."""

    units: Units
    folds: int

    def __post_init__(self) -> None:
        if self.folds > len(self.units):
            raise too_few(f"{self.folds} folds", len(self.units), self.units.noun)

    def draw(self, rng: Generator) -> Layout:
        owner = self.units.owner
        order = np.argsort(rng.permutation(owner[-1] + 1)[owner] + rng.random(len(owner)))
        sizes = self.units.sizes
        fold = np.empty(len(order), int)
        filled = np.zeros(self.folds, int)
        for unit in order[sizes[order] > 1]:
            fold[unit] = filled.argmin()
            filled[fold[unit]] += sizes[unit]
        singles = order[sizes[order] == 1]
        # Each round of the deal passes over the folds that duplicates have filled beyond it.
        rounds = np.arange(sizes.sum() // self.folds + 1)
        fold[singles] = np.nonzero(rounds[:, None] >= filled)[1][: len(singles)]
        return self.units.layout(fold, self.folds)


@dataclass(frozen=True)
class RandomSplit:
    """Tests `test_size` units, or that fraction if it is under 1. An individual loses its last cell only if need be."""

    units: Units
    test_size: float

    def __post_init__(self) -> None:
        if self.size >= self.units.sizes.sum() or len(self.units) < 2:
            raise too_few(f"{self.size} in test and the rest in training", len(self.units), self.units.noun)

    @property
    def size(self) -> int:
        total = int(self.units.sizes.sum())
        return int(self.test_size) if self.test_size >= 1 else max(1, round(self.test_size * total))

    def draw(self, rng: Generator) -> Layout:
        owner = self.units.owner
        turn = rng.random(len(self.units))
        last = turn == np.maximum.reduceat(turn, self.units.starts)[owner]
        fold = np.full(len(turn), NEVER_TESTED)
        fold[self.filling(np.argsort(turn + last))] = 0
        return self.units.layout(fold, 1)

    def filling(self, order: Ints) -> Ints:
        """The first units that fit in the test set, and then single ones for the places that are left."""
        sizes = self.units.sizes[order]
        count = max(1, int(np.searchsorted(sizes.cumsum(), self.size, side="right")))
        left = max(0, self.size - sizes[:count].sum())
        return np.append(order[:count], order[count:][sizes[count:] == 1][:left])


@dataclass(frozen=True)
class NewParents:
    """Hides every hybrid of a `share` of the parents of each pool, and `test_share` of the other crosses.

    `parents` is (units, 2). So the hybrids in the test have two parents with hybrids in training, or one, or none.
    """

    units: Units
    parents: Ints
    share: float
    test_share: float

    @classmethod
    def of(cls, cells: Cells, share: float, test_share: float) -> "NewParents":
        assert cells.parents is not None
        units = whole_individuals(cells)
        record, trait = np.nonzero(cells.candidates)
        parents = np.empty((len(units), 2), int)
        parents[units.of_cell[record, trait]] = cells.parents[record]
        return cls(units, parents, share, test_share)

    @cached_property
    def pools(self) -> list[Ints]:
        first, second = (np.unique(side) for side in self.parents.T)
        return [np.union1d(first, second)] if len(np.intersect1d(first, second)) else [first, second]

    def count(self, pool: Ints) -> int:
        """At least one, if that leaves the two that a combining ability needs."""
        return max(0, min(max(1, round(self.share * len(pool))), len(pool) - 2))

    def draw(self, rng: Generator) -> Layout:
        new = np.concatenate([rng.choice(pool, self.count(pool), replace=False) for pool in self.pools])
        tested = np.asarray(np.isin(self.parents, new).any(axis=1))
        others = np.flatnonzero(~tested)
        tested[rng.choice(others, round(self.test_share * len(others)), replace=False)] = True
        return self.units.layout(np.where(tested, 0, NEVER_TESTED), 1)


@dataclass(frozen=True)
class Given:
    """A layout that owes nothing to chance."""

    layout: Layout

    def draw(self, rng: Generator) -> Layout:
        return self.layout


def leave_one_out(units: Units) -> Given:
    return Given(units.layout(np.arange(len(units)), len(units)))


def by_group(cells: Cells, group: Ints, labels: list[str], forward: bool) -> Given:
    """`group` is each record's place in `labels`. Going `forward`, the first group only trains.

    A group is hidden whole, its checks too: they would give away its mean.
    """
    if len(labels) < 2:
        message = f"The scheme's `column` has the one value {quoted(labels)}, so nothing is left to train on."
        raise InputError("too_few_to_split", message)
    first = int(forward)
    fold = np.broadcast_to(group[:, None] - first, cells.y.shape)
    return Given(Layout(fold, len(labels) - first, tuple(labels[first:]), forward))


def holdout(cells: Cells, tested: Bools) -> Given:
    """`tested` marks records. Their duplicates are hidden with them."""
    hidden = np.isin(cells.genotype, cells.genotype[tested])
    return Given(Layout(np.broadcast_to(np.where(hidden, 0, NEVER_TESTED)[:, None], cells.y.shape), 1))


@dataclass(frozen=True)
class Truncation:
    """Trains on the individuals with the highest, or lowest, mean of one trait, and tests on the rest.

    Each other trait trains on a random set of the same size. Ties go to the id that sorts first.
    """

    cells: Cells
    trait: int
    highest: bool
    train_size: int

    def draw(self, rng: Generator) -> Layout:
        return Layout(np.column_stack([self.folds_of(trait, rng) for trait in range(self.cells.y.shape[1])]), 1)

    def folds_of(self, trait: int, rng: Generator) -> Ints:
        rows = self.cells.candidates[:, trait]
        individual = self.cells.genotype
        ranked, place = np.unique(individual[rows], return_inverse=True)
        if self.train_size >= len(ranked):
            raise too_few(f"{self.train_size} in training and the rest in test", len(ranked), "individuals")
        mean = np.bincount(place, self.cells.y[rows, trait]) / np.bincount(place)
        merit = (mean if self.highest else -mean) if trait == self.trait else rng.random(len(mean))
        tested = ranked[np.argsort(-merit, kind="stable")[self.train_size :]]
        return np.where(np.isin(individual, tested), 0, NEVER_TESTED)
