"""Scoring in one call gives what `predict` gives, with every kind of fit that reads genotypes."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from kinfold.core.base.errors import InputError
from kinfold.core.base.workspace import Workspace
from kinfold.service.client import Client, KinfoldError
from kinfold.worker.analysis import Context
from kinfold.worker.jobs.score.run import score
from kinfold.worker.jobs.score.spec import ScoreRequest
from kinfold.worker.specs.data import Data
from tests.harness import work
from tests.harness.problems import problem
from tests.harness.textbook import Panel

PANEL = Panel.of(np.random.default_rng(3), 70, 120, missing=0.02)
CALLS = PANEL.table().fill_nan(None)
OLD, NEW = CALLS[:60], CALLS[60:]
IDS = CALLS["id"]
VALUES = [
    "genetic_value",
    "lower",
    "upper",
    "reliability",
    "total_value",
    "total_lower",
    "predicted",
    "predicted_upper",
]


def records():
    """The last five of the fit's individuals have none."""
    rng = np.random.default_rng(4)
    genetic = OLD.drop("id").fill_null(1).to_numpy()[:55] @ rng.normal(size=(120, 2)) / 5
    y, z = (genetic + rng.normal(size=(55, 2))).T
    return pl.DataFrame(
        {"id": IDS[:55], "y": y, "z": z, "ill": (y > np.median(y)) * 1, "site": ["a", "b"] * 27 + ["a"]}
    )


def pedigree(count):
    parents = [(IDS[k % 5], IDS[5 + k % 7]) if k >= 12 else (None, None) for k in range(count)]
    return pl.DataFrame(parents, {"sire": pl.String, "dam": pl.String}, orient="row").insert_column(0, IDS[:count])


def scored(bench, fit, samples, related=None, **fields):
    rows = [{"id": row.pop("id"), "calls": row} for row in samples.to_dicts()]
    (scratch := bench.root / f"scratch-{len(list(bench.root.iterdir()))}").mkdir()
    context = Context(bench.inputs, bench.root.joinpath, Workspace(), scratch, scratch)
    return score(ScoreRequest(samples=rows, **fields), fit.id, Data(**related or {}), context)


def fitted(bench, genotypes=(OLD,), more=None, **fields):
    data = {"genotypes": bench.upload("genotypes", *genotypes), "phenotypes": bench.upload("phenotypes", records())}
    return bench.run("fit", data | (more or {}), **{"traits": ["y"], "model": {"factors": []}, "seed": 1} | fields)


def frame(rows):
    return pl.DataFrame([row.model_dump() for row in rows], infer_schema_length=None)


def assert_as_predicted(answer, predicted, ids):
    ours, theirs = frame(answer.scores), predicted["predictions"].filter(pl.col("id").is_in(list(ids)))
    ours, theirs = (table.sort("trait", "id", "record") for table in (ours, theirs))
    assert ours["trait", "id"].equals(theirs["trait", "id"])
    assert_allclose(ours[VALUES].cast(pl.Float64), theirs[VALUES].cast(pl.Float64), rtol=1e-5, atol=1e-6)
    assert ours["genetic_value"].null_count() == ours["percentile"].null_count() == 0


FITS = {
    "gblup": {},
    "dominance": {"model": {"factors": [], "effects": ["additive", "dominance"]}},
    "fixed markers": {"model": {"factors": [], "method": "ols", "fixed_markers": {"top": 3}}},
    "sites": {"model": {"factors": ["site"], "gxe": "site"}},
    "two traits": {"traits": ["y", "z"], "model": {"factors": [], "method": "multitrait_gblup"}},
    "score": {"traits": ["ill"]},
    "bayesian": {"model": {"factors": [], "method": "bayes_c"}},
}


@pytest.mark.parametrize("fields", FITS.values(), ids=FITS)
def test_a_sample_scores_as_it_would_in_a_predicted_batch(bench, fields):
    fit = fitted(bench, **fields)
    predicted = bench.run("predict", {"genotypes": bench.upload("genotypes", NEW)}, fit=fit.id)
    for samples in (NEW[:1], NEW):
        assert_as_predicted(scored(bench, fit, samples), predicted, samples["id"])


def test_one_sample_is_related_to_the_imputed_dosages_of_the_training_set(bench):
    sparse = OLD.with_columns(pl.when(pl.int_range(60) >= 4).then(pl.nth(range(30, 121))))
    fit = fitted(bench, [sparse])
    predicted = bench.run("predict", {"genotypes": bench.upload("genotypes", NEW)}, fit=fit.id)
    assert any("imput" in code for code in fit.warnings)
    assert_as_predicted(scored(bench, fit, NEW[:1]), predicted, NEW["id"][:1])


def test_a_fit_on_a_pedigree_says_what_it_needs(bench):
    old, longer = (bench.upload("pedigree", pedigree(count)) for count in (60, 70))
    model = {"factors": [], "relationship": "pedigree"}
    data = {"pedigree": old, "phenotypes": bench.upload("phenotypes", records())}
    with pytest.raises(InputError, match="reads no genotypes"):
        scored(bench, bench.run("fit", data, traits=["y"], model=model), NEW)
    fit = fitted(bench, more=data, model=model | {"fixed_markers": {"top": 2}})
    with pytest.raises(InputError, match="the parameter `pedigree`"):
        scored(bench, fit, NEW)
    predicted = bench.run("predict", {"genotypes": bench.upload("genotypes", NEW), "pedigree": longer}, fit=fit.id)
    assert_as_predicted(answer := scored(bench, fit, NEW[:2], {"pedigree": longer}), predicted, NEW["id"][:2])
    assert "individual" not in [row.kind for row in answer.excluded]


def test_a_single_step_scores_with_and_without_the_samples_parents(bench):
    old, longer = (bench.upload("pedigree", pedigree(count)) for count in (60, 70))
    fit = fitted(bench, [OLD[10:]], {"pedigree": old}, model={"factors": [], "relationship": "single_step"})
    for related in ({}, {"pedigree": longer}):
        predicted = bench.run("predict", {"genotypes": bench.upload("genotypes", NEW)} | related, fit=fit.id)
        assert_as_predicted(scored(bench, fit, NEW[:2], related), predicted, NEW["id"][:2])


def test_hybrids_of_new_lines_are_named_by_planned_records(bench):
    pairs = pl.DataFrame(
        [(f"{a}x{b}", IDS[a], IDS[b]) for a in range(8) for b in range(8, 14)], ["id", "f", "m"], orient="row"
    )
    y = np.random.default_rng(0).normal(size=48) + np.repeat(np.arange(8), 6)
    more = {"phenotypes": bench.upload("phenotypes", pairs.with_columns(y=y))}
    fit = fitted(bench, more=more, model={"parents": ["f", "m"], "factors": []})
    planned = pl.DataFrame({"id": ["h1", "h2"], "f": NEW["id"][:2], "m": IDS[8:10]})
    data = {"genotypes": bench.upload("genotypes", NEW), "phenotypes": bench.upload("phenotypes", planned)}
    answer = scored(bench, fit, NEW[:2], planned=planned.to_dicts())
    assert_as_predicted(answer, bench.run("predict", data, fit=fit.id), planned["id"])
    with pytest.raises(InputError, match="List the hybrids in `planned`"):
        scored(bench, fit, NEW[:2])


def test_percentiles_are_among_the_individuals_with_records(bench):
    fit = fitted(bench, traits=["y", "z"], direction={"z": "lower"}, index={"weights": {"y": 1, "z": 1}})
    answer = scored(bench, fit, NEW)
    for row in answer.scores:
        training = fit["predictions"].filter(pl.col("id").is_in(IDS[:55].implode()), trait=row.trait)
        assert row.percentile == pytest.approx(100 * (training["genetic_value"] < row.genetic_value).mean())
    training = fit["index"].filter(pl.col("id").is_in(IDS[:55].implode()))["index"]
    assert_allclose(frame(answer.index)["percentile"], [100 * (training < row.index).mean() for row in answer.index])


def test_letters_are_read_by_the_fits_alleles_even_where_a_sample_shows_one(bench):
    def spelled(calls):
        return calls.with_columns(pl.exclude("id").cast(pl.Int8).replace_strict({0: "AA", 1: "AG", 2: "GG"}))

    fit = fitted(bench, [spelled(OLD)])
    predicted = bench.run("predict", {"genotypes": bench.upload("genotypes", NEW)}, fit=fit.id)
    for samples in (NEW[:1], NEW):
        assert_as_predicted(scored(bench, fit, spelled(samples)), predicted, samples["id"])
    with pytest.raises(InputError, match="name no alleles"):
        scored(bench, fitted(bench), spelled(NEW[:1]))


def test_the_checks_are_those_of_predict(bench):
    fit = fitted(bench)
    opposite = NEW.with_columns(-pl.exclude("id") + 2)
    faults = {
        "opposite_coding": opposite,
        "different_ploidy": NEW.with_columns(pl.exclude("id") // 2),
        "too_few_shared_markers": NEW.rename(lambda name: name if name == "id" else f"x{name}"),
        "bad_genotype": NEW.with_columns(pl.nth(3) + 3),
        "no_genotypes": NEW.with_columns(pl.when(False).then(pl.exclude("id"))),
        "duplicate_ids": pl.concat([NEW[:1]] * 2),
    }
    for code, samples in faults.items():
        with pytest.raises(InputError) as raised:
            scored(bench, fit, samples)
        assert raised.value.code == code
    assert scored(bench, fit, opposite, flip=True).scores == scored(bench, fit, NEW).scores
    partial = scored(bench, fit, NEW[:1, :61])
    assert "unmatched_markers" in [warning.code for warning in partial.warnings]
    assert partial.markers_matched <= 60 < partial.markers
    predicted = bench.run("predict", {"genotypes": bench.upload("genotypes", NEW[:1, :61])}, fit=fit.id)
    assert_as_predicted(partial, predicted, NEW["id"][:1])


def test_a_scale_is_doubted_only_where_the_calls_show_one(bench):
    fit = fitted(bench)
    reference_line = NEW[:1].with_columns(pl.exclude("id").fill_null(0) * 0)
    assert scored(bench, fit, reference_line).scores == scored(bench, fit, reference_line, trust_markers=True).scores
    halved = NEW[:1].with_columns(pl.exclude("id") // 2)
    with pytest.raises(InputError, match="from 0 to 2, and the new genotypes were read as 0 to 1"):
        scored(bench, fit, halved)
    assert scored(bench, fit, halved, trust_markers=True).scores[0].genetic_value is not None


def test_the_founders_of_one_call_are_not_those_of_the_next(bench):
    old = bench.upload("pedigree", pedigree(60))
    fit = fitted(bench, [OLD[10:]], {"pedigree": old}, model={"factors": [], "relationship": "single_step"})
    first, _, again = (scored(bench, fit, samples) for samples in (NEW[:1], NEW[1:], NEW[:1]))
    assert first == again and "founders_added" in [warning.code for warning in again.warnings]


def test_the_route_answers_at_once_and_stores_nothing(service, api, data, busy):
    fit = api.run(work.fit(data) | {"publish": {"alias": "scoring"}})
    calls = pl.read_csv(api.http.get(f"/v1/datasets/{data['genotypes']}/files/genotypes.csv").content)[:2]
    stored = set(service.data.glob("blobs/*/*"))
    with Client(api.url) as client:
        answer = client.score("@scoring", calls)
        assert set(service.data.glob("blobs/*/*")) - stored <= set(service.data.glob(f"blobs/*/{busy['id']}"))
        assert next(client.jobs()).id == fit["id"]
        with pytest.raises(KinfoldError, match="unused_data"):
            client.score(fit["id"], calls, pedigree=work.population(api, 40, 60, ["pedigree"])["pedigree"])
    theirs = api.table(fit, "predictions").filter(pl.col("id").is_in(calls["id"].implode()))
    assert answer["fit"] == fit["id"]
    assert_allclose([row["genetic_value"] for row in answer["scores"]], theirs["genetic_value"], rtol=1e-5)

    body = {"samples": [{"id": "a", "calls": {"m": [1]}}]}
    errors = problem(api.http.post("/v1/jobs/@scoring/score", json=body), 422, "invalid_request")["errors"]
    assert errors[0]["field"] == "samples.0.calls.m"
    problem(api.http.post(f"/v1/jobs/{busy['id']}/score", json=body), 422, "wrong_kind")


def test_whole_numbers_in_planned_records_name_the_fits_levels(bench):
    years = bench.upload("phenotypes", records().with_columns(year=2023 + pl.int_range(55) % 2))
    fit = fitted(bench, more={"phenotypes": years}, model={"factors": ["year"]})
    answers = (scored(bench, fit, NEW[:1], planned=[{"id": NEW["id"][0], "year": year}]) for year in (2024, "2024"))
    number, text = (answer.scores[0].predicted for answer in answers)
    assert number is not None and number == text
