"""The individuals that others are imputed from, and the windows of their markers in which that is done."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.linear import row_squares, slices
from kinfold.core.data.genotypes import Genotypes, as_floats
from kinfold.core.data.markers import Markers
from kinfold.core.data.matching import map_order
from kinfold.core.imputation.gaps import POORLY_CALLED, call_rates
from kinfold.core.imputation.ridge import RIDGES, leave_one_out_errors

MOST_DONORS = 3000
ENOUGH_DONORS = 200
TARGETS_AT_ONCE = 2048
PILOT_WINDOWS = 4


@dataclass(frozen=True)
class Window:
    """The markers at the rows `core` are imputed from those at `span`, which lie around them and include them."""

    core: Ints
    span: Ints


@dataclass(frozen=True)
class Donors:
    genotypes: Genotypes
    individuals: Ints

    def centred(self, rows: Ints) -> tuple[Floats, Floats]:
        """W' (rows, donors), with 0 for a missing call, and the donors' mean dosages."""
        markers = Markers(self.genotypes, rows)
        count, total, _ = markers.tally(self.individuals)
        means = np.where(count > 0, total / np.maximum(count, 1), markers.means)
        return markers.centred(self.individuals, means=means), means

    def windows(self, length: int) -> Iterator[Window]:
        """Spans of so many markers. Cores are half as long, so that each of their markers has flanks."""
        order = self._order
        for core in slices(len(order), TARGETS_AT_ONCE if length >= len(order) else min(length // 2, TARGETS_AT_ONCE)):
            start = np.clip((core.start + core.stop - length) // 2, 0, max(len(order) - length, 0))
            yield Window(order[core], order[start : start + length])

    def ridge(self, length: int, rate: float) -> float:
        """The λ that best imputes the donors themselves in a few windows, from a share `rate` of the markers."""
        windows = list(self.windows(length))
        rng = np.random.default_rng(0)
        trials = []
        for k in np.unique(np.linspace(0, len(windows) - 1, PILOT_WINDOWS).astype(int)):
            span, core = windows[k].span, windows[k].core
            kept = rng.choice(span, int(len(span) * min(rate, 0.9)) or 1, replace=False)
            hidden = rng.permutation(np.setdiff1d(core, kept))[:100]
            trials.append((self.centred(kept)[0], self.centred(hidden)[0]))
        ridges = RIDGES * max(np.mean([row_squares(predictors).mean() for predictors, _ in trials]), 1)
        return float(ridges[np.argmin(sum(leave_one_out_errors(*trial, ridges) for trial in trials))])

    def among(self, genotypes: Genotypes, individuals: Ints) -> Bools:
        """Which of these individuals of other genotypes, on the same markers, are donors: by id and by their calls."""
        place = {self.genotypes.ids[i]: i for i in self.individuals}
        own = np.array([place.get(genotypes.ids[i], -1) for i in individuals])
        rows = self._order[:: max(len(self._order) // 500, 1)]
        ours = as_floats(self.genotypes.calls[np.ix_(rows, own)])
        theirs = as_floats(genotypes.calls[np.ix_(rows, individuals)])
        return np.asarray((own >= 0) & np.isclose(ours, theirs, equal_nan=True).all(axis=0))

    @cached_property
    def _order(self) -> Ints:
        order = map_order(self.genotypes.markers)
        return order[self.genotypes.markers["variance"].to_numpy()[order] > 0].astype(np.int64)


def donors_for(genotypes: Genotypes, rows: Ints) -> Donors:
    """Those best called, both at `rows` and overall. Their own missing calls count as the mean, so they must be few."""
    everyone = np.arange(len(genotypes.ids))
    rate = np.minimum(*(call_rates(genotypes, each, everyone) for each in (rows, np.arange(len(genotypes.markers)))))
    # Among equals the choice must follow neither the order of the file nor that of the ids, which often go by family.
    lot = np.array([zlib.crc32(name.encode()) for name in genotypes.ids])
    ranked = np.lexsort((lot, -rate))
    best = rate[ranked[min(10, int(np.count_nonzero(rate)) // 2)]]
    good = int(np.sum(rate >= 0.9 * best))
    fair = int(np.sum(rate >= POORLY_CALLED * best))
    return Donors(genotypes, np.sort(ranked[: min(fair, max(2 * good, ENOUGH_DONORS), MOST_DONORS)]))
