"""Liabilities and thresholds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from kinfold.core.base.errors import InputError
from kinfold.core.design.terms import Slope, Terms
from kinfold.core.fitting.variances import VarianceRule
from kinfold.core.methods.bayes.chains import Scalars
from kinfold.core.methods.bayes.convergence import effective_samples
from kinfold.core.methods.bayes.liabilities import truncated_normals
from kinfold.core.methods.threshold import Threshold
from tests.bayes.studies import designed, fitted, genetic_values, given, method, unrelated, values_of
from tests.harness.textbook import Panel


def scored(rng, cuts, individuals=300, markers=40, heritability=0.5):
    """Dosages, and the categories of a liability of variance 1."""
    dosages = unrelated(rng, individuals, markers)
    g = values_of(rng, dosages, markers, heritability)
    return dosages, np.digitize(g + rng.normal(0, np.sqrt(1 - heritability), individuals), cuts)


def weighted_sample(log_density, size, rng):
    """Importance sampling from a t distribution that is fitted to the density in a few rounds."""
    centre, shape = np.zeros(size), np.eye(size) / 2
    for samples in (20_000, 20_000, 20_000, 100_000):
        proposal = stats.multivariate_t(centre, shape, df=5, seed=rng)
        points = proposal.rvs(samples)
        with np.errstate(all="ignore"):
            logs = np.nan_to_num(log_density(points), nan=-np.inf, neginf=-np.inf)
        weights = special.softmax(logs - proposal.logpdf(points))
        centre, shape = weights @ points, np.cov(points.T, aweights=weights)
    assert 1 / np.sum(weights**2) > 10_000
    return points[weights > 0], weights[weights > 0]


@pytest.mark.parametrize("estimated", [True, False])
def test_a_chain_agrees_with_the_posterior_of_the_probit_model_without_liabilities(estimated):
    rng = np.random.default_rng(1)
    dosages, y = scored(rng, [-0.7, 0.1, 0.8], individuals=24, markers=2)
    site, weight = np.arange(24) % 2, rng.uniform(0.5, 2, 24)
    means = dosages.mean(axis=0)
    W = dosages - means

    def log_density(points):
        """Of two effects, the intercept, the sites' contrast, and the logs of two widths and of σg² / σe²."""
        b, intercept, contrast, log_widths, log_ratio = np.hsplit(points, [2, 3, 4, 6])
        bounds = np.pad(np.exp(log_widths).cumsum(axis=1), [(0, 0), (2, 1)]) + np.array([-np.inf, 0, 0, 0, np.inf])
        eta = intercept + contrast * site + b @ W.T
        below, above = (special.ndtr((bounds[:, y + side] - eta) * np.sqrt(weight)) for side in (0, 1))
        shown = np.exp(log_ratio) * np.mean(1 / weight)
        variance = shown / W.var(axis=0).sum() if estimated else 0.8 / np.sum(means * (1 - means / 2))
        priors = [
            stats.norm.logpdf(b, scale=np.sqrt(variance)),
            stats.t.logpdf(contrast, 3, scale=np.sqrt(2 * np.mean(1 / weight))),
            log_widths * (not estimated),
            stats.f.logpdf(np.exp(log_ratio), 5, 5) + log_ratio,
        ]
        return np.hstack([np.log(above - below), *priors]).sum(axis=1)

    points, weights = weighted_sample(log_density, 7, rng)
    terms = Terms(factors=(("site",),), weights="weight")
    design = designed(dosages, {"y": y, "site": site, "weight": weight}, terms, ordinal=True)
    fit = fitted(method("bayesian_ridge", 6000, None if estimated else given(genetic=0.8, residual=1)), design)
    assert_allclose(fit.effects.random["markers"].values[:, 0], weights @ points[:, :2], atol=0.025)
    assert_allclose(fit.effects.fixed[[0, 2]], weights @ points[:, 2:4], atol=0.03)
    assert_allclose(fit.link.thresholds, [0, *weights @ np.exp(points[:, 4:6]).cumsum(axis=1)], atol=0.03)


@pytest.mark.parametrize(("truth", "prior"), [(0.2, "bayesian_ridge"), (0.5, "bayes_c")])
def test_the_heritability_of_a_liability_is_found_from_one_binary_record_each(truth, prior):
    """Each estimate has an sd of about 0.05, and so their mean one of 0.015."""
    estimates = []
    for seed in range(12):
        dosages, y = scored(np.random.default_rng(seed), [0.5], 1000, 150, truth)
        fit = fitted(method(prior, 800, chains=1), designed(dosages, {"y": y}, ordinal=True))
        estimates.append(fit.variances.heritability)
    assert np.mean(estimates) == pytest.approx(truth, abs=0.05)


def heritability_given(liability, K):
    """Its posterior mean on a grid, under a score's priors: F(5, 5) for σg² / σe², and a flat one for the mean / σe."""
    values, vectors = np.linalg.eigh(K / K.diagonal().mean())
    squares = (vectors.T @ (liability - liability.mean())) ** 2
    heritability = np.linspace(0.005, 0.995, 100)
    V = 1 + np.outer(heritability / (1 - heritability), values)
    log_likelihood = -(np.log(V).sum(axis=1) + len(K) * np.log(np.sum(squares / V, axis=1))) / 2
    return special.softmax(log_likelihood + stats.beta.logpdf(heritability, 2.5, 2.5)) @ heritability


@pytest.mark.parametrize(("individuals", "truth"), [(40, 0.5), (150, 0.7)])
def test_nine_categories_give_the_heritability_that_the_liabilities_themselves_would(individuals, truth):
    """The mean of the six differences has an sd of about 0.02."""
    sampler, differences = method("bayesian_ridge", 1000, chains=1), []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        panel = Panel.of(rng, individuals, 200)
        liability = np.sqrt(truth) * panel.genetic_values(rng) + rng.normal(0, np.sqrt(1 - truth), individuals)
        score = np.digitize(liability, np.linspace(-1.6, 1.6, 8))
        fit = fitted(sampler, designed(panel.dosages, {"y": score}, ordinal=True))
        differences.append(fit.variances.heritability - heritability_given(liability, panel.K()))
    assert np.mean(differences) == pytest.approx(0, abs=0.05)


def test_many_small_fixed_groups_do_not_inflate_the_heritability():
    estimates = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        dosages, herd = unrelated(rng, 1000, 100), np.arange(1000) // 10
        liability = values_of(rng, dosages, 100, 0.3) + rng.normal(0, 0.5, 100)[herd] + rng.normal(0, 0.7**0.5, 1000)
        records = {"y": np.where(liability > 0.4, 1, 0), "herd": herd}
        design = designed(dosages, records, Terms(factors=(("herd",),)), ordinal=True)
        estimates.append(fitted(method("bayesian_ridge", 800, chains=1), design).variances.heritability)
    assert np.mean(estimates) == pytest.approx(0.3, abs=0.05)


def test_the_thresholds_of_ten_categories_mix_and_are_found():
    cuts = np.linspace(-2.2, 1.8, 9)
    dosages, y = scored(np.random.default_rng(2), cuts, individuals=2000)
    sampler = method("bayesian_ridge", 1300, chains=1)
    fit = fitted(sampler, designed(dosages, {"y": y}, ordinal=True))
    assert_allclose(fit.link.thresholds - fit.effects.fixed[0], cuts * np.sqrt(2), atol=0.25)
    regression = sampler.regression(fit.training)
    (chain,) = sampler.run_chains(regression, 1, [0])
    assert effective_samples(Scalars.of(chain.scalars, regression).thresholds[:, 1:]).min() > 100


@pytest.mark.parametrize("how", [method("bayes_c", 600), Threshold(VarianceRule())], ids=["bayes_c", "gblup"])
def test_a_category_without_training_records_has_no_probability(how):
    dosages, y = scored(np.random.default_rng(3), [-1.2, -0.5, 0, 0.5, 1.2])
    design = designed(dosages, {"y": y}, ordinal=True)
    fit = fitted(how, design, np.where(np.isin(y, [0, 3, 5]), np.nan, y))
    probabilities = fit.probabilities(fit.training.records).mean(axis=0)
    assert not probabilities[[0, 3, 5]].any()
    assert_allclose(
        probabilities, np.bincount(fit.training.y.astype(int), minlength=6) / len(fit.training.y), atol=0.03
    )


@pytest.mark.parametrize("level", ["a", "c"])
def test_a_level_with_one_outcome_has_a_finite_effect_even_as_the_reference(level):
    dosages, y = scored(np.random.default_rng(4), [0])
    site = np.array(list("abc"))[np.arange(300) % 3]
    design = designed(dosages, {"y": np.where(site == level, 1, y), "site": site}, Terms(factors=(("site",),)), 2, True)
    fit = fitted(method("bayesian_ridge"), design)
    assert fit.variances.converged
    assert np.abs(fit.effects.fixed).max() < 8
    assert [(notice.code, f"site[{level}]" in notice.message) for notice in fit.notices] == [("one_outcome", True)]
    assert fit.probabilities(np.flatnonzero(site == level))[:, 1].mean() > 0.97
    others = fitted(method("bayesian_ridge"), design, np.where(site == level, np.nan, y))
    assert np.corrcoef(genetic_values(fit), genetic_values(others))[0, 1] > 0.99


@pytest.mark.parametrize("how", [method("bayes_c", 200), Threshold(VarianceRule())], ids=["bayes_c", "gblup"])
@pytest.mark.parametrize("factor", [2.0**-10, 2.0**14])
def test_a_common_factor_of_the_weights_changes_only_the_unit_of_the_liability(how, factor):
    rng = np.random.default_rng(9)
    dosages, y = scored(rng, [-1, 0, 0.5], individuals=120)
    site, weight = np.arange(120) % 3, rng.uniform(0.5, 2, 120)
    records = {"y": y * (site > 0), "site": site, "age": rng.normal(size=120)}
    terms = Terms(factors=(("site",),), covariates=(Slope(("age",)),), weights="weight")
    plain, scaled = (
        fitted(how, designed(dosages, records | {"weight": own * weight}, terms, ordinal=True)) for own in (1, factor)
    )
    assert_allclose(genetic_values(scaled) * np.sqrt(factor), genetic_values(plain), atol=1e-3)
    assert_allclose(scaled.effects.fixed * np.sqrt(factor), plain.effects.fixed, atol=1e-3)


def test_a_score_that_one_marker_decides_is_ranked_and_the_marker_found():
    dosages = unrelated(np.random.default_rng(7), 200, 50)
    y = np.where(dosages[:, 4] > np.median(dosages[:, 4]) - 0.5, 1, 0)
    fit = fitted(method("bayes_c", 1500), designed(dosages, {"y": y}, ordinal=True))
    assert fit.variances.converged
    assert fit.marker_columns["inclusion_probability"][4] > 0.99
    assert np.abs(fit.predict(np.arange(200)).predicted - y).mean() < 0.1


def test_a_score_whose_chains_differ_in_more_than_its_scale_has_not_converged():
    dosages, y = scored(np.random.default_rng(8), [1.8], individuals=200, markers=400, heritability=0.9)
    fit = fitted(
        method("bayesian_ridge", 100, given(genetic=20, residual=1)), designed(dosages, {"y": y}, ordinal=True)
    )
    assert [notice.code for notice in fit.notices] == ["not_converged"]


def test_liabilities_are_drawn_far_out_in_either_tail():
    rng = np.random.default_rng(5)
    for lower, upper in [(50, np.inf), (-np.inf, -50), (-40.1, -40), (-1, 2), (-np.inf, 9)]:
        draws = truncated_normals(rng, np.full(2000, float(lower)), np.full(2000, float(upper)))
        assert stats.kstest(draws, stats.truncnorm(lower, upper).cdf).pvalue > 0.001


def test_a_score_has_one_residual_variance():
    dosages, y = scored(np.random.default_rng(6), [0], individuals=40)
    design = designed(dosages, {"y": y, "site": np.arange(40) % 2}, Terms(residual_by="site"), ordinal=True)
    with pytest.raises(InputError, match="cannot take `residual_by`"):
        fitted(method(), design)
