"""Imputes the gaps of some genotypes from donors, a window of markers at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.linear import row_squares
from kinfold.core.base.workspace import Progress
from kinfold.core.data.genotypes import Genotypes, as_floats
from kinfold.core.data.markers import Markers
from kinfold.core.data.patches import Patch
from kinfold.core.imputation.donors import Donors, Window, donors_for
from kinfold.core.imputation.gaps import Gaps, Imputation
from kinfold.core.imputation.ridge import Estimate, Regression

PREDICTORS = 256
"""The calls that a window holds. Nearby markers tell the most, and more of them add mainly noise."""
PREDICTORS_WITHOUT_MAP = 768
"""Without a map the neighbours in the file may lie anywhere, and it is relationship that has to tell."""
LONGEST_SPARSE_WINDOW = 2048


@dataclass(frozen=True)
class Group:
    """Individuals that are imputed together at the markers `rows`. They have about the share `rate` of all markers.

    They have the markers of one `panel`, but for a few calls. Without a panel, each has a scattering of its own.
    """

    individuals: Ints
    rows: Ints
    rate: float
    panel: Bools | None


def groups_of(gaps: Gaps, source: Genotypes, needed: Ints, imputation: Imputation) -> list[Group]:
    """Those who lack calls at the rows `needed`. `source` has the donors, and the same table of markers as they."""
    if imputation == "mean":
        return []
    groups = _groups(gaps, source.markers["variance"].to_numpy() > 0, everything=imputation == "all")
    return [group for group in groups if np.isin(group.rows, needed).any()]


def patch_for(group: Group, genotypes: Genotypes, source: Genotypes, needed: Ints, progress: Progress) -> Patch:
    """The group's imputed dosages at the rows `needed`."""
    imputer = _Imputer(genotypes, donors_for(source, group.rows), group)
    return imputer.patch(np.intersect1d(group.rows, needed), progress)


def _groups(gaps: Gaps, varies: Bools, everything: bool) -> Iterator[Group]:
    """An individual without a single call is in none."""
    every_row = np.flatnonzero(varies)
    panel_shares = gaps.panels[:, varies].sum(axis=1) / max(varies.sum(), 1)
    complete = (gaps.call_rate == 1) & (panel_shares[gaps.batch] == 1)
    well_called = (gaps.call_rate > 0) & ~gaps.poorly_called & ~complete
    for number in np.unique(gaps.batch[well_called]):
        members = np.flatnonzero(well_called & (gaps.batch == number))
        panel = gaps.panels[number]
        rows = every_row if everything else np.flatnonzero(varies & ~panel)
        yield Group(members, rows, max(panel_shares[number], 1e-6), panel)
    poor = np.flatnonzero((gaps.call_rate > 0) & gaps.poorly_called)
    rates = 2 ** np.round(np.log2(np.maximum(gaps.call_rate[poor] * panel_shares[gaps.batch[poor]], 1e-6)))
    for rate in np.unique(rates):
        yield Group(poor[rates == rate], every_row, rate, None)


@dataclass(frozen=True)
class _Imputer:
    genotypes: Genotypes
    donors: Donors
    group: Group

    def patch(self, rows: Ints, progress: Progress) -> Patch:
        shape = len(rows), len(self.group.individuals)
        patch = Patch(rows, self.group.individuals, np.full(shape, np.nan, np.float32), np.zeros(shape, np.float16))
        windows = list(self.donors.windows(self._length))
        for done, window in enumerate(windows):
            progress(done / len(windows), "imputing")
            self._fill(patch, Window(np.intersect1d(window.core, rows), window.span))
        return patch

    def _fill(self, patch: Patch, window: Window) -> None:
        missing = np.isnan(self._calls(window.core))
        targets = window.core[missing.any(axis=1)]
        missing = missing[missing.any(axis=1)]
        if not len(targets):
            return
        W, means = self.donors.centred(targets)
        if self.group.panel is None:
            estimate = self._scattered(W, missing, window.span)
        else:
            estimate = self._on_panel(W, targets, window.span, self.group.panel)
        ploidy = self.genotypes.ploidy
        place = np.searchsorted(patch.rows, targets)
        patch.dosages[place] = np.where(missing, np.clip(means[:, None] + estimate.dosages, 0, ploidy), np.nan)
        patch.variances[place] = np.where(missing, np.minimum(estimate.variances, ploidy**2 / 4), 0)

    def _on_panel(self, W: Floats, targets: Ints, span: Ints, panel: Bools) -> Estimate:
        """One regression serves them all. A target may itself be on the panel, and so among the predictors."""
        predictors = np.sort(span[panel[span]])
        off_panel = ~panel[targets]
        regression, x = self._regression(predictors, self._calls(predictors), W[off_panel])
        estimate = regression.estimate(x, self._is_donor)
        place = np.where(off_panel, len(predictors) + np.cumsum(off_panel) - 1, np.searchsorted(predictors, targets))
        return Estimate(estimate.dosages[place], estimate.variances[place])

    def _scattered(self, W: Floats, missing: Bools, span: Ints) -> Estimate:
        """Each individual has a regression of its own, cut from the same cross-products."""
        calls = self._calls(span)
        seen = ~np.isnan(calls).all(axis=1)
        regression, x = self._regression(span[seen], calls[seen], W)
        estimate = Estimate(np.zeros(missing.shape), np.zeros(missing.shape))
        for i, (called, lacking) in enumerate(zip(~np.isnan(x).T, missing.T, strict=True)):
            own = regression.subset(called, lacking).estimate(x[called, i : i + 1], self._is_donor[i : i + 1])
            estimate.dosages[lacking, i] = own.dosages[called.sum() :, 0]
            estimate.variances[lacking, i] = own.variances[called.sum() :, 0]
        return estimate

    def _regression(self, predictors: Ints, calls: Floats, W: Floats) -> tuple[Regression, Floats]:
        """Of the donors' W on these rows, with the group's `calls` there centred as the donors' are."""
        X, means = self.donors.centred(predictors)
        regression = Regression(X @ X.T, W @ X.T, row_squares(W), len(self.donors.individuals), self._ridge)
        return regression, calls - means[:, None]

    def _calls(self, rows: Ints) -> Floats:
        return as_floats(Markers(self.genotypes, rows).calls(self.group.individuals))

    @cached_property
    def _length(self) -> int:
        position = self.donors.genotypes.markers["position"]
        predictors = PREDICTORS if position.count() > len(position) / 2 else PREDICTORS_WITHOUT_MAP
        if self.group.panel is None:
            return min(int(predictors / 2 / self.group.rate), LONGEST_SPARSE_WINDOW)
        return int(predictors / self.group.rate)

    @cached_property
    def _ridge(self) -> float:
        return self.donors.ridge(self._length, self.group.rate)

    @cached_property
    def _is_donor(self) -> Bools:
        return self.donors.among(self.genotypes, self.group.individuals)
