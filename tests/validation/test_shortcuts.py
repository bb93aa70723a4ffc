"""The exact strategies give what a refit of each training set gives, for test and training records alike."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.optimize import brentq

from kinfold.core.base import linear
from kinfold.core.mixed.solution import Cost
from kinfold.core.mixed.solvers.spectral import Spectral
from kinfold.core.scan import selection
from kinfold.core.simulation.architectures import Polygenic
from kinfold.core.simulation.populations import Families
from kinfold.core.simulation.simulate import simulate
from kinfold.core.simulation.trials import Trial
from kinfold.core.validation import running, strategies
from kinfold.core.validation.holdout import Holdout

MODELS = {
    "ols": {"method": "ols", "fixed_markers": ["M010", "M080", ["M010", "M100"]], "factors": ["sex"]},
    "weighted ols": {"method": "ols", "principal_components": 2, "weights": "plots", "covariates": ["age"]},
    "gblup": {},
    "terms": {"factors": ["sex"], "covariates": ["age"], "fixed_markers": ["M010"], "marker_scaling": "standardized"},
    "ml": {"likelihood": "ml", "factors": ["sex"]},
    "weighted": {"weights": "plots"},
    "heritability": {"heritability": 0.3, "weights": "plots"},
    "variances": {"variances": {"genetic": 2, "residual": 0.5}},
}


@pytest.fixture
def compare(monkeypatch):
    """Runs a job by both strategies, and gives the number of refits that the exact one needed."""

    def both(run, tolerance=2e-4):
        refits, refit = [], strategies.refit
        monkeypatch.setattr(strategies, "refit", lambda *given: refits.append(1) or refit(*given))
        exact, needed = run(), len(refits)
        monkeypatch.setattr(
            running, "strategy_for", lambda model, *_: strategies.Strategy(model, strategies.refit_cost(model))
        )
        refitted = run()
        assert len(refits) > 2 * needed
        assert_frame_equal(exact["predictions"], refitted["predictions"], abs_tol=tolerance, rel_tol=0)
        columns = pl.col("^train_(mse|skill|bias|records|individuals)$")
        assert_frame_equal(exact["splits"].select(columns), refitted["splits"].select(columns), abs_tol=tolerance)
        return needed

    return both


@pytest.mark.parametrize("variance", ["refit", "full_data"])
@pytest.mark.parametrize("scheme", [{"folds": 4, "repeats": 2}, {"method": "leave_one_out"}], ids=["kfold", "loo"])
def test_every_kind_of_term(compare, validate, lines, scheme, variance):
    gappy = lines.with_columns(a=pl.when(pl.int_range(60) % 3 == 0).then("a") if "method" in scheme else "a")
    assert compare(lambda: validate(gappy, models=MODELS, scheme=scheme, variance=variance)) == 0


def test_repeated_records_without_an_individual_effect_and_with_checks(compare, validate, plots):
    table = pl.concat([plots, plots[::9].with_columns(id=pl.lit("check"))])
    terms = {"factors": ["environment"], "individual_effect": False, "unlinked": "fixed"}
    models = {"gblup": terms, "ols": terms | {"method": "ols", "fixed_markers": ["M010"]}}
    assert compare(lambda: validate(table, traits=["a", "b"], models=models, scheme={"folds": 5})) == 0


def test_noise_whose_genetic_variance_is_often_zero(compare, validate, lines):
    noise = lines[["id"]].hstack(pl.DataFrame(np.random.default_rng(3).normal(size=(60, 6))))
    assert compare(lambda: validate(noise, traits=noise.columns[1:], scheme={"folds": 5})) == 0


def test_a_level_found_only_in_the_test_set_is_left_to_a_refit(compare, validate, lines):
    table = lines.with_columns(sex=pl.when(pl.col("id") == "L05").then(pl.lit("unknown")).otherwise("sex"))
    models = {name: MODELS[name] for name in ("ols", "ml")}
    assert compare(lambda: validate(table, models=models, scheme={"folds": 5})) == 4


def test_in_single_precision_with_a_large_mean_and_large_effects(compare, lab, monkeypatch):
    simulated = simulate(Families(400, 600), Polygenic(), Trial(), ["y"], seed=2)
    table = simulated.phenotypes.with_columns(sex=pl.int_range(400) % 2)
    data = lab.data(simulated) | {
        "phenotypes": lab.upload("phenotypes", table.with_columns(pl.col("y") + 1e6 + 1e3 * pl.col("sex")))
    }
    monkeypatch.setattr(linear, "SINGLE_PRECISION_ABOVE", 0)
    job = {"data": data, "traits": ["y"], "models": {"m": {"factors": ["sex"]}}, "scheme": {"folds": 5}, "seed": 1}
    assert compare(lambda: lab.run("validate", **job, bootstrap=0), tolerance=5e-3) == 0


@pytest.mark.parametrize("recorded", [300, 220, 150])
def test_through_the_markers(compare, lab, monkeypatch, recorded):
    """With 220 records, a training set has under half of those whose cross-products are kept."""
    simulated = simulate(Families(300, 20), Polygenic(), Trial(), ["y"], seed=2)
    noise = np.random.default_rng(4).normal(size=(300, 2))
    table = simulated.phenotypes.with_columns(sex=pl.int_range(300) % 2, age=noise[:, 0], noise=1e6 + noise[:, 1])
    data = lab.data(simulated) | {"phenotypes": lab.upload("phenotypes", table[:recorded])}
    models = {name: MODELS[name] for name in ("gblup", "ml")} | {"heritability": {"heritability": 0.3}}
    models["variances"] = {"variances": {"genetic": [2, 1], "residual": [0.5, 3]}}
    models["terms"] = MODELS["terms"] | {"fixed_markers": ["M10"]}
    job = {"data": data, "traits": ["y", "noise"], "models": models, "scheme": {"folds": 3}, "seed": 1, "bootstrap": 0}
    monkeypatch.setattr(strategies, "MOST_DECOMPOSED", 0)
    assert compare(lambda: lab.run("validate", **job)) == 0


def test_least_squares_by_the_sparse_equations(compare, validate, lines, monkeypatch):
    table = lines.with_columns(sex=pl.when(pl.col("id") == "L05").then(pl.lit("unknown")).otherwise("sex"))
    monkeypatch.setattr(strategies, "MOST_DENSE", 0)
    monkeypatch.setattr(strategies, "refit_cost", lambda model: Cost(0, 0, 1e10))
    models = {name: MODELS[name] for name in ("ols", "weighted ols")}
    assert compare(lambda: validate(table, models=models, scheme={"folds": 5}), tolerance=1e-9) == 0


def test_leave_one_out_on_many_records_skips_only_the_training_metrics(validate, lines, monkeypatch):
    job = {"traits": ["a", "b"], "models": {"ols": MODELS["ols"], "gblup": {}}, "scheme": {"method": "leave_one_out"}}
    whole = validate(lines, **job)
    monkeypatch.setattr(running, "scores_training", lambda *_: False)
    quick = validate(lines, **job)
    assert_frame_equal(quick["predictions"], whole["predictions"], abs_tol=1e-10)
    assert quick["splits"]["train_mse"].is_null().all() and whole["splits"]["train_mse"].is_not_null().all()


@pytest.mark.parametrize("optimum", [0.48, 0.4986, 0.4995, 0.5, 0.5014, 0.51, 0.9])
def test_the_search_ends_at_the_optimum_even_beside_its_start(optimum):
    rng = np.random.default_rng(5)
    d, D, z = rng.gamma(0.5, 2, 80), np.linalg.qr(rng.normal(size=(80, 9)))[0], rng.normal(size=80)

    def holdout(h):
        return Holdout(d, D, z * np.sqrt(h * d + 1 - h), 9)

    fit = holdout(brentq(lambda h: holdout(h).at(optimum).slope, 0, 1))
    h, _, Py = fit.most_likely()
    assert h == pytest.approx(optimum, abs=4e-5)
    assert Py == pytest.approx(fit.at(optimum).Py, abs=2e-4)


@pytest.mark.parametrize(
    "model",
    [
        {"random": ["pen"]},
        {"fixed_markers": {"top": 3}},
        {"method": "t_gblup"},
        {"method": "iterated_bagging", "bags": 3},
    ],
    ids=["class", "top", "student", "bagging"],
)
def test_refits_on_one_spectrum_are_those_without_it(lab, monkeypatch, model):
    simulated = simulate(Families(400, 600), Polygenic(), Trial(), ["y"], seed=2)
    table = simulated.phenotypes.with_columns(pen=pl.int_range(400) % 9)
    table = table.with_columns(pl.col("y") + pl.col("pen") / 5)[:380]
    data = lab.data(simulated) | {"phenotypes": lab.upload("phenotypes", table)}
    job = {"data": data, "traits": ["y"], "models": {"m": {"factors": []} | model}, "seed": 1, "bootstrap": 0}
    gaps, invert = set(), Spectral.invert
    monkeypatch.setattr(Spectral, "invert", lambda own, at: gaps.add(own.size - len(own.model.y)) or invert(own, at))
    shared = lab.run("validate", **job)
    assert 38 in gaps
    gaps.clear()
    monkeypatch.setattr(strategies, "MOST_DECOMPOSED", 0)
    assert_frame_equal(shared["predictions"], lab.run("validate", **job)["predictions"], abs_tol=1e-6)
    assert not gaps


@pytest.mark.parametrize("rule", [{"top": 1}, {"top": 12}, {"significant": 0.5}], ids=["one", "top", "significant"])
@pytest.mark.parametrize("skewed", [False, True])
def test_the_markers_that_a_bound_passes_over_would_not_be_chosen(lab, monkeypatch, rule, skewed):
    simulated = simulate(Families(200, 600), Polygenic(5, 0.5), Trial(), ["y"], seed=3)
    table = simulated.phenotypes.with_columns(pl.col("y").exp() if skewed else "y")
    data = lab.data(simulated) | {"phenotypes": lab.upload("phenotypes", table)}
    models = {"m": {"factors": [], "fixed_markers": rule}}
    job = {"data": data, "traits": ["y"], "models": models, "scheme": {"folds": 3}, "seed": 1, "bootstrap": 0}
    spared, choose = [], selection._chosen
    monkeypatch.setattr(selection, "_chosen", lambda *given: spared.append(given[3]) or choose(*given))
    shortlisted = lab.run("validate", **job)
    assert min(spared) > 200
    monkeypatch.setattr(selection, "ROUNDING", np.inf)
    assert_frame_equal(shortlisted["predictions"], lab.run("validate", **job)["predictions"], abs_tol=1e-9)
    assert spared[-3:] == [0, 0, 0]
