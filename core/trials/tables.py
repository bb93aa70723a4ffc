"""The tables of one trait in one trial."""

from collections.abc import Mapping
from dataclasses import asdict

import numpy as np
import polars as pl

from kinfold.core.base.errors import InputError
from kinfold.core.base.exclusions import excluded
from kinfold.core.data.study import Study
from kinfold.core.fitting.components import Components
from kinfold.core.fitting.effects import effects_of
from kinfold.core.fitting.records import trend_of
from kinfold.core.fitting.reported import variance_table
from kinfold.core.prediction.ranking import rank
from kinfold.core.screening.outliers import outlier_table, studentised_residuals
from kinfold.core.trials.analysis import Analysed, TrialOptions, analyse
from kinfold.core.trials.checks import against_checks
from kinfold.core.trials.fitting import TrialFit
from kinfold.core.trials.means import Means
from kinfold.core.trials.values import GeneticValues, genetic_values

Columns = Mapping[str, object]


def trial_tables(study: Study, options: TrialOptions) -> dict[str, pl.DataFrame]:
    """Without the columns that name the trial and the trait, and without those that this trial has no values for."""
    try:
        analysed = analyse(study, options)
    except InputError as error:
        return _failure_tables(study, error)
    fit = analysed.random
    trait = study.traits[0]
    values = genetic_values(fit)
    means, of_checks = _means_table(values, analysed.means, options, trait in options.lower_is_better)
    outliers = [*analysed.left_out, *analysed.outliers]
    was_left_out = np.arange(len(outliers)) < len(analysed.left_out)
    tables = {
        "summary": pl.DataFrame([{**_summary(analysed, values), **of_checks}]),
        "means": means,
        "variance_components": variance_table(Components(fit.assembly, fit.estimate, "reml").of_trait(0), trait),
        "residuals": _residuals_table(fit),
        "outliers": outlier_table(outliers).with_columns(excluded=was_left_out),
        "excluded": fit.design.excluded,
    }
    return tables | ({"notes": pl.DataFrame(list(map(asdict, analysed.notes)))} if analysed.notes else {})


def _failure_tables(study: Study, error: InputError) -> dict[str, pl.DataFrame]:
    counts = {"records": len(study.records), "entries": len(set(study.records.ids))}
    return {
        "summary": pl.DataFrame([counts | {"reason": error.message, "code": error.code}]),
        "excluded": excluded("record", study.records.numbering, "its trial could not be fitted"),
    }


def _summary(analysed: Analysed, values: GeneticValues) -> Columns:
    y = analysed.random.training.y
    row = {
        "records": len(y),
        "entries": len(values.ids),
        "mean": y.mean(),
        "heritability": values.heritability,
        "outliers": len(analysed.outliers) + len(analysed.left_out),
        "notes": " ".join(note.message for note in analysed.notes) or None,
    }
    if analysed.means is None or analysed.fixed is None:
        return row
    means = analysed.means
    cv = 100 * np.sqrt(analysed.fixed.R.mean()) / y.mean() if y.min() >= 0 else None
    return row | {"cv": cv, "sed": means.sed, "lsd": means.t * means.sed, "error_df": means.allowance.degrees}


def _means_table(
    values: GeneticValues, means: Means | None, options: TrialOptions, lower_is_better: bool
) -> tuple[pl.DataFrame, Columns]:
    """And what the summary says of the checks."""
    columns = {"records": values.plots, "genetic_value": values.values, "reliability": values.reliabilities}
    table = pl.DataFrame({"id": values.ids, **columns, "check": [name in options.checks for name in values.ids]})
    # Without genetic variance all would tie for first place.
    table = table.with_columns(rank=rank("genetic_value", lower_is_better) if values.heritability else None)
    if means is None:
        return table, {}
    interval = {"lower": means.values - means.margins, "upper": means.values + means.margins}
    of_checks, summary = against_checks(means, options.checks, lower_is_better)
    adjusted = {"id": means.ids, "mean": means.values, "se": means.se, "weight": means.weights, **interval, **of_checks}
    return table.join(pl.DataFrame(adjusted), "id", how="left", maintain_order="left"), summary


def _residuals_table(fit: TrialFit) -> pl.DataFrame:
    design = fit.design
    training = fit.training
    records = design.study.records.subset(training.records)
    residual = fit.R * fit.solution.Py
    columns = {
        "record": records.numbering,
        "id": records.ids,
        "observed": training.y,
        "fitted": training.y - residual,
        "residual": residual,
        "studentised_residual": studentised_residuals(fit.solution),
    }
    if surfaces := design.record_terms.surfaces:
        trend = trend_of(design, effects_of(fit.assembly, fit.solution, 0), training.records)
        columns |= {**surfaces.places(records), "trend": trend}
    return pl.DataFrame(columns).sort("record")
