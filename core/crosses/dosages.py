"""The genotypes of the candidates, as the fit reads them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.linear import precision, slices
from kinfold.core.base.workspace import Progress
from kinfold.core.data.genotypes import as_floats
from kinfold.core.data.markers import Markers
from kinfold.core.kernels.genomic import Scaling, marker_scales

CELLS_AT_ONCE = 2**23


@dataclass(frozen=True)
class Dosages:
    """Individual i is `position[i]` in `sources[source[i]]`, and has no genotypes if its source is -1.

    The first source is the fit's own genotypes, and any other has the same rows.
    """

    sources: Sequence[Markers]
    source: Ints
    position: Ints

    def __len__(self) -> int:
        return len(self.source)

    @property
    def fitted(self) -> Markers:
        return self.sources[0]

    @property
    def ploidy(self) -> int:
        return self.fitted.genotypes.ploidy

    @property
    def genotyped(self) -> Bools:
        return self.source >= 0

    def of(self, individuals: Ints) -> "Dosages":
        return replace(self, source=self.source[individuals], position=self.position[individuals])

    def with_fitted(self, individuals: Ints) -> "Dosages":
        """And after them some of the fit's own."""
        source = np.append(self.source, np.zeros_like(individuals))
        return replace(self, source=source, position=np.append(self.position, individuals))

    def blocks(self, markers: int) -> Iterator[slice]:
        return slices(markers, CELLS_AT_ONCE // max(len(self), 1))

    def centred(self, rows: Ints, dtype: DTypeLike = np.float32) -> Floats:
        """W' (markers, individuals), with 0 for those without genotypes."""
        Wt = np.zeros((len(rows), len(self)), dtype)
        for markers, own in self._parts(rows):
            Wt[:, own] = markers.centred(self.position[own], dtype)
        return Wt

    def unlike_pairs(self, rows: Ints) -> Floats:
        """x(φ - x) (markers, individuals): the pairs of unlike alleles at a locus.

        A dosage that stands for a missing call may be a half only because it is in doubt, as in a pure line. So it
        counts as heterozygous as far as the individual's calls are.
        """
        pairs, called = self._at_face_value(rows)
        x = self._uncentred(rows).clip(0, self.ploidy)
        by_chance = x * (self.ploidy - x) * (1 - 1 / self.ploidy)
        return np.where(called, pairs, by_chance * self.heterozygosity)

    def relationships(self, scaling: Scaling, progress: Progress) -> Floats:
        """K, with the fit's markers and allele frequencies."""
        used = self.fitted.used
        dtype = precision(len(self) ** 2 * len(used))
        scales = marker_scales(self.fitted, scaling).astype(dtype)
        K = np.zeros((len(self), len(self)))
        for block in self.blocks(len(used)):
            progress(block.start / len(used), "relating the candidates")
            Ft = self.centred(used[block], dtype) * scales[block, None]
            K += Ft.T @ Ft
        return K

    @cached_property
    def heterozygosity(self) -> Floats:
        """For each individual: the unlike pairs in its calls, over those that random mating would give there."""
        used = self.fitted.used
        p = (self.fitted.means / self.ploidy).astype(np.float32)
        by_chance = self.ploidy * (self.ploidy - 1) * p * (1 - p)
        seen, expected = np.zeros((2, len(self)), np.float32)
        for block in self.blocks(len(used)):
            pairs, called = self._at_face_value(used[block])
            seen += np.sum(pairs, axis=0, where=called)
            expected += by_chance[block] @ called
        return np.minimum(seen / np.maximum(expected, 1e-9), 1)

    def _at_face_value(self, rows: Ints) -> tuple[Floats, Bools]:
        """x(φ - x), with a fraction taken as a chance of the whole dosages on either side; and which were called."""
        x = self._uncentred(rows).round(5).clip(0, self.ploidy)
        fraction = x - np.floor(x)
        pairs = x * (self.ploidy - x) - fraction * (1 - fraction)
        called = np.zeros(x.shape, bool)
        for markers, own in self._parts(rows):
            called[:, own] = ~np.isnan(as_floats(markers.calls(self.position[own])))
        return np.maximum(pairs, 0), called

    def _uncentred(self, rows: Ints) -> Floats:
        means = replace(self.fitted, used=rows).means.astype(np.float32)
        return np.asarray(self.centred(rows) + means[:, None])

    def _parts(self, rows: Ints) -> Iterator[tuple[Markers, Ints | slice]]:
        for number, markers in enumerate(self.sources):
            if len(own := np.flatnonzero(self.source == number)):
                yield replace(markers, used=rows), slice(None) if len(own) == len(self) else own
