"""The residuals of a null model: whether they are near normal, and each marker's p-value by the test that suits them.

A marker's score x'Py is a sum over individuals, so it is their residuals that count, however many records each has.
With P for Z'PZ and σ² = y'Py / (N - rank X), an individual's studentised residual, a marker's standardised score, and
the correlation of the two are

    uᵢ = (Py)ᵢ / σ√Pᵢᵢ,   z = x'Py / σ√(x'Px),   cᵢ = (Px)ᵢ / √(Pᵢᵢ x'Px)

An extreme record moves z by cᵢ times as much as it moves uᵢ, which is how the saddlepoint test weighs the residuals.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Floats, Ints, fieldwise
from kinfold.core.base.linear import slices
from kinfold.core.data.markers import Markers
from kinfold.core.scan.saddlepoint import Cumulants, Sums, sums_of, two_sided
from kinfold.core.scan.scanner import Scanner, Tests, scan

Test = Literal["t", "saddlepoint"]
TestChoice = Literal["auto", "t", "saddlepoint"]

TEST_NAME = pl.when("saddlepoint").then(pl.lit("saddlepoint")).otherwise(pl.lit("t"))
"""For a table of `MarkerTests`."""
MOST_SKEWNESS = 0.7
MOST_KURTOSIS = 2.0
RETESTED_BELOW = 0.05
"""The saddlepoint test replaces the t test's p-values below this. It costs two further products for each marker."""
DECISIVE_BELOW = 1e-12
"""A marker with such a saddlepoint p-value, which leaves near-normal residuals, is a major gene: its t test holds."""
MARKERS_AT_ONCE = 4096


@dataclass(frozen=True)
class Shape:
    """Of the residuals u, with the `test` that suits it and the user's `choice`.

    `step` is the least that an individual's mean record can change: 1 for one 0/1 record, all but 0 for a measurement.
    """

    skewness: float
    excess_kurtosis: float
    step: float
    test: Test
    choice: TestChoice


@dataclass(frozen=True)
class MarkerTests:
    """One null model's tests. Each is (markers,), and `row` is the marker's in the genotypes."""

    row: Ints
    effect: Floats
    se: Floats
    r_squared: Floats
    residual_variance: Floats
    neg_log10_p: Floats
    saddlepoint: Bools

    def subset(self, which: Bools | Ints) -> "MarkerTests":
        return fieldwise(lambda values: values[which], self)


@dataclass(frozen=True)
class _Residuals:
    """u and diag(P), for the individuals who are `free`: those whose records the fixed effects do not use up."""

    scanner: Scanner
    free: Bools
    u: Floats
    diagonal: Floats
    sigma: float

    def blocks(self, markers: Markers) -> Iterator[slice]:
        """Small ones, since several arrays of a block's size are held at once."""
        return markers.blocks(len(self.free), np.float64, light=True)

    def weights(self, markers: Markers) -> tuple[Floats, Floats]:
        """c (markers, free individuals), and √(x'Px)."""
        x = self.scanner.dosages(markers)
        Px = self.scanner.times(x)[0]
        lengths = np.sqrt(np.einsum("ij,ij->i", x, Px))
        return Px.compress(self.free, axis=1) / np.outer(lengths, np.sqrt(self.diagonal)), lengths


def near_normal(skewness: float | Floats, excess_kurtosis: float | Floats) -> Bools:
    """True too where they are NaN."""
    return np.asarray(~((np.abs(skewness) >= MOST_SKEWNESS) | (excess_kurtosis >= MOST_KURTOSIS)))


def shape_of(scanner: Scanner, y: Floats, choice: TestChoice = "auto") -> Shape:
    """For one null model, of the records y (N,)."""
    residuals = _residuals(scanner)
    step = float(np.diff(np.unique(y)).min()) * min(len(residuals.u) / len(y), 1)
    return _shape(residuals, step, choice)


def shape_given(scanner: Scanner, before: Shape) -> Shape:
    """For a model with more markers in it. A major gene can hide a skew, which shows once it is fitted."""
    return before if before.test == "saddlepoint" else _shape(_residuals(scanner), before.step, before.choice)


def _shape(residuals: _Residuals, step: float, choice: TestChoice) -> Shape:
    skewness, kurtosis = _skewness_and_kurtosis(residuals.u)
    takes_t = choice == "t" or np.isnan(skewness) or (choice == "auto" and near_normal(skewness, kurtosis))
    return Shape(float(skewness), float(kurtosis), step, "t" if takes_t else "saddlepoint", choice)


def marker_tests(
    scanner: Scanner, shape: Shape, markers: Markers, tests: Tests, per_marker: bool = False
) -> MarkerTests:
    """`tests` are those of `scanner` alone, or have variances `per_marker`, which the saddlepoint test cannot use."""
    effect, se = tests.effect[0], tests.se[0]
    strength = tests.strength(scanner.df[0])
    saddlepoint = (strength > -np.log10(RETESTED_BELOW)) & (shape.test == "saddlepoint")
    if len(candidates := np.flatnonzero(saddlepoint)):
        residuals = _residuals(scanner)
        cumulants = Cumulants.of(residuals.u)
        for part in slices(len(candidates), MARKERS_AT_ONCE):
            again = candidates[part]
            some = markers.subset(again)
            r_squared = scan(scanner, some).r_squared[0] if per_marker else tests.r_squared[0, again]
            z = np.sign(effect[again]) * np.sqrt((scanner.df[0] + 1) * np.nan_to_num(r_squared))
            retested = _saddlepoint_tests(residuals, cumulants, shape.step, some, z)
            major_gene = retested > -np.log10(DECISIVE_BELOW)
            major_gene[major_gene] = _leave_near_normal(residuals, some.subset(major_gene), z[major_gene])
            strength[again] = np.where(major_gene, strength[again], retested)
            saddlepoint[again] = ~major_gene
    return MarkerTests(markers.used, effect, se, tests.r_squared[0], tests.residual_variance[0], strength, saddlepoint)


def _saddlepoint_tests(residuals: _Residuals, cumulants: Cumulants, step: float, markers: Markers, z: Floats) -> Floats:
    """-log₁₀ p. The continuity correction is half of what one `step` adds to the score for one copy of an allele."""
    sums = []
    lengths = np.empty(len(markers))
    for block in residuals.blocks(markers):
        c, lengths[block] = residuals.weights(markers.subset(block))
        sums.append(sums_of(c, cumulants.variance))
    correction = step * residuals.diagonal.mean() / (2 * residuals.sigma * lengths)
    return two_sided(np.maximum(np.abs(z) - correction, 0), Sums.joined(sums), cumulants)


def _leave_near_normal(residuals: _Residuals, markers: Markers, z: Floats) -> Bools:
    """Whether the residuals are near normal once each marker is fitted, which takes zc from them."""
    normal = np.empty(len(markers), bool)
    for block in residuals.blocks(markers):
        c, _ = residuals.weights(markers.subset(block))
        normal[block] = near_normal(*_skewness_and_kurtosis(residuals.u - z[block, None] * c))
    return normal


def _residuals(scanner: Scanner) -> _Residuals:
    whole, diagonal = scanner.diagonals
    # In a single step, the records may tell nothing of an individual, whose diagonal is then all rounding.
    free = diagonal > np.maximum(scanner.least_share * whole, 1e-9 * whole.max())
    sigma = float(np.sqrt(scanner.total[0] / (scanner.df[0] + 1)))
    u = scanner.response[0, free] / np.sqrt(diagonal[free]) / sigma
    return _Residuals(scanner, free, u, diagonal[free], sigma)


def _skewness_and_kurtosis(u: Floats) -> tuple[Floats, Floats]:
    """Along the last axis. Studentised residuals that hardly vary are rounding error, and have NaN."""
    if not u.shape[-1]:
        return np.full(u.shape[:-1], np.nan), np.full(u.shape[:-1], np.nan)
    spread = u.std(axis=-1, keepdims=True)
    standard = (u - u.mean(axis=-1, keepdims=True)) / np.where(spread > 0.01, spread, np.nan)
    square = standard**2
    return np.mean(square * standard, axis=-1), np.mean(square**2, axis=-1) - 3
