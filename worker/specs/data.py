"""The parts of a spec that say which data a job analyses."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from kinfold.core.data.conditions import Condition
from kinfold.core.design.categories import TraitType
from kinfold.core.design.terms import Terms
from kinfold.core.imputation.gaps import Imputation
from kinfold.worker.specs.base import Name, Reference, ResourceId, Schema, Spec

RankBy = Literal["genetic_value", "total_value"]
Direction = Literal["higher", "lower"]


class Data(Schema):
    """The datasets to use, by id. One that the model would ignore is refused."""

    genotypes: ResourceId | None = None
    """A `genotypes` dataset: the marker calls of each individual."""
    phenotypes: ResourceId | None = None
    """A `phenotypes` dataset: the records, with their traits and columns such as site or sex."""
    pedigree: ResourceId | None = None
    """A `pedigree` dataset, for a model whose `relationship` is `pedigree` or `single_step`."""
    kinship: ResourceId | None = None
    """A `kinship` dataset, for a model whose `relationship` is `kinship`."""
    covariates: ResourceId | None = None
    """A second `phenotypes` dataset with one row per individual, whose columns are joined to the records by id."""

    @property
    def given(self) -> dict[str, str]:
        return {name: dataset for name, dataset in self if dataset}

    def references(self, prefix: str = "data.") -> list[Reference]:
        kinds = {"covariates": "phenotypes"}
        return [Reference(prefix + name, dataset, (kinds.get(name, name),)) for name, dataset in self.given.items()]


class MarkerImputation(Schema):
    """What stands for a missing call."""

    imputation: Imputation = "auto"
    """`auto` imputes the markers that a batch lacks, and the calls of any individual with under 60% of the median call
    rate, from the individuals that have them. Other missing calls take the marker's mean. `all` imputes those too, and
    `mean` none."""


class MarkerFilter(MarkerImputation):
    """Which markers to use. Those that do not vary are always left out, and each one left out is listed."""

    min_maf: float = Field(default=0.01, ge=0, le=0.5)
    """The least frequency of a marker's rarer allele, as a fraction. 0 keeps even the rarest."""
    max_missing: float = Field(default=0.5, ge=0, le=1)
    """The largest fraction of individuals that may lack a call for a marker. Unless `imputation` is `mean`, batches
    without the marker and poorly called individuals do not count."""


class Where(Schema):
    """A condition that a record must meet."""

    column: Name
    """A column of the phenotypes or covariates."""
    op: Literal["in", "not_in", "lt", "gt"]
    """The value must be in the list, not in the list, less than the bound, or greater than it."""
    value: Annotated[list[Name | float], Field(min_length=1, max_length=10_000)] | float | Name
    """A list for `in` and `not_in`, in which text is matched as typed and a number by its value. For `lt` and `gt`, a
    number, or a date written as 2024-05-31."""

    def condition(self) -> Condition:
        if self.op in ("in", "not_in"):
            return Condition(self.column, self.op, tuple(self.value) if isinstance(self.value, list) else (self.value,))
        if not isinstance(self.value, list):
            with suppress(ValueError):
                return Condition(self.column, self.op, (float(self.value),))
            with suppress(ValueError):
                return Condition(self.column, self.op, (date.fromisoformat(str(self.value)),))
        raise ValueError(f"`{self.op}` needs one number, or one date written as 2024-05-31.")

    @model_validator(mode="after")
    def _is_a_condition(self) -> Self:
        self.condition()
        return self


class TraitsSpec(Spec):
    """The base of the jobs that analyse traits."""

    data: Data
    """The datasets to analyse."""
    traits: list[Name] = Field(min_length=1, max_length=100)
    """The numeric columns of the phenotypes to analyse. Each keeps its own missing records."""
    trait_types: dict[Name, TraitType] = Field(default={}, max_length=100)
    """An `ordinal` trait is a score in ordered categories, of which yes or no is a case, and is fitted on an underlying
    liability. A trait with just two values is so by default, where the method can do that and no variances are given.
    Any other is `continuous`."""
    direction: dict[Name, Direction] = Field(default={}, max_length=100)
    """For each trait, whether `higher` or `lower` values are better. They rank first, and in a scan they name each
    locus's `favourable_allele`. The default is `higher`."""
    where: list[Where] = Field(default=[], max_length=20)
    """Keeps the records that meet all of these conditions."""
    outliers: Literal["keep", "exclude"] = "keep"
    """What to do with a record that lies too far from what the model expects to be chance, as a slipped decimal point
    does. Either way the table `outliers` names it."""
    copied_records: Literal["error", "keep", "exclude"] = "error"
    """What to do when the replicates of a trait are copies of one measurement: stop, take them as real measurements, or
    use each value once."""

    def references(self) -> list[Reference]:
        return [*self.data.references(), *(Reference("variances.from", fit, ("fit",)) for fit in self.earlier_fits())]

    def earlier_fits(self) -> list[str]:
        """Those from which any of the job's models takes its variances."""
        return list(dict.fromkeys(_earlier_fits(self)))

    def lower_is_better(self, trait: str) -> bool:
        return self.direction.get(trait) == "lower"

    @model_validator(mode="after")
    def _has_traits(self) -> Self:
        if self.data.phenotypes is None:
            raise ValueError("`data.phenotypes` is needed: it holds the traits.")
        if repeated := [trait for trait in self.traits if self.traits.count(trait) > 1]:
            raise ValueError(f"`traits` lists `{repeated[0]}` twice. List it once.")
        for name, by_trait in (("trait_types", self.trait_types), ("direction", self.direction)):
            if strangers := [trait for trait in by_trait if trait not in self.traits]:
                raise ValueError(f"`{name}` names `{strangers[0]}`, which is not in `traits`.")
        return self


def _earlier_fits(part: object) -> Iterator[str]:
    if fit := getattr(part, "earlier_fit", None):
        yield fit
    parts = vars(part) if isinstance(part, Schema) else part
    for each in parts.values() if isinstance(parts, dict) else parts if isinstance(parts, list) else ():
        yield from _earlier_fits(each)


class StudySpec(TraitsSpec):
    """The base of the jobs that also read genotypes, a pedigree or a kinship."""

    markers: MarkerFilter = MarkerFilter()
    """Which markers to use."""
    near_matches: Literal["error", "keep"] = "error"
    """What to do when a fifth or more of the individuals with records have an id that the genotypes, pedigree or
    kinship spell in another way: stop, or keep them apart as different individuals."""


class RankedStudySpec(StudySpec):
    """The base of the jobs that also rank individuals."""

    rank_by: RankBy | None = None
    """Which value drives the index, the report and validation. `genetic_value` is what an individual passes on, for
    choosing parents. `total_value` is what it shows itself, for advancing clones, lines and hybrids. Null takes the
    total if a model has `parents` or non-additive `effects`."""

    def ranked_value(self, models: Iterable[Terms]) -> RankBy:
        is_nonadditive = any(terms.parents or terms.nonadditive for terms in models)
        return self.rank_by or ("total_value" if is_nonadditive else "genetic_value")
