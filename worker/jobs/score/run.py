"""Reads samples as an upload is read, scores them as `predict` does, and places them in the training population."""

from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl
from pydantic_core import to_json

from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.base.workspace import no_progress
from kinfold.core.data.stored import open_genotypes
from kinfold.core.quality.genotypes import individual_quality, poorly_called
from kinfold.core.readers.genotypes.writer import write_genotypes
from kinfold.core.readers.options import Options
from kinfold.worker.analysis import Context, Input, Result, Tables
from kinfold.worker.datasets.run import DATASET, DatasetSpec
from kinfold.worker.datasets.task import result_of
from kinfold.worker.jobs.fit.spec import FitSpec
from kinfold.worker.jobs.predict import run as predict
from kinfold.worker.jobs.predict.candidates import open_fit
from kinfold.worker.jobs.predict.spec import PredictSpec
from kinfold.worker.jobs.score.samples import calls_of
from kinfold.worker.jobs.score.spec import MOST_EXCLUDED, SampleScore, ScoreRequest, Scores
from kinfold.worker.specs.data import Data
from kinfold.worker.views.tables import table_path, write_tables

SAMPLES, PLANNED = "samples", "planned"
"""In the place of the ids of datasets."""
_open_fit = lru_cache(maxsize=1)(open_fit)
"""A portal scores with one fit again and again, and stored files never change."""


def score(request: ScoreRequest, fit_id: str, related: Data, context: Context) -> Scores:
    """`related` has any pedigree or kinship that adds the samples. The context's `output` is a scratch folder."""
    fit = FitSpec.model_validate(context.inputs[fit_id].spec)
    _check(request, related, fit)
    spec = _as_prediction(request, fit_id, related)
    context, notices = _with_samples(request, fit.data.given["genotypes"], context)
    if request.planned:
        context, of_planned = _with_planned(request, context)
        notices += of_planned
    context.reserve(predict.assess(spec, context.inputs))
    result = predict.run(spec, context, _open_fit)
    tables = result.tables if fit.model.terms.parents else _of_samples(result.tables, context.folder(SAMPLES))
    training = _table(context.folder(fit_id), "predictions").filter(pl.col("records") > 0)
    excluded = tables["excluded"].group_by("kind", "reason", maintain_order=True).head(MOST_EXCLUDED)
    return Scores.model_validate(
        {
            "fit": fit_id,
            "rank_by": fit.value,
            "scores": _scores(tables["predictions"], training).to_dicts(),
            "index": _index(tables["index"], training, context.folder(fit_id)).to_dicts() if fit.index else [],
            **tables["summary"].select("markers", "markers_matched", "markers_flipped").row(0, named=True),
            "excluded": excluded.to_dicts(),
            "warnings": list(map(asdict, dict.fromkeys([*notices, *result.notices]))),
        }
    )


def _check(request: ScoreRequest, related: Data, fit: FitSpec) -> None:
    terms = fit.model.terms
    if not fit.data.genotypes:
        message = "This fit reads no genotypes, so calls tell it nothing. A `predict` job takes the data that it needs."
        raise InputError("no_genotypes", message)
    if terms.parents and not request.planned:
        raise InputError(
            "missing_data",
            f"This fit is of hybrids, and the samples are their parents. List the hybrids in `planned`, each with an "
            f"`id` and {quoted(terms.parents)}.",
        )
    if terms.relationship in ("pedigree", "kinship") and terms.relationship not in related.given:
        message = f"This fit needs the parameter `{terms.relationship}`: a dataset that has the samples beside its own."
        raise InputError("missing_data", message)


def _as_prediction(request: ScoreRequest, fit_id: str, related: Data) -> PredictSpec:
    planned = PLANNED if request.planned else None
    data = Data(genotypes=SAMPLES, phenotypes=planned, **related.given)
    shared = {name: getattr(request, name) for name in ("markers", "flip", "trust_markers", "level")}
    return PredictSpec(type="predict", fit=fit_id, data=data, **shared)


def _with_samples(request: ScoreRequest, training: str, context: Context) -> tuple[Context, list[Notice]]:
    (folder := context.output / SAMPLES).mkdir()
    ploidy = context.inputs[training].summary["ploidy"]
    calls = calls_of(request.samples, ploidy, request.trust_markers, folder)
    if calls.reading.format == "letters":
        _need_alleles(context.folder(training))
    written = write_genotypes(folder, calls, Options(), no_progress)
    individuals = individual_quality(written.genotypes, written.tally)
    call_rate = individuals["call_rate"].mean()
    facts = {"markers": len(written.genotypes.markers), "ploidy": calls.ploidy, "call_rate": call_rate}
    tables = {"individuals": individuals, "excluded": written.excluded}
    read = result_of(tables, written.reading, calls.ids, poorly_called(individuals), first_values=[], **facts)
    return _with_dataset(context, SAMPLES, "genotypes", read)


def _need_alleles(training: Path) -> None:
    if open_genotypes(training).markers.select(pl.coalesce("effect_allele", "other_allele").is_null().all()).item():
        message = "The fit's genotypes name no alleles, so letters cannot be turned into its dosages. Send dosages."
        raise InputError("unnamed_alleles", message)


def _with_planned(request: ScoreRequest, context: Context) -> tuple[Context, list[Notice]]:
    (folder := context.output / PLANNED).mkdir()
    (file := context.output / "planned.json").write_bytes(to_json(request.planned))
    read = DATASET.run(DatasetSpec(kind="phenotypes"), replace(context, output=folder, uploads=[file]))
    assert isinstance(read, Result)
    return _with_dataset(context, PLANNED, "phenotypes", read)


def _with_dataset(context: Context, name: str, kind: str, read: Result) -> tuple[Context, list[Notice]]:
    """With what was read into the scratch folder `name` among the inputs."""
    assert read.description
    folder = context.output / name
    write_tables(read.tables, folder)
    inputs = {**context.inputs, name: Input(name, kind, {}, read.description.model_dump())}
    extended = replace(context, inputs=inputs, folder=lambda id_: folder if id_ == name else context.folder(id_))
    return extended, list(read.notices)


def _of_samples(tables: Tables, samples: Path) -> Tables:
    """Given a pedigree, `predict` has rows for all its members."""
    ids = _table(samples, "individuals").collect()["id"].implode()
    is_theirs = {
        "predictions": pl.col("id").is_in(ids),
        "index": pl.col("id").is_in(ids),
        "excluded": pl.col("name").is_in(ids) | (pl.col("kind") != "individual"),
    }
    return {name: table.filter(is_theirs.get(name, True)) for name, table in tables.items()}


def _table(folder: Path, name: str) -> pl.LazyFrame:
    return pl.scan_parquet(table_path(folder, name), glob=False)


def _scores(predictions: pl.DataFrame, training: pl.LazyFrame) -> pl.DataFrame:
    """A fit that ranks nobody gives no percentiles. One from before there were total values has only the genetic."""
    total = "total_value" if "total_value" in training.collect_schema() else "genetic_value"
    known = training.drop_nulls("rank").select("trait", "genetic_value", pl.col(total).alias("total_value")).collect()
    parts = []
    for own in predictions.partition_by("trait"):
        population = known.filter(trait=own["trait"][0])
        genetic, whole = (percentiles(own[value], population[value]) for value in ("genetic_value", "total_value"))
        parts.append(own.with_columns(percentile=genetic, total_percentile=whole))
    return pl.concat(parts).select(*SampleScore.model_fields)


def _index(index: pl.DataFrame, training: pl.LazyFrame, fit: Path) -> pl.DataFrame:
    known = _table(fit, "index").join(training, "id", how="semi").select("index").collect()["index"]
    return index.select("id", "index", percentile=percentiles(index["index"], known)).fill_nan(None)


def percentiles(values: pl.Series, population: pl.Series) -> pl.Series:
    """The percentage of the population below each value. Those that equal it count half."""
    ordered = np.sort(population.drop_nulls().to_numpy())
    x = values.cast(pl.Float64).to_numpy()
    twice_below = np.searchsorted(ordered, x, "left") + np.searchsorted(ordered, x, "right")
    is_known = ~np.isnan(x) & (len(ordered) > 0)
    return pl.Series(np.where(is_known, 50 * twice_below / max(len(ordered), 1), np.nan), nan_to_null=True)
