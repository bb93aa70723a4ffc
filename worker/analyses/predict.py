"""The `predict` job: score new candidates with a stored fit, without refitting."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from kinfold.core.data.genotypes import Genotypes
from kinfold.core.data.ids import colliding_ids, no_shared_ids
from kinfold.core.data.kinship import Kinship
from kinfold.core.data.matching import Claims, check_positions
from kinfold.core.data.pedigree import Pedigree
from kinfold.core.data.stored import open_genotypes, open_kinship, open_pedigree
from kinfold.core.errors import InputError, unknown_name
from kinfold.core.exclusions import gather
from kinfold.core.prediction.batch import NewBatch, different_ploidy
from kinfold.core.prediction.candidates import (
    CELLS_AT_ONCE,
    FEWEST_AT_ONCE,
    Candidates,
    extended_relationship,
    unrelated_candidates,
)
from kinfold.core.prediction.ranking import index_table
from kinfold.core.prediction.scoring import Scoring
from kinfold.core.prediction.stored import open_model
from kinfold.core.records import Records
from kinfold.core.study import LEVEL
from kinfold.worker.analyses.fit import FitSpec, check_index
from kinfold.worker.analysis import Analysis, Context, Cost, Inputs, Result
from kinfold.worker.datasets.batches import has_invented_names
from kinfold.worker.specs.base import Name, Reference, ResourceId, Schema, Spec
from kinfold.worker.specs.data import Data, Direction, MarkerImputation
from kinfold.worker.specs.index import Index
from kinfold.worker.studies.costs import BASELINE, imputation_cost
from kinfold.worker.studies.opening import open_records, unread_markers, uploads_of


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
    markers: MarkerImputation = MarkerImputation()
    """What stands for the calls that the new genotypes lack."""
    flip: bool | Annotated[list[Name], Field(max_length=100_000)] = False
    """`true` if the new genotypes count the other allele than the fit's do, or a list of the markers at which they do.
    It does not touch a marker whose alleles both name."""
    trust_markers: bool = False
    """Vouches that markers of one name are the same marker and, after `flip`, count the same allele in the new
    genotypes as in the fit's. That is then not checked against the calls."""
    direction: dict[Name, Direction] = Field(default={}, max_length=100)
    """For each trait, whether `higher` or `lower` values rank first, where that should differ from the fit's."""
    index: Index | None = None
    """Also rank the candidates on several traits at once. Null takes the fit's index, if it has one."""
    level: float = Field(default=LEVEL, gt=0, le=0.9999)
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
    """How many of those the new genotypes have. The others are imputed, which lowers reliability."""
    markers_flipped: int
    """Matched markers that counted the other allele, and were recoded."""
    mean_reliability: float | None
    """The mean over the candidates of how far a genetic value can be trusted if the model is right, from 0 to 1."""


def assess(spec: PredictSpec, inputs: Inputs) -> Cost:
    fit = FitSpec.model_validate(inputs[spec.fit].spec)
    _check_data(spec.data, fit, inputs)
    if spec.data.phenotypes:
        _check_planned(spec.data, fit, inputs)
    if spec.flip and not spec.data.genotypes:
        raise InputError("unused_data", "`flip` recodes genotypes, and this fit reads none. Leave it out.")
    if strangers := [trait for trait in spec.direction if trait not in fit.traits]:
        raise unknown_name("trait", strangers[0], fit.traits)
    check_index(spec.index, fit)
    return _cost(spec, fit, inputs)


def _check_data(data: Data, fit: FitSpec, inputs: Inputs) -> None:
    needed = set(fit.data.given) - {"phenotypes", "covariates"}
    if data.covariates or not needed:
        needed.add("phenotypes")
    if lacking := sorted(needed - set(data.given)):
        raise InputError("missing_data", f"This fit needs `data.{lacking[0]}` for the candidates.")
    if unused := sorted(set(data.given) - needed - {"phenotypes", "covariates"}):
        raise InputError("unused_data", f"This fit would ignore `data.{unused[0]}`. Leave it out.")
    if fit.data.genotypes and data.genotypes:
        ours, theirs = inputs[fit.data.genotypes].summary["ploidy"], inputs[data.genotypes].summary["ploidy"]
        if ours != theirs:
            raise different_ploidy(ours, theirs)


def _check_planned(data: Data, fit: FitSpec, inputs: Inputs) -> None:
    """Planned records need the columns of the fixed terms."""
    terms, tables = fit.model.terms, filter(None, (data.phenotypes, data.covariates))
    columns = [column for table in tables for column in inputs[table].summary["columns"]]
    for product in (*terms.factors, *(slope.columns for slope in terms.covariates)):
        if lacking := [column for column in product if column not in columns]:
            raise unknown_name("column", lacking[0], columns)
    if data.covariates and set(terms.columns).isdisjoint(inputs[data.covariates].summary["columns"]):
        raise InputError("unused_data", "This fit uses no column of `data.covariates`. Leave it out.")


def _cost(spec: PredictSpec, fit: FitSpec, inputs: Inputs) -> Cost:
    new, traits = [inputs[dataset].summary for dataset in spec.data.given.values()], len(fit.traits)
    count, records, markers = (max(each[size] or 0 for each in new) for size in ("individuals", "records", "markers"))
    training = max(row["individuals"] for row in inputs[spec.fit].summary)
    markers, imputing = max(markers, inputs[spec.fit].summary[0]["markers"]), _imputation_cost(spec, fit, inputs)
    return Cost(
        memory=2 * BASELINE + 300 * (count + records) * traits + 1500 * markers + imputing.memory,
        operations=2.0 * count * training * (markers + training * traits) + imputing.operations,
        rows=(count + records) * traits,
        advice="Score the candidates in several smaller batches.",
    )


def _imputation_cost(spec: PredictSpec, fit: FitSpec, inputs: Inputs) -> Cost:
    """Candidates are imputed in parts, on the markers of the fit."""
    if not (fit.data.genotypes and spec.data.genotypes):
        return Cost()
    old, new = inputs[fit.data.genotypes].summary, inputs[spec.data.genotypes].summary
    at_once = min(new["individuals"], max(FEWEST_AT_ONCE, CELLS_AT_ONCE // old["markers"]))
    share = min(new["markers"] / old["markers"], 1)
    aligned = {"individuals": at_once, "markers": old["markers"], "call_rate": new["call_rate"] * share}
    return imputation_cost(aligned, old["individuals"] if share < 1 else 0, spec.markers.imputation)


def run(spec: PredictSpec, context: Context) -> Result:
    fit = FitSpec.model_validate(context.inputs[spec.fit].spec)
    planned = open_records(spec.data, context) if spec.data.phenotypes else None
    related, direction = _related(spec.data, context), fit.direction | spec.direction
    candidates = _candidates(spec, fit, related, planned, context)
    scoring = Scoring(candidates, planned, spec.level, {trait for trait in direction if direction[trait] == "lower"})
    notices = candidates.matched.check_coding() if candidates.matched else []
    tables = scoring.tables()
    notices += scoring.notices(tables["summary"])
    notices += colliding_ids([*candidates.ids, *(planned.ids if planned else ())])
    if isinstance(related, Kinship) and related.repair:
        notices.append(related.repair)
    if spec.data.genotypes:
        tables["excluded"] = gather([unread_markers(spec.data.genotypes, context), tables["excluded"]])
    if index := spec.index or fit.index:
        sds = {predictor.trait: predictor.genetic_sd for predictor in candidates.predictors}
        tables["index"] = index_table(tables["predictions"], index.raw_weights(sds, direction))
    return Result(tables, notices)


def _related(data: Data, context: Context) -> Pedigree | Kinship | None:
    if data.pedigree:
        return open_pedigree(context.folder(data.pedigree))
    return open_kinship(context.folder(data.kinship)) if data.kinship else None


def _candidates(
    spec: PredictSpec, fit: FitSpec, related: Pedigree | Kinship | None, planned: Records | None, context: Context
) -> Candidates:
    model, predictors = open_model(context.folder(spec.fit))
    training = open_genotypes(context.folder(fit.data.genotypes)) if fit.data.genotypes else None
    relationship = extended_relationship(model, related, context.workspace) if related else None
    if model.relationship == "identity":
        genotyped = open_genotypes(context.folder(spec.data.genotypes)).ids if spec.data.genotypes else []
        relationship = unrelated_candidates(model, [*genotyped, *(planned.ids if planned else ())])
    candidates = Candidates(
        model,
        predictors,
        context.workspace,
        training=training,
        batch=_new_batch(spec, fit, training, context) if training else None,
        relationship=relationship,
        recorded=planned.ids if planned else (),
    )
    if not candidates.ids:
        assert candidates.genotypes and related
        raise no_shared_ids("new genotypes", candidates.genotypes.ids, str(model.relationship), related.ids)
    return candidates


def _new_batch(spec: PredictSpec, fit: FitSpec, training: Genotypes, context: Context) -> NewBatch:
    old, new = fit.data.given["genotypes"], spec.data.given["genotypes"]
    genotypes = open_genotypes(context.folder(new))
    if not spec.trust_markers:
        invented = (
            has_invented_names(training, context.inputs[old].summary),
            has_invented_names(genotypes, context.inputs[new].summary),
        )
        check_positions(training.markers, genotypes.markers, invented, "the new batch")
    claims = Claims(spec.flip, spec.trust_markers)
    return NewBatch(genotypes, uploads_of(new, context), uploads_of(old, context), claims, spec.markers.imputation)


PREDICT = Analysis(PredictSpec, PredictSummary, assess, run)
