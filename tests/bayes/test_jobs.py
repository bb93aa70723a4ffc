"""The Bayesian methods as the API has them."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from pydantic import ValidationError

from kinfold.worker.methods import ModelSpec
from tests.harness.textbook import Panel, trial


def uploaded(bench, panel, records):
    genotypes = bench.upload("genotypes", panel.table(), panel.map())
    return {"genotypes": genotypes, "phenotypes": bench.upload("phenotypes", records)}


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"relationship": "pedigree"}, "regresses on the markers themselves"),
        ({"gxe": "site"}, "one additive effect"),
        ({"effects": ["additive", "dominance"]}, "one additive effect"),
        ({"parents": ["a", "b"]}, "one additive effect"),
        ({"maternal": "dam"}, "one additive effect"),
        ({"likelihood": "ml"}, "variances are sampled"),
        ({"iterations": 500, "burn_in": 500}, "includes the `burn_in`"),
        ({"method": "bayes_a", "inclusion": 0.1}, "every marker an effect"),
        ({"method": "gblup", "chains": 3}, "it applies to `bayesian_ridge`, `bayes_a`"),
        ({"method": "iterated_bagging", "base": {"method": "bayes_c"}}, "`base` must be"),
    ],
)
def test_what_a_marker_model_cannot_take_is_refused(fields, reason):
    with pytest.raises(ValidationError, match=reason):
        ModelSpec.model_validate({"method": "bayes_c"} | fields)


def test_shards_of_chains_give_the_tables_of_one_step(bench):
    rng = np.random.default_rng(1)
    panel = Panel.of(rng, 60, 40)
    records = trial(panel, rng, np.arange(50).repeat(2)).with_columns(score=(pl.col("y") > 11).cast(int))
    model = {"method": "bayes_b", "factors": ["site"], "chains": 3, "iterations": 200}
    spec = {"data": uploaded(bench, panel, records), "traits": ["y", "score"], "model": model, "seed": 1}
    whole = bench.run("fit", **spec)
    assert whole["summary"]["trait_type"].to_list() == ["continuous", "ordinal"]
    bench.shard_operations = 1
    shared = bench.run("fit", **spec)
    assert (whole.shards, shared.shards) == (0, 6)
    for name, table in whole.tables.items():
        assert_frame_equal(shared[name], table, check_exact=True)


@pytest.mark.parametrize("method", [{}, {"method": "bayes_r", "iterations": 200}], ids=["gblup", "bayes_r"])
def test_only_the_order_of_the_categories_counts_and_no_files_order_or_allele(bench, method):
    rng = np.random.default_rng(3)
    panel = Panel.of(rng, 60, 40)
    records = trial(panel, rng, np.arange(50).repeat(3))
    records = records.with_columns(y=pl.col("y").round().clip(9, 13))
    model = method | {"factors": ["site"], "covariates": ["age"], "random": ["block"], "weights": "weight"}
    spec = {"traits": ["y"], "trait_types": {"y": "ordinal"}, "model": model, "seed": 1}
    before = bench.run("fit", uploaded(bench, panel, records), **spec)
    recoded = records.with_columns(y=pl.col("y") ** 3).sample(fraction=1, shuffle=True, seed=1)
    genotypes = bench.upload("genotypes", Panel(2 - panel.dosages).table()[::-1], panel.map())
    after = bench.run("fit", {"genotypes": genotypes, "phenotypes": bench.upload("phenotypes", recoded)}, **spec)
    for then, now in (("genetic_value", "genetic_value"), ("pev", "pev"), ("probability_10", "probability_1000")):
        assert_allclose(after.column("predictions", now), before.column("predictions", then), atol=1e-4)


def test_no_test_score_reaches_a_prediction_even_through_a_category_of_its_own(bench):
    rng = np.random.default_rng(4)
    panel = Panel.of(rng, 60, 40)
    y = np.digitize(panel.genetic_values(rng) + rng.normal(size=60), [-1, 1]) * 2
    models = {"gblup": {}, "bayes_c": {"method": "bayes_c", "iterations": 100}}
    scheme = {"method": "holdout", "test_ids": panel.ids[::6]}
    spec = {"traits": ["y"], "trait_types": {"y": "ordinal"}, "models": models, "scheme": scheme, "seed": 1}
    before, after = (
        bench.run("validate", uploaded(bench, panel, pl.DataFrame({"id": panel.ids, "y": own})), **spec)["predictions"]
        for own in (y, np.where(np.arange(60) % 6, y, np.arange(60) % 12 // 6 * 4 - 1))
    )
    assert (before["observed"] != after["observed"]).all() and before["predicted"].std() > 0.05
    for column in ("predicted", "genetic_value"):
        assert_allclose(after[column], before[column], atol=1e-9)


def test_a_slip_is_named_as_gblup_names_it(bench):
    rng = np.random.default_rng(2)
    panel = Panel.of(rng, 150, 60)
    y = panel.genetic_values(rng) + rng.normal(size=150)
    records = pl.DataFrame({"id": panel.ids, "clean": y, "y": y + 9 * (np.arange(150) == 17)})[::-1]
    spec = {"data": uploaded(bench, panel, records), "traits": ["clean", "y"], "seed": 1}
    ours, exact = (bench.run("fit", **spec, model={"method": name})["outliers"] for name in ("bayesian_ridge", "gblup"))
    assert ours.select("trait", "id").rows() == exact.select("trait", "id").rows() == [("y", "L0017")]
    assert_allclose(ours["observed"] - ours["expected"], exact["observed"] - exact["expected"], rtol=0.15)


def test_intervals_cover_new_candidates_and_their_records_as_often_as_they_say(bench):
    """Over 1,200 candidates in eight studies. Relatives err together, so the sd of a share is about 0.01."""
    covered, chances, in_top = [], [], []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        panel = Panel.of(rng, 300, 80, missing=0)
        g = panel.W @ (rng.normal(size=80) * (rng.random(80) < 0.2))
        records = pl.DataFrame({"id": panel.ids, "y": 5 + g + g.std() * rng.normal(size=300)})
        data = uploaded(bench, panel, records[::2])
        fit = bench.run("fit", data, traits=["y"], model={"method": "bayes_c"}, seed=1)
        planned = bench.upload("phenotypes", records[1::2].select("id", season=1))
        new = bench.run("predict", data | {"phenotypes": planned}, fit=fit.id)["predictions"]
        new = new.drop_nulls("record").sort("id")
        y = records["y"][1::2].to_numpy()
        ends = new.select("lower", "upper", "predicted_lower", "predicted_upper").to_numpy().T
        covered.append([(ends[0] < g[1::2]) & (g[1::2] < ends[1]), (ends[2] < y) & (y < ends[3])])
        chances.append(fit.column("predictions", "probability_top"))
        in_top.append(g > np.quantile(g, 0.9))
    assert_allclose(np.mean(covered, axis=(0, 2)), 0.95, atol=0.025)
    likely = np.array(chances) > 0.3
    assert np.array(in_top)[likely].mean() == pytest.approx(np.array(chances)[likely].mean(), abs=0.08)


def test_a_fixed_marker_is_always_in_the_model(bench):
    rng = np.random.default_rng(2)
    panel = Panel.of(rng, 80, 60)
    records = pl.DataFrame({"id": panel.ids, "y": 3 * panel.W[:, 5] + rng.normal(size=80)})
    model = {"method": "bayes_c", "iterations": 400, "fixed_markers": [panel.names[5]]}
    fit = bench.run("fit", uploaded(bench, panel, records), traits=["y"], model=model, seed=1)
    row = fit["marker_effects"].row(by_predicate=pl.col("marker") == panel.names[5], named=True)
    assert (row["effect"], row["inclusion_probability"], row["se"]) == (pytest.approx(3, abs=0.6), 1, None)
