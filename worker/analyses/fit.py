"""The `fit` job: estimate a model, rank every candidate, and store what `predict` needs."""

from collections import defaultdict
from typing import Literal

import numpy as np
import polars as pl
from pydantic import ConfigDict, Field

from kinfold.core.errors import InputError
from kinfold.core.exclusions import gather
from kinfold.core.methods.method import Model
from kinfold.core.prediction.fit_tables import fit_tables
from kinfold.core.prediction.ranking import index_table
from kinfold.core.prediction.reduction import predictor_of
from kinfold.core.prediction.stored import save_model, save_predictor
from kinfold.core.prediction.stored_model import stored_model
from kinfold.core.screening.outliers import Outlier, outlier_table, outliers_of, outliers_under
from kinfold.worker.analysis import Analysis, Context, Cost, Inputs, Result
from kinfold.worker.methods import MethodName, ModelSpec
from kinfold.worker.specs.base import Schema, Seed, random_seed
from kinfold.worker.specs.data import RankedStudySpec
from kinfold.worker.specs.index import Index
from kinfold.worker.studies.checks import check_study
from kinfold.worker.studies.costs import kernel_cost, least_cost, opening_cost
from kinfold.worker.studies.opening import open_study
from kinfold.worker.studies.screening import screened, with_outliers

BYTES_PER_ROW = 200


class FitSpec(RankedStudySpec):
    """Fits a model to the records, ranks every individual with or without records, and stores the model."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "type": "fit",
                    "data": {"genotypes": "GENOTYPES_ID", "phenotypes": "PHENOTYPES_ID"},
                    "traits": ["yield", "height"],
                    "direction": {"height": "lower"},
                    "model": {"factors": ["site"], "random": [["site", "block"]]},
                    "index": {"weights": {"yield": 2, "height": -1}},
                }
            ]
        }
    )

    type: Literal["fit"]
    """Names the job type."""
    model: ModelSpec = ModelSpec()
    """What explains the traits."""
    index: Index | None = None
    """Also rank the individuals on several traits at once, in the table `index`."""
    seed: Seed = Field(default_factory=random_seed)
    """Makes `iterated_bagging` repeatable. No other method draws random numbers."""


class FitSummary(Schema):
    """The fit of one trait."""

    trait: str
    """The trait that was fitted."""
    method: MethodName
    """The model's method."""
    n: int
    """Records used."""
    excluded_records: int
    """Records left out. The `excluded` table gives the reason for each."""
    individuals: int
    """Individuals among the records used."""
    markers: int
    """Markers that passed the filters, or 0 without genotypes."""
    heritability: float | None
    """The genetic share of the variance of a single record, from 0 to 1. Null for `ols`."""
    heritability_se: float | None
    """Its standard error. Null if it was given, or lies at 0 or 1."""
    log_likelihood: float | None
    """How well the Gaussian model fits; higher is better. Under `reml`, compare only equal sets of fixed terms."""
    effective_parameters: float | None
    """How flexible the fit is: the sum of the records' leverages. For `ols` it is the number of coefficients."""
    converged: bool
    """False if the estimation did not settle, in which case nobody is ranked."""
    mse: float
    """The mean squared residual of the records that were fitted. New records do worse: `validate` says by how much."""
    mean_reliability: float | None
    """The mean over all candidates of how far a genetic value can be trusted if the model is right, from 0 to 1."""
    r_squared: float | None
    """For `ols`: the share of the trait's variance that the terms explain."""
    adjusted_r_squared: float | None
    """For `ols`: `r_squared`, lowered for the number of coefficients."""
    f: float | None
    """For `ols`: the F statistic of all terms but the intercept."""
    f_p_value: float | None
    """For `ols`: the chance of so large an F if no term had an effect."""
    residual_se: float | None
    """For `ols`: the standard deviation of what is left unexplained, in the trait's units."""


def assess(spec: FitSpec, inputs: Inputs) -> Cost:
    check_study(spec, [spec.model], inputs)
    check_index(spec.index, spec)
    return least_cost(spec, [spec.model.terms], inputs) + Cost(fits=len(spec.traits))


def measure(spec: FitSpec, model: Model, inputs: Inputs) -> Cost:
    design, traits = model.design, len(spec.traits)
    fit, candidates = model.method.cost(design), len(design.population.ids)
    environments = len(design.environments.classes.levels) if design.environments else 0
    rows = traits * (candidates * (1 + environments) + len(design.usable) + len(design.study.markers or ()))
    kernel, scoring = design.relationship, Cost()
    if kernel and not kernel.has_sparse_inverse:
        # Errors are kept at the estimated variances, and at the centre of the plausible ones.
        width = kernel.feature_count or len(kernel.members)
        matrices = 2 + 4 * bool(environments)
        scoring = Cost(matrices * kernel.footprint, 2.0 * candidates * len(kernel.members) * width * traits)
    own = Cost(fit.memory + BYTES_PER_ROW * rows, fit.each, rows=rows)
    return opening_cost(spec, [design.terms], inputs) + kernel_cost(design) + own + scoring


def check_index(index: Index | None, fit: FitSpec) -> None:
    if index is None:
        return
    index.check(fit.traits)
    terms = fit.model.terms
    if not (terms.relationship or terms.uses_genotypes):
        raise InputError("no_genetic_values", "`index` needs genetic values, and the model has no genetic term.")


def run(spec: FitSpec, context: Context) -> Result:
    # The first trait pays for K and its decomposition, and a joint model does all its work there.
    first = 0.9 if len(spec.traits) == 1 or spec.model.joint else 0.5
    study = open_study(spec, context, context.workspace.within(0, first))
    study = screened(study, spec, {"model": spec.model}, context)
    model = spec.model.on(study)
    context.reserve(measure(spec, model, context.inputs))
    design, parts, sds, notices = model.design, defaultdict(list), dict[str, float](), list(model.design.notices)
    outliers: list[Outlier] | None = []
    for fit in model.method.fit_traits(design, study.y, np.random.default_rng(spec.seed)):
        predictor = predictor_of(fit)
        save_predictor(predictor, len(sds), context.output)
        for name, table in fit_tables(fit, predictor, spec.lower_is_better(predictor.trait)).items():
            parts[name].append(table)
        if fit.inference is None:
            outliers = None
        elif outliers is not None and fit.inference.j == 0:
            outliers += outliers_of(fit.inference.assembly, fit.inference.solution)
        sds[predictor.trait] = predictor.genetic_sd
        notices += predictor.notices
        context.workspace.within(first, 0.95).progress(len(sds) / len(spec.traits), "fitting the traits")
        # The next trait's matrices should not have to sit beside this one's.
        del fit, predictor
    save_model(stored_model(design), context.output)
    tables = {name: pl.concat(each) for name, each in parts.items()}
    summary = tables["summary"].with_columns(method=pl.lit(spec.model.method))
    tables["summary"] = summary.select(*FitSummary.model_fields)
    tables["excluded"] = gather([design.excluded, design.without_values()])
    if spec.index:
        tables["index"] = index_table(tables["predictions"], spec.index.raw_weights(sds, spec.direction))
    if outliers is None:
        outliers = outliers_under(design, model.method.variances)
    result = Result(tables, list(dict.fromkeys(notices)), keeps=[spec.data.genotypes] if spec.data.genotypes else [])
    return with_outliers(result, outlier_table(outliers), context)


FIT = Analysis(FitSpec, FitSummary, assess, run)
