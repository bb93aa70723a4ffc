"""`multitrait_gblup`: the traits in one model, in which every random term has a covariance matrix among them."""

from typing import Literal

from kinfold.core.fitting.variances import VarianceRule
from kinfold.core.methods.multitrait import MultiTrait
from kinfold.worker.methods.recipe import Recipe
from kinfold.worker.methods.terms import TermsSpec

REFUSED = {"heritability": "a heritability says nothing of the covariances. Give `variances`, or estimate them"}


class MultiTraitFields(TermsSpec):
    residual_covariance: Literal["unstructured", "diagonal"] = "unstructured"
    """For `multitrait_gblup`: whether the errors of the traits of one record may be correlated. Use `diagonal` for
    traits measured on different plots, such as yield at different sites."""


def build(model: MultiTraitFields, variances: VarianceRule) -> MultiTrait:
    return MultiTrait(variances, model.residual_covariance)


def check(model: MultiTraitFields) -> None:
    if not isinstance(model.fixed_markers, list):
        raise ValueError(
            "`fixed_markers` cannot be a rule with `multitrait_gblup`: it would choose other markers for each trait. "
            "Name the markers."
        )
    if model.variances and model.residual_covariance == "diagonal":
        raise ValueError("`residual_covariance` says what to estimate. Leave it out where `variances` are given.")


MULTITRAIT = Recipe(MultiTraitFields, build, REFUSED, check, traits=range(2, 13))
