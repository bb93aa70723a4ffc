from dataclasses import replace

import numpy as np
import pytest

from kinfold.core.base import linear
from kinfold.core.base.errors import InputError
from kinfold.core.base.workspace import Workspace
from kinfold.core.data.kinship import Kinship
from kinfold.core.mixed import reml
from tests.multitrait.studies import (
    Textbook,
    codes,
    correlated,
    draw,
    families,
    fit_all,
    genetic_values,
    hide,
    holding,
    matrices,
    model_for,
    names,
    reported,
    study,
)

N = 150
DOSAGES = families(N, np.random.default_rng(0))


def phenotypes(t=3, r=0.5, seed=1):
    return draw(DOSAGES, correlated(t, r), correlated(t, 0.3), np.random.default_rng(seed))


def fitted(y, **options):
    return fit_all(model_for(study(DOSAGES, y), **options))


def refusal(model):
    with pytest.raises(InputError) as caught:
        fit_all(model)
    return caught.value


def assert_maximum(fits):
    """No direction that keeps the matrices semi-definite gains anything."""
    sigma = matrices(fits)
    gradient = Textbook.of(fits).gradient(sigma)
    assert all(fit.variances.converged for fit in fits)
    assert np.linalg.eigvalsh(sigma).min() > -1e-9
    assert np.linalg.eigvalsh(gradient).max() < 0.01
    assert np.abs(gradient @ sigma).max() < 0.01


@pytest.mark.parametrize("missing", [0, 0.2, 0.6])
@pytest.mark.parametrize("r", [0.3, 1])
def test_the_order_of_rows_and_traits_and_their_units_change_nothing(missing, r):
    rng = np.random.default_rng(2)
    y, rows, order = hide(phenotypes(r=r), missing, rng), rng.permutation(N), [2, 0, 1]
    units = np.array([1e-9, -3, 1e12])
    plain = fitted(y)
    other = fit_all(model_for(study(DOSAGES, ((y + 1e4) * units)[rows][:, order], [names(N)[i] for i in rows])))
    back = np.argsort(order)
    assert genetic_values(other)[:, back] / units == pytest.approx(genetic_values(plain), abs=1e-4)
    assert reported(other)[:, back][:, :, back] / np.outer(units, units) == pytest.approx(reported(plain), abs=1e-4)
    errors = reported(other, "correlation_se")[:, back][:, :, back]
    assert errors == pytest.approx(reported(plain, "correlation_se"), rel=1e-3, nan_ok=True)
    assert codes(other) == codes(plain)


def test_traits_on_rows_of_their_own_are_joined():
    y = phenotypes()
    long = np.concatenate([np.where(np.arange(3) == j, y, np.nan) for j in range(3)])
    joined = fit_all(model_for(study(DOSAGES, long, names(N) * 3)))
    assert genetic_values(joined) == pytest.approx(genetic_values(fitted(y)))


def test_repeated_records_bring_an_individual_effect():
    y = np.vstack([phenotypes(), phenotypes() + np.random.default_rng(2).normal(size=(N, 3))])
    fits = fit_all(model_for(study(DOSAGES, y, names(N) * 2)))
    assert all(list(fit.variances.by_name) == ["genetic", "individual", "residual"] for fit in fits)
    assert [fit.variances.by_name["residual"] for fit in fits] == pytest.approx([0.5] * 3, abs=0.15)


def test_a_genetic_correlation_of_one_is_a_converged_boundary():
    fits = fitted(phenotypes(t=2, r=1, seed=4))
    assert_maximum(fits)
    assert reported(fits, "correlation")[0, 0, 1] == pytest.approx(1)
    assert 0.01 < reported(fits, "correlation_se")[0, 0, 1] < 0.3
    assert reported(fits, "boundary").tolist() == [[[0, 1], [1, 0]], [[0, 0], [0, 0]]]
    assert codes(fits) == {"singular_covariance"}


@pytest.mark.parametrize("missing", [0, 0.2, 0.5])
def test_eight_traits(missing):
    fits = fitted(hide(phenotypes(t=8, r=0.8), missing, np.random.default_rng(3)))
    assert_maximum(fits)
    assert np.nanmean(reported(fits, "correlation")[0]) == pytest.approx(0.8, abs=0.2)


def without_genetic_variance(t):
    """Noise in the directions where K is smallest, so that relatives are less alike than strangers."""
    vectors = np.linalg.eigh(np.cov(DOSAGES - DOSAGES.mean(axis=0)))[1]
    return vectors[:, 1:60] @ np.random.default_rng(4).normal(size=(59, t))


def test_one_trait_without_genetic_variance():
    fits = fitted(np.hstack([phenotypes(t=2), without_genetic_variance(1)]))
    assert_maximum(fits)
    assert fits[2].variances.heritability < 0.02 < 0.2 < fits[0].variances.heritability
    assert "singular_covariance" in codes(fits)


def test_no_genetic_variance_at_all():
    fits = fitted(without_genetic_variance(2))
    assert_maximum(fits)
    assert not reported(fits)[0].any()
    assert not genetic_values(fits).any()
    assert np.isnan(reported(fits, "correlation")[0]).all()
    assert codes(fits) == {"boundary_estimate"}
    assert not fits[0].inference.errors().genetic.explained(np.eye(N)).any()


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("likelihood", ["reml", "ml"])
def test_traits_without_residuals(likelihood, missing):
    rng = np.random.default_rng(6)
    fits = fitted(hide(draw(DOSAGES, correlated(3, 0.5), np.zeros((3, 3)), rng), missing, rng), likelihood=likelihood)
    assert all(fit.variances.converged and fit.variances.heritability > 0.8 for fit in fits)
    assert codes(fits) & {"singular_covariance", "boundary_estimate"}


def test_sites_that_share_no_line():
    y = np.where(np.arange(N)[:, None] % 2 == np.arange(2), phenotypes(t=2, r=0.8), np.nan)
    fits = fitted(y)
    assert_maximum(fits)
    assert np.isnan(reported(fits)).tolist() == [[[False, False], [False, False]], [[False, True], [True, False]]]
    assert "unknown_covariance" in codes(fits)
    assert reported(fits, "correlation")[0, 0, 1] > 0.3
    assert genetic_values(fits) == pytest.approx(genetic_values(fitted(y, residual_covariance="diagonal")), abs=1e-4)


def test_a_pair_never_seen_together_does_not_restrain_the_others():
    """Correlations of 0.9 with a third trait are impossible if that of the pair is taken as zero."""
    y = draw(DOSAGES, correlated(3, 0.2, 0.3), correlated(3, 0.9), np.random.default_rng(7))
    y[::2, 0] = y[1::2, 2] = np.nan
    model = model_for(study(DOSAGES, y))
    fits = fit_all(model)
    assert_maximum(fits)
    residual = reported(fits, "correlation")[1]
    assert np.isnan(residual[0, 2])
    assert min(residual[0, 1], residual[1, 2]) > 0.8
    held = fit_all(holding(model))
    assert genetic_values(held) == pytest.approx(genetic_values(fits))
    assert matrices(held) == pytest.approx(matrices(fits))


def test_sites_that_share_no_relatives_have_no_genetic_covariance():
    first = np.arange(N) < 70
    y = np.where(first[:, None] == [True, False], phenotypes(t=2), np.nan)
    kinship = Kinship(names(N), np.corrcoef(DOSAGES) * (first[:, None] == first))
    fits = fit_all(model_for(replace(study(DOSAGES, y), kinship=kinship), relationship="kinship"))
    assert np.isnan(reported(fits)[:, 0, 1]).all()
    assert genetic_values(fits)[~first, 0] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("matrix", [np.eye(N), np.ones((N, N))], ids=["unrelated", "clones"])
@pytest.mark.parametrize("missing", [0, 0.6])
def test_relationships_that_tell_nothing_are_refused(matrix, missing):
    y = hide(phenotypes(), missing, np.random.default_rng(8))
    model = model_for(replace(study(DOSAGES, y), kinship=Kinship(names(N), matrix)), relationship="kinship")
    assert refusal(model).code == ("identical_individuals" if matrix.all() else "inseparable_variances")


@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize(
    ("weights", "named"), [([0, 1, 0], "'t1', 't3'"), ([0, -2.54, 0], "'t1', 't3'"), ([1, 0, 2], "'t0', 't2', 't3'")]
)
def test_dependent_traits_are_named(weights, named, missing):
    y = phenotypes()
    y = hide(np.column_stack([y, np.round(y @ weights + 32, 2)]), missing, np.random.default_rng(9))
    error = refusal(model_for(study(DOSAGES, y)))
    assert error.code == "dependent_traits"
    assert error.message.startswith(f"Traits {named} repeat")


def test_nearly_equal_traits_are_fitted():
    y = phenotypes()
    y[:, 2] = y[:, 0] + 0.02 * y[:, 2]
    fits = fitted(y)
    assert all(fit.variances.converged for fit in fits)
    assert genetic_values(fits)[:, 0] == pytest.approx(genetic_values(fitted(phenotypes()))[:, 0], abs=1e-3)


def test_a_fit_that_runs_out_of_iterations_says_so(monkeypatch):
    monkeypatch.setattr(reml, "MOST_ITERATIONS", 2)
    fits = fitted(phenotypes())
    assert not any(fit.variances.converged for fit in fits)
    assert "not_converged" in codes(fits)


def test_each_iteration_reports_progress():
    told = []
    workspace = Workspace(lambda fraction, stage: told.append((fraction, stage)))
    fit_all(model_for(replace(study(DOSAGES, phenotypes()), workspace=workspace)))
    fractions = [fraction for fraction, stage in told if stage == "estimating variances"]
    assert len(fractions) > 3
    assert fractions == sorted(set(fractions))
    assert fractions[-1] < 1


@pytest.mark.parametrize("missing", [0, 0.1, 0.5])
def test_a_relationship_matrix_in_single_precision_gives_the_same_answer(monkeypatch, missing):
    """Large populations get one."""
    y = hide(phenotypes(t=4), missing, np.random.default_rng(10))
    y[::2, 0] = y[1::2, 3] = np.nan
    double = fitted(y)
    monkeypatch.setattr(linear, "SINGLE_PRECISION_ABOVE", 0)
    single = fitted(y)
    assert single[0].training.design.relationship.block(np.arange(2), np.arange(2)).dtype == np.float32
    assert codes(single) == codes(double)
    assert reported(single) == pytest.approx(reported(double), abs=1e-3, nan_ok=True)
    assert genetic_values(single) == pytest.approx(genetic_values(double), abs=1e-3)


def test_ml_converges_where_the_likelihood_rises_without_limit():
    """With few individuals, ML gains by calling a combination of the traits' means exactly known."""
    rng = np.random.default_rng(12)
    dosages = families(40, rng)
    fits = fit_all(model_for(study(dosages, draw(dosages, correlated(3, 0.5), correlated(3, 0.8), rng)), "ml"))
    assert all(fit.variances.converged for fit in fits)
    assert any("residual covariance matrix is singular" in notice.message for notice in fits[0].notices)


@pytest.mark.parametrize("checks", [1, 2, 5])
def test_sites_that_share_only_a_few_checks(checks):
    grown = (np.arange(N)[:, None] % 4 == np.arange(4)) | (np.arange(N)[:, None] < checks)
    y = np.where(grown, phenotypes(t=4), np.nan)
    fits = fitted(y)
    assert all(fit.variances.converged for fit in fits)
    assert "few_shared_individuals" in codes(fits)
    assert np.isfinite(reported(fits, "se")[0]).all()
    assert np.isnan(reported(fits, "se")[1, 0, 1]) == (checks == 1)
    assert "few_shared_individuals" not in codes(fitted(y, residual_covariance="diagonal"))
