"""Genetic covariances among environments, against the dense formula."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from tests.harness.textbook import Dense, Panel, blup, indicators

N = 50
PANEL = Panel.of(np.random.default_rng(0), N, 120, missing=0)


def trial(loadings, repeats=2, seed=1, K=None):
    """A fifth of the plots are missing."""
    rng, count = np.random.default_rng(seed), len(loadings)
    root = np.linalg.cholesky((PANEL.K() if K is None else K) + 1e-9 * np.eye(N))
    values = root @ (rng.normal(size=(N, loadings.shape[1])) @ loadings.T + 0.5 * rng.normal(size=(N, count)))
    line, site = np.divmod(np.flatnonzero(rng.random(N * count * repeats) < 0.8) // repeats, count)
    y = site + values[line, site] + rng.normal(size=len(line))
    columns = {"site": [f"E{k}" for k in site], "y": y, "z": y + rng.normal(size=N)[line] + 2 * rng.normal(size=len(y))}
    return pl.DataFrame({"id": np.array(PANEL.ids)[line]} | columns), line, site


def data_of(bench, plots, relationship="genomic"):
    genotypes = {"genotypes": bench.upload("genotypes", PANEL.table())} if relationship == "genomic" else {}
    return {"phenotypes": bench.upload("phenotypes", plots), **genotypes}


def run(bench, plots, relationship="genomic", traits=("y",), **model):
    model = {"relationship": relationship, "gxe": "site", "individual_effect": False} | model
    return bench.run(
        "fit", data_of(bench, plots, relationship), traits=list(traits), model=model, markers={"min_maf": 0}
    )


ONE_FACTOR = np.array([[1.2], [1], [0.8], [-0.6], [1.5]])


@pytest.mark.parametrize("relationship", ["genomic", "identity"])
@pytest.mark.parametrize("covariance", ["uniform", "diagonal", "factor_analytic", "unstructured"])
def test_each_environments_value_is_the_dense_formulas(bench, relationship, covariance):
    K = PANEL.K() if relationship == "genomic" else np.eye(N)
    plots, line, site = trial(ONE_FACTOR, K=K)
    fit = run(bench, plots, relationship, gxe_covariance=covariance)
    sigma = fit["environment_correlations"]["covariance"].to_numpy().reshape(5, 5)
    parts = {"genetic": sigma[np.ix_(site, site)] * K[np.ix_(line, line)], "residual": np.eye(len(line))}
    dense = Dense(indicators(site), plots["y"].to_numpy(), parts)
    variances = {"genetic": 1, "residual": fit.variances["residual"]}
    assert fit["summary"]["converged"].item()
    assert fit["summary"]["log_likelihood"].item() == pytest.approx(dense.log_likelihood(variances))
    expected = np.array(
        [blup(dense, variances, sigma[site, e, None] * K[line], sigma[e, e] * np.diag(K)) for e in range(5)]
    )
    found = fit["environment_predictions"]
    assert_allclose(found["genetic_value"], expected[:, 0].ravel(), atol=1e-5)
    assert_allclose(found["pev"], expected[:, 1].ravel(), atol=1e-5)
    assert_allclose(fit["predictions"]["stability"], expected[:, 0].std(axis=0), atol=1e-5)
    if covariance in ("factor_analytic", "unstructured"):
        mean = blup(dense, variances, sigma.mean(axis=1)[site, None] * K[line], sigma.mean() * np.diag(K))
        assert_allclose(fit["predictions"]["genetic_value", "pev"].to_numpy().T, mean, atol=1e-5)
        assert (
            fit["environment_correlations"].filter(environment="E3", other_environment="E4")["correlation"].item() < 0
        )

    planned = {"phenotypes": bench.upload("phenotypes", plots.drop("z"))}
    scored = bench.run("predict", data_of(bench, plots, relationship) | planned, fit=fit.id)
    assert_allclose(scored["environment_predictions"]["genetic_value"], found["genetic_value"], atol=1e-7)
    assert_allclose(scored["predictions"].drop_nulls("record").sort("record")["predicted"], fit["residuals"]["fitted"])


def test_fuller_covariances_are_no_less_likely(bench):
    plots = trial(ONE_FACTOR)[0]
    models = [
        {},
        {"gxe_covariance": "diagonal"},
        *({"gxe_covariance": "factor_analytic", "gxe_rank": r} for r in (1, 2)),
    ]
    fits = [run(bench, plots, **model) for model in [*models, {"gxe_covariance": "unstructured"}]]
    assert (np.diff([fit["summary"]["log_likelihood"].item() for fit in fits]) > -1e-4).all()


@pytest.mark.parametrize("factors", [1, 2])
def test_akaikes_criterion_chooses_the_number_of_factors(bench, factors):
    loadings = np.array([[1.5, 1], [1.5, -1], [1, 1.5], [1, -1.5], [1.5, 0], [0.5, 1.5], [1, -1]])[:, :factors]
    plots = trial(loadings, repeats=3)[0]
    chosen, *fixed = (
        run(bench, plots, gxe_covariance="factor_analytic", gxe_rank=rank)["summary"] for rank in (None, 1, 2, 3)
    )
    gains = np.diff([each["log_likelihood"].item() for each in fixed]) - [6, 5]
    assert chosen["gxe_rank"].item() == 1 + np.cumprod(gains > 0).sum() >= factors


def test_the_order_of_environments_changes_nothing(bench):
    plots = trial(ONE_FACTOR)[0]
    renamed = plots.with_columns(pl.col("site").replace({"E0": "E9", "E3": "A"}))
    first, second = (run(bench, own, gxe_covariance="factor_analytic")["predictions"] for own in (plots, renamed))
    assert_allclose(first["genetic_value", "pev", "upper"], second["genetic_value", "pev", "upper"], atol=1e-3)


@pytest.mark.parametrize("rank", [1, 2])
def test_environments_that_share_only_relatives_have_factors(bench, rank):
    rng = np.random.default_rng(0)
    panel = Panel.of(rng, 300, 60, missing=0)
    site = np.arange(300) % 5
    common, *specific = (panel.genetic_values(rng) for _ in range(6))
    y = common + 0.5 * np.choose(site, specific) + 0.5 * rng.normal(size=300)
    plots = pl.DataFrame({"id": panel.ids, "site": site, "y": y})
    data = {"genotypes": bench.upload("genotypes", panel.table()), "phenotypes": bench.upload("phenotypes", plots)}
    diagonal, factors = (
        bench.run("fit", data, traits=["y"], model={"gxe": "site"} | model)
        for model in ({"gxe_covariance": "diagonal"}, {"gxe_covariance": "factor_analytic", "gxe_rank": rank})
    )
    assert factors["summary"]["converged"].item()
    assert factors["summary"]["log_likelihood"].item() > diagonal["summary"]["log_likelihood"].item() - 1e-4
    assert factors["environment_correlations"]["correlation"].min() > 0


def test_too_many_factors_are_refused(bench):
    data = data_of(bench, trial(ONE_FACTOR[:4])[0])
    model = {"gxe": "site", "gxe_covariance": "factor_analytic", "gxe_rank": 2}
    assert "Lower `gxe_rank` to 1" in bench.refusal("fit", data, traits=["y"], model=model)


@pytest.mark.parametrize("method", ["gblup", "multitrait_gblup"])
def test_where_a_trait_has_no_records_its_value_is_the_mean_of_the_others(bench, method):
    plots = trial(ONE_FACTOR)[0].with_columns(z=pl.when(pl.col("site") != "E1").then("z"))
    fit = run(bench, plots, traits=["y", "z"], method=method, gxe_covariance="factor_analytic", gxe_rank=1)
    assert fit["summary"]["converged"].all()
    values = fit["environment_predictions"].filter(trait="z")["genetic_value", "pev"].to_numpy().reshape(5, N, 2)
    overall = fit["predictions"].filter(trait="z")
    assert_allclose(values[1, :, 0], overall["genetic_value"])
    assert_allclose(values[[0, 2, 3, 4], :, 0].mean(axis=0), overall["genetic_value"], atol=1e-9)
    assert (values[1, :, 1] > overall["pev"].to_numpy()).all()


def test_entry_mean_heritability_is_the_textbooks(bench):
    rng = np.random.default_rng(0)
    line, site = np.divmod(np.arange(N * 4 * 3) // 3, 4)
    y = rng.normal(size=N)[line] + rng.normal(size=(N, 4))[line, site] + 2 * rng.normal(size=len(line))
    fit = run(bench, pl.DataFrame({"id": np.array(PANEL.ids)[line], "site": site, "y": y}), "identity")
    g, ge, e = (fit.variances[name] for name in ("genetic", "gxe", "residual"))
    assert fit["summary"]["heritability"].item() == pytest.approx(g / (g + ge + e))
    assert fit["summary"]["entry_mean_heritability"].item() == pytest.approx(g / (g + ge / 4 + e / 12))


def test_each_trait_may_have_its_own_terms(bench):
    plots = trial(ONE_FACTOR)[0].with_row_index("n")
    plots = plots.with_columns(age=pl.when(pl.col("n") > 9).then(pl.col("n") % 7), w=1 + pl.col("n") % 3)
    own = {"y": {"factors": ["site"], "weights": "w"}, "z": {"factors": [], "covariates": ["age"]}}
    keyed = {"factors": {"y": ["site"]}, "covariates": {"z": ["age"]}, "weights": {"y": "w"}}
    data = data_of(bench, plots)
    together = bench.run("fit", data, traits=["y", "z"], model=keyed)
    planned = bench.run("predict", data, fit=together.id)["predictions"]
    for trait, model in own.items():
        alone = bench.run("fit", data, traits=[trait], model=model)
        assert_allclose(
            together["predictions"].filter(trait=trait)["total_value", "pev"],
            alone["predictions"]["total_value", "pev"],
        )
        expected = bench.run("predict", data, fit=alone.id)["predictions"]["predicted_upper"]
        assert_allclose(planned.filter(trait=trait)["predicted_upper"], expected)
    assert together["excluded"].filter(kind="record")["trait"].to_list() == ["z"] * 10
    joint = bench.run("fit", data, traits=["y", "z"], model=keyed | {"method": "multitrait_gblup"})
    assert joint["summary"]["n"].to_list() == [len(plots), len(plots) - 10]
    assert joint["coefficients"].filter(trait="z")["term"].to_list() == ["intercept", "age"]


@pytest.mark.parametrize(("covariance", "lines"), [("diagonal", 1), ("factor_analytic", 4), ("unstructured", 9)])
def test_an_environment_with_a_few_plots_is_named(bench, covariance, lines):
    plots = trial(ONE_FACTOR)[0].filter((pl.col("site") != "E4") | pl.col("id").is_in(PANEL.ids[1 : 1 + lines]))
    model = {"gxe": "site", "gxe_covariance": covariance}
    assert "'E4' has records of fewer than" in bench.refusal("fit", data_of(bench, plots), traits=["y"], model=model)


def test_a_site_where_the_trait_is_constant_is_named_under_residual_by(bench):
    plots = trial(np.ones((3, 1)))[0]
    flat = plots.with_columns(y=pl.when(site="E1").then(1.0).otherwise("y"))
    assert "'y' is constant in 'E1'." in run(bench, flat, residual_by="site").warnings["constant_trait"]
    assert "constant_trait" not in run(bench, plots, residual_by="site").warnings


def test_an_unstructured_covariance_says_where_it_is_singular_or_unknown(bench):
    def warnings(plots):
        fit = run(bench, plots, "identity", gxe_covariance="unstructured")
        return fit.warnings.keys() & {"singular_covariance", "unknown_covariance"}

    plots, line, site = trial(np.eye(3), repeats=4, K=np.eye(N))
    assert not warnings(plots)
    assert warnings(plots.filter((line < 25) == (site == 0))) == {"unknown_covariance"}
    assert warnings(trial(np.ones((8, 1)), K=np.eye(N))[0]) == {"singular_covariance"}
