"""A fit on imputed genotypes as format 2 stored it, with what it predicted then. Never rewrite the folder."""

import json
import shutil
from pathlib import Path

import polars as pl
from numpy.testing import assert_allclose

from kinfold.worker.analysis import Input

FOLDER = Path(__file__).parent / "format-2-fit"


def test_a_stored_fit_keeps_the_dosages_that_it_imputed(bench):
    shutil.copytree(FOLDER, bench.root, dirs_exist_ok=True)
    resources = json.loads((FOLDER / "resources.json").read_text())
    bench.inputs |= {name: Input(name, **resource) for name, resource in resources.items()}
    now = bench.run("predict", {"genotypes": "new-genotypes"}, fit="fit")["predictions"]
    then = pl.read_csv(FOLDER / "fit/predictions.csv")
    assert_allclose(now["genetic_value", "pev"], then["genetic_value", "pev"], rtol=1e-8)
