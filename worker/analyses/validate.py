"""The `validate` job: hides phenotypes, predicts them, and says how far the predictions can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import polars as pl
from pydantic import ConfigDict, Field, model_validator
from pydantic.config import JsonDict

from kinfold.core.arrays import Floats
from kinfold.core.data.ids import comparable
from kinfold.core.design.design import Design
from kinfold.core.errors import InputError, Notice, quoted
from kinfold.core.exclusions import gather
from kinfold.core.shares import Share
from kinfold.core.validation import assessment, tables
from kinfold.core.validation.bootstrap import MOST_SAMPLES
from kinfold.core.validation.comparisons import comparisons_table
from kinfold.core.validation.duplicates import duplicates_table
from kinfold.core.validation.plan import Plan
from kinfold.core.validation.refits import Refits
from kinfold.core.validation.running import Validation
from kinfold.core.validation.staging import left_out, with_values_in
from kinfold.core.validation.targets import Strata
from kinfold.core.workspace import Workspace
from kinfold.worker.analysis import Analysis, Context, Cost, Inputs, Result, Sharding, Shards, Tables
from kinfold.worker.specs.scheme import ColumnScheme, Holdout, KFold, LeaveOneOut, RandomSplits, Scheme, Truncation
from kinfold.worker.specs.validation import CalibrationSummary, ContestSpec, Requirement, SkillSummary
from kinfold.worker.studies import contests, verdicts
from kinfold.worker.studies.costs import least_cost
from kinfold.worker.studies.opening import open_study
from kinfold.worker.studies.schemes import column_of, expected_shape, scheme_of
from kinfold.worker.studies.screening import note_outliers, noted_outliers, with_outliers

ADVICE = "Use fewer repeats, folds, models, traits or individuals in one job."
PREPARED = 0.2
"""The progress shown once the relationships have been computed."""
EXAMPLE: JsonDict = {
    "type": "validate",
    "data": {"genotypes": "ds_genotypes", "phenotypes": "ds_phenotypes"},
    "traits": ["yield"],
    "models": {"gblup": {}, "top 20 markers": {"method": "ols", "fixed_markers": {"top": 20}}},
    "scheme": {"method": "kfold", "folds": 10, "repeats": 5},
    "require": [{"metric": "predictive_ability", "min": 0.3, "on": "lower", "model": "gblup"}],
}


class ValidateSpec(ContestSpec):
    """Tests models on phenotypes that they have not seen, and compares them."""

    model_config = ConfigDict(json_schema_extra={"examples": [EXAMPLE]})

    type: Literal["validate"]
    """The kind of job."""
    scheme: Scheme = KFold()
    """Which phenotypes are hidden and then predicted. The default is ten random folds of individuals."""
    variance: Literal["refit", "full_data"] = "refit"
    """`refit` estimates the variances from each training set. `full_data` estimates them once from all the records,
    test records included, which is quicker for some models and a little optimistic."""
    bootstrap: int = Field(default=1000, ge=0, le=MOST_SAMPLES)
    """How many bootstrap samples of the individuals give the intervals and the tests of bias. 0 gives none."""
    require: list[Requirement] = Field(default=[], max_length=100)
    """Bounds on the test metrics. The job's `passed` says whether all were met, and the `checks` table which."""

    @property
    def repeats(self) -> int:
        return self.scheme.repeats if isinstance(self.scheme, KFold | RandomSplits) else 1

    @property
    def column(self) -> str | None:
        return column_of(self.scheme, self.models.values())

    @property
    def new_individuals_only(self) -> bool:
        return isinstance(self.scheme, ColumnScheme) and self.scheme.new_individuals_only

    @property
    def keeps_duplicates_together(self) -> bool:
        """A column or a ranking may part them. So does leave-one-out, which is one id at a time unless told so."""
        vouched = isinstance(self.scheme, LeaveOneOut) and self.duplicates == "together"
        return vouched or isinstance(self.scheme, KFold | RandomSplits | Holdout)

    @property
    def scored(self) -> pl.Expr:
        """Which of the hidden records are scored."""
        if isinstance(self.scheme, Holdout):
            return pl.col("id").is_in(comparable(self.scheme.test_ids))
        return ~pl.col("seen") | (not self.new_individuals_only)

    @model_validator(mode="after")
    def _names_its_own(self) -> Self:
        traits = [each.trait for each in (*self.require, self.scheme) if isinstance(each, Requirement | Truncation)]
        if strangers := [trait for trait in traits if trait and trait not in self.traits]:
            raise ValueError(f"{quoted(strangers)} is not in `traits`, which has {quoted(self.traits)}.")
        if strangers := [bound.model for bound in self.require if bound.model and bound.model not in self.models]:
            raise ValueError(f"`require` names {quoted(strangers)}, and `models` has only {quoted(self.models)}.")
        if self.bootstrap < 2 and any(bound.on != "estimate" for bound in self.require):
            raise ValueError("A bound on `lower` or `upper` needs an interval, so `bootstrap` must be at least 2.")
        if self.column in self.traits:
            raise ValueError(f"{quoted([self.column])} is a trait, so it cannot also be the scheme's column.")
        return self


class ValidateSummary(CalibrationSummary, SkillSummary):
    """How well one model predicted one trait, in records that it had not seen."""

    genetic_beta: float | None
    """How much of a predicted genetic difference is realised. 1 is right, and under 1 is exaggeration."""
    splits: int
    """How many test sets were scored."""
    predictions: int
    """How many test predictions were scored, over all the repeats."""
    seen_individuals: int
    """How many of the scored individuals had other phenotypes in training. They are easier to predict than new ones."""
    verdict_metric: Literal["predictive_ability", "skill"]
    """The metric to judge by: `skill` where folds have under five individuals, or no model has genetic values."""
    rank: int | None
    """The model's place on this trait, 1 being the best: by `predictive_ability`, or under `skill` by `mse`."""


def assess(spec: ValidateSpec, inputs: Inputs) -> Cost:
    contests.check_contest(spec, inputs, [spec.column] if spec.column else [])
    phenotypes = inputs[spec.data.given["phenotypes"]]
    folds, tested = expected_shape(spec.scheme, phenotypes, len(spec.traits))
    cost = least_cost(spec, [model.terms for model in spec.models.values()], inputs)
    if spec.where:
        return cost
    cells = phenotypes.summary["records"] * len(spec.traits)
    return cost + results_cost(spec, spec.repeats * folds, tested * cells)


def results_cost(spec: ValidateSpec, splits: int, tested: float) -> Cost:
    """`tested` is how many values of the traits a split tests."""
    rows = round(len(spec.models) * splits * tested)
    fits = splits * len(spec.models) * len(spec.traits)
    return Cost(600 * rows, 50.0 * rows * spec.bootstrap, fits, rows, ADVICE)


def measure(spec: ValidateSpec, staged: "Staged", inputs: Inputs) -> Cost:
    plan, cost = staged.validation.plan, staged.validation.cost
    results = results_cost(spec, plan.splits, plan.hidden_share * plan.cells.candidates.sum())
    splits = Cost(cost.memory, cost.operations(plan.splits))
    return contests.comparison_cost(spec, staged.designs, inputs) + splits + results


@dataclass(frozen=True)
class Staged:
    """What every step of the job builds anew from the spec. It is quick, as the costly parts wait to be asked for."""

    validation: Validation
    designs: list[Design]
    notices: list[Notice]


def stage(spec: ValidateSpec, context: Context, workspace: Workspace) -> Staged:
    refits = Refits(workspace)
    study = open_study(spec, context, refits.workspace)
    study = with_values_in(study, spec.column) if spec.column else study
    entrants = contests.entrants_of(spec, study, context)
    designs = [entrant.model.design for entrant in entrants]
    study = designs[0].study
    cells, families = contests.cells_for(spec, designs), contests.families_for(spec, study)
    dealt = cells if spec.keeps_duplicates_together else replace(cells, genotype=cells.individual)
    scheme, notices = scheme_of(spec.scheme, spec.column, study, dealt)
    plan = Plan(cells, scheme, spec.repeats, spec.seed)
    strata = Strata.of(designs, families)
    validation = Validation(entrants, plan, strata, list(spec.tops.values()), refits, spec.variance == "full_data")
    return Staged(validation, designs, [*contests.notices_of(designs), *notices])


def run(spec: ValidateSpec, context: Context) -> Result | Shards:
    staged = stage(spec, context, context.workspace.within(0, PREPARED))
    validation = staged.validation
    if spec.new_individuals_only and validation.plan.tested_cells(range(validation.plan.splits))["seen"].all():
        raise InputError(
            "nothing_to_test",
            f"Every test individual has training records under another {quoted([spec.column])}, so "
            "`new_individuals_only` leaves none to score. Set it to false.",
        )
    context.reserve(measure(spec, staged, context.inputs))
    adjusted = validation.prepare()
    note_outliers([entrant.model for entrant in validation.entrants], context)
    splits = validation.plan.splits
    if (shards := contests.shard_count(validation.cost.each * splits, splits, context)) > 1:
        return contests.hand_over(adjusted, shards, PREPARED, context)
    validation.refits.outer = context.workspace.within(PREPARED, 0.9)
    outcome = validation.run(range(validation.plan.splits), adjusted)
    result = conclude(spec, staged, outcome, adjusted, context.workspace.within(0.9, 1))
    return with_outliers(result, noted_outliers(context), context)


def shard(spec: ValidateSpec, context: Context, share: Share) -> Tables:
    validation = stage(spec, context, context.workspace).validation
    return validation.run(share.of(validation.plan.splits), contests.handed_over(context))


def combine(spec: ValidateSpec, context: Context, parts: Sequence[Tables]) -> Result:
    staged = stage(spec, context, context.workspace)
    result = conclude(spec, staged, contests.stacked(parts), contests.handed_over(context), context.workspace)
    return with_outliers(result, noted_outliers(context), context)


def conclude(spec: ValidateSpec, staged: Staged, outcome: Tables, adjusted: Floats, workspace: Workspace) -> Result:
    study, plan, models = staged.designs[0].study, staged.validation.plan, list(spec.models)
    predictions = tables.predictions_table(outcome["values"], models, study, plan, adjusted, staged.validation.strata)
    predictions = predictions.with_columns(scored=spec.scored)
    troubles = outcome["troubles"].sort("model", "split", "code", "message")
    contests.check_own_faults(staged.validation.entrants, troubles, dict.fromkeys(models, plan.splits))
    tables.check_predicted(predictions, troubles, spec.traits)
    assessments = assessment.assess(predictions, spec.tops, assessment.Resampling(spec.bootstrap, spec.seed), workspace)
    metrics = pl.concat(map(assessment.metrics_table, assessments)).drop("median", "min", "max")
    summary = summarise(staged, predictions, verdicts.headlines(assessments, metrics))
    unpredicted, notices = tables.unpredicted(predictions)
    notices += [*tables.trouble_notices(troubles, "training sets"), *verdicts.small_fold_notices(assessments)]
    duplicates = duplicates_table(plan.cells, study)
    notices += contests.duplicate_notices(duplicates, spec.keeps_duplicates_together)
    checks = verdicts.checks_table(spec.require, metrics)
    result = {
        "summary": summary,
        "metrics": metrics,
        "comparisons": comparisons_table(assessments),
        "checks": checks,
        "repeats": pl.concat(each.labelled(each.repeats) for each in assessments),
        "splits": tables.splits_table(predictions, tables.named(outcome["training"], study, plan), assessments),
        "predictions": predictions.drop("train_individuals"),
        "duplicates": duplicates,
        "excluded": gather([left_out(staged.designs, plan.cells), unpredicted]),
    }
    passed = bool(checks["passed"].all()) if spec.require else None
    return Result(result, [*staged.notices, *scheme_notices(spec, summary), *notices], passed=passed)


def summarise(staged: Staged, predictions: pl.DataFrame, headlines: pl.DataFrame) -> pl.DataFrame:
    seen = predictions.group_by(verdicts.KEYS).agg(
        seen_individuals=pl.col("id").filter("seen", "scored").n_unique(), predictions=pl.sum("scored")
    )
    summary = contests.record_counts(staged.validation.entrants)
    for table in (verdicts.ranked(headlines), seen):
        summary = summary.join(table, verdicts.KEYS, maintain_order="left")
    summary = summary.with_columns(family_source=pl.lit(staged.validation.strata.family_source, pl.String))
    return summary.select(*ValidateSummary.model_fields)


def scheme_notices(spec: ValidateSpec, summary: pl.DataFrame) -> list[Notice]:
    notices = []
    if isinstance(spec.scheme, ColumnScheme) and (seen := max(summary["seen_individuals"])):
        message = (
            f"{seen:,} test individuals have training records under another {quoted([spec.column])} or id, so the "
            "metrics overstate how well new candidates are predicted. `new_individuals_only` scores the others."
        )
        notices.append(Notice("seen_individuals", message))
    if spec.variance == "full_data":
        message = (
            "The variances were estimated from all the records, the test records too, which is a little optimistic."
        )
        notices.append(Notice("full_data_variances", message))
    return notices


VALIDATE = Analysis(ValidateSpec, ValidateSummary, assess, run, Sharding(shard, combine))
