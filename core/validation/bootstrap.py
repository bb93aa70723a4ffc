"""Metrics over the repeats of a validation, and their distribution when the individuals are resampled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.linear import slices
from kinfold.core.base.threads import side_by_side
from kinfold.core.base.workspace import Progress
from kinfold.core.validation.layouts import crossed, distinct_counts, stream
from kinfold.core.validation.metrics import (
    METRICS,
    Individuals,
    Metric,
    Pairs,
    Top,
    among_individuals,
    genetic_metrics,
    individuals_of,
    line_within_folds,
    record_metrics,
    record_terms,
    totals,
    within_families,
)

SMALL_FOLD = 5
"""Folds with fewer individuals are pooled."""
MOST_SAMPLES = 100_000
BLOCK_COUNTS = 4_000_000
BLOCK_SCORES = 10_000
WITHIN_FOLDS: tuple[Metric, ...] = ("alpha", "beta")
"""Scores have a row for each metric, and then one for each of these as it is within folds."""


@dataclass(frozen=True)
class Fold:
    """Its (k, m) terms, and the individual whose count weighs each column."""

    individual: Ints
    terms: Floats

    def sums(self, counts: Floats) -> Floats:
        return self.terms @ counts.take(self.individual, axis=0)


@dataclass(frozen=True)
class Repeat:
    """The test predictions of one repeat: the records of each fold, and the individuals of each fold."""

    records: Sequence[Fold]
    individuals: Sequence[Fold]


def fold_sums(repeats: Sequence[Sequence[Fold]], counts: Floats) -> Floats:
    """(k, folds, repeats, samples)."""
    sums = np.zeros((len(repeats[0][0].terms), max(map(len, repeats)), len(repeats), counts.shape[1]))
    for r, folds in enumerate(repeats):
        for f, fold in enumerate(folds):
            sums[:, f, r] = fold.sums(counts)
    return sums


def score(repeats: Sequence[Repeat], counts: Floats) -> Floats:
    """(scores, repeats, samples), from (individuals, samples) counts."""
    of_records = fold_sums([repeat.records for repeat in repeats], counts)
    of_individuals = fold_sums([repeat.individuals for repeat in repeats], counts)
    scores = record_metrics(of_records.sum(axis=1)) | genetic_metrics(of_individuals)
    line = line_within_folds(of_records)
    return np.array([*(scores[metric] for metric in METRICS), *(line[metric] for metric in WITHIN_FOLDS)])


def unseen_variances(repeats: Sequence[Repeat], individuals: int) -> Floats:
    """(metrics,): the variance that no sample shows, since a fold of constant genetic values scores 0 in them all."""
    sums = fold_sums([repeat.individuals for repeat in repeats], np.ones((individuals, 1)))
    abilities = {"predictive_ability": among_individuals(sums), "within_family_ability": within_families(sums)}
    variances = {metric: np.nan_to_num(folds.unseen_variance()).mean() for metric, folds in abilities.items()}
    return np.array([variances.get(metric, 0) for metric in METRICS])


def small_folds(individual: Ints, split: Ints) -> Bools:
    """For each row, whether its split tests too few individuals to be scored by itself."""
    return np.asarray(distinct_counts(individual, split)[split] < SMALL_FOLD)


def repeats_of(pairs: Pairs, repeat: Ints, fold: Ints, top: Top) -> list[Repeat]:
    """`repeat` numbers the repeats from 0, and the rows are sorted by it."""
    width = fold.max(initial=0) + 2
    count = repeat.max(initial=0) + 1
    split = crossed(repeat, fold)
    group = repeat * width + np.where(small_folds(pairs.individual, split), 0, fold + 1)
    records = by_individual(record_terms(pairs, split, group), pairs.individual, group)
    individuals = individuals_of(pairs, group, split, top)
    return list(map(Repeat, by_fold(records, width, count), by_fold(individuals, width, count)))


def by_individual(terms: Floats, individual: Ints, group: Ints) -> Individuals:
    place = crossed(group, individual)
    _, first = np.unique(place, return_index=True)
    return Individuals(group[first], individual[first], totals(terms, place, len(first)))


def by_fold(scored: Individuals, width: int, repeats: int) -> list[list[Fold]]:
    """The folds of each repeat. A group's number is its repeat's times `width`, plus its fold's."""
    folds = [list[Fold]() for _ in range(repeats)]
    bounds = np.flatnonzero(np.diff(scored.group, prepend=-1, append=-1)).tolist()
    for start, stop in pairwise(bounds):
        folds[scored.group[start] // width].append(Fold(scored.individual[start:stop], scored.terms[:, start:stop]))
    return [own or [Fold(scored.individual[:0], scored.terms[:, :0])] for own in folds]


def resampled(repeats: Sequence[Repeat], individuals: int, samples: int, seed: int, progress: Progress) -> Floats:
    """(scores, samples): each score's mean over the repeats, in each bootstrap sample of the individuals.

    A sample serves every repeat, since repeats reuse the same individuals, and every model, which pairs comparisons.
    """
    rows = len(METRICS) + len(WITHIN_FOLDS)
    blocks = [np.empty((rows, 0))]
    for start, counts in count_blocks(individuals, samples, seed):
        parts = list(slices(len(repeats), BLOCK_SCORES // (counts.shape[1] * len(repeats[0].records))))
        total, known = sums = np.zeros((2, rows, counts.shape[1]))
        for done, each in enumerate(side_by_side(partial(summed, counts), (repeats[part] for part in parts))):
            progress((start + counts.shape[1] * done / len(parts)) / samples, "bootstrap")
            sums += each
        blocks.append(total / np.where(known, known, np.nan))
    return np.hstack(blocks)


def summed(counts: Floats, repeats: Sequence[Repeat]) -> Floats:
    """(2, scores, samples): the total of the repeats' scores, and how many have one."""
    scores = score(repeats, counts)
    finite = np.isfinite(scores)
    return np.array([scores.sum(axis=1, where=finite), finite.sum(axis=1)])


def count_blocks(individuals: int, samples: int, seed: int) -> Iterator[tuple[int, Floats]]:
    """The first sample of each block, and (individuals, samples) counts of how often each individual is drawn."""
    step = int(np.clip(BLOCK_COUNTS // max(1, individuals), 1, 1000))
    for start in range(0, samples, step):
        streams = (stream(seed, "bootstrap", sample) for sample in range(start, min(start + step, samples)))
        counts = [np.bincount(rng.integers(individuals, size=individuals), minlength=individuals) for rng in streams]
        yield start, np.array(counts, float).T.copy()
