"""The registry of methods, and the `model` of the API, which has the fields of them all."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self, cast

from pydantic import ConfigDict, model_validator

from kinfold.core.data.study import Study
from kinfold.core.design.categories import TraitType, categories_of
from kinfold.core.design.design import design_of
from kinfold.core.design.terms import Terms
from kinfold.core.fitting.variances import VarianceRule
from kinfold.core.methods.method import Method, Model
from kinfold.core.validation.grouping import usable_values
from kinfold.worker.methods.bagging import BAGGING, BaggingFields, BaseName
from kinfold.worker.methods.bayes import BAYES, BayesFields, BayesName
from kinfold.worker.methods.gblup import GBLUP
from kinfold.worker.methods.multitrait import MULTITRAIT, MultiTraitFields
from kinfold.worker.methods.ols import OLS
from kinfold.worker.methods.recipe import Recipe
from kinfold.worker.methods.student_t import STUDENT_T, StudentTFields
from kinfold.worker.methods.variances import given_for, has_covariances

MethodName = Literal["ols", "gblup", "multitrait_gblup", "t_gblup", "iterated_bagging", BayesName]
RECIPES: dict[MethodName, Recipe[Any]] = {
    "ols": OLS,
    "gblup": GBLUP,
    "multitrait_gblup": MULTITRAIT,
    "t_gblup": STUDENT_T,
    "iterated_bagging": BAGGING,
    **{name: BAYES[name] for name in BAYES},
}


class ModelSpec(BaggingFields, StudentTFields, MultiTraitFields, BayesFields):
    """What explains a trait. The default, `{}`, is GBLUP: an overall mean and a genetic value from the markers."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"factors": ["site"], "random": [["site", "block"]], "gxe": "site"}]}
    )

    method: MethodName = "gblup"
    """`gblup` predicts each individual from its relatives. `ols` is least squares on the listed terms alone.
    `multitrait_gblup` lets traits inform each other. `t_gblup` is GBLUP that discounts outlying records.
    `iterated_bagging` resamples a `base` model to lessen its bias. The rest sample the effects of the markers:
    all alike under `bayesian_ridge`, some large under `bayes_a` and `bayesian_lasso`, and many of them zero under
    `bayes_b`, `bayes_c` and `bayes_r`."""

    base: "ModelSpec | BaseName" = "gblup"
    """For `iterated_bagging`: the model to bag, or only its method. Terms given beside `base` are added to it."""

    @property
    def recipe(self) -> Recipe[Any]:
        return RECIPES[self.method]

    @property
    def innermost(self) -> Self:
        """The model with the terms: the base of a method that wraps another, and otherwise this."""
        return cast("Self", self.recipe.base(self))

    @property
    def terms(self) -> Terms:
        model = self.innermost
        forms_kernel = model.recipe.build(model, VarianceRule()).forms_kernel
        return replace(model.as_terms(model.recipe.related), forms_kernel=forms_kernel)

    @property
    def joint(self) -> bool:
        return self.recipe.build(self, VarianceRule()).joint

    def method_for(self, traits: Sequence[str]) -> Method:
        model = self.innermost
        variances = VarianceRule(model.likelihood, model.heritability, given_for(traits, model.given_variances))
        return self.recipe.build(self, variances if self.joint else variances.of_single_traits())

    @property
    def obstacle_to_scores(self) -> str | None:
        """What keeps this model from fitting a trait as ordinal."""
        terms = self.terms
        if not self._for_scores(VarianceRule()).has_threshold_form:
            return f"`{self.method}` has no threshold form. Use `gblup` or a Bayesian method"
        if terms.residual_by:
            return "a liability has one residual variance, so leave `residual_by` out"
        if terms.marker_rule or terms.has_correlated_environments:
            return "it takes neither a rule for `fixed_markers` nor a covariance matrix among environments"
        return "its variances have their own method, so leave `likelihood` out" if self.likelihood == "ml" else None

    def _for_scores(self, variances: VarianceRule) -> Method:
        return (self.recipe.for_scores or self.recipe.build)(self, variances)

    def on(self, study: Study, types: Mapping[str, TraitType]) -> Model:
        method = self.method_for(study.traits)
        design = design_of(study, self.terms)
        if self.obstacle_to_scores:
            return Model(method, design)
        categories = categories_of(study.traits, usable_values(design), types, method.variances.estimates)
        return Model(self._for_scores(method.variances) if categories else method, design.with_scores(categories))

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        model = self.innermost
        for name in sorted(model.changed - model.recipe.own_fields):
            owners = ", ".join(f"`{method}`" for method, recipe in RECIPES.items() if name in recipe.own_fields)
            if reason := f"it applies to {owners} alone" if owners else model.recipe.refuses.get(name):
                raise ValueError(f"`{name}` cannot be used with `{model.method}`: {reason}.")
        model.recipe.check(model)
        model.check_terms(model.recipe.related)
        if model.given_variances and has_covariances(model.given_variances) and not self.joint:
            raise ValueError(f"`{model.method}` fits each trait by itself, so `variances` can have no covariances.")
        return self
