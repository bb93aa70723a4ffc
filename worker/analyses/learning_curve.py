"""The `learning_curve` job: prediction error against the size of the training set and the number of markers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

import polars as pl
from pydantic import AfterValidator, ConfigDict, Field, model_validator
from pydantic.config import JsonDict

from kinfold.core.design.design import design_of
from kinfold.core.errors import InputError, quoted
from kinfold.core.shares import Share
from kinfold.core.validation.curves import Curves, Grid, curve_table, truth_of
from kinfold.core.validation.duplicates import duplicates_table
from kinfold.core.validation.learners import Learner
from kinfold.core.validation.refits import Refits
from kinfold.core.validation.running import Entrant
from kinfold.core.validation.staging import left_out
from kinfold.core.validation.tables import trouble_notices
from kinfold.core.validation.targets import Strata
from kinfold.worker.analysis import Analysis, Context, Cost, Inputs, Result, Sharding, Shards, Tables
from kinfold.worker.specs.base import Name
from kinfold.worker.specs.validation import ContestSpec, SkillSummary
from kinfold.worker.studies import contests
from kinfold.worker.studies.costs import least_cost
from kinfold.worker.studies.opening import open_study
from kinfold.worker.studies.screening import note_outliers, noted_outliers, with_outliers
from kinfold.worker.studies.verdicts import KEYS

ADVICE = "Use fewer repeats, sizes, marker counts, models, traits or individuals in one job."

Count = Annotated[int, Field(ge=1, le=10_000_000)]
Counts = Annotated[list[Count], Field(min_length=1, max_length=50), AfterValidator(lambda counts: sorted(set(counts)))]

EXAMPLE: JsonDict = {
    "type": "learning_curve",
    "data": {"genotypes": "ds_genotypes", "phenotypes": "ds_phenotypes"},
    "traits": ["yield"],
    "models": {"gblup": {}, "ols": {"method": "ols"}},
    "sizes": [100, 200, 300],
    "marker_counts": [10, 50],
    "repeats": 20,
}


class LearningCurveSpec(ContestSpec):
    """Shows what more phenotyped individuals, or more markers, would add."""

    model_config = ConfigDict(json_schema_extra={"examples": [EXAMPLE]})

    type: Literal["learning_curve"]
    """The kind of job."""
    sizes: Counts | None = None
    """The numbers of individuals to train on. By default a fifth, two, three and four fifths of them."""
    test_size: Count | None = None
    """How many other individuals to test on. By default as many as are in training, or all that are left if fewer."""
    marker_counts: Counts | None = None
    """The numbers of markers to draw at random. They are then all that a model has for its genomic relationships or its
    `fixed_markers` rule, and an `ols` model without `fixed_markers` fits them all. By default no markers are drawn."""
    without_markers: list[Name] = Field(default=[], max_length=20)
    """The models that take no drawn markers, such as one on the true QTL."""
    truth: dict[Name, Name] = Field(default={}, max_length=100)
    """For a simulated trait, the column of each record's expected value, such as `true_y`. With it the expected error
    of an `ols` model is split into bias, variance and noise."""
    repeats: int = Field(default=20, ge=1, le=10_000)
    """How many times the individuals and markers are drawn."""

    def counts_of(self, name: str) -> list[int]:
        """The numbers of drawn markers that this model takes."""
        terms = self.models[name].terms
        takes = terms.relationship == "genomic" or terms.marker_rule or not (terms.relationship or terms.fixed_markers)
        return self.marker_counts if self.marker_counts and takes and name not in self.without_markers else []

    def runs(self, sizes: int) -> int:
        return self.repeats * len(self.traits) * sizes * sum(len(self.counts_of(name)) or 1 for name in self.models)

    def sizes_among(self, individuals: int) -> list[int]:
        most = individuals - (self.test_size or 1)
        return self.sizes or sorted({max(1, min(individuals * fifths // 5, most)) for fifths in range(1, 5)})

    @model_validator(mode="after")
    def _names_its_own(self) -> Self:
        if strangers := [name for name in self.without_markers if name not in self.models]:
            raise ValueError(f"`without_markers` names {quoted(strangers)}, which is not in `models`.")
        if strangers := [trait for trait in self.truth if trait not in self.traits]:
            raise ValueError(f"`truth` names {quoted(strangers)}, which is not in `traits`.")
        if self.marker_counts and not any(map(self.counts_of, self.models)):
            raise ValueError("No model would use `marker_counts`. Leave it out, or add a model that takes markers.")
        return self


class LearningCurveSummary(SkillSummary):
    """How well one model predicted one trait, on average, at the largest size and marker count."""

    runs: int
    """How many times the model was fitted to the trait."""
    size: int
    """The largest number of training individuals."""
    markers: int | None
    """The largest number of drawn markers, or null if the model took none."""


def assess(spec: LearningCurveSpec, inputs: Inputs) -> Cost:
    contests.check_contest(spec, inputs, [*spec.truth.values()], scanned=bool(spec.marker_counts))
    summaries = {kind: inputs[dataset].summary for kind, dataset in spec.data.given.items()}
    individuals = summaries["phenotypes"]["individuals"]
    sizes = spec.sizes_among(individuals)
    if sizes[-1] + (spec.test_size or 1) > individuals:
        message = f"The phenotypes have {individuals:,} individuals, too few to train on {sizes[-1]:,} and test others."
        raise InputError("too_few_to_split", f"{message} Lower `sizes` or `test_size`.")
    if spec.marker_counts and spec.marker_counts[-1] > (markers := summaries["genotypes"]["markers"]):
        raise InputError("too_few_markers", f"The genotypes have {markers:,} markers. Lower `marker_counts`.")
    runs = spec.runs(len(sizes))
    own = Cost(2000 * runs, fits=runs, rows=runs, advice=ADVICE)
    return least_cost(spec, [model.terms for model in spec.models.values()], inputs) + own


def measure(spec: LearningCurveSpec, curves: Curves, inputs: Inputs) -> Cost:
    cost, runs = curves.cost, spec.runs(len(curves.grid.sizes))
    own = Cost(cost.memory + 2000 * runs, cost.operations(spec.repeats), advice=ADVICE)
    return contests.comparison_cost(spec, [learner.design for learner in curves.learners], inputs) + own


def stage(spec: LearningCurveSpec, context: Context) -> Curves:
    refits = Refits(context.workspace)
    study = open_study(spec, context, refits.workspace)
    learners = [learner_of(spec, entrant) for entrant in contests.entrants_of(spec, study, context)]
    designs = [learner.design for learner in learners]
    study = designs[0].study
    cells, families = contests.cells_for(spec, designs), contests.families_for(spec, study)
    sizes = spec.sizes_among(len(set(cells.individual[cells.testable])))
    grid = Grid(sizes, spec.test_size, max(spec.marker_counts or [0]), spec.seed)
    return Curves(study, learners, cells, Strata.of(designs, families), grid, list(spec.tops.values()), refits)


def learner_of(spec: LearningCurveSpec, entrant: Entrant) -> Learner:
    design, counts = entrant.model.design, spec.counts_of(entrant.name)
    if counts and not design.terms.uses_genotypes:
        design = design_of(design.study, replace(design.terms, scanned=True))
    truths = truth_of(design.study, spec.truth, design.weights)
    return Learner(replace(entrant, model=entrant.model.on(design)), counts, truths)


def run(spec: LearningCurveSpec, context: Context) -> Result | Shards:
    curves = stage(spec, context)
    context.reserve(measure(spec, curves, context.inputs))
    adjusted = curves.prepare()
    note_outliers([learner.entrant.model for learner in curves.learners], context)
    if (shards := contests.shard_count(curves.cost.each * spec.repeats, spec.repeats, context)) > 1:
        return contests.hand_over(adjusted, shards, 0.02, context)
    return conclude(spec, curves, curves.run(range(spec.repeats), adjusted)["runs"], context)


def shard(spec: LearningCurveSpec, context: Context, share: Share) -> Tables:
    return stage(spec, context).run(share.of(spec.repeats), contests.handed_over(context))


def combine(spec: LearningCurveSpec, context: Context, parts: Sequence[Tables]) -> Result:
    return conclude(spec, stage(spec, context), contests.stacked(parts)["runs"], context)


def conclude(spec: LearningCurveSpec, curves: Curves, runs: pl.DataFrame, context: Context) -> Result:
    order = pl.col("model").cast(pl.Enum(list(spec.models))), pl.col("trait").cast(pl.Enum(spec.traits))
    runs = runs.sort(*order, "size", "markers", "repeat")
    faults = runs.with_row_index("split").drop_nulls("code")
    entrants = [learner.entrant for learner in curves.learners]
    contests.check_own_faults(entrants, faults, dict(runs["model"].value_counts().rows()))
    for (model, trait), table in runs.group_by(KEYS, maintain_order=True):
        if table["test_mse"].is_null().all() and table["test_predictive_ability"].is_null().all():
            cause = table["message"].item(-1) or "No test record has the trait."
            raise InputError("not_fitted", f"Model {quoted([model])} has no run to score on {quoted([trait])}. {cause}")
    runs, duplicates = runs.drop("code", "message"), duplicates_table(curves.cells, curves.study)
    curve, designs = curve_table(runs), [learner.design for learner in curves.learners]
    tables = {"summary": summarise(curves, curve), "curve": curve, "runs": runs, "duplicates": duplicates}
    notices = [*contests.notices_of(designs), *trouble_notices(faults, "runs")]
    notices += contests.duplicate_notices(duplicates, kept_together=True)
    result = Result(tables | {"excluded": left_out(designs, curves.cells)}, notices)
    return with_outliers(result, noted_outliers(context), context)


def summarise(curves: Curves, curve: pl.DataFrame) -> pl.DataFrame:
    metrics = "mse", "skill", "predictive_ability", "within_family_ability"
    means = {metric: pl.last(f"test_{metric}_mean") for metric in metrics}
    last = curve.group_by(KEYS).agg(pl.last("size", "markers"), runs=pl.sum("repeats"), **means)
    summary = contests.record_counts([learner.entrant for learner in curves.learners])
    summary = summary.join(last, KEYS, maintain_order="left").with_columns(individuals=curves.individuals)
    summary = summary.with_columns(family_source=pl.lit(curves.strata.family_source, pl.String))
    return summary.select(*LearningCurveSummary.model_fields)


LEARNING_CURVE = Analysis(LearningCurveSpec, LearningCurveSummary, assess, run, Sharding(shard, combine))
