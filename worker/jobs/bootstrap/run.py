"""Checks and runs a `bootstrap` job."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from kinfold.core.base.errors import InputError, Notice, quoted, unknown_name
from kinfold.core.base.exclusions import excluded, gather
from kinfold.core.data.stored import open_phenotypes
from kinfold.core.validation import assessment
from kinfold.core.validation.comparisons import comparisons_table
from kinfold.core.validation.metrics import FEWEST_TO_CORRELATE, Top
from kinfold.core.validation.scores import brier_of_two
from kinfold.core.validation.strata import numbered
from kinfold.worker.analysis import Analysis, Context, Cost, Input, Inputs, Result
from kinfold.worker.jobs.bootstrap.plots import PLOTS
from kinfold.worker.jobs.bootstrap.report import findings
from kinfold.worker.jobs.bootstrap.spec import BootstrapSpec, BootstrapSummary, Source
from kinfold.worker.jobs.validate import verdicts
from kinfold.worker.jobs.validate.spec import ValidateSpec
from kinfold.worker.views.findings import Report
from kinfold.worker.views.tables import table_path

ONE = pl.lit(1, pl.Int64)


def assess(spec: BootstrapSpec, inputs: Inputs) -> Cost:
    source = inputs[spec.source.id]
    for column in (spec.source.observed, spec.source.predicted, spec.source.fold):
        if column and column not in source.summary["columns"]:
            raise unknown_name("column", column, source.summary["columns"])
    if spec.rank_by and source.type != "validate":
        raise InputError("no_genetic_values", "Only a `validate` job has genetic values to score. Leave `rank_by` out.")
    if spec.rank_by == "total_value" and "rank_by" not in source.summary[0]:
        raise InputError("no_genetic_values", "That validation kept no total values. Run it again.")
    pairs, sets = size_of(source)
    return Cost(
        memory=1000 * pairs + 400 * sets * spec.samples + 2**27,
        operations=spec.samples * (1500.0 * pairs + 3e6 * sets),
        fits=0,
        rows=pairs + sets * spec.samples,
        advice="Draw fewer samples.",
    )


def size_of(source: Input) -> tuple[int, int]:
    """About how many (observed, predicted) pairs there are, and in how many sets."""
    if source.type == "phenotypes":
        return source.summary["records"], 1
    return sum(row["predictions" if source.type == "validate" else "n"] for row in source.summary), len(source.summary)


@dataclass(frozen=True)
class Sourced:
    """`predictions` is laid out as a validation's."""

    predictions: pl.DataFrame
    excluded: pl.DataFrame
    tops: dict[str, Top]
    notices: tuple[Notice, ...] = ()
    rank_by: str | None = None


def open_source(spec: Source, context: Context) -> Sourced:
    source = context.inputs[spec.id]
    folder = context.folder(spec.id)
    if spec.observed and spec.predicted:
        phenotypes = open_phenotypes(folder)
        pairs = {"observed": phenotypes.numbers(spec.observed), "predicted": phenotypes.numbers(spec.predicted)}
        table = pl.DataFrame({"record": np.arange(len(phenotypes.ids)) + 1, "id": phenotypes.ids, **pairs})
        folds = pl.Series(phenotypes.labels(spec.fold), dtype=pl.String).fill_null("") if spec.fold else None
        table = table.with_columns(fold=ONE if folds is None else numbered(folds) + 1)
        return bare(table.with_columns(model=pl.lit(spec.predicted), trait=pl.lit(spec.observed)), gather([]))
    left_out = pl.read_parquet(table_path(folder, "excluded"), glob=False).filter(kind="record")
    if source.type == "validate":
        predictions = pl.read_parquet(table_path(folder, "predictions"), glob=False)
        lacking = [name for name in ("family", "level") if name not in predictions.columns]
        predictions = predictions.with_columns(pl.lit(None, pl.String).alias(name) for name in lacking)
        validation = ValidateSpec.model_validate(source.spec)
        return Sourced(predictions, left_out, validation.tops, rank_by=validation.scored_value)
    residuals = pl.read_parquet(table_path(folder, "residuals"), glob=False)
    message = "These errors are those of the records that the model was fitted to. New records will have larger ones."
    table = residuals.with_columns(model=pl.lit("fit"), predicted="fitted", fold=ONE)
    return bare(table, left_out, Notice("fitted_values", message))


def bare(pairs: pl.DataFrame, left_out: pl.DataFrame, *notices: Notice) -> Sourced:
    """From pairs that come without genetic values or a baseline."""
    error = pl.col("observed") - pl.col("predicted")
    parts = [left_out]
    for (trait,), table in pairs.fill_nan(None).group_by("trait", maintain_order=True):
        if table.filter(error.is_not_null())["id"].n_unique() < FEWEST_TO_CORRELATE:
            raise InputError(
                "too_few_records",
                f"Under {FEWEST_TO_CORRELATE} individuals have both an observed and a predicted {quoted([trait])}. "
                "Check the columns, and that each individual has its own id.",
            )
        incomplete = table.filter(error.is_null())["record"]
        parts.append(excluded("record", incomplete, "lacks its observed or its predicted value", trait))
    unknown = dict.fromkeys(("genetic_value", "adjusted", "baseline"), pl.lit(None, pl.Float64))
    unknown |= dict.fromkeys(("family", "level"), pl.lit(None, pl.String))
    predictions = pairs.fill_nan(None).select(
        "model", "trait", ONE.alias("repeat"), "fold", "record", "id", "observed", "predicted", error=error
    )
    predictions = predictions.drop_nulls("error").with_columns(**unknown, scored=True)
    predictions = pl.concat(map(with_brier, predictions.partition_by("trait")), how="diagonal")
    return Sourced(predictions, gather(parts), dict.fromkeys(pairs["trait"].unique(), Top()), notices)


def with_brier(pairs: pl.DataFrame) -> pl.DataFrame:
    """If the trait has two values."""
    if len(categories := pairs["observed"].unique().sort()) != 2:
        return pairs
    brier = brier_of_two(categories.to_numpy(), pairs["observed"].to_numpy(), pairs["predicted"].to_numpy())
    return pairs.with_columns(brier=brier)


def run(spec: BootstrapSpec, context: Context) -> Result:
    source = open_source(spec.source, context)
    resampling = assessment.Resampling(spec.samples, spec.seed)
    source = replace(source, rank_by=spec.rank_by or source.rank_by)
    scored = source.rank_by or "genetic_value"
    assessments = assessment.assess(source.predictions, source.tops, resampling, context.workspace, scored)
    metrics = pl.concat(map(assessment.metrics_table, assessments))
    if context.inputs[spec.source.id].type == "fit":
        # A right model shrinks its fitted values, so their slope is above 1 and a test would reject it.
        metrics = metrics.with_columns(p_value=pl.lit(None, pl.Float64))
    tables = {
        "summary": summarise(source, verdicts.headlines(assessments, metrics), spec.samples),
        "metrics": metrics,
        "comparisons": comparisons_table(assessments),
        "samples": pl.concat(map(assessment.samples_table, assessments)),
        "predictions": source.predictions,
        "excluded": source.excluded,
    }
    return Result(tables, [*source.notices, *verdicts.small_fold_notices(assessments)])


def summarise(source: Sourced, headlines: pl.DataFrame, samples: int) -> pl.DataFrame:
    records = source.predictions.filter("scored").group_by(verdicts.KEYS).agg(records=pl.n_unique("record"))
    left_out = [
        source.excluded.filter(pl.col("trait").fill_null(trait) == trait)["name"].n_unique()
        for trait in headlines["trait"]
    ]
    summary = headlines.with_columns(
        excluded_records=pl.Series(left_out), samples=samples, rank_by=pl.lit(source.rank_by, pl.String)
    )
    return summary.join(records, verdicts.KEYS, maintain_order="left").select(*BootstrapSummary.model_fields)


BOOTSTRAP = Analysis(
    BootstrapSpec, BootstrapSummary, assess, run, PLOTS, Report("Bootstrap of prediction errors", findings)
)
