"""Seeded simulations with known true values. Tolerances are about three Monte Carlo standard errors."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from kinfold.core.data.genotypes import Genotypes
from kinfold.core.data.markers import filter_markers
from kinfold.core.data.phenotypes import Phenotypes
from kinfold.core.data.records import all_records
from kinfold.core.data.study import study_of
from kinfold.worker.methods import ModelSpec
from tests.harness.textbook import Panel

TRAITS = [f"t{k}" for k in range(30)]


def covered(table, truth, lower, upper):
    return (pl.Series(truth).is_between(table[lower], table[upper])).mean()


@pytest.mark.parametrize("method", ["gblup", "t_gblup"])
def test_intervals_cover_genetic_values_and_new_records(bench, method):
    """12,000 values in 30 traits. Estimating the variances from 300 records costs about half a point."""
    rng = np.random.default_rng(1)
    panel = Panel.of(rng, 400, 500)
    g = np.array([panel.genetic_values(rng) for _ in TRAITS])
    records = pl.from_numpy((g + rng.normal(size=g.shape)).T, TRAITS).with_columns(id=pl.Series(panel.ids))
    genotypes = {"genotypes": bench.upload("genotypes", panel.table())}
    data = genotypes | {"phenotypes": bench.upload("phenotypes", records.head(300))}
    fit = bench.run("fit", data, traits=TRAITS, model={"method": method})
    table = bench.run("predict", genotypes, fit=fit.id)["predictions"]
    assert covered(table, g.ravel(), "lower", "upper") == pytest.approx(0.95, abs=0.02)
    new = (g + rng.normal(size=g.shape)).ravel()
    assert covered(table, new, "predicted_lower", "predicted_upper") == pytest.approx(0.95, abs=0.015)


def test_intervals_cover_new_plots_in_new_blocks(bench):
    rng = np.random.default_rng(2)
    panel = Panel.of(rng, 100, 200)
    individual, block = np.tile(np.arange(100), 4), np.r_[rng.integers(30, size=300), 30 + np.arange(100)]
    y = [
        (panel.genetic_values(rng) + 0.7 * rng.normal(size=100))[individual]
        + rng.normal(size=130)[block]
        + rng.normal(size=400)
        for _ in TRAITS
    ]
    records = pl.from_numpy(np.array(y).T, TRAITS).with_columns(id=np.array(panel.ids)[individual], block=block)
    genotypes = {"genotypes": bench.upload("genotypes", panel.table())}
    trained = records.head(300).filter(pl.col("id") < "L0070")
    fit = bench.run(
        "fit",
        genotypes | {"phenotypes": bench.upload("phenotypes", trained)},
        traits=TRAITS,
        model={"random": ["block"]},
    )
    planned = genotypes | {"phenotypes": bench.upload("phenotypes", records.tail(100))}
    table = bench.run("predict", planned, fit=fit.id)["predictions"]
    assert covered(table, np.array(y)[:, 300:].ravel(), "predicted_lower", "predicted_upper") == pytest.approx(
        0.95, abs=0.02
    )


def test_least_squares_intervals_are_exact_in_small_samples(bench):
    rng, traits = np.random.default_rng(3), [f"t{k}" for k in range(100)]
    x = rng.normal(size=108)
    y = 1 + 2 * x[:, None] + rng.normal(size=(108, 100))
    records = pl.from_numpy(y, traits).with_columns(id=pl.Series([f"{i:03}" for i in range(108)]), x=x)
    data = [{"phenotypes": bench.upload("phenotypes", part)} for part in (records.head(8), records.tail(100))]
    fit = bench.run("fit", data[0], traits=traits, model={"method": "ols", "covariates": ["x"]})
    table = bench.run("predict", data[1], fit=fit.id, level=0.95)["predictions"]
    assert covered(table, y[8:].T.ravel(), "predicted_lower", "predicted_upper") == pytest.approx(0.95, abs=0.025)


def genetic_values(panel, y, rng, **model):
    markers = filter_markers(Genotypes.of(panel.ids, panel.dosages), 0, 1)[0]
    study = replace(study_of(all_records(Phenotypes.of(panel.ids, y=y)), ["y"]), markers=markers)
    return ModelSpec(**model).on(study, {}).fit(study.y, rng).predict(np.arange(len(y))).genetic[:, 0]


def test_student_t_is_closer_to_the_truth_when_one_record_in_twenty_is_five_sd_off():
    rng, errors = np.random.default_rng(4), []
    panel = Panel.of(rng, 200, 300)
    for _ in range(12):
        g = panel.genetic_values(rng)
        y = g + rng.normal(size=200)
        y[rng.choice(200, 10, replace=False)] += 5 * y.std() * rng.choice([-1, 1], 10)
        errors.append([np.mean((genetic_values(panel, y, rng, method=m) - g) ** 2) for m in ("gblup", "t_gblup")])
    gaussian, student = np.array(errors).T
    assert student.mean() < 0.9 * gaussian.mean()
    assert (student < gaussian).sum() >= 10


def test_bagging_mends_a_base_model_that_shrinks_too_much():
    """The truth is a heritability of 0.5, and the base model is given 0.05."""
    rng, truth, values = np.random.default_rng(5), [], []
    panel, base = Panel.of(rng, 200, 100), {"heritability": 0.05}
    for _ in range(6):
        truth.append(g := panel.genetic_values(rng))
        y = g + rng.normal(size=200)
        values.append(
            [genetic_values(panel, y, rng, **model) for model in (base, {"method": "iterated_bagging", "base": base})]
        )
    g, (plain, bagged) = np.concatenate(truth), np.concatenate(values, axis=1)
    assert abs(np.polyfit(bagged, g, 1)[0] - 1) < 0.3 * abs(np.polyfit(plain, g, 1)[0] - 1)
    assert np.mean((bagged - g) ** 2) < 0.75 * np.mean((plain - g) ** 2)
