"""The scan: generalised least squares for each marker x, with the residual variance estimated anew.

    b = x'Py / x'Px,   rss = y'Py - b x'Py,   se² = rss / (df x'Px),   df = N - rank - 1

Markers belong to individuals, so the records are summed away once: x'Px = x'(Z'V⁻¹Z)x - |A'Z x|². A block of markers
then costs one matrix product, which several null models can share.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from kinfold.core.base.arrays import Floats, Ints, fieldwise
from kinfold.core.base.forms import QuadraticForm
from kinfold.core.base.linear import precision, product
from kinfold.core.base.workspace import Progress, no_progress
from kinfold.core.data.markers import Markers
from kinfold.core.mixed.solution import Solution
from kinfold.core.scan.absorbed import Absorbed
from kinfold.core.scan.backsolved import Backsolved
from kinfold.core.scan.content import Content
from kinfold.core.scan.significance import neg_log10_p

LEAST_BLOCK = 512
PASS_OPERATIONS = 200
"""Merely to fetch a dosage and sum it takes as long as this many operations of a matrix product."""
DOUBTFUL = 4e-3
"""A test that rests on less than this share of the terms that were subtracted is repeated in double precision."""


@dataclass(frozen=True)
class Scanner:
    """s null models on the same m `individuals`, who are given as columns of the genotypes.

    With V scaled to σe² = 1: `form` is Z'V⁻¹Z, `fixed` (s, m, r) is Z'A, `response` (s, m) is Z'Py, and `total` (s,)
    is y'Py. A model with fewer than r fixed effects has columns of zeros. `resolution` is the relative error of V.
    """

    individuals: Ints
    form: QuadraticForm
    fixed: Floats
    response: Floats
    total: Floats
    df: Floats
    resolution: float
    backsolved: Backsolved | None = field(default=None, kw_only=True)

    @cached_property
    def diagonals(self) -> tuple[Floats, Floats]:
        """Of Z'V⁻¹Z and of Z'PZ, for the first model."""
        factor = self.form.factor
        whole = self.form.diagonal[0] + np.einsum(
            "ki,ki,k->i", factor, factor, self.form.weights[0].astype(factor.dtype)
        )
        return whole, whole - np.square(self.fixed[0]).sum(axis=1)

    @property
    def linear(self) -> Floats:
        """Z'Py / √(y'Py) for each model, and then the columns of each Z'A. Z'Py could overflow single precision."""
        s, m, r = self.fixed.shape
        return np.vstack([self.response / np.sqrt(self.total)[:, None], self.fixed.mT.reshape(s * r, m)])

    def dosages(self, markers: Markers, dtype: DTypeLike = np.float64) -> Floats:
        """x (markers, m), centred."""
        x = markers.centred(self.individuals, dtype)
        if len(self.individuals) < len(markers.genotypes.ids):
            # The intercept would absorb this mean, but at the cost of digits.
            x -= x.mean(axis=1, keepdims=True)
        return x

    def times(self, x: Floats) -> Floats:
        """Z'PZx (s, b, m) for the rows of x (b, m)."""
        return np.asarray(self.form.applied(x) - x @ self.fixed @ self.fixed.mT)

    @property
    def least_share(self) -> float:
        """What the fixed effects leave of a marker, or of an individual, must stand clear of the rounding error."""
        return max(1e-9, 500 * max(self.resolution, float(np.finfo(self.form.factor.dtype).eps)))

    def moments(self, xx: Floats, xy: Floats, whole: Floats) -> "Moments":
        """`whole` is x'V⁻¹x."""
        return Moments(np.where(xx > self.least_share * whole, xx, np.nan), xy)


@dataclass(frozen=True)
class Moments:
    """x'Px and x'Py, (s, markers). Both are NaN for a marker that the fixed effects already explain."""

    xx: Floats
    xy: Floats


@dataclass(frozen=True)
class Tests:
    """Each is (s, markers). `r_squared` is the marker's share of what the null model left unexplained."""

    effect: Floats
    se: Floats
    r_squared: Floats
    residual_variance: Floats

    def of(self, model: int) -> "Tests":
        return fieldwise(lambda values: values[model : model + 1], self)

    def strength(self, df: float) -> Floats:
        """-log₁₀ p by the t test, under the first model."""
        return neg_log10_p(self.effect[0] / self.se[0], df)


def scanner_of(null: Solution, content: Content, sums: Absorbed) -> Scanner:
    residual = null.residual_variance
    form = sums.form.times(residual)
    return Scanner(
        content.individuals,
        form=QuadraticForm(form.diagonal[None], form.factor, form.weights[None], form.triangular),
        fixed=sums.loads[None] * np.sqrt(residual),
        response=(content.Z.T @ null.Py)[None] * residual,
        total=np.array([null.yPy * residual]),
        df=np.array([null.degrees("reml") - 1.0]),
        resolution=null.solver.resolution,
        backsolved=sums.backsolved,
    )


def together(scanners: Sequence[Scanner]) -> Scanner:
    """One pass for scanners whose forms have the same factor."""
    if len(scanners) == 1:
        return scanners[0]
    first = scanners[0].form
    rank = max(each.fixed.shape[2] for each in scanners)
    diagonal, weights = (np.vstack([getattr(each.form, name) for each in scanners]) for name in ("diagonal", "weights"))
    return Scanner(
        scanners[0].individuals,
        QuadraticForm(diagonal, first.factor, weights, first.triangular),
        np.concatenate([np.pad(each.fixed, ((0, 0), (0, 0), (0, rank - each.fixed.shape[2]))) for each in scanners]),
        np.vstack([each.response for each in scanners]),
        np.concatenate([each.total for each in scanners]),
        np.concatenate([each.df for each in scanners]),
        max(each.resolution for each in scanners),
    )


def tests_of(moments: Moments, total: Floats, df: Floats) -> Tests:
    effect = moments.xy / moments.xx
    r_squared = np.minimum(effect * moments.xy / total, 1 - 1e-15)
    residual_variance = total * (1 - r_squared) / df
    return Tests(effect, np.sqrt(residual_variance / moments.xx), r_squared, residual_variance)


def stacked(parts: Sequence[Tests], axis: int) -> Tests:
    return fieldwise(lambda *values: np.concatenate(values, axis), *parts)


@dataclass(frozen=True)
class _Pass:
    """`form` and `linear` are the scanner's, in the precision to work in."""

    scanner: Scanner
    form: QuadraticForm
    linear: Floats

    def of(self, markers: Markers) -> Floats:
        """(4, s, markers): x'Px, x'Py / √(y'Py), x'V⁻¹x, and the largest of the terms that add up to x'Px."""
        s, _, r = self.scanner.fixed.shape
        x = self.scanner.dosages(markers, self.linear.dtype)
        sums = product(x, self.linear.T).T
        terms = self.form.terms(x)
        whole = np.add(*terms)
        xx = whole - np.square(sums[s:]).reshape(s, r, -1).sum(axis=1)
        return np.array([xx, sums[:s], whole, np.maximum(*terms)])


def scan(
    scanner: Scanner,
    markers: Markers,
    progress: Progress = no_progress,
    test: Callable[[Moments], Tests] | None = None,
) -> Tests:
    """`test` turns a block's moments into its tests, where that is more than one test for each null model."""
    tests = [
        test(moments) if test else tests_of(moments, scanner.total[:, None], scanner.df[:, None])
        for moments in _backsolved(scanner, markers) or _by_blocks(scanner, markers, progress)
    ]
    return stacked(tests, axis=1) if tests else Tests(*np.zeros((4, len(scanner.total), 0)))


def _backsolved(scanner: Scanner, markers: Markers) -> list[Moments]:
    """As one block, or none unless the solver held all these markers."""
    known = scanner.backsolved
    if known is None or not np.isin(markers.used, known.rows).all():
        return []
    own = np.searchsorted(known.rows, markers.used)[None]
    return [scanner.moments(known.xx[own], known.xy[own], known.whole[own])]


def _by_blocks(scanner: Scanner, markers: Markers, progress: Progress) -> Iterator[Moments]:
    (s, m, r), factor = scanner.fixed.shape, scanner.form.factor
    dtype = precision(m * len(markers) * max(len(factor), PASS_OPERATIONS)) if factor.itemsize == 8 else factor.dtype
    length = np.sqrt(scanner.total)[:, None]
    linear = scanner.linear
    exact = _Pass(scanner, scanner.form, linear)
    quick = _Pass(scanner, replace(scanner.form, factor=factor.astype(dtype, copy=False)), linear.astype(dtype))
    width = max(m, s * r)
    # Each block reads the whole factor, so beside a large one it may be as large as an eighth of it.
    least = min(LEAST_BLOCK, factor.size // width // 8)
    for block in markers.blocks(width, dtype, light=not factor.size, least=least):
        progress(block.start / len(markers), "testing markers")
        xx, xy, whole, largest = sums = quick.of(markers.subset(block))
        if dtype == np.float32 and (doubtful := (xx - xy**2 < DOUBTFUL * largest).any(axis=0)).any():
            sums[:, :, doubtful] = exact.of(markers.subset(block).subset(doubtful))
        yield scanner.moments(xx, xy * length, whole)
