"""The parts of a simulation's spec."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from kinfold.core.simulation import architectures, populations, trials
from kinfold.worker.specs.base import Schema

Individuals = Annotated[int, Field(ge=10, le=1_000_000)]
Variance = Annotated[float, Field(ge=0, le=1e6)]
Frequency = Annotated[float, Field(ge=0.001, le=1)]


class FamilyPopulation(Schema):
    """Full-sib families from crosses among founders, on chromosomes of 100 centimorgans."""

    design: Literal["families"] = "families"
    """The kind of population."""
    individuals: Individuals = 400
    """How many individuals are genotyped."""
    markers: int = Field(1000, ge=1, le=500_000)
    """How many markers each has."""
    chromosomes: int = Field(10, ge=1, le=200)
    """How many chromosomes the markers are spread over."""
    founders: int = Field(20, ge=2, le=500)
    """How many parents the crosses are drawn from. They are not genotyped."""
    families: int = Field(20, ge=1, le=100_000)
    """How many crosses are made. The individuals are shared equally among them."""
    inbred: bool = False
    """Whether the individuals are pure lines (doubled haploids), whose dosages are all 0 or 2."""
    linkage_range: float = Field(5.0, ge=0.001, le=1000)
    """The distance, in centimorgans, over which the correlation between the founders' loci falls to about a third."""

    @model_validator(mode="after")
    def fills_its_parts(self) -> Self:
        for part, whole in (("families", "individuals"), ("chromosomes", "markers")):
            if part in self.model_fields_set and getattr(self, part) > getattr(self, whole):
                raise ValueError(f"there cannot be more {part} than {whole}")
        return self

    def build(self) -> populations.Families:
        return populations.Families(**self.model_dump(exclude={"design"}))


class LecturePopulation(Schema):
    """The unrelated individuals of Gianola's lecture on least-squares prediction, with one chromosome."""

    design: Literal["lecture"]
    """The kind of population."""
    individuals: Individuals = 1000
    """How many individuals are genotyped."""
    markers: int = Field(40, ge=1, le=10_000)
    """How many markers each has."""
    frequencies: list[Frequency] = Field([0.15, 0.25, 0.6], min_length=3, max_length=3)
    """The expected shares of dosage 0, 1 and 2 at the first marker. They sum to 1."""
    decay: float = Field(1.0, ge=0, le=10)
    """How fast dosages 1 and 2 grow rarer along the chromosome. With 0 all markers are equally correlated."""

    @model_validator(mode="after")
    def sums_to_one(self) -> Self:
        if abs(sum(self.frequencies) - 1) > 0.02:
            raise ValueError("`frequencies` must sum to 1")
        return self

    def build(self) -> populations.LecturePopulation:
        return populations.LecturePopulation(**self.model_dump(exclude={"design"}))


class PolygenicArchitecture(Schema):
    """Causal loci (QTL) at random places between the markers. Each trait has a genetic variance of about 1."""

    design: Literal["polygenic"] = "polygenic"
    """The kind of architecture."""
    qtl: int = Field(50, ge=1, le=10_000)
    """How many loci affect the traits."""
    heritability: float = Field(0.5, ge=0.000001, le=1)
    """The genetic variance as a share of itself plus the residual variance of one record."""
    genetic_correlation: float = Field(0.0, ge=0, le=1)
    """The correlation between a QTL's effects on any two traits."""
    epistasis: float = Field(0.0, ge=0, le=1)
    """The share of the genetic variance that comes from pairs of QTL acting together."""
    epistatic_pairs: int = Field(10, ge=1, le=1000)
    """How many such pairs there are, if `epistasis` is above 0."""

    @model_validator(mode="after")
    def has_a_pair(self) -> Self:
        if self.epistasis and self.qtl < 2:
            raise ValueError("`epistasis` needs at least 2 `qtl`")
        return self

    def build(self) -> architectures.Polygenic:
        return architectures.Polygenic(**self.model_dump(exclude={"design"}))


class LectureArchitecture(Schema):
    """The lecture's trait, `Q1/2 - Q2 + Q3/8 + Q4/2 - Q1 Q2`, where each QTL is the rounded mean of two markers."""

    design: Literal["lecture"]
    """The kind of architecture."""
    residual_variance: Variance = 1.0
    """The variance of the noise in each record."""

    def build(self) -> architectures.LectureArchitecture:
        return architectures.LectureArchitecture(self.residual_variance)


class Trial(Schema):
    """Where and how often the individuals are measured."""

    environments: int = Field(1, ge=1, le=200)
    """In how many environments (sites or years) each individual is measured."""
    replicates: int = Field(1, ge=1, le=100)
    """How many records it has in each."""
    environment_variance: Variance = 1.0
    """The variance of the environments' means, if there are several."""
    gxe_variance: Variance = 0.0
    """The variance of the genetic deviations that are particular to one environment."""
    outliers: float = Field(0.0, ge=0, le=1)
    """The share of records with a gross error. The column `outlier_<trait>` marks them."""
    outlier_size: float = Field(5.0, gt=0, le=1000)
    """The size of a gross error, up or down, in standard deviations of the records of one environment."""
    candidates: int = Field(0, ge=0, le=1_000_000)
    """How many individuals, chosen at random, have genotypes but no records."""

    @model_validator(mode="after")
    def has_environments(self) -> Self:
        if self.gxe_variance and self.environments < 2:
            raise ValueError("`gxe_variance` needs at least 2 `environments`")
        return self

    def build(self) -> trials.Trial:
        return trials.Trial(**self.model_dump())
