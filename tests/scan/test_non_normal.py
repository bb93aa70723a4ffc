"""Skewed and rare traits: the saddlepoint test against exact tails, by invariance, and by seeded calibration."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import stats

from kinfold.core.base import linear
from kinfold.core.data import markers
from kinfold.core.scan.saddlepoint import Cumulants, sums_of, two_sided
from tests.harness.textbook import ROUTES, Panel, dense_model, routed
from tests.scan.uploads import uploaded


def rare_alleles(rng, individuals=200, count=300):
    """Inbred lines, with frequencies from 0.02 to 0.3."""
    return Panel(2.0 * (rng.random((individuals, count)) < np.geomspace(0.02, 0.3, count)))


@pytest.mark.parametrize(("terms", "z"), [(5, 3), (5, 5), (40, 3), (40, 5)])
def test_the_tail_of_a_sum_of_exponentials_is_the_gamma_distributions(terms, z):
    u = stats.expon.ppf((np.arange(100_000) + 0.5) / 100_000)
    cumulants = Cumulants.of(u)
    sums = sums_of(np.full((1, terms), terms**-0.5), cumulants.variance)
    reach = z * np.sqrt(terms)
    exact = stats.gamma.sf(terms + reach, terms) + stats.gamma.cdf(terms - reach, terms)
    assert 10 ** -two_sided(np.array([z]), sums, cumulants)[0] == pytest.approx(exact, rel=0.1)


def skewed(bench, route):
    panel, records, model, data = routed(bench, route)
    Z = dense_model(panel, records, model)[1]
    extreme = records["id"].is_in(records["id"].unique().sort()[:2].to_list()).to_numpy()
    records = records.with_columns(y=records["y"].to_numpy() + 12 * extreme + 3 * Z @ panel.filled[:, 0])
    return panel, records, model, data | {"phenotypes": bench.upload("phenotypes", records)}


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_weighs_the_residuals_as_the_dense_formula_does(bench, route):
    panel, records, model, data = skewed(bench, route)
    done = bench.run("gwas", data, traits=["y"], model=model, test="saddlepoint")
    dense, Z = dense_model(panel, records, model)
    recorded = Z.any(axis=0)
    P = dense.P(done.variances)
    P /= dense.y @ P @ dense.y / (len(Z) - dense.X.shape[1])
    Py, P = Z[:, recorded].T @ P @ dense.y, Z[:, recorded].T @ P @ Z[:, recorded]
    u = Py / np.sqrt(np.diag(P))
    shape = done["summary"].select("residual_skewness", "residual_excess_kurtosis").row(0)
    assert_allclose(shape, (stats.skew(u), stats.kurtosis(u)), atol=1e-6)

    retested = done["associations"].filter(test="saddlepoint")
    x = panel.filled[recorded][:, [panel.names.index(name) for name in retested["marker"]]].T
    length = np.sqrt(np.sum(x @ P * x, axis=1))
    cumulants = Cumulants.of(u)
    sums = sums_of(x @ P / np.sqrt(np.diag(P)) / length[:, None], cumulants.variance)
    assert_allclose(retested["neg_log10_p"], two_sided(x @ Py / length, sums, cumulants), atol=0.005)
    by_t = 2 * stats.t.sf(done["associations"]["statistic"].abs(), len(Z) - dense.X.shape[1] - 1)
    assert len(retested) == (by_t < 0.05).sum() > 0


@pytest.mark.parametrize("model", [{}, {"method": "ols"}])
@pytest.mark.parametrize(("carriers", "cases"), [(4, 2), (2, 2), (12, 3)])
def test_a_rare_allele_in_the_few_cases_gets_about_its_exact_p_value(bench, model, carriers, cases):
    panel = Panel.of(np.random.default_rng(1), 60, 100, missing=0)
    panel.dosages[:, 0] = 2 * np.isin(np.arange(60), np.arange(carriers) * 5)
    records = pl.DataFrame({"id": panel.ids, "y": np.isin(np.arange(60), np.arange(cases) * 5).astype(int)})
    data, exact = uploaded(bench, panel, records), stats.hypergeom.sf(cases - 1, 60, cases, carriers)
    done = bench.run("gwas", data, traits=["y"], model=model)
    assert exact / 2 < done["associations"]["p_value"][0] < exact * 3
    assert done["summary"].select("test", "significant").row(0) == ("saddlepoint", 0)
    assert "non_normal_residuals" not in done.warnings
    by_t = bench.run("gwas", data, traits=["y"], model=model, test="t")
    assert by_t["associations"]["significant"][0] and "skewness" in by_t.warnings["non_normal_residuals"]


@pytest.mark.parametrize(
    ("fields", "repeats"),
    [
        ({}, 1),
        ({"model": {"method": "ols", "covariates": ["age"]}}, 1),
        ({"model": {"weights": "weight", "factors": ["site"]}}, 1),
        ({"variance": "per_marker"}, 1),
        ({"leave_one_chromosome_out": True}, 1),
        ({}, 2),
    ],
    ids=str,
)
def test_traits_without_genetics_seldom_get_a_hit(bench, fields, repeats):
    """15 lognormal and 15 rare 0/1 traits. At a rate of 5%, more than 4 with a hit has a chance of 0.016."""
    rng = np.random.default_rng(1)
    panel, N = rare_alleles(rng), 200 * repeats
    z = rng.normal(size=(200, 30)).repeat(repeats, axis=0) + 0.3 * rng.normal(size=(N, 30))
    y = pl.from_numpy(np.hstack([np.exp(z[:, :15]), z[:, 15:] > 1.8]))
    columns = {"age": rng.normal(size=N), "weight": rng.uniform(1, 2, N), "site": rng.integers(5, size=N)}
    data = uploaded(bench, panel, y.with_columns(id=np.repeat(panel.ids, repeats), **columns))
    done = bench.run("gwas", data, traits=y.columns, **fields)
    by_t = done["associations"].filter(pl.col("statistic").abs() > stats.t.isf(0.05 / 300 / 2, 190))
    assert (done["summary"]["significant"] > 0).sum() <= 4 and by_t["trait"].n_unique() >= 12
    assert set(done["summary"]["test"]) == {"saddlepoint"}


def test_planted_loci_are_found(bench):
    rng = np.random.default_rng(2)
    panel = rare_alleles(rng, 400)
    z = rng.normal(size=(400, 20)) + 0.7 * panel.W[:, -20:]
    y = pl.from_numpy(np.hstack([np.exp(z[:, :10]), z[:, 10:] > 1.5]), panel.names[-20:])
    done = bench.run("gwas", uploaded(bench, panel, y.with_columns(id=pl.Series(panel.ids))), traits=y.columns)
    assert len(done["associations"].filter("significant", pl.col("trait") == pl.col("marker"))) >= 18


def test_a_major_gene_that_alone_skews_the_trait_keeps_its_t_test(bench):
    rng = np.random.default_rng(3)
    panel = rare_alleles(rng, 300)
    records = pl.DataFrame({"id": panel.ids, "y": 4 * panel.dosages[:, 180] + rng.normal(size=300)})
    data = uploaded(bench, panel, records)
    default, by_t = (
        bench.run("gwas", data, traits=["y"], model={"method": "ols"}, test=test) for test in ("auto", "t")
    )
    assert default["summary"]["test"].item() == "saddlepoint"
    assert_frame_equal(*(each["associations"].filter(marker="m0180") for each in (default, by_t)))


def test_a_rule_does_not_choose_the_allele_of_a_few_extreme_records(bench):
    rng = np.random.default_rng(4)
    panel = rare_alleles(rng)
    panel.dosages[:, 0] = 2 * (np.arange(200) < 4)
    y = 0.5 * panel.dosages[:, -1] + rng.normal(size=200) + 12 * (np.arange(200) == 0)
    data = uploaded(bench, panel, pl.DataFrame({"id": panel.ids, "y": y}))
    assert bench.run("gwas", data, traits=["y"], test="t")["associations"]["significant"][0]
    fit = bench.run("fit", data, traits=["y"], model={"fixed_markers": {"significant": 0.05}})
    assert fit["coefficients"]["term"].to_list() == ["intercept", "m0299"]


@pytest.mark.parametrize("fields", [{}, {"variance": "per_marker"}, {"leave_one_chromosome_out": True}], ids=str)
def test_units_alleles_other_traits_shards_and_precision_move_no_p_value(bench, fields, monkeypatch):
    rng = np.random.default_rng(5)
    panel = Panel.of(rng, 100, 150)
    y = np.exp(panel.genetic_values(rng) + rng.normal(size=100))
    y[:4] = np.nan
    records = pl.DataFrame({"id": panel.ids, "y": y, "a": rng.normal(size=100), "b": rng.exponential(size=100)})
    plain = bench.run("gwas", uploaded(bench, panel, records), traits=["y"], **fields)["associations"]
    assert "saddlepoint" in plain["test"]

    data = uploaded(bench, Panel(2 - panel.dosages), records.reverse().with_columns(y=7 - 1e6 * pl.col("y")))
    bench.shard_operations = 1e6
    monkeypatch.setattr(markers, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(linear, "SINGLE_PRECISION_ABOVE", -1)
    other = bench.run("gwas", data, traits=["a", "y", "b"], **fields)
    assert other.shards > 1
    assert_allclose(other["associations"].filter(trait="y")["neg_log10_p"], plain["neg_log10_p"], atol=2e-3)
