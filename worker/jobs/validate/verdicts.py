"""What the metrics come to: the summary of each model, and whether the required bounds are met."""

from collections.abc import Sequence

import polars as pl

from kinfold.core.base.errors import Notice, quoted
from kinfold.core.validation.assessment import Assessment
from kinfold.core.validation.bootstrap import SMALL_FOLD
from kinfold.worker.studies.comparison_spec import Requirement

KEYS = ("model", "trait")


def headlines(assessments: Sequence[Assessment], metrics: pl.DataFrame) -> pl.DataFrame:
    """A row for each model and trait, with each estimate as a column, and the tests of alpha and beta."""
    counts = pl.DataFrame(
        [(each.model, each.trait, each.individuals, len(each.splits), each.pooled) for each in assessments],
        [*KEYS, "individuals", "splits", "pooled"],
        orient="row",
    )
    estimates = metrics.pivot("metric", index=KEYS, values="estimate").drop("records")
    tests = metrics.pivot("metric", index=KEYS, values="p_value").select(
        *KEYS, pl.col("alpha", "beta").name.suffix("_p_value")
    )
    return counts.join(estimates, KEYS, maintain_order="left").join(tests, KEYS, maintain_order="left")


def ranked(summary: pl.DataFrame) -> pl.DataFrame:
    """By predictive ability, unless folds are too small for it or no model has any genetic values.

    Under `skill` the order is that of `mse`: the same where the fixed effects are, and still fair where they differ.
    In new environments there is no `mse`, and `skill` itself decides.
    """
    no_ability = (pl.col("predictive_ability").fill_null(0) == 0).all().over("trait")
    by_skill = pl.col("pooled") | no_ability
    error = pl.when(pl.col("mse").is_null().all().over("trait")).then(-pl.col("skill")).otherwise("mse")
    loss = pl.when(by_skill).then(error).otherwise(-pl.col("predictive_ability"))
    return summary.with_columns(
        verdict_metric=pl.when(by_skill).then(pl.lit("skill")).otherwise(pl.lit("predictive_ability")),
        rank=loss.round_sig_figs(10).rank("min").over("trait").cast(pl.Int64),
    )


def small_fold_notices(assessments: Sequence[Assessment]) -> list[Notice]:
    if not (traits := list(dict.fromkeys(each.trait for each in assessments if each.pooled))):
        return []
    message = (
        f"The folds of {quoted(traits)} have under {SMALL_FOLD} individuals each, so their predictions are pooled. "
        "That biases correlations downward, most of all for a weak trait, where they and the slopes get no interval. "
        "Judge the models by `skill` and `mse`."
    )
    return [Notice("small_folds", message)]


def checks_table(requirements: Sequence[Requirement], metrics: pl.DataFrame) -> pl.DataFrame:
    """A row for each bound and each model and trait that it binds."""
    rows = []
    for bound in requirements:
        for model, trait, value in metrics.filter(metric=bound.metric).select(*KEYS, bound.on).iter_rows():
            if bound.model in (None, model) and bound.trait in (None, trait):
                rows.append((model, trait, bound.metric, bound.on, bound.min, bound.max, value, meets(bound, value)))
    schema = dict.fromkeys((*KEYS, "metric", "on"), pl.String) | dict.fromkeys(("min", "max", "value"), pl.Float64)
    return pl.DataFrame(rows, schema | {"passed": pl.Boolean}, orient="row")


def meets(bound: Requirement, value: float | None) -> bool:
    return value is not None and (bound.min is None or value >= bound.min) and (bound.max is None or value <= bound.max)
