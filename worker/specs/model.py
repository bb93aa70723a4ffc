"""The model vocabulary, which every job type shares."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from kinfold.worker.specs.base import Name, Schema

Names = Annotated[list[Name], Field(min_length=1, max_length=6)]
Heritability = Annotated[float, Field(ge=0, le=0.9999)]
Variance = Annotated[float, Field(ge=0, le=1e200)]
PerTrait = Annotated[list[Variance], Field(min_length=1, max_length=100)]
Method = Literal["ols", "gblup", "multitrait_gblup", "t_gblup", "iterated_bagging"]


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


class ModelSpec(Schema):
    """What explains a trait. The default, `{}`, is GBLUP: an overall mean and a genetic value from the markers."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"factors": ["site"], "random": [["site", "block"]], "gxe": "site"}]}
    )

    method: Method = "gblup"
    """`gblup` predicts each individual from its relatives. `ols` is least squares on the listed terms alone.
    `multitrait_gblup` lets traits inform each other. `t_gblup` is GBLUP that discounts outlying records.
    `iterated_bagging` resamples a `base` model to lessen its bias."""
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
    weights: Name | None = None
    """A numeric column by which each record's residual variance is divided, such as the number of plots in a mean."""
    relationship: Literal["genomic", "pedigree", "kinship"] = "genomic"
    """Which dataset says how individuals are related: the genotypes, the pedigree, or an uploaded kinship matrix."""
    marker_scaling: Literal["centered", "standardized"] = "centered"
    """`standardized` gives rare markers as much say in the relationships as common ones; `centered` gives them less."""
    likelihood: Literal["reml", "ml"] = "reml"
    """How variances are estimated. `reml` allows for the fixed effects having been estimated, and is the usual
    choice."""
    heritability: Heritability | None = None
    """The genetic share of the variance, if it is to be given rather than estimated. Only for a model whose only other
    variance is the residual."""
    variances: Annotated[dict[Name, Variance | PerTrait], Field(max_length=14)] | None = None
    """Every variance of the model, if they are to be given rather than estimated: `genetic`, `residual`, and where the
    model has them `individual`, `gxe` and each random term, named like `cage` or `site:block`. For several
    traits, each is a list with a variance for each trait, in the order of `traits`."""
    residual_covariance: Literal["unstructured", "diagonal"] = "unstructured"
    """For `multitrait_gblup`: whether the errors of one individual's traits may be correlated. Use `diagonal` for
    traits measured on different plots, such as yield at different sites."""
    df: float = Field(default=4, gt=2, le=1000)
    """For `t_gblup`: the degrees of freedom of the residuals. The lower, the more that outliers are discounted."""
    base: "ModelSpec | Literal['ols', 'gblup', 't_gblup']" = "gblup"
    """For `iterated_bagging`: the model to bag, or only its method. Terms given beside `base` are added to it."""
    bags: int = Field(default=30, ge=2, le=500)
    """For `iterated_bagging`: bootstrap samples in each stage."""
    max_stages: int = Field(default=10, ge=1, le=50)
    """For `iterated_bagging`: the most stages to try."""

    @property
    def changed(self) -> set[str]:
        """The fields that differ from their defaults. `model_fields_set` cannot say: a stored spec has them all."""
        return {name for name, field in ModelSpec.model_fields.items() if getattr(self, name) != field.default}

    @property
    def variances_by_trait(self) -> list[dict[str, float]]:
        """The given variances of each trait in turn. A plain number is a list of one."""
        lists = {name: given if isinstance(given, list) else [given] for name, given in (self.variances or {}).items()}
        if len({len(given) for given in lists.values()}) > 1:
            raise ValueError("The entries of `variances` must all be numbers, or all be lists of one for each trait.")
        return [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]

    @property
    def bagged(self) -> "ModelSpec":
        """The model with the terms: under `iterated_bagging` the base and what was given beside it, otherwise this."""
        if self.method != "iterated_bagging":
            return self
        base = ModelSpec(method=self.base) if isinstance(self.base, str) else self.base
        beside = self.changed - {"method", "base", "bags", "max_stages"}
        if base.factors and not self.factors:
            beside.discard("factors")
        inside = base.changed - (set() if base.factors else {"factors"})
        if clash := [name for name in sorted(beside & inside) if getattr(self, name) != getattr(base, name)]:
            raise ValueError(f"`{clash[0]}` is given both inside `base` and beside it. Give it once.")
        if base.method in ("iterated_bagging", "multitrait_gblup"):
            raise ValueError("`base` must be `ols`, `gblup` or `t_gblup`: bagging works on one trait at a time.")
        return base.model_copy(update={name: getattr(self, name) for name in beside})

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        model = self.bagged
        for name in sorted(model.changed):
            if reason := _unsuited(name, model):
                raise ValueError(f"`{name}` cannot be used with `{model.method}`: {reason}.")
        _check_classes(model)
        _check_given(model)
        return self


def as_product(term: str | list[str]) -> tuple[str, ...]:
    return (term,) if isinstance(term, str) else tuple(term)


def _unsuited(name: str, model: ModelSpec) -> str | None:
    only_for = {"residual_covariance": "multitrait_gblup", "df": "t_gblup"}
    only_for |= dict.fromkeys(("base", "bags", "max_stages"), "iterated_bagging")
    if name in only_for:
        return None if model.method == only_for[name] else f"it applies to `{only_for[name]}` alone"
    if name == "individual_effect" and not model.individual_effect:
        return None
    random = ("random", "gxe", "individual_effect", "heritability", "variances")
    if model.method == "ols" and name in (*random, "relationship", "likelihood"):
        return "least squares has no random terms and no variances but the residual. Use `gblup`"
    if model.method == "multitrait_gblup":
        if name in (*random, "weights", "unlinked"):
            return "that method takes one unweighted record per individual, and estimates two covariance matrices"
        if name == "fixed_markers" and not isinstance(model.fixed_markers, list):
            return "a rule would choose other markers for each trait. Name the markers"
    if name == "marker_scaling" and not model.principal_components:
        genomic = model.method != "ols" and model.relationship == "genomic"
        return None if genomic else "this model has no genomic relationships or principal components to scale"
    return None


def _check_classes(model: ModelSpec) -> None:
    classes = [as_product(term) for term in (*(model.factors or ()), *model.random)]
    combinations = [frozenset(product) for product in classes]
    for product, combination in zip(classes, combinations, strict=True):
        if combinations.count(combination) > 1:
            raise ValueError(f"`{':'.join(product)}` is listed twice among `factors` and `random`. List it once.")
    names = [":".join(as_product(term)) for term in model.random]
    for name in names:
        if name in ("genetic", "individual", "gxe", "residual") or names.count(name) > 1:
            raise ValueError(f"The random term `{name}` has the name of another variance. Rename its column.")


def _check_given(model: ModelSpec) -> None:
    further = [":".join(as_product(term)) for term in model.random]
    further += [name for name, wanted in (("gxe", model.gxe), ("individual", model.individual_effect)) if wanted]
    if model.heritability is not None and model.variances is not None:
        raise ValueError("Give `heritability` or `variances`, not both.")
    if model.heritability is not None and further:
        raise ValueError(f"`heritability` cannot settle the variance of `{further[0]}`. Give `variances` instead.")
    if model.variances is not None:
        needed = {"genetic", "residual", *further}
        if set(model.variances) - ({"individual"} if model.individual_effect is None else set()) != needed:
            raise ValueError(f"`variances` must give exactly these components: {', '.join(sorted(needed))}.")
    for variances in model.variances_by_trait:
        if not variances["residual"] > max(1e-200, 1e-9 * max(variances.values())):
            raise ValueError("The `residual` of `variances` must be above zero, and above 1e-9 of the largest.")
