"""Scores in a herd that is too large to factorise."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from kinfold.core.fitting import latest
from kinfold.core.mixed import solvers


def herd(rng, size=1500, generations=3):
    """The pedigree, and the records of a liability of heritability 1 / 3 in groups of 25."""
    count = size * generations
    parents = np.full((count, 2), -1)
    g = rng.normal(0, 0.5**0.5, count)
    for born in range(size, count, size):
        young = slice(born, born + size)
        parents[young] = born - size + rng.integers([0, 40], [40, size], (size, 2))
        g[young] = g[parents[young]].mean(axis=1) + rng.normal(0, 0.5, size)
    ids = np.array([*(f"A{i}" for i in range(count)), "0"])
    group = np.arange(count) // 25
    liability = g + rng.normal(0, 0.5, count)[group] + rng.normal(size=count)
    pedigree = pl.DataFrame({"id": ids[:-1], "sire": ids[parents[:, 0]], "dam": ids[parents[:, 1]]})
    return pedigree, pl.DataFrame({"id": ids[:-1], "group": group, "liability": liability})


@pytest.mark.parametrize("cuts", [[1.2], [-0.5, 0.5, 1.5]])
def test_iteration_finds_the_mode_at_the_variances_of_the_latest_records(bench, monkeypatch, cuts):
    pedigree, records = herd(np.random.default_rng(1))
    records = records.with_columns(y=np.digitize(records["liability"], cuts))
    data = {"pedigree": bench.upload("pedigree", pedigree), "phenotypes": bench.upload("phenotypes", records)}
    spec = {"traits": ["y"], "trait_types": {"y": "ordinal"}}
    model = {"relationship": "pedigree", "factors": ["group"]}
    with monkeypatch.context() as patched:
        patched.setattr(solvers, "MOST_SPARSE", 4000)
        patched.setattr(solvers, "MOST_DENSE", 1000)
        patched.setattr(latest, "MOST_RECORDS", 3000)
        iterated = bench.run("fit", data, model=model, **spec)
    summary = iterated["summary"].row(0, named=True)
    assert (summary["reliabilities"], summary["variance_records"], summary["converged"]) == ("approximate", 3000, True)
    assert summary["heritability"] == pytest.approx(1 / 3, abs=3 * summary["heritability_se"])
    direct = bench.run("fit", data, model=model | {"variances": iterated.variances}, **spec)
    for column in ("genetic_value", "probability_0"):
        assert_allclose(iterated["predictions"][column], direct["predictions"][column], atol=2e-3)
    assert_allclose(iterated["predictions"]["reliability"], direct["predictions"]["reliability"], atol=0.08)
