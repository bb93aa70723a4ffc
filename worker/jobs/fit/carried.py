"""Columns that go with each individual into `predictions`, and the genetic trend over one of them."""

from collections.abc import Sequence
from typing import Annotated

import polars as pl
from pydantic import Field

from kinfold.core.base.errors import InputError, quoted, unknown_name
from kinfold.core.data.pedigree import Pedigree
from kinfold.core.data.phenotypes import spreadsheet_errors
from kinfold.core.data.records import Records
from kinfold.worker.analysis import Inputs
from kinfold.worker.specs.base import Name
from kinfold.worker.specs.data import Data

Carry = Annotated[list[Name], Field(max_length=20)]

ESTIMATES = ("value", "pev", "reliability", "lower", "upper", "rank")
TAKEN = {
    *("trait", "id", "record", "records", "genetic_value", "maternal_value", "inbreeding", "stability", "index"),
    *("parent1", "parent2", "predicted"),
    *ESTIMATES[1:],
    *(f"total_{name}" for name in ESTIMATES),
}
MOST_LEVELS = 500
DATE = r"^(?:(\d{4})[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d{4})|((?:19|20)\d\d)[01]\d[0-3]\d$|(\d{4})$)"


def check_carried(carry: Sequence[str], trend: str | None, data: Data, inputs: Inputs) -> None:
    sources = filter(None, (data.pedigree, data.covariates, data.phenotypes))
    known = [column for source in sources for column in inputs[source].summary.get("columns") or ()]
    for column in (*carry, *filter(None, [trend])):
        if column not in known:
            raise unknown_name("column", column, known)
    if taken := [column for column in carry if column in TAKEN or column.startswith(("probability_", "predicted_"))]:
        message = f"`carry` names {quoted(taken)}, a name that `predictions` has already. Rename it in the file."
        raise InputError("column_taken", message)


def of_individuals(column: str, pedigree: Pedigree | None, records: Records | None) -> pl.DataFrame:
    """`id` and `text`, from the pedigree, or else from the covariates or the phenotypes."""
    if pedigree and column in pedigree.columns:
        return _of_pedigree(column, pedigree)
    assert records
    table = records.covariates if records.covariates and column in records.covariates.columns else records.phenotypes
    values = pl.DataFrame({"id": table.ids, "text": table.text(column)}).drop_nulls().unique(maintain_order=True)
    if len(twice := values.filter(pl.col("id").is_duplicated()).sort("id", maintain_order=True).head(2)):
        raise InputError(
            "column_varies",
            f"{quoted([column])} cannot describe individuals: {quoted(twice['id'][:1])} has the values "
            f"{quoted(twice['text'])} in its records. Name a column that is the same in all.",
        )
    return values


def _of_pedigree(column: str, pedigree: Pedigree) -> pl.DataFrame:
    values = pl.DataFrame({"id": pedigree.ids, "text": pedigree.columns[column]}).drop_nulls()
    if len(bad := values.filter(spreadsheet_errors(values["text"]))):
        raise InputError(
            "spreadsheet_error",
            f"The pedigree's column {quoted([column])} has a spreadsheet's error, {quoted(bad['text'][:1])}, for "
            f"{quoted(bad['id'])}. Correct it, or upload again with it in the `missing` option.",
        )
    return values


def with_carried(table: pl.DataFrame, carried: dict[str, pl.DataFrame]) -> pl.DataFrame:
    for column, values in carried.items():
        own = values.select("id", _typed(values["text"]).alias(column))
        table = table.join(own, "id", how="left", maintain_order="left")
    return table


def trend_levels(column: str, values: pl.DataFrame) -> pl.DataFrame:
    """`id` and `level`. A date stands for its year."""
    years = values["text"].str.extract_groups(DATE).struct.unnest().select(pl.coalesce(pl.all())).to_series()
    levels = _typed(values["text"] if years.has_nulls() else years)
    if (count := levels.n_unique()) > MOST_LEVELS:
        raise InputError(
            "too_many_levels",
            f"{quoted([column])} has {count:,} different values, and `trend` takes at most {MOST_LEVELS}. Name a "
            "column of years, dates or generations.",
        )
    return values.select("id", level=levels)


def trend_table(predictions: pl.DataFrame, levels: pl.DataFrame) -> pl.DataFrame:
    names = ("genetic_value", "total_value", "maternal_value", "inbreeding", "reliability")
    means = [pl.col(name).fill_nan(None).mean() for name in names if name in predictions]
    table = predictions.join(levels, "id", maintain_order="left").sort("level", maintain_order=True)
    table = table.group_by("trait", "level", maintain_order=True).agg(
        pl.len().cast(pl.Int64).alias("individuals"), *means
    )
    return pl.concat([table.filter(trait=trait) for trait in predictions["trait"].unique(maintain_order=True)])


def _typed(text: pl.Series) -> pl.Series:
    """Numbers, so that they can be filtered and sorted as such, unless that would change a code such as 007."""
    if text.str.contains(r"^-?(0|[1-9]\d{0,14})$").all():
        return text.cast(pl.Int64)
    return text.cast(pl.Float64) if text.str.contains(r"^-?(0|[1-9]\d{0,14})(\.\d+)?$").all() else text
