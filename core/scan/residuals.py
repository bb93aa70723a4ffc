"""The residuals of a null model: whether they are near normal, and each marker's p-value by the test that suits them.

A marker's score x'Py is a sum over individuals, so it is their residuals that count, however many records each has.
With P for Z'PZ and σ² = y'Py / (N - rank X), an individual's studentised residual, a marker's standardised score, and
the correlation of the two are

    uᵢ = (Py)ᵢ / σ√Pᵢᵢ,   z = x'Py / σ√(x'Px),   cᵢ = (Px)ᵢ / √(Pᵢᵢ x'Px)

An extreme record moves z by cᵢ times as much as it moves uᵢ, which is how the saddlepoint test weighs the residuals.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from kinfold.core.arrays import Bools, Floats, Ints
from kinfold.core.linear import product
from kinfold.core.markers import Markers
from kinfold.core.scan.saddlepoint import Cumulants, sums_of, two_sided
from kinfold.core.scan.scanner import Scanner, Tests, scan
from kinfold.core.scan.significance import neg_log10_p

Test = Literal["t", "saddlepoint"]
TestChoice = Literal["auto", "t", "saddlepoint"]

MOST_SKEWNESS = 0.7
MOST_KURTOSIS = 2.0
RETESTED_BELOW = 0.05
"""The saddlepoint test replaces the t test's p-values below this. It costs two further products for each marker."""
DECISIVE_BELOW = 1e-12
"""A marker with such a saddlepoint p-value, which leaves near-normal residuals, is a major gene: its t test holds."""


@dataclass(frozen=True)
class Shape:
    """Of the residuals u, with the `test` chosen for it.

    `step` is the least that an individual's mean record can change: 1 for one 0/1 record, all but 0 for a measurement.
    """

    skewness: float
    excess_kurtosis: float
    step: float
    test: Test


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


@dataclass(frozen=True)
class _Residuals:
    """u and diag(P), for the individuals who are `free`: those whose records the fixed effects do not use up."""

    free: Bools
    u: Floats
    diagonal: Floats
    sigma: float


def near_normal(skewness: float | Floats, excess_kurtosis: float | Floats) -> Bools:
    """True too where they are NaN."""
    return np.asarray(~((np.abs(skewness) >= MOST_SKEWNESS) | (excess_kurtosis >= MOST_KURTOSIS)))


def shape_of(scanner: Scanner, y: Floats, choice: TestChoice = "auto") -> Shape:
    """For one null model, of the records y (N,)."""
    residuals = _residuals(scanner)
    skewness, kurtosis = _skewness_and_kurtosis(residuals.u)
    step = float(np.diff(np.unique(y)).min()) * min(len(residuals.u) / len(y), 1)
    takes_t = choice == "t" or np.isnan(skewness) or (choice == "auto" and near_normal(skewness, kurtosis))
    return Shape(float(skewness), float(kurtosis), step, "t" if takes_t else "saddlepoint")


def marker_tests(
    scanner: Scanner, shape: Shape, markers: Markers, tests: Tests, per_marker: bool = False
) -> MarkerTests:
    """`tests` are those of `scanner` alone, or have variances `per_marker`, which the saddlepoint test cannot use."""
    effect, se = tests.effect[0], tests.se[0]
    strength = neg_log10_p(effect / se, scanner.df[0])
    saddlepoint = (strength > -np.log10(RETESTED_BELOW)) & (shape.test == "saddlepoint")
    if len(again := np.flatnonzero(saddlepoint)):
        some = markers.subset(again)
        r_squared = scan(scanner, some).r_squared[0] if per_marker else tests.r_squared[0, again]
        z = np.sign(effect[again]) * np.sqrt((scanner.df[0] + 1) * np.nan_to_num(r_squared))
        retested, major_gene = _saddlepoint_tests(scanner, shape, some, z)
        strength[again] = np.where(major_gene, strength[again], retested)
        saddlepoint[again] = ~major_gene
    return MarkerTests(markers.used, effect, se, tests.r_squared[0], tests.residual_variance[0], strength, saddlepoint)


def _saddlepoint_tests(scanner: Scanner, shape: Shape, markers: Markers, z: Floats) -> tuple[Floats, Bools]:
    """-log₁₀ p for each marker, and whether it is a major gene."""
    residuals = _residuals(scanner)
    cumulants = Cumulants.of(residuals.u)
    # Half of what one step in one copy of an allele adds to the score: the continuity correction.
    half_step = shape.step * residuals.diagonal.mean() / residuals.sigma / 2
    strength, major_gene = np.empty(len(markers)), np.zeros(len(markers), bool)
    for block in markers.blocks(len(scanner.individuals), np.float64, light=not scanner.form.factor.size):
        x = markers.subset(block).centred(scanner.individuals)
        x -= x.mean(axis=1, keepdims=True)
        Px = _projected(scanner, x)
        length = np.sqrt(np.einsum("ij,ij->i", x, Px))
        c = Px.compress(residuals.free, axis=1) / np.sqrt(residuals.diagonal) / length[:, None]
        corrected = np.maximum(np.abs(z[block]) - half_step / length, 0)
        strength[block] = two_sided(corrected, sums_of(c, cumulants.variance), cumulants)
        decisive = strength[block] > -np.log10(DECISIVE_BELOW)
        left = residuals.u - z[block][decisive, None] * c[decisive]
        major_gene[block][decisive] = near_normal(*_skewness_and_kurtosis(left))
    return strength, major_gene


def _residuals(scanner: Scanner) -> _Residuals:
    form = scanner.form
    from_factor = np.einsum("ki,ki,k->i", form.factor, form.factor, form.weights[0].astype(form.factor.dtype))
    whole = form.diagonal[0] + from_factor
    diagonal = whole - np.square(scanner.fixed[0]).sum(axis=1)
    free = diagonal > scanner.least_share * whole
    sigma = float(np.sqrt(scanner.total[0] / (scanner.df[0] + 1)))
    return _Residuals(free, scanner.response[0, free] / np.sqrt(diagonal[free]) / sigma, diagonal[free], sigma)


def _skewness_and_kurtosis(u: Floats) -> tuple[Floats, Floats]:
    """Along the last axis. Studentised residuals that hardly vary are rounding error, and have NaN."""
    if not u.shape[-1]:
        return np.full(u.shape[:-1], np.nan), np.full(u.shape[:-1], np.nan)
    spread = u.std(axis=-1, keepdims=True)
    standard = (u - u.mean(axis=-1, keepdims=True)) / np.where(spread > 0.01, spread, np.nan)
    square = standard**2
    return np.mean(square * standard, axis=-1), np.mean(square**2, axis=-1) - 3


def _projected(scanner: Scanner, x: Floats) -> Floats:
    """Px for each row of x (b, m)."""
    form, A = scanner.form, scanner.fixed[0]
    Px = x * form.diagonal[0] - x @ A @ A.T
    if form.factor.size:
        Px += product(form.factor.T, form.weights[0][:, None] * product(form.factor, x.T)).T
    return np.asarray(Px)
