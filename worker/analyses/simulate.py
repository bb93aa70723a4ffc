"""The `simulate` job: new datasets whose true values are known."""

import re
from typing import Any, Literal, Self

import polars as pl
from pydantic import ConfigDict, Field, model_validator

from kinfold.core.errors import InputError, quoted
from kinfold.core.exclusions import gather
from kinfold.core.simulation.architectures import LECTURE_MARKER_PAIRS
from kinfold.core.simulation.simulate import Simulation, implied_effects, simulate, write_files
from kinfold.worker.analysis import Analysis, Context, Cost, Inputs, NewDataset, Result
from kinfold.worker.specs.base import DatasetKind, Name, Schema, Seed, Spec, random_seed
from kinfold.worker.specs.simulation import (
    FamilyPopulation,
    LectureArchitecture,
    LecturePopulation,
    PolygenicArchitecture,
    Trial,
)

MOST_CALLS = 500_000_000
MOST_VALUES = 5_000_000
MOST_IMPLIED_MARKERS = 500
OWN_COLUMNS = re.compile(r"id|family|environment|replicate|Q\d+|(true|outlier)_.*")


class SimulateSpec(Spec):
    """Simulates genotypes and phenotypes, stores them as datasets, and reports the true values behind them."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "type": "simulate",
                    "population": {"design": "families", "individuals": 400, "markers": 1000},
                    "architecture": {"design": "polygenic", "qtl": 50, "heritability": 0.5},
                    "trial": {"environments": 3, "gxe_variance": 0.3},
                    "seed": 1,
                }
            ]
        }
    )

    type: Literal["simulate"]
    """The kind of job."""
    population: FamilyPopulation | LecturePopulation = Field(FamilyPopulation(), discriminator="design")
    """The individuals and their markers. `design` is `families` unless given."""
    architecture: PolygenicArchitecture | LectureArchitecture = Field(PolygenicArchitecture(), discriminator="design")
    """How genes make the traits. `design` is `lecture` for the lecture's population, and otherwise `polygenic`."""
    trial: Trial = Trial()
    """The records that are taken."""
    traits: list[Name] = Field(["y"], min_length=1, max_length=50)
    """The names of the traits: letters, digits and underscores."""
    qtl_as_markers: bool = False
    """Whether the genotypes include the QTL, named Q1, Q2 and so on. Up to 20 QTL are phenotype columns in any case."""
    seed: Seed = Field(default_factory=random_seed)
    """The same seed gives the same data. By default one is drawn, and returned in the job's spec."""

    @model_validator(mode="before")
    @classmethod
    def default_designs(cls, given: Any) -> Any:
        parts = [given.get(part, {}) for part in ("population", "architecture")] if isinstance(given, dict) else []
        if not parts or not all(isinstance(part, dict) for part in parts):
            return given
        design = "lecture" if parts[0].get("design") == "lecture" else "polygenic"
        return given | {"population": {"design": "families"} | parts[0], "architecture": {"design": design} | parts[1]}

    @model_validator(mode="after")
    def parts_agree(self) -> Self:
        if bad := [trait for trait in self.traits if OWN_COLUMNS.fullmatch(trait) or not trait.isidentifier()]:
            raise ValueError(f"{quoted(bad)} cannot name a trait: it is another column's name, or not a plain word")
        if len(set(self.traits)) < len(self.traits):
            raise ValueError("`traits` lists a name twice")
        if self.trial.candidates > self.population.individuals - 2:
            raise ValueError("`trial.candidates` must leave at least two individuals with records")
        if self.architecture.design == "lecture" and self.population.markers <= LECTURE_MARKER_PAIRS.max():
            raise ValueError(f"the lecture's architecture needs at least {LECTURE_MARKER_PAIRS.max() + 1} markers")
        return self


class SimulateSummary(Schema):
    """What was simulated for one trait."""

    trait: str
    """The trait's name."""
    individuals: int
    """How many individuals have genotypes."""
    markers: int
    """How many markers each has."""
    qtl: int
    """How many loci affect the trait."""
    records: int
    """How many phenotype records there are."""
    outliers: int
    """How many of them have a gross error."""
    additive_variance: float
    """The variance, among the individuals, of the sum of the QTL's own effects."""
    epistatic_variance: float
    """The variance of the sum of the effects of pairs of QTL."""
    residual_variance: float
    """The variance of the records around their expected values, outliers apart."""
    heritability: float | None
    """The variance of the genetic values, as a share of itself plus the residual variance."""


def assess(spec: SimulateSpec, inputs: Inputs) -> Cost:
    n, qtl, trial = spec.population.individuals, spec.architecture.build().hidden_loci, spec.trial
    calls = n * (spec.population.markers + qtl)
    values = n * trial.environments * trial.replicates * len(spec.traits)
    for count, most, what in ((calls, MOST_CALLS, "genotype calls"), (values, MOST_VALUES, "phenotypes")):
        if count > most:
            raise InputError("simulation_too_large", f"This makes {count:,} {what}, and the limit is {most:,}.")
    pairs = (
        spec.architecture.epistatic_pairs * bool(spec.architecture.epistasis)
        if spec.architecture.design == "polygenic"
        else 1
    )
    founders = spec.population.founders if spec.population.design == "families" else 0
    floats = 3 * n * (qtl + pairs) + 30 * values
    if has_implied_effects(spec):
        floats += calls
    memory = 3 * calls + 4 * founders * spec.population.markers + 8 * floats + 2**27
    advice = "Simulate fewer individuals, markers or QTL."
    return Cost(memory, operations=2000 * calls + 1e5 * values, rows=(n + qtl) * len(spec.traits), advice=advice)


def has_implied_effects(spec: SimulateSpec) -> bool:
    return spec.population.markers <= min(MOST_IMPLIED_MARKERS, spec.population.individuals - 1)


def run(spec: SimulateSpec, context: Context) -> Result:
    parts = spec.population.build(), spec.architecture.build(), spec.trial.build()
    progress = context.workspace.within(0, 0.8).progress
    simulation = simulate(*parts, spec.traits, spec.seed, spec.qtl_as_markers, progress)
    context.workspace.progress(0.8, "writing the datasets")
    files = write_files(simulation, context.output)
    summary = pl.DataFrame([summarise(simulation, trait).model_dump() for trait in spec.traits])
    tables = {"summary": summary, "truth": simulation.truth, "qtl": simulation.qtl, "excluded": gather([])}
    if has_implied_effects(spec):
        tables["implied_effects"] = implied_effects(simulation)
    options: dict[DatasetKind, dict[str, int]] = {"genotypes": {"ploidy": 2}, "phenotypes": {}, "pedigree": {}}
    kinds = [kind for kind in options if kind in files]
    return Result(
        tables, datasets=[NewDataset(kind, f"simulated {kind}", files[kind], options[kind]) for kind in kinds]
    )


def summarise(simulation: Simulation, trait: str) -> SimulateSummary:
    truth = simulation.truth.filter(pl.col("trait") == trait)
    records = simulation.phenotypes
    outlier = records[f"outlier_{trait}"].to_numpy() > 0
    residuals = (records[trait] - records[f"true_{trait}"]).to_numpy()[~outlier]
    genetic, residual = truth["genetic_value"].to_numpy().var(), residuals @ residuals / max(1, len(residuals))
    return SimulateSummary(
        trait=trait,
        individuals=len(truth),
        markers=len(simulation.markers),
        qtl=simulation.qtl.drop_nulls("position")["term"].n_unique(),
        records=len(records),
        outliers=int(outlier.sum()),
        additive_variance=truth["additive"].to_numpy().var(),
        epistatic_variance=truth["epistatic"].to_numpy().var(),
        residual_variance=residual,
        heritability=genetic / (genetic + residual) if genetic + residual else None,
    )


SIMULATE = Analysis(SimulateSpec, SimulateSummary, assess, run)
