"""BayesC beside BGLR, at the same total of sweeps. `Rscript` must have BGLR.

Both hold the same inclusion: their priors for it differ, so that estimating it they would fit different models.
BGLR runs one chain, and Kinfold its default of two, each half as long. Both burn a quarter. BGLR's time is that of its
call alone, without reading the files, and Kinfold's runs from the upload to the table.
"""

import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pgenlib
import polars as pl

from benchmarks.data import Case, Setting
from benchmarks.measuring import Measured, Row, require, seconds
from benchmarks.races import ALL_MARKERS, timed_case
from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.data.genotypes import Genotypes
from kinfold.core.data.markers import filter_markers
from kinfold.core.data.phenotypes import Phenotypes
from kinfold.core.data.records import all_records
from kinfold.core.data.study import study_of
from kinfold.core.design.design import design_of
from kinfold.core.design.terms import Terms
from kinfold.core.design.training import training_of
from kinfold.core.fitting.variances import VarianceRule
from kinfold.core.methods.bayes.chains import Length, Scalars, watched_in
from kinfold.core.methods.bayes.convergence import effective_samples
from kinfold.core.methods.bayes.method import BayesianRegression
from kinfold.core.methods.bayes.priors import PRIORS

MICE_TRAIT = "Obesity.BMI"
INCLUSION = 0.05
BGLR = """
library(BGLR)
set.seed(1)
records <- read.csv("records.csv")
X <- matrix(0, nrow(records), {markers})
dosages <- file("dosages", "rb")
for (j in seq_len(ncol(X))) {{
  x <- readBin(dosages, "integer", nrow(X), size = 1)
  X[, j] <- ifelse(x < 0, 0, x - mean(x[x >= 0]))
}}
term <- list(X = X, model = "BayesC", probIn = {inclusion}, counts = 1e9, saveEffects = {traced})
hidden <- records$fold == 1
taken <- system.time(fit <- BGLR(
  replace(records$y, hidden, NA), ETA = list(term), nIter = {sweeps}, burnIn = {sweeps} / 4,
  thin = if ({traced}) 1 else 5, verbose = FALSE
))[["elapsed"]]
records$peer <- ifelse(hidden | !any(hidden), fit$yHat, NA)
write.csv(cbind(records, taken), "predicted.csv", row.names = FALSE, na = "")
"""


@dataclass(frozen=True)
class Trait:
    """PLINK files, and a table of phenotypes whose first column has the ids."""

    prefix: Path
    phenotypes: Path
    name: str

    def case(self, spec: dict[str, Any]) -> Case:
        genotypes = [Path(f"{self.prefix}.{suffix}") for suffix in ("bed", "bim", "fam")]
        datasets = {"genotypes": (genotypes, {}), "phenotypes": ([self.phenotypes], {})}
        return Case(datasets, {"traits": [self.name], "markers": ALL_MARKERS, "seed": 1} | spec)

    def records(self) -> pl.DataFrame:
        """In the order of the genotypes."""
        ids = [line.split()[1] for line in Path(f"{self.prefix}.fam").read_text().splitlines()]
        separator = "\t" if self.phenotypes.suffix == ".tsv" else ","
        table = pl.read_csv(self.phenotypes, separator=separator, infer_schema=False)
        table = table.select(id=pl.first(), y=pl.col(self.name).cast(pl.Float64))
        return pl.DataFrame({"id": ids}).join(table, "id", how="left", maintain_order="left")

    def dosages(self) -> Ints:
        """(markers, individuals), negative where missing."""
        individuals = self.records().height
        reader = pgenlib.PgenReader(f"{self.prefix}.bed".encode(), raw_sample_ct=individuals)
        dosages = np.empty((reader.get_variant_ct(), individuals), np.int8)
        reader.read_range(0, len(dosages), dosages)
        return dosages


def bayes_mice(setting: Setting) -> Iterator[Row]:
    yield _fit_race("BayesC on the mice, 8,000 sweeps", _mice(setting), 8000)


def bayes_large(setting: Setting) -> Iterator[Row]:
    population = setting.population()
    trait = Trait(population.prefix, population.phenotypes, "t1")
    yield _fit_race("BayesC, 5,000 by 50,000, 1,200 sweeps", trait, 1200)


def bayes_validation(setting: Setting) -> Iterator[Row]:
    """BGLR runs one of Kinfold's ten folds, and its time is ten times that one's."""
    mice, sweeps = _mice(setting), 4000
    spec = {"type": "validate", "models": {"bayes": _model(sweeps)}, "scheme": {"method": "kfold", "folds": 10}}
    ours, table, _ = timed_case(mice.case(spec), runs=1)
    records = mice.records().join(table.select("id", "fold", "predicted"), "id", maintain_order="left")
    with TemporaryDirectory() as folder:
        both = _bglr(Path(folder), mice, records, sweeps)
    work = "BayesC on the mice, 10 folds of 4,000 sweeps"
    yield _beside(work, ours, 10 * both["taken"][0], both.drop_nulls("peer"), "predicted")


def bayes_mixing(setting: Setting) -> Iterator[Row]:
    for inclusion in (INCLUSION, 0.5):
        ours, peer = _mixing(_mice(setting), 2000, inclusion)
        work = f"Effective samples a sweep, inclusion {inclusion:g}: genetic values, genetic and residual variance"
        shown = [", ".join(f"{each:.2f}" for each in own) for own in (ours, peer)]
        yield Row(work, shown[0], f"BGLR {shown[1]}")


def _mixing(mice: Trait, sweeps: int, inclusion: float) -> tuple[Floats, Floats]:
    """Of one chain of each, for the same mice and by the same formula."""
    dosages = np.where((calls := mice.dosages().T) < 0, np.nan, calls)
    records = mice.records()
    study = study_of(all_records(Phenotypes.of(records["id"].to_list(), y=records["y"].to_list())), ["y"])
    study = replace(study, markers=filter_markers(Genotypes.of(records["id"].to_list(), dosages), 0, 1)[0])
    method = BayesianRegression(VarianceRule(), PRIORS["bayes_c"], Length(sweeps), chains=1, inclusion=inclusion)
    regression = method.regression(training_of(design_of(study, Terms()), "y", study.y[:, 0]))
    (chain,) = method.run_chains(regression, 1, [0])
    scalars = Scalars.of(chain.scalars, regression)
    ours = _samples(chain.values, [scalars.realised, scalars.variances[:, -1]])
    with TemporaryDirectory() as name:
        _bglr(Path(name), mice, records.with_columns(fold=0), sweeps, inclusion=inclusion, traced=True)
        effects = np.fromfile(Path(name) / "ETA_1_b.bin")[2:].reshape(-1, dosages.shape[1])
        residual = np.loadtxt(Path(name) / "varE.dat")[-len(effects) :]
    values = effects @ np.nan_to_num(dosages - np.nanmean(dosages, axis=0)).T / regression.unit
    watched = regression.individuals[watched_in(regression)[0]]
    return ours, _samples(values[:, watched], [values.var(axis=1), residual / regression.unit**2])


def _samples(values: Floats, variances: Sequence[Floats]) -> Floats:
    return np.append(effective_samples(values).mean(), effective_samples(np.column_stack(variances))) / len(values)


def _mice(setting: Setting) -> Trait:
    folder = setting.shared / "data/mice"
    return Trait(folder / "mice", folder / "phenotypes.csv", MICE_TRAIT)


def _model(sweeps: int) -> dict[str, Any]:
    return {"method": "bayes_c", "inclusion": INCLUSION, "iterations": sweeps // 2, "factors": []}


def _fit_race(work: str, trait: Trait, sweeps: int) -> Row:
    ours, table, _ = timed_case(trait.case({"type": "fit", "model": _model(sweeps)}), runs=1)
    with TemporaryDirectory() as folder:
        peer = _bglr(Path(folder), trait, trait.records().with_columns(fold=0), sweeps)
    return _beside(work, ours, peer["taken"][0], peer.join(table, "id"), "genetic_value")


def _beside(work: str, ours: Measured, peer: float, both: pl.DataFrame, column: str) -> Row:
    agreement = np.corrcoef(both[column], both["peer"])[0, 1]
    require(agreement > 0.97, f"predictions correlate {agreement}")
    beside = f"BGLR {seconds(peer)}, **{peer / ours.seconds:.1f}×**; predictions correlate {agreement:.3f}"
    return Row(work, str(ours), beside)


def _bglr(
    folder: Path,
    trait: Trait,
    records: pl.DataFrame,
    sweeps: int,
    inclusion: float = INCLUSION,
    traced: bool = False,
) -> pl.DataFrame:
    """The `records` with BGLR's prediction in `peer`, and the time `taken`. Those of fold 1 are hidden from it.

    If `traced`, it leaves every sweep's effects in the folder.
    """
    dosages = trait.dosages()
    dosages.tofile(folder / "dosages")
    records.write_csv(folder / "records.csv")
    script = BGLR.format(markers=len(dosages), sweeps=sweeps, inclusion=inclusion, traced=str(traced).upper())
    (folder / "bglr.R").write_text(script)
    subprocess.run(["Rscript", "bglr.R"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return pl.read_csv(folder / "predicted.csv", infer_schema_length=None, schema_overrides={"id": pl.String})
