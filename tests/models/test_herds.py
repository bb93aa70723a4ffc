"""Maternal effects, parent groups and single step, against the dense formula and from the stored model."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from kinfold.core.mixed.solvers import direct_solver
from tests.harness.textbook import Dense, Panel, assert_at_the_optimum, blup, indicators, pedigree_matrix

SIZE, YEARS = 60, 4
N = SIZE * YEARS
IDS = np.array([f"A{i:03}" for i in range(N)])


def herd():
    """Six sires and fifteen dams a year. The last year has no records."""
    rng = np.random.default_rng(0)
    parents, haplotypes = np.full((N, 2), -1), rng.random((N, 2, 200)) < rng.uniform(0.2, 0.8, 200)
    for i in range(SIZE, N):
        parents[i] = (i // SIZE - 1) * SIZE + np.array([2 * rng.integers(6), 1 + 2 * rng.integers(15)])
        haplotypes[i] = np.where(rng.random((2, 200)) < 0.5, haplotypes[parents[i], 0], haplotypes[parents[i], 1])
    panel = Panel(haplotypes.sum(axis=1).astype(float))
    animal = np.arange(SIZE, N - SIZE)
    group = animal // 20
    y = (
        group
        + panel.genetic_values(rng)[animal]
        + panel.genetic_values(rng)[parents[animal, 1]]
        + rng.normal(size=len(animal))
    )
    columns = {"dam": IDS[parents[animal, 1]], "group": group, "y": y, "z": y + rng.normal(size=len(y))}
    return parents, panel.table().with_columns(id=pl.Series(IDS)), animal, pl.DataFrame({"id": IDS[animal]} | columns)


PARENTS, GENOTYPES, ANIMAL, RECORDS = herd()
A, Z, X, Y = pedigree_matrix(PARENTS), np.eye(N)[ANIMAL], indicators(RECORDS["group"]), RECORDS["y"].to_numpy()
NAMES = np.append(IDS, None)
PEDIGREE = pl.DataFrame({"id": IDS, "sire": NAMES[PARENTS[:, 0]].tolist(), "dam": NAMES[PARENTS[:, 1]].tolist()})
PEDIGREE = PEDIGREE.with_columns(
    sex=pl.Series(["M", "F"] * (N // 2)), born=pl.Series([f"{2020 + i // SIZE}-03-{1 + i % 28:02}" for i in range(N)])
)
GENOTYPED = np.flatnonzero((np.arange(N) % 3 == 0) & (np.arange(N) >= SIZE) & (np.arange(N) < N - 30))
MODEL = {"relationship": "pedigree", "factors": ["group"]}
GIVEN = {"genetic": 1, "residual": 1.5}


@pytest.fixture(params=["dense", "sparse"])
def solver(request, monkeypatch):
    if request.param == "sparse":
        monkeypatch.setattr("kinfold.core.mixed.solvers.MOST_DENSE", 0)


@pytest.fixture
def iterating(monkeypatch):
    """As if the herd were too large to factorise."""
    monkeypatch.setattr("kinfold.core.mixed.solvers.DIRECT_OPERATIONS", 0)
    monkeypatch.setattr("kinfold.core.fitting.effects.MOST_UNLISTED", 0)


def data_of(bench, pedigree=PEDIGREE, genotyped=None, **options):
    data = {
        "pedigree": bench.upload("pedigree", pedigree, **options),
        "phenotypes": bench.upload("phenotypes", RECORDS),
    }
    return data if genotyped is None else data | {"genotypes": bench.upload("genotypes", GENOTYPES[genotyped])}


def found(job, *columns):
    return job["predictions"].sort("id")[columns].to_numpy().T


def test_maternal_effects_are_the_dense_formulas(bench, solver):
    fit = bench.run("fit", data_of(bench), traits=["y"], model=MODEL | {"maternal": "dam"})
    variances, M = fit.variances, np.eye(N)[PARENTS[ANIMAL, 1]]
    parts = {"genetic": Z @ A @ Z.T, "maternal": M @ A @ M.T, "maternal_covariance": Z @ A @ M.T + M @ A @ Z.T}
    dense = Dense(X, Y, parts | {"residual": np.eye(len(Y))})
    assert fit["summary"]["log_likelihood"].item() == pytest.approx(dense.log_likelihood(variances))
    direct, crossed, maternal = (variances[name] for name in ("genetic", "maternal_covariance", "maternal"))
    expected = blup(dense, variances, (direct * Z + crossed * M) @ A, direct * np.diag(A))
    assert_allclose(found(fit, "genetic_value", "pev"), expected, atol=1e-6)
    assert_allclose(
        found(fit, "maternal_value")[0], blup(dense, variances, (crossed * Z + maternal * M) @ A, 0)[0], atol=1e-6
    )
    assert_allclose(fit["residuals"]["residual"], variances["residual"] * dense.P(variances) @ Y, atol=1e-6)
    scored = bench.run("predict", data_of(bench), fit=fit.id)["predictions"].drop_nulls("record").sort("record")
    assert_allclose(scored["predicted"], fit["residuals"]["fitted"], atol=1e-8)


@pytest.mark.parametrize("method", ["gblup", "multitrait_gblup"])
def test_variances_are_taken_from_an_earlier_fit(bench, method):
    model = MODEL | {"maternal": "dam", "method": method}
    first = bench.run("fit", data_of(bench), traits=["y", "z"], model=model)
    again = bench.run("fit", data_of(bench), traits=["z", "y"], model=model | {"variances": {"from": first.id}})
    columns = ("genetic_value", "maternal_value", "pev")
    assert_allclose(*(each["predictions"].sort("trait", "id")[columns] for each in (first, again)), atol=1e-5)
    assert again["summary"]["variance_records"].null_count() == 2
    message = bench.refusal("fit", data_of(bench), traits=["y"], model=MODEL | {"variances": {"from": first.id}})
    assert "'maternal'" in message and "exactly these components: genetic, residual" in message


def test_parent_groups_are_fixed_effects_in_the_genetic_value(bench, solver):
    names = np.where(np.arange(N) % 4 < 2, "home", "abroad")
    pedigree = PEDIGREE.with_columns(pl.col("sire", "dam").fill_null(pl.Series(names)))
    Q = np.zeros(N)
    for i, own in enumerate(PARENTS):
        Q[i] = Q[own].mean() if own[0] >= 0 else names[i] == "abroad"
    data = data_of(bench, pedigree, groups=["home", "abroad"])
    fit = bench.run("fit", data, traits=["y"], model=MODEL | {"variances": GIVEN})
    dense = Dense(np.column_stack([X, Z @ Q]), Y, {"genetic": Z @ A @ Z.T, "residual": np.eye(len(Y))})
    x = np.column_stack([np.zeros((N, X.shape[1])), Q - Q.mean()])
    assert_allclose(found(fit, "genetic_value", "pev"), blup(dense, GIVEN, Z @ A, np.diag(A), x), atol=1e-6)
    assert not fit.warnings
    calf = pl.DataFrame({"id": ["new", "stranger"], "sire": ["A180", "other"], "dam": ["A181", "other"]})
    longer = bench.upload("pedigree", pl.concat([pedigree, calf], how="diagonal"), groups=["home", "abroad", "other"])
    (values,) = found(bench.run("predict", {"pedigree": longer}, fit=fit.id), "genetic_value")
    assert_allclose(values, [*found(fit, "genetic_value")[0], values[180:182].mean(), 0], atol=1e-8)


def blended(animals):
    """G among some animals, with the frequencies and the scaling of the fit's genotyped."""
    x = GENOTYPES.drop("id").to_numpy()
    x = x[:, x[GENOTYPED].std(axis=0) > 0]
    p = x[GENOTYPED].mean(axis=0) / 2
    raw = 0.95 * (x - 2 * p) @ (x - 2 * p).T / (2 * np.sum(p * (1 - p))) + 0.05 * A
    own = np.ix_(GENOTYPED, GENOTYPED)
    scale = (np.diag(A[own]).mean() - A[own].mean()) / (np.diag(raw[own]).mean() - raw[own].mean())
    return (A[own].mean() + scale * (raw - raw[own].mean()))[np.ix_(animals, animals)]


def H_with(animals):
    inverse = np.linalg.inv(A)
    inverse[np.ix_(animals, animals)] += np.linalg.inv(blended(animals)) - np.linalg.inv(A[np.ix_(animals, animals)])
    return np.linalg.inv(inverse)


def single_step(bench, pedigree=PEDIGREE, **model):
    model = MODEL | {"relationship": "single_step"} | model
    return bench.run("fit", data_of(bench, pedigree, GENOTYPED), traits=["y"], model=model, markers={"min_maf": 0})


def test_a_single_step_is_the_dense_formulas(bench, solver):
    fit, H = single_step(bench), H_with(GENOTYPED)
    dense = Dense(X, Y, {"genetic": Z @ H @ Z.T, "residual": np.eye(len(Y))})
    assert_at_the_optimum(fit, dense)
    G = fit.variances["genetic"] * H
    value, pev = blup(dense, fit.variances, Z @ G, np.diag(G))
    assert_allclose(found(fit, "genetic_value", "pev", "reliability"), [value, pev, 1 - pev / np.diag(G)], atol=1e-6)
    assert_allclose(found(fit, "inbreeding")[0], np.diag(A) - 1, atol=1e-12)
    markers = fit["marker_effects"]
    by_markers = GENOTYPES[GENOTYPED][markers["marker"].to_list()].to_numpy() @ markers["effect"].to_numpy()
    assert np.corrcoef(by_markers, value[GENOTYPED])[0, 1] > 0.995
    again = bench.run("predict", data_of(bench, genotyped=GENOTYPED), fit=fit.id)
    columns = ("genetic_value", "pev", "reliability", "lower")
    assert_allclose(found(again, *columns), found(fit, *columns), atol=1e-9)


def test_a_newly_genotyped_animal_gets_what_a_new_run_would_give(bench):
    fit, new = single_step(bench, PEDIGREE[:-30], variances=GIVEN), np.arange(N - 30, N - 10)
    batch = bench.upload("genotypes", GENOTYPES[new])
    scored = bench.run("predict", {"genotypes": batch, "pedigree": bench.upload("pedigree", PEDIGREE)}, fit=fit.id)
    H = H_with(GENOTYPED)
    dense = Dense(X, Y, {"genetic": Z @ H @ Z.T, "residual": np.eye(len(Y))})
    G = blended(np.append(GENOTYPED, new))
    c = H[:, GENOTYPED] @ np.linalg.solve(blended(GENOTYPED), G[: len(GENOTYPED), len(GENOTYPED) :])
    value, pev = blup(dense, GIVEN, Z @ c, np.diag(G)[len(GENOTYPED) :])
    values, pevs = found(scored, "genetic_value", "pev")
    assert_allclose(values[new], value, atol=1e-6)
    assert np.abs(pevs[new] - pev).mean() < 0.05
    assert_allclose(values[-10:], values[PARENTS[-10:]].mean(axis=1), atol=1e-9)
    alone = bench.run("predict", {"genotypes": batch}, fit=fit.id)
    assert np.corrcoef(found(alone, "genetic_value")[0], value)[0, 1] > 0.995
    assert alone.warnings["founders_added"].startswith("20 of 20 genotyped individuals are not in the pedigree")
    assert "founders_added" not in scored.warnings


def test_no_genotyped_animal_is_taken_as_a_founder_without_a_warning(bench):
    young = GENOTYPED[GENOTYPED >= N - SIZE]
    shorter = bench.upload("pedigree", PEDIGREE[: N - SIZE])
    later = bench.run("predict", {"pedigree": shorter}, fit=single_step(bench, variances=GIVEN).id)
    assert later.warnings["founders_added"].startswith(f"{len(young)} of {len(GENOTYPED)} genotyped individuals")
    lacking = single_step(bench, PEDIGREE[: N - SIZE], variances=GIVEN)
    again = bench.run("predict", {"genotypes": bench.upload("genotypes", GENOTYPES[young])}, fit=lacking.id)
    assert again.warnings["founders_added"].startswith(f"{len(young)} of {len(young)} genotyped individuals")
    assert "founders_added" not in bench.run("predict", {"pedigree": shorter}, fit=lacking.id).warnings


def test_a_cross_of_an_ungenotyped_animal_asks_for_the_pedigree(bench):
    fit = single_step(bench, variances=GIVEN)
    sexes = {"fit": fit.id, "males": [IDS[GENOTYPED[0]]], "females": [IDS[1]]}
    assert "give `data.pedigree`" in bench.refusal("crosses", {}, **sexes)
    assert bench.run("crosses", {"pedigree": bench.upload("pedigree", PEDIGREE)}, **sexes)["plan"].height == 1


@pytest.mark.parametrize(
    "model", [{}, {"maternal": "dam", "variances": GIVEN | {"maternal": 0.5, "maternal_covariance": -0.2}}]
)
@pytest.mark.parametrize("relationship", ["pedigree", "single_step"])
def test_iterating_gives_the_same_values_and_says_that_reliabilities_are_approximate(
    bench, request, relationship, model
):
    data = data_of(bench, PEDIGREE[:-30], GENOTYPED if relationship == "single_step" else None)
    model = MODEL | {"relationship": relationship, "variances": GIVEN} | model
    exact = bench.run("fit", data, traits=["y"], model=model)
    request.getfixturevalue("iterating")
    iterated = bench.run("fit", data, traits=["y"], model=model)
    assert [each["summary"]["reliabilities"].item() for each in (exact, iterated)] == ["exact", "approximate"]
    assert_allclose(found(iterated, "genetic_value"), found(exact, "genetic_value"), atol=1e-6)
    assert np.abs(found(iterated, "reliability") - found(exact, "reliability")).mean() < 0.05
    longer = {"pedigree": bench.upload("pedigree", PEDIGREE), "phenotypes": data["phenotypes"]}
    first, second = (bench.run("predict", longer, fit=each.id) for each in (exact, iterated))
    assert_allclose(found(second, "genetic_value", "predicted"), found(first, "genetic_value", "predicted"), atol=1e-6)
    assert np.abs(found(second, "reliability") - found(first, "reliability"))[0, -30:].mean() < 0.05


@pytest.fixture
def beyond_reach(monkeypatch):
    """A direct solver takes 80 observations, which are the groups from 5 on."""

    def small(model, solutions):
        return direct_solver(model, solutions) if len(model.y) <= 80 else None

    for module in ("mixed.solvers", "fitting.latest"):
        monkeypatch.setattr(f"kinfold.core.{module}.direct_solver", small)
    monkeypatch.setattr("kinfold.core.fitting.latest.FEWEST_RECORDS", 10)


def test_beyond_reach_the_variances_come_from_the_latest_records(bench, beyond_reach):
    fit = bench.run("fit", data_of(bench), traits=["y"], model=MODEL)
    assert fit["summary"]["n", "variance_records"].row(0) == (120, 80)
    assert "latest 80 of its 120 records" in fit.warnings["variances_from_latest_records"]
    latest = bench.run(
        "fit", data_of(bench), traits=["y"], model=MODEL, where=[{"column": "group", "op": "gt", "value": 4}]
    )
    assert_allclose(
        fit["variance_components"]["estimate", "se"], latest["variance_components"]["estimate", "se"], rtol=1e-4
    )
    dense = Dense(X, Y, {"genetic": Z @ A @ Z.T, "residual": np.eye(len(Y))})
    expected = blup(dense, fit.variances, fit.variances["genetic"] * Z @ A, 0)[0]
    assert_allclose(found(fit, "genetic_value")[0], expected, atol=1e-6)


def test_an_environment_that_the_latest_records_lack_takes_the_mean_of_the_others(bench, beyond_reach):
    site = np.where(RECORDS["group"] < 5, 0, 1 + ANIMAL % 3)
    data = data_of(bench) | {"phenotypes": bench.upload("phenotypes", RECORDS.with_columns(site=site))}
    model = MODEL | {"factors": ["group", "site"], "gxe": "site", "gxe_covariance": "unstructured"}
    fit = bench.run("fit", data, traits=["y"], model=model)
    latest = bench.run("fit", data, traits=["y"], model=model, where=[{"column": "site", "op": "gt", "value": 0}])
    sigma = fit["environment_correlations"]["covariance"].to_numpy().reshape(4, 4)
    assert_allclose(sigma[1:, 1:].ravel(), latest["environment_correlations"]["covariance"], atol=1e-3)
    assert sigma[0, 0] == pytest.approx(np.diag(sigma)[1:].mean())
    assert_allclose(sigma[0, 1:], sigma[1:, 1:].mean(axis=0))
    parts = {"genetic": sigma[np.ix_(site, site)] * (Z @ A @ Z.T), "residual": np.eye(len(Y))}
    dense = Dense(np.column_stack([X, site == 2, site == 3]), Y, parts)
    expected = blup(dense, {"genetic": 1, "residual": fit.variances["residual"]}, sigma[site, :1] * (Z @ A), 0)[0]
    assert_allclose(fit["environment_predictions"].sort("environment", "id")["genetic_value"][:N], expected, atol=1e-5)


def test_a_trait_that_the_latest_records_lack_is_named_as_the_cause(bench, beyond_reach):
    records = RECORDS.with_columns(z=pl.when(pl.col("group") < 5).then("z"))
    data = data_of(bench) | {"phenotypes": bench.upload("phenotypes", records)}
    refusal = bench.refusal("fit", data, traits=["y", "z"], model=MODEL | {"method": "multitrait_gblup"})
    assert refusal.startswith("variances_out_of_reach")
    assert "the latest 80 cannot stand in" in refusal
    assert "Trait 'z' has 0 training records" in refusal


def test_columns_are_carried_and_the_trend_is_by_year(bench):
    fit = bench.run("fit", data_of(bench), traits=["y"], model=MODEL, carry=["sex", "group"], trend="born")
    table = fit["predictions"].sort("id")
    assert table["sex"].to_list() == PEDIGREE["sex"].to_list()
    assert table["group"].drop_nulls().to_list() == RECORDS["group"].to_list()
    assert fit["trend"]["level", "individuals"].rows() == [(2020 + year, SIZE) for year in range(YEARS)]
    means = table["genetic_value", "inbreeding"].to_numpy().reshape(YEARS, SIZE, 2).mean(axis=1)
    assert_allclose(fit["trend"]["genetic_value", "inbreeding"], means, atol=1e-12)
    assert "unknown_column" in bench.refusal("fit", data_of(bench), traits=["y"], model=MODEL, carry=["colour"])


@pytest.mark.parametrize("use", [{"carry": ["pen"]}, {"trend": "pen"}])
@pytest.mark.parametrize(("kind", "table"), [("pedigree", PEDIGREE), ("phenotypes", RECORDS)])
def test_a_spreadsheets_error_is_not_carried(bench, kind, table, use):
    table = table.with_columns(pen=pl.when(id="A100").then(pl.lit("#REF!")).otherwise(pl.lit("7")))
    data = data_of(bench) | {kind: bench.upload(kind, table)}
    refusal = bench.refusal("fit", data, traits=["y"], model=MODEL, **use)
    assert refusal.startswith("spreadsheet_error") and all(word in refusal for word in ("'pen'", "'A100'", "'#REF!'"))
    data[kind] = bench.upload(kind, table, missing=["#REF!"])
    fit = bench.run("fit", data, traits=["y"], model=MODEL, carry=["pen"])
    assert fit["predictions"].filter(pl.col("id").is_in(["A100", "A101"])).sort("id")["pen"].to_list() == [None, 7]


@pytest.mark.parametrize("code", [None, "0", "unknown"])
def test_a_record_without_a_known_dam_stays_without_her_effects(bench, code):
    known = np.arange(len(Y)) % 4 > 0
    records = RECORDS.with_columns(dam=pl.when(pl.Series(known)).then("dam").otherwise(pl.lit(code, pl.String)))
    variances = GIVEN | {"maternal": 0.5, "maternal_covariance": 0, "dam": 0.3}
    model = MODEL | {"maternal": "dam", "random": ["dam"], "variances": variances}
    fit = bench.run(
        "fit", data_of(bench) | {"phenotypes": bench.upload("phenotypes", records)}, traits=["y"], model=model
    )
    M = np.eye(N)[PARENTS[ANIMAL, 1]] * known[:, None]
    dense = Dense(X, Y, {"genetic": Z @ A @ Z.T, "maternal": M @ A @ M.T, "dam": M @ M.T, "residual": np.eye(len(Y))})
    assert_allclose(found(fit, "genetic_value", "pev"), blup(dense, variances, Z @ A, np.diag(A)), atol=1e-6)
    assert "30 records" in fit.warnings["unknown_dams"]


def test_dams_that_are_spelt_in_another_way_stop_the_job(bench):
    records = RECORDS.with_columns(
        dam=pl.when(pl.col("group") > 5).then(pl.col("dam").str.to_lowercase()).otherwise("dam")
    )
    data = data_of(bench) | {"phenotypes": bench.upload("phenotypes", records)}
    assert "near_matches" in bench.refusal("fit", data, traits=["y"], model=MODEL | {"maternal": "dam"})


def test_a_parent_group_with_a_contemporary_group_to_itself_is_pointed_out(bench):
    imports = pl.DataFrame({"id": ["I1", "I2", "I3"], "sire": "abroad", "dam": "abroad"})
    records = pl.concat(
        [RECORDS, pl.DataFrame({"id": imports["id"], "group": 99, "y": [1.0, 2, 4]})], how="diagonal_relaxed"
    )
    data = data_of(bench, pl.concat([PEDIGREE, imports], how="diagonal"), groups=["abroad"])
    fit = bench.run(
        "fit",
        data | {"phenotypes": bench.upload("phenotypes", records)},
        traits=["y"],
        model=MODEL | {"variances": GIVEN},
    )
    assert "group[abroad]" in fit.warnings["confounded_groups"]


def test_a_single_step_follows_a_corrected_parent(bench):
    fit = single_step(bench, variances=GIVEN)
    changed = pl.col("id").is_in(["A239", IDS[GENOTYPED[-1]]])
    corrected = bench.upload(
        "pedigree", PEDIGREE.with_columns(sire=pl.when(changed).then(pl.lit("A150")).otherwise("sire"))
    )
    scored = bench.run("predict", {"pedigree": corrected}, fit=fit.id)
    (before,), (after,) = (found(each, "genetic_value") for each in (fit, scored))
    assert_allclose(after, [*before[:-1], before[[150, PARENTS[-1, 1]]].mean()])
    assert IDS[GENOTYPED[-1]] in scored.warnings["corrected_parents"]


def test_late_genotypes_count_for_registered_animals_and_their_offspring(bench):
    batch = bench.upload("genotypes", GENOTYPES[-30:])
    kid = pl.DataFrame({"id": "kid", "sire": "A238", "dam": "A239"})
    data = {"genotypes": batch, "pedigree": bench.upload("pedigree", pl.concat([PEDIGREE, kid], how="diagonal"))}
    fits = (single_step(bench, pedigree, variances=GIVEN) for pedigree in (PEDIGREE, PEDIGREE[:-30]))
    (registered,), (unregistered,) = (found(bench.run("predict", data, fit=fit.id), "genetic_value") for fit in fits)
    assert_allclose(registered, unregistered, atol=1e-8)
    assert registered[-1] == pytest.approx(registered[-3:-1].mean())


def test_iterating_gives_about_the_exact_reliability_of_the_total(bench, request):
    records = pl.concat([RECORDS, RECORDS.with_columns(y="z"), RECORDS.with_columns(y=pl.col("y").reverse())])
    data = data_of(bench) | {"phenotypes": bench.upload("phenotypes", records)}
    model = MODEL | {"variances": GIVEN | {"individual": 0.7}}
    exact = bench.run("fit", data, traits=["y"], model=model)
    request.getfixturevalue("iterating")
    iterated = bench.run("fit", data, traits=["y"], model=model)
    assert np.abs(found(iterated, "total_reliability") - found(exact, "total_reliability")).mean() < 0.03


def test_other_parent_groups_for_the_fits_animals_are_refused(bench):
    def grouped(names):
        pedigree = PEDIGREE.with_columns(pl.col("sire", "dam").fill_null(pl.Series(np.resize(names, N))))
        return bench.upload("pedigree", pedigree, groups=["home", "abroad"])

    data = data_of(bench) | {"pedigree": grouped(["home", "home", "abroad", "abroad"])}
    fit = bench.run("fit", data, traits=["y"], model=MODEL | {"variances": GIVEN})
    assert "parent groups" in bench.refusal("predict", {"pedigree": grouped(["home", "abroad"])}, fit=fit.id)
