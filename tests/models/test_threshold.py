"""Scores on a liability: the joint mode against a general optimiser, and the variances against known truth."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from tests.harness.textbook import Panel, indicators

PANEL = Panel.of(np.random.default_rng(0), 30, 80, missing=0)
ORDINAL = {"traits": ["y"], "trait_types": {"y": "ordinal"}, "markers": {"min_maf": 0}}


def scores(cuts, seed=1):
    rng = np.random.default_rng(seed)
    line, site = np.arange(30).repeat(4), np.arange(120) % 3
    weight = rng.choice([1.0, 2.0], 120)
    liability = 0.4 * site + PANEL.genetic_values(rng)[line] + rng.normal(size=120) / np.sqrt(weight)
    columns = {"site": site, "w": weight, "y": 10 * np.searchsorted(cuts, liability)}
    return pl.DataFrame({"id": np.array(PANEL.ids)[line]} | columns), line


def data_of(bench, records, panel=PANEL):
    return {"genotypes": bench.upload("genotypes", panel.table()), "phenotypes": bench.upload("phenotypes", records)}


@pytest.mark.parametrize("cuts", [[0.5], [-0.5, 0.3, 1, 2]])
def test_the_joint_mode_is_that_of_a_general_optimiser(bench, cuts):
    records, line = scores(cuts)
    model = {
        "factors": ["site"],
        "weights": "w",
        "individual_effect": False,
        "variances": {"genetic": 1.6, "residual": 2},
    }
    fit = bench.run("fit", data_of(bench, records), model=model, **ORDINAL)
    X, category = indicators(records["site"]), records["y"].to_numpy() // 10
    root = np.linalg.cholesky(0.8 * PANEL.K() + 1e-10 * np.eye(30))

    def thresholds(x):
        return np.concatenate([[-np.inf, 0], np.cumsum(np.exp(x[33:])), [np.inf]])

    def loss(x):
        liability, scale = X @ x[30:33] + (root @ x[:30])[line], np.sqrt(records["w"].to_numpy())
        lower, upper = (special.ndtr((thresholds(x)[category + side] - liability) * scale) for side in (0, 1))
        return x[:30] @ x[:30] / 2 - np.log(upper - lower).sum()

    best = optimize.minimize(loss, np.zeros(32 + len(cuts)), tol=1e-9).x
    assert_allclose(fit["predictions"]["genetic_value"], root @ best[:30], atol=1e-4)
    assert_allclose(fit["coefficients"]["estimate"][3:], thresholds(best)[1:-1], atol=1e-4)
    steps = 1e-3 * np.eye(len(best))
    hessian = [
        [loss(best + a + b) - loss(best + a - b) - loss(best - a + b) + loss(best - a - b) for a in steps]
        for b in steps
    ]
    from_means = np.array([[1, 0, 0], [-1, 1, 0], [-1, 0, 1]])
    variance = from_means @ np.linalg.inv(np.array(hessian) / 4e-6)[30:33, 30:33] @ from_means.T
    assert_allclose(fit["coefficients"]["se"][:3], np.sqrt(np.diag(variance)), rtol=1e-3)
    chances = fit["predictions"].select("^probability_.*$")
    assert chances.columns == [f"probability_{10 * k}" for k in range(len(cuts) + 1)]
    expected = np.diff(special.ndtr(thresholds(best) - (best[30:33].mean() + root @ best[:30])[:, None]))
    assert_allclose(chances, expected, atol=1e-4)

    scored = bench.run("predict", data_of(bench, records), fit=fit.id)["predictions"].sort("record")
    assert_allclose(scored["predicted"], fit["residuals"]["fitted"])
    assert_allclose(
        scored.select("^predicted_probability_.*$").to_numpy() @ np.unique(records["y"]), scored["predicted"]
    )
    assert scored["predicted"].is_between(0, 10 * len(cuts)).all()


def test_two_values_are_a_score_unless_something_says_otherwise(bench):
    data = data_of(bench, scores([0.5])[0])

    def kind(**fields):
        return bench.run("fit", data, traits=["y"], **{"model": {"factors": []}} | fields)["summary"][
            "trait_type"
        ].item()

    assert kind() == "ordinal"
    assert kind(trait_types={"y": "continuous"}) == "continuous"
    assert kind(model={"factors": [], "heritability": 0.3, "individual_effect": False}) == "continuous"
    assert kind(model={"factors": [], "method": "t_gblup"}) == "continuous"
    assert "no_threshold_form" in bench.refusal("fit", data, model={"method": "t_gblup"}, **ORDINAL)
    assert "no_threshold_form" in bench.refusal("gwas", data, **ORDINAL)


@pytest.mark.parametrize(("heritability", "prevalence", "group"), [(0.2, 0.5, 300), (0.5, 0.2, 300), (0.3, 0.3, 5)])
def test_with_one_binary_record_each_the_heritability_is_the_liabilitys(bench, heritability, prevalence, group):
    """The mean of 30 estimates has a standard error of about 0.025. Laplace's approximation would give half."""
    rng = np.random.default_rng(0)
    panel = Panel.of(rng, 300, 150, missing=0)
    liabilities = [
        np.sqrt(heritability) * panel.genetic_values(rng) + np.sqrt(1 - heritability) * rng.normal(size=300)
        for _ in range(30)
    ]
    herd = rng.permutation(300) // group
    cuts = special.ndtri(1 - prevalence) + 0.5 * rng.normal(size=(30, 300))[:, herd] * (group < 300)
    traits = {f"y{k}": 1 * (own > cut) for k, (own, cut) in enumerate(zip(liabilities, cuts, strict=True))}
    data = data_of(bench, pl.DataFrame({"id": panel.ids, "herd": herd} | traits), panel)
    summary = bench.run("fit", data, traits=list(traits), model={"factors": ["herd"]})["summary"]
    assert summary["converged"].all()
    assert summary["heritability"].mean() == pytest.approx(heritability, abs=0.05)
    assert summary["heritability_se"].mean() == pytest.approx(summary["heritability"].std(), rel=0.4)


def test_a_level_with_one_outcome_leaves_the_rest_as_it_was(bench):
    records = scores([0.5])[0]
    clean = records.filter(pl.col("site") < 2)
    spoilt = records.with_columns(y=pl.when(pl.col("site") == 2).then(0).otherwise("y"))
    model = {"factors": ["site"], "individual_effect": False}
    first, second = (bench.run("fit", data_of(bench, own), model=model, **ORDINAL) for own in (clean, spoilt))
    assert "site[2]" in second.warnings["one_outcome"] and second["summary"]["converged"].item()
    assert np.corrcoef(first["predictions"]["genetic_value"], second["predictions"]["genetic_value"])[0, 1] > 0.995
    assert second["summary"]["heritability"].item() == pytest.approx(first["summary"]["heritability"].item(), abs=0.05)
    assert second["residuals"].filter(spoilt["site"] == 2)["fitted"].max() < 1


@pytest.mark.parametrize("cuts", [[0.5], [-0.5, 0.3, 1]])
@pytest.mark.parametrize(("inside", "outside"), [(1, 0), (3, 7)])
def test_a_covariate_that_marks_one_outcome_is_fitted_as_such_a_level_is(bench, cuts, inside, outside):
    records = scores(cuts)[0].with_columns(x=pl.when(pl.col("site") == 2).then(inside).otherwise(outside))
    data = data_of(bench, records.with_columns(y=pl.col("y") * (pl.col("site") < 2)))
    level, slope = (
        bench.run("fit", data, model={"individual_effect": False} | terms, **ORDINAL)
        for terms in ({"factors": ["x"]}, {"factors": [], "covariates": ["x"]})
    )
    assert "'x'" in slope.warnings["one_outcome"]
    assert_allclose(slope["predictions"]["genetic_value"], level["predictions"]["genetic_value"], atol=1e-4)
    assert_allclose(slope["residuals"]["fitted"], level["residuals"]["fitted"], atol=1e-4)


def test_a_covariate_that_orders_all_the_categories_has_a_finite_effect(bench):
    records = scores([0])[0]
    x = np.random.default_rng(4).normal(size=len(records))
    data = data_of(bench, records.with_columns(x=x, y=np.digitize(x, [-0.5, 0.5])))
    fit = bench.run("fit", data, model={"factors": [], "covariates": ["x"], "individual_effect": False}, **ORDINAL)
    assert "'x'" in fit.warnings["one_outcome"] and fit["summary"]["converged"].item()
    assert 2 < fit["coefficients"]["estimate"][1] < 50


def test_a_planned_record_without_its_weight_gets_no_chances(bench):
    records = scores([0.5])[0].with_columns(w=100.0)
    model = {"factors": [], "weights": "w", "individual_effect": False}
    fit = bench.run("fit", data_of(bench, records), model=model, **ORDINAL)
    planned = records[:3].with_columns(w=pl.Series([100, None, 0]))
    table = bench.run("predict", data_of(bench, planned), fit=fit.id)["predictions"].filter(pl.col("record") > 0)
    for column in table.sort("record").select("^predicted.*$"):
        assert column.is_null().to_list() == [False, True, True]


def test_a_fixed_marker_whose_carriers_all_have_one_outcome_has_a_finite_effect(bench):
    records, line = scores([0])
    marker = int(np.argmin(np.abs(PANEL.dosages.mean(axis=0) - 0.5)))
    records = records.with_columns(y=pl.col("y") * pl.Series(PANEL.dosages[line, marker] == 0))
    model = {"factors": [], "fixed_markers": [PANEL.names[marker]], "individual_effect": False}
    fit = bench.run("fit", data_of(bench, records), model=model, **ORDINAL)
    assert PANEL.names[marker] in fit.warnings["one_outcome"] and fit["summary"]["converged"].item()
    assert -5 < fit["coefficients"]["estimate"][1] < -2


@pytest.mark.parametrize("model", [{"relationship": "identity"}, {"random": ["plot"]}])
def test_a_term_with_one_score_to_a_level_cannot_be_told_from_the_residual(bench, model):
    data = data_of(bench, scores([0.5])[0][::4].with_row_index("plot"))
    data = {"phenotypes": data["phenotypes"]} if "relationship" in model else data
    refusal = bench.refusal("fit", data, traits=["y"], model={"factors": []} | model)
    assert refusal.startswith("inseparable_variances") and "'residual'" in refusal


def test_the_categories_are_those_of_the_usable_records(bench):
    records = scores([0.5])[0]
    model = {"factors": ["site"], "individual_effect": False}
    slip = records[:1].with_columns(site=pl.lit(None, pl.Int64), y=pl.lit(7, pl.Int64))
    clean, with_slip = (
        bench.run("fit", data_of(bench, own), traits=["y"], model=model)
        for own in (records, pl.concat([records, slip]))
    )
    assert with_slip["summary"]["trait_type"].item() == "ordinal"
    assert with_slip["predictions"].select("^probability_.*$").columns == ["probability_0", "probability_10"]
    assert_allclose(with_slip["predictions"]["genetic_value"], clean["predictions"]["genetic_value"])


@pytest.mark.parametrize(
    "model",
    [{"relationship": "identity"}, {"gxe": "site", "individual_effect": False}, {"effects": ["additive", "dominance"]}],
)
def test_other_terms_take_scores_too(bench, model):
    records = scores([0, 1])[0]
    data = data_of(bench, records)
    data = {"phenotypes": data["phenotypes"]} if "relationship" in model else data
    model = {"factors": ["site"]} | model
    fit, linear = (
        bench.run("fit", data, traits=["y"], model=model, trait_types={"y": kind}) for kind in ("ordinal", "continuous")
    )
    assert fit["summary"]["converged"].item()
    assert np.corrcoef(fit["predictions"]["total_value"], linear["predictions"]["total_value"])[0, 1] > 0.97


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("given", [{}, {"variances": {"genetic": 1, "residual": 2}}], ids=["estimated", "given"])
def test_a_threshold_that_a_factor_separates_stops_nothing(bench, seed, given):
    """One site scores 0 or 10 and the other 10 or 20, so the second threshold and the site run off together."""
    binary = scores([0.5], seed)[0]
    shifted = binary.with_columns(y=pl.col("y") + 10 * (pl.col("site") == 2))
    model = {"factors": ["site"], "individual_effect": False} | given
    plain, done = (bench.run("fit", data_of(bench, own), model=model, **ORDINAL) for own in (binary, shifted))
    assert np.corrcoef(plain["predictions"]["genetic_value"], done["predictions"]["genetic_value"])[0, 1] > 0.95


@pytest.mark.parametrize("method", [{}, {"method": "bayesian_ridge", "iterations": 400}], ids=["gblup", "ridge"])
def test_a_records_chances_allow_for_its_weight_and_for_levels_without_records(bench, method):
    """Half of the 2,000 records are in new pens. The share of cases among 500 has an sd of about 0.015."""
    rng = np.random.default_rng(1)
    panel = Panel.of(rng, 1000, 20, missing=0)
    is_new = np.arange(2000) >= 1000
    pen = np.where(is_new, np.arange(2000), np.arange(2000) // 10)
    weight = np.tile([0.25, 16], 1000)
    liability = 0.3 * np.tile(panel.genetic_values(rng), 2) + rng.normal(size=2000)[pen]
    y = 1000001 + (liability + rng.normal(size=2000) / np.sqrt(weight) > 1.5)
    records = pl.DataFrame({"id": panel.ids * 2, "pen": pen, "w": weight, "new": 1 * is_new, "y": y})
    model = method | {"factors": [], "random": ["pen"], "weights": "w", "individual_effect": False}
    spec = ORDINAL | {"seed": 1}
    data = data_of(bench, records, panel)
    fit = bench.run("fit", data, model=model, where=[{"column": "new", "op": "lt", "value": 1}], **spec)
    planned = bench.run("predict", data, fit=fit.id)["predictions"].sort("record")
    chances = planned["predicted_probability_1000002"].to_numpy()
    if method:
        shares = records.with_columns(chance=chances).group_by("new", "w").agg(pl.mean("chance", "y"))
        assert_allclose(shares["chance"], shares["y"] - 1000001, atol=0.05)
    else:
        at_the_mode = fit["coefficients"]["estimate"][0] + planned["genetic_value"].to_numpy()
        expected = special.ndtr(at_the_mode / np.sqrt(1 / weight + fit.variances["pen"]))
        assert_allclose(chances[is_new], expected[is_new], atol=1e-6)
    scheme = {"method": "forward", "column": "new"}
    tested = bench.run("validate", data, models={"m": model}, scheme=scheme, bootstrap=0, **spec)["predictions"]
    assert_allclose(tested.sort("record")["predicted"] - 1000001, chances[is_new], atol=0.05 if method else 1e-4)


def test_the_chances_of_a_new_individual_allow_for_its_unknown_individual_effect(bench):
    records, line = scores([0.5])
    model = {"factors": [], "variances": {"genetic": 0.5, "individual": 0.7, "residual": 1}}
    fit = bench.run("fit", data_of(bench, records.filter(line < 20)), model=model, **ORDINAL)
    planned = bench.run("predict", data_of(bench, records), fit=fit.id)["predictions"].sort("record")
    liability = fit["coefficients"]["estimate"][0] + planned["total_value"].to_numpy()
    assert_allclose(planned["predicted_probability_10"], special.ndtr(liability / np.sqrt(1 + 0.7 * (line >= 20))))
