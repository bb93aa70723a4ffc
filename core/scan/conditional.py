"""Tests of some markers given others, the leads, without another pass over the genome.

With the leads' dosages X and LL' = X'PX, fitting them takes BB' from P, where B = PXL⁻ᵀ:

    x'Px - |B'x|²,   x'Py - (B'x)'(B'y),   y'Py - |B'y|²

The scan has found x'Px and x'Py, so a lead costs one product with P and one with the dosages of the markers at hand.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.linear import inverse_cholesky, product, row_squares
from kinfold.core.data.genotypes import as_floats
from kinfold.core.data.markers import Markers
from kinfold.core.scan.per_marker import RatioGrid
from kinfold.core.scan.residuals import MarkerTests, Shape, marker_tests, shape_given
from kinfold.core.scan.scanner import Moments, Scanner, Tests, tests_of

LEAST_OWN = 0.05
"""A marker that the leads leave less of than this cannot be told from them."""
LEAST_LEFT = 1e-4
"""Leads that leave less of y'Py than this explain the trait, but for rounding."""
DOUBLE_UP_TO = 2**21
"""More dosages than these are held in single precision."""
MOST_FORESEEN = 2**23
"""Entries of the products that are kept. With more, only true leads get theirs."""


@dataclass(frozen=True)
class _Given(Scanner):
    """One null model with leads among its fixed effects. It has the V of the model `before`."""

    before: Scanner

    @cached_property
    def diagonals(self) -> tuple[Floats, Floats]:
        whole = self.before.diagonals[0]
        return whole, whole - row_squares(self.fixed[0])


@dataclass(frozen=True)
class _Lead:
    """Px and x'Py under the null model, and x'P times each marker: under that model, and then under any ratios."""

    Px: Floats
    xy: float
    crossed: Floats


@dataclass(frozen=True)
class Conditional:
    """`moments` are those of the `markers` under `scanner`, or under each of the `ratios` where each has its variances.

    Markers and leads are given as places among these `markers`.
    """

    scanner: Scanner
    ratios: RatioGrid | None
    shape: Shape
    markers: Markers
    moments: Moments
    _leads: dict[int, _Lead] = field(default_factory=dict)
    _last: dict[tuple[int, ...], Scanner] = field(default_factory=dict)

    def foresee(self, lead: int, likely: Ints) -> None:
        """A product with P takes hardly longer for several markers than for one, so the `likely` go with a new lead."""
        has_room = len(self._leads) * len(self.scanner.individuals) < MOST_FORESEEN
        if lead not in self._leads and has_room and not self.ratios:
            self._multiply(sorted({lead, *likely.tolist()} - self._leads.keys()))

    def by_t(self, tested: Ints, leads: Sequence[int]) -> Floats:
        """-log₁₀ p by the t test, and 0 for a marker that cannot be told from the leads."""
        return np.nan_to_num(self._t_tests(tested, leads).strength(self.scanner.df[0] - len(leads)))

    def tests(self, tested: Ints, leads: Sequence[int]) -> MarkerTests:
        """By the test that suits the residuals that the leads leave."""
        scanner = self._given(leads)
        shape = shape_given(scanner, self.shape) if leads else self.shape
        tests = self._t_tests(tested, leads)
        return marker_tests(scanner, shape, self.markers.subset(tested), tests, per_marker=bool(self.ratios))

    def r_squared(self, lead: int) -> Floats:
        """Of each marker with this one, in the metric of P, which takes out what mere kinship makes them share."""
        middle = len(self.moments.xx) // 2
        xx = self.moments.xx[middle]
        return np.asarray(self._cross(lead)[middle] ** 2 / (xx * xx[lead]))

    def on_shared_calls(self, tested: Ints, lead: int, others: Sequence[int]) -> Floats | None:
        """As `by_t`, where only the individuals that have both calls tell a marker from the lead. None if all have."""
        missing = np.isnan(as_floats(self.markers.subset(tested).calls(self.scanner.individuals)))
        if not missing.any():
            return None
        both = ~(missing | missing[tested == lead])
        x, of_lead = self._dosages[tested], self._dosages[lead]
        slopes = (x * both) @ of_lead / np.maximum(both @ of_lead**2, 1e-9)
        x = np.where(both, x, np.outer(slopes, of_lead)).astype(np.float64)
        scanner = self._given(others)
        xx = np.sum(scanner.times(x) * x, axis=2)
        moments = Moments(np.where(xx > 0, xx, np.nan), scanner.response @ x.T)
        tests = tests_of(moments, scanner.total[:, None], scanner.df[:, None])
        return np.nan_to_num(tests.strength(scanner.df[0]))

    def _t_tests(self, tested: Ints, leads: Sequence[int]) -> Tests:
        models = self.ratios.scanner if self.ratios else self.scanner
        own = np.array(leads, np.int64)
        between = self._between(leads, np.append(own, tested))
        L = np.linalg.cholesky(between[:, :, : len(own)])
        H = np.linalg.inv(L)
        Bx = H @ between[:, :, len(own) :]
        By = H @ self.moments.xy[:, own, None]
        whole = self.moments.xx[:, tested]
        xx = whole - np.square(Bx).sum(axis=1)
        xy = self.moments.xy[:, tested] - (Bx * By).sum(axis=1)
        total = np.maximum(models.total - np.square(By).sum(axis=(1, 2)), LEAST_LEFT * models.total)
        df = models.df - len(leads)
        distinct = (xx > LEAST_OWN * whole) & (total > LEAST_LEFT * models.total)[:, None]
        moments = Moments(np.where(distinct, xx, np.nan), xy)
        if not self.ratios:
            return tests_of(moments, total[:, None], df[:, None])
        criterion = self.ratios.criterion + 2 * np.log(np.diagonal(L, axis1=1, axis2=2)).sum(axis=1)
        return RatioGrid(replace(models, total=total, df=df), criterion).tests(moments)

    def _given(self, leads: Sequence[int]) -> Scanner:
        """The last one is kept, since a region asks for it several times."""
        if leads and (key := tuple(leads)) not in self._last:
            self._last.clear()
            self._last[key] = self._with_leads(leads)
        return self._last[key] if leads else self.scanner

    def _with_leads(self, leads: Sequence[int]) -> Scanner:
        scanner = self.scanner
        own = [self._lead(lead) for lead in leads]
        H = inverse_cholesky(np.array([each.crossed[0, leads] for each in own]))
        fixed = np.empty((scanner.fixed.shape[2] + len(leads), len(scanner.individuals)))
        fixed[: -len(leads)] = scanner.fixed[0].T
        Bt = np.matmul(H, [each.Px for each in own], out=fixed[-len(leads) :])
        By = H @ [each.xy for each in own]
        return _Given(
            scanner.individuals,
            scanner.form,
            fixed=fixed.T[None],
            response=scanner.response - By @ Bt,
            total=np.maximum(scanner.total - By @ By, LEAST_LEFT * scanner.total),
            df=scanner.df - len(leads),
            resolution=scanner.resolution,
            before=scanner,
        )

    def _between(self, leads: Sequence[int], markers: Ints) -> Floats:
        """X'Px (s, leads, markers)."""
        between = np.empty((len(self.moments.xx), len(leads), len(markers)))
        for k, lead in enumerate(leads):
            between[:, k] = self._cross(lead).take(markers, axis=1)
        return between

    def _cross(self, lead: int) -> Floats:
        """x'P times each marker, under the models of the `moments`."""
        return self._lead(lead).crossed[-len(self.moments.xx) :]

    def _lead(self, lead: int) -> _Lead:
        if lead not in self._leads:
            self._multiply([lead])
        return self._leads[lead]

    def _multiply(self, leads: list[int]) -> None:
        x = self._dosages[leads]
        Px = self.scanner.times(x)
        if self.ratios:
            Px = np.vstack([Px, self.ratios.scanner.times(x)])
        crossed = product(self._dosages, Px.reshape(-1, x.shape[1]).T).T.reshape(len(Px), len(leads), -1)
        for k, lead in enumerate(leads):
            self._leads[lead] = _Lead(Px[0, k].copy(), float(x[k] @ self.scanner.response[0]), crossed[:, k])

    @cached_property
    def _dosages(self) -> Floats:
        many = len(self.markers) * len(self.scanner.individuals) > DOUBLE_UP_TO
        return self.scanner.dosages(self.markers, np.float32 if many else np.float64)


def moments_of(effect: Floats, se: Floats, residual_variance: Floats) -> Moments:
    """What gave these tests."""
    xx = np.atleast_2d(residual_variance / se**2)
    return Moments(xx, effect * xx)


def without_effects(scanner: Scanner, root: Floats, beta: Floats) -> Scanner:
    """The model under the same V without some of its fixed effects, which are `beta` = `root` A'y."""
    U = np.linalg.qr(root.T)[0]
    Ay = np.linalg.lstsq(root, beta)[0]
    return replace(
        scanner,
        fixed=scanner.fixed - scanner.fixed @ U @ U.T,
        response=scanner.response + scanner.fixed @ Ay,
        total=scanner.total + Ay @ Ay,
        df=scanner.df + len(beta),
        backsolved=None,
    )
