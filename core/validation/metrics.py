"""The metrics, each a function of a few sums.

Summing the terms by split scores thousands of splits at once, and summing them with a bootstrap sample's counts as
weights scores that sample. Terms are (k, rows), and their sums (k, ...).
"""

from dataclasses import dataclass, fields
from typing import Literal, get_args

import numpy as np

from kinfold.core.arrays import Bools, Floats, Ints

Metric = Literal[
    "mse",
    "rmse",
    "mae",
    "bias",
    "correlation",
    "r_squared",
    "alpha",
    "beta",
    "skill",
    "predictive_ability",
    "genetic_beta",
    "top_overlap",
    "error_skewness",
    "error_kurtosis",
    "records",
]
METRICS: tuple[Metric, ...] = get_args(Metric)
Scores = dict[str, Floats]

FEWEST_TO_CORRELATE = 3
ROUNDING = 1e-12
"""A variance under this share of the mean square that it was taken from is rounding error."""


@dataclass(frozen=True)
class Top:
    """The share of candidates that a breeder would select, and from which end."""

    fraction: float = 0.2
    lowest: bool = False


@dataclass(frozen=True)
class Pairs:
    """Records of one trait beside what one model made of them. Every array is (rows,), with NaN for what is not known.

    `baseline` is the prediction of the fixed effects alone, and `adjusted` the phenotype less its non-genetic effects.
    """

    individual: Ints
    observed: Floats
    predicted: Floats
    baseline: Floats
    genetic: Floats
    adjusted: Floats

    def __getitem__(self, rows: Ints | Bools) -> "Pairs":
        return Pairs(*(getattr(self, field.name)[rows] for field in fields(self)))


def totals(terms: Floats, group: Ints, groups: int) -> Floats:
    """(k, groups): the sums of the terms in each group."""
    return np.array([np.bincount(group, term, groups) for term in terms], float)


def centre(values: Floats) -> float:
    """Subtracted before taking powers, which would otherwise lose the digits of a trait with a large mean."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else 0.0


def record_terms(pairs: Pairs) -> Floats:
    """The terms of `record_metrics`, which are zero for a record without a prediction."""
    error = pairs.observed - pairs.predicted
    o, p, e = (values - centre(values) for values in (pairs.observed, pairs.predicted, error))
    ee, baseline_error = e * e, pairs.observed - pairs.baseline
    raw = [np.ones(len(o)), pairs.observed, error, abs(error), error**2, baseline_error**2]
    terms = np.array([*raw, o, p, o * o, p * p, o * p, e, ee, ee * e, ee * ee])
    terms[:, np.isnan(error)] = 0
    return terms


@np.errstate(divide="ignore", invalid="ignore")
def record_metrics(sums: Floats) -> Scores:
    """With error = observed - predicted. `alpha` and `beta` regress the observed on the predicted."""
    observed, error, mae, mse, baseline_mse, o, p, oo, pp, op, e, ee, eee, eeee = sums[1:] / sums[0]
    noise = ROUNDING**2 * (observed**2 + oo)
    var_o, var_p, var_e = (varying(xx - x * x, xx, noise) for x, xx in ((o, oo), (p, pp), (e, ee)))
    beta = (op - o * p) / var_p
    correlation = np.clip(beta * np.sqrt(var_p / var_o), -1, 1)
    return {
        "mse": mse,
        "rmse": np.sqrt(mse),
        "mae": mae,
        "bias": -error,
        "correlation": correlation,
        "r_squared": correlation**2,
        "alpha": observed - beta * (observed - error),
        "beta": beta,
        "skill": 1 - mse / varying(baseline_mse, 0, noise),
        "error_skewness": (eee - e * (3 * ee - 2 * e * e)) / (var_e * np.sqrt(var_e)),
        "error_kurtosis": (eeee - e * (4 * eee - e * (6 * ee - 3 * e * e))) / var_e**2 - 3,
        "records": sums[0],
    }


def varying(variance: Floats, mean_square: Floats | float, noise: Floats | float) -> Floats:
    """The variance, or NaN where it is only rounding error."""
    return np.where(variance > ROUNDING * mean_square + noise, variance, np.nan)


@dataclass(frozen=True)
class Individuals:
    """Each individual once for each group that scores it, sorted by group, with the terms of `genetic_metrics`."""

    group: Ints
    individual: Ints
    terms: Floats


def individuals_of(pairs: Pairs, group: Ints, top: Top) -> Individuals:
    """Averages an individual's adjusted phenotypes, and its genetic values, over its records in each group."""
    known = np.flatnonzero(~np.isnan(pairs.genetic + pairs.adjusted))
    key = group[known] * (pairs.individual.max(initial=0) + 1) + pairs.individual[known]
    order = np.argsort(key, kind="stable")
    rows, starts = known[order], np.diff(key[order], prepend=-1) != 0
    place = np.cumsum(starts) - 1
    a, g = (np.bincount(place, x[rows]) / np.bincount(place) for x in (pairs.adjusted, pairs.genetic))
    a, group = a - centre(a), group[rows[starts]]
    best, chosen = (selected(-x if top.lowest else x, group, top.fraction) for x in (a, g))
    terms = np.array([np.ones(len(a)), a, g, a * a, g * g, a * g, chosen, chosen * best])
    return Individuals(group, pairs.individual[rows[starts]], terms)


def selected(merit: Floats, group: Ints, fraction: float) -> Floats:
    """1 for the top fraction of each group and 0 for the rest. Those who tie for the last places share them."""
    _, starts, sizes = np.unique(group, return_index=True, return_counts=True)
    places = np.maximum(1, np.round(fraction * sizes)).astype(int)
    groups = zip(starts.tolist(), sizes.tolist(), places.tolist(), strict=True)
    bar = np.repeat([np.partition(merit[start : start + size], -k)[-k] for start, size, k in groups], sizes)
    above, level = merit > bar, merit == bar
    left = (places - np.add.reduceat(above, starts)) / np.add.reduceat(level, starts)
    return np.asarray(above + level * np.repeat(left, sizes))


@np.errstate(divide="ignore", invalid="ignore")
def genetic_metrics(sums: Floats) -> Scores:
    """From (k, folds, ...) sums. Each fold is centred by itself and weighs as much as it has individuals.

    `predictive_ability` is the mean correlation of adjusted phenotype `a` with genetic value `g`, 0 in a fold where `g`
    is constant. `genetic_beta` is the common slope, `Σ cov(a, g) / Σ var(g)`.
    """
    a, g, aa, gg, ag, chosen, hits = sums[1:] / sums[0]
    var_a, var_g = varying(aa - a * a, aa, 0), varying(gg - g * g, gg, ROUNDING**2 * aa)
    n = np.where((sums[0] >= FEWEST_TO_CORRELATE) & ~np.isnan(var_a), sums[0], 0)
    covariance = np.where(np.isnan(var_g), 0, ag - a * g)

    def total(values: Floats) -> Floats:
        return np.asarray((n * values).sum(axis=0, where=~np.isnan(values)))

    return {
        "predictive_ability": total(np.clip(covariance / np.sqrt(var_a * var_g), -1, 1)) / n.sum(axis=0),
        "genetic_beta": total(covariance) / total(var_g),
        "top_overlap": total(hits) / total(chosen),
    }


def score_splits(pairs: Pairs, split: Ints, splits: int, top: Top) -> Scores:
    """Every metric for each of the splits, as (splits,) arrays."""
    individuals = individuals_of(pairs, split, top)
    scores = record_metrics(totals(record_terms(pairs), split, splits))
    scores |= genetic_metrics(totals(individuals.terms, individuals.group, splits)[:, None])
    return {metric: scores[metric] for metric in METRICS}
