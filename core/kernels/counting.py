"""WW' and W'W for diploid calls, by counting bits instead of multiplying numbers.

Code a call as C = -1, 0 or 1, with 0 for a missing one, and let m be its marker's mean code. Then W = D + S, where
D = C - m, and S is m at a missing call and 0 elsewhere. So WW' = A + A', for A = DD'/2 + S(D + S/2)'. DD' follows from
CC', which is counted exactly, 64 markers to a word. The other term has work to do only where a call is missing.

With E for whether there is a call, W = C - E diag(m). So W'W follows from C'C, C'E and E'E, which are all counted.
"""

import numpy as np
from numba import uint64
from numpy.typing import DTypeLike

from kinfold.core.base.arrays import Array, Floats, Ints, aligned_zeros
from kinfold.core.base.compiled import compiled, count_ones, fused
from kinfold.core.base.linear import mirror_lower, slices
from kinfold.core.base.threads import side_by_side
from kinfold.core.base.workspace import Progress
from kinfold.core.data.genotypes import MISSING
from kinfold.core.data.markers import Markers

MARKERS_AT_ONCE = 4096
ROWS_AT_ONCE = 32
MOST_MISSING = 0.03
"""Past about this share of missing calls, their term costs more than counting saves."""
MOST_IMPUTED = 0.1
"""The share of individuals whose imputed dosages may have to be multiplied out afterwards."""


def are_diploid_calls(markers: Markers) -> bool:
    return markers.genotypes.ploidy == 2 and markers.genotypes.calls.dtype == np.uint8


def countable(markers: Markers) -> bool:
    genotypes = markers.genotypes
    missing = 1 - markers.table["called"].to_numpy().mean() / len(genotypes.ids)
    imputed = sum(len(patch.individuals) for patch in markers.patches) / len(genotypes.ids)
    return are_diploid_calls(markers) and bool(missing < MOST_MISSING) and imputed < MOST_IMPUTED


def counted_products(markers: Markers, individuals: Ints, dtype: DTypeLike, progress: Progress) -> Floats:
    """WW' (individuals, individuals), from the stored calls alone."""
    A = np.zeros((len(individuals),) * 2, dtype)
    blank = np.ones(len(individuals), bool)
    for block in slices(len(markers), MARKERS_AT_ONCE):
        progress(block.start / len(markers), "computing the relationship matrix")
        some = markers.subset(block)
        calls = some.calls(individuals)
        _add_block(A, calls, some.means - 1)
        blank &= calls.min(axis=0) == MISSING
    # Without a single call the two terms cancel only to rounding, and scoring knows such an individual by Kii = 0.
    A[blank] = A[:, blank] = 0
    for tile in slices(len(A), 256):
        A[tile.start :, tile] += A[tile, tile.start :].T
    mirror_lower(A)
    return A


def counted_cross_products(markers: Markers, individuals: Ints, progress: Progress) -> Floats:
    """W'W (markers, markers), from the stored calls alone."""
    bits = aligned_zeros((3, len(markers), (len(individuals) + 511) // 512 * 8), np.uint64)
    for block in markers.blocks(len(individuals), np.uint8, light=True):
        calls = markers.subset(block).calls(individuals)
        packed = np.packbits([(calls == 0) | (calls == 2), calls == 0, calls != MISSING], axis=2)
        bits.view(np.uint8)[:, block, : packed.shape[2]] = packed
    total = np.empty((len(markers),) * 2)
    m = markers.means - 1

    def count(rows: slice) -> float:
        _count_between_markers(total, rows.start, rows.stop, bits, m)
        return (int(rows.stop) / len(markers)) ** 2

    for done in side_by_side(count, slices(len(markers), ROWS_AT_ONCE)):
        progress(done, "computing the markers' cross-products")
    mirror_lower(total)
    return total


def warm_up() -> None:
    """Load or compile the loops, so that the first large job does not wait for them."""
    for dtype in (np.float32, np.float64):
        _add_block(np.zeros((1, 1), dtype), np.zeros((1, 1), np.uint8), np.zeros(1))
    _count_between_markers(np.zeros((1, 1)), 0, 1, np.zeros((3, 1, 1), np.uint64), np.zeros(1))


def _add_block(A: Floats, calls: Array, m: Floats) -> None:
    bits = np.zeros((2, (len(m) + 63) // 64, len(A)), np.uint64)
    offset = np.zeros(len(A))
    _pack(calls, m, bits, offset)
    homozygous, high = by_individual = aligned_zeros((2, len(A), bits.shape[1]), np.uint64)
    by_individual[:] = bits.swapaxes(1, 2)
    missing = high & ~homozygous
    means = m.astype(A.dtype)

    def add(rows: slice) -> None:
        _add_counts(A, rows.start, rows.stop, homozygous, high, offset)
        _add_missing(A[rows], missing[rows], calls, means)

    list(side_by_side(add, slices(len(A), ROWS_AT_ONCE)))


@compiled
def _pack(calls: Array, m: Floats, bits: Array, offset: Floats) -> None:
    """Sets a bit of bits[0] for a homozygous call, and of bits[1] for a 2 or a missing one. `offset` is Cm - m'm/2."""
    for j in range(len(m)):
        row = calls[j]
        mean = m[j]
        homozygous = bits[0, j // 64]
        high = bits[1, j // 64]
        place = uint64(j % 64)
        for i in range(len(row)):
            homozygous[i] |= uint64((row[i] == 0) | (row[i] == 2)) << place
            high[i] |= uint64(row[i] >= 2) << place
            offset[i] += mean * ((row[i] == 2) - (row[i] == 0) - mean / 2)


@compiled
def _add_counts(A: Floats, first: int, stop: int, homozygous: Array, high: Array, offset: Floats) -> None:
    """Adds DD' below the diagonal and half of it on the diagonal, which comes to the same in A + A'.

    Two rows are counted at a time, which saves a quarter of the loads.
    """
    for k in range(stop):
        for i in range(max(first, k), stop, 2):
            j = min(i + 1, stop - 1)
            with_i = with_j = 0
            for w in range(high.shape[1]):
                with_i += _product(homozygous[i, w] & homozygous[k, w], high[i, w] ^ high[k, w])
                with_j += _product(homozygous[j, w] & homozygous[k, w], high[j, w] ^ high[k, w])
            A[i, k] += (with_i - offset[i] - offset[k]) * (0.5 if i == k else 1)
            if j > i:
                A[j, k] += with_j - offset[j] - offset[k]


@compiled
def _count_between_markers(total: Floats, first: int, stop: int, bits: Array, m: Floats) -> None:
    """Fills some rows of the lower triangle of W'W."""
    homozygous, low, called = bits[0], bits[1], bits[2]
    for k in range(stop):
        for j in range(max(first, k), stop):
            CC = CE = EC = EE = 0
            for w in range(bits.shape[2]):
                CC += _product(homozygous[j, w] & homozygous[k, w], low[j, w] ^ low[k, w])
                CE += _product(homozygous[j, w] & called[k, w], low[j, w])
                EC += _product(called[j, w] & homozygous[k, w], low[k, w])
                EE += count_ones(called[j, w] & called[k, w])
            total[j, k] = CC - m[k] * CE - m[j] * EC + m[j] * m[k] * EE


@fused
def _product(both_homozygous: int, unlike: int) -> int:
    """The sum over a word of the products of two codes."""
    return int(count_ones(both_homozygous) - 2 * count_ones(both_homozygous & unlike))


@compiled
def _add_missing(rows: Floats, missing: Array, calls: Array, m: Floats) -> None:
    """Adds S(D + S/2)' to some rows of A, summed apart so that a large A does not round its small terms away."""
    number = rows.dtype.type
    one = uint64(1)
    for i in range(len(rows)):
        total = np.zeros(rows.shape[1], rows.dtype)
        for w in range(missing.shape[1]):
            word = missing[i, w]
            while word:
                j = 64 * w + count_ones(~word & (word - one))
                row = calls[j]
                s = m[j]
                mean = number(m[j] + 1)
                half = number(-m[j] / 2)
                for k in range(len(row)):
                    total[k] += s * (row[k] - mean if row[k] < MISSING else half)
                word &= word - one
        for k in range(len(total)):
            rows[i, k] += total[k]
