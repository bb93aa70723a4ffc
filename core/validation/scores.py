"""Traits in ordered categories: the Brier score, the area under the ROC curve, and liabilities in the trait's units."""

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.methods.method import TraitFit

STEP = 0.01
"""Of liability, for a derivative."""


def brier_of_fit(fit: TraitFit, records: Ints, observed: Floats) -> Floats:
    """Half of Σ(p - 1[observed])² over the categories, which for two is the usual score. NaN without a link."""
    p = fit.probabilities(records)
    if fit.link is None or p is None:
        return np.full(len(records), np.nan)
    of_observed = np.sum(p * (fit.link.categories == observed[:, None]), axis=1)
    return np.asarray((np.sum(p * p, axis=1) - 2 * of_observed + 1) / 2)


def brier_of_two(categories: Floats, observed: Floats, predicted: Floats) -> Floats:
    """Any prediction of a trait with two values stands for a probability, once it is kept between them."""
    low, high = categories
    return np.asarray(((observed - np.clip(predicted, low, high)) / (high - low)) ** 2)


def liability_scale(fit: TraitFit) -> float:
    """What a unit of liability adds to the expected score of the average training record. 1 without a link."""
    if (link := fit.link_of(fit.training.records)) is None:
        return 1
    prediction = fit.predict(fit.training.records)
    liability = prediction.background + prediction.total
    return float(np.mean(link.expected(liability + STEP) - link.expected(liability - STEP)) / (2 * STEP))


def score_terms(observed: Floats, predicted: Floats, brier: Floats, group: Ints) -> Floats:
    """(4, rows): whether a record counts towards the mean Brier score, and with what, and the same for the AUC."""
    known = ~np.isnan(observed + predicted + brier)
    values = np.full((2, len(known)), np.nan)
    values[0, known] = brier[known]
    if len(categories := np.unique(observed[known])) == 2:
        values[1, known] = _auc_terms(observed[known] == categories[1], predicted[known], group[known])
    return np.stack([~np.isnan(values), np.nan_to_num(values)], axis=1).reshape(4, -1)


def _auc_terms(is_case: Bools, predicted: Floats, group: Ints) -> Floats:
    """Their mean in a group is its AUC, and each departs from that by its record's influence (DeLong et al. 1988).

    So a bootstrap sample can weigh them like any other term. A group with one outcome has NaN.
    """
    rank = pl.col("predicted").round_sig_figs(12).rank()
    own = pl.len().over("group", "is_case")
    others = pl.len().over("group") - own
    beaten = (rank.over("group") - rank.over("group", "is_case")) / others
    table = pl.DataFrame({"is_case": is_case, "predicted": predicted, "group": group})
    table = table.with_columns(
        rightly=pl.when("is_case").then(beaten).otherwise(1 - beaten), weight=(own + others) / own
    )
    auc = pl.mean("rightly").over("group")
    return table.select(auc + pl.col("weight") * (pl.col("rightly") - auc)).to_series().to_numpy()
