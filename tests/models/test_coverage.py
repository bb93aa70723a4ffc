"""Intervals of genetic values where the variances are poorly known. The traits of a job are the replicates."""

import numpy as np
import polars as pl
import pytest

from tests.harness.textbook import Panel

LEAST_COVERAGE = 0.92


def covered(bench, panel, g, y, **model):
    """Whether each interval holds its true value, and the fit."""
    traits = [f"t{k:03}" for k in range(len(g))]
    records = pl.from_numpy(y.T, traits, orient="row").with_columns(id=pl.Series(panel.ids))
    data = {"genotypes": bench.upload("genotypes", panel.table()), "phenotypes": bench.upload("phenotypes", records)}
    fit = bench.run("fit", data, traits=traits, model=model)
    table = fit["predictions"].sort("trait", "id")
    return pl.Series(g.ravel()).is_between(table["lower"], table["upper"]).to_numpy(), fit


@pytest.mark.parametrize(("individuals", "heritability"), [(100, 0.2), (300, 0.1), (100, 0.8)])
def test_intervals_allow_for_the_estimated_variances(bench, individuals, heritability):
    rng = np.random.default_rng(1)
    panel = Panel.of(rng, individuals, 500)
    g = np.sqrt(heritability) * np.array([panel.genetic_values(rng) for _ in range(100)])
    inside, _ = covered(bench, panel, g, g + np.sqrt(1 - heritability) * rng.normal(size=g.shape))
    assert LEAST_COVERAGE <= inside.mean() < 0.99


def test_intervals_of_traits_that_are_fitted_together(bench):
    rng, inside = np.random.default_rng(2), []
    panel = Panel.of(rng, 150, 500)
    mixing = np.linalg.cholesky([[0.2, 0.15], [0.15, 0.4]])
    for _ in range(40):
        g = mixing @ np.array([panel.genetic_values(rng) for _ in range(2)])
        inside.append(covered(bench, panel, g, g + 0.8 * rng.normal(size=g.shape), method="multitrait_gblup")[0])
    assert LEAST_COVERAGE <= np.mean(inside) < 0.99


def test_a_fit_at_a_boundary_claims_no_certainty(bench):
    """With 60 individuals, many estimates of a heritability of 0.6 end at 0 or at 1."""
    rng = np.random.default_rng(3)
    panel = Panel.of(rng, 60, 500)
    g = np.sqrt(0.6) * np.array([panel.genetic_values(rng) for _ in range(100)])
    inside, fit = covered(bench, panel, g, g + np.sqrt(0.4) * rng.normal(size=g.shape))
    heritability = fit.column("summary", "heritability", by="trait")
    at_one = heritability > 0.999
    assert at_one.sum() >= 5
    assert inside.reshape(100, -1)[at_one].mean() > 0.7
    assert fit["predictions"]["reliability"].max() < 0.99
    assert (fit["predictions"]["upper"] - fit["predictions"]["lower"]).min() > 0.5
