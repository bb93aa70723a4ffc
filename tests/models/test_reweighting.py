"""Refits by conjugate gradients give what a solution of each gives."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from kinfold.core.base import linear
from kinfold.core.methods import reweighting
from tests.harness.textbook import Panel

PANEL = Panel.of(np.random.default_rng(0), 60, 150, missing=0)
BAGGING = {"method": "iterated_bagging", "bags": 4, "max_stages": 2}
METHODS = {
    "student": {"method": "t_gblup"},
    "heavy tails": {"method": "t_gblup", "df": 2.2},
    "bagging": BAGGING,
    "bagged student": BAGGING | {"base": "t_gblup"},
}
TERMS = {
    "plots": {"factors": ["site"], "random": ["block"], "weights": "w"},
    "a small level": {"factors": ["pen"], "individual_effect": False},
    "very heritable": {"factors": ["site"], "individual_effect": False, "heritability": 0.9},
}


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("method", METHODS)
def test_iterating_changes_no_value(bench, monkeypatch, method, terms):
    rng = np.random.default_rng(1)
    line = np.arange(60).repeat(2)
    site = np.arange(120) % 2
    y = 1e4 + site + PANEL.genetic_values(rng)[line] + rng.standard_t(3, 120)
    columns = {"site": site, "block": np.arange(120) % 7, "pen": 1 * (line > 0), "w": rng.uniform(0.5, 2, 120), "y": y}
    records = pl.DataFrame({"id": np.array(PANEL.ids)[line]} | columns)
    data = {"genotypes": bench.upload("genotypes", PANEL.table()), "phenotypes": bench.upload("phenotypes", records)}
    solved, solve = [], reweighting.Reweighting._solved
    monkeypatch.setattr(reweighting.Reweighting, "_solved", lambda *given: solved.append(1) or solve(*given))
    job = {"traits": ["y"], "model": METHODS[method] | TERMS[terms], "seed": 1}
    iterated = bench.run("fit", data, **job)
    needed = len(solved)
    monkeypatch.setattr(reweighting, "LEAST_SHARE", 2)
    exact = bench.run("fit", data, **job)
    assert len(solved) > 2 * needed
    assert_allclose(iterated["predictions"]["genetic_value"], exact["predictions"]["genetic_value"], atol=1e-5)
    assert_allclose(iterated["residuals"]["fitted"], exact["residuals"]["fitted"], atol=1e-5, rtol=0)


def test_student_settles_on_part_of_a_kernel_in_single_precision(bench, monkeypatch):
    rng = np.random.default_rng(0)
    panel = Panel.of(rng, 1000, 1200, missing=0)
    records = panel.table().select("id").with_columns(y=panel.genetic_values(rng) + rng.standard_t(4, 1000))[:750]
    data = {"genotypes": bench.upload("genotypes", panel.table()), "phenotypes": bench.upload("phenotypes", records)}
    double = bench.run("fit", data, traits=["y"], model={"method": "t_gblup"})
    monkeypatch.setattr(linear, "SINGLE_PRECISION_ABOVE", 850**3)
    single = bench.run("fit", data, traits=["y"], model={"method": "t_gblup"})
    assert "not_converged" not in single.warnings
    values = double.column("predictions", "genetic_value")
    assert_allclose(single.column("predictions", "genetic_value"), values, atol=0.01 * values.std())


def test_bags_of_a_sparse_design_are_solved_anew_only_if_they_lose_a_level(bench, monkeypatch):
    rng = np.random.default_rng(2)
    line = np.arange(900).repeat(2)
    pen = np.where(line == 0, 60, line % 60)
    records = pl.DataFrame({"id": line, "pen": pen, "y": pen + rng.normal(size=900)[line] + rng.normal(size=1800)})
    data = {"phenotypes": bench.upload("phenotypes", records)}
    job = {"traits": ["y"], "model": BAGGING | {"relationship": "identity", "factors": ["pen"], "bags": 8}, "seed": 1}
    has_it, solve = [], reweighting.Reweighting._solved
    monkeypatch.setattr(reweighting.Reweighting, "_solved", lambda *all_: has_it.append(all_[2][0] > 0) or solve(*all_))
    iterated = bench.run("fit", data, **job)
    assert len(has_it) > 2 and not any(has_it[:-1])  # The last solution is that of the summed stages.
    for name, value in [("Reweighting._is_well_conditioned", False), ("LEAST_SHARE", 2)]:  # Sparse, and then dense.
        monkeypatch.setattr(f"{reweighting.__name__}.{name}", value)
        anew = bench.run("fit", data, **job)
        assert_allclose(iterated["residuals"]["fitted"], anew["residuals"]["fitted"], atol=1e-5)


def test_the_estimate_counts_the_bags_that_lose_a_level_and_the_steps_of_their_base(bench):
    def operations(pen, **fields):
        """Beyond those of the plain fit."""
        records = pl.DataFrame({"id": PANEL.ids, "pen": pen, "y": PANEL.genetic_values(np.random.default_rng(3))})
        data = {
            "genotypes": bench.upload("genotypes", PANEL.table()),
            "phenotypes": bench.upload("phenotypes", records),
        }
        costs = []
        for model in ({}, BAGGING | fields):
            bench.run("fit", data, traits=["y"], model=model | {"factors": ["pen"], "heritability": 0.3}, seed=1)
            costs.append(bench.costs[-1].operations)
        return costs[1] - costs[0]

    even, singles = np.arange(60) % 5, np.minimum(np.arange(60), 4)
    lost = 1 - (1 - np.exp(-1)) ** 4
    assert operations(singles) == pytest.approx((1 + 9 * lost) * operations(even), rel=0.01)
    assert operations(even, base="t_gblup") == pytest.approx(40 * operations(even))
