"""The model vocabulary, which every job type shares."""

from typing import Annotated, Literal

from pydantic import Field

from kinfold.core.design.terms import MarkerRule, Product, Slope, Terms, term_name
from kinfold.worker.methods.variances import GivenVariances, check_variances
from kinfold.worker.specs.base import Name, Schema

Names = Annotated[list[Name], Field(min_length=1, max_length=6)]
Heritability = Annotated[float, Field(ge=0, le=0.9999)]


class Polynomial(Schema):
    """A curve in one numeric column: the terms `x`, `x^2` and so on."""

    column: Name
    """The numeric column."""
    degree: int = Field(ge=1, le=10)
    """The highest power to fit."""


class TopMarkers(Schema):
    """The markers with the strongest association, chosen on the training records alone."""

    top: int = Field(ge=1, le=2000)
    """How many markers to fit: those most strongly associated with the trait in the training records."""


class SignificantMarkers(Schema):
    """The markers that pass a Bonferroni threshold, chosen on the training records alone."""

    significant: float = Field(gt=0, lt=1)
    """The accepted chance of choosing even one marker that has no effect, such as 0.05."""


class TermsSpec(Schema):
    """What the models of all methods have. Each method adds its own fields in `worker/methods`."""

    method: str

    factors: Annotated[list[Name | Names], Field(max_length=50)] | None = None
    """Columns of classes, such as site or sex, whose levels each get a fixed effect. A list inside the list stands for
    the combinations of its columns. If it is left out, a job stops when a column such as site plainly explains a
    trait. `[]` says that there are none to allow for."""
    covariates: list[Name | Polynomial | Names] = Field(default=[], max_length=200)
    """Numeric columns, such as age, that each get a fixed slope. A list inside the list is the product of its
    columns."""
    fixed_markers: Annotated[list[Name | Names], Field(max_length=2000)] | TopMarkers | SignificantMarkers = Field(
        default=[]
    )
    """Markers that each get a fixed slope, which counts towards the genetic value: their names (a list inside the list
    is a product), or a rule that chooses them."""
    principal_components: int = Field(default=0, ge=0, le=100)
    """How many principal components of the genotypes to fit as fixed slopes, to allow for population structure."""
    random: list[Name | Names] = Field(default=[], max_length=10)
    """Columns of classes with many small levels, such as block or cage, whose effects are drawn from one distribution.
    Written like `factors`."""
    individual_effect: bool | None = None
    """Whether each individual has a lasting effect that its relatives do not share. Null means yes just when some
    individual has several records. `ols` on such records needs an explicit false."""
    unlinked: Literal["exclude", "fixed"] = "exclude"
    """What to do with the records of individuals that are not in the genotypes or kinship: leave them out and list
    them, or keep them with a fixed effect each, as suits check varieties."""
    gxe: Name | None = None
    """A column of environments, in each of which the genetic values may deviate. Each environment gets its own mean
    too."""
    residual_by: Name | None = None
    """A column of classes, such as site, each of which has a residual variance of its own."""

    weights: Name | None = None
    """A numeric column by which each record's residual variance is divided, such as the number of plots in a mean."""
    relationship: Literal["genomic", "pedigree", "kinship", "identity"] = "genomic"
    """Which dataset says how individuals are related: the genotypes, the pedigree, or an uploaded kinship matrix.
    `identity` takes them as unrelated, and needs only phenotypes with several records for an individual."""
    marker_scaling: Literal["centered", "standardized"] = "centered"
    """`standardized` gives rare markers as much say in the relationships as common ones; `centered` gives them less."""
    likelihood: Literal["reml", "ml"] = "reml"
    """How variances are estimated. `reml` allows for the fixed effects having been estimated, and is the usual
    choice."""
    heritability: Heritability | None = None
    """The genetic share of the variance, if it is to be given rather than estimated. Only for a model whose only other
    variance is the residual."""
    variances: GivenVariances | None = None
    """Every variance of the model, if they are to be given rather than estimated: `genetic`, `residual`, and where the
    model has them `individual`, `gxe` and each random term, named like `cage` or `site:block`. Under `residual_by`,
    `residual[<level>]` for each level stands for `residual`. For several traits, each is a list with a variance for
    each trait, in the order of `traits`, or under `multitrait_gblup` their covariance matrix."""

    @property
    def changed(self) -> set[str]:
        """The fields that differ from their defaults. `model_fields_set` cannot say: a stored spec has them all."""
        return {name for name, field in type(self).model_fields.items() if getattr(self, name) != field.default}

    def as_terms(self, related: bool) -> Terms:
        markers = self.fixed_markers
        return Terms(
            relationship=self.relationship if related else None,
            marker_scaling=self.marker_scaling,
            factors=tuple(map(as_product, self.factors or ())),
            covariates=tuple(slope for covariate in self.covariates for slope in _slopes(covariate)),
            fixed_markers=tuple(map(as_product, markers)) if isinstance(markers, list) else (),
            marker_rule=None if isinstance(markers, list) else MarkerRule(**markers.model_dump()),
            principal_components=self.principal_components,
            random=tuple(map(as_product, self.random)),
            individual_effect=False if self.relationship == "identity" else self.individual_effect,
            gxe=self.gxe,
            residual_by=self.residual_by,
            weights=self.weights,
            unlinked=self.unlinked,
        )

    def check_terms(self, related: bool) -> None:
        terms = self.as_terms(related)
        _check_classes(terms)
        if self.relationship == "identity" and self.individual_effect:
            raise ValueError("Among unrelated individuals, `individual_effect` would be the genetic effect again.")
        if "marker_scaling" in self.changed and not (terms.principal_components or terms.relationship == "genomic"):
            raise ValueError("`marker_scaling` needs genomic relationships or principal components to scale.")
        if self.heritability is not None and self.variances is not None:
            raise ValueError("Give `heritability` or `variances`, not both.")
        if self.heritability is not None and (further := terms.further_variances):
            raise ValueError(f"`heritability` cannot settle the variance of `{further[0]}`. Give `variances` instead.")
        if self.variances is not None:
            check_variances(self.variances, terms)


def as_product(term: str | list[str]) -> Product:
    return (term,) if isinstance(term, str) else tuple(term)


def _slopes(covariate: str | Polynomial | list[str]) -> list[Slope]:
    if isinstance(covariate, Polynomial):
        return [Slope((covariate.column,), power) for power in range(1, covariate.degree + 1)]
    return [Slope(as_product(covariate))]


def _check_classes(terms: Terms) -> None:
    classes = [*terms.factors, *terms.random]
    combinations = [frozenset(product) for product in classes]
    for product, combination in zip(classes, combinations, strict=True):
        if combinations.count(combination) > 1:
            raise ValueError(f"`{term_name(product)}` is listed twice among `factors` and `random`. List it once.")
    names = [term_name(product) for product in terms.random]
    for name in names:
        taken = name in ("genetic", "individual", "gxe", "residual") or names.count(name) > 1
        if taken or (terms.residual_by and name.startswith("residual[")):
            raise ValueError(f"The random term `{name}` has the name of another variance. Rename its column.")
