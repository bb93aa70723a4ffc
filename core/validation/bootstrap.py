"""Metrics over the repeats of a validation, and their distribution when the individuals are resampled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from kinfold.core.arrays import Floats, Ints
from kinfold.core.linear import slices
from kinfold.core.threads import side_by_side
from kinfold.core.validation.layouts import codes, stream
from kinfold.core.validation.metrics import (
    METRICS,
    Pairs,
    Top,
    genetic_metrics,
    individuals_of,
    record_metrics,
    record_terms,
    totals,
)
from kinfold.core.workspace import Progress

SMALL_FOLD = 5
"""Folds with fewer individuals are pooled."""
MOST_SAMPLES = 100_000
BLOCK_COUNTS = 4_000_000
BLOCK_SCORES = 10_000


@dataclass(frozen=True)
class Terms:
    """(k, m) terms, and the individual whose count weighs each column."""

    individual: Ints
    terms: Floats

    def sums(self, counts: Floats) -> Floats:
        return self.terms @ counts.take(self.individual, axis=0)


@dataclass(frozen=True)
class Repeat:
    """The test predictions of one repeat: all its records, and the individuals of each fold."""

    records: Terms
    folds: Sequence[Terms]


def score(repeats: Sequence[Repeat], counts: Floats) -> Floats:
    """(metrics, repeats, samples), from (individuals, samples) counts."""
    shape = len(repeats[0].folds[0].terms), max(len(repeat.folds) for repeat in repeats), len(repeats), counts.shape[1]
    by_fold = np.zeros(shape)
    for r, repeat in enumerate(repeats):
        for f, fold in enumerate(repeat.folds):
            by_fold[:, f, r] = fold.sums(counts)
    by_repeat = np.stack([repeat.records.sums(counts) for repeat in repeats], axis=1)
    scores = record_metrics(by_repeat) | genetic_metrics(by_fold)
    return np.array([scores[metric] for metric in METRICS])


def small_folds(individual: Ints, split: Ints) -> Ints:
    """For each row, whether its split tests too few individuals to be scored by itself."""
    width = individual.max(initial=0) + 1
    sizes = np.bincount(np.unique(split * width + individual) // width)
    return np.asarray(sizes[split] < SMALL_FOLD)


def repeats_of(pairs: Pairs, repeat: Ints, fold: Ints, top: Top) -> list[Repeat]:
    """`repeat` numbers the repeats from 0, and the rows are sorted by it."""
    width, count = fold.max(initial=0) + 2, repeat.max(initial=0) + 1
    small = small_folds(pairs.individual, codes(repeat * width + fold))
    scored = individuals_of(pairs, repeat * width + np.where(small, 0, fold + 1), top)
    terms, repeats = record_terms(pairs), []
    for rows, members in zip(runs(repeat, count), runs(scored.group // width, count), strict=True):
        cuts = np.flatnonzero(np.diff(scored.group[members])) + 1
        folds = map(Terms, np.split(scored.individual[members], cuts), np.split(scored.terms[:, members], cuts, axis=1))
        repeats.append(Repeat(by_individual(pairs.individual[rows], terms[:, rows]), list(folds)))
    return repeats


def runs(ordered: Ints, count: int) -> list[slice]:
    """Where each of the values 0 to `count - 1` lies in a sorted array."""
    return [slice(start, stop) for start, stop in pairwise(np.searchsorted(ordered, np.arange(count + 1)))]


def by_individual(individual: Ints, terms: Floats) -> Terms:
    distinct, place = np.unique(individual, return_inverse=True)
    return Terms(distinct, totals(terms, place, len(distinct)))


def resampled(repeats: Sequence[Repeat], individuals: int, samples: int, seed: int, progress: Progress) -> Floats:
    """(metrics, samples): each metric's mean over the repeats, in each bootstrap sample of the individuals.

    A sample serves every repeat, since repeats reuse the same individuals, and every model, which pairs comparisons.
    """
    blocks = [np.empty((len(METRICS), 0))]
    for start, counts in count_blocks(individuals, samples, seed):
        parts = list(slices(len(repeats), BLOCK_SCORES // (counts.shape[1] * len(repeats[0].folds))))
        total, known = sums = np.zeros((2, len(METRICS), counts.shape[1]))
        for done, each in enumerate(side_by_side(partial(summed, counts), (repeats[part] for part in parts))):
            progress((start + counts.shape[1] * done / len(parts)) / samples, "bootstrap")
            sums += each
        blocks.append(total / np.where(known, known, np.nan))
    return np.hstack(blocks)


def summed(counts: Floats, repeats: Sequence[Repeat]) -> Floats:
    """(2, metrics, samples): the total of the repeats' scores, and how many have one."""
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
