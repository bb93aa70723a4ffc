"""Hybrids from their parents' genotypes, against the dense formula."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from tests.harness.textbook import Dense, Panel, assert_at_the_optimum, blup

PANEL = Panel.of(np.random.default_rng(0), 30, 150, missing=0)
IDS = np.array(PANEL.ids)
MODEL = {"parents": ["female", "male"]}
FIELDS = {"traits": ["y"], "markers": {"min_maf": 0}}


def K_of(pool):
    """Among all lines, with the pool's frequencies and the markers that vary in it."""
    x = PANEL.dosages[:, PANEL.dosages[pool].std(axis=0) > 0]
    p = x[pool].mean(axis=0) / 2
    return (x - 2 * p) @ (x - 2 * p).T / (2 * np.sum(p * (1 - p)))


def kernels(pools, left, right):
    (a, b), (c, d) = left.T[:, :, None], right.T
    if len(pools) == 1:
        K = K_of(pools[0])
        return {"gca": K[a, c] + K[a, d] + K[b, c] + K[b, d], "sca": K[a, c] * K[b, d] + K[a, d] * K[b, c]}
    first, second = map(K_of, pools)
    return {"gca[female]": first[a, c], "gca[male]": second[b, d], "sca": first[a, c] * second[b, d]}


def table_of(pairs):
    return pl.DataFrame(
        {"id": [f"H{a:02}-{b:02}" for a, b in pairs], "female": IDS[pairs[:, 0]], "male": IDS[pairs[:, 1]]}
    )


def program(bench, pools):
    """The last five lines are no parents, and are not in the fit's genotypes."""
    rng = np.random.default_rng(len(pools))
    pairs = np.array([(a, b) for a in pools[0] for b in pools[-1] if a < b and rng.random() < 0.6])
    parts = kernels(pools, pairs, pairs) | {"residual": np.eye(len(pairs))}
    y = rng.multivariate_normal(np.zeros(len(pairs)), sum(parts.values()), method="eigh")
    records = bench.upload("phenotypes", table_of(pairs).with_columns(y=y))
    data = {"genotypes": bench.upload("genotypes", PANEL.table()[:25]), "phenotypes": records}
    return bench.run("fit", data, model=MODEL, **FIELDS), pairs, Dense(np.ones((len(y), 1)), y, parts), data


def expected(fit, dense, pools, tested, pairs):
    """The genetic value, its PEV, and the same for the total."""
    variances = fit.variances
    c, own = kernels(pools, tested, pairs), kernels(pools, pairs, pairs)
    sums = [[name for name in c if name != "sca"], list(c)]
    weighted = [
        (sum(variances[n] * c[n] for n in names), sum(variances[n] * np.diag(own[n]) for n in names)) for names in sums
    ]
    return np.vstack([blup(dense, variances, *each) for each in weighted]).T


VALUES = ("genetic_value", "pev", "total_value", "total_pev")
POOLS = {"two pools": [np.arange(12), np.arange(12, 25)], "a diallel": [np.arange(25)]}


@pytest.mark.parametrize("pools", POOLS.values(), ids=POOLS)
def test_hybrids_and_their_lines_are_the_dense_formulas(bench, pools):
    fit, tested, dense, _ = program(bench, pools)
    assert_at_the_optimum(fit, dense)
    assert_allclose(fit["predictions"][VALUES], expected(fit, dense, pools, tested, tested), atol=1e-6)
    gca = dict(fit["combining_ability"]["id", "gca"].iter_rows())
    sums = [gca[a] + gca[b] for a, b in fit["predictions"]["parent1", "parent2"].iter_rows()]
    assert_allclose(sums, fit["predictions"]["genetic_value"], atol=1e-9)
    assert fit["combining_ability"].filter(rank=1).height == len(pools)
    assert fit["summary"]["rank_by"].item() == "total_value"


@pytest.mark.parametrize("pools", POOLS.values(), ids=POOLS)
def test_untested_pairs_and_new_lines_are_scored(bench, pools):
    fit, tested, dense, _ = program(bench, pools)
    everyone = bench.run("predict", {}, fit=fit.id)["predictions"]
    pairs = np.searchsorted(IDS, everyone["parent1", "parent2"].to_numpy().astype(str))
    assert len(pairs) == (12 * 13 if len(pools) == 2 else 25 * 24 // 2)
    assert_allclose(everyone[VALUES], expected(fit, dense, pools, tested, pairs), atol=1e-6)
    assert set(fit["predictions"]["id"]) < set(everyone["id"])

    pairs = np.array([(0, 27), (26, 20), (26, 29)])
    data = {
        "genotypes": bench.upload("genotypes", PANEL.table()[25:]),
        "phenotypes": bench.upload("phenotypes", table_of(pairs)),
    }
    scored = bench.run("predict", data, fit=fit.id)
    assert_allclose(scored["predictions"][VALUES], expected(fit, dense, pools, tested, pairs), atol=1e-6)
    assert {"L0026", "L0027", "L0029"} < set(scored["combining_ability"]["id"])


def test_a_pair_is_put_the_right_way_round_or_left_out(bench):
    fit, *_ = program(bench, POOLS["two pools"])
    planned = bench.upload("phenotypes", table_of(np.array([(1, 20), (20, 1), (1, 2), (1, 28)])))
    scored = bench.run("predict", {"phenotypes": planned}, fit=fit.id)
    assert scored["predictions"]["total_value"].n_unique() == 1 and len(scored["predictions"]) == 2
    assert dict(scored["excluded"].filter(kind="individual")["name", "reason"].iter_rows()) == {
        "H01-02": "has both parents in one pool",
        "H01-28": "has a parent that is not in the genotypes",
    }


def test_a_hybrid_with_two_pairs_of_parents_is_refused(bench):
    plots = table_of(np.array([(0, 12), (1, 13), (2, 14)])).with_columns(
        id=pl.Series(["a", "a", "b"]), y=pl.Series([1, 2, 4])
    )
    data = {"genotypes": bench.upload("genotypes", PANEL.table()), "phenotypes": bench.upload("phenotypes", plots)}
    assert "ambiguous_parents: The hybrid 'a'" in bench.refusal("fit", data, model=MODEL, **FIELDS)


@pytest.mark.parametrize(
    "model", [{"relationship": "identity"}, {"gxe": "site"}, {"gxe": "site", "gxe_covariance": "unstructured"}]
)
def test_plots_of_hybrids_with_checks(bench, model):
    rng = np.random.default_rng(0)
    pairs = np.array([(a, b) for a in range(8) for b in range(12, 20)]).repeat(4, axis=0)
    plots = table_of(pairs).with_columns(
        site=np.arange(len(pairs)) % 2, y=rng.normal(size=30)[pairs].sum(axis=1) + rng.normal(size=len(pairs))
    )
    plots = pl.concat([plots, pl.DataFrame({"id": "check", "site": [0, 1], "y": [3.0, 4.0]})], how="diagonal")
    data = {"phenotypes": bench.upload("phenotypes", plots)}
    data |= {} if "relationship" in model else {"genotypes": bench.upload("genotypes", PANEL.table())}
    fit = bench.run("fit", data, traits=["y"], model=MODEL | {"unlinked": "fixed", "factors": ["site"]} | model)
    assert fit["summary"]["n"].item() == len(plots) and "unlinked[check]" in fit["coefficients"]["term"]
    assert_allclose(
        bench.run("predict", {}, fit=fit.id).column("predictions", "total_value"),
        fit.column("predictions", "total_value"),
        atol=1e-8,
    )


def test_a_smaller_panel_makes_new_lines_no_more_certain(bench):
    fit, *_ = program(bench, POOLS["two pools"])
    planned = bench.upload("phenotypes", table_of(np.array([(a, 20) for a in range(25, 30)])))
    batches = (bench.upload("genotypes", PANEL.table()[25:, :width], ploidy=2) for width in (None, 80))
    full, small = (
        bench.run("predict", {"genotypes": each, "phenotypes": planned}, fit=fit.id)["predictions"] for each in batches
    )
    assert small["pev"].mean() > 0.9 * full["pev"].mean()


def test_a_parent_that_the_pedigree_lacks_is_an_unrelated_founder_with_a_warning(bench):
    _, _, _, data = program(bench, [np.arange(12), np.arange(12, 25)])
    lines = pl.DataFrame({"id": IDS[:25], "sire": [f"S{i % 4}" for i in range(25)], "dam": None})
    pedigree = {"pedigree": bench.upload("pedigree", lines)}
    model = MODEL | {"relationship": "pedigree"}
    fit = bench.run("fit", pedigree | {"phenotypes": data["phenotypes"]}, traits=["y"], model=model)
    planned = bench.upload("phenotypes", table_of(np.array([(0, 12), (26, 12)])))
    done = bench.run("predict", pedigree | {"phenotypes": planned}, fit=fit.id)
    assert done.warnings["founders_added"].startswith("1 of 3 parents are not in the pedigree")
    gca = dict(fit["combining_ability"].select("id", "gca").iter_rows())
    assert_allclose(done.column("predictions", "genetic_value"), [gca[IDS[0]] + gca[IDS[12]], gca[IDS[12]]], atol=1e-9)


@pytest.mark.parametrize("reciprocals_first", [True, False])
def test_reciprocals_under_one_id_make_one_pool_in_any_order_of_the_records(bench, reciprocals_first):
    crosses = table_of(np.array([(a, b) for a in range(6) for b in range(6, 12)]))
    plots = pl.concat([crosses, crosses.head(5).with_columns(female="male", male="female")])
    plots = plots.with_columns(y=np.random.default_rng(3).normal(size=len(plots)))
    records = bench.upload("phenotypes", plots.reverse() if reciprocals_first else plots)
    data = {"genotypes": bench.upload("genotypes", PANEL.table()), "phenotypes": records}
    assert bench.run("fit", data, model=MODEL, **FIELDS)["combining_ability"]["pool"].to_list() == ["female:male"] * 12
