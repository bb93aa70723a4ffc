"""What a `trial` job takes, and the summary that it gives."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from kinfold.core.design.terms import Product
from kinfold.worker.methods import ModelSpec
from kinfold.worker.methods.terms import Covariates, Factors, Names, SpatialSpec, as_product
from kinfold.worker.specs.base import Name, Schema
from kinfold.worker.specs.data import TraitsSpec


def weight_column(trait: str) -> str:
    """In the dataset of means."""
    return f"weight_{trait}"


class TrialModel(Schema):
    """The design of a trial. The entries are always in the model, and need no term. A trial does without a term that
    it has no values for, or cannot support, and its `notes` say so."""

    factors: Factors | None = None
    """Columns of classes with a fixed effect for each level, such as the replicate. A list inside the list stands for
    the combinations of its columns. Unless it is `[]`, the job warns of a column that the model plainly lacks."""
    covariates: Covariates = Field(default=[])
    """Numeric columns, such as the stand count, that each get a fixed slope. Means are adjusted to their average."""
    random: list[Name | Names] = Field(default=[], max_length=10)
    """Columns of classes with many small levels, such as incomplete blocks, rows or columns. Written like `factors`."""
    spatial: SpatialSpec | None = None
    """A smooth trend over the rows and columns of each trial. Its own `by` is for a trial that has several fields."""
    weights: Name | None = None
    """A numeric column by which each plot's residual variance is divided, such as the number of plants measured."""

    @property
    def with_entries_random(self) -> ModelSpec:
        return ModelSpec.model_validate(self.model_dump() | {"relationship": "identity"})

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        ModelSpec.model_construct(None, relationship="identity", **dict(self)).check_terms(related=True)
        return self


class TrialSpec(TraitsSpec):
    """Analyses each field trial by itself, without genotypes, and stores its adjusted means for a second stage."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "type": "trial",
                    "data": {"phenotypes": "PHENOTYPES_ID"},
                    "traits": ["yield"],
                    "by": ["site", "year"],
                    "model": {"factors": ["rep"], "spatial": {"row": "row", "column": "column"}},
                    "checks": ["Camelot"],
                }
            ]
        }
    )

    type: Literal["trial"]
    """Names the job type."""
    by: Annotated[list[Name], Field(max_length=6)] | Name = Field(default=[])
    """The columns that tell trials apart, such as site and year. Without them all the records are one trial."""
    model: TrialModel = TrialModel()
    """What, apart from the entries, made the plots of a trial differ."""
    checks: list[Name] = Field(default=[], max_length=1000)
    """The ids of the check varieties, with which the other entries are compared. Naming them changes no estimate."""

    @property
    def trial_columns(self) -> Product:
        return as_product(self.by)

    @model_validator(mode="after")
    def _ignores_nothing(self) -> Self:
        if unused := sorted(self.data.given.keys() - {"phenotypes", "covariates"}):
            raise ValueError(f"A `trial` job takes no `data.{unused[0]}`. Give that to a `fit` of its means.")
        if "ordinal" in self.trait_types.values():
            raise ValueError(
                "A `trial` job takes scores as numbers. For an `ordinal` trait, give its plots to a `fit`."
            )
        return self

    @model_validator(mode="after")
    def _has_distinct_columns(self) -> Self:
        names = [*self.trial_columns, *self.traits]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"`{repeated[0]}` is listed twice among `by` and `traits`. List it once.")
        if taken := set(self.traits) & {"id", "trial", *map(weight_column, self.traits)}:
            raise ValueError(f"The trait `{min(taken)}` has the name of another column of the means. Rename it.")
        return self


class TrialSummary(Schema):
    """One trait in one trial. What could not be estimated is null."""

    trait: str
    """The trait."""
    trial: str | None = None
    """Under `by`: the trial's values in those columns, joined by `:`."""
    records: int
    """Plots used."""
    entries: int
    """Entries among them, with the checks."""
    mean: float | None
    """The mean of those plots."""
    heritability: float | None
    """How far the differences between entries can be trusted, from 0 to 1: Cullis's generalised heritability."""
    cv: float | None
    """The error's standard deviation, as a percentage of `mean`. Null for a trait with negative values."""
    sed: float | None
    """The standard error of a difference between two entries' means, as a root mean square over all pairs. It
    allows for the variances having been estimated."""
    lsd: float | None
    """The least significant difference at 5%: `sed` times Student's t."""
    error_df: float | None
    """The degrees of freedom of that t, by Satterthwaite's rule where the model has random terms."""
    outliers: int | None
    """Plots that lie too far from the rest to be chance, whether or not they were left out."""
    best_check: str | None
    """The check with the best mean."""
    ahead_of_check: int | None
    """Entries whose mean is better than that check's."""
    better_than_check: int | None
    """Those of them that lead it by more than their least significant difference."""
    notes: str | None
    """Terms that were dropped in this trial, and anything else to know before trusting it."""
    reason: str | None
    """Why the trial could not be fitted, if so."""
