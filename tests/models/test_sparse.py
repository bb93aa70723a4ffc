"""Whole jobs give the same tables through Henderson's equations as through V itself."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from kinfold.core.fitting import settling
from kinfold.core.mixed.solvers.cholesky import cholesky_solvers
from kinfold.core.mixed.solvers.henderson import henderson_solvers
from tests.harness.textbook import Panel, trial

PANEL = Panel.of(np.random.default_rng(0), individuals=70, markers=40)
IDS = PANEL.ids
FIXED = {"factors": ["site"], "covariates": ["age"]}
MODELS = {
    "animal model": {"individual_effect": False},
    "classes and weights": {"random": ["block"], "weights": "weight"},
    "gxe": {"gxe": "site", "individual_effect": False},
    "residual by site": {"residual_by": "site", "likelihood": "ml"},
    "fixed markers": {"fixed_markers": ["m0003"], "individual_effect": False},
    "two traits": {"method": "multitrait_gblup", "random": ["block"], "individual_effect": False},
    "student t": {"method": "t_gblup", "individual_effect": False},
    "unrelated": {"relationship": "identity", "random": ["block"], "gxe": "site"},
    "unrelated, with a marker": {"relationship": "identity", "fixed_markers": ["m0003"]},
}


def pedigree(count):
    """Ten founders, and then matings among the last twenty, so that some are inbred."""
    rng = np.random.default_rng(1)
    parents = [["0", "0"] if i < 10 else rng.choice(IDS[max(0, i - 20) : i], 2, replace=False) for i in range(70)]
    return pl.DataFrame([[IDS[i], *map(str, parents[i])] for i in range(count)], ["id", "sire", "dam"], orient="row")


def records():
    rng = np.random.default_rng(2)
    table = trial(PANEL, rng, np.arange(5, 55).repeat(4))
    other = trial(PANEL, rng, np.arange(5, 55).repeat(4))["y"].to_numpy()
    return table.with_columns(z=np.where(rng.random(200) < 0.3, np.nan, 7 * other + 3 * table["y"].to_numpy()))


def both_jobs(bench, model):
    """The later pedigree has more animals, and in another order."""
    old, new = {"phenotypes": bench.upload("phenotypes", records())}, {}
    if "fixed_markers" in model:
        old["genotypes"] = new["genotypes"] = bench.upload("genotypes", PANEL.table())
    if model["relationship"] == "pedigree":
        old["pedigree"], new["pedigree"] = (
            bench.upload("pedigree", each) for each in (pedigree(60), pedigree(70)[::-1])
        )
    planned = pl.DataFrame(
        {"id": [IDS[7], IDS[58], IDS[66]], "site": ["S0", "S1", "S2"], "age": 1.0, "block": [1, 2, 99]}
    )
    fit = bench.run("fit", old, traits=["y", "z"], model=model)
    return fit, bench.run("predict", new | {"phenotypes": bench.upload("phenotypes", planned)}, fit=fit.id)


@pytest.mark.parametrize("name", MODELS)
def test_a_fit_and_its_predictions(bench, monkeypatch, name):
    jobs = []
    for solvers in (henderson_solvers, cholesky_solvers):
        monkeypatch.setattr(settling, "all_solvers", solvers)
        jobs.append(both_jobs(bench, {"relationship": "pedigree"} | FIXED | MODELS[name]))
    for sparse, dense in zip(*jobs, strict=True):
        assert sparse["predictions"]["pev"].null_count() == 0
        for table in dense.tables:
            # Values that are nearly equal may rank either way.
            found, expected = (job[table].drop("rank", strict=False) for job in (sparse, dense))
            assert_frame_equal(found, expected, rel_tol=1e-3, abs_tol=1e-4)
