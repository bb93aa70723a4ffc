"""Ranked lists: by a trait's genetic value, in each environment, or by a selection index."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats
from kinfold.core.prediction.predictor import Predictor, Scores


def rank(column: str, lower_is_better: bool = False) -> pl.Expr:
    """1 is the best. Values that differ by rounding error alone tie, and share the better rank."""
    values = pl.col(column).fill_nan(None)
    rounded = (values / values.abs().max()).fill_nan(0).round(10)
    return rounded.rank("min", descending=not lower_is_better).cast(pl.Int64)


def _rank_by(predictor: Predictor, lower_is_better: bool) -> pl.Expr:
    """A fit that did not converge ranks nobody."""
    if any(notice.code == "not_converged" for notice in predictor.notices):
        return pl.lit(None, pl.Int64)
    return rank("genetic_value", lower_is_better)


def reliability(pev: Floats, prior: Floats) -> Floats:
    """1 - PEV / Var(g). Without genetic variance nothing is known, so it is 0."""
    share = np.clip(1 - pev / np.where(prior == 0, 1, prior), 0, 1)
    return np.where((prior == 0) & ~np.isnan(pev), 0.0, share)


def candidate_table(
    predictor: Predictor, ids: list[str], scores: Scores, level: float, lower_is_better: bool
) -> pl.DataFrame:
    value = predictor.genetic_values(scores)
    pev = predictor.pev(scores)
    error = pev + scores.allowance
    margin = predictor.margin(error, level)
    prior = predictor.variances.get("genetic", np.nan) * scores.kinship
    # Without a residual variance the textbook's reliability is 1, which no records can show.
    columns = {
        "genetic_value": value,
        "pev": pev,
        "reliability": reliability(error if predictor.reproduces else pev, prior),
    }
    interval = {"lower": value - margin, "upper": value + margin}
    table = pl.DataFrame({"trait": predictor.trait, "id": ids} | columns | interval)
    return table.with_columns(rank=_rank_by(predictor, lower_is_better))


def environment_table(
    predictor: Predictor, ids: list[str], scores: Scores, environments: list[str], lower_is_better: bool
) -> pl.DataFrame:
    """The overall genetic value plus the deviation in each environment, one environment after another."""
    values = predictor.genetic_values(scores)[:, None] + scores.random[:, 1:]
    tables = (
        pl.DataFrame({"trait": predictor.trait, "environment": name, "id": ids, "genetic_value": column})
        for name, column in zip(environments, values.T, strict=True)
    )
    return pl.concat(table.with_columns(rank=_rank_by(predictor, lower_is_better)) for table in tables)


def index_table(predictions: pl.DataFrame, weights: Mapping[str, float]) -> pl.DataFrame:
    """Σ weight · genetic value over the weighted traits, best first. A value without a rank gives no index."""
    values = predictions.filter(pl.col("trait").is_in(list(weights))).unique(["trait", "id"], maintain_order=True)
    ranked = pl.when(pl.col("rank").is_not_null()).then("genetic_value").otherwise(np.nan)
    terms = ranked * pl.col("trait").replace_strict(weights, return_dtype=pl.Float64)
    table = values.with_columns(index=terms).group_by("id", maintain_order=True).agg(pl.col("index").sum())
    return table.with_columns(rank=rank("index")).sort("rank", "id", nulls_last=True)
