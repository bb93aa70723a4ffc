"""Imputed dosages. They lie over the stored calls, which stay as they were read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.linear import slices
from kinfold.core.data import loops
from kinfold.core.data.genotypes import Genotypes

BYTES_PER_CELL = 6
"""A dosage in single precision, and its variance in half."""


@dataclass(frozen=True)
class Patch:
    """Some `rows` of the genotypes for some `individuals`, both ascending.

    `dosages` (rows, individuals) is what each call is expected to be, and NaN where the stored one stands.
    `variances` is how far the true dosage may lie from it, as a mean square, and 0 where the stored call stands.
    """

    rows: Ints
    individuals: Ints
    dosages: Floats
    variances: Floats

    def places(self, rows: Ints, individuals: Ints) -> tuple[Ints, Ints]:
        """The positions of these in the patch, or -1."""
        return _positions(rows, self.rows), _positions(individuals, self.individuals)

    def of(self, individuals: Ints) -> "Patch":
        kept = np.isin(self.individuals, individuals)
        dosages, variances = (cells.compress(kept, axis=1) for cells in (self.dosages, self.variances))
        return Patch(self.rows, self.individuals[kept], dosages, variances)

    def tally(self, rows: Ints, individuals: Ints) -> Floats:
        """For each of `rows`, over the imputed dosages of these individuals: their count, Σx and Σx²."""
        row, column = self.places(rows, individuals)
        sums = np.zeros((3, len(rows)))
        sums[:, row >= 0] = loops.tally(self.dosages, row[row >= 0], column[column >= 0])
        return sums

    def error_variance(self, weights: Floats, individuals: Ints) -> Floats:
        """Σj wj Var(ej) (k, individuals), for `weights` (k, markers) with a column for every row of the genotypes."""
        total = np.zeros((len(weights), len(self.individuals) + 1))
        for part in slices(len(self.rows), 2**21 // len(self.individuals)):
            total[:, :-1] += weights[:, self.rows[part]] @ self.variances[part].astype(np.float64)
        return total[:, _positions(individuals, self.individuals)]


@dataclass(frozen=True)
class Imputed:
    """The patches of some genotypes, and with them the `mean` and `variance` of each marker."""

    patches: tuple[Patch, ...]
    mean: Floats
    variance: Floats

    def describing(self, genotypes: Genotypes) -> Genotypes:
        moments = {"mean": pl.Series(self.mean), "variance": pl.Series(self.variance)}
        return replace(genotypes, markers=genotypes.markers.with_columns(**moments))


def with_moments(genotypes: Genotypes, patches: Sequence[Patch]) -> Imputed:
    """Imputed dosages count towards a marker's mean and variance as calls do."""
    called, mean, variance = (genotypes.markers[name].to_numpy() for name in ("called", "mean", "variance"))
    n = len(genotypes.ids)
    count, total, squares = np.sum([patch.tally(np.arange(len(mean)), patch.individuals) for patch in patches], axis=0)
    shift = (total - count * mean) / np.maximum(called + count, 1)
    about_old_mean = n * variance + squares - 2 * mean * total + count * mean**2
    spread = np.maximum(about_old_mean - (called + count) * shift**2, 0)
    return Imputed(tuple(patches), mean + shift, np.where(variance > 0, spread / n, 0))


def _positions(wanted: Ints, ascending: Ints) -> Ints:
    place = np.searchsorted(ascending, wanted).clip(max=len(ascending) - 1)
    return np.where(ascending[place] == wanted, place, -1)
