import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal


def test_of_a_validation_it_gives_that_jobs_own_intervals(lab, validate, lines):
    models = {"gblup": {}, "ols": {"method": "ols", "fixed_markers": ["M010"]}}
    source = validate(lines, models=models, scheme={"folds": 3, "repeats": 2}, bootstrap=200, direction={"a": "lower"})
    job = lab.run("bootstrap", source={"job": source.id}, samples=200, seed=1)
    assert_frame_equal(job["metrics"].select(source["metrics"].columns), source["metrics"])
    assert_frame_equal(job["comparisons"], source["comparisons"])
    mse = job["samples"].filter(model="ols")["mse"]
    found = [job.metric("mse", column, model="ols") for column in ("median", "min", "max", "se")]
    assert len(mse) == 200 and found == pytest.approx([mse.median(), mse.min(), mse.max(), mse.std()])


def test_of_a_fit_it_gives_the_distribution_of_the_fitted_error(lab, genotypes, lines):
    data = {"genotypes": genotypes, "phenotypes": lab.upload("phenotypes", lines)}
    fit = lab.run("fit", data=data, traits=["a", "b"])
    job = lab.run("bootstrap", source={"job": fit.id}, seed=1)
    squares = fit["residuals"].filter(trait="b")["residual"].to_numpy() ** 2
    assert job.metric("mse", trait="b") == pytest.approx(squares.mean())
    assert job.metric("mse", "se", trait="b") == pytest.approx(squares.std() / np.sqrt(60), rel=0.05)
    assert len(job["samples"]) == 2 * 5000 and "fitted_values" in job.warnings


def test_of_an_uploaded_table_it_draws_individuals_and_lists_incomplete_rows(lab):
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"id": [f"L{i}" for i in range(100)], "guess": rng.normal(size=100)})
    table = table.with_columns(truth=1 + 0.5 * pl.col("guess") + 0.3 * rng.normal(size=100))
    jobs = [
        lab.run(
            "bootstrap",
            source={"dataset": lab.upload("phenotypes", rows), "observed": "truth", "predicted": "guess"},
            samples=300,
            seed=1,
        )
        for rows in (table, pl.concat([table] * 4 + [table[:1].with_columns(guess=None)]))
    ]
    for job in jobs:
        assert job.metric("beta", "lower") < 0.5 < job.metric("beta", "upper")
        assert job["summary"]["alpha_p_value"].item() < 1e-6
        assert job.metric("predictive_ability") is None
    assert jobs[1].metric("mse", "se") == pytest.approx(jobs[0].metric("mse", "se"))
    assert jobs[1]["summary"].select("records", "excluded_records", "individuals").row(0) == (400, 1, 100)


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"observed": "a", "predicted": "agee"}, "Did you mean 'age'"),
        ({"observed": "a", "predicted": "sex"}, "not a usable number"),
        ({"observed": "a", "predicted": "a"}, "two different columns"),
        ({"observed": "a", "predicted": "b"}, "Under 3 individuals"),
        ({"observed": "a"}, "`observed` and `predicted`"),
    ],
)
def test_refusals_name_the_cause(lab, lines, columns, words):
    assert words in lab.refusal("bootstrap", source={"dataset": lab.upload("phenotypes", lines[:2]), **columns})
