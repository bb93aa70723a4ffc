"""Fits of every kind as each format stored them, with their `predict` tables. Never rewrite the folders."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose

from kinfold.worker.analysis import Input

FITS = sorted(Path(__file__).parent.glob("format-*-fits/fit-*"))
COLUMNS = {"genetic_value", "pev", "lower", "predicted", "predicted_lower", "rank"}
COLUMNS |= {"total_value", "total_pev", "maternal_value", "probability_1"}


@pytest.mark.parametrize("fit", FITS, ids=lambda fit: f"{fit.parent.name}/{fit.name}")
def test_a_stored_fit_predicts_as_it_did(bench, fit):
    shutil.copytree(fit.parent, bench.root, dirs_exist_ok=True)
    resources = json.loads((fit.parent / "resources.json").read_text())
    bench.inputs |= {name: Input(name, **resource) for name, resource in resources.items()}
    data = {kind: f"new-{name}" for kind, name in resources[fit.name]["spec"]["data"].items() if name}
    planned = "planned-hybrids" if fit.name == "fit-hybrids" else "planned"
    done = bench.run("predict", data | {"phenotypes": planned}, fit=fit.name)
    # Draws are multiplied in single precision, which each processor rounds in its own way.
    tolerance = {"rtol": 1e-5, "atol": 1e-6} if fit.name == "fit-bayesian" else {"rtol": 1e-8, "atol": 1e-10}
    for path in [fit / "predictions.csv", *fit.glob("environment_predictions.csv")]:
        now = done[path.stem]
        then = pl.read_csv(path, schema_overrides=dict(now.schema))
        assert now["id"].to_list() == then["id"].to_list()
        for column in COLUMNS & set(then.columns):
            assert_allclose(now[column].to_numpy(), then[column].to_numpy(), err_msg=column, **tolerance)
