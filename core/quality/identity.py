"""Samples that are one individual, by their calls at a panel of markers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Array, Bools, Ints
from kinfold.core.base.compiled import compiled, count_ones
from kinfold.core.base.linear import slices
from kinfold.core.base.workspace import Progress, no_progress
from kinfold.core.data.genotypes import MISSING, compact
from kinfold.core.data.markers import Markers

PANEL_SIZE = 2000
LEAST_COMPARED = 20
"""Fewer markers than this agree or conflict by chance."""
MOST_DUPLICATES = 20
"""For each individual, so that a collection of clones does not list every pair."""
GENOTYPING_ERROR = 0.02, 0.05
"""The share of their calls in which two runs of one sample may differ: always the first, and never past the second."""
SCREEN_SIZE = 96
"""Markers. Every pair is compared at these, and only the likely pairs at the whole panel."""
MOST_LIKELY = 500
"""For each individual."""
TILE = 1024
"""Samples whose bits stay in the processor's cache together."""

_DUPLICATES = pl.Schema({"id": pl.String, "other_id": pl.String, "markers": pl.Int64, "concordance": pl.Float64})


@dataclass(frozen=True)
class Panel:
    """Whole dosages (individuals, markers), at markers spread evenly over the more variable half.

    Polyploids keep the other half too: only there are they ever homozygous, which a check of parents needs.
    """

    ids: list[str]
    calls: Array
    ploidy: int

    @classmethod
    def of(cls, markers: Markers, individuals: Ints) -> "Panel":
        variance = markers.table["variance"].to_numpy()
        plenty = len(markers) > PANEL_SIZE / 4 and markers.genotypes.ploidy <= 2
        useful = markers.used[variance >= (np.median(variance) if plenty else 0)]
        chosen = useful[np.linspace(0, len(useful) - 1, min(len(useful), PANEL_SIZE)).astype(int)]
        calls = replace(markers, used=chosen).calls(individuals)
        whole = calls if calls.dtype == np.uint8 else compact(calls.round())
        ids = [markers.genotypes.ids[i] for i in individuals]
        return cls(ids, np.ascontiguousarray(whole.T), markers.genotypes.ploidy)


def error_concordance(panel: Panel) -> float:
    """The least concordance of samples that differ only by genotyping error.

    Among inbred lines, sisters can be nearly as alike as two runs of one line, and only the least error is allowed for.
    Elsewhere it may reach an eighth of the typical distance from a sample to its nearest distinct relative.
    """
    least, most = GENOTYPING_ERROR
    by_id = np.argsort(panel.ids)
    probes = panel.calls[by_id[:: max(1, len(by_id) // 64)]]
    nearest = np.ones(len(probes))
    for part in slices(len(by_id), 2048):
        equal, compared = _agreement(probes, panel.calls[part], panel.ploidy)
        distance = 1 - equal / np.maximum(compared, 1)
        nearest = np.minimum(nearest, distance.min(axis=1, where=distance > most, initial=1))
    return 1 - float(np.clip(np.median(nearest) / 8, least, most))


def likely_duplicates(panel: Panel, least_concordance: float, progress: Progress) -> pl.DataFrame:
    """Concordance is the share of equal calls among the markers that both samples have."""
    pairs = []
    for i, others in _likely_pairs(panel, least_concordance, progress):
        both = (panel.calls[others] != MISSING) & (panel.calls[i] != MISSING)
        compared = np.count_nonzero(both, axis=1)
        equal = np.count_nonzero(both & (panel.calls[others] == panel.calls[i]), axis=1)
        alike = (equal >= least_concordance * compared) & (compared >= LEAST_COMPARED)
        for k in np.flatnonzero(alike)[:MOST_DUPLICATES]:
            first, second = sorted([panel.ids[i], panel.ids[others[k]]])
            pairs.append((first, second, int(compared[k]), int(equal[k]) / int(compared[k])))
    table = pl.DataFrame(pairs, _DUPLICATES, orient="row")
    return table.sort("concordance", "id", "other_id", descending=[True, False, False])


def _likely_pairs(panel: Panel, least_concordance: float, progress: Progress) -> Iterator[tuple[int, Ints]]:
    """Each sample with the later ones that may be its duplicates, the likeliest first.

    A pair is likely if it has a surplus: `equal - bar · compared` ≥ 0. The bar is 4.5 standard errors under the least
    concordance, so the screen loses no duplicate.
    """
    n, markers = panel.calls.shape
    screen = panel.calls[:, np.linspace(0, markers - 1, min(markers, SCREEN_SIZE)).astype(int)]
    share = np.clip(least_concordance, 0.5, 0.98)
    bar = share - 4.5 * np.sqrt(share * (1 - share) / SCREEN_SIZE)
    has = _words(np.hstack([screen == dosage for dosage in range(panel.ploidy + 1)]))
    called = _words(screen != MISSING)
    for rows in slices(n, TILE):
        progress(1 - (1 - rows.start / n) ** 2, "comparing samples")
        for i in rows.start + np.flatnonzero(_surplus_counts(has, called, bar, rows.start, rows.stop)):
            surplus = _shared_bits(has, i, i + 1, n) - bar * _shared_bits(called, i, i + 1, n)
            likely = np.flatnonzero(surplus >= 0)
            likeliest = likely[np.argsort(-surplus[likely].round(2), kind="stable")[:MOST_LIKELY]]
            yield int(i), i + 1 + likeliest


def warm_up() -> None:
    """Load or compile the loops, so that the first search does not wait for them."""
    likely_duplicates(Panel(["a", "b"], np.zeros((2, 1), np.uint8), 2), 1, no_progress)


def _words(bits: Bools) -> Array:
    """From (samples, bits) to (words, samples), 64 to a word."""
    whole_words = np.pad(bits, ((0, 0), (0, -bits.shape[1] % 64)))
    return np.ascontiguousarray(np.packbits(whole_words.ravel()).view(np.uint64).reshape(len(bits), -1).T)


@compiled
def _shared_bits(words: Array, i: int, start: int, stop: int) -> Ints:
    """How many bits sample i shares with each of the samples from `start` to `stop`."""
    counts = np.zeros(stop - start, np.int64)
    for w in range(len(words)):
        own = words[w, i]
        others = words[w, start:stop]
        for k in range(len(others)):
            counts[k] += count_ones(own & others[k])
    return counts


@compiled
def _surplus_counts(has: Array, called: Array, bar: float, first: int, last: int) -> Ints:
    """For each sample from `first` to `last`, with how many later ones it has a surplus."""
    counts = np.zeros(last - first, np.int64)
    for start in range(first, has.shape[1], TILE):
        stop = min(start + TILE, has.shape[1])
        for i in range(first, last):
            equal = _shared_bits(has, i, max(start, i + 1), stop)
            compared = _shared_bits(called, i, max(start, i + 1), stop)
            found = 0
            for k in range(len(equal)):
                found += equal[k] >= bar * compared[k]
            counts[i - first] += found
    return counts


def _agreement(A: Array, B: Array, ploidy: int) -> tuple[Array, Array]:
    """For each pair of a row of A and a row of B: the count of equal calls, and of markers that both have."""

    def both(a: Bools, b: Bools) -> Array:
        return a.astype(np.float32) @ b.astype(np.float32).T

    equal = np.sum([both(np.equal(A, dosage), np.equal(B, dosage)) for dosage in range(ploidy + 1)], axis=0)
    return equal, both(A != MISSING, B != MISSING)
