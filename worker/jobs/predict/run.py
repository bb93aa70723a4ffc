"""Checks and runs a `predict` job."""

from dataclasses import replace

import polars as pl

from kinfold.core.base.errors import InputError, unknown_name
from kinfold.core.base.exclusions import gather
from kinfold.core.prediction.ranking import Ranking, index_table
from kinfold.core.prediction.scoring import Scoring
from kinfold.worker.analysis import Analysis, Context, Cost, Inputs, Result
from kinfold.worker.jobs.fit.carried import check_carried, of_individuals, with_carried
from kinfold.worker.jobs.fit.plots import PLOTS
from kinfold.worker.jobs.fit.report import findings
from kinfold.worker.jobs.fit.spec import FitSpec
from kinfold.worker.jobs.predict.candidates import FitOpener, lines_without_a_pool, open_candidates, open_fit
from kinfold.worker.jobs.predict.checks import check_candidates, missing_data, scoring_cost
from kinfold.worker.jobs.predict.spec import PredictSpec, PredictSummary
from kinfold.worker.specs.data import Data
from kinfold.worker.views.findings import Report


def assess(spec: PredictSpec, inputs: Inputs) -> Cost:
    fit = FitSpec.model_validate(inputs[spec.fit].spec)
    only_records = set(fit.data.given) <= {"phenotypes", "covariates"} and not fit.model.terms.parents
    if only_records and not spec.data.phenotypes:
        raise missing_data("phenotypes")
    check_candidates(spec, fit, inputs)
    if spec.data.phenotypes:
        _check_planned(spec.data, fit, inputs)
    with_kept = spec.data.model_copy(update={"pedigree": spec.data.pedigree or fit.data.pedigree})
    check_carried(spec.carry, None, with_kept, inputs)
    return scoring_cost(spec, fit, inputs)


def _check_planned(data: Data, fit: FitSpec, inputs: Inputs) -> None:
    """Planned records need the columns of the fixed terms."""
    terms = fit.model.terms
    tables = filter(None, (data.phenotypes, data.covariates))
    columns = [column for table in tables for column in inputs[table].summary["columns"]]
    for product in (terms.parents, *terms.fixed_products):
        if lacking := [column for column in product if column not in columns]:
            raise unknown_name("column", lacking[0], columns)
    if data.covariates and set(terms.columns).isdisjoint(inputs[data.covariates].summary["columns"]):
        raise InputError("unused_data", "This fit uses no column of `data.covariates`. Leave it out.")


def run(spec: PredictSpec, context: Context, opener: FitOpener = open_fit) -> Result:
    fit = FitSpec.model_validate(context.inputs[spec.fit].spec)
    opened = open_candidates(spec, fit, context, opener)
    candidates = opened.candidates
    direction = fit.direction | spec.direction
    value = spec.rank_by or fit.value
    by_total = value == "total_value"
    ranking = Ranking(by_total=by_total, level=spec.level, top_fraction=spec.top_fraction or fit.top_fraction)
    rankings = {trait: replace(ranking, lower_is_better=direction.get(trait) == "lower") for trait in fit.traits}
    scoring = Scoring(candidates, rankings)
    tables = scoring.tables()
    notices = [*opened.notices, *lines_without_a_pool(candidates), *scoring.notices(tables["summary"])]
    tables["excluded"] = gather([opened.unread, tables["excluded"]])
    tables["summary"] = tables["summary"].insert_column(1, pl.lit(value).alias("rank_by"))
    if index := spec.index or fit.index:
        sds = {predictor.trait: predictor.sd(by_total) for predictor in candidates.predictors}
        tables["index"] = index_table(tables["predictions"], index.raw_weights(sds, direction), value)
    carried = {column: of_individuals(column, candidates.pedigree, candidates.planned) for column in spec.carry}
    tables |= {name: with_carried(tables[name], carried) for name in ("predictions", "index") if name in tables}
    return Result(tables, notices)


PREDICT = Analysis(PredictSpec, PredictSummary, assess, run, PLOTS, Report("Ranking of candidates", findings))
