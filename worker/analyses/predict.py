"""The `predict` job: score new candidates with a stored fit, without refitting."""

from typing import Literal

import numpy as np
import polars as pl
from pydantic import ConfigDict, Field

from kinfold.core.data.stored import open_genotypes, open_kinship, open_pedigree
from kinfold.core.errors import InputError, Notice, quoted, unknown_name
from kinfold.core.exclusions import excluded, gather
from kinfold.core.prediction.batch import different_ploidy
from kinfold.core.prediction.candidates import Candidates, extended_relationship
from kinfold.core.prediction.forecast import NewRecords, forecast
from kinfold.core.prediction.new_records import new_records, plain_records
from kinfold.core.prediction.predictor import Predictor, Scores
from kinfold.core.prediction.ranking import candidate_table, environment_table, index_table
from kinfold.core.prediction.stored import open_model
from kinfold.core.records import Records
from kinfold.worker.analyses.fit import NO_ERRORS, FitSpec
from kinfold.worker.analysis import Analysis, Context, Cost, Inputs, Result
from kinfold.worker.specs.base import Name, Reference, ResourceId, Schema, Spec
from kinfold.worker.specs.data import Data, Direction
from kinfold.worker.specs.index import Index
from kinfold.worker.studies.costs import BASELINE
from kinfold.worker.studies.models import terms_of
from kinfold.worker.studies.opening import open_records, poorly_called, unread_markers


class PredictSpec(Spec):
    """Scores and ranks new individuals with the model that a `fit` job stored."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"type": "predict", "fit": "FIT_JOB_ID", "data": {"genotypes": "GENOTYPES_ID"}}]
        }
    )

    type: Literal["predict"]
    """Names the job type."""
    fit: ResourceId
    """The id of the `fit` job whose model to use."""
    data: Data
    """The candidates: their `genotypes`, or for a model fitted on a pedigree or kinship, one that adds them to it.
    Optional `phenotypes` are planned records, with the model's columns (such as site) but no need of the traits."""
    direction: dict[Name, Direction] = Field(default={}, max_length=100)
    """For each trait, whether `higher` or `lower` values rank first, where that should differ from the fit's."""
    index: Index | None = None
    """Also rank the candidates on several traits at once. Null takes the fit's index, if it has one."""
    level: float = Field(default=0.95, gt=0, le=0.9999)
    """The chance that an interval holds the true value."""

    def references(self) -> list[Reference]:
        return [Reference("fit", self.fit, ("fit",)), *self.data.references()]


class PredictSummary(Schema):
    """The scoring of one trait."""

    trait: str
    """The trait that was predicted."""
    individuals: int
    """Candidates scored."""
    records: int
    """Planned records that got a predicted value."""
    excluded_records: int
    """Planned records that did not. The `excluded` table gives the reason for each."""
    markers: int
    """Markers that the model reads."""
    markers_matched: int
    """How many of those the new genotypes have. The others are taken as unknown, which lowers reliability."""
    markers_flipped: int
    """Matched markers that counted the other allele, and were recoded."""
    mean_reliability: float | None
    """The mean over the candidates of how far a genetic value can be trusted if the model is right, from 0 to 1."""


def assess(spec: PredictSpec, inputs: Inputs) -> Cost:
    fit = FitSpec.model_validate(inputs[spec.fit].spec)
    _check_data(spec, fit, inputs)
    if strangers := [trait for trait in spec.direction if trait not in fit.traits]:
        raise unknown_name("trait", strangers[0], fit.traits)
    if spec.index:
        spec.index.check(fit.traits)
    new = [inputs[dataset].summary for dataset in spec.data.given.values()]
    count, training = (
        max(each["individuals"] for each in new),
        max(row["individuals"] for row in inputs[spec.fit].summary),
    )
    markers, rows = max(each["markers"] or 0 for each in new), count + max(each["records"] or 0 for each in new)
    return Cost(
        memory=2 * BASELINE + 300 * rows * len(fit.traits) + 1500 * markers,
        operations=2.0 * count * training * (markers + training * len(fit.traits)),
        rows=rows * len(fit.traits),
        advice="Score the candidates in several smaller batches.",
    )


def _check_data(spec: PredictSpec, fit: FitSpec, inputs: Inputs) -> None:
    terms, given = terms_of(fit.model), spec.data.given
    needed = set(fit.data.given) - {"phenotypes", "covariates"} or {"phenotypes"}
    if "covariates" in given:
        needed.add("phenotypes")
    if lacking := sorted(needed - set(given)):
        raise InputError("missing_data", f"This fit needs `data.{lacking[0]}` for the candidates.")
    if unused := sorted(set(given) - needed - {"phenotypes", "covariates"}):
        raise InputError("unused_data", f"This fit would ignore `data.{unused[0]}`. Leave it out.")
    if spec.index and not (terms.relationship or terms.uses_genotypes):
        raise InputError("no_genetic_values", "`index` needs genetic values, and this fit has no genetic term.")
    if "genotypes" in given:
        ours, theirs = (inputs[data.given["genotypes"]].summary["ploidy"] for data in (fit.data, spec.data))
        if ours != theirs:
            raise different_ploidy(ours, theirs)
    if "phenotypes" in given:
        columns = [
            c for kind in ("phenotypes", "covariates") if kind in given for c in inputs[given[kind]].summary["columns"]
        ]
        for column in (
            column for product in (*terms.factors, *(s.columns for s in terms.covariates)) for column in product
        ):
            if column not in columns:
                raise unknown_name("column", column, columns)


def run(spec: PredictSpec, context: Context) -> Result:
    fit = FitSpec.model_validate(context.inputs[spec.fit].spec)
    records = open_records(spec.data, context) if spec.data.phenotypes else None
    candidates = _candidates(spec, fit, records, context)
    model, ids, direction = candidates.model, candidates.ids, fit.direction | spec.direction
    left_out, planned = [_left_out(spec, candidates, context)], len(records or ())
    if records:
        records, new, strangers = new_records(model, records, ids)
        left_out.append(strangers)
    else:
        new = plain_records(model, ids)
    predictions, environments = [], []
    for predictor, scores in zip(candidates.predictors, candidates.scores(), strict=True):
        lower = direction.get(predictor.trait) == "lower"
        predictions.append(_predictions(predictor, ids, scores, records, new, spec.level, lower))
        if model.environments:
            environments.append(environment_table(predictor, ids, scores, model.environments.labels, lower))
    table = pl.concat(predictions).fill_nan(None)
    if not (model.relationship or candidates.genotypes):
        table = table.with_columns(pl.when(False).then(pl.col("genetic_value", "pev", "lower", "upper", "rank")))
    tables = {"predictions": table, "summary": _summary(table, candidates, planned)}
    tables["excluded"] = gather([*left_out, *_unpredicted(table)])
    if environments:
        tables["environment_predictions"] = pl.concat(environments)
    if index := spec.index or fit.index:
        sds = {predictor.trait: predictor.genetic_sd for predictor in candidates.predictors}
        tables["index"] = index_table(table, index.raw_weights(sds, direction))
    return Result(tables, _notices(spec, fit, tables["summary"], context))


def _candidates(spec: PredictSpec, fit: FitSpec, records: Records | None, context: Context) -> Candidates:
    (model, predictors), data, workspace = open_model(context.folder(spec.fit)), spec.data, context.workspace
    related = (
        open_pedigree(context.folder(data.pedigree))
        if data.pedigree
        else open_kinship(context.folder(data.kinship))
        if data.kinship
        else None
    )
    training, genotypes = (
        open_genotypes(context.folder(each)) if each else None for each in (fit.data.genotypes, data.genotypes)
    )
    relationship = extended_relationship(model, related, workspace) if related else None
    candidates = Candidates(
        model, predictors, workspace, training, genotypes, relationship, records.ids if records else ()
    )
    if not candidates.ids:
        raise InputError("no_shared_ids", f"The new genotypes and the {model.relationship} share no id.")
    return candidates


def _predictions(
    predictor: Predictor,
    ids: list[str],
    scores: Scores,
    records: Records | None,
    new: NewRecords,
    level: float,
    lower: bool,
) -> pl.DataFrame:
    """A row for each planned record, and one for each candidate that has none."""
    numbers = pl.Series("record", records.numbering if records else [None] * len(ids), pl.Int64)
    forecasts = forecast(predictor, scores, new, level).with_columns(numbers, id=pl.Series(ids).gather(new.candidate))
    table = candidate_table(predictor, ids, scores, level, lower)
    table = table.join(forecasts, on="id", how="left", maintain_order="left_right")
    return table.select("trait", "id", "record", pl.exclude("trait", "id", "record"))


def _left_out(spec: PredictSpec, candidates: Candidates, context: Context) -> pl.DataFrame:
    if not (spec.data.genotypes and candidates.genotypes and candidates.match):
        return gather([])
    unrelated = sorted(set(candidates.genotypes.ids) - set(candidates.ids))
    strangers = excluded("individual", unrelated, f"is not in the {candidates.model.relationship}")
    return gather([unread_markers(spec.data.genotypes, context), candidates.match.excluded, strangers])


def _unpredicted(predictions: pl.DataFrame) -> list[pl.DataFrame]:
    reason = "a fixed term is missing, or at a level or combination that the training records cannot estimate"
    failed = predictions.filter(pl.col("record").is_not_null(), pl.col("predicted").is_null())
    return [excluded("record", own["record"], reason, own["trait"][0]) for own in failed.partition_by("trait")]


def _summary(predictions: pl.DataFrame, candidates: Candidates, planned: int) -> pl.DataFrame:
    match, done = candidates.match, (pl.col("record").is_not_null() & pl.col("predicted").is_not_null()).sum()
    counts = {
        "markers": len(candidates.needed),
        "markers_matched": len(match.reference) if match else 0,
        "markers_flipped": int(np.sum(match.flipped)) if match else 0,
    }
    summary = predictions.group_by("trait", maintain_order=True).agg(
        individuals=pl.col("id").n_unique().cast(pl.Int64),
        records=done.cast(pl.Int64),
        excluded_records=planned - done.cast(pl.Int64),
        mean_reliability=pl.col("reliability").filter(pl.col("id").is_first_distinct()).mean(),
    )
    return summary.with_columns(**counts).select(*PredictSummary.model_fields)


def _notices(spec: PredictSpec, fit: FitSpec, summary: pl.DataFrame, context: Context) -> list[Notice]:
    notices = [NO_ERRORS] * (fit.model.method == "iterated_bagging")
    if spec.data.genotypes:
        notices += poorly_called(spec.data.genotypes, context)
    if unsettled := [row["trait"] for row in context.inputs[spec.fit].summary if not row["converged"]]:
        notices.append(Notice("not_converged", f"The fit of {quoted(unsettled)} did not converge. Do not rely on it."))
    if (lacking := summary["markers"][0] - summary["markers_matched"][0]) > 0:
        message = f"{lacking:,} of the model's {summary['markers'][0]:,} markers could not be matched; see `excluded`."
        notices.append(Notice("unmatched_markers", message))
    if summary["excluded_records"].sum():
        notices.append(Notice("unpredicted_records", "Some planned records could not be predicted; see `excluded`."))
    return notices


PREDICT = Analysis(PredictSpec, PredictSummary, assess, run)
