"""Legarra and Reverter's statistics of a forward validation."""

import numpy as np
import polars as pl
import pytest

from kinfold.core.methods.linear_mixed import LinearMixed
from kinfold.core.mixed.solvers.spectral import Spectral
from kinfold.core.simulation.architectures import Polygenic
from kinfold.core.simulation.populations import Families
from kinfold.core.simulation.simulate import simulate
from kinfold.core.simulation.trials import Trial
from tests.harness.work import assert_same_tables

FORWARD = {"method": "forward", "column": "year"}
HERD = {"relationship": "pedigree", "factors": ["group", "sex"], "random": ["litter"]}
LR = "lr_bias", "lr_slope", "lr_correlation"


def statistics(young):
    p, w = (pl.col(name) - pl.mean(name).over("year") for name in ("before", "after"))
    return young.select((pl.col("before") - pl.col("after")).mean(), slope=pl.cov(p, w) / p.var(), r=pl.corr(p, w)).row(
        0
    )


@pytest.mark.parametrize("shard_operations", [1e30, 1e3])
def test_they_are_those_of_separate_fits_though_no_record_can_be_predicted(lab, validate, herd, shard_operations):
    bound = {"metric": "lr_slope", "min": 5}
    job = validate(
        herd.records,
        data={"pedigree": herd.pedigree},
        models={"m": HERD},
        scheme=FORWARD,
        require=[bound],
        shard_operations=shard_operations,
    )
    data = lab.inputs[job.id].spec["data"]

    def values(year, name):
        where = [{"column": "year", "op": "lt", "value": year}]
        fit = lab.run("fit", data=data, traits=["a"], model=HERD, where=where)
        return fit["predictions"].select("id", pl.col("genetic_value").alias(name))

    seasons = [
        herd.records.filter(year=year).join(values(year, "before"), "id").join(values(year + 1, "after"), "id")
        for year in (2022, 2023)
    ]
    assert job["predictions"]["predicted"].is_null().all() and job.passed is False
    assert job["summary"].select(LR).row(0) == pytest.approx(statistics(pl.concat(seasons)), abs=1e-4)
    np.testing.assert_allclose(job["splits"].select(LR), [statistics(season) for season in seasons], atol=1e-4)
    both = job["predictions"].join(pl.concat(seasons), "id")
    np.testing.assert_allclose(both.select("value_before", "value_after"), both.select("before", "after"), atol=1e-4)


def test_shards_change_neither_the_solver_of_the_last_fit_nor_any_table(lab, monkeypatch):
    """The splits share a decomposition of K, which a job without shards still holds at its end."""
    simulated = simulate(Families(400, 600), Polygenic(), Trial(), ["y"], seed=2)
    table = simulated.phenotypes.with_columns(year=(pl.int_range(400) // 10).clip(29), pen=pl.int_range(400) % 9)
    data = lab.data(simulated) | {"phenotypes": lab.upload("phenotypes", table)}
    job = {"data": data, "traits": ["y"], "models": {"m": {"factors": [], "random": ["pen"]}}, "scheme": FORWARD}
    solvers, trait_fits = {}, LinearMixed.trait_fits

    def noted(method, assembly, estimate):
        if assembly.design.relationship:
            solvers[len(assembly.records)] = type(estimate.solution.solver)
        return trait_fits(method, assembly, estimate)

    monkeypatch.setattr(LinearMixed, "trait_fits", noted)
    whole = lab.run("validate", **job, seed=1, bootstrap=0)
    without = dict(solvers)
    cut = lab.run("validate", **job, seed=1, bootstrap=0, shard_operations=1e10)
    assert cut.shards > 1 and without[390] is Spectral
    assert solvers == without and 400 in solvers
    assert_same_tables(cut.tables, whole.tables)


@pytest.mark.parametrize("markers", [[], ["M010", "M080"]])
@pytest.mark.parametrize("traits", [["a"], ["a", "b"]])
def test_their_errors_are_those_of_the_dense_formula(validate, plants, lines, traits, markers):
    """Every revision is a'y for some a, and so has the variance a'Va."""
    count = len(traits)
    genetic, residual = np.array([[2, 0.5], [0.5, 1]])[:count, :count], np.array([[3, -1], [-1, 2]])[:count, :count]
    given = {"genetic": genetic.tolist(), "residual": residual.tolist()} if count > 1 else {"genetic": 2, "residual": 3}
    model = {"method": "multitrait_gblup" if count > 1 else "gblup", "factors": ["year"], "fixed_markers": markers}
    table = lines.with_columns(pl.col("b") * 7)
    job = validate(
        table,
        traits=traits,
        models={"m": model | {"variances": given}},
        scheme=FORWARD,
        bootstrap=2,
        markers={"min_maf": 0},
    )
    dosages = plants.dosages.astype(float)
    p = dosages.mean(axis=0) / 2
    W = dosages - 2 * p
    G = np.kron(genetic, W @ W.T / (2 * p @ (1 - p)))
    V = G + np.kron(residual, np.eye(60))
    season = table["year"].to_numpy() - 2020
    slopes = W[:, [plants.markers["marker"].index_of(name) for name in markers]]
    X = np.kron(np.eye(count), np.hstack([np.eye(4)[season], slopes]))
    L = np.kron(np.eye(count), np.hstack([np.zeros((60, 4)), slopes]))

    def smoother(seasons):
        """From all the phenotypes to the last trait's values."""
        keep = np.eye(60 * count)[np.tile(season < seasons, count)]
        inverse = keep.T @ np.linalg.solve(keep @ V @ keep.T, keep)
        B = np.linalg.pinv(X.T @ inverse @ X) @ X.T @ inverse
        return (L @ B + G @ inverse @ (np.eye(len(V)) - X @ B))[-60:]

    y = table.select(traits).to_numpy().T.ravel()
    before = np.concatenate([smoother(k)[season == k] @ y for k in (1, 2, 3)]).reshape(3, -1)
    revisions = np.vstack([(smoother(k + 1) - smoother(k))[season == k] for k in (1, 2, 3)])
    centred = (before - before.mean(axis=1, keepdims=True)).ravel()
    for metric, contrast in (("lr_bias", np.full(45, -1 / 45)), ("lr_slope", centred / (centred @ centred))):
        a = contrast @ revisions
        assert job.metric(metric, trait=traits[-1]) == pytest.approx(a @ y + (metric == "lr_slope"))
        assert job.metric(metric, "se", trait=traits[-1]) == pytest.approx(np.sqrt(a @ V @ a))


def test_under_gxe_they_are_of_the_breeding_value_alone(lab, validate, fields):
    model = {"factors": ["environment"], "gxe": "environment"}
    job = validate(fields, models={"m": model}, scheme=FORWARD)
    fit = lab.run("fit", data=lab.inputs[job.id].spec["data"], traits=["a"], model=model)
    last = job["predictions"].filter(fold=2).join(fit["predictions"], "id", suffix="_fit")
    assert fit["variance_components"].filter(component="gxe")["estimate"].item() > 0.05
    np.testing.assert_allclose(last["value_after"], last["genetic_value_fit"], atol=1e-6)


def test_a_heritability_given_too_high_shows_as_inflation(validate, herd):
    noisy = herd.records.with_columns(pl.col("b") + np.random.default_rng(0).normal(0, 3, 240))
    models = {"m": {"relationship": "pedigree", "factors": [], "heritability": 0.9}}
    job = validate(noisy, data={"pedigree": herd.pedigree}, traits=["b"], models=models, scheme=FORWARD, bootstrap=2)
    assert job.metric("lr_slope", "upper") < 1 and job.metric("lr_slope", "p_value") < 0.05


def test_only_forward_has_them(validate, lines):
    assert validate(lines, scheme={"folds": 2})["summary"].select(LR).row(0) == (None, None, None)
    assert "Only the scheme `forward`" in validate(lines, require=[{"metric": "lr_bias", "max": 1}], refused=True)
