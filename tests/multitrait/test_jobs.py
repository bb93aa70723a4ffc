"""The method through the service."""

import numpy as np
import polars as pl
import pytest

from tests.multitrait import studies

TRAITS = ["t0", "t1", "t2"]


@pytest.fixture(scope="module", params=[300, 40], ids=["many markers", "few markers"])
def trial(request, api, tmp_path_factory):
    """A spec, and the same model fitted in memory. No line has both t0 and t2, and 20 have no record."""
    rng, folder = np.random.default_rng(3), tmp_path_factory.mktemp("trial")
    dosages = studies.families(140, rng, request.param)
    y = studies.draw(dosages, studies.correlated(3, 0.5), studies.correlated(3, 0.3), rng)[:120] * [1, 100, 0.01]
    y[::2, 0] = y[1::2, 2] = np.nan
    ids = pl.DataFrame({"id": studies.names(140)})
    ids.hstack(pl.DataFrame(dosages)).write_csv(folder / "genotypes.csv")
    ids[:120].hstack(pl.DataFrame(y, TRAITS).fill_nan(None)).write_csv(folder / "phenotypes.csv")
    data = {kind: api.upload(kind, folder / f"{kind}.csv") for kind in ("genotypes", "phenotypes")}
    return {"data": data, "traits": TRAITS}, studies.fit_all(studies.model_for(studies.study(dosages, y)))


def by_individual(table, column):
    return table.sort(pl.col("id").str.strip_prefix("line").cast(int), "trait")[column].to_numpy().reshape(-1, 3)


def test_fit_and_predict(api, trial):
    spec, fits = trial
    job = api.run({"type": "fit", "model": {"method": "multitrait_gblup"}, **spec})
    book, sigma = studies.Textbook.of(fits), studies.matrices(fits)
    P, c = book.gls(sigma)[2], [book.c(sigma, j) for j in range(3)]
    pev = np.column_stack([sigma[0, j, j] * np.diag(book.K) - np.sum(c[j] * (P @ c[j]), axis=0) for j in range(3)])
    scored = api.run({"type": "predict", "fit": job["id"], "data": {"genotypes": spec["data"]["genotypes"]}})
    for predictions in (api.table(job, "predictions"), api.table(scored, "predictions")):
        assert by_individual(predictions, "genetic_value") == pytest.approx(studies.genetic_values(fits), rel=1e-3)
        assert by_individual(predictions, "pev") == pytest.approx(pev, rel=1e-3)
    components = api.table(job, "variance_components")
    assert len(components) == 12
    unknown = components.filter(pl.col("estimate").is_null())
    assert unknown.select("component", "trait", "other_trait").rows() == [("residual", "t0", "t2")]
    assert [warning["code"] for warning in job["warnings"]].count("unknown_covariance") == 1


@pytest.mark.parametrize("variance", ["refit", "full_data"])
def test_other_traits_help_under_sparse_testing(api, trial, variance):
    models = {"joint": {"method": "multitrait_gblup"}, "single": {}}
    scheme = {"method": "kfold", "folds": 5, "unit": "cell"}
    job = api.run({"type": "validate", "models": models, "scheme": scheme, "variance": variance, "seed": 1, **trial[0]})
    skill = dict(api.table(job, "summary").group_by("model").agg(pl.col("skill").mean()).rows())
    assert skill["joint"] > skill["single"]
