"""The compiled loops over calls and pedigrees."""

import heapq

import numpy as np

from kinfold.core.base.arrays import Array, Floats, Ints
from kinfold.core.base.compiled import compiled
from kinfold.core.data.genotypes import MISSING


@compiled
def centre(calls: Array, markers: Ints, individuals: Ints, means: Floats, scales: Floats, out: Floats) -> None:
    """out[j, i] = (calls[markers[j], individuals[i]] - means[j]) scales[j], or 0 for a missing call."""
    everyone = len(individuals) == calls.shape[1] and (individuals == np.arange(len(individuals))).all()
    gathered = np.empty(len(individuals), calls.dtype)
    for j in range(len(markers)):
        row = calls[markers[j]]
        mean = means[j]
        scale = scales[j]
        target = out[j]
        if not everyone:
            for i in range(len(individuals)):
                gathered[i] = row[individuals[i]]
        for i in range(len(individuals)):
            call = row[i] if everyone else gathered[i]
            # NaN, the missing fraction, fails this comparison too.
            target[i] = (call - mean) * scale if call < MISSING else 0


@compiled
def overlay(dosages: Floats, rows: Ints, columns: Ints, means: Floats, scales: Floats, out: Floats) -> None:
    """out[j, i] = (dosages[rows[j], columns[i]] - means[j]) scales[j], unless either is -1 or the dosage is NaN."""
    covered = np.flatnonzero(columns >= 0)
    for j in np.flatnonzero(rows >= 0):
        row = dosages[rows[j]]
        mean = means[j]
        scale = scales[j]
        target = out[j]
        for i in covered:
            if row[columns[i]] < MISSING:
                target[i] = (row[columns[i]] - mean) * scale


@compiled
def tally(calls: Array, markers: Ints, individuals: Ints) -> Floats:
    """For each marker, over the individuals with a call: their count, Σx and Σx². Shape (3, markers)."""
    chosen = np.zeros(calls.shape[1], np.bool_)
    chosen[individuals] = True
    out = np.empty((3, len(markers)))
    for j in range(len(markers)):
        row = calls[markers[j]]
        count, total, squares = 0, 0.0, 0.0
        for i in range(len(row)):
            counted = chosen[i] & (row[i] < MISSING)
            call = np.float64(row[i]) if counted else 0.0
            count += counted
            total += call
            squares += call * call
        out[0, j], out[1, j], out[2, j] = count, total, squares
    return out


@compiled
def mendelian_variances(parents: Ints) -> tuple[Floats, Floats]:
    """D and diag(A) in A = TDT', by tracing each individual's ancestors from the youngest (Meuwissen and Luo 1992)."""
    n = len(parents)
    D = np.ones(n)
    diagonal = np.ones(n)
    share = np.zeros(n)
    for i in range(n):
        for parent in parents[i]:
            if parent >= 0:
                D[i] -= diagonal[parent] / 4
        if parents[i].min() < 0:
            continue
        diagonal[i], share[i], ancestors = 0.0, 1.0, [-i]
        while ancestors:
            j = -heapq.heappop(ancestors)
            for parent in parents[j]:
                if parent >= 0:
                    if share[parent] == 0:
                        heapq.heappush(ancestors, -parent)
                    share[parent] += share[j] / 2
            diagonal[i] += share[j] ** 2 * D[j]
            share[j] = 0
    return D, diagonal


@compiled
def pedigree_times(parents: Ints, D: Floats, x: Floats) -> None:
    """Replace x (n, k) by TDT'x: one pass up the pedigree and one down (Colleau 2002)."""
    for i in range(len(x) - 1, -1, -1):
        for parent in parents[i]:
            if parent >= 0:
                for k in range(x.shape[1]):
                    x[parent, k] += x[i, k] / 2
    for i in range(len(x)):
        x[i] *= D[i]
        for parent in parents[i]:
            if parent >= 0:
                for k in range(x.shape[1]):
                    x[i, k] += x[parent, k] / 2


def warm_up() -> None:
    """Load or compile the loops that most jobs use, so that the first job does not wait for them."""
    calls = np.zeros((1, 1), np.uint8)
    index = np.zeros(1, np.int64)
    calls.flags.writeable = False
    tally(calls, index, index)
    for dtype in (np.float32, np.float64):
        centre(calls, index, index, np.zeros(1, dtype), np.ones(1, dtype), np.empty((1, 1), dtype))
