"""Every route of the engine against the formulas with V written out."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from kinfold.core.base import linear
from kinfold.core.base.workspace import Workspace
from tests.harness.bench import MemoryCache
from tests.harness.textbook import FIXED, ROUTES, Panel, dense_model, indicators, routed, trial

ALL_MARKERS = {"min_maf": 0, "max_missing": 1}


def fit(bench, data, model, traits=("y",)):
    return bench.run("fit", data, traits=list(traits), model=model, markers=ALL_MARKERS)


@pytest.mark.parametrize("likelihood", ["reml", "ml"])
@pytest.mark.parametrize("route", ROUTES)
def test_variances_maximise_the_dense_likelihood(bench, route, likelihood):
    panel, records, model, data = routed(bench, route)
    done = fit(bench, data, model | {"likelihood": likelihood})
    dense, variances = dense_model(panel, records, model)[0], done.variances
    best = dense.log_likelihood(variances, likelihood)
    assert list(variances) == list(dense.parts)
    assert done["summary"]["log_likelihood"].item() == pytest.approx(best, abs=1e-7)
    for name, value in variances.items():
        for moved in {value + 1e-3, max(value - 1e-3, 0)} - {value}:
            assert dense.log_likelihood(variances | {name: moved}, likelihood) < best + 1e-9, name


@pytest.mark.parametrize("route", ROUTES)
def test_effects_and_their_errors_are_the_dense_ones(bench, route):
    panel, records, model, data = routed(bench, route)
    done, (dense, Z), K = fit(bench, data, model), dense_model(panel, records, model), panel.K()
    variances = done.variances
    P, c = dense.P(variances), variances["genetic"] * Z @ K
    g, pev = c.T @ P @ dense.y, variances["genetic"] * np.diag(K) - np.diag(c.T @ P @ c)
    assert_allclose(done.column("predictions", "genetic_value"), g, atol=1e-7)
    assert_allclose(done.column("predictions", "pev"), pev, atol=1e-7)
    assert_allclose(done.column("predictions", "records"), Z.sum(axis=0))
    assert_allclose(panel.W @ done["marker_effects"]["effect"].to_numpy(), g, atol=1e-7)
    assert done["coefficients"]["term"].to_list() == ["intercept", "site[S1]", "site[S2]", "age"]
    assert_allclose(done["coefficients"]["estimate"], dense.beta(variances), atol=1e-7)
    assert_allclose(done["coefficients"]["se"], np.sqrt(np.diag(dense.covariance(variances))), rtol=1e-6)
    R = variances["residual"] * dense.parts["residual"]
    assert_allclose(done["residuals"]["residual"], R @ P @ dense.y, atol=1e-7)
    assert_allclose(done["residuals"]["leverage"], 1 - np.diag(R @ P), atol=1e-7)
    sites, covariance = dense.beta(variances)[1:3], dense.covariance(variances)[1:3, 1:3]
    assert done["term_tests"]["f"][0] == pytest.approx(sites @ np.linalg.solve(covariance, sites) / 2)


def test_standard_errors_and_heritability_follow_their_definitions(bench):
    panel, records, model, data = routed(bench, "everything", seed=3)
    done, (dense, Z) = fit(bench, data, model), dense_model(panel, records, model)
    theta, covariance = np.array([*done.variances.values()]), np.linalg.inv(dense.information(done.variances))
    K = panel.K()[np.ix_(*[Z.any(axis=0)] * 2)]
    d = np.diag(K).mean() - K.mean()

    def heritability(theta):
        return d * theta[0] / (d * theta[:2].sum() + theta[2:].sum())

    gradient = np.array([(heritability(theta + 1e-7 * unit) - heritability(theta)) / 1e-7 for unit in np.eye(5)])
    assert_allclose(done["variance_components"]["se"], np.sqrt(np.diag(covariance)), rtol=1e-6)
    assert done["summary"]["heritability"].item() == pytest.approx(heritability(theta))
    assert done["summary"]["heritability_se"].item() == pytest.approx(np.sqrt(gradient @ covariance @ gradient), 1e-4)
    expected = 1 - done.column("predictions", "pev") / (theta[0] * np.diag(panel.K()))
    assert_allclose(done.column("predictions", "reliability"), expected)


@pytest.mark.parametrize("route", ["everything", "marker space, gxe"])
def test_values_in_each_environment(bench, route):
    panel, records, model, data = routed(bench, route)
    done, (dense, Z), K = fit(bench, data, model), dense_model(panel, records, model), panel.K()
    variances, P = done.variances, dense.P(done.variances)
    for site, here in zip(["S0", "S1", "S2"], indicators(records["site"]).T, strict=True):
        c = (variances["genetic"] + variances["gxe"] * here)[:, None] * (Z @ K)
        table = done["environment_predictions"].filter(environment=site)
        assert_allclose(table["genetic_value"], c.T @ P @ dense.y, atol=1e-7)
        prior = (variances["genetic"] + variances["gxe"]) * np.diag(K)
        assert_allclose(table["pev"], prior - np.diag(c.T @ P @ c), atol=1e-7)
        assert_allclose(table["records"], here @ Z)


def test_random_classes_have_effects_and_errors(bench):
    panel, records, model, data = routed(bench, "spectrum and classes")
    done, dense = fit(bench, data, model), dense_model(panel, records, model)[0]
    c, P = done.variances["block"] * indicators(records["block"]), dense.P(done.variances)
    assert_allclose(done["random_effects"]["estimate"], c.T @ P @ dense.y, atol=1e-7)
    assert_allclose(done["random_effects"]["pev"], done.variances["block"] - np.diag(c.T @ P @ c), atol=1e-7)


def test_a_fixed_marker_counts_in_the_genetic_value_and_its_error(bench):
    panel, records, model, data = routed(bench, "cholesky")
    done, (dense, Z), K = (
        fit(bench, data, model | {"fixed_markers": ["m0003"]}),
        dense_model(panel, records, model),
        panel.K(),
    )
    dense, variances = dense.with_column(Z @ panel.filled[:, 3]), done.variances
    x, c = np.outer(panel.W[:, 3], np.eye(5)[4]), variances["genetic"] * Z @ K
    solved = np.linalg.solve(dense.V(variances), c)
    gap = x - solved.T @ dense.X
    g = x @ dense.beta(variances) + c.T @ dense.P(variances) @ dense.y
    pev = variances["genetic"] * np.diag(K) - np.diag(c.T @ solved) + np.diag(gap @ dense.covariance(variances) @ gap.T)
    assert_allclose(done.column("predictions", "genetic_value"), g, atol=1e-7)
    assert_allclose(done.column("predictions", "pev"), pev, atol=1e-7)
    assert_allclose(panel.W @ done["marker_effects"]["effect"].to_numpy(), g, atol=1e-7)


@pytest.mark.parametrize("markers", [20, 150])
def test_principal_components_are_the_leading_eigenvectors(bench, markers):
    rng = np.random.default_rng(2)
    panel = Panel.of(rng, 60, markers)
    records = trial(panel, rng, np.arange(60))
    data = {"genotypes": bench.upload("genotypes", panel.table()), "phenotypes": bench.upload("phenotypes", records)}
    done = fit(bench, data, {"method": "ols", "principal_components": 3})
    X = np.column_stack([np.ones(60), np.linalg.eigh(panel.K())[1][:, -3:]])
    assert_allclose(done["residuals"]["fitted"], X @ np.linalg.lstsq(X, records["y"].to_numpy())[0], atol=1e-8)


def test_weighted_least_squares_with_products_and_intervals(bench):
    _, records, _, data = routed(bench, "cholesky")
    model = {"method": "ols", "weights": "weight", "covariates": [{"column": "age", "degree": 2}, ["age", "block"]]}
    done = fit(bench, {"phenotypes": data["phenotypes"]}, model)
    age, block, w, y = (records[name].to_numpy() for name in ("age", "block", "weight", "y"))
    X = np.column_stack([np.ones(50), age, age**2, age * block])
    inverse = np.linalg.inv(X.T @ (w[:, None] * X))
    fitted = X @ inverse @ X.T @ (w * y)
    variance, spread = w @ (y - fitted) ** 2 / 46, np.diag(X @ inverse @ X.T)
    r_squared = 1 - 46 * variance / (w @ (y - np.average(y, weights=w)) ** 2)
    assert done["coefficients"]["term"].to_list() == ["intercept", "age", "age^2", "age:block"]
    assert_allclose(done["coefficients"]["se"], np.sqrt(variance * np.diag(inverse)))
    assert_allclose(done["residuals"]["leverage"], w * spread)
    assert_allclose(done["residuals"]["upper"], fitted + stats.t.ppf(0.975, 46) * np.sqrt(variance * (1 / w + spread)))
    summary = done["summary"].row(0, named=True)
    assert summary["effective_parameters"] == pytest.approx(4)
    assert summary["r_squared"] == pytest.approx(r_squared)
    assert summary["f_p_value"] == pytest.approx(stats.f.sf(r_squared / 3 / ((1 - r_squared) / 46), 3, 46))


def test_check_varieties_stay_in_the_model_with_an_effect_each(bench):
    panel, records, model, data = routed(bench, "everything")
    checks = records.head(24).with_columns(id=pl.Series(["check A", "check B"] * 12), y=pl.col("y") + 3)
    both = pl.concat([checks, records])
    data |= {"phenotypes": bench.upload("phenotypes", both)}
    done, (dense, Z) = fit(bench, data, model | {"unlinked": "fixed"}), dense_model(panel, both, model)
    dense = dense.with_column(both["id"] == "check A").with_column(both["id"] == "check B")
    g = done.variances["genetic"] * panel.K() @ Z.T @ dense.P(done.variances) @ dense.y
    assert_allclose(done.column("predictions", "genetic_value"), g, atol=1e-7)
    assert done["coefficients"]["term"].to_list()[-2:] == ["unlinked[check A]", "unlinked[check B]"]
    assert done["summary"]["log_likelihood"].item() == pytest.approx(dense.log_likelihood(done.variances))
    left_out = fit(bench, data, model)
    assert "stay in" in done.warnings["partial_overlap"] and "left out" in left_out.warnings["partial_overlap"]
    assert left_out["summary"]["excluded_records"].item() == 24 == len(left_out["excluded"].filter(kind="record"))
    assert left_out["excluded"].filter(kind="individual")["name"].to_list() == ["check A", "check B"]


def test_traits_that_share_a_decomposition_get_the_fits_they_would_get_alone(bench):
    _, records, model, data = routed(bench, "cholesky")
    data |= {"phenotypes": bench.upload("phenotypes", records.with_columns(a=pl.col("y") ** 2, b=pl.col("y").sin()))}
    alone = fit(bench, data, model)
    bench.workspace = Workspace(cache=MemoryCache())
    together = fit(bench, data, model, ["a", "y", "b"])
    assert any("rotation" in item for item in bench.workspace.cache.values())
    for table, column in [("predictions", "genetic_value"), ("predictions", "pev"), ("residuals", "leverage")]:
        assert_allclose(together[table].filter(trait="y")[column], alone[table][column], atol=1e-6)


def test_student_t_is_a_stationary_point_of_its_posterior(bench):
    panel, records, model, data = routed(bench, "everything")
    done, (dense, Z) = fit(bench, data, model | {"method": "t_gblup", "df": 5}), dense_model(panel, records, model)
    scale, r, given = (
        done.variances["residual"] * 3 / 5,
        done["residuals"]["residual"].to_numpy(),
        records["weight"].to_numpy(),
    )
    weights = given * 6 / (5 + given * r**2 / scale)
    dense.parts["residual"], variances = np.diag(1 / weights), done.variances | {"residual": scale}
    assert_allclose(done["residuals"]["weight"], weights, rtol=1e-5)
    g = variances["genetic"] * panel.K() @ Z.T @ dense.P(variances) @ dense.y
    assert_allclose(done.column("predictions", "genetic_value"), g, atol=1e-5)


def test_a_given_heritability_does_not_depend_on_the_scale_of_the_kinship(bench):
    panel, _, _, data = routed(bench, "cholesky")
    values = []
    for scale in (1, 250):
        kinship = pl.from_numpy(scale * panel.K(), panel.ids).insert_column(0, pl.Series("id", panel.ids))
        both = {"phenotypes": data["phenotypes"], "kinship": bench.upload("kinship", kinship)}
        done = fit(bench, both, FIXED | {"relationship": "kinship", "heritability": 0.3})
        assert done["summary"]["heritability"].item() == pytest.approx(0.3)
        values.append(done.column("predictions", "genetic_value"))
    assert_allclose(*values, atol=1e-5)


@pytest.mark.parametrize("route", ROUTES)
def test_single_precision_stays_close_to_double(bench, route, monkeypatch):
    _, _, model, data = routed(bench, route)
    double = fit(bench, data, model)
    monkeypatch.setattr(linear, "SINGLE_PRECISION_ABOVE", 0)
    single = fit(bench, data, model)
    assert single["summary"]["converged"].item()
    assert not single["predictions"].equals(double["predictions"])
    for column in ("genetic_value", "pev"):
        assert_allclose(single.column("predictions", column), double.column("predictions", column), atol=5e-3)
