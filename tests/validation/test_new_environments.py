"""Seasons that no training set has seen."""

import numpy as np
import polars as pl
import pytest

FORWARD = {"method": "forward", "column": "environment", "order": ["E1", "E2", "E3"]}
FIXED = {"factors": ["environment"]}


@pytest.mark.parametrize(
    ("model", "term"),
    [(FIXED | {"gxe": "environment"}, "gxe"), ({"factors": [], "random": ["environment"]}, "environment")],
)
def test_the_first_season_is_fitted_without_the_terms_that_it_cannot_show(validate, plots, model, term):
    job = validate(plots, models={"m": model}, scheme=FORWARD)
    alone = validate(plots, models={"m": FIXED}, scheme=FORWARD)
    assert "in 1 of the training sets" in job.warnings["terms_dropped"] and repr(term) in job.warnings["terms_dropped"]
    assert job["predictions"]["genetic_value"].null_count() == 0
    first, expected = (each["predictions"].filter(fold=1)["genetic_value"].to_numpy() for each in (job, alone))
    assert first == pytest.approx(expected, abs=1e-4)


def test_a_term_that_all_the_records_cannot_show_is_still_an_error(validate, lines):
    model = {"factors": [], "random": ["environment"]}
    assert "environment" in validate(lines, models={"m": model}, scheme={"folds": 2}, refused=True)


def test_skill_counts_the_differences_within_a_new_season(validate, plots):
    job = validate(plots, models={"m": FIXED}, scheme=FORWARD, bootstrap=100)
    error = pl.col("adjusted") - pl.col("genetic_value")
    squares = job["predictions"].group_by("fold").agg(model=error.var(), baseline=pl.var("adjusted")).sum()
    assert job.metric("skill") == pytest.approx(1 - squares["model"].item() / squares["baseline"].item())
    assert job.metric("skill", "lower") > 0 and job.metric("mse") is None


def test_the_mean_of_a_new_season_does_not_move_it(validate, plots):
    shifted = plots.with_columns(a=pl.col("a") + np.where(plots["environment"] == "E3", 100, 0))
    before, after = (validate(table, models={"m": FIXED}, scheme=FORWARD).metric("skill") for table in (plots, shifted))
    assert after == pytest.approx(before, abs=1e-5)
