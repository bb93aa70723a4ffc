"""The training individuals' dosages, as the sampler reads them: a byte or half a byte each."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from kinfold.core.base.arrays import LINE, Array, Floats, Ints, aligned_zeros
from kinfold.core.base.linear import slices
from kinfold.core.base.threads import side_by_side
from kinfold.core.base.workspace import Progress
from kinfold.core.data.markers import Markers
from kinfold.core.methods.bayes import loops
from kinfold.core.methods.bayes.loops import BLOCK

CELLS_AT_ONCE = 2**20
MOST_WHOLE_BYTES = 2**23
"""Past so many dosages a sweep waits for memory, and half a byte for each makes it quicker."""


@dataclass(frozen=True)
class Packed:
    """Marker j is row `order[j]` of the study's markers, and a copy of its counted allele adds `steps[j]` to its code.

    Whole dosages are exact, and any other is within half a step. `centres` are the codes' means over the individuals,
    and `offsets` is how far their mean dosage lies above the study's. Rows are filled up to whole lines of the cache,
    with individuals who weigh 0.
    """

    words: Array
    bits: int
    individuals: int
    order: Ints
    steps: Floats
    centres: Floats
    offsets: Floats

    def __len__(self) -> int:
        return len(self.order)

    @property
    def codes(self) -> tuple[Array, int, Floats]:
        """As the loops take them."""
        return self.words, self.bits, self.centres

    def padded(self, values: Floats | float) -> Floats:
        """A value for each individual, as a row in single precision."""
        row = aligned_zeros((self.words.shape[1],), np.float32)
        row[: self.individuals] = values
        return row

    def cross_products(self, weights: Floats) -> Floats:
        """As `loops.cross_products` has them, for `padded` weights."""
        out = np.zeros((len(self.centres), BLOCK + 1), np.float32)
        loops.cross_products(*self.codes, weights, out)
        return out

    def variances(self) -> Floats:
        """Of each marker's codes."""
        j = np.arange(len(self))
        return np.asarray(self.cross_products(self.padded(1))[j, j % BLOCK], np.float64) / self.individuals

    def times(self, effects: Floats) -> Floats:
        """The genetic values (individuals,), which have a mean of 0."""
        values = self.padded(0)
        loops.times(*self.codes, effects, values)
        return values[: self.individuals].astype(np.float64)


def canonical_order(markers: Markers) -> Ints:
    """By the map and then by name, so that the order of a file changes no draw."""
    return markers.table.select(pl.arg_sort_by("chromosome", "position", "marker")).to_series().to_numpy()


def bits_for(markers: Markers, individuals: int) -> int:
    """Half a byte serves where only the mean that stands for a missing call is rounded, by at most 1 / 14."""
    are_calls = markers.genotypes.calls.dtype == np.uint8 and not markers.patches and markers.genotypes.ploidy <= 2
    return 4 if are_calls and individuals * len(markers) > MOST_WHOLE_BYTES else 8


def packed(markers: Markers, order: Ints, individuals: Ints, progress: Progress) -> Packed:
    ploidy = markers.genotypes.ploidy
    bits = bits_for(markers, len(individuals))
    steps = (2**bits - 2) // ploidy
    in_a_word = 32 // bits
    words = aligned_zeros((-(-len(order) // in_a_word), -(-len(individuals) // LINE) * LINE), np.uint32)
    centres = np.zeros(-(-len(order) // BLOCK) * BLOCK, np.float32)
    signs = np.zeros(len(order))

    def pack(block: slice) -> float:
        own = markers.subset(order[block])
        W = own.centred(individuals, np.float32)
        loops.pack(W, own.means, ploidy, steps, bits, words[block.start // in_a_word :], centres[block], signs[block])
        return float(block.stop / len(order))

    for fraction in side_by_side(pack, slices(len(order), in_a_word * (1 + CELLS_AT_ONCE // words[0].nbytes))):
        progress(fraction, "reading the markers")
    means = centres[: len(order)].astype(np.float64) / steps
    offsets = np.where(signs > 0, means, ploidy - means) - markers.means[order]
    return Packed(words, bits, len(individuals), order, steps * signs, centres, offsets)
