"""`fit` with each kind of term, against simulated truth. The traits of one simulation are its replicates.

Tolerances are three Monte Carlo standard errors over those traits.
"""

import numpy as np
import polars as pl
import pytest

from kinfold.core.simulation.architectures import Polygenic
from kinfold.core.simulation.fields import Field
from kinfold.core.simulation.hybrids import Hybrids
from kinfold.core.simulation.populations import Families
from kinfold.core.simulation.simulate import simulate
from kinfold.core.simulation.trials import Trial
from tests.trials.plots import SPATIAL

TRAITS = [f"y{number}" for number in range(16)]
SITES = {"factors": ["environment"]}


def simulated(population, trial, seed=1, **architecture):
    """Nearly all the markers are the QTL, so that the model is the true one."""
    return simulate(population, Polygenic(qtl=200, **architecture), trial, TRAITS, seed, qtl_as_markers=True)


def fit(bench, simulation, model, plots=None, ploidy=2):
    dosages = pl.DataFrame(simulation.dosages, simulation.markers["marker"].to_list(), orient="row")
    plots = simulation.phenotypes.drop("^(true|outlier|trend)_.*$") if plots is None else plots
    data = {
        "genotypes": bench.upload("genotypes", simulation.individuals.select("id").hstack(dosages), ploidy=ploidy),
        "phenotypes": bench.upload("phenotypes", plots),
    }
    return bench.run("fit", data, traits=TRAITS, model=model)


def mean_and_tolerance(values):
    assert len(values) == len(TRAITS)
    return np.mean(values), 3 * np.std(values, ddof=1) / len(values) ** 0.5


def assert_on_average(values, expected, what):
    mean, tolerance = mean_and_tolerance(np.asarray(values))
    assert mean == pytest.approx(expected, abs=tolerance), what


def assert_covers(table, truth, column, prefix="", most=0.975):
    """Intervals allow for the error of the variances, and may be on the safe side of 95%."""
    rows = table.join(truth.select("trait", "id", true=column), ["trait", "id"])
    covered = rows.group_by("trait").agg(pl.col("true").is_between(f"{prefix}lower", f"{prefix}upper").mean())
    mean, tolerance = mean_and_tolerance(covered["true"].to_numpy())
    assert 0.95 - tolerance < mean < most + tolerance, f"{prefix}coverage"


def estimates(done, component):
    return done["variance_components"].filter(component=component)["estimate"].to_numpy()


@pytest.mark.parametrize("ploidy", [2, 4])
def test_dominance(bench, ploidy):
    population = Families(200, 1, families=40, founders=40, ploidy=ploidy)
    simulation = simulated(population, Trial(replicates=2, candidates=40), dominance=0.4, heterosis=0.3)
    done = fit(bench, simulation, {"effects": ["additive", "dominance"], "individual_effect": False}, ploidy=ploidy)
    assert_covers(done["predictions"], simulation.truth, "additive")
    assert_covers(done["predictions"], simulation.truth, "total_value", "total_")
    for name, variance in {"genetic": 0.6, "dominance": 0.4, "residual": 1}.items():
        assert_on_average(estimates(done, name), variance, name)


def test_epistasis(bench):
    population = Families(200, 1, families=40, founders=40)
    simulation = simulated(population, Trial(replicates=2, candidates=40), epistasis=0.4, epistatic_pairs=1000)
    done = fit(bench, simulation, {"effects": ["additive", "epistasis"], "individual_effect": False})
    assert_covers(done["predictions"], simulation.truth, "additive")
    assert_covers(done["predictions"], simulation.truth, "total_value", "total_")
    W = simulation.dosages - simulation.dosages.mean(axis=0)
    squared = (W @ W.T) ** 2
    spread = 1 - squared.mean() / np.diag(squared).mean()
    for name, variance in {"genetic": 0.6, "epistasis": 0.4 / spread, "residual": 1}.items():
        assert_on_average(estimates(done, name), variance, name)
    gaussian = fit(bench, simulation, {"effects": ["additive", "gaussian"]})
    assert_covers(gaussian["predictions"], simulation.truth, "total_value", "total_", most=1)


def test_hybrids(bench):
    simulation = simulated(Hybrids(200, 1, mothers=25, fathers=25), Trial(replicates=2), dominance=0.3)
    done = fit(bench, simulation, {"parents": ["mother", "father"], "factors": []})
    assert_covers(done["predictions"], simulation.truth, "additive")
    assert_covers(done["predictions"], simulation.truth, "total_value", "total_")
    abilities = done["combining_ability"].join(simulation.combining_ability, ["trait", "id"])
    error = ((pl.col("gca") - pl.col("gca_right")) ** 2).mean() / (pl.col("gca_right") ** 2).mean()
    assert_on_average(
        abilities.group_by("trait").agg(excess=pl.mean("reliability") - 1 + error)["excess"], 0, "reliability"
    )
    assert_on_average(estimates(done, "residual"), 1, "residual")


@pytest.mark.parametrize("covariance", ["factor_analytic", "unstructured", "diagonal"])
def test_correlated_environments_with_their_own_residuals(bench, covariance):
    loadings = np.array([[1.2], [1], [0.8], [0.3]]) if covariance != "diagonal" else np.ones((4, 1))
    ratios = [0.5, 1, 2, 1]
    trial = Trial(4, 2, gxe_variance=0.3, candidates=20, loadings=loadings.tolist(), residual_ratios=ratios)
    simulation = simulated(Families(100, 1, families=25, founders=30), trial)
    model = {"gxe": "environment", "gxe_covariance": covariance, "residual_by": "environment", "factors": []}
    done = fit(bench, simulation, model | ({"gxe_rank": 1} if covariance == "factor_analytic" else {}))
    truth = simulation.environment_truth
    main = simulation.truth if covariance == "diagonal" else truth.group_by("trait", "id").agg(pl.mean("total_value"))
    assert_covers(done["predictions"], main, "total_value")
    assert_covers(done["predictions"], main, "total_value", "total_")
    for name, ratio in zip(trial.names, ratios, strict=True):
        assert_on_average(estimates(done, f"residual[{name}]"), ratio, name)
    values = truth["total_value"].to_numpy().reshape(len(TRAITS), 4, -1)
    for a, b in [(0, 1), (1, 3)]:
        found = done["environment_correlations"].filter(environment=trial.names[a], other_environment=trial.names[b])
        true = [np.corrcoef(each)[a, b] for each in values]
        assert_on_average(found["correlation"].to_numpy() - true, 0, "correlation")


def test_spatial_trends_in_one_stage_and_in_two(bench):
    field = Field(columns=10, blocks=8, checks=3, spatial_variance=2, spatial_range=4)
    trial = Trial(3, candidates=20, residual_ratios=[0.25, 1, 4], field=field)
    simulation = simulated(Families(119, 1, families=25, founders=30), trial)
    fields = {"spatial": SPATIAL["spatial"] | {"by": "environment"}, "residual_by": "environment"}
    one = fit(bench, simulation, SITES | fields)
    assert_covers(one["predictions"], simulation.truth, "total_value")
    assert_covers(one["predictions"], simulation.truth, "total_value", "total_")
    for name, ratio in zip(trial.names, trial.residual_ratios, strict=True):
        # The individual effect is truly zero. It can only be estimated too high, and takes that from the residual.
        assert_on_average(estimates(one, f"residual[{name}]") + estimates(one, "individual"), ratio, name)

    data = {"phenotypes": bench.upload("phenotypes", simulation.phenotypes)}
    first = bench.run("trial", data, traits=TRAITS, by="environment", model=SPATIAL)
    means = pl.read_csv(bench.root / first.id / "means.csv")
    two = fit(bench, simulation, SITES | {"weights": {trait: f"weight_{trait}" for trait in TRAITS}}, means)
    assert_covers(two["predictions"], simulation.truth, "total_value")
    unweighted = fit(bench, simulation, SITES, means)

    def accuracy(done):
        rows = done["predictions"].join(simulation.truth, ["trait", "id"])
        return rows.group_by("trait").agg(r=pl.corr("genetic_value", "additive")).sort("trait")["r"].to_numpy()

    gain, tolerance = mean_and_tolerance(accuracy(two) - accuracy(unweighted))
    assert gain > tolerance
    assert accuracy(one).mean() > accuracy(two).mean() > 0.9 * accuracy(one).mean()
