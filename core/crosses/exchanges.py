"""Improves a plan by exchanges, until none helps.

With u the uses of the parents, the aim is Σ scores of the crosses + bonus'u - penalty · u'Qu, and no exchange may take
u'Qu above a ceiling. A cross can lose one parent for another, trade mates with another cross, or make way for any of
some spare pairs. A pair that is not allowed has the score -∞.
"""

import numpy as np

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.compiled import compiled

MOST_SWEEPS = 30


@compiled
def improved(
    plan: Ints, scores: Floats, Q: Floats, most_uses: Ints, spares: Ints, bonus: Floats, penalty: float, ceiling: float
) -> Ints:
    plan = plan.copy()
    n = len(Q)
    own = np.diag(Q).copy()
    left = most_uses.copy()
    Qu = np.zeros(n)
    taken = np.zeros((n, n), np.bool_)
    total = 0.0
    for k in range(len(plan)):
        total += _enter(plan[k, 0], plan[k, 1], 1, Q, Qu, left, taken)
    for _ in range(MOST_SWEEPS):
        changed = False
        for k in range(len(plan)):
            a, b = plan[k, 0], plan[k, 1]
            total += _enter(a, b, -1, Q, Qu, left, taken)
            added = 2 * (Qu[a] + Qu[b] + Q[a, b]) + own[a] + own[b]
            best = scores[a, b] + bonus[a] + bonus[b] - penalty * added + 1e-9 * (1 + penalty)
            for m in range(2 * n + len(spares)):
                if m < n:
                    i, j = a, m
                elif m < 2 * n:
                    i, j = b, m - n
                else:
                    i, j = spares[m - 2 * n, 0], spares[m - 2 * n, 1]
                added = 2 * (Qu[i] + Qu[j] + Q[i, j]) + own[i] + own[j]
                value = scores[i, j] + bonus[i] + bonus[j] - penalty * added
                if value > best and total + added <= ceiling and not taken[i, j] and min(left[i], left[j]) > (i == j):
                    best = value
                    plan[k, 0], plan[k, 1] = i, j
                    changed = True
            total += _enter(plan[k, 0], plan[k, 1], 1, Q, Qu, left, taken)
        if not (_trade_mates(plan, scores, taken) or changed):
            break
    return plan


@compiled
def _enter(a: int, b: int, sign: int, Q: Floats, Qu: Floats, left: Ints, taken: Bools) -> float:
    """Adds a cross to the plan, or with a negative `sign` takes it out. Gives the change in u'Qu."""
    change = 2 * sign * (Qu[a] + Qu[b]) + Q[a, a] + Q[b, b] + 2 * Q[a, b]
    for i in range(len(Qu)):
        Qu[i] += sign * (Q[a, i] + Q[b, i])
    left[a] -= sign
    left[b] -= sign
    taken[a, b] = taken[b, a] = sign > 0
    return float(change)


@compiled
def _trade_mates(plan: Ints, scores: Floats, taken: Bools) -> bool:
    """a × b and c × d become a × d and c × b, which leaves every parent's uses as they are."""
    changed = False
    for k in range(len(plan)):
        for m in range(k):
            for side in range(2):
                a, b, c, d = plan[k, 0], plan[k, 1], plan[m, side], plan[m, 1 - side]
                better = scores[a, d] + scores[b, c] > scores[a, b] + scores[c, d] + 1e-9
                if better and not (taken[a, d] or taken[b, c] or (a == b and c == d)):
                    taken[a, b] = taken[b, a] = taken[c, d] = taken[d, c] = False
                    taken[a, d] = taken[d, a] = taken[b, c] = taken[c, b] = True
                    plan[k, 1], plan[m, 1 - side] = d, b
                    changed = True
    return changed
