"""Contributions against another solver, and plans against every plan that there is."""

import re
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from kinfold.core.base.errors import InputError
from kinfold.core.crosses import contributions
from kinfold.core.crosses.contributions import Contributions
from kinfold.core.crosses.matchings import most_crosses
from kinfold.core.crosses.plans import Allocation, uses_in
from tests.harness.textbook import pedigree_matrix


def relatives(rng, count):
    """The coancestries in a deep pedigree, and breeding values."""
    parents = np.array([rng.integers(max(i - 12, 0), i, 2) if i > 5 else (-1, -1) for i in range(count + 10)])
    A = pedigree_matrix(parents)[10:, 10:]
    return A / 2, np.linalg.cholesky(A) @ rng.normal(size=count)


def by_slsqp(objective, sexes, *constraints):
    sums = [{"type": "eq", "fun": lambda c, own=own: c[own].sum() - 1 / len(sexes)} for own in sexes]
    n = sum(map(len, sexes))
    options = {"ftol": 1e-13, "maxiter": 500}
    return optimize.minimize(
        objective, np.full(n, 1 / n), bounds=[(0, 1)] * n, constraints=[*sums, *constraints], options=options
    ).x


@pytest.mark.parametrize("sexes", [[np.arange(40)], [np.arange(0, 40, 4), np.flatnonzero(np.arange(40) % 4)]])
@pytest.mark.parametrize("slack", [0.002, 0.03, 0.15, 2])
def test_contributions_are_the_optimum(monkeypatch, sexes, slack):
    monkeypatch.setattr(contributions, "FEWEST_ADDED", 2)
    Q, merit = relatives(np.random.default_rng(1), 40)
    least = by_slsqp(lambda c: c @ Q @ c, sexes)
    limit = least @ Q @ least + slack
    c = Contributions(merit, Q, sexes).optimum(limit)
    assert_allclose(
        c, by_slsqp(lambda c: -merit @ c, sexes, {"type": "ineq", "fun": lambda c: limit - c @ Q @ c}), atol=1e-4
    )
    assert c @ Q @ c <= limit
    assert_allclose([c[own].sum() for own in sexes], 1 / len(sexes))


def test_a_limit_out_of_reach_gives_the_least_coancestry():
    Q, merit = relatives(np.random.default_rng(2), 40)
    problem = Contributions(merit, Q, [np.arange(40)])
    with pytest.raises(InputError) as raised:
        problem.optimum(0.01)
    nearest = float(re.search(r"`max_coancestry` ([\d.]+\d)", raised.value.message)[1])
    least = by_slsqp(lambda c: c @ Q @ c, problem.sexes)
    assert nearest == pytest.approx(least @ Q @ least, rel=1e-3)
    assert problem.coancestry(problem.optimum(nearest)) <= nearest


def test_clones_share_what_one_of_them_would_get():
    Q, merit = relatives(np.random.default_rng(3), 20)
    twice = np.tile(np.arange(20), 2)
    alone = Contributions(merit, Q, [np.arange(20)]).optimum(0.3)
    cloned = Contributions(merit[twice], Q[np.ix_(twice, twice)], [np.arange(40)]).optimum(0.3)
    assert_allclose(np.bincount(twice, cloned), alone, atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_a_small_plan_is_the_best_of_all(seed):
    rng = np.random.default_rng(seed)
    Q, values = relatives(rng, 8)
    noise = rng.normal(0, 0.2, (8, 8))
    merit = np.add.outer(values, values) + noise + noise.T
    allowed = np.triu(rng.random((8, 8)) < 0.8, 1)
    most_uses = rng.integers(1, 4, 8)
    plans = [np.array(plan) for plan in combinations(np.argwhere(allowed), 3)]
    plans = [plan for plan in plans if (uses_in(plan, 8) <= most_uses).all()]
    allocation = Allocation(merit, allowed | allowed.T, Q, most_uses, plans[0])
    coancestries = np.array([uses_in(plan, 8) @ Q @ uses_in(plan, 8) / 36 for plan in plans])
    limit = np.quantile(coancestries, 0.2) + 1e-9
    assert allocation.coancestry(allocation.least_related(enough=0)) == pytest.approx(coancestries.min())
    found = allocation.best(limit, allocation.least_related(limit))
    best = max(merit[tuple(plan.T)].sum() for plan, own in zip(plans, coancestries, strict=True) if own <= limit)
    assert merit[tuple(found.T)].sum() == pytest.approx(best)


def test_room_is_found_where_first_come_would_block_it():
    """In a path of four, the middle pair leaves the ends without mates. A triangle has room for one."""
    allowed = np.zeros((7, 7), bool)
    allowed[[0, 0, 1, 4, 5, 4], [1, 2, 3, 5, 6, 6]] = True
    found = most_crosses(allowed | allowed.T, np.ones(7, int), 4, np.arange(7))
    assert len(found) == 3
    assert uses_in(found, 7).max() == 1
