"""No test phenotype reaches a prediction, by any method, scheme or strategy."""

import numpy as np
import polars as pl
import pytest

from kinfold.core.simulation.architectures import Polygenic
from kinfold.core.simulation.populations import Families
from kinfold.core.simulation.simulate import simulate
from kinfold.core.simulation.trials import Trial

MODELS = {
    "ols": {"method": "ols", "fixed_markers": ["M010", "M050"], "covariates": ["age"]},
    "top": {"method": "ols", "fixed_markers": {"top": 3}},
    "gblup": {"factors": ["sex"]},
    "weighted": {"weights": "plots", "likelihood": "ml"},
    "chosen": {"fixed_markers": {"top": 1}, "random": ["sex"], "principal_components": 1},
    "multitrait": {"method": "multitrait_gblup"},
    "student": {"method": "t_gblup", "df": 30},
    "bagging": {"method": "iterated_bagging", "bags": 3, "max_stages": 2},
}
SCHEMES = {
    "kfold": {"folds": 3},
    "cells": {"folds": 3, "unit": "cell", "environment": "environment"},
    "leave_one_out": {"method": "leave_one_out"},
    "random_splits": {"method": "random_splits", "test_size": 10, "repeats": 2},
    "group": {"method": "group", "column": "year"},
    "forward": {"method": "forward", "column": "year"},
    "holdout": {"method": "holdout", "test_ids": ["L03", "L17", "L44"]},
    "truncation": {"method": "truncation", "train_size": 45},
}


def altered(table, cells):
    """Far downward, which keeps the test set of a truncation the lowest."""
    rng = np.random.default_rng(0)
    for (trait,), tested in cells.group_by("trait", maintain_order=True):
        hit = np.isin(np.arange(len(table)) + 1, tested["record"])
        table = table.with_columns(pl.col(trait) - hit * rng.uniform(10, 100, len(table)))
    return table


@pytest.mark.parametrize("scheme", SCHEMES)
def test_altering_the_test_phenotypes_moves_no_prediction(validate, lines, scheme):
    table = lines[::6] if scheme == "leave_one_out" else lines
    job = {"traits": ["a", "b"], "scheme": SCHEMES[scheme]}
    # The altered year would rightly stop a model that leaves its factors open.
    job["models"] = {name: {"factors": []} | model for name, model in MODELS.items()}
    before = validate(table, **job)["predictions"]
    in_split = (pl.col("repeat") == 1) & (pl.col("fold") == 1)
    after = validate(altered(table, before.filter(in_split)), **job)["predictions"]
    assert set(before.filter(in_split).drop_nulls("predicted")["model"]) == set(MODELS)
    assert (before.filter(in_split)["observed"] > after.filter(in_split)["observed"] + 9).all()
    for column in ("predicted", "genetic_value", "baseline"):
        np.testing.assert_allclose(after.filter(in_split)[column], before.filter(in_split)[column], atol=1e-9)
    if len(others := before.filter(~in_split)):
        moved = others.with_columns(moved=(after.filter(~in_split)["predicted"] - others["predicted"]).abs())
        assert (moved.group_by("model").agg(pl.max("moved"))["moved"] > 0.1).all()


@pytest.mark.parametrize(
    "scheme", [{"folds": 3}, {"folds": 3, "unit": "cell"}, {"method": "group", "column": "environment"}]
)
def test_nor_with_repeated_records(validate, plots, scheme):
    job = {"models": {"gxe": {"factors": ["environment"], "gxe": "environment"}}, "scheme": scheme}
    before = validate(plots, **job)["predictions"].filter(fold=1)
    after = validate(altered(plots, before), **job)["predictions"].filter(fold=1)
    assert before["genetic_value"].std() > 0.1
    assert after.select("predicted", "genetic_value").equals(before.select("predicted", "genetic_value"))


def test_variances_from_the_full_data_do_leak_and_the_job_says_so(validate, lines):
    job = {"scheme": {"folds": 3}, "variance": "full_data"}
    before = validate(lines, **job)
    after = validate(altered(lines, before["predictions"].filter(fold=1)), **job)["predictions"].filter(fold=1)
    assert (after["predicted"] - before["predictions"].filter(fold=1)["predicted"]).abs().max() > 0.01
    assert "full_data_variances" in before.warnings


def test_the_top_markers_of_pure_noise_predict_nothing(lab):
    """Choosing them before the split would give about 0.5. The mean of 50 traits has a standard error of about 0.01."""
    simulated = simulate(Families(300, 500, founders=60, families=60), Polygenic(), Trial(), ["y"], seed=1)
    noise = pl.DataFrame(np.random.default_rng(1).normal(size=(300, 50)))
    data = lab.data(simulated) | {"phenotypes": lab.upload("phenotypes", simulated.phenotypes[["id"]].hstack(noise))}
    models = {"top": {"method": "ols", "fixed_markers": {"top": 20}}}
    job = lab.run("validate", data=data, traits=noise.columns, models=models, seed=1, bootstrap=0)
    assert abs(job["summary"]["predictive_ability"].mean()) < 0.04
    assert job["splits"]["train_predictive_ability"].mean() > 0.35
    assert job["summary"]["skill"].mean() < 0
