"""What a plan must keep to, the default limit on coancestry, and the nearest limits where there is no such plan."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.errors import InputError
from kinfold.core.crosses.contributions import rounded_up
from kinfold.core.crosses.matchings import most_crosses
from kinfold.core.crosses.parents import Parents

USUAL_COUNT = 20
LEAST_LOSS = 0.01
"""Of the diversity, in a generation: that of an effective population of 50."""


@dataclass(frozen=True)
class Limits:
    """`uses` are the most crosses of a male and of a female. None is no limit, or for the first two the default."""

    count: int | None = None
    coancestry: float | None = None
    uses: tuple[int | None, int | None] = (None, None)
    inbreeding: float | None = None


def default_coancestry(unselected: float, own: float, count: int) -> float:
    """That of `count` parents who are drawn at random, or a loss of 1% of the diversity if that is more.

    `unselected` is the mean coancestry of the candidates, and `own` their mean coancestry with themselves.
    """
    return rounded_up(unselected + max((own - unselected) / max(count, 2), LEAST_LOSS * max(1 - unselected, 0)))


@dataclass(frozen=True)
class Matings:
    """The possible pairs under the `limits` on uses and inbreeding. Parents of more `merit` choose first."""

    parents: Parents
    Q: Floats
    merit: Floats
    limits: Limits

    @cached_property
    def allowed(self) -> Bools:
        possible = self.parents.possible
        return possible if self.limits.inbreeding is None else possible & (self.limits.inbreeding >= self.Q)

    @cached_property
    def most_uses(self) -> Ints:
        """One who can serve as either sex has the higher limit."""
        of_male, of_female = (2 * len(self.Q) if most is None else most for most in self.limits.uses)
        return np.asarray(np.maximum(self.parents.is_male * of_male, self.parents.is_female * of_female), np.int64)

    def some_plan(self) -> Ints:
        """Without a `count`, it has the usual number of crosses or as many as there is room for."""
        wanted = self.limits.count or min(USUAL_COUNT, max(len(self.Q) // 2, 1))
        plan = self._crosses(wanted)
        if len(plan) < (needed := self.limits.count or 1):
            raise self._no_room(needed, len(plan))
        return plan

    def _crosses(self, count: int, estimate: bool = False) -> Ints:
        return most_crosses(self.allowed, self.most_uses, count, np.argsort(-self.merit, kind="stable"), estimate)

    def _holds(self, count: int, limits: Limits) -> bool:
        return len(replace(self, limits=limits)._crosses(count, estimate=True)) == count

    def _no_room(self, count: int, most: int) -> InputError:
        ways = [f"`count` {most}"] if most else []
        ways += self._other_ways(count)
        problem = f"The candidates and the limits leave room for {most:,} different crosses, not {count:,}."
        if ways:
            return InputError("limits_not_met", f"{problem} The nearest that can be met: {'; or '.join(ways)}.")
        if pairs := int(np.triu(self.parents.possible).sum()):
            problem += f" Without `max_uses` and `max_inbreeding`, `count` can be {min(count, pairs)}."
        return InputError("limits_not_met", problem)

    def _other_ways(self, count: int) -> Iterator[str]:
        """Each changes one limit alone, and is known to have a plan."""
        limits = self.limits
        male, female = limits.uses
        for steps in [(1, 1)] if male == female else [(1, 0), (0, 1)]:
            if (uses := self._fewest_uses(count, steps)) is not None:
                by_sex = ", ".join(f"{n} for {sex}" for sex, n in zip(("males", "females"), uses, strict=True) if n)
                yield f"`max_uses` {uses[0] if male == female else by_sex}"
        if limits.inbreeding is not None and self._holds(count, replace(limits, inbreeding=None)):
            too_inbred = self.Q[self.parents.possible & ~self.allowed]
            levels = np.unique(np.ceil(too_inbred * 1e4 + 1e-6)) / 1e4
            least = bisect_left(levels.tolist(), True, key=lambda F: self._holds(count, replace(limits, inbreeding=F)))
            yield f"`max_inbreeding` {levels[least]:g}"

    def _fewest_uses(self, count: int, steps: tuple[int, int]) -> tuple[int | None, int | None] | None:
        """Raises the limits of the two sexes by these `steps` at a time."""

        def raised(times: int) -> Limits:
            male, female = (most and most + times * step for most, step in zip(self.limits.uses, steps, strict=True))
            return replace(self.limits, uses=(male, female))

        if raised(1) == self.limits or not self._holds(count, raised(2 * count)):
            return None
        return raised(bisect_left(range(2 * count), True, 1, key=lambda times: self._holds(count, raised(times)))).uses


def too_related(count: int, limit: float, least: float) -> InputError:
    return InputError(
        "limits_not_met",
        f"No plan of {count:,} crosses was found with a coancestry as low as {limit:g}. The nearest that can be met is "
        f"`max_coancestry` {rounded_up(least):g}. More crosses or more candidates may allow less.",
    )
