"""One pass over a block of calls, which gives every per-marker and per-individual count."""

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Array
from kinfold.core.base.compiled import compiled


class Tally:
    """Sums over blocks of markers on the same n individuals. A heterozygote rounds to neither homozygote."""

    def __init__(self, n: int, ploidy: int) -> None:
        self.ploidy = ploidy
        self.by_individual = np.zeros((3, n))
        self.by_marker = [np.zeros((0, 5))]

    def add(self, calls: Array) -> None:
        """`calls` is (markers, n)."""
        by_marker = np.zeros((len(calls), 5))
        by_individual = np.zeros(self.by_individual.shape, np.float32)
        _add(calls, np.float32(self.ploidy), by_marker, by_individual)
        self.by_marker.append(by_marker)
        self.by_individual += by_individual

    def markers(self) -> pl.DataFrame:
        """`called`, `heterozygous`, `mean` and `variance` of each marker."""
        called, heterozygous, origin, total, squares = np.concatenate(self.by_marker).T
        divisor = np.maximum(called, 1)
        spread = np.maximum(squares - total**2 / divisor, 0)
        return pl.DataFrame(
            {
                "called": called.astype(np.int64),
                "heterozygous": heterozygous.astype(np.int64),
                "mean": (origin * called + total) / divisor,
                "variance": spread / self.by_individual.shape[1],
            }
        )

    def individuals(self) -> pl.DataFrame:
        """`called`, `heterozygous` and the `total` dosage of each individual."""
        return pl.DataFrame(self.by_individual, ["called", "heterozygous", "total"], orient="col")


@compiled
def _add(calls: Array, ploidy: np.float32, by_marker: Array, by_individual: Array) -> None:
    """Both codes of a missing call, 255 and NaN, fail `x <= ploidy`.

    Sums are taken about a marker's first call, so that they are exactly 0 where it does not vary.
    """
    zero = np.float32(0)
    half = np.float32(0.5)
    one = np.float32(1)
    calls_of = by_individual[0]
    heterozygous_of = by_individual[1]
    total_of = by_individual[2]
    for j in range(len(calls)):
        row = calls[j]
        origin = zero
        for call in row:
            if call <= ploidy:
                origin = np.float32(call)
                break
        called, heterozygous, total, squares = zero, zero, 0.0, 0.0
        for i in range(len(row)):
            x = np.float32(row[i])
            known = one if x <= ploidy else zero
            mixed = one if (x > half) & (x < ploidy - half) else zero
            deviation = np.float64(x - origin if x <= ploidy else zero)
            called += known
            heterozygous += mixed
            total += deviation
            squares += deviation * deviation
            calls_of[i] += known
            heterozygous_of[i] += mixed
            total_of[i] += x if x <= ploidy else zero
        by_marker[j, :3] = called, heterozygous, origin
        by_marker[j, 3:] = total, squares
