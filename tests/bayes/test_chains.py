"""How chains are run, judged and summed up."""

import pickle
import threading
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal
from threadpoolctl import threadpool_limits

from kinfold.core.base.workspace import Workspace
from kinfold.core.design.terms import Terms
from kinfold.core.methods.bayes.chains import Length, is_settled
from kinfold.core.methods.bayes.convergence import effective_samples, r_hat
from kinfold.core.methods.linear_mixed import LinearMixed
from tests.bayes.studies import designed, fitted, genetic_values, given, method, unrelated, values_of
from tests.harness.textbook import Panel


def plain(individuals=100, markers=60, seed=1):
    rng = np.random.default_rng(seed)
    dosages = unrelated(rng, individuals, markers)
    return designed(dosages, {"y": values_of(rng, dosages, 10, 1) + rng.normal(size=individuals)})


def stuck():
    """So little error that single effects can hardly move, with a factor that the markers could stand in for."""
    rng = np.random.default_rng(1)
    panel = Panel.of(rng, 40, 200)
    records = {"y": panel.genetic_values(rng), "family": np.arange(40) // 5}
    return designed(panel.dosages, records, Terms(factors=(("family",),)))


def test_effective_samples_and_r_hat_are_those_of_known_series():
    rng = np.random.default_rng(1)
    for rho in (0, 0.5, 0.9):
        series = signal.lfilter([1], [1, -rho], rng.normal(size=(5001, 40)), axis=0)
        assert effective_samples(series).mean() == pytest.approx(5000 * (1 - rho) / (1 + rho), rel=0.08)
    noise = rng.normal(size=(2, 4000, 1))
    assert r_hat(list(noise)) < 1.002
    assert r_hat([noise[0], noise[1, :1000] + 1]) == pytest.approx(np.sqrt(1 + 1 / 3), abs=0.03)
    assert r_hat([noise[0] + np.linspace(0, 3, 4000)[:, None]]) > 1.3


@pytest.mark.parametrize("iterations", [None, 300])
def test_a_seed_gives_the_same_draws_however_the_chains_are_shared_out(iterations):
    design, sampler = plain(), method("bayes_r", iterations, chains=3)
    whole = fitted(sampler, design, seed=4)
    seed = sampler.seed_from(np.random.default_rng(4))
    elsewhere = {k: sampler.run_chains(sampler.regression(whole.training), seed, [k])[0] for k in (2, 0, 1)}
    chains = [pickle.loads(pickle.dumps(elsewhere[k])) for k in range(3)]
    shared = sampler.combine(sampler.regression(whole.training), seed, chains)
    assert_array_equal(shared.draws.effects.random["markers"].values, whole.draws.effects.random["markers"].values)
    assert shared.diagnostics == whole.diagnostics
    assert not np.array_equal(chains[0].draws, chains[1].draws)
    assert not np.array_equal(genetic_values(fitted(sampler, design, seed=5)), genetic_values(whole))


def test_threads_change_no_draw_and_a_fold_has_the_means_of_a_full_fit():
    design, sampler = plain(700, 3000), method("bayes_c", 100)
    with threadpool_limits(1):
        alone = fitted(sampler, design)
    with threadpool_limits(2):
        (together,) = sampler.fit_means(design, design.study.y, np.random.default_rng(1))
    assert_array_equal(together.effects.random["markers"].values, alone.effects.random["markers"].values)
    assert together.draws is None


def test_chains_run_longer_where_they_mix_slowly():
    easy = fitted(method("bayesian_ridge"), plain())
    hard = fitted(method("bayesian_ridge", rule=given(genetic=1, residual=0.1)), stuck())
    assert easy.diagnostics["iterations"] == 1000 < hard.diagnostics["iterations"]
    for fit in (easy, hard):
        assert fit.variances.converged
        assert fit.diagnostics["r_hat"] <= 1.05
        assert fit.diagnostics["effective_samples"] >= 200
        assert fit.draws.effects.fixed.shape[1] == 400


def test_chains_that_disagree_are_run_again_for_longer():
    design, sampler = plain(), method("bayesian_ridge")
    regression = sampler.regression(fitted(sampler, design).training)
    first, second = sampler.run_chains(regression, 1, range(2))
    apart = [first, replace(second, values=second.values + 1)]
    assert all(is_settled([chain]) for chain in apart)
    assert sampler.combine(regression, 1, apart).diagnostics["iterations"] == 4000


def test_chains_that_have_not_settled_say_so():
    fit = fitted(method("bayesian_ridge", 400, given(genetic=1, residual=1e-4)), stuck())
    assert not fit.variances.converged
    assert [notice.code for notice in fit.notices] == ["not_converged"]
    assert fit.diagnostics["iterations"] == 400


def test_an_open_length_has_a_cap():
    assert [Length(burn_in=burn_in).most for burn_in in (None, 1000, 3000, 20_000)] == [32_000, 32_000, 24_000, 80_000]


def test_progress_rises_on_the_callers_thread_and_can_cancel():
    design, told = plain(), []

    def progress(fraction, stage):
        told.append((fraction, threading.current_thread()))
        if stage == "sampling" and fraction > 0.05:
            raise TimeoutError

    design = replace(design, study=replace(design.study, workspace=Workspace(progress)))
    running = threading.active_count()
    with pytest.raises(TimeoutError):
        fitted(method("bayes_c", 1_000_000), design)
    fractions, threads = zip(*told, strict=True)
    assert list(fractions) == sorted(fractions)
    assert set(threads) == {threading.current_thread()}
    assert threading.active_count() == running


@pytest.mark.parametrize("unit", [1, 1e-25, 1e25])
def test_windows_have_the_variance_of_their_markers_and_find_the_locus(unit):
    rng = np.random.default_rng(2)
    dosages = unrelated(rng, 300, 46)
    markers = pl.DataFrame({"marker": [f"m{j}" for j in range(46)], "chromosome": ["9"] * 23 + ["10"] * 23})
    markers = markers.with_columns(position=np.tile(np.arange(23.0), 2))
    shuffled = rng.permutation(46)
    y = unit * (dosages[:, 30] / dosages[:, 30].std() + rng.normal(size=300))
    fit = fitted(method("bayes_c", window=10), designed(dosages[:, shuffled], {"y": y}, markers=markers[shuffled]))
    windows = fit.tables["windows"]
    assert windows["markers"].to_list() == [10, 10, 3] * 2
    assert windows.select("chromosome", "start", "end", "first_marker", "last_marker").row(3) == (
        "10",
        0,
        9,
        "m23",
        "m32",
    )
    b = fit.draws.effects.random["markers"].values[np.argsort(shuffled)]
    parts = np.split(np.arange(46), [10, 20, 23, 33, 43])
    variances = np.array([(dosages[:, part] @ b[part]).var(axis=0).mean() for part in parts])
    assert_allclose(windows["genetic_variance_share"], variances / (dosages @ b).var(axis=0).mean(), rtol=1e-3)
    assert windows["inclusion_probability"][3] > 0.99 > 0.5 > windows["inclusion_probability"].median()


def test_with_ten_large_loci_the_sparse_priors_predict_better_than_gblup():
    gains = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        dosages = Panel.of(rng, 600, 1000, missing=0).dosages
        g = values_of(rng, dosages, 10, 1)
        design = designed(dosages, {"y": g + rng.normal(size=600)})
        tested = np.arange(600) % 3 == 0
        y = np.where(tested, np.nan, design.study.y[:, 0])
        fits = [fitted(each, design, y) for each in (LinearMixed(), method("bayes_c"), method("bayes_r"))]
        accuracies = np.array([np.corrcoef(genetic_values(fit)[tested], g[tested])[0, 1] for fit in fits])
        gains.append(accuracies[1:] - accuracies[0])
    assert np.min(gains) > 0.05
