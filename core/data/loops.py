"""The compiled loops over calls."""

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


def warm_up() -> None:
    """Load or compile the loops that most jobs use, so that the first job does not wait for them."""
    calls = np.zeros((1, 1), np.uint8)
    index = np.zeros(1, np.int64)
    calls.flags.writeable = False
    tally(calls, index, index)
    for dtype in (np.float32, np.float64):
        centre(calls, index, index, np.zeros(1, dtype), np.ones(1, dtype), np.empty((1, 1), dtype))
