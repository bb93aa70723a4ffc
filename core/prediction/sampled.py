"""Intervals and chances from the draws of a Bayesian fit."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from kinfold.core.base.arrays import Floats
from kinfold.core.base.linear import slices

CELLS_AT_ONCE = 2**21
NEWTON_STEPS = 6


def interval(value: Floats, draws: Floats, added: Floats, level: float) -> Floats:
    """(2, candidates), about a `value` with these `draws`. It is widened for the variance that is `added` to theirs."""
    spread = draws.var(axis=1, dtype=np.float64)
    ends = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1) - draws.mean(axis=1, dtype=np.float64)
    return np.asarray(value + ends * np.sqrt(1 + added / np.where(spread > 0, spread, np.inf)))


def chance_of_top(draws: Floats, fraction: float, lower_is_better: bool) -> Floats:
    """The share of the draws in which each candidate is among that `fraction` of the best. Ties share their place."""
    merit = -draws if lower_is_better else draws
    chosen = max(1, round(fraction * len(merit)))
    last = np.partition(merit, -chosen, axis=0)[-chosen]
    above = merit > last
    tied = merit == last
    return np.asarray(np.mean(above + tied * ((chosen - above.sum(axis=0)) / tied.sum(axis=0)), axis=1))


def mixture_interval(means: Floats, variances: Floats, level: float) -> Floats:
    """(2, records): the central interval of the predictive distribution, which has a normal for each draw."""
    parts = slices(len(means), CELLS_AT_ONCE // means.shape[1])
    return np.hstack([np.array(list(_ends(means[rows], variances[rows], level))) for rows in parts])


def _ends(means: Floats, variances: Floats, level: float) -> Iterator[Floats]:
    """By Newton's steps from those of a single normal."""
    sds = np.sqrt(variances)
    overall = np.sqrt(means.var(axis=1) + variances.mean(axis=1))
    for share in ((1 - level) / 2, (1 + level) / 2):
        end = means.mean(axis=1) + special.ndtri(share) * overall
        for _ in range(NEWTON_STEPS):
            z = (end[:, None] - means) / sds
            density = np.mean(np.exp(-(z**2) / 2) / sds, axis=1) / np.sqrt(2 * np.pi)
            step = np.clip((special.ndtr(z).mean(axis=1) - share) / density, -overall / 2, overall / 2)
            end -= step
            if not (np.abs(step) > 1e-3 * overall).any():
                break
        yield end
