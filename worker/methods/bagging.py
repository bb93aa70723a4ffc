"""`iterated_bagging`: a base model, resampled to lessen its bias."""

from collections.abc import Callable
from typing import Literal

from pydantic import Field

from kinfold.core.fitting.variances import VarianceRule
from kinfold.core.methods.bagging import Base, IteratedBagging
from kinfold.worker.methods import gblup, student_t
from kinfold.worker.methods.recipe import Recipe
from kinfold.worker.methods.student_t import StudentTFields

BaseName = Literal["ols", "gblup", "t_gblup"]
BASES: dict[str, Callable[[StudentTFields, VarianceRule], Base]] = {
    "ols": gblup.build,
    "gblup": gblup.build,
    "t_gblup": student_t.build,
}


class BaggingFields(StudentTFields):
    base: "BaggingFields | BaseName" = "gblup"

    bags: int = Field(default=30, ge=2, le=500)
    """For `iterated_bagging`: bootstrap samples in each stage."""

    max_stages: int = Field(default=10, ge=1, le=50)
    """For `iterated_bagging`: the most stages to try."""


def base_of(model: BaggingFields) -> BaggingFields:
    """The base, with the terms that were given beside it."""
    base = type(model)(method=model.base) if isinstance(model.base, str) else model.base
    beside = model.changed - {"method", "base", "bags", "max_stages"}
    if base.factors and not model.factors:
        beside.discard("factors")
    inside = base.changed - (set() if base.factors else {"factors"})
    if clash := [name for name in sorted(beside & inside) if getattr(model, name) != getattr(base, name)]:
        raise ValueError(f"`{clash[0]}` is given both inside `base` and beside it. Give it once.")
    if base.method not in BASES:
        raise ValueError("`base` must be `ols`, `gblup` or `t_gblup`: bagging works on one trait at a time.")
    return base.model_copy(update={name: getattr(model, name) for name in beside})


def build(model: BaggingFields, variances: VarianceRule) -> IteratedBagging:
    base = base_of(model)
    return IteratedBagging(variances, BASES[base.method](base, variances), model.bags, model.max_stages)


BAGGING = Recipe(BaggingFields, build, base=base_of)
