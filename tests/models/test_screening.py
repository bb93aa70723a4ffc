"""What a job finds when it holds the records against its model: omitted factors, outliers and copies."""

import json
import re

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from tests.harness.textbook import Panel, indicators

PANEL = Panel.of(np.random.default_rng(0), individuals=100, markers=200)
IDS = np.array(PANEL.ids)


def plots(seed=1, sites=4, site_sd=3.0):
    """Each line at two of the sites, in two replicates."""
    rng = np.random.default_rng(seed)
    line = np.arange(100).repeat(4)
    site = (line // 5 + np.tile([0, 0, 1, 1], 100)) % sites
    y = 50 + np.linspace(-site_sd, site_sd, sites)[site] + PANEL.genetic_values(rng)[line] + rng.normal(size=400)
    return pl.DataFrame({"id": IDS[line], "where": [f"S{k}" for k in site], "rep": np.tile([1, 2], 200), "y": y})


def means(seed=1, **columns):
    rng = np.random.default_rng(seed)
    return pl.DataFrame({"id": IDS, "y": 50 + PANEL.genetic_values(rng) + rng.normal(size=100), **columns})


@pytest.fixture
def data(bench):
    def data(records):
        return {
            "genotypes": bench.upload("genotypes", PANEL.table()),
            "phenotypes": bench.upload("phenotypes", records),
        }

    return data


def serving(refusal):
    return json.loads(re.search(r"serve: (\{.*\})\. To", refusal)[1])


def test_a_text_column_that_varies_within_individuals_stops_the_default_model(bench, data):
    refusal = bench.refusal("fit", data(plots()), traits=["y"])
    assert refusal.startswith("omitted_factor: The column 'where' explains")
    assert serving(refusal) == {"factors": ["where"]}
    for model in (serving(refusal), {"factors": []}, {"random": ["where"]}):
        bench.run("fit", data(plots()), traits=["y"], model=model)


@pytest.mark.parametrize("name", ["sex", "Herd_ID", "studyDbId", "birth.year", "TRIAL", "Env2"])
def test_a_design_name_stops_it_though_its_values_are_numbers(bench, data, name):
    records = means(**{name: np.arange(100) % 2}).with_columns(pl.col("y") + 3 * pl.col(name))
    assert serving(bench.refusal("fit", data(records), traits=["y"])) == {"factors": [name]}


@pytest.mark.parametrize("name", ["family", "subpopulation", "group", "litter_size", "heading_date", "trial_family"])
def test_a_family_or_another_trait_is_no_design_column(bench, data, name):
    records = means(**{name: [f"F{k % 2}" for k in range(100)]})
    bench.run("fit", data(records.with_columns(pl.col("y") + 3 * (pl.col(name) == "F1"))), traits=["y"])


def test_a_column_that_only_follows_the_families_is_judged_beside_the_genetic_term(bench, data):
    rng = np.random.default_rng(3)
    y = 3 * PANEL.genetic_values(rng) + rng.normal(size=100)
    herd = np.arange(100) // 5
    assert stats.f_oneway(*y.reshape(20, 5)).pvalue < 1e-5
    bench.run("fit", data(pl.DataFrame({"id": IDS, "herd": herd, "y": y})), traits=["y"])


def test_columns_that_explain_nothing_and_names_of_plots_stop_nothing(bench, data):
    for seed in range(5):
        records = plots(seed, site_sd=0).with_columns(unit=pl.col("id") + pl.col("where"))
        bench.run("fit", data(records), traits=["y"])


def test_a_column_is_judged_after_the_other_terms(bench, data):
    records = plots().with_columns(year=pl.col("where") < "S2", rain=pl.col("where").str.slice(1).cast(int))
    for model in ({"random": ["where"]}, {"gxe": "where"}, {"covariates": ["rain"]}):
        bench.run("fit", data(records), traits=["y"], model=model)


def test_the_model_that_serves_keeps_the_users_terms_and_has_all_that_was_omitted(bench, data):
    records = plots().with_columns(age=pl.int_range(pl.len()) % 7)
    records = records.with_columns(
        pl.col("y") + 2 * pl.col("rep") * pl.col("where").is_in(["S0", "S3"]) - pl.col("rep")
    )
    model = serving(bench.refusal("fit", data(records), traits=["y"], model={"covariates": ["age"]}))
    assert model == {"factors": ["where"], "random": [["where", "rep"]], "covariates": ["age"]}


def test_many_small_classes_are_offered_as_random(bench, data):
    pen = np.arange(100) % 20
    records = means(pen=pen).with_columns(pl.col("y") + 3 * np.random.default_rng(1).normal(size=20)[pen])
    assert serving(bench.refusal("fit", data(records), traits=["y"])) == {"factors": [], "random": ["pen"]}


@pytest.mark.parametrize("model", [{}, {"factors": []}, {"random": [["where", "rep"]]}])
def test_environments_get_their_means_unasked(bench, data, model):
    unasked = bench.run("fit", data(plots()), traits=["y"], model=model | {"gxe": "where"})
    asked = bench.run("fit", data(plots()), traits=["y"], model=model | {"gxe": "where", "factors": ["where"]})
    assert_allclose(unasked["predictions"]["genetic_value"], asked["predictions"]["genetic_value"])


def test_a_factor_nested_in_the_environments_gives_their_means(bench, data):
    records = plots().with_columns(trial=pl.format("{}-{}", "where", "rep"))
    done = bench.run("fit", data(records), traits=["y"], model={"gxe": "where", "factors": ["trial"]})
    assert done["term_tests"]["term"].to_list() == ["trial"] and "redundant_terms" not in done.warnings


def slipped(records, rows, by=9.0):
    return records.with_columns(pl.col("y") + by * pl.int_range(pl.len()).is_in(rows))


def test_the_studentised_residual_is_the_t_of_a_fixed_effect_for_the_record(bench, data):
    records, variances = slipped(plots(), [17]), {"genetic": 1.0, "individual": 0.2, "residual": 1.0}
    done = bench.run("fit", data(records), traits=["y"], model={"factors": ["where"], "variances": variances})
    Z, y = indicators(records["id"]), records["y"].to_numpy()
    whitening = np.linalg.inv(np.linalg.cholesky(Z @ (PANEL.K() + 0.2 * np.eye(100)) @ Z.T + np.eye(400)))
    X = whitening @ np.column_stack([indicators(records["where"]), np.arange(400) == 17])
    beta, squares = np.linalg.lstsq(X, whitening @ y)[:2]
    t = beta[-1] / np.sqrt(squares[0] / (400 - 5) * np.linalg.inv(X.T @ X)[-1, -1])
    (row,) = done["outliers"].to_dicts()
    assert (row["record"], row["id"], row["excluded"]) == (18, IDS[4], False)
    assert (row["studentised_residual"], row["expected"]) == pytest.approx((t, y[17] - beta[-1]))
    assert f"record 18 ('{IDS[4]}')" in done.warnings["outlying_records"]


@pytest.mark.parametrize("method", ["gblup", "t_gblup", "iterated_bagging"])
def test_slips_hidden_among_the_sites_are_named_and_their_replicates_are_not(bench, data, method):
    model = {"method": method, "factors": ["where"]} | ({"bags": 2, "max_stages": 1} if "bag" in method else {})
    done = bench.run("fit", data(slipped(plots(site_sd=20), [0, 101, 202])), traits=["y"], model=model)
    assert sorted(done["outliers"]["record"]) == [1, 102, 203]


def test_a_site_with_large_errors_is_not_a_site_of_outliers(bench, data):
    noise = 5 * np.random.default_rng(2).normal(size=400)
    records = plots(sites=10).with_columns(pl.col("y") + (pl.col("where") == "S9") * noise)
    done = bench.run("fit", data(slipped(records, [0], by=15)), traits=["y"], model={"factors": ["where"]})
    assert done["outliers"]["record"].to_list() == [1]


def test_excluding_outliers_gives_the_fit_without_them(bench, data):
    model, records = {"factors": ["where"]}, slipped(plots(), [0, 101], by=400)
    done = bench.run("fit", data(records), traits=["y"], model=model, outliers="exclude")
    kept = records.filter(~pl.int_range(pl.len()).is_in([0, 101]))
    clean = bench.run("fit", data(kept), traits=["y"], model=model)
    assert_allclose(done["predictions"]["genetic_value"], clean["predictions"]["genetic_value"])
    assert done["outliers"]["excluded"].to_list() == [True, True] and "outlying_records" not in done.warnings
    assert done["excluded"].filter(kind="record")["name"].to_list() == ["1", "102"]
    assert done["summary"]["excluded_records"].item() == 2


def test_normal_errors_and_rare_cases_are_not_outliers(bench, data):
    traits = {f"y{seed}": means(seed)["y"] for seed in range(60)} | {"affected": np.arange(100) < 2}
    records = pl.DataFrame({"id": IDS} | traits).cast({"affected": int})
    named = bench.run("fit", data(records), traits=list(traits))["outliers"]["trait"]
    # At the promised 1% of traits, more than three of sixty has a chance of 0.003.
    assert "affected" not in named and named.n_unique() <= 3


@pytest.mark.parametrize("model", [{}, {"individual_effect": False}, {"gxe": "where"}])
@pytest.mark.parametrize("measured_once_for", [["id"], ["id", "where"]])
def test_replicates_that_are_copies_stop_the_job(bench, data, model, measured_once_for):
    records = plots().with_columns(pl.col("y").first().over(measured_once_for))
    model = model | {"factors": ["where"]}
    assert "replicates of 'y' are copies" in bench.refusal("fit", data(records), traits=["y"], model=model)
    done = bench.run("fit", data(records), traits=["y"], model=model, copied_records="exclude")
    once = bench.run("fit", data(records.unique(measured_once_for, keep="first")), traits=["y"], model=model)
    assert done.variances == pytest.approx(once.variances, abs=1e-5)


def test_scores_that_often_agree_are_not_copies_and_a_user_can_vouch(bench, data):
    model = {"factors": ["where"]}
    scores = pl.concat(plots(site_sd=0) for _ in range(2)).with_columns(pl.col("y").round() + 0)
    noise = np.random.default_rng(0).normal(size=800) * 0.3
    bench.run("fit", data(scores.with_columns((pl.col("y") + noise).round())), traits=["y"], model=model)
    copied = plots().with_columns(pl.col("y").first().over("id", "where"))
    assert bench.run("fit", data(copied), traits=["y"], model=model, copied_records="keep")["summary"]["n"][0] == 400


@pytest.mark.parametrize(
    "model", [{"method": "ols", "fixed_markers": ["m0001"]}, {"method": "multitrait_gblup"}, {"heritability": 0.4}]
)
def test_checks_without_genotypes_may_repeat(bench, data, model):
    checks = pl.DataFrame({"id": ["check"] * 8, "y": np.arange(8.0)})
    records = pl.concat([means(), checks]).with_columns(z=np.random.default_rng(0).normal(size=108))
    assert bench.run("fit", data(records), traits=["y", "z"], model=model)["summary"]["n"].to_list() == [100, 100]


def test_variances_are_given_for_each_trait(bench, data):
    records, fields = means().with_columns(z=10 * pl.col("y")), {"traits": ["y", "z"]}
    refusal = bench.refusal("fit", data(records), model={"variances": {"genetic": 1, "residual": 2}}, **fields)
    assert refusal.startswith("wrong_variances") and "list" in refusal
    done = bench.run("fit", data(records), model={"variances": {"genetic": [1, 100], "residual": [2, 200]}}, **fields)
    y, z = done["predictions"]["pev"].to_numpy().reshape(2, -1)
    assert_allclose(z, 100 * y)


@pytest.mark.parametrize("op", ["in", "not_in"])
def test_a_misspelt_value_in_where_stops_the_job(bench, data, op):
    fields = {"traits": ["y"], "model": {"factors": ["where"]}}
    where = [{"column": "where", "op": op, "value": ["S0", "s1 "]}]
    assert "but some have 'S1'" in bench.refusal("fit", data(plots()), where=where, **fields)
    where = [{"column": "where", "op": op, "value": ["S0", "S1", "s1", "S9"]}]
    assert "where_value_unseen" in bench.run("fit", data(plots()), where=where, **fields).warnings


def test_a_report_names_the_outliers(api):
    tables = {"genotypes": PANEL.table().fill_nan(None), "phenotypes": slipped(plots(), [17])}
    data = {kind: api.records(kind, table.to_dicts()) for kind, table in tables.items()}
    job = api.run({"type": "fit", "data": data, "traits": ["y"], "model": {"factors": ["where"]}})
    assert "Check 1 outlying record before" in api.http.get(f"/v1/jobs/{job['id']}/report").text


JOBS = {
    "gwas": lambda model: {"model": model},
    "validate": lambda model: {"models": {"one": model}, "scheme": {"method": "kfold", "folds": 4}, "bootstrap": 0},
    "learning_curve": lambda model: {"models": {"one": model}, "sizes": [60], "repeats": 2},
}


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("shard_operations", [4e11, 1e5], ids=["whole", "in shards"])
def test_every_job_holds_its_records_against_its_model(bench, data, job, shard_operations):
    bench.shard_operations = shard_operations
    assert bench.refusal(job, data(plots()), traits=["y"], **JOBS[job]({})).startswith("omitted_factor")
    slipped = data(plots().with_columns(pl.col("y") + 10 * (pl.int_range(400) == 17)))
    fields = JOBS[job]({"factors": ["where"]}) | {"traits": ["y"]}
    kept, excluded = (bench.run(job, slipped, outliers=fate, **fields) for fate in ("keep", "exclude"))
    assert (kept.shards > 0) == (shard_operations == 1e5)
    assert kept["outliers"].select("record", "excluded").rows() == [(18, False)]
    assert "outlying_records" in kept.warnings
    assert excluded["outliers"].select("record", "excluded").rows() == [(18, True)]
    assert excluded["summary"]["excluded_records"].item() == 1


def test_a_slip_is_named_in_its_own_trait_alone(bench, data):
    """Traits that are scanned together fill up each other's gaps, and those fitted together share their errors."""
    rng = np.random.default_rng(5)
    y = means()["y"].to_numpy()[:, None] + 0.3 * rng.normal(size=(100, 3))
    y[[3, 9], [0, 1]], y[40, 1] = np.nan, y[40, 1] + 12
    records = data(pl.from_numpy(y, ["a", "b", "c"]).with_columns(id=IDS))
    for job, model in [("gwas", {}), ("fit", {"method": "multitrait_gblup"})]:
        outliers = bench.run(job, records, traits=["a", "b", "c"], model=model)["outliers"]
        assert outliers.select("trait", "record").rows() == [("b", 41)]
        assert outliers["observed"].item() - outliers["expected"].item() == pytest.approx(12, abs=3)
