"""Trials as they come from the field. Each gets an answer or a reason, and none stops the others."""

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError

from tests.trials.plots import LATTICE, SPATIAL, analyse, field_trials

FIRST = pl.col("environment") == "E1"


def in_first(**columns):
    return [pl.when(FIRST).then(value).otherwise(name).alias(name) for name, value in columns.items()]


def summary_of(done, trial="E1"):
    return done["summary"].row(by_predicate=pl.col("trial") == trial, named=True)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda plots: plots.filter(~FIRST | (pl.col("replicate") == 1)), "24 entries has one plot"),
        (lambda plots: plots.filter(~FIRST | (pl.col("id") == "L01")), "nothing to compare"),
        (lambda plots: plots.with_columns(in_first(y=20.5)), "is constant"),
        (lambda plots: plots.with_columns(in_first(y=20 + pl.col("total_value"))), "are copies"),
        (lambda plots: plots.with_columns(in_first(replicate=pl.col("id").rank("dense"))), "cannot be told"),
    ],
)
def test_a_trial_that_cannot_be_fitted_has_a_reason_and_the_others_go_on(bench, spoil, words):
    plots = spoil(field_trials(trials=2, blocks=4))
    done = analyse(bench, plots, LATTICE, by="environment")
    assert words in summary_of(done)["reason"]
    assert words in done.warnings["trial_not_fitted"]
    assert done["means"].drop_nulls("mean")["trial"].to_list() == ["E2"] * 24
    assert len(done["excluded"]) == len(plots.filter(FIRST))
    data = {"phenotypes": bench.upload("phenotypes", plots.filter(FIRST))}
    assert words in bench.refusal("trial", data, traits=["y"], model=LATTICE)


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        ({"block": 1}, "cannot support 'replicate:block'"),
        ({"block": pl.int_range(pl.len())}, "cannot support 'replicate:block'"),
        ({"block": None}, "No plot has a value for 'block'"),
    ],
)
def test_blocks_that_one_trial_cannot_support_are_dropped_there(bench, changes, note):
    plots = field_trials(trials=2, blocks=4, block_variance=1)
    done = analyse(bench, plots.with_columns(in_first(**changes)), LATTICE, by="environment")
    assert note in summary_of(done)["notes"]
    assert summary_of(done, "E2")["notes"] is None
    assert done["variance_components"].filter(component="replicate:block")["trial"].to_list() == ["E2"]
    raw = plots.filter(FIRST).group_by("id").agg(pl.mean("y")).sort("id")["y"].to_numpy()
    assert done["means"].filter(trial="E1")["mean"].to_numpy() == pytest.approx(raw)


def test_an_augmented_trial_of_one_replicate_is_adjusted_by_its_checks(bench):
    plots = field_trials(entries=43, replicates=1, blocks=5, checks=3, block_variance=4)
    done = analyse(bench, plots, {"factors": ["replicate", "block"]})
    checks = pl.col("y").filter(pl.col("check") == 1).mean()
    federer = plots.with_columns(pl.col("y") - checks.over("block") + checks).group_by("id").agg(pl.mean("y"))
    assert done.column("means", "mean") == pytest.approx(federer.sort("id")["y"].to_numpy())
    assert done["summary"].select("error_df", "notes").row(0) == (pytest.approx(8), None)


def test_entries_of_a_block_that_lost_its_checks_have_no_mean_and_the_rest_keep_theirs(bench):
    plots = field_trials(entries=43, replicates=1, blocks=5, checks=3, block_variance=4)
    model = {"factors": ["block"]}
    done = analyse(bench, plots.filter((pl.col("block") != 1) | (pl.col("check") == 0)), model)
    rest = analyse(bench, plots.filter(pl.col("block") != 1), model)
    assert done["means"].drop_nulls("mean")["mean"].to_numpy() == pytest.approx(rest["means"]["mean"].to_numpy())
    assert done["means"].select(pl.col("mean", "genetic_value").null_count()).row(0) == (8, 0)
    assert "8 of the entries have no mean" in done.warnings["disconnected_entries"]


def test_unequal_numbers_of_fixed_blocks_in_replicates_give_means_whatever_their_names(bench):
    plots = field_trials(blocks=4, block_variance=9)
    plots = plots.with_columns(block=pl.min_horizontal("block", pl.col("replicate") + 1))
    model = {"factors": ["replicate", ["replicate", "block"]]}
    means = analyse(bench, plots, model).column("means", "mean")
    renamed = plots.with_columns(pl.col("replicate", "block") * -1 + 9)
    assert analyse(bench, renamed, model).column("means", "mean") == pytest.approx(means)


def test_a_single_row_with_fillers_gets_a_curve(bench):
    plots = field_trials(columns=72, spatial_variance=9, spatial_range=10)
    filler = pl.col("column") % 9 == 0
    done = analyse(bench, plots.with_columns(y=pl.when(~filler).then("y")), SPATIAL)
    assert set(done.variances) == {"genetic", "spatial[f(column)]", "residual"}
    assert np.corrcoef(done["residuals"]["trend"], plots.filter(~filler)["trend_y"])[0, 1] > 0.95


def test_a_trial_without_positions_or_with_too_few_plots_goes_without_the_trend(bench):
    few = {"id": list("ABCABC"), "row": [1, 1, 2, 2, 3, 3], "column": [1, 2] * 3, "y": [1, 5, 9, 2, 4, 11]}
    parts = [field_trials(trials=2).with_columns(in_first(row=None)), pl.DataFrame(few | {"environment": "E3"})]
    done = analyse(bench, pl.concat(parts, how="diagonal_relaxed"), SPATIAL, by="environment")
    assert "No plot has a value for 'row'" in summary_of(done)["notes"]
    assert "cannot support" in summary_of(done, "E3")["notes"]
    assert done["means"].filter(trial="E3")["mean"].to_list() == pytest.approx([1.5, 4.5, 10])
    assert "few_error_degrees" in done.warnings


def test_checks_that_all_stand_in_one_column_still_give_means(bench):
    plots = field_trials(entries=62, replicates=1, blocks=10, checks=2).sort("block", "check")
    place = pl.int_range(pl.len()).over("block")
    done = analyse(bench, plots.with_columns(row=2 * pl.col("block") + place % 2, column=place // 2), SPATIAL)
    assert "'spatial[column]'" in done["summary"]["notes"][0]
    assert np.abs(done.column("means", "mean") - 20).max() < 6


def test_plots_without_a_position_share_none(bench):
    plots = field_trials().with_columns(pl.when(pl.int_range(pl.len()) >= 3).then(pl.col("row", "column")))
    done = analyse(bench, plots, SPATIAL)
    assert done["summary"]["records"][0] == len(plots) and "shared_positions" not in done.warnings


def test_two_plots_at_one_position_are_noted_and_a_field_of_them_is_refused(bench):
    plots = field_trials(trials=2)
    slipped = plots.filter(FIRST).with_columns(column=pl.when(pl.int_range(pl.len()) == 0).then(2).otherwise("column"))
    assert "1 of the plots" in analyse(bench, slipped, SPATIAL).warnings["shared_positions"]
    refusal = bench.refusal("trial", {"phenotypes": bench.upload("phenotypes", plots)}, traits=["y"], model=SPATIAL)
    assert "the job's `by`" in refusal
    fields = {"spatial": SPATIAL["spatial"] | {"by": "environment"}}
    assert set(analyse(bench, plots, fields)["residuals"]["field"]) == {"E1", "E2"}


def test_a_trait_of_two_values_is_taken_as_numbers(bench):
    plots = field_trials().with_columns(y=(pl.col("y") > 20).cast(int))
    shares = plots.group_by("id").agg(pl.mean("y")).sort("id")["y"].to_numpy()
    assert analyse(bench, plots).column("means", "mean") == pytest.approx(shares)


def test_a_forgotten_site_is_named(bench):
    plots = field_trials(trials=2).with_columns(in_first(y=pl.col("y") + 3))
    assert "'environment' explains" in analyse(bench, plots).warnings["omitted_factor"]
    assert not analyse(bench, plots, by="environment").warnings


def test_a_slipped_decimal_point_is_named_or_left_out(bench):
    clean = field_trials(trials=2, blocks=4)
    slipped = pl.int_range(pl.len()) == 100
    plots = clean.with_columns(y=pl.when(slipped).then(10 * pl.col("y")).otherwise("y"))
    kept, without = (analyse(bench, plots, LATTICE, by="environment", outliers=way) for way in ("keep", "exclude"))
    assert kept["outliers"].select("trial", "record", "excluded").rows() == [("E2", 101, False)]
    assert without["outliers"].select("trial", "record", "excluded").rows() == [("E2", 101, True)]
    assert without["summary"]["outliers"].to_list() == [0, 1]
    assert without["excluded"]["name"].to_list() == ["101"]
    assert without["means"].equals(analyse(bench, clean.filter(~slipped), LATTICE, by="environment")["means"])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"checks": ["l01"]}, "Did you mean 'L01'"),
        ({"by": ["site"]}, "no column named 'site'"),
        ({"by": "id"}, "in the model already"),
        ({"model": {"factors": ["id"]}}, "in the model already"),
        ({"by": "block", "model": {"covariates": ["environment"]}}, "not_a_number: Column 'environment'"),
    ],
)
def test_a_faulty_request_is_refused(bench, fields, words):
    data = {"phenotypes": bench.upload("phenotypes", field_trials())}
    assert words in bench.refusal("trial", data, traits=["y"], **fields)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"traits": ["y", "weight_y"]}, "another column of the means"),
        ({"traits": ["y"], "rank_by": "total_value"}, "rank_by\n  Extra inputs"),
        ({"traits": ["y"], "markers": {"min_maf": 0}}, "markers\n  Extra inputs"),
        ({"traits": ["y"], "direction": {"z": "lower"}}, "`direction` names `z`"),
        ({"traits": ["y"], "trait_types": {"y": "ordinal"}}, "scores as numbers"),
        ({"traits": ["y"], "by": ["y"]}, "listed twice"),
        ({"traits": ["y"], "model": {"factors": ["block"], "random": ["block"]}}, "listed twice"),
    ],
)
def test_a_contradictory_spec_is_refused(bench, fields, words):
    with pytest.raises(ValidationError, match=words):
        bench.run("trial", {"phenotypes": "ds_any"}, **fields)
