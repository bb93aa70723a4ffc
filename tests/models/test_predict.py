import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from kinfold.core.prediction import candidates
from tests.harness.bench import Bench
from tests.harness.textbook import Panel, dense_model, routed, trial


def lettered(panel, swapped=(), foreign=()):
    """The panel with alleles, as a map gives them. `swapped` markers count G instead of A."""
    table = panel.table().with_columns((2 - pl.col(name)).alias(name) for name in swapped)
    effect = pl.when(pl.col("marker").is_in(swapped)).then(pl.lit("G")).otherwise(pl.lit("A"))
    other = pl.when(pl.col("marker").is_in(swapped)).then(pl.lit("A")).otherwise(pl.lit("G"))
    other = pl.when(pl.col("marker").is_in(foreign)).then(pl.lit("T")).otherwise(other)
    return table, panel.map().with_columns(effect_allele=effect, other_allele=other)


@pytest.fixture
def trained(bench):
    rng = np.random.default_rng(1)
    panel = Panel.of(rng, 80, 120)
    records = trial(panel, rng, np.arange(70)).with_columns(
        height=50 + 9 * panel.genetic_values(rng)[:70] + rng.normal(size=70) * 5
    )
    data = {"genotypes": bench.upload("genotypes", *lettered(panel)), "phenotypes": bench.upload("phenotypes", records)}
    return panel, bench.run("fit", data, traits=["y", "height"], direction={"height": "lower"})


def predict(bench, fit, *files, **fields):
    return bench.run("predict", {"genotypes": bench.upload("genotypes", *files, ploidy=2)}, fit=fit.id, **fields)


def test_swapped_alleles_are_flipped(bench, trained):
    panel, fit = trained
    done = predict(bench, fit, *lettered(panel, swapped=panel.names[::4]))
    assert done["summary"]["markers_flipped"].to_list() == [30, 30]
    assert_allclose(done["predictions"]["genetic_value"], fit["predictions"]["genetic_value"], atol=1e-9)


def test_contradicting_markers_are_named_and_lower_the_reliability(bench, trained):
    panel, fit = trained
    done = predict(bench, fit, *lettered(panel, foreign=panel.names[:30]), markers={"imputation": "mean"})
    assert done["excluded"]["name"].to_list() == panel.names[:30]
    assert done.warnings["unmatched_markers"].startswith("30 of the model's 120")
    effects = fit["marker_effects"].filter(trait="y")["effect"].to_numpy()
    assert_allclose(done["predictions"].filter(trait="y")["genetic_value"], panel.W[:, 30:] @ effects[30:], atol=1e-9)
    assert (done["predictions"]["pev"].to_numpy() / fit["predictions"]["pev"].to_numpy()).mean() > 1.1


def test_a_fixed_marker_that_the_batch_lacks_adds_its_variance_to_the_error(bench):
    panel, _, _, data = routed(bench, "marker space")
    fit = bench.run("fit", data, traits=["y"], model={"method": "ols", "fixed_markers": panel.names[:3]})
    effects = fit["marker_effects"]["effect"]
    assert_allclose(effects, fit["coefficients"]["estimate"][1:])
    unknown = predict(bench, fit, panel.table().drop(panel.names[0]), markers={"imputation": "mean"})
    average = predict(bench, fit, panel.table().with_columns(m0000=panel.filled[:, 0].mean()))
    added = unknown["predictions"]["pev"] - average["predictions"]["pev"]
    assert_allclose(added, effects[0] ** 2 * panel.W[:, 0].var(), rtol=1e-4)


def test_the_warnings_of_a_fit_come_with_its_predictions(bench):
    _, records, _, data = routed(bench, "cholesky")
    within_families = pl.col("age") - pl.col("age").mean().over(pl.col("id").str.slice(1).cast(int) // 5)
    phenotypes = bench.upload("phenotypes", records.with_columns(y=within_families))
    fit = bench.run("fit", data | {"phenotypes": phenotypes}, traits=["y"])
    done = bench.run("predict", {"genotypes": data["genotypes"]}, fit=fit.id)
    assert "'genetic'" in done.warnings["boundary_estimate"]


def test_those_in_only_one_of_the_pedigree_and_the_genotypes_are_listed(bench):
    panel, records, _, data = routed(bench, "marker space")
    absent = min(set(panel.ids) - set(records["id"]))
    pedigree = pl.DataFrame({"id": panel.ids, "sire": [f"s{i // 5}" for i in range(60)], "dam": "0"})
    data["pedigree"] = bench.upload("pedigree", pedigree.filter(pl.col("id") != absent))
    fit = bench.run("fit", data, traits=["y"], model={"relationship": "pedigree", "fixed_markers": ["m0000"]})
    for done in (fit, bench.run("predict", data, fit=fit.id)):
        reasons = dict(done["excluded"].filter(kind="individual").select("name", "reason").iter_rows())
        assert len(reasons) == 13 and "not in the pedigree" in reasons[absent] and "not genotyped" in reasons["s0"]


def test_a_batch_without_alleles_is_said_to_be_unchecked(bench, trained):
    panel, fit = trained
    assert "alleles_unchecked" in predict(bench, fit, panel.table()).warnings
    assert "alleles_unchecked" not in predict(bench, fit, *lettered(panel)).warnings


def test_a_batch_of_another_panel_or_ploidy_is_refused(bench, trained):
    panel, fit = trained
    few = bench.upload("genotypes", panel.table().select("id", *panel.names[:9]))
    assert bench.refusal("predict", {"genotypes": few}, fit=fit.id).startswith("too_few_shared_markers")
    tetraploid = bench.upload("genotypes", panel.table(), ploidy=4)
    assert bench.refusal("predict", {"genotypes": tetraploid}, fit=fit.id).startswith("different_ploidy")


def test_a_sample_without_calls_gets_no_interval(bench, trained):
    panel, fit = trained
    dosages = panel.dosages.copy()
    dosages[0] = np.nan
    done = predict(bench, fit, Panel(dosages).table())
    assert done["predictions"].select("pev", "reliability", "lower").row(0) == (None, None, None)


def test_a_large_batch_is_scored_in_parts_with_the_same_result(bench, trained, monkeypatch):
    panel, fit = trained
    monkeypatch.setattr(candidates, "CELLS_AT_ONCE", 1)
    done = predict(bench, fit, Panel(np.tile(panel.dosages, (8, 1))).table())
    expected = fit["predictions"].filter(trait="y")["pev"].to_numpy()
    assert_allclose(done["predictions"].filter(trait="y")["pev"], np.tile(expected, 8), atol=1e-9)


@pytest.mark.parametrize("weight", [1, -1])
def test_the_index_favours_low_values_of_a_trait_whose_direction_is_lower(bench, trained, weight):
    panel, fit = trained
    values = {t: fit["predictions"].filter(trait=t)["genetic_value"].to_numpy() for t in ("y", "height")}
    K, genetic = panel.K()[:70, :70], fit["variance_components"].filter(component="genetic")["estimate"].to_numpy()
    sd, weights = np.sqrt((np.diag(K).mean() - K.mean()) * genetic), {"y": 2, "height": weight}
    done = predict(bench, fit, panel.table(), index={"weights": weights})
    assert_allclose(done.column("index", "index"), 2 * values["y"] / sd[0] - values["height"] / sd[1], atol=1e-6)
    assert done["index"]["index"].is_sorted(descending=True) and done["index"]["rank"].to_list() == list(range(1, 81))
    raw = predict(bench, fit, panel.table(), index={"weights": weights, "scale": "raw"})
    assert_allclose(raw.column("index", "index"), 2 * values["y"] - values["height"], atol=1e-9)
    assert done["predictions"].filter(trait="height", rank=1)["genetic_value"].item() == pytest.approx(
        values["height"].min()
    )


def test_a_new_records_interval_takes_the_joint_error_and_every_unseen_level(bench):
    panel, records, model, data = routed(bench, "spectrum and classes")
    given = {"variances": {"genetic": 0.8, "block": 1.1, "residual": 1.5}}
    fit = bench.run("fit", data, traits=["y"], model=model | given)
    planned = pl.DataFrame({"id": ["L0003", "L0004", "nobody"], "site": ["S2", "S9", "S2"], "age": 0.5, "block": 99})
    done = bench.run("predict", data | {"phenotypes": bench.upload("phenotypes", planned)}, fit=fit.id, level=0.9)
    (dense, Z), variances, K = dense_model(panel, records, model), fit.variances, panel.K()
    x, c = np.array([1, 0, 1, 0.5]), variances["genetic"] * Z @ K[:, 3]
    solved = np.linalg.solve(dense.V(variances), c)
    gap = x - dense.X.T @ solved
    error = variances["genetic"] * K[3, 3] - c @ solved + gap @ dense.covariance(variances) @ gap
    row = done["predictions"].filter(record=1).row(0, named=True)
    assert row["predicted"] == pytest.approx(x @ dense.beta(variances) + c @ dense.P(variances) @ dense.y)
    margin = 1.6448536 * np.sqrt(error + variances["block"] + variances["residual"])
    assert row["predicted_upper"] - row["predicted"] == pytest.approx(margin)
    at_new_site = done["predictions"].filter(record=2).row(0, named=True)
    assert at_new_site["predicted"] is None and at_new_site["genetic_value"] is not None
    assert sorted(done["excluded"].filter(kind="record")["name"]) == ["2", "3"]
    assert done["summary"].select("records", "excluded_records").row(0) == (1, 2)


def test_genotypes_alone_predict_no_record_when_the_model_has_other_fixed_terms(bench):
    _, _, model, data = routed(bench, "everything")
    fit = bench.run("fit", data, traits=["y"], model=model)
    done = bench.run("predict", {"genotypes": data["genotypes"]}, fit=fit.id)
    assert done["predictions"]["predicted"].null_count() == 60
    assert_allclose(done["environment_predictions"]["genetic_value"], fit["environment_predictions"]["genetic_value"])


def test_the_stored_model_is_plain_arrays_and_json(bench, trained):
    files = [path for path in (bench.root / trained[1].id / "model").rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".npy"}
    assert all(np.load(path, allow_pickle=False).size for path in files if path.suffix == ".npy")


def test_a_folder_may_have_brackets_in_its_name(tmp_path):
    (root := tmp_path / "trials [2026]").mkdir()
    bench = Bench(root)
    panel = Panel.of(np.random.default_rng(0), 40, 60)
    records = panel.table().select("id", y=np.random.default_rng(1).normal(size=40))
    data = {"genotypes": bench.upload("genotypes", panel.table()), "phenotypes": bench.upload("phenotypes", records)}
    fit = bench.run("fit", data, traits=["y"])
    again = bench.run("fit", data, traits=["y"], model={"variances": {"from": fit.id}})
    scored = bench.run("predict", {"genotypes": data["genotypes"]}, fit=again.id)
    assert_allclose(*(job.column("predictions", "genetic_value") for job in (scored, fit)), atol=1e-9)


@pytest.mark.parametrize("markers", [20, 150], ids=["through the markers", "through K"])
def test_a_fit_scores_alike_in_parts(bench, monkeypatch, markers):
    panel = Panel.of(np.random.default_rng(0), 90, markers)
    y = panel.genetic_values(np.random.default_rng(1)) + np.random.default_rng(2).normal(size=90)
    records = panel.table().select("id", y=y)[:80]
    data = {"genotypes": bench.upload("genotypes", panel.table()), "phenotypes": bench.upload("phenotypes", records)}
    whole = bench.run("fit", data, traits=["y"])
    for module in ("predictor", "fit_tables"):
        monkeypatch.setattr(f"kinfold.core.prediction.{module}.CANDIDATES_AT_ONCE", 17)
    parts = bench.run("fit", data, traits=["y"])
    for column in ("genetic_value", "pev", "lower"):
        assert_allclose(parts.column("predictions", column), whole.column("predictions", column), atol=1e-10)
