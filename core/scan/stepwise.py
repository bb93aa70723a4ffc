"""From significant markers to leads, each significant given the others, and the credible set of each.

Given the other leads, one marker near a lead is taken to be causal, each as likely as the next. With z the normal
deviate of its p-value, a marker's probability is in proportion to its likelihood, exp(z² / 2) (Maller et al. 2012).
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np
import polars as pl
from scipy import special

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.linear import slices
from kinfold.core.scan.conditional import Conditional
from kinfold.core.scan.residuals import MarkerTests

CREDIBILITY = 0.95
LINKED_FROM = 0.1
"""The r² with a lead from which a marker belongs to its region."""
NEGLIGIBLE = 4
"""A marker whose p-value is larger than its lead's by this many powers of ten has no probability to speak of."""
ROUNDS = 5
"""After these, leads can only be dropped, so that the search ends."""
RETESTED_AT_ONCE = 16
STRETCHES = 24
"""The markers are cut into so many, and the strongest of each is taken for a likely lead."""
TIED = 1e-5
"""Relative to -log₁₀ p. Of markers that only rounding tells apart, the first in the file leads."""


@dataclass(frozen=True)
class Region:
    """The `markers` linked to a `lead`, which is among them, and their `tests` given the other leads."""

    lead: int
    markers: Ints
    tests: MarkerTests
    evidence: Floats
    """Their -log₁₀ p, without what missing calls alone make them differ by."""

    @property
    def strength(self) -> Floats:
        return np.nan_to_num(self.tests.neg_log10_p)

    @property
    def is_lead(self) -> Bools:
        return np.asarray(self.markers == self.lead)

    @cached_property
    def probability(self) -> Floats:
        z = special.ndtri_exp(-self.evidence * np.log(10) - np.log(2))
        return np.asarray(special.softmax(z**2 / 2))

    @property
    def credible(self) -> Bools:
        """The fewest markers that hold 95%, and those that tie with the last of them."""
        order = np.argsort(-self.probability)
        last = order[np.searchsorted(np.cumsum(self.probability[order]), CREDIBILITY)]
        return np.asarray(self.evidence >= (1 - TIED) * self.evidence[last])

    def credible_set(self) -> pl.DataFrame:
        table = pl.DataFrame(vars(self.tests) | {"probability": self.probability})
        lead = pl.lit(self.tests.row[self.is_lead].item(), pl.Int64)
        return table.with_columns(lead=lead).filter(self.credible | self.is_lead)


@dataclass(frozen=True)
class Stepwise:
    """Only `candidates` may lead, `most` of them, each with a -log₁₀ p of at least `bar`."""

    conditional: Conditional
    candidates: Bools
    bar: float
    most: int

    def regions(self) -> list[Region]:
        """Adds leads while any is significant, then reviews each given the rest, until that changes nothing."""
        leads: list[int] = []
        for turn in count():
            before = self._extended(leads) if turn < ROUNDS else leads
            leads, regions = self._reviewed(before, may_move=turn < ROUNDS)
            if leads == before:
                break
        return regions

    def _extended(self, leads: list[int]) -> list[int]:
        while len(leads) < self.most and (lead := self._next(leads)) is not None:
            leads = [*leads, lead]
        return leads

    def _next(self, leads: list[int]) -> int | None:
        """The t test is quick, and picks the few that the trait's own test has to confirm."""
        candidates = np.flatnonzero(self.candidates)
        by_t = self.conditional.by_t(candidates, leads)
        ranked = candidates[np.argsort(-by_t)[: np.sum(by_t >= self.bar)]]
        for part in slices(len(ranked), RETESTED_AT_ONCE):
            some = ranked[part]
            strength = self.conditional.tests(some, leads).neg_log10_p
            if (best := self._strongest(some, strength, np.ones(len(some), bool))) is not None:
                self.conditional.foresee(best, _best_of_stretches(ranked, len(self.candidates)))
                return best
        return None

    def _reviewed(self, leads: list[int], may_move: bool) -> tuple[list[int], list[Region]]:
        """A lead that was picked for lying between two loci falls outside its own credible set, and moves or goes."""
        regions = []
        for lead in leads[::-1]:
            region = self._region(lead, [other for other in leads if other != lead])
            is_sound = (region.is_lead & region.credible & (region.strength >= self.bar)).any()
            allowed = self.candidates[region.markers] if may_move and not is_sound else region.is_lead
            best = self._strongest(region.markers, region.strength, allowed)
            moved = [best if each == lead else each for each in leads]
            leads = [each for each in moved if each is not None]
            regions.append(region)
        return leads, regions

    def _region(self, lead: int, others: list[int]) -> Region:
        conditional = self.conditional
        linked = np.flatnonzero(conditional.r_squared(lead) >= LINKED_FROM)
        alone = conditional.tests(np.array([lead]), others)
        own = np.nan_to_num(alone.neg_log10_p[0])
        by_t = conditional.by_t(linked, others)
        # Missing calls may cost a marker half of its strength.
        near = linked[_rivals(by_t, own / 2) | (linked == lead)]
        if len(near) == 1:
            return Region(lead, near, alone, np.array([own]))
        if (strength := conditional.on_shared_calls(near, lead, others)) is not None:
            return self._by_shared_calls(lead, others, near, strength, own)
        markers = linked[_rivals(by_t, own) | (linked == lead)]
        tests = conditional.tests(markers, others)
        return Region(lead, markers, tests, np.nan_to_num(tests.neg_log10_p))

    def _by_shared_calls(self, lead: int, others: list[int], near: Ints, strength: Floats, own: float) -> Region:
        """The `strength` on the calls that each marker shares with the lead is scaled to give the lead its `own`."""
        evidence = strength * own / max(strength[near == lead].item(), 1e-9)
        kept = _rivals(evidence, own) | (near == lead)
        return Region(lead, near[kept], self.conditional.tests(near[kept], others), evidence[kept])

    def _strongest(self, markers: Ints, strength: Floats, allowed: Bools) -> int | None:
        passing = allowed & (strength >= self.bar)
        if not passing.any():
            return None
        return int(markers[passing & (strength >= (1 - TIED) * strength[passing].max())].min())


def _best_of_stretches(ranked: Ints, markers: int) -> Ints:
    """The first of the `ranked` in each stretch of the markers. Most later leads are among them."""
    return ranked[np.unique(ranked * STRETCHES // markers, return_index=True)[1]]


def _rivals(strength: Floats, of_lead: float) -> Bools:
    return strength > max(of_lead - NEGLIGIBLE, 0)
