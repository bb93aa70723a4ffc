"""Builds the core's model from its spec. A new method is one more case here."""

from kinfold.core.models.bagging import IteratedBagging
from kinfold.core.models.design import design_of
from kinfold.core.models.linear import LinearModel
from kinfold.core.models.model import Model
from kinfold.core.models.multitrait import MultiTraitModel
from kinfold.core.models.student_t import StudentT
from kinfold.core.models.terms import MarkerRule, Slope, Terms
from kinfold.core.models.variances import VarianceRule
from kinfold.core.study import Study
from kinfold.worker.specs.model import ModelSpec, Polynomial, as_product


def model_of(spec: ModelSpec, study: Study) -> Model:
    linear = linear_model_of(spec.bagged, study, terms_of(spec))
    base = StudentT(linear.design, linear, spec.bagged.df) if spec.bagged.method == "t_gblup" else linear
    match spec.method:
        case "iterated_bagging":
            return IteratedBagging(linear.design, base, spec.bags, spec.max_stages)
        case "multitrait_gblup":
            return MultiTraitModel(linear.design, spec.likelihood, spec.residual_covariance)
        case _:
            return base


def linear_model_of(spec: ModelSpec, study: Study, terms: Terms) -> LinearModel:
    given = dict(zip(study.traits, spec.variances_by_trait, strict=True)) if spec.variances else {}
    return LinearModel(design_of(study, terms), VarianceRule(spec.likelihood, spec.heritability, given))


def terms_of(spec: ModelSpec) -> Terms:
    spec = spec.bagged
    markers = spec.fixed_markers
    return Terms(
        relationship=None if spec.method == "ols" else spec.relationship,
        marker_scaling=spec.marker_scaling,
        factors=tuple(map(as_product, spec.factors or ())),
        covariates=tuple(slope for covariate in spec.covariates for slope in _slopes(covariate)),
        fixed_markers=tuple(map(as_product, markers)) if isinstance(markers, list) else (),
        marker_rule=None if isinstance(markers, list) else MarkerRule(**markers.model_dump()),
        principal_components=spec.principal_components,
        random=tuple(map(as_product, spec.random)),
        individual_effect=spec.individual_effect,
        gxe=spec.gxe,
        weights=spec.weights,
        unlinked=spec.unlinked,
    )


def _slopes(covariate: str | Polynomial | list[str]) -> list[Slope]:
    if isinstance(covariate, Polynomial):
        return [Slope((covariate.column,), power) for power in range(1, covariate.degree + 1)]
    return [Slope(as_product(covariate))]
