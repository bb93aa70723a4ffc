"""From the rows of all the trials to a result: its tables, its warnings and the dataset for a second stage."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.data.phenotypes import USUAL_CODES
from kinfold.worker.analysis import NewDataset
from kinfold.worker.jobs.trial.spec import TrialSpec, weight_column


def _numbers(*names: str) -> dict[str, type[pl.DataType]]:
    return dict.fromkeys(names, pl.Float64)


SCHEMAS = {
    "summary": {"records": pl.Int64, "entries": pl.Int64}
    | _numbers("mean", "heritability", "cv", "sed", "lsd", "error_df")
    | {"outliers": pl.Int64, "best_check": pl.String, "ahead_of_check": pl.Int64, "better_than_check": pl.Int64}
    | {"notes": pl.String, "reason": pl.String},
    "means": {"id": pl.String, "records": pl.Int64}
    | _numbers("mean", "se", "lower", "upper", "weight", "genetic_value", "reliability")
    | {"rank": pl.Int64, "check": pl.Boolean}
    | _numbers("percent_of_checks", "check_difference", "check_difference_se")
    | {"versus_check": pl.String},
    "variance_components": {"component": pl.String}
    | _numbers("estimate", "se", "lower", "upper")
    | {"boundary": pl.Boolean},
    "residuals": {"record": pl.Int64, "id": pl.String, "field": pl.String}
    | _numbers("row", "column", "observed", "trend", "fitted", "residual", "studentised_residual"),
    "outliers": {"record": pl.Int64, "id": pl.String}
    | _numbers("observed", "expected", "studentised_residual")
    | {"excluded": pl.Boolean},
}
OF_CHECKS = ("check", "percent_of_checks", "check_difference", "check_difference_se", "versus_check")


def in_shape(name: str, rows: pl.DataFrame, spec: TrialSpec) -> pl.DataFrame:
    """With the columns that the spec calls for, whichever trials could fill them."""
    spatial = spec.model.spatial
    wanted = {"trial": spec.by, "field": spatial and spatial.by}
    wanted |= dict.fromkeys(("row", "column"), spatial) | dict.fromkeys(OF_CHECKS, spec.checks)
    schema = {"trait": pl.String, "trial": pl.String} | SCHEMAS[name]
    return rows.select(
        (pl.col(column) if column in rows else pl.lit(None)).cast(dtype).alias(column)
        for column, dtype in schema.items()
        if wanted.get(column, True)
    )


def check_some_fitted(summary: pl.DataFrame, spec: TrialSpec) -> None:
    if "reason" not in summary or summary["reason"].has_nulls():
        return
    first = summary.row(0, named=True)
    message = f"No trial can be fitted. {_place(first, spec)}: {first['reason']}"
    if first["code"] == "shared_positions":
        message += " If the records are of several trials, name the columns that tell those apart in the job's `by`."
    raise InputError(first["code"], message)


def trial_notices(summary: pl.DataFrame, notes: pl.DataFrame | None, spec: TrialSpec) -> Iterator[Notice]:
    """One for each kind of trouble, however many trials have it."""
    troubles = []
    if notes is not None:
        by_kind = notes.group_by("trait", "trial", "code", maintain_order=True)
        troubles.append(by_kind.agg(pl.col("message").str.join(" ")))
    if "reason" in summary:
        failed = summary.drop_nulls("reason").with_columns(code=pl.lit("trial_not_fitted"))
        troubles.append(failed.with_columns(message="Not fitted. " + pl.col("reason")))
    for table in troubles:
        for (code,), rows in table.group_by("code", maintain_order=True):
            first = rows.row(0, named=True)
            others = f" The `summary` has {len(rows) - 1:,} more like this." if len(rows) > 1 else ""
            yield Notice(code, f"{_place(first, spec)}: {first['message']}{others}")


def _place(row: dict[str, str], spec: TrialSpec) -> str:
    trial = f" in {quoted([row['trial']])}" if spec.by else ""
    return f"For {quoted([row['trait']])}{trial}"


def second_stage(means: pl.DataFrame, trials: pl.DataFrame, spec: TrialSpec, folder: Path) -> list[NewDataset]:
    """A row for each entry in each trial. `trials` has each `trial` with its columns of `by`."""
    means = means.drop_nulls("mean")
    if means.is_empty():
        return []
    keys = ["id", "trial"] if spec.by else ["id"]
    table = means.select(keys).unique(maintain_order=True)
    if spec.by:
        table = table.join(trials, "trial", maintain_order="left")
    for trait in spec.traits:
        columns = pl.col("mean").alias(trait), pl.col("weight").alias(weight_column(trait))
        table = table.join(means.filter(trait=trait).select(*keys, *columns), keys, how="left", maintain_order="left")
    table.write_csv(path := folder / "means.csv")
    # Nothing in this file is left for the reader to guess.
    layout = {
        "format": "wide",
        "id_column": "id",
        "header_row": 1,
        "separator": ",",
        "decimal": ".",
        "encoding": "utf-8",
    }
    return [NewDataset("phenotypes", "adjusted means", [path], layout | {"not_missing": list(map(str, USUAL_CODES))})]
