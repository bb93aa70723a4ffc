"""Which calls are to be imputed: the markers that a batch lacks, and those of a poorly called individual."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.linear import slices
from kinfold.core.data.genotypes import MISSING, Genotypes

Imputation = Literal["auto", "mean", "all"]

POORLY_CALLED = 0.6
"""An individual is poorly called if it has less than this share of the median call rate."""
MARKERS_SAMPLED = 4000
SMALL_BATCH = 10


@dataclass(frozen=True)
class Gaps:
    """`panels` (batches, markers) says which markers each batch has, and `batch` is each individual's row of it.

    `call_rate` is over the markers of the individual's own panel.
    """

    batch: Ints
    panels: Bools
    call_rate: Floats
    poorly_called: Bools

    def of(self, individuals: Ints) -> "Gaps":
        return Gaps(self.batch[individuals], self.panels, self.call_rate[individuals], self.poorly_called[individuals])

    def moved(self, rows: Ints, new_rows: Ints, markers: int) -> "Gaps":
        """On another list of so many `markers`, in which `rows` are `new_rows` and the others are lacking."""
        panels = np.zeros((len(self.panels), markers), bool)
        panels[:, new_rows] = self.panels[:, rows]
        return replace(self, panels=panels)


def gaps_of(genotypes: Genotypes, batch: Ints, rows: Ints, usual_rate: float) -> Gaps:
    """Call rates are taken at the markers `rows`. `batch` numbers the upload that each individual came in.

    Most samples of a batch may be poor, so the median is taken to be at least the `usual_rate` of earlier genotypes.
    """
    batch = np.unique(batch, return_inverse=True)[1]
    panels = np.ones((batch.max() + 1, len(genotypes.markers)), bool)
    call_rate = np.ones(len(batch))
    for number, panel in enumerate(panels):
        members = np.flatnonzero(batch == number)
        uncalled = _uncalled(genotypes, members)
        # In a few samples, some markers have failed everywhere by chance.
        by_chance = 0.1 + 2 * (1 - usual_rate) ** len(members)
        if len(members) >= SMALL_BATCH or np.isin(rows, uncalled).sum() > by_chance * len(rows):
            panel[uncalled] = False
        call_rate[members] = call_rates(genotypes, rows[panel[rows]], members)
    return Gaps(batch, panels, call_rate, call_rate < POORLY_CALLED * max(np.median(call_rate), usual_rate))


def usual_call_rate(genotypes: Genotypes, batch: Ints, rows: Ints) -> float:
    """The median in the first batch, which has every marker."""
    return float(np.median(call_rates(genotypes, rows, np.flatnonzero(batch == batch.min()))))


def call_rates(genotypes: Genotypes, rows: Ints, individuals: Ints) -> Floats:
    """The share of `rows` at which each has a call. A sample of the rows is enough to tell."""
    if len(rows) > MARKERS_SAMPLED:
        rows = np.sort(np.random.default_rng(0).choice(rows, MARKERS_SAMPLED, replace=False))
    incomplete = rows[genotypes.markers["called"].to_numpy()[rows] < len(genotypes.ids)]
    counts = np.full(len(genotypes.ids), len(rows) - len(incomplete))
    for part in slices(len(incomplete), 255):
        counts += (genotypes.calls[incomplete[part]] < MISSING).sum(axis=0, dtype=np.uint8)
    return np.asarray(counts[individuals] / max(len(rows), 1))


def _uncalled(genotypes: Genotypes, individuals: Ints) -> Ints:
    """The rows at which none of them has a call. The first few individuals rule out nearly all the others."""
    rows = np.flatnonzero(genotypes.markers["called"].to_numpy() <= len(genotypes.ids) - len(individuals))
    for some in (individuals[:2], individuals):
        parts = (rows[part] for part in slices(len(rows), 2**22 // len(some)))
        lacking = (part[~(genotypes.calls[np.ix_(part, some)] < MISSING).any(axis=1)] for part in parts)
        rows = np.concatenate([rows[:0], *lacking])
    return rows
