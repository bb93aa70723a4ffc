"""Holds a study against its job's models before any result rests on it: refuses it, or leaves records out."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from kinfold.core.base.errors import InputError, quoted
from kinfold.core.data.study import Study
from kinfold.core.design.design import Design, design_of
from kinfold.core.methods.linear_mixed import LinearMixed
from kinfold.core.screening.copies import COPY, copied_records, copies_error
from kinfold.core.screening.omitted import BeforeFit, Omission, omissions
from kinfold.core.screening.outliers import (
    MOST_ROUNDS,
    OUTLIER,
    SCHEMA,
    fullness,
    outlier_notices,
    outlier_table,
    outliers_under,
)
from kinfold.worker.analysis import Context, Cost, Result
from kinfold.worker.methods import ModelSpec
from kinfold.worker.specs.data import StudySpec
from kinfold.worker.studies.costs import loading_cost

COPIES = "copies.parquet"
OUTLIERS = "outliers.parquet"


def screened(study: Study, spec: StudySpec, models: Mapping[str, ModelSpec], context: Context) -> Study:
    """The first step of a job decides which records go, and its shards read that, so that all have the same."""
    if (context.prepared / OUTLIERS).exists():
        study = study.without(pl.read_parquet(context.prepared / COPIES, glob=False), COPY)
        return study.without(pl.read_parquet(context.prepared / OUTLIERS, glob=False), OUTLIER)
    copies = _copies(study, spec, models.values())
    study = study.without(copies, COPY)
    reserve = partial(_reserve_fit, spec, context)
    for name, model in models.items():
        if model.innermost.factors is None and (found := omissions(_quiet(study), model.terms, reserve)):
            raise _omitted_error(found, model, name if len(models) > 1 else None)
    outliers = SCHEMA.to_frame()
    if spec.outliers == "exclude":
        outliers = _excluded_outliers(study, _fullest(models.values()), reserve)
    copies.write_parquet(context.output / COPIES)
    outliers.write_parquet(context.output / OUTLIERS)
    return study.without(outliers, OUTLIER)


def with_outliers(result: Result, analysed: pl.DataFrame, context: Context) -> Result:
    """Adds the table `outliers`: those that were left out, and those among the records that were `analysed`."""
    left_out = pl.read_parquet(context.prepared / OUTLIERS, glob=False)
    outliers = pl.concat([left_out.with_columns(excluded=True), analysed.with_columns(excluded=False)])
    notices = [*result.notices, *outlier_notices(outliers)]
    return replace(result, tables={**result.tables, "outliers": outliers}, notices=notices)


def _fullest(models: Iterable[ModelSpec]) -> ModelSpec:
    return max(models, key=lambda model: fullness(model.terms))


def _quiet(study: Study) -> Study:
    """These fits are no part of the job's progress, though they can be cancelled."""
    return replace(study, workspace=study.workspace.within(0, 0))


def _reserve_fit(spec: StudySpec, context: Context, design: Design) -> None:
    fit = LinearMixed().cost(design)
    context.reserve(loading_cost(spec, [design.terms], context.inputs) + Cost(fit.memory, fit.each))


def _copies(study: Study, spec: StudySpec, models: Iterable[ModelSpec]) -> pl.DataFrame:
    cells = [SCHEMA.to_frame().select("trait", "record")]
    if spec.copied_records == "keep" or study.records.id_text.is_unique().all():
        return cells[0]
    design = design_of(study, replace(_fullest(models).terms, principal_components=0))
    for trait, y in zip(study.traits, study.y.T, strict=True):
        copied = copied_records(np.where(design.usable, design.individual, -1), y)
        if copied.any() and spec.copied_records == "error":
            raise copies_error(trait, copied, study.records.ids)
        cells.append(pl.DataFrame({"trait": trait, "record": study.records.numbering[copied]}))
    return pl.concat(cells)


def _excluded_outliers(study: Study, model: ModelSpec, before_fit: BeforeFit) -> pl.DataFrame:
    outliers = SCHEMA.to_frame()
    variances = model.method_for(study.traits).variances.of_single_traits()
    for _ in range(MOST_ROUNDS):
        design = design_of(_quiet(study.without(outliers, OUTLIER)), model.terms)
        before_fit(design)
        if not (found := outliers_under(design, variances)):
            break
        outliers = pl.concat([outliers, outlier_table(found)])
    return outliers


def _omitted_error(found: Sequence[Omission], model: ModelSpec, name: str | None) -> InputError:
    first = found[0]
    others = dict.fromkeys(column for each in found[1:] for column in each.columns if column not in first.columns)
    also = f" It also needs {quoted(others)}." if others else ""
    which = f"the model {quoted([name])}" if name else "the model"
    return InputError(
        "omitted_factor",
        f"The column {quoted(first.columns)} explains {first.share:.0%} of the variation in {quoted([first.trait])}, "
        f"and {which} leaves it out.{also} Such differences would pass for genetics or hide it. This model would "
        f"serve: {json.dumps(_serving(found, model), ensure_ascii=False)}. To go on without, set `factors` to [].",
    )


def _serving(found: Sequence[Omission], model: ModelSpec) -> dict[str, object]:
    """The user's model with the omitted classes.

    Small ones, and blocks within a site, are random where they can be: fixed, they would take the differences between
    the families in them.
    """
    spec = model.innermost
    takes_random = spec.recipe.related and spec.variances is None and spec.heritability is None
    small = [each.columns for each in found if takes_random and (each.has_small_levels or len(each.columns) > 1)]
    large = [each.columns for each in found if each.columns not in small]
    factors = [_term(columns) for columns in large if not any(set(columns) < set(other) for other in large)]
    random = [*spec.random, *map(_term, small)]
    serving = spec.model_dump(exclude_defaults=True) | {"factors": factors} | ({"random": random} if random else {})
    if spec is model:
        return serving
    outer = {"method"} | (set(model.recipe.own_fields) - set(serving))
    return model.model_dump(include=outer, exclude_defaults=True) | {"base": serving}


def _term(columns: tuple[str, ...]) -> str | list[str]:
    return columns[0] if len(columns) == 1 else list(columns)
