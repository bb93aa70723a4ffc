import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from kinfold.core.base.workspace import Workspace

SITES = {"factors": ["environment"]}
BLIND = {"factors": []}
MIXED = {
    "gblup": {},
    "ols": {"method": "ols", "fixed_markers": ["M010", "M050"]},
    "bagging": {"method": "iterated_bagging", "bags": 2, "max_stages": 1},
}


def test_the_tables_do_not_depend_on_the_shards(validate, lines):
    job = {"traits": ["a", "b"], "models": MIXED, "scheme": {"folds": 3, "repeats": 2}, "bootstrap": 50}
    whole, cut = validate(lines, **job), validate(lines, **job, shard_operations=3e9)
    assert whole.shards == 0 and 1 < cut.shards < 6
    for name, table in whole.tables.items():
        assert_frame_equal(cut[name], table, abs_tol=1e-9)


def test_nor_on_the_order_of_rows_but_on_the_seed(validate, lines):
    job = {"models": MIXED, "scheme": {"folds": 3}, "bootstrap": 50}
    metrics = validate(lines, **job)["metrics"]
    assert_frame_equal(validate(lines.sample(fraction=1, shuffle=True, seed=1), **job)["metrics"], metrics)
    assert validate(lines, **job, seed=2)["metrics"]["estimate"][0] != pytest.approx(metrics["estimate"][0])


def test_a_split_is_a_fit_to_its_training_set(lab, genotypes, validate, lines):
    model = {"factors": ["sex"], "random": ["year"]}
    job = validate(lines, models={"m": model}, scheme={"method": "group", "column": "family"})
    training = lines.filter(pl.col("family") != "F2")
    data = {"genotypes": genotypes, "phenotypes": lab.upload("phenotypes", training)}
    fit = lab.run("fit", data=data, traits=["a"], model=model)
    tested = job["predictions"].filter(group="F2").join(fit["predictions"], "id")
    assert tested["genetic_value"].to_numpy() == pytest.approx(tested["genetic_value_right"].to_numpy())
    assert tested["baseline"].to_numpy() == pytest.approx(
        tested.join(lines, "id")
        .join(training.group_by("sex").agg(mean=pl.mean("a")), "sex", maintain_order="left")["mean"]
        .to_numpy()
    )
    split = job["splits"].filter(group="F2").row(0, named=True)
    assert split["train_mse"] == pytest.approx((fit["residuals"]["residual"] ** 2).mean())
    sizes = "train_individuals", "train_records", "test_individuals", "test_records", "seen_individuals"
    assert [split[size] for size in sizes] == [50, 50, 10, 10, 0]


def test_site_means_flatter_the_correlation_but_not_the_verdict(validate, plots):
    sites = SITES | {"method": "ols", "individual_effect": False}
    job = validate(plots, models={"sites": sites, "gblup": SITES, "blind": BLIND}, scheme={"folds": 4}, bootstrap=200)
    assert job.metric("correlation", model="sites") > 0.6
    assert job.metric("predictive_ability", model="sites") == 0
    assert job.metric("skill", model="sites") == pytest.approx(0, abs=1e-12)
    assert job.metric("predictive_ability", "lower", model="gblup") > 0
    assert job["summary"].filter(model="sites")["rank"].item() == 3
    assert job["predictions"].group_by("record").agg(pl.n_unique("adjusted"))["adjusted"].max() == 1
    assert job["predictions"].group_by(pl.col("record").sub(1) // 60).agg(pl.mean("adjusted"))["adjusted"].std() < 1e-6


def test_an_unseen_environment_has_genetic_values_and_no_predictions(validate, plots):
    job = validate(plots, models={"gblup": SITES, "blind": BLIND}, scheme={"method": "group", "column": "environment"})
    assert job["predictions"].filter(model="gblup")["predicted"].is_null().all()
    assert job["summary"]["mse"].to_list() == [None, None]
    assert job.metric("predictive_ability", model="gblup") > 0.3
    assert job["splits"]["seen_individuals"].to_list() == [60] * 6
    assert {"seen_individuals", "not_predicted"} <= set(job.warnings)
    assert len(job["excluded"].filter(pl.col("reason").str.contains("not predicted by gblup"))) == 180


def test_new_individuals_can_be_scored_alone(validate, plots):
    scheme = {"method": "forward", "column": "environment", "order": ["E3", "E1", "E2"], "new_individuals_only": True}
    job = validate(
        plots.filter((pl.col("environment") != "E3") | (pl.col("id") <= "L40")), scheme=scheme, models={"gblup": BLIND}
    )
    new = job["predictions"].filter("scored")
    assert set(new["group"]) == {"E1"} and new["id"].min() == "L41"
    assert job.metric("mse") == pytest.approx((new["error"] ** 2).mean())
    assert job["splits"].select("train_records", "test_records").rows() == [(40, 20), (100, 0)]
    assert "seen_individuals" not in job.warnings
    assert "leaves none to score" in validate(plots, scheme=scheme, models={"gblup": BLIND}, refused=True)


@pytest.mark.parametrize(
    "values", [["9", "10", "10.0", "100"], ["2023-11-30", "2024-02-01", "2024-02-01", "2024-10-01"]]
)
def test_forward_orders_numbers_and_dates_and_drops_records_without_one(validate, lines, values):
    table = lines.with_columns(season=pl.Series([None, *(values[::-1] * 15)[1:]]))
    job = validate(table, scheme={"method": "forward", "column": "season"})
    assert job["splits"].select("group", "train_records").rows() == [(values[1], 15), (values[3], 45)]
    assert job["excluded"].filter(kind="record").select("name", "reason").rows() == [("1", "no value for 'season'")]


def test_a_training_set_that_cannot_be_fitted_is_named_and_the_others_are_scored(validate, lines):
    table = lines.with_columns(a=pl.when(pl.col("year") > 2020).then("a"))
    job = validate(table, traits=["a", "b"], scheme={"method": "forward", "column": "year"})
    assert job["splits"].filter(trait="a")["test_records"].to_list() == [0, 15, 15]
    assert "1 of the training sets" in job.warnings["not_fitted"]


def test_checks_train_but_are_not_tested_and_leave_with_their_group(validate, plots):
    table = pl.concat([plots, plots[::30].with_columns(id=pl.lit("check"))])
    models = {"with": SITES | {"unlinked": "fixed"}, "without": SITES}
    job = validate(table, models=models, scheme={"folds": 3})
    assert "check" not in job["predictions"]["id"]
    assert job["summary"].select("records", "excluded_records", "predictions").rows() == [(186, 0, 180), (180, 6, 180)]
    by_site = validate(table, models=models, scheme={"method": "group", "column": "environment"})
    assert by_site["predictions"]["predicted"].is_null().all()


def test_sparse_testing_predicts_better_than_testing_new_individuals(validate, plots):
    new, sparse = (validate(plots, models={"m": SITES}, scheme={"folds": 3, "unit": u}) for u in ("individual", "cell"))
    assert (new["summary"]["seen_individuals"].item(), sparse["summary"]["seen_individuals"].item()) == (0, 60)
    assert sparse.metric("mse") < new.metric("mse")


def test_leave_one_out_is_judged_by_skill(validate, lines):
    job = validate(lines, models={"gblup": {}, "mean": {"method": "ols"}}, scheme={"method": "leave_one_out"})
    assert job["summary"].select("verdict_metric", "rank").rows() == [("skill", 1), ("skill", 2)]
    assert job.metric("correlation", model="mean") == pytest.approx(-1)
    assert "small_folds" in job.warnings


def test_the_direction_picks_the_end_that_top_overlap_looks_at(validate, lines):
    job = {"scheme": {"folds": 2}, "top_fraction": 0.3}
    flipped = validate(lines.with_columns(-pl.col("a")), **job, direction={"a": "lower"}).metric("top_overlap")
    assert flipped == validate(lines, **job).metric("top_overlap")
    assert flipped != validate(lines, **job, direction={"a": "lower"}).metric("top_overlap")


def test_required_bounds_pass_or_fail_and_a_null_fails(validate, lines):
    job = {"models": {"gblup": {}, "mean": {"method": "ols"}}, "scheme": {"folds": 3}, "bootstrap": 100}
    met = [{"metric": "predictive_ability", "min": 0.1, "model": "gblup"}, {"metric": "mse", "max": 99, "on": "upper"}]
    assert validate(lines, **job).passed is None
    assert validate(lines, **job, require=met).passed is True
    failed = validate(lines, **job, require=[*met, {"metric": "genetic_beta", "min": -99}])
    assert failed.passed is False
    assert failed["checks"]["passed"].to_list() == [True, True, True, True, False]
    assert failed["checks"]["value"][1] == failed.metric("mse", "upper", model="gblup")


def test_only_what_the_splits_share_is_cached_and_progress_never_falls(validate, plots):
    class Cache(dict):
        put = dict.__setitem__

    def cached(folds):
        cache, fractions = Cache(), []
        workspace = Workspace(lambda fraction, _: fractions.append(fraction), cache)
        validate(
            plots,
            models={"one": BLIND, "other": BLIND | {"individual_effect": False}},
            scheme={"folds": folds},
            workspace=workspace,
        )
        assert len(fractions) > 2 * folds and (np.diff(fractions) >= 0).all()
        return set(cache)

    assert cached(3) == cached(6) != set()


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"scheme": {"folds": 61}}, "needs 61 individuals"),
        ({"scheme": {"method": "random_splits", "test_size": 60}}, "needs 61 individuals"),
        ({"scheme": {"method": "random_splits", "test_size": 2.5}}, "whole number"),
        ({"scheme": {"method": "random_splits", "test_size": 59}}, "fits no training set"),
        ({"scheme": {"method": "truncation", "train_size": 60}}, "needs 61 individuals"),
        ({"scheme": {"method": "truncation", "train_size": 9, "trait": "b"}}, "not in `traits`"),
        ({"scheme": {"method": "group", "column": "famly"}}, "Did you mean 'family'"),
        ({"scheme": {"method": "group", "column": "environment"}}, "one value 'E1'"),
        ({"scheme": {"method": "group", "column": "a"}}, "is a trait"),
        ({"scheme": {"method": "forward", "column": "family"}}, "List them in the scheme's `order`"),
        ({"scheme": {"method": "forward", "column": "year", "order": [2020, "2021", 2023]}}, "lacks '2022'"),
        ({"scheme": {"method": "holdout", "test_ids": ["L01", "L1"]}}, "not in the data: 'L1'"),
        ({"scheme": {"unit": "cell"}}, "each individual has only one"),
        ({"scheme": {"environment": "year"}}, "unless `unit` is `cell`"),
        ({"require": [{"metric": "mse"}]}, "`min`, `max` or both"),
        ({"require": [{"metric": "mse", "max": 1, "model": "blup"}]}, "`models` has only 'gblup'"),
        ({"require": [{"metric": "mse", "max": 1, "on": "upper"}]}, "needs an interval"),
    ],
)
def test_refusals_name_the_cause(validate, lines, fields, words):
    assert words in validate(lines, **fields, refused=True)


def test_a_listed_animal_that_only_the_pedigree_has_is_noted_and_stops_nothing(validate, herd):
    unrecorded, *tested = herd.records["id"][-6:]
    job = validate(
        herd.records.filter(pl.col("id") != unrecorded),
        data={"pedigree": herd.pedigree},
        models={"m": {"relationship": "pedigree", "factors": ["group"]}},
        scheme={"method": "holdout", "test_ids": [unrecorded, *tested]},
    )
    assert job["predictions"]["id"].to_list() == tested
    assert unrecorded in job.warnings["untested_ids"]
