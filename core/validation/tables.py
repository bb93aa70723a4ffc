"""The tables of a validation that say what was predicted, in which split, and what could not be."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.base.exclusions import excluded, gather
from kinfold.core.data.study import Study
from kinfold.core.validation.assessment import Assessment
from kinfold.core.validation.metrics import METRICS
from kinfold.core.validation.plan import Plan
from kinfold.core.validation.setup import Setup

SPLIT = ("model", "trait", "repeat", "fold")
INTERNAL = ("train_individuals", "split", "row")
"""The columns of the predictions that only other tables are made from."""


def named(table: pl.DataFrame, study: Study, plan: Plan) -> pl.DataFrame:
    """Turns the numbers of traits and splits into what users see."""
    repeat, fold = np.divmod(table["split"].to_numpy(), plan.folds)
    labels = plan.layout(0).labels
    return table.with_columns(
        trait=pl.Series(study.traits).gather(table["trait"]),
        repeat=repeat + 1,
        fold=fold + 1,
        group=pl.Series(labels).gather(fold) if labels else pl.lit(None, pl.String),
    )


def predictions_table(outcome: Mapping[str, pl.DataFrame], setup: Setup, plan: Plan, adjusted: Floats) -> pl.DataFrame:
    """Its last columns are `INTERNAL`."""
    study = setup.study
    table = outcome["values"]
    if plan.forward:
        table = table.rename({"breeding_value": "value_before"})
        table = table.join(outcome["revised"], ["model", "trait", "row"], "left")
    table = table.sort(pl.col("model").cast(pl.Enum(list(setup.models))), "trait", "split", "row")
    row = table["row"].to_numpy()
    trait = table["trait"].to_numpy()
    table = named(table, study, plan).with_columns(
        **setup.strata.labels(row, trait),
        record=study.records.numbering[row],
        id=pl.Series(study.records.ids).gather(row),
        observed=study.y[row, trait],
        error=study.y[row, trait] - table["predicted"].to_numpy(),
        adjusted=adjusted[row, trait],
    )
    places = "group", "record", "id"
    numbers = "observed", "predicted", "error", "genetic_value", "total_value", "adjusted", "baseline"
    optional = [name for name in ("value_before", "value_after", "tested_parents") if name in table]
    optional += ["liability_scale", "brier"] * setup.has_scores
    return table.select(*SPLIT, *places, *numbers, "family", "level", "seen", *optional, *INTERNAL).fill_nan(None)


def splits_table(predictions: pl.DataFrame, training: pl.DataFrame, assessments: Sequence[Assessment]) -> pl.DataFrame:
    sizes = predictions.group_by(*SPLIT, maintain_order=True).agg(
        pl.first("group", "train_individuals"),
        test_individuals=pl.col("id").n_unique(),
        seen_individuals=pl.col("id").filter("seen").n_unique(),
    )
    tests = pl.concat(each.labelled(each.splits) for each in assessments)
    for side, scores in (("train", training), ("test", tests)):
        scores = scores.select(*SPLIT, pl.col(METRICS).name.prefix(f"{side}_"))
        sizes = sizes.join(scores, SPLIT, how="left", maintain_order="left")
    unscored = pl.col("train_records") == 0
    return sizes.with_columns(
        train_records=pl.when(~unscored).then(pl.col("train_records").cast(pl.Int64)),
        test_records=pl.col("test_records").fill_null(0).cast(pl.Int64),
    ).fill_nan(None)


def check_predicted(predictions: pl.DataFrame, troubles: pl.DataFrame, traits: Sequence[str]) -> None:
    """A job that has nothing to score is an error, and not a table of nulls."""
    scored = predictions.filter("scored")
    if untested := [trait for trait in traits if trait not in scored["trait"].unique()]:
        raise InputError(
            "nothing_to_test",
            f"The scheme tests no record of {quoted(untested)}. Check that the test individuals have the trait, or "
            "leave it out of `traits`.",
        )
    counts = scored.group_by("model", "trait", maintain_order=True).agg(pl.col("genetic_value").count())
    for model, trait, _ in counts.filter(genetic_value=0).rows():
        cause = troubles.filter(model=model, code="not_fitted")["message"].item(0)
        raise InputError("not_fitted", f"Model {quoted([model])} fits no training set of {quoted([trait])}. {cause}")


def trouble_notices(troubles: pl.DataFrame, what: str) -> list[Notice]:
    """`what` names the things that the column `split` numbers."""
    counted = troubles.group_by("model", "code", maintain_order=True).agg(pl.n_unique("split"), pl.first("message"))
    return [
        Notice(code, f"Model {quoted([model])} had this fault in {count:,} of the {what}. {message}")
        for model, code, count, message in counted.rows()
    ]


def unpredicted(predictions: pl.DataFrame) -> tuple[pl.DataFrame, list[Notice]]:
    """The test records that some model could not predict, for the `excluded` table."""
    cause = "a level or effect that it needs is not in the training set"
    lacking = predictions.filter(pl.col("predicted").is_null())
    parts = []
    notices = []
    for (model, trait), table in lacking.group_by("model", "trait", maintain_order=True):
        parts.append(excluded("record", table["record"].unique().sort(), f"not predicted by {model}: {cause}", trait))
        notices.append(
            Notice(
                "not_predicted",
                f"Model {quoted([model])} could not predict {table['record'].n_unique():,} test records of "
                f"{quoted([trait])}, as {cause}. They count towards no model's errors. Where they have genetic values "
                "they do count towards the abilities, `genetic_beta`, `top_overlap` and, within their level, `skill`.",
            )
        )
    return gather(parts), notices
