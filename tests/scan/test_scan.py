"""The scan against a separate regression for each marker."""

from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import stats

from kinfold.core.base import linear
from kinfold.core.base.workspace import Workspace
from kinfold.core.data import markers
from kinfold.core.kernels import genomic
from kinfold.core.scan import absorbed, nulls, scanner
from kinfold.core.scan.significance import neg_log10_p
from tests.harness.textbook import FIXED, ROUTES, Panel, dense_model, routed

SOME = [0, 7, 19]


def gwas(bench, data, model, traits=("y",), **fields):
    return bench.run("gwas", data, traits=list(traits), model=model, **fields)


def assert_tests(table, panel, expected, rtol=1e-6):
    """`expected` gives the effect, standard error and p-value of the marker with this index."""
    for j in SOME:
        row = table.filter(marker=panel.names[j]).select("effect", "se", "p_value").row(0)
        assert_allclose(row, expected(j), rtol=rtol)


@pytest.mark.parametrize("route", ROUTES)
def test_each_marker_is_tested_by_generalised_least_squares(bench, route):
    panel, records, model, data = routed(bench, route)
    done, (dense, Z) = gwas(bench, data, model), dense_model(panel, records, model)
    assert done.variances == pytest.approx(bench.run("fit", data, traits=["y"], model=model).variances)
    assert_tests(
        done["associations"], panel, lambda j: dense.with_column(Z @ panel.filled[:, j]).last_effect(done.variances)
    )


@pytest.mark.parametrize("change", [{}, {"heritability": 0}, {"heritability": 0.999}])
def test_back_solving_gives_the_tests_of_a_pass_over_the_markers(bench, change, monkeypatch):
    _, _, model, data = routed(bench, "marker space")
    passes = Mock(wraps=scanner._by_blocks)
    monkeypatch.setattr(scanner, "_by_blocks", passes)
    quick = gwas(bench, data, model | change)
    assert not passes.called
    monkeypatch.setattr(absorbed, "backsolved", lambda *_: None)
    assert_frame_equal(quick["associations"], gwas(bench, data, model | change)["associations"], rel_tol=1e-7)
    assert passes.called


@pytest.mark.parametrize("route", ["cholesky", "repeated, no individual effect"])
def test_weighted_least_squares(bench, route):
    panel, records, _, data = routed(bench, route)
    model = FIXED | {"method": "ols", "weights": "weight", "individual_effect": False}
    done, (dense, Z) = gwas(bench, data, model), dense_model(panel, records, model)
    assert_tests(
        done["associations"], panel, lambda j: dense.with_column(Z @ panel.filled[:, j]).last_effect({"residual": 1})
    )
    associations = done["associations"]
    assert_allclose(associations["q_value"], stats.false_discovery_control(associations["p_value"]))
    assert_allclose(associations["frequency"], np.nanmean(panel.dosages[Z.any(axis=0)], axis=0) / 2)
    chi_squared = stats.chi2.isf(associations["p_value"].median(), 1)
    assert done["summary"]["inflation"].item() == pytest.approx(chi_squared / 0.4549364)


@pytest.mark.parametrize(
    "route", ["cholesky", "cholesky, weighted", "everything", "marker space", "spectrum and classes"]
)
def test_per_marker_variances_are_each_markers_reml_optimum(bench, route):
    panel, records, model, data = routed(bench, route)
    done, (dense, Z) = gwas(bench, data, model, variance="per_marker"), dense_model(panel, records, model)

    def expected(j):
        wider = dense.with_column(Z @ panel.filled[:, j])
        return wider.last_effect(wider.best_genetic_ratio(done.variances))

    assert_tests(done["associations"], panel, expected, rtol=5e-4)


@pytest.mark.parametrize("route", ["cholesky", "everything", "marker space"])
def test_leaving_a_chromosome_out_estimates_its_own_variances_from_the_others(bench, route):
    panel, records, model, data = routed(bench, route)
    done, others = (
        gwas(bench, data, model, leave_one_chromosome_out=True),
        (panel.map()["chromosome"] != "1").to_numpy(),
    )
    rest = bench.upload("genotypes", panel.table().select("id", *np.array(panel.names)[others]))
    variances = bench.run("fit", data | {"genotypes": rest}, traits=["y"], model=model).variances
    dense, Z = dense_model(panel, records, model, panel.K(others))
    row = done["associations"].select("effect", "se", "p_value").row(2)
    assert_allclose(row, dense.with_column(Z @ panel.filled[:, 2]).last_effect(variances), rtol=1e-5)


def test_a_grid_repeats_the_scan_at_each_heritability(bench):
    _, _, model, data = routed(bench, "cholesky")
    done = gwas(bench, data, model, heritability_grid=[0, 0.3, 0.8])
    assert done["summary"]["heritability"].to_list() == [0, 0.3, 0.8]
    for heritability, alone in [(0, {"method": "ols"}), (0.8, {"heritability": 0.8})]:
        table = done["associations"].filter(heritability=heritability).drop("heritability")
        assert_frame_equal(table, gwas(bench, data, model | alone)["associations"])


def several_traits(bench, route):
    """Four traits: two complete, and two that each lack a few records."""
    _, records, model, data = routed(bench, route)
    row, noise = pl.int_range(pl.len()), np.random.default_rng(1).normal(size=(3, len(records)))
    a, b, c = (pl.col("y") + pl.Series(each) for each in noise)
    records = records.with_columns(a=pl.when(row > 3).then(a), b=b, c=pl.when(row % 11 > 0).then(c))
    return data | {"phenotypes": bench.upload("phenotypes", records)}, model, ["a", "y", "c", "b"]


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("cholesky", {}),
        ("cholesky", {"variance": "per_marker"}),
        ("cholesky", {"leave_one_chromosome_out": True}),
        ("cholesky, weighted", {}),
        ("marker space", {}),
    ],
)
def test_each_trait_keeps_its_own_records(bench, route, fields):
    data, model, traits = several_traits(bench, route)
    done = gwas(bench, data, model, traits, alpha=0.999, **fields)
    assert done["summary"]["n"].to_list() == [46, 50, 45, 50]
    for name in ("associations", "summary", "joint", "variance_components"):
        alone = pl.concat(gwas(bench, data, model, [trait], alpha=0.999, **fields)[name] for trait in traits)
        assert_frame_equal(done[name], alone, rel_tol=1e-4, abs_tol=1e-6)


@pytest.mark.parametrize(
    "fields", [{}, {"variance": "per_marker"}, {"leave_one_chromosome_out": True}, {"heritability_grid": [0.2, 0.5]}]
)
def test_shards_and_the_size_of_blocks_change_nothing(bench, fields, monkeypatch):
    data, model, traits = several_traits(bench, "cholesky")
    model |= {"fixed_markers": {"top": 1}}
    whole = gwas(bench, data, model, traits, alpha=0.999, **fields)
    bench.shard_operations = 4e5
    monkeypatch.setattr(markers, "BLOCK_BYTES", 5000)
    sharded = gwas(bench, data, model, traits, alpha=0.999, **fields)
    assert sharded.shards > 2 > whole.shards and sharded.warnings == whole.warnings
    for name, table in whole.tables.items():
        assert_frame_equal(sharded[name], table)


def test_the_joint_refit_is_one_regression_on_all_hits_and_drops_a_repeated_one(bench):
    panel, records, model, data = routed(bench, "everything")
    panel.dosages[:, 100] = panel.dosages[:, 7]
    dense, Z = dense_model(panel, records, model)
    records = records.with_columns(y=dense.y + Z @ panel.filled[:, [7, 50]] @ [9, -9])
    model |= {"variances": dict.fromkeys(dense.parts, 1.0)}
    data = {"genotypes": bench.upload("genotypes", panel.table()), "phenotypes": bench.upload("phenotypes", records)}
    done, dense = gwas(bench, data, model), dense_model(panel, records, model)[0]
    hits = [panel.names.index(name) for name in done["associations"].filter("significant")["marker"]]
    assert {7, 50, 100} <= set(hits) and "'m0100'" in done.warnings["redundant_terms"]
    wider = dense.with_column(Z @ panel.filled[:, [j for j in hits if j != 100]])
    left, total = (each.y @ each.P(model["variances"]) @ each.y for each in (wider, dense))
    se = np.sqrt(np.diag(wider.covariance(model["variances"])) * left / (200 - wider.X.shape[1]))
    assert_allclose(done["joint"].drop_nulls("estimate")["estimate"], wider.beta(model["variances"]), rtol=1e-6)
    assert_allclose(done["joint"].drop_nulls("estimate")["se"], se, rtol=1e-6)
    assert done["summary"]["joint_r_squared"].item() == pytest.approx(1 - left / total)


def scanned(bench, dosages, y, **fields):
    panel = Panel(dosages)
    records = pl.DataFrame({"id": panel.ids[: len(y)], "y": y})
    data = {"genotypes": bench.upload("genotypes", panel.table()), "phenotypes": bench.upload("phenotypes", records)}
    return gwas(bench, data, **{"model": {"method": "ols"}} | fields)


def test_more_hits_than_records_is_a_warning_on_a_finished_scan(bench):
    rng = np.random.default_rng(1)
    x = np.repeat([0.0, 2.0], 10)
    done = scanned(bench, np.tile(x[:, None], 40), x + rng.normal(0, 0.1, 20))
    assert done["summary"].select("significant", "joint_r_squared").row(0) == (40, None)
    assert "joint_too_many_markers" in done.warnings and done["joint"].is_empty()


def test_markers_that_cannot_be_tested_are_listed_with_their_reason(bench):
    rng = np.random.default_rng(1)
    dosages = Panel.of(rng, 100, 10, missing=0).dosages
    dosages[:, 0] = 1
    dosages[:60, 1] = np.nan
    dosages[:, 2] = np.arange(100) == 0
    dosages[:50, 3] = np.where(np.arange(50) < 3, np.nan, 2)
    dosages[:50, 4] = np.arange(50) == 0
    dosages[:, 6] = 2 - dosages[:, 5]
    done = scanned(bench, dosages, rng.normal(size=50), model={"fixed_markers": ["m0005"]}, markers={"min_maf": 0.02})
    assert done["excluded"].filter(kind="marker")["reason"].to_list() == [
        "does not vary",
        "more than 0.5 of its calls are missing",
        "minor allele frequency below 0.02",
        "does not vary among the analysed individuals",
        "minor allele frequency below 0.02 among the analysed individuals",
        *["the model's fixed effects already explain it"] * 2,
    ]
    assert done["associations"]["marker"].to_list() == ["m0007", "m0008", "m0009"]
    assert len(done["excluded"].filter(kind="individual")) == 50


def test_a_marker_that_is_the_trait_has_finite_results(bench):
    dosages = Panel.of(np.random.default_rng(1), 100, 10, missing=0).dosages
    row = scanned(bench, dosages, dosages[:, 0])["associations"].row(0, named=True)
    assert row["p_value"] == 0 and 300 < row["neg_log10_p"] < np.inf and row["effect"] == pytest.approx(1)


@pytest.mark.parametrize(("t", "df"), [(40, 50_000), (60, 3000), (1e4, 200), (300, 5000)])
def test_neg_log10_p_is_right_where_p_underflows(t, df):
    """The tail is the density at t times the integral of its fall from there, which does not underflow."""
    grid = t * np.exp(np.linspace(0, 60 * (1 + t * t / df) / t**2, 200_001))
    tail = np.trapezoid(np.exp(stats.t.logpdf(grid, df) - stats.t.logpdf(t, df)), grid)
    expected = -(np.log(2 * tail) + stats.t.logpdf(t, df)) / np.log(10)
    assert expected > 300
    assert neg_log10_p(np.array([-float(t)]), df)[0] == pytest.approx(expected, abs=1e-5)


def test_the_mixed_model_holds_the_false_positive_rate_where_least_squares_does_not(bench):
    """20 polygenic traits by 300 markers that have no effect but share the families; the Monte Carlo se is 0.003."""
    rng, traits = np.random.default_rng(1), [f"t{k}" for k in range(20)]
    panel = Panel.of(rng, 300, 1300)
    causal, neutral = Panel(panel.dosages[:, 300:]), Panel(panel.dosages[:, :300])
    y = np.column_stack([2 * causal.genetic_values(rng) + rng.normal(size=300) for _ in traits])
    records = pl.from_numpy(y, traits).with_columns(id=pl.Series(panel.ids))
    data = {"genotypes": bench.upload("genotypes", neutral.table()), "phenotypes": bench.upload("phenotypes", records)}
    kinship = bench.upload("kinship", pl.from_numpy(causal.K(), panel.ids).insert_column(0, pl.Series("id", panel.ids)))
    mixed = gwas(bench, data | {"kinship": kinship}, {"relationship": "kinship"}, traits)
    plain = gwas(bench, data, {"method": "ols"}, traits)
    assert (mixed["associations"]["p_value"] < 0.05).mean() == pytest.approx(0.05, abs=0.01)
    assert (plain["associations"]["p_value"] < 0.05).mean() > 0.1 and "inflated_statistics" in plain.warnings


@pytest.mark.parametrize("heritability", [0.5, 0.97])
@pytest.mark.parametrize("fields", [{}, {"variance": "per_marker"}, {"model": {"method": "ols"}}])
def test_single_precision_moves_no_p_value_visibly(bench, fields, heritability, monkeypatch):
    rng = np.random.default_rng(1)
    panel = Panel.of(rng, 500, 800)
    y = panel.genetic_values(rng) + panel.filled[:, 0] + rng.normal(size=500) * np.sqrt(1 / heritability - 1)
    double = scanned(bench, panel.dosages, y, **{"model": {}} | fields)["associations"]["neg_log10_p"].to_numpy()
    monkeypatch.setattr(linear, "SINGLE_PRECISION_ABOVE", -1)
    monkeypatch.setattr(genomic, "COUNTED_ABOVE", 0)
    single = scanned(bench, panel.dosages, y, **{"model": {}} | fields)["associations"]["neg_log10_p"].to_numpy()
    assert 0 < (np.abs(single - double) / np.maximum(double, 1)).max() < 1e-3


@pytest.mark.parametrize(
    "fields",
    [
        {"traits": ["pure"]},
        {},
        {"variance": "per_marker"},
        {"leave_one_chromosome_out": True},
        {"model": {"weights": "weight"}},
        {"model": {"random": ["site"], "fixed_markers": {"top": 1}}},
        {"model": {"random": ["site"]}, "variance": "per_marker"},
    ],
    ids=str,
)
@pytest.mark.parametrize("heavy", [-1, 1.5 * 150**3], ids=["all work", "the chromosomes together"])
def test_nor_when_the_residual_variance_goes_to_zero(bench, fields, heavy, monkeypatch):
    rng = np.random.default_rng(2)
    panel = Panel.of(rng, 150, 200)
    pure = panel.K() @ panel.filled[:, 0]
    columns = {"pure": pure, "noise": rng.normal(size=150), "mixed": pure + 3 * rng.normal(size=150)}
    columns |= {"weight": rng.uniform(1, 3, 150), "site": rng.choice(list("abcde"), 150)}
    data = {
        "genotypes": bench.upload("genotypes", panel.table(), panel.map()),
        "phenotypes": bench.upload("phenotypes", panel.table().select("id").with_columns(**columns)),
    }
    # Under `auto`, a marker at p = 0.05 could fall on either side of the change of test.
    spec = {"traits": ["noise", "pure", "mixed"], "test": "t"} | fields
    double = bench.run("gwas", data, **spec)
    monkeypatch.setattr(linear, "SINGLE_PRECISION_ABOVE", heavy)
    single = bench.run("gwas", data, **spec)
    assert double["variance_components"].filter(trait="pure", component="residual")["boundary"].item()
    assert single["associations"].select("trait", "marker").equals(double["associations"].select("trait", "marker"))
    moved, exact = (each["associations"]["neg_log10_p"].to_numpy() for each in (single, double))
    assert (np.abs(moved - exact) / np.maximum(exact, 1)).max() < 1e-3


@pytest.mark.parametrize(
    ("noise", "model"),
    [(0.03, {}), (0.001, {}), (1, {"covariates": ["proxy"]}), (1, {"method": "ols", "covariates": ["proxy"]})],
    ids=str,
)
def test_nor_when_a_test_is_a_small_difference_of_large_sums(bench, noise, model, monkeypatch):
    """With few markers and little noise, or beside a covariate that all but repeats a marker."""
    rng = np.random.default_rng(3)
    panel = Panel.of(rng, 2000, 60)
    y = panel.genetic_values(rng) + noise * rng.normal(size=2000)
    columns = {"y": y, "proxy": panel.filled[:, 0] + 0.003 * rng.normal(size=2000)}
    data = {
        "genotypes": bench.upload("genotypes", panel.table()),
        "phenotypes": bench.upload("phenotypes", panel.table().select("id").with_columns(**columns)),
    }
    exact = bench.run("gwas", data, traits=["y"], model=model)["associations"]["neg_log10_p"].to_numpy()
    monkeypatch.setattr(linear, "SINGLE_PRECISION_ABOVE", 0)
    moved = bench.run("gwas", data, traits=["y"], model=model)["associations"]["neg_log10_p"].to_numpy()
    assert len(moved) == len(exact) == 60
    assert (np.abs(moved - exact) / np.maximum(exact, 1)).max() < 1e-3


@pytest.mark.parametrize("fields", [{}, {"leave_one_chromosome_out": True}])
def test_traits_scanned_a_few_at_a_time_give_the_same_tests(bench, fields, monkeypatch):
    _, _, _, data = routed(bench, "cholesky, weighted")
    spec = {"traits": ["y", "age"], "model": {"weights": "weight"}, "heritability_grid": [0.2, 0.6]} | fields
    expected, reports = bench.run("gwas", data, **spec)["associations"], []
    monkeypatch.setattr(nulls, "GROUP_BYTES", 1)
    bench.workspace = Workspace(lambda fraction, stage: reports.append((fraction, stage)))
    assert_allclose(bench.run("gwas", data, **spec)["associations"]["p_value"], expected["p_value"], rtol=1e-9)
    testing = [fraction for fraction, stage in reports if stage == "testing markers"]
    assert testing == sorted(testing) and testing[-1] > 0.8
