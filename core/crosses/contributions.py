"""Optimum contributions (Meuwissen 1997): the c ≥ 0 that maximises c'g subject to c'Qc ≤ limit, where Q = K / ploidy.

The contributions of each sex sum to an equal share. Most are 0, so Clarabel solves for a working set of candidates,
and its dual values show who else should join. The set always has each sex's average too, as if it were a candidate.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import clarabel
import numpy as np
from scipy import sparse

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import InputError
from kinfold.core.base.workspace import Progress, no_progress

FEWEST_ADDED = 40
NEGLIGIBLE = 1e-7
TOLERANCE = 1e-6
FAR_BEHIND = -0.05
"""A place with less surplus than this leaves the working set."""
FRONTIER_POINTS = 12
FEW_CONTRIBUTORS = 150
SMALLEST_LOSS = 0.0025


@dataclass(frozen=True)
class _Solution:
    """`shares` are those of the places. Giving to a place whose `surplus` is positive would improve on them."""

    shares: Floats
    surplus: Floats


@dataclass(frozen=True)
class Contributions:
    """`sexes` lists the candidates of each sex, or all in one. Each has a place for each sex that it can serve as."""

    merit: Floats
    Q: Floats
    sexes: Sequence[Ints]
    progress: Progress = no_progress

    @cached_property
    def equal(self) -> Floats:
        """Without any selection."""
        return self._by_candidate(self._averages.sum(axis=1) / len(self.sexes))

    def coancestry(self, c: Floats) -> float:
        used = np.flatnonzero(c)
        Q = self.Q if len(used) == len(c) else self.Q[np.ix_(used, used)]
        return float(c[used] @ Q @ c[used])

    def gain(self, c: Floats) -> float:
        return float((c - self.equal) @ self.merit)

    def optimum(self, limit: float, near: Floats | None = None) -> Floats:
        """`near` is the optimum under a lower limit, if one is known."""
        if near is None and self.coancestry(self.equal) > limit * (1 - TOLERANCE):
            near = self._least(enough=limit * (1 - 1e-3))
            if (least := self.coancestry(near)) > limit * (1 + TOLERANCE):
                raise _out_of_reach(limit, least)
            if least > limit * (1 - TOLERANCE):
                return near
        if not np.ptp(self.merit):
            return self.equal if near is None else near
        best = [np.flatnonzero(self._sex == k)[np.argsort(-self.merit[own])] for k, own in enumerate(self.sexes)]
        known = [] if near is None else [np.flatnonzero(near[self._who])]
        start = np.unique(np.concatenate([*known, *(own[:FEWEST_ADDED] for own in best)]))
        return self._widened(start, lambda working: self._most_merit(working, limit * (1 - TOLERANCE / 10)))

    def frontier(self, limit: float, optimum: Floats) -> list[Floats]:
        """The optima from about the `limit` up to the best parents alone."""
        unselected = self.coancestry(self.equal)
        best = np.bincount([own[self.merit[own].argmax()] for own in self.sexes], minlength=len(self.Q))
        top = self.coancestry(best / len(self.sexes))
        if not np.ptp(self.merit) or top <= unselected + TOLERANCE:
            return [optimum]
        # A lower limit brings more contributors, and the work grows with their cube.
        share = 1 / 2 if np.count_nonzero(optimum) <= FEW_CONTRIBUTORS else 2
        least_loss = min(max(share * (min(limit, top) - unselected), SMALLEST_LOSS), top - unselected)
        limits = np.unique(unselected + np.geomspace(least_loss, top - unselected, FRONTIER_POINTS))
        points: list[Floats] = []
        for own in limits[np.abs(limits - limit) > TOLERANCE]:
            points.append(self.optimum(own, points[-1] if points else None))
        return sorted([optimum, *points], key=self.coancestry)

    def _least(self, enough: float) -> Floats:
        """The contributions of least coancestry, or the first that are found below `enough`."""
        nobody = np.zeros(0, np.int64)
        return self._widened(nobody, self._least_coancestry, lambda c: self.coancestry(c) < enough)

    def _widened(
        self, working: Ints, solve: Callable[[Ints], _Solution], suffices: Callable[[Floats], bool] = lambda c: False
    ) -> Floats:
        while True:
            self.progress(0, "optimising the contributions")
            solution = solve(working)
            c = self._by_candidate(solution.shares)
            wanted = np.setdiff1d(np.flatnonzero(solution.surplus > TOLERANCE), working)
            if not len(wanted) or suffices(c):
                return c
            most_wanted = wanted[np.argsort(-solution.surplus[wanted])]
            working = working[solution.surplus[working] > FAR_BEHIND]
            working = np.union1d(working, most_wanted[: max(FEWEST_ADDED, len(working))])

    def _most_merit(self, working: Ints, limit: float) -> _Solution:
        """With R'R = Q, the limit is the cone |Rc| ≤ √limit."""
        B = self._basis(working)
        R = _root(self._coancestries(B) / limit)
        g = ((self.merit - self.merit.mean()) / self.merit.std())[self._who]
        cone = sparse.csc_array(np.vstack([np.zeros(R.shape[1]), -R]))
        shares, of_sexes, of_cone = self._solved(B, sparse.csc_array((B.shape[1],) * 2), -(g @ B), cone)
        return _Solution(shares, g - of_sexes[self._sex] - of_cone[0] * self._with_all(shares) / limit)

    def _least_coancestry(self, working: Ints) -> _Solution:
        B = self._basis(working)
        # The solver's tolerances are absolute, and a coancestry may be as small as 1 / candidates.
        scale = len(self.Q) / (np.diag(self.Q).mean() or 1)
        P = sparse.csc_array(np.triu(scale * self._coancestries(B)))
        shares, of_sexes, _ = self._solved(B, P, np.zeros(B.shape[1]), sparse.csc_array((0, B.shape[1])))
        return _Solution(shares, -of_sexes[self._sex] - scale * self._with_all(shares))

    def _solved(
        self, B: sparse.csc_array, P: sparse.csc_array, q: Floats, cone: sparse.csc_array
    ) -> tuple[Floats, Floats, Floats]:
        """Minimises z'Pz / 2 + q'z. Gives the shares Bz, and the dual values of the sexes' sums and of the `cone`."""
        sexes = len(self.sexes)
        size = B.shape[1]
        cone_size = cone.shape[0]
        sums = sparse.csc_array((np.arange(sexes)[:, None] == self._sex) @ B)
        A = sparse.vstack([sums, -sparse.eye_array(size), cone], format="csc")
        b = np.concatenate([np.full(sexes, 1 / sexes), np.zeros(size), np.arange(cone_size) == 0])
        cones = [clarabel.ZeroConeT(sexes), clarabel.NonnegativeConeT(size)]
        cones += [clarabel.SecondOrderConeT(cone_size)] if cone_size else []
        settings = clarabel.DefaultSettings()
        settings.verbose = False
        settings.max_threads = 1
        settings.tol_gap_abs = settings.tol_gap_rel = 1e-10
        found = clarabel.DefaultSolver(P, q, A, b, cones, settings).solve()
        if found.status not in (clarabel.SolverStatus.Solved, clarabel.SolverStatus.AlmostSolved):
            message = f"The contributions could not be optimised ({found.status}). Raise `max_coancestry` a little."
            raise InputError("not_optimised", message)
        duals = np.array(found.z)
        return B @ np.array(found.x), duals[:sexes], duals[sexes + size :]

    def _basis(self, working: Ints) -> sparse.csc_array:
        """(places, variables): a column for each working place, and the average of each sex that has others."""
        incomplete = np.unique(np.delete(self._sex, working))
        units = sparse.eye_array(len(self._who), format="csc")[:, working]
        return sparse.hstack([units, sparse.csc_array(self._averages[:, incomplete])], format="csc")

    def _coancestries(self, B: sparse.csc_array) -> Floats:
        C = (self._owners @ B).T.tocsr()
        return np.asarray(C @ (C @ self.Q).T)

    def _with_all(self, shares: Floats) -> Floats:
        """Qc, for each place."""
        return np.asarray(self.Q @ (self._owners @ shares))[self._who]

    def _by_candidate(self, shares: Floats) -> Floats:
        shares = np.where(shares < NEGLIGIBLE, 0, shares)
        return np.asarray(self._owners @ (shares / np.bincount(self._sex, shares)[self._sex]) / len(self.sexes))

    @cached_property
    def _who(self) -> Ints:
        return np.concatenate(self.sexes)

    @cached_property
    def _sex(self) -> Ints:
        return np.repeat(np.arange(len(self.sexes)), [len(own) for own in self.sexes])

    @cached_property
    def _owners(self) -> sparse.csc_array:
        return sparse.eye_array(len(self.Q), format="csc")[:, self._who]

    @cached_property
    def _averages(self) -> Floats:
        members = self._sex[:, None] == np.arange(len(self.sexes))
        return np.asarray(members / members.sum(axis=0))


def _root(Q: Floats) -> Floats:
    """A triangular R with R'R = Q. Clones make Q singular, and rounding may leave it a little indefinite."""
    values, vectors = np.linalg.eigh(Q)
    return np.asarray(np.linalg.qr((vectors * np.sqrt(np.maximum(values, 0))).T, mode="r"))


def rounded_up(value: float) -> float:
    """To four significant digits, so that a limit which is offered can be typed and met."""
    step = 10.0 ** (math.floor(math.log10(abs(value))) - 3) if abs(value) > 1e-9 else 1e-9
    return float(f"{(math.floor(value / step) + 1) * step:.4g}")


def _out_of_reach(limit: float, least: float) -> InputError:
    return InputError(
        "limits_not_met",
        f"No contributions of these candidates have a coancestry as low as {limit:g}. The nearest that can be met is "
        f"`max_coancestry` {rounded_up(least):g}.",
    )
