"""The contributions and the plan under a job's limits, and plain truncation to compare them with."""

from dataclasses import dataclass, replace

import numpy as np

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import Notice
from kinfold.core.base.workspace import Workspace
from kinfold.core.crosses.contributions import Contributions, rounded_up
from kinfold.core.crosses.families import Families
from kinfold.core.crosses.limits import LEAST_LOSS, Limits, Matings, default_coancestry, too_related
from kinfold.core.crosses.plans import Allocation


@dataclass(frozen=True)
class Decision:
    """`plan` and `truncation` are (crosses, 2). `merit` is what the plan judged each pair by."""

    limit: float
    merit: Floats
    plan: Ints
    truncation: Ints
    contributions: Contributions
    optimum: Floats
    frontier: list[Floats]
    notices: list[Notice]


def decide(families: Families, limits: Limits, workspace: Workspace) -> Decision:
    parents = families.parents
    Q = families.Q
    own_merit = families.breeding.aims[0].sign * families.values.genetic[:, 0]
    matings = Matings(parents, Q, own_merit, limits)
    start = matings.some_plan()
    contributions = Contributions(own_merit, Q, parents.sexes, workspace.within(0.7, 0.7).progress)
    unselected = contributions.coancestry(contributions.equal)
    limit = limits.coancestry or default_coancestry(unselected, float(contributions.equal @ np.diag(Q)), len(start))
    merit = families.merit(with_spread=families.by_usefulness)
    allocation = Allocation(merit, matings.allowed, Q, matings.most_uses, start, workspace.within(0.4, 0.4).progress)
    plan, limit, notices = _planned(allocation, limit, limits)
    by_mean = replace(allocation, merit=families.merit(with_spread=False), allowed=parents.possible)
    del allocation
    truncation = by_mean.unlimited()
    optimum = contributions.optimum(limit)
    frontier = contributions.frontier(limit, optimum)
    return Decision(limit, merit, plan, truncation, contributions, optimum, frontier, notices)


def _planned(allocation: Allocation, limit: float, limits: Limits) -> tuple[Ints, float, list[Notice]]:
    """The plan, and the limit that it keeps. Only what a user asked for can be an error: a default gives way."""
    within = allocation.least_related(enough=limit)
    if (least := allocation.coancestry(within)) <= limit:
        return allocation.best(limit, within), limit, []
    if limits.coancestry is None:
        limit = rounded_up(least + LEAST_LOSS * max(1 - least, 0))
        return allocation.best(limit, within), limit, []
    refusal = too_related(len(within), limit, least)
    if limits.count:
        raise refusal
    return within[:0], limit, [Notice("no_plan", refusal.message)]
