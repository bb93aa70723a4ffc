"""Checks and runs a `simulate` job."""

from typing import get_args

import polars as pl

from kinfold.core.base.errors import InputError
from kinfold.core.base.exclusions import gather
from kinfold.core.simulation.simulate import Simulation, implied_effects, simulate, write_files
from kinfold.worker.analysis import Analysis, Context, Cost, Inputs, NewDataset, Result
from kinfold.worker.jobs.simulate.plots import PLOTS
from kinfold.worker.jobs.simulate.report import findings
from kinfold.worker.jobs.simulate.spec import SimulateSpec, SimulateSummary
from kinfold.worker.specs.base import DatasetKind
from kinfold.worker.views.findings import Report

MOST_CALLS = 500_000_000
MOST_VALUES = 5_000_000
MOST_IMPLIED_MARKERS = 500


def assess(spec: SimulateSpec, inputs: Inputs) -> Cost:
    n = spec.population.individuals
    qtl = spec.architecture.build().hidden_loci
    trial = spec.trial
    lines = spec.population.mothers + spec.population.fathers if spec.population.design == "hybrids" else 0
    calls = (n + lines) * (spec.population.markers + qtl)
    plots = n + (trial.field.checks * (trial.field.blocks - 1) if trial.field else 0)
    values = plots * trial.environments * trial.replicates * len(spec.traits)
    for count, most, what in ((calls, MOST_CALLS, "genotype calls"), (values, MOST_VALUES, "phenotypes")):
        if count > most:
            raise InputError("simulation_too_large", f"This makes {count:,} {what}, and the limit is {most:,}.")
    pairs, dominance = 1, False
    if (architecture := spec.architecture).design == "polygenic":
        pairs = architecture.epistatic_pairs if architecture.epistasis else 0
        dominance = architecture.dominance > 0
    founders = spec.population.founders if spec.population.design == "families" else 0
    floats = 3 * (n + lines) * (qtl * (1 + dominance) + pairs) + 30 * values
    if has_implied_effects(spec):
        floats += calls
    memory = 3 * calls + 2 * spec.ploidy * founders * spec.population.markers + 8 * floats + 2**27
    advice = "Simulate fewer individuals, markers or QTL."
    rows = (n + qtl + n * trial.environments * has_environment_truth(spec)) * len(spec.traits)
    return Cost(memory, operations=1000 * spec.ploidy * calls + 1e5 * values, rows=rows, advice=advice)


def has_environment_truth(spec: SimulateSpec) -> bool:
    return bool(spec.trial.gxe_variance or spec.trial.loadings)


def has_implied_effects(spec: SimulateSpec) -> bool:
    population = spec.population
    most_markers = min(MOST_IMPLIED_MARKERS, population.individuals - 1)
    return population.design != "hybrids" and population.markers <= most_markers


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
    if has_environment_truth(spec):
        tables["environment_truth"] = simulation.environment_truth
    if simulation.combining_ability is not None:
        tables["combining_ability"] = simulation.combining_ability
    datasets = [
        NewDataset(kind, f"simulated {kind}", files[kind], {"ploidy": spec.ploidy} if kind == "genotypes" else {})
        for kind in get_args(DatasetKind)
        if kind in files
    ]
    return Result(tables, datasets=datasets)


def summarise(simulation: Simulation, trait: str) -> SimulateSummary:
    truth = simulation.truth.filter(pl.col("trait") == trait)
    records = simulation.phenotypes
    outlier = records[f"outlier_{trait}"].to_numpy() > 0
    residuals = (records[trait] - records[f"true_{trait}"]).to_numpy()[~outlier]
    genetic = truth["total_value"].to_numpy().var()
    residual = residuals @ residuals / max(1, len(residuals))
    return SimulateSummary(
        trait=trait,
        individuals=len(truth),
        markers=len(simulation.markers),
        qtl=simulation.qtl.drop_nulls("position")["term"].n_unique(),
        records=len(records),
        outliers=int(outlier.sum()),
        additive_variance=truth["additive"].to_numpy().var(),
        epistatic_variance=truth["epistatic"].to_numpy().var(),
        dominance_variance=truth["dominance"].to_numpy().var(),
        residual_variance=residual,
        heritability=genetic / (genetic + residual) if genetic + residual else None,
    )


SIMULATE = Analysis(SimulateSpec, SimulateSummary, assess, run, PLOTS, Report("Simulated population", findings))
