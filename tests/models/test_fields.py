"""Smooth trends across fields, in one-stage fits."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from tests.harness.textbook import Panel

PANEL = Panel.of(np.random.default_rng(0), 60, 120)
VALUES = PANEL.genetic_values(np.random.default_rng(1))
SPATIAL = {"row": "row", "column": "column", "by": "site"}


def field(site, rows, columns, seed):
    """A tenth of the plots are lost."""
    rng = np.random.default_rng(seed)
    row, column = np.divmod(np.arange(rows * columns), columns)
    line = rng.permutation(len(row)) % 60
    trend = 2 * np.sin(column / 4 + seed) + 2 * np.cos(row / 3) * (1 + column / columns)
    plots = {"id": np.array(PANEL.ids)[line], "site": site, "row": row + 1, "column": column + 1, "truth": trend}
    y = 10 * seed + trend + VALUES[line] + 0.7 * rng.normal(size=len(row))
    return pl.DataFrame(plots | {"y": y, "z": y + rng.normal(size=len(y))}).filter(rng.random(len(row)) < 0.9)


PLOTS = pl.concat([field("north", 12, 15, 1), field("strip", 1, 60, 2), field("narrow", 20, 3, 3)])


def data_of(bench, plots=PLOTS):
    return {"genotypes": bench.upload("genotypes", PANEL.table()), "phenotypes": bench.upload("phenotypes", plots)}


def test_each_field_has_the_parts_that_its_shape_allows_and_they_find_its_trend(bench):
    fit = bench.run("fit", data_of(bench), traits=["y"], model={"spatial": SPATIAL, "residual_by": "site"})
    parts = [name for name in fit.variances if name.startswith("spatial[")]
    assert [sum(site in name for name in parts) for site in ("north", "strip", "narrow")] == [5, 1, 2]
    plots = PLOTS.with_columns(fit["residuals"]["trend"])
    for own in plots.partition_by("site"):
        assert np.corrcoef(own["truth"], own["trend"])[0, 1] > 0.95 and abs(own["trend"].mean()) < 1e-8
    plain = bench.run("fit", data_of(bench), traits=["y"], model={"factors": ["site"]})
    errors = [np.var(each.column("predictions", "genetic_value") - VALUES) for each in (fit, plain)]
    assert errors[0] < 0.6 * errors[1]


def test_the_stored_surface_gives_the_fitted_values(bench):
    fit = bench.run("fit", data_of(bench), traits=["y"], model={"spatial": SPATIAL})
    scored = bench.run("predict", data_of(bench), fit=fit.id)["predictions"].sort("record")
    assert_allclose(scored["predicted", "predicted_upper"], fit["residuals"]["fitted", "upper"], atol=1e-7)
    nowhere = bench.run("predict", data_of(bench, PLOTS.drop("row", "column")), fit=fit.id)["predictions"].sort(
        "record"
    )
    assert_allclose(nowhere["predicted"], fit["residuals"]["fitted"] - fit["residuals"]["trend"], atol=1e-7)


def test_how_rows_are_numbered_changes_nothing(bench):
    turned = PLOTS.with_columns(row=100 - 2.5 * pl.col("column"), column=pl.col("row") + 7)
    first, second = (
        bench.run("fit", data_of(bench, own), traits=["y"], model={"spatial": SPATIAL}) for own in (PLOTS, turned)
    )
    assert_allclose(
        first["predictions"]["genetic_value", "pev"], second["predictions"]["genetic_value", "pev"], atol=1e-4
    )


def test_fields_that_are_not_told_apart_stop_the_job(bench):
    model = {"factors": ["site"], "spatial": {"row": "row", "column": "column"}}
    plots = pl.concat([field("north", 8, 8, 1), field("south", 8, 8, 2)])
    assert "`spatial.by`" in bench.refusal("fit", data_of(bench, plots), traits=["y"], model=model)


@pytest.mark.parametrize(
    "method",
    [{"method": "multitrait_gblup"}, {"method": "t_gblup"}, {"method": "iterated_bagging", "bags": 4, "max_stages": 1}],
)
def test_every_mixed_method_takes_a_surface(bench, method):
    plots = PLOTS.filter(site="north")
    fit = bench.run("fit", data_of(bench, plots), traits=["y", "z"], model={"spatial": SPATIAL} | method, seed=1)
    assert fit["summary"]["converged"].all()
    assert np.corrcoef(fit["residuals"].filter(trait="y")["trend"], plots["truth"])[0, 1] > 0.95


def test_a_field_too_small_for_its_surface_does_not_stop_the_others(bench):
    north = PLOTS.filter(site="north")
    corner = field("corner", 4, 4, 5).filter(pl.col("row") == pl.col("column"))
    alone, both = (
        bench.run("fit", data_of(bench, own), traits=["y"], model={"spatial": SPATIAL})
        for own in (north, pl.concat([north, corner]))
    )
    assert both["summary"]["converged"].item()
    assert np.corrcoef(alone["predictions"]["genetic_value"], both["predictions"]["genetic_value"])[0, 1] > 0.99


def test_a_site_without_positions_keeps_its_records(bench):
    plots = PLOTS.with_columns(pl.when(pl.col("site") != "narrow").then(pl.col("row", "column")))
    fit = bench.run("fit", data_of(bench, plots), traits=["y"], model={"spatial": SPATIAL})
    assert fit["summary"]["n"].item() == len(plots)
    assert (fit["residuals"].filter(field="narrow")["trend"] == 0).all()


def test_a_trend_may_turn_within_a_few_plots(bench):
    plots = field("north", 12, 20, 1)
    ridges = 2 * np.sin(1.8 * plots["column"].to_numpy())
    fit = bench.run(
        "fit", data_of(bench, plots.with_columns(y=plots["y"] + ridges)), traits=["y"], model={"spatial": SPATIAL}
    )
    assert np.corrcoef(plots["truth"] + ridges, fit["residuals"]["trend"])[0, 1] > 0.95
