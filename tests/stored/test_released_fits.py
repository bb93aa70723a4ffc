"""A fit of every kind as format 1 stored it, with the `predict` tables that it gave then. Never rewrite the folder."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose

from kinfold.worker.analysis import Input

FOLDER = Path(__file__).parent / "format-1-fits"
RESOURCES = json.loads((FOLDER / "resources.json").read_text())
FITS = [name for name, resource in RESOURCES.items() if resource["type"] == "fit"]


@pytest.mark.parametrize("fit", FITS)
def test_a_stored_fit_predicts_as_it_did(bench, fit):
    shutil.copytree(FOLDER, bench.root, dirs_exist_ok=True)
    bench.inputs |= {name: Input(name, **resource) for name, resource in RESOURCES.items()}
    data = {kind: f"new-{name}" for kind, name in RESOURCES[fit]["spec"]["data"].items() if name}
    done = bench.run("predict", data | {"phenotypes": "planned"}, fit=fit)
    for path in [FOLDER / fit / "predictions.csv", *(FOLDER / fit).glob("environment_predictions.csv")]:
        now = done[path.stem]
        then = pl.read_csv(path, schema_overrides=dict(now.schema))
        assert now["id"].to_list() == then["id"].to_list()
        for column in {"genetic_value", "pev", "predicted", "rank"} & set(then.columns):
            assert_allclose(now[column].to_numpy(), then[column].to_numpy(), rtol=1e-8, atol=1e-10, err_msg=column)
