"""Intervals cover and tests hold their level. `python -m benchmarks.coverage` measures the same on many more traits."""

import numpy as np
import polars as pl
import pytest

from benchmarks.coverage import Population, revisions, trial

SLOPES = ("alpha", "beta", "genetic_beta")


@pytest.fixture(scope="module")
def population():
    return Population.simulated(recorded=120, families=10, markers=200)


@pytest.fixture(scope="module")
def on_tables(lab):
    def run(genotypes, phenotypes, fields):
        data = {"genotypes": lab.upload("genotypes", genotypes), "phenotypes": lab.upload("phenotypes", phenotypes)}
        return lab.run("validate", data=data, **fields).tables

    return run


@pytest.fixture(scope="module")
def trials(on_tables, population):
    return {h: trial(on_tables, population, h, 70, 0, scheme={"folds": 6}, bootstrap=100) for h in (0, 0.1)}


@pytest.fixture(scope="module")
def validate_traits(lab, population):
    """Validates GBLUP of so many simulated traits, and gives the `metrics`."""
    n = population.recorded
    ids = pl.DataFrame({"id": [f"L{i}" for i in range(n)]})
    genotypes = lab.upload("genotypes", ids.hstack(pl.DataFrame(population.dosages[:n].astype(int))))

    def run(heritability, traits, scheme):
        records = pl.DataFrame(population.traits(heritability, traits, seed=0)[1])
        data = {"genotypes": genotypes, "phenotypes": lab.upload("phenotypes", ids.hstack(records))}
        return lab.run("validate", data=data, traits=records.columns, scheme=scheme, bootstrap=100, seed=1)["metrics"]

    return run


@pytest.mark.parametrize("interval", ["ability_covered", "within_covered", "difference_covered"])
def test_intervals_cover_the_ability_on_new_individuals(trials, interval):
    """140 traits give a standard error of 0.018 on a rate of 0.95."""
    assert pl.concat(trials.values())[interval].mean() >= 0.9


@pytest.mark.parametrize("metric", SLOPES)
def test_a_right_model_of_a_weak_trait_is_seldom_rejected(trials, metric):
    assert trials[0.1][f"{metric}_rejected"].mean() <= 0.08


def test_nor_under_leave_one_out_which_tests_only_predictions_that_vary_enough(validate_traits):
    scheme = {"method": "leave_one_out"}
    weak = validate_traits(0.1, 25, scheme)
    for metric in SLOPES:
        assert (weak.filter(metric=metric)["p_value"] < 0.05).sum() <= 0.08 * 25
    assert weak.filter(metric="skill")["lower"].is_not_null().mean() > 0.5
    assert validate_traits(0.8, 2, scheme).filter(pl.col("metric").is_in(SLOPES))["p_value"].null_count() == 0


@pytest.mark.parametrize("keep", ["highest", "lowest"])
def test_training_on_selected_wheat_lines_is_rejected(lab, shared, keep):
    data = {
        "genotypes": lab.read("genotypes", [shared / "data/wheat/markers.csv"], ploidy=1),
        "phenotypes": lab.read("phenotypes", [shared / "data/wheat/yield.csv"]),
    }
    scheme = {"method": "truncation", "train_size": 499, "keep": keep}
    job = lab.run("validate", data=data, traits=["env1"], scheme=scheme, bootstrap=200, seed=1)
    assert max(job.metric(metric, "p_value") for metric in SLOPES) < 0.001


def test_constant_folds_get_the_interval_of_a_random_guess(validate, lines):
    job = validate(lines, models={"mean": {"heritability": 0}}, scheme={"folds": 3}, bootstrap=100)
    interval = [job.metric("predictive_ability", end) for end in ("lower", "estimate", "upper")]
    assert interval == pytest.approx(np.array([-1.96, 0, 1.96]) / np.sqrt(60), abs=1e-3)
    assert job.metric("skill", "lower") is None and job.metric("beta", "p_value") is None


def test_the_variance_is_doubled_only_where_records_both_train_and_test(lab, validate, lines):
    def inflation(scheme):
        job = lab.run("bootstrap", source={"job": validate(lines, scheme=scheme).id}, samples=200, seed=1)
        return [job.metric(name, "se") ** 2 / job["samples"][name].var() for name in ("predictive_ability", "mse")]

    assert inflation({"folds": 2}) == pytest.approx([2, 1])
    assert inflation({"method": "holdout", "test_ids": lines["id"][::3].to_list()}) == pytest.approx([1, 1])


def test_uploaded_predictions_with_their_folds_are_judged_as_a_validation_is(lab, validate, lines):
    source = validate(lines, scheme={"folds": 3}, bootstrap=100)
    dataset = lab.upload("phenotypes", source["predictions"].select("id", "observed", "predicted", "fold"))
    columns = {"dataset": dataset, "observed": "observed", "predicted": "predicted"}
    job, blind = (lab.run("bootstrap", source=columns | more, samples=100, seed=1) for more in ({"fold": "fold"}, {}))
    for column in ("estimate", "lower", "upper", "p_value"):
        assert job.metric("beta", column) == pytest.approx(source.metric("beta", column))
    assert job.metric("correlation", "se") == pytest.approx(np.sqrt(2) * blind.metric("correlation", "se"))


def test_the_lr_intervals_cover_though_the_variances_are_estimated_anew(on_tables, population):
    """A share of 40 has a standard error of 0.035."""
    covered = revisions(on_tables, population, 0.5, 40, seed=0).row(0, named=True)
    assert min(covered.values()) >= 0.85
