"""The markers that an analysis uses, and their dosages in blocks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import DTypeLike

from kinfold.core.base.arrays import Array, Bools, Floats, Ints
from kinfold.core.base.errors import InputError, quoted, unknown_name
from kinfold.core.base.exclusions import excluded, gather
from kinfold.core.base.linear import slices
from kinfold.core.base.threads import side_by_side
from kinfold.core.data import loops
from kinfold.core.data.genotypes import Genotypes
from kinfold.core.data.patches import Patch

BLOCK_BYTES = 2**25
"""Large enough for BLAS to reach its full speed, and a small part of any job's memory."""
SHARED_ABOVE = 2**28
"""Bytes. So many dosages at once are worth filling in on all the cores."""


@dataclass(frozen=True)
class Sample:
    """Among some individuals: each marker's count of calls, its allele frequency in those, and whether it varies.

    `variance` is that of the dosages as a model reads them, with the marker's mean for a missing call.
    """

    called: Ints
    frequency: Floats
    varies: Bools
    variance: Floats


@dataclass(frozen=True)
class Markers:
    """`used` are the rows of `genotypes` that passed the filters, which are ascending, or any that were picked.

    `patches` hold imputed dosages. Everything here reads them, but for `calls`, `tally` and `Sample.called`.
    """

    genotypes: Genotypes
    used: Ints
    min_maf: float = 0.0
    patches: tuple[Patch, ...] = ()

    def __len__(self) -> int:
        return len(self.used)

    @cached_property
    def table(self) -> pl.DataFrame:
        return self.genotypes.markers[self.used]

    @cached_property
    def means(self) -> Floats:
        return self.genotypes.markers["mean"].to_numpy()[self.used]

    def subset(self, which: Bools | Ints | slice) -> "Markers":
        return replace(self, used=self.used[which])

    def named(self, names: list[str]) -> "Markers":
        """These markers in this order, whether or not they passed the filters."""
        row = {name: j for j, name in enumerate(self.genotypes.markers["marker"].to_list())} if names else {}
        for name in names:
            if name not in row:
                raise unknown_name("marker", name, row)
        return replace(self, used=np.array([row[name] for name in names], np.int64))

    def calls(self, individuals: Ints) -> Array:
        """(markers, individuals), as stored. A row at a time, since the others genotyped may be many times as many."""
        calls = np.asarray(self.genotypes.calls)
        if np.array_equal(individuals, np.arange(calls.shape[1])):
            return calls[self.used]
        rows = [calls[j].take(individuals) for j in self.used]
        return np.array(rows, calls.dtype).reshape(len(self), len(individuals))

    def centred(
        self,
        individuals: Ints,
        dtype: DTypeLike = np.float64,
        scales: Floats | None = None,
        means: Floats | None = None,
    ) -> Floats:
        """W' (markers, individuals): dosage less the marker's mean, so 0 for a missing call, times `scales`."""
        out = np.empty((len(self), len(individuals)), dtype)
        scales = np.ones(len(self), dtype) if scales is None else scales.astype(dtype)
        means = (self.means if means is None else means).astype(dtype)
        calls, rows, columns = self._loop_arguments(individuals)

        def fill(part: slice) -> None:
            loops.centre(calls, rows[part], columns, means[part], scales[part], out[part])

        if out.nbytes > SHARED_ABOVE:
            list(side_by_side(fill, self.blocks(len(individuals), dtype)))
        else:
            fill(slice(None))
        for patch in self.patches:
            loops.overlay(patch.dosages, *patch.places(self.used, individuals), means, scales, out)
        return out

    def blocks(self, individuals: int, dtype: DTypeLike, light: bool = False, least: int = 1) -> Iterator[slice]:
        """Runs of at `least` so many. For `light` work, which does little with each dosage, they fit the CPU cache."""
        size = BLOCK_BYTES // 8 if light else BLOCK_BYTES
        return slices(len(self), max(size // (max(individuals, 1) * np.dtype(dtype).itemsize), least))

    def tally(self, individuals: Ints) -> Floats:
        """For each marker, over these individuals' stored calls: their count, Σx and Σx²."""
        return loops.tally(*self._loop_arguments(individuals))

    def among(self, individuals: Ints) -> Sample:
        table, genotypes = self.table, self.genotypes
        if len(individuals) == len(genotypes.ids):
            variance = table["variance"].to_numpy()
            return Sample(table["called"].to_numpy(), self.means / genotypes.ploidy, variance > 0, variance)
        sums = self.tally(individuals)
        count, total, squares = sum((patch.tally(self.used, individuals) for patch in self.patches), sums)
        mean = total / np.maximum(count, 1)
        varies = squares - mean * total > 1e-12 * squares
        missing = len(individuals) - count
        filled_mean = (total + missing * self.means) / len(individuals)
        variance = (squares + missing * self.means**2) / len(individuals) - filled_mean**2
        return Sample(sums[0].astype(np.int64), mean / genotypes.ploidy, varies, np.maximum(variance, 0))

    def testable(self, sample: Sample, trait: str | None = None) -> tuple[Bools, pl.DataFrame]:
        """The markers that a scan of this sample can test, and the others with their reasons."""
        rare = too_rare(sample.frequency, self.min_maf)
        failures = {
            "does not vary among the analysed individuals": ~sample.varies,
            f"minor allele frequency below {self.min_maf:g} among the analysed individuals": rare,
        }
        return sift(self.table["marker"], failures, trait)

    def _loop_arguments(self, individuals: Ints) -> tuple[Array, Ints, Ints]:
        """Always arrays of the same kinds, since numba compiles a kernel anew for each."""
        calls = np.asarray(self.genotypes.calls).view()
        calls.flags.writeable = False
        return calls, np.array(self.used, np.int64), np.array(individuals, np.int64)


def too_rare(frequency: Floats, min_maf: float) -> Bools:
    # The margin keeps a marker that lies exactly on the limit, whichever of its alleles is counted.
    return np.minimum(frequency, 1 - frequency) < min_maf - 1e-12


def filter_markers(
    genotypes: Genotypes, min_maf: float, max_missing: float, missing: Floats | None = None
) -> tuple[Markers, pl.DataFrame]:
    """The markers that vary and pass both limits, and the others with their reasons.

    `missing` is each one's share of missing calls, by default among all genotyped individuals.
    """
    table = genotypes.markers
    if missing is None:
        missing = 1 - table["called"].to_numpy() / len(genotypes.ids)
    failures = {
        "does not vary": table["variance"].to_numpy() == 0,
        f"more than {max_missing:g} of its calls are missing": missing > max_missing + 1e-12,
        f"minor allele frequency below {min_maf:g}": too_rare(table["mean"].to_numpy() / genotypes.ploidy, min_maf),
    }
    used, left_out = sift(table["marker"], failures)
    if not used.any():
        raise InputError(
            "no_markers",
            f"None of the {len(table):,} markers can be used: {quoted(left_out['reason'].unique().sort())}. "
            "Check the genotypes and their ploidy, or relax `markers`.",
        )
    return Markers(genotypes, np.flatnonzero(used), min_maf), left_out


def sift(names: pl.Series, failures: dict[str, Bools], trait: str | None = None) -> tuple[Bools, pl.DataFrame]:
    """The markers that fail in no way, and each of the others with the first reason that applies to it."""
    used = np.ones(len(names), bool)
    parts = []
    for reason, failed in failures.items():
        parts.append(excluded("marker", names.filter(used & failed), reason, trait))
        used &= ~failed
    return used, gather(parts)
