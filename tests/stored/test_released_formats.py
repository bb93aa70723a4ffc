"""What a release stored must open, whole, in every later one. The folders here were written by it: never rewrite them.

Each has a dataset of every kind, made from simulated numbers, and a fit with every kind of term.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from kinfold.core.base.errors import InputError
from kinfold.core.data import stored
from kinfold.core.prediction.stored import open_model
from kinfold.worker.analysis import Input

FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.fixture
def released(bench):
    shutil.copytree(FORMAT_1, bench.root, dirs_exist_ok=True)
    for name, resource in json.loads((FORMAT_1 / "resources.json").read_text()).items():
        bench.inputs[name] = Input(name, **resource)
    return bench


def test_datasets_open():
    genotypes, phenotypes = (
        stored.open_genotypes(FORMAT_1 / "genotypes"),
        stored.open_phenotypes(FORMAT_1 / "phenotypes"),
    )
    assert (genotypes.calls.shape, genotypes.ploidy, genotypes.ids[0]) == ((12, 10), 2, "L0000")
    assert_allclose(genotypes.markers["mean"], np.mean(genotypes.calls, axis=1, where=genotypes.calls <= 2))
    assert (len(phenotypes.ids), phenotypes.columns) == (32, ["id", "site", "block", "age", "weight", "y"])
    pedigree = stored.open_pedigree(FORMAT_1 / "pedigree")
    assert [pedigree.ids[i] for i in pedigree.parents[pedigree.ids.index("c")]] == ["a", "b"]
    assert stored.open_kinship(FORMAT_1 / "kinship").matrix.tolist() == [[1, 0.5], [0.5, 1.25]]


def test_a_stored_model_predicts_what_it_fitted(released):
    data = {"genotypes": "genotypes", "phenotypes": "phenotypes"}
    predictions = released.run("predict", data, fit="fit")["predictions"].drop_nulls("record").sort("record")
    then = pl.read_parquet(FORMAT_1 / "fit/tables/residuals.parquet")
    assert_allclose(predictions["predicted"], then["fitted"])
    assert_allclose(predictions["predicted_upper"], then["upper"])


def test_a_model_of_a_later_format_is_refused_by_name(released):
    (released.root / "fit/model/format.json").write_text('{"format_version": 999}')
    with pytest.raises(InputError, match="format 999"):
        open_model(released.root / "fit")
