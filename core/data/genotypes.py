"""Genotypes: dosages of the counted allele, one marker after another."""

from dataclasses import dataclass

import polars as pl

from kinfold.core.arrays import Array

MISSING = 255
"""The code of a missing call in a byte array. In an array of fractional dosages it is NaN."""

MARKER_SCHEMA = pl.Schema(
    {
        "marker": pl.String,
        "chromosome": pl.String,
        "position": pl.Float64,
        "effect_allele": pl.String,
        "other_allele": pl.String,
        "called": pl.Int64,
        "mean": pl.Float64,
        "variance": pl.Float64,
    }
)


@dataclass(frozen=True)
class Genotypes:
    """p markers on n individuals. Ids are unique, and so are marker names.

    `calls` is (p, n) and C-ordered, usually a mapped file: uint8 for whole dosages, float32 for fractions.
    `markers` has a row for each row of `calls`. Map and allele columns are null where the files did not give them.
    `mean` is the mean dosage over the `called` individuals, or 0 if there are none. `variance` is Σ(x - mean)² / n
    over those calls, and exactly 0 for a marker that does not vary.
    `fingerprint` is a checksum of the ids, markers, ploidy and calls, and keys whatever is cached about them.
    """

    ids: list[str]
    markers: pl.DataFrame
    calls: Array
    ploidy: int
    fingerprint: str
