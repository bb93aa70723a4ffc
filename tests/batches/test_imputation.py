"""A smaller panel, or a poor sample, is scored on the scale of the full panel, and its errors are owned up to."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from kinfold.core.base.workspace import Workspace
from kinfold.core.data.genotypes import Genotypes, as_floats
from kinfold.core.data.matching import least_overlap
from kinfold.core.data.stored import open_genotypes
from kinfold.core.imputation.completion import completed_markers
from kinfold.core.imputation.ridge import Regression, leave_one_out_errors
from kinfold.core.kernels import genomic
from kinfold.core.kernels.genomic import Features, marker_scales
from kinfold.core.prediction import candidates
from kinfold.worker.analysis import Input
from kinfold.worker.datasets.run import DATASET, DatasetSpec
from tests.batches.breeding import CANDIDATES, TRAINING, combine, predict
from tests.harness.bench import MemoryCache

SMALL = slice(None, None, 5)


def values(done, column="genetic_value"):
    """Of the candidates."""
    return done.column("predictions", column)[-100:]


def assert_on_the_same_scale(small, full):
    assert np.corrcoef(small, full)[0, 1] > 0.93
    assert np.polyfit(small, full, 1)[0] == pytest.approx(1, abs=0.12)


def completed(dosages, batch, imputation="auto", markers=None):
    genotypes = Genotypes.of([f"L{i}" for i in range(len(dosages))], dosages, markers=markers)
    return completed_markers(genotypes, np.asarray(batch), imputation, 0, 0.5, Workspace())[0]


def test_the_regression_is_the_dense_formula_on_the_calls_that_each_has():
    rng = np.random.default_rng(0)
    W, x = rng.normal(size=(30, 3)) @ rng.normal(size=(3, 9)) + rng.normal(size=(30, 9)), rng.normal(size=6)
    x[[1, 4]] = np.nan
    observed, lacking = [0, 2, 3, 5], [1, 4, 6, 7, 8]
    G = W.T @ W
    inverse = np.linalg.inv(G[np.ix_(observed, observed)] + 2 * np.eye(4))
    cross, seen = G[np.ix_(lacking, observed)], x[observed]
    variances = (np.diag(G)[lacking] - np.diag(cross @ inverse @ cross.T)) / 29 * (1 + seen @ inverse @ seen)
    estimate = Regression(G[:6, :6], G[6:, :6], np.diag(G)[6:], 30, 2).estimate(x[:, None], np.array([False]))
    assert_allclose(estimate.dosages[lacking, 0], cross @ inverse @ seen)
    assert_allclose(estimate.variances[lacking, 0], variances)

    G += np.outer(*[np.append(np.nan_to_num(x), np.zeros(3))] * 2)
    as_donor = Regression(G[:6, :6], G[6:, :6], np.diag(G)[6:], 31, 2).estimate(x[:, None], np.array([True]))
    assert_allclose(as_donor.dosages[lacking], estimate.dosages[lacking])


def test_the_ridge_is_judged_by_leaving_each_donor_out():
    W = np.random.default_rng(0).normal(size=(7, 20))
    W -= W.mean(axis=1, keepdims=True)
    X, Y, total = np.column_stack([np.ones(20), W[:4].T]), W[4:].T, 0
    for i in range(20):
        others = np.arange(20) != i
        slopes = np.linalg.solve(X[others].T @ X[others] + np.diag([0, 3, 3, 3, 3]), X[others].T @ Y[others])
        total += np.sum((Y[i] - X[i] @ slopes) ** 2)
    assert_allclose(leave_one_out_errors(W[:4], W[4:], np.array([3.0])), total)


@pytest.mark.parametrize("model", [{}, {"principal_components": 2}, {"method": "ols", "fixed_markers": "listed"}])
def test_a_smaller_panel_keeps_the_scale_and_loses_some_certainty(bench, program, model):
    if "fixed_markers" in model:
        varies = program.panel.dosages.std(axis=0) > 0.3
        model = model | {"fixed_markers": np.array(program.panel.names)[varies][::20].tolist()}
    panel = slice(None, None, 2) if "fixed_markers" in model else SMALL
    fit, batch = program.fit(bench, model=model), program.upload(bench, CANDIDATES, panel)
    full, small = predict(bench, fit, program.upload(bench, CANDIDATES)), predict(bench, fit, batch)
    assert_on_the_same_scale(values(small), values(full))
    at_the_mean = predict(bench, fit, batch, markers={"imputation": "mean"})
    assert values(full, "pev").mean() < values(small, "pev").mean() < values(at_the_mean, "pev").mean()
    assert "100 of the 100" in small.warnings["imputed_genotypes"] and "imputed_genotypes" not in at_the_mean.warnings


def test_the_intervals_of_imputed_candidates_cover_in_predict_and_in_a_fit(bench, program):
    rng, panel, traits = np.random.default_rng(1), program.panel, [f"t{k}" for k in range(30)]
    W = panel.dosages - panel.dosages[TRAINING].mean(axis=0)
    truth = W @ rng.normal(size=(300, 30)) / np.sqrt(W.var(axis=0).sum())
    y = pl.from_numpy(truth + 0.3 * rng.normal(size=truth.shape), traits, orient="row").with_columns(
        id=pl.Series(panel.ids)
    )
    first, second = program.upload(bench, TRAINING), program.upload(bench, CANDIDATES, slice(None, None, 15))
    data = {"genotypes": first, "phenotypes": bench.upload("phenotypes", y.select("id", *traits)[TRAINING])}
    later = predict(bench, bench.run("fit", data, traits=traits), second)
    together = bench.run("fit", data | {"genotypes": combine(bench, first, second).id}, traits=traits)
    for done in (later, together):
        scored = done["predictions"].filter(pl.col("id") >= "L0200")
        errors = (scored["genetic_value"].to_numpy() - truth[CANDIDATES].T.ravel()) ** 2
        assert errors.mean() / scored["pev"].mean() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("panel", [SMALL, np.flatnonzero(np.arange(300) % 4)], ids=["a fifth", "three quarters"])
def test_a_job_on_combined_batches_imputes_even_if_most_have_the_small_panel(bench, program, panel):
    full = program.fit(bench, program.upload(bench, slice(None)))
    earlier = combine(bench, program.upload(bench, slice(120)), program.upload(bench, slice(120, 200), panel))
    genotypes = combine(bench, earlier.id, program.upload(bench, CANDIDATES, panel))
    assert genotypes["individuals"]["batch"].to_list() == [1] * 120 + [2] * 80 + [3] * 100
    fit = program.fit(bench, genotypes.id)
    assert_on_the_same_scale(values(fit), values(full))
    assert fit["summary"]["markers"].item() == pytest.approx(full["summary"]["markers"].item(), abs=3)
    assert values(fit, "reliability").mean() < values(full, "reliability").mean()
    again = predict(bench, fit, genotypes.id)
    for column in ("genetic_value", "pev"):
        assert_allclose(again["predictions"][column], fit["predictions"][column], atol=1e-7)


def test_a_scan_tests_markers_that_only_those_without_records_have(bench, program):
    genotypes = combine(bench, program.upload(bench, CANDIDATES), program.upload(bench, TRAINING, SMALL)).id
    locus = next(j for j in range(101, 300, 5) if program.panel.dosages[:, j].std() > 0.6)
    y = program.panel.dosages[:, locus] + 0.3 * np.random.default_rng(0).normal(size=300)
    phenotypes = bench.upload("phenotypes", program.records.with_columns(y=y)[TRAINING])
    done = bench.run("gwas", {"genotypes": genotypes, "phenotypes": phenotypes}, traits=["y"], model={"method": "ols"})
    found = done["associations"].filter(marker=program.panel.names[locus]).row(0, named=True)
    assert found["significant"] and found["called"] == 0 and found["effect"] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("poor", [20, 100])
def test_poorly_called_candidates_are_imputed_and_the_others_left_alone(bench, program, poor):
    dosages, fit = program.panel.dosages.copy(), program.fit(bench)
    dosages[-poor:][np.random.default_rng(0).random((poor, 300)) < 0.7] = np.nan
    full = values(predict(bench, fit, program.upload(bench, CANDIDATES)))
    done = predict(bench, fit, program.upload(bench, CANDIDATES, dosages=dosages))
    assert_on_the_same_scale(values(done)[-poor:], full[-poor:])
    assert_allclose(values(done)[:-poor], full[:-poor])
    alone = predict(bench, fit, program.upload(bench, slice(299, None), dosages=dosages))
    assert values(alone) == pytest.approx(full[-1], abs=0.5 * full.std()) and "imputed_genotypes" in alone.warnings


def test_scattered_missing_calls_are_imputed_only_on_request(program):
    truth = program.panel.dosages[:, program.panel.dosages.std(axis=0) > 0.3]
    missing = np.random.default_rng(0).random(truth.shape) < 0.1
    errors = {}
    for imputation in ("auto", "all"):
        markers = completed(np.where(missing, np.nan, truth), np.ones(300), imputation)
        dosages = markers.centred(np.arange(300)).T + markers.means
        assert_allclose(dosages[~missing], truth[~missing], atol=1e-12)
        assert_allclose([markers.means, markers.table["variance"]], [dosages.mean(axis=0), dosages.var(axis=0)])
        errors[imputation] = np.mean((dosages - truth)[missing] ** 2)
    assert errors["auto"] == pytest.approx(truth.var(axis=0).mean(), rel=0.1) and errors["all"] < errors["auto"] / 4


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(40))
def test_any_pattern_of_gaps_gives_possible_dosages(seed):
    rng = np.random.default_rng(seed)
    n, p, ploidy = rng.choice([3, 12, 60]), rng.choice([2, 30, 900]), int(rng.choice([1, 2, 4]))
    dosages = rng.binomial(ploidy, rng.uniform(0.2, 0.8, p), (n, p)) * rng.choice([1, 0.97])
    batch = np.sort(rng.integers(3, size=n))
    dosages[np.ix_(batch == 1, np.arange(p) > p * rng.random())] = np.nan
    dosages[np.ix_(batch == 2, rng.random(p) < 0.9)] = np.nan
    dosages[rng.random((n, p)) < rng.choice([0, 0.05, 0.8, 1], (n, 1), p=[0.4, 0.4, 0.15, 0.05])] = np.nan
    dosages[:2, 0] = 0, ploidy
    located = pl.DataFrame({"marker": np.arange(p).astype(str), "position": np.arange(p)})
    genotypes = Genotypes.of(np.arange(n).astype(str), dosages, ploidy=ploidy, markers=located)
    markers = completed_markers(genotypes, batch, rng.choice(["auto", "all"]), 0, 1, Workspace())[0]
    read, given = markers.centred(np.arange(n)).T + markers.means, dosages[:, markers.used]
    assert_allclose(read[~np.isnan(given)], given[~np.isnan(given)], atol=1e-6)
    assert read.min() > -1e-6 and read.max() < ploidy + 1e-6
    assert all((patch.variances >= 0).all() for patch in markers.patches)


def test_imputation_follows_neither_the_order_of_a_file_nor_the_counted_allele(program):
    rng, dosages, batch = np.random.default_rng(0), program.panel.dosages.copy(), np.repeat([1, 2], [200, 100])
    dosages[200:, np.arange(300) % 4 > 0], dosages[7, rng.random(300) < 0.6] = np.nan, np.nan
    rows, columns, sign = rng.permutation(300), rng.permutation(300), rng.choice([-1, 1], 300)
    plain = completed(dosages, batch, markers=program.panel.map())
    other = completed((1 + sign * (dosages - 1))[rows][:, columns], batch[rows], markers=program.panel.map()[columns])
    W, shuffled = plain.centred(rows), other.centred(np.arange(300))
    assert_allclose(shuffled.T @ shuffled, W.T @ W, atol=1e-4)


def test_a_counted_relationship_matrix_has_the_imputed_dosages(program, monkeypatch):
    dosages = program.panel.dosages.copy()
    dosages[[3, 250], 100:] = np.nan
    markers = completed(dosages, np.ones(300))
    features = Features(markers, marker_scales(markers, "centered"), np.arange(2, 280))
    F = features.transposed(slice(None)).T
    monkeypatch.setattr(genomic, "COUNTED_ABOVE", 0)
    assert_allclose(features.among(Workspace()), F @ F.T, atol=1e-5)
    assert_allclose(features.cross_products(Workspace().progress), F.T @ F, atol=1e-5)


def test_neither_the_cache_nor_scoring_in_parts_changes_a_result(bench, program, monkeypatch):
    bench = replace(bench, workspace=Workspace(cache=MemoryCache()))
    genotypes = combine(bench, program.upload(bench, TRAINING), program.upload(bench, CANDIDATES, SMALL)).id
    program.fit(bench, genotypes, markers={"imputation": "mean"})
    fit, again = program.fit(bench, genotypes), program.fit(bench, genotypes)
    assert_allclose(values(again), values(fit))
    monkeypatch.setattr(candidates, "CELLS_AT_ONCE", 1)
    many = program.upload(bench, slice(None), SMALL, dosages=np.tile(program.panel.dosages[CANDIDATES], (6, 1))[:501])
    assert_allclose(predict(bench, fit, many)["predictions"]["genetic_value"], np.tile(values(fit), 6)[:501], atol=1e-6)


def test_the_least_overlap(bench, program):
    assert [least_overlap(markers) for markers in (3, 100, 10_000, 600_000)] == [2, 10, 500, 1000]
    few = program.upload(bench, CANDIDATES, slice(None, None, 25))
    assert "at least 14 are needed" in bench.refusal("predict", {"genotypes": few}, fit=program.fit(bench).id)


@pytest.mark.parametrize("fit", ["fit-gblup", "fit-marker-space", "fit-multi-trait", "fit-principal-components"])
def test_a_fit_of_the_first_format_imputes(bench, fit):
    folder = Path(__file__).parents[1] / "stored/format-1-fits"
    shutil.copytree(folder, bench.root, dirs_exist_ok=True)
    resources = json.loads((folder / "resources.json").read_text())
    bench.inputs |= {name: Input(name, **resource) for name, resource in resources.items()}
    new = open_genotypes(folder / f"new-{resources[fit]['spec']['data']['genotypes']}")
    table = pl.from_numpy(as_floats(new.calls[::2]).T, new.markers["marker"][::2].to_list(), orient="row")
    data = {"genotypes": bench.upload("genotypes", table.insert_column(0, pl.Series("id", new.ids)))}
    full = pl.read_csv(folder / fit / "predictions.csv").select("trait", "id", full="genetic_value")
    errors = {}
    for imputation in ("auto", "mean"):
        done = bench.run("predict", data, fit=fit, markers={"imputation": imputation})
        both = done["predictions"].join(full, on=["trait", "id"])
        errors[imputation] = ((both["genetic_value"] - both["full"]) ** 2).mean()
    assert errors["auto"] < errors["mean"]


def test_a_tenth_of_the_mice_panel_gives_the_full_panels_values(bench, shared):
    rng, mice = np.random.default_rng(0), shared / "data/mice"
    files = [mice / f"mice.{suffix}" for suffix in ("bed", "bim", "fam")]
    genotypes = bench._run(DATASET, DatasetSpec(kind="genotypes"), "genotypes", files).id
    read, order = open_genotypes(bench.root / genotypes), rng.permutation(1814)
    dosages = as_floats(read.calls).T.copy()
    W = dosages - dosages.mean(axis=0)
    grams = pl.col("Obesity.EndNormalBW").cast(float)
    records = pl.read_csv(mice / "phenotypes.csv", infer_schema=False)
    weight = records.with_columns(y=grams - grams.mean().over("GENDER"))
    assert weight["SUBJECT.NAME"].to_list() == read.ids
    K = W[order[:1400]] @ W[order[:1400]].T
    effects = W[order[:1400]].T @ np.linalg.solve(K + 2 * K.diagonal().mean() * np.eye(1400), weight["y"][order[:1400]])
    dosages[np.ix_(order[1400:], rng.random(10_346) > 0.1)] = np.nan
    markers = completed(dosages, np.isin(np.arange(1814), order[1400:]), markers=read.markers[:, :3])
    small, full = markers.centred(order[1400:]).T @ effects, W[order[1400:]] @ effects
    assert np.corrcoef(small, full)[0, 1] > 0.956 and np.polyfit(small, full, 1)[0] == pytest.approx(1, abs=0.1)
