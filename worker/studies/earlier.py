"""`"variances": {"from": ...}`: a model takes the variances that an earlier fit estimated."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel, ValidationError

from kinfold.core.base.errors import InputError, quoted
from kinfold.worker.analysis import Analysis, Context, Sharding, SpecT
from kinfold.worker.methods import ModelSpec
from kinfold.worker.methods.variances import CROSSED, GivenVariances
from kinfold.worker.specs.data import StudySpec
from kinfold.worker.views.tables import table_path


def with_earlier_variances(analysis: Analysis[SpecT]) -> Analysis[SpecT]:
    """Each of the job's steps then sees the numbers themselves."""

    def completing(step: Callable[..., Any]) -> Callable[..., Any]:
        return lambda spec, context, *rest: step(_completed(spec, context), context, *rest)

    sharding = analysis.sharding and Sharding(
        completing(analysis.sharding.shard), completing(analysis.sharding.combine)
    )
    return replace(analysis, run=completing(analysis.run), sharding=sharding)


def _completed(spec: SpecT, context: Context) -> Any:
    if not isinstance(spec, StudySpec) or not spec.earlier_fits():
        return spec
    return _with_each_model(spec, partial(_with_numbers, spec.traits, context))


def _with_each_model(part: Any, change: Callable[[ModelSpec], ModelSpec]) -> Any:
    if isinstance(part, BaseModel):
        changed = part.model_copy(update={name: _with_each_model(value, change) for name, value in part})
        return change(changed) if isinstance(changed, ModelSpec) else changed
    if isinstance(part, dict):
        return {name: _with_each_model(value, change) for name, value in part.items()}
    return [_with_each_model(value, change) for value in part] if isinstance(part, list) else part


def _with_numbers(traits: Sequence[str], context: Context, model: ModelSpec) -> ModelSpec:
    if (fit := model.earlier_fit) is None:
        return model
    table = pl.read_parquet(table_path(context.folder(fit), "variance_components"), glob=False)
    variances = _variances(table, traits, model.joint)
    try:
        return ModelSpec.model_validate(model.model_dump() | {"variances": variances})
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(
            "wrong_variances",
            f"The fit {fit} has the components {quoted(variances, 20)}, which do not serve. {problem}",
        ) from error


def _variances(table: pl.DataFrame, traits: Sequence[str], joint: bool) -> GivenVariances:
    """A covariance that the fit lacks is 0."""
    place = {trait: j for j, trait in enumerate(traits)}
    table = table.filter(pl.col("trait").is_in(traits), pl.col("other_trait").is_in(traits)).drop_nulls("estimate")
    matrices: dict[str, Any] = {}
    for name, trait, other, estimate in table.select("component", "trait", "other_trait", "estimate").iter_rows():
        sigma = matrices.setdefault(name, np.zeros((len(traits),) * 2))
        sigma[place[trait], place[other]] = estimate
        if name != CROSSED:
            sigma[place[other], place[trait]] = estimate
    _fill_residuals([sigma for name, sigma in matrices.items() if name.startswith("residual[")])
    return {name: (sigma if joint else np.diag(sigma)).tolist() for name, sigma in matrices.items()}


def _fill_residuals(residuals: list[Any]) -> None:
    """Where a trait had no records at a site, its residual variance there is its mean at the others."""
    variances = np.array([np.diag(sigma) for sigma in residuals])
    for sigma, own in zip(residuals, variances, strict=True):
        np.fill_diagonal(sigma, np.where(own > 0, own, np.mean(variances, axis=0, where=variances > 0)))
