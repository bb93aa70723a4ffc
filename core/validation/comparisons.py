"""Paired comparisons of models: on the same splits, and in the same bootstrap samples."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats
from kinfold.core.validation.assessment import Assessment
from kinfold.core.validation.intervals import UNBIASED
from kinfold.core.validation.metrics import METRICS, Metric

IDEAL: dict[Metric, float] = UNBIASED | dict.fromkeys(
    ("mse", "rmse", "mae", "brier", "error_skewness", "error_kurtosis"), 0
)
"""The better model is the nearer to this. For the other metrics the ideal is 1, which is also the most they reach."""
NAMES = dict.fromkeys(("trait", "model", "other_model", "metric"), pl.String)
NUMBERS = dict.fromkeys(("difference", "lower", "upper", "win_rate", "probability_better"), pl.Float64)


def comparisons_table(assessments: Sequence[Assessment]) -> pl.DataFrame:
    """Each pair of models once for each trait."""
    pairs = [compare(one, other) for one, other in combinations(assessments, 2) if one.trait == other.trait]
    return pl.concat([pl.DataFrame(schema=NAMES | NUMBERS), *pairs]).filter(pl.col("metric") != "records")


def compare(one: Assessment, other: Assessment) -> pl.DataFrame:
    difference = one.estimates - other.estimates
    lower, upper = one.uncertainty.less(other.uncertainty).interval(difference)
    return pl.DataFrame(
        {
            "trait": one.trait,
            "model": one.model,
            "other_model": other.model,
            "metric": METRICS,
            "difference": difference,
            "lower": lower,
            "upper": upper,
            "win_rate": share_won(*(each.splits.select(METRICS).to_numpy().T for each in (one, other))),
            "probability_better": share_won(one.uncertainty.widened_samples(), other.uncertainty.widened_samples()),
        }
    ).fill_nan(None)


@np.errstate(invalid="ignore")
def share_won(one: Floats, other: Floats) -> Floats:
    """For scores with a row for each metric, the share of the columns in which `one` is better. A tie counts half."""
    ideal = np.array([[IDEAL.get(metric, 1)] for metric in METRICS])
    mine = abs(one - ideal)
    theirs = abs(other - ideal)
    won = np.where(np.isclose(mine, theirs, rtol=1e-9, atol=0), 0.5, mine < theirs)
    held = ~np.isnan(mine + theirs)
    return np.asarray((won * held).sum(axis=1) / held.sum(axis=1))
