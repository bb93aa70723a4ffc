"""What a `fit` job takes, and the summary that it gives."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Discriminator, Field, Tag

from kinfold.core.base.errors import InputError
from kinfold.core.design.categories import TraitType
from kinfold.core.prediction.ranking import Ranking
from kinfold.worker.jobs.fit.carried import Carry
from kinfold.worker.jobs.fit.index import Index
from kinfold.worker.methods import MethodName, ModelSpec
from kinfold.worker.specs.base import Name, Reference, ResourceId, Schema, Seed, random_seed
from kinfold.worker.specs.data import RankBy, RankedStudySpec


class BestOf(Schema):
    """The simplest of a validation's models that is not clearly worse than its best."""

    best_of: ResourceId
    """The `validate` job. The fit waits for it, and its spec then shows the model that was chosen."""


def _form_of(model: Any) -> str:
    return "BestOf" if isinstance(model, BestOf) or (isinstance(model, dict) and "best_of" in model) else "ModelSpec"


GivenModel = Annotated[
    Annotated[BestOf, Tag("BestOf")] | Annotated[ModelSpec, Tag("ModelSpec")], Discriminator(_form_of)
]


class ModelChoice(Schema):
    """Which model `best_of` chose."""

    best_of: str
    """The id of the `validate` job."""
    model: str
    """The model's name in that job."""
    reason: str
    """Why, for a person to read."""


class FitSpec(RankedStudySpec):
    """Fits a model to the records, ranks every individual with or without records, and stores the model."""

    model_config = ConfigDict(
        serialize_by_alias=True,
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
        },
    )

    type: Literal["fit"]
    """Names the job type."""
    given_model: GivenModel = Field(default=ModelSpec(), alias="model")
    """What explains the traits, or the validation from which to take that."""
    index: Index | None = None
    """Also rank the individuals on several traits at once, in the table `index`."""
    checks: list[Name] = Field(default=[], max_length=1000)
    """The ids of check varieties, with whose total values the report compares the candidates. It changes no
    estimate."""
    carry: Carry = Field(default=[])
    """Columns of the pedigree, covariates or phenotypes, such as sex and birth year, to repeat in `predictions`."""
    trend: Name | None = None
    """Such a column of years, dates or generations. The table `trend` has the mean values and inbreeding by it."""
    top_fraction: float = Field(default=0.1, gt=0, lt=1)
    """For the Bayesian methods: `probability_top` is a candidate's chance of being in this share of the best."""
    seed: Seed = Field(default_factory=random_seed)
    """Makes `iterated_bagging` and the Bayesian methods repeatable. No other method draws random numbers."""

    @property
    def best_of(self) -> str | None:
        """The validation, while the model has yet to be chosen."""
        return self.given_model.best_of if isinstance(self.given_model, BestOf) else None

    @property
    def model(self) -> ModelSpec:
        """It is chosen before the job is assessed or run."""
        assert isinstance(self.given_model, ModelSpec)
        return self.given_model

    def references(self) -> list[Reference]:
        validation = [Reference("model.best_of", self.best_of, ("validate",))] if self.best_of else []
        return super().references() + validation

    @property
    def value(self) -> RankBy:
        return self.ranked_value([self.model.terms])

    def ranking(self, trait: str) -> Ranking:
        return Ranking(self.lower_is_better(trait), self.value == "total_value", top_fraction=self.top_fraction)


class FitSummary(Schema):
    """The fit of one trait."""

    trait: str
    """The trait that was fitted."""
    method: MethodName
    """The model's method."""
    rank_by: RankBy = "genetic_value"
    """The value that drives the index and the report."""
    trait_type: TraitType = "continuous"
    """The values, variances and heritability of an `ordinal` trait are those of its liability."""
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
    entry_mean_heritability: float | None = None
    """The genetic share of the variance of an individual's mean over its records, once blocks and trends are adjusted
    for. Null where nobody has two records."""
    gxe_rank: int | None = None
    """For a `factor_analytic` `gxe_covariance`: the number of factors."""
    variance_records: int | None = None
    """The records that the variances were estimated from, or null if they were given. Where REML on all is out of
    reach, they are the latest."""
    reliabilities: Literal["exact", "approximate"] | None = None
    """They are approximate where the equations were too large to factorise. Null for a method that gives none."""
    log_likelihood: float | None
    """How well the Gaussian model fits; higher is better. Under `reml`, compare only equal sets of fixed terms."""
    effective_parameters: float | None
    """How flexible the fit is: the sum of the records' leverages. For `ols` it is the number of coefficients."""
    converged: bool
    """False if the estimation did not settle, in which case nobody is ranked."""
    r_hat: float | None = None
    """For the Bayesian methods: how far the chains disagree about the genetic values. Near 1 they agree."""
    effective_samples: float | None = None
    """For the Bayesian methods: how many independent draws the chains are worth."""
    iterations: int | None = None
    """For the Bayesian methods: the length of each chain, burn-in included."""
    inclusion: float | None = None
    """For the Bayesian methods that leave markers out: the share with an effect."""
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


def check_index(index: Index | None, fit: FitSpec) -> None:
    if index:
        index.check(fit.traits)
    terms = fit.model.terms
    needing = [name for name, given in {"index": index, "carry": fit.carry, "trend": fit.trend}.items() if given]
    if needing and not (terms.relationship or terms.uses_genotypes):
        message = f"`{needing[0]}` needs genetic values, and the model has no genetic term."
        raise InputError("no_genetic_values", message)
