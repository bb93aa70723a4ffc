"""Models that are just other terms for the engine: unrelated individuals, residuals by site, traits on plots."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from tests.harness.textbook import Dense, Panel, indicators

PANEL = Panel.of(np.random.default_rng(0), individuals=50, markers=120)
SITES, SDS = ["A", "B", "C"], np.array([0.5, 1, 2])
BY_SITE = {"factors": ["site"], "random": ["block"], "residual_by": "site"}


def plots():
    """Each line twice at each site. `z` is closely tied to `y`, and lacks a third of its records."""
    rng = np.random.default_rng(1)
    line, site = np.arange(50).repeat(6), np.tile([0, 0, 1, 1, 2, 2], 50)
    block, g = 6 * site + rng.integers(6, size=300), PANEL.genetic_values(rng)
    y = 3 * site + g[line] + rng.normal(size=18)[block] + SDS[site] * rng.normal(size=300)
    z = 10 * (0.8 * g + 0.6 * PANEL.genetic_values(rng))[line] + 5 * rng.normal(size=18)[block]
    z = np.where(rng.random(300) < 0.33, np.nan, z + 10 * rng.normal(size=300))
    return pl.DataFrame(
        {"id": np.array(PANEL.ids)[line], "site": np.array(SITES)[site], "block": block, "y": y, "z": z}
    )


PLOTS = plots()
Z, X, BLOCKS = (indicators(PLOTS[column]) for column in ("id", "site", "block"))


@pytest.fixture
def data(bench):
    def data(relationship):
        genotypes = {"genotypes": bench.upload("genotypes", PANEL.table())} if relationship == "genomic" else {}
        return {"phenotypes": bench.upload("phenotypes", PLOTS), **genotypes}

    return data


def by_site(K):
    residuals = {f"residual[{site}]": np.diag(X[:, k]) for k, site in enumerate(SITES)}
    return Dense(X, PLOTS["y"].to_numpy(), {"genetic": Z @ K @ Z.T, "block": BLOCKS @ BLOCKS.T, **residuals})


@pytest.mark.parametrize("relationship", ["identity", "genomic"])
def test_a_residual_variance_for_each_site(bench, data, relationship):
    model = BY_SITE | {"relationship": relationship, "individual_effect": False}
    fit = bench.run("fit", data(relationship), traits=["y"], model=model)
    K, variances = np.eye(50) if relationship == "identity" else PANEL.K(), fit.variances
    dense, c = by_site(K), variances["genetic"] * Z @ K
    assert fit["summary"]["log_likelihood"].item() == pytest.approx(best := dense.log_likelihood(variances))
    assert all(
        dense.log_likelihood(variances | {name: f * variances[name]}) < best for name in variances for f in (0.98, 1.02)
    )
    assert_allclose([variances[f"residual[{site}]"] for site in SITES], SDS**2, rtol=0.4)
    P = dense.P(variances)
    assert_allclose(fit.column("predictions", "genetic_value"), c.T @ P @ dense.y, atol=1e-7)
    assert_allclose(fit.column("predictions", "pev"), np.diag(variances["genetic"] * K - c.T @ P @ c), atol=1e-7)
    given = bench.run("fit", data(relationship), traits=["y"], model=model | {"variances": variances})
    assert_allclose(given["predictions"]["genetic_value"], fit["predictions"]["genetic_value"], atol=1e-9)


@pytest.mark.parametrize("relationship", ["identity", "genomic"])
def test_a_site_has_no_residual_for_a_trait_that_it_did_not_record(bench, data, relationship):
    plots = PLOTS.with_columns(z=pl.when(pl.col("site") != "A").then("z"))
    datasets = data(relationship) | {"phenotypes": bench.upload("phenotypes", plots)}
    model = {"method": "multitrait_gblup", "factors": ["site"], "residual_by": "site", "individual_effect": False}
    fit = bench.run("fit", datasets, traits=["y", "z"], model=model | {"relationship": relationship})
    assert not {"not_converged", "unknown_covariance", "singular_covariance"} & set(fit.warnings)
    rows = fit["variance_components"].select("component", "trait", "other_trait", "estimate").rows()
    assert [row[1:3] for row in rows if row[0] == "residual[A]"] == [("y", "y")]
    K = np.eye(50) if relationship == "identity" else PANEL.K()
    kernels = {"genetic": Z @ K @ Z.T} | {f"residual[{site}]": np.diag(X[:, k]) for k, site in enumerate(SITES)}
    entries = {("y", "y"): [[1, 0], [0, 0]], ("y", "z"): [[0, 1], [1, 0]], ("z", "z"): [[0, 0], [0, 1]]}
    y = np.concatenate([plots["y"], plots["z"]])
    seen = ~np.isnan(y)
    parts = {row[:3]: np.kron(entries[row[1:3]], kernels[row[0]])[np.ix_(seen, seen)] for row in rows}
    dense = Dense(np.delete(np.kron(np.eye(2), X), 3, axis=1)[seen], y[seen], parts)
    found = {row[:3]: row[3] for row in rows}
    best = dense.log_likelihood(found)
    assert all(dense.log_likelihood(found | {key: f * found[key]}) < best for key in found for f in (0.98, 1.02))


def test_a_site_with_one_record_shows_no_residual_variance(bench):
    plots = pl.concat([PLOTS, PLOTS.head(1).with_columns(site=pl.lit("D"), y=1.0, z=1.0)])
    data = {"phenotypes": bench.upload("phenotypes", plots)}
    refusal = bench.refusal("fit", data, traits=["y"], model=BY_SITE | {"relationship": "identity"})
    assert "'residual[D]'" in refusal
    assert "Merge that class of `residual_by`" in refusal


def test_traits_with_and_without_repeats_are_fitted_together(bench, data):
    plots = PLOTS.with_columns(z=pl.when(pl.col("id").is_first_distinct()).then("z"))
    datasets = data("genomic") | {"phenotypes": bench.upload("phenotypes", plots)}
    model = {"method": "multitrait_gblup", "factors": ["site"]}
    fit = bench.run("fit", datasets, traits=["y", "z"], model=model)
    assert fit["summary"]["converged"].all() and "'z'" in fit.warnings["unrepeated_traits"]
    once = fit["predictions"].filter(trait="z")
    assert_allclose(once["total_value"], once["genetic_value"])


def test_given_residuals_must_cover_every_site(bench, data):
    variances = {"genetic": 1, "block": 1, "residual[A]": 1, "residual[B]": 1}
    model = BY_SITE | {"relationship": "identity", "variances": variances}
    assert "residual[C]" in bench.refusal("fit", data("identity"), traits=["y"], model=model)


def test_without_genotypes_a_new_line_is_average_and_a_new_plot_has_its_sites_error(bench, data):
    fit = bench.run("fit", data("identity"), traits=["y"], model=BY_SITE | {"relationship": "identity"})
    planned = pl.DataFrame({"id": ["L0001", "L0001", "new"], "site": ["A", "C", "A"]})
    table = bench.run("predict", {"phenotypes": bench.upload("phenotypes", planned)}, fit=fit.id)["predictions"]
    at_a, at_c, new = table.drop_nulls("record").sort("record").to_dicts()
    own = fit["predictions"].filter(id="L0001").row(0, named=True)
    assert (at_a["genetic_value"], at_a["pev"]) == pytest.approx((own["genetic_value"], own["pev"]))
    assert (new["genetic_value"], new["pev"], new["reliability"]) == pytest.approx((0, fit.variances["genetic"], 0))
    variance_a, variance_c = (((row["predicted_upper"] - row["predicted"]) / 1.96) ** 2 for row in (at_a, at_c))
    assert variance_c - variance_a == pytest.approx(
        fit.variances["residual[C]"] - fit.variances["residual[A]"], rel=0.05
    )


def test_unrelated_individuals_need_repeated_records(bench):
    data = {"phenotypes": bench.upload("phenotypes", PLOTS.unique("id", maintain_order=True).select("id", "y"))}
    refusal = bench.refusal("fit", data, traits=["y"], model={"relationship": "identity"})
    assert refusal.startswith("inseparable_variances")


@pytest.mark.parametrize("variance", ["null_model", "per_marker"])
def test_a_scan_weighs_each_site_by_its_residual(bench, data, variance):
    model, common = BY_SITE | {"individual_effect": False}, {"traits": ["y"]}
    variances = bench.run("fit", data("genomic"), model=model, **common).variances
    scan = bench.run("gwas", data("genomic"), model=model, variance=variance, test="t", **common)
    dense = by_site(PANEL.K()).with_column(Z @ PANEL.filled[:, 7])
    expected = dense.last_effect(variances)
    found = scan["associations"].filter(marker="m0007").select("effect", "se").row(0)
    assert_allclose(found, expected[:2], rtol=1e-5 if variance == "null_model" else 0.05)


@pytest.mark.parametrize("relationship", ["identity", "genomic"])
def test_two_traits_on_plots_at_given_covariances(bench, data, relationship):
    sigma = {"genetic": [[1, 8], [8, 100]], "block": [[1, 0], [0, 25]], "residual": [[2, 3], [3, 100]]}
    model = {"method": "multitrait_gblup", "factors": ["site"], "random": ["block"], "individual_effect": False}
    model |= {"relationship": relationship, "variances": sigma}
    fit = bench.run("fit", data(relationship), traits=["y", "z"], model=model)
    K, y = np.eye(50) if relationship == "identity" else PANEL.K(), np.concatenate([PLOTS["y"], PLOTS["z"]])
    seen, kernels = ~np.isnan(y), {"genetic": Z @ K @ Z.T, "block": BLOCKS @ BLOCKS.T, "residual": np.eye(300)}
    V = sum(np.kron(sigma[name], kernel) for name, kernel in kernels.items())[np.ix_(seen, seen)]
    P = Dense(np.kron(np.eye(2), X)[seen], y[seen], {"all": V}).P({"all": 1})
    c, table = np.kron(sigma["genetic"], Z @ K)[seen], fit["predictions"].sort("trait", "id")
    assert_allclose(table["genetic_value"], c.T @ P @ y[seen], atol=1e-6)
    assert_allclose(table["pev"], np.diag(np.kron(sigma["genetic"], K) - c.T @ P @ c), rtol=1e-6)


@pytest.mark.parametrize("variance", ["refit", "full_data"])
def test_they_are_all_validated_alike(bench, data, variance):
    """Lines are hidden at single sites, so their other plots tell of them even without relatives."""
    models = {
        "by site": BY_SITE,
        "unrelated": BY_SITE | {"relationship": "identity"},
        "joint": {"method": "multitrait_gblup", "factors": ["site"], "random": ["block"], "individual_effect": False},
    }
    scheme = {"method": "kfold", "folds": 3, "unit": "cell"}
    fields = {"models": models, "scheme": scheme, "variance": variance, "seed": 1, "bootstrap": 0}
    summary = bench.run("validate", data("genomic"), traits=["y", "z"], **fields)["summary"]
    assert len(summary) == 6
    assert summary["predictive_ability"].min() > 0.25


def test_a_fit_without_genotypes_is_told_what_else_can_relate_its_individuals(bench):
    data = {"phenotypes": bench.upload("phenotypes", pl.DataFrame({"id": list("abcd"), "y": [1.5, 2, 4, 3]}))}
    assert "`relationship` to `identity`" in bench.refusal("fit", data, traits=["y"])
    assert "identity" not in bench.refusal("fit", data, traits=["y"], model={"principal_components": 2})
