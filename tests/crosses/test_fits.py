"""Crosses from every kind of stored fit: their means are those of `predict`, and their spreads its marker effects'."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from kinfold.worker.analysis import Input
from tests.crosses.breeding import Species, dense_sd, named
from tests.harness.textbook import pedigree_matrix
from tests.herds.populations import pedigree_of, single_step

IDS = named(70)
OLD, NEW = slice(50), slice(50, None)
PARENTS = np.array([(i % 5, 5 + i % 7) if i > 11 else (-1, -1) for i in range(70)])
STORED = sorted((Path(__file__).parent.parent / "stored").glob("format-*-fits/fit-*"))
SITES = {"factors": ["site"]}
BY_MARKERS = {
    "genomic": {"model": SITES},
    "standardized": {"model": SITES | {"marker_scaling": "standardized"}},
    "fixed markers": {"model": SITES | {"fixed_markers": ["m3", "m40"], "principal_components": 2}},
    "least squares": {"model": SITES | {"method": "ols", "fixed_markers": {"top": 4}, "individual_effect": False}},
    "multitrait": {"model": SITES | {"method": "multitrait_gblup"}, "traits": ["y", "z"]},
    "gxe": {"model": SITES | {"gxe": "site"}},
    "factor analytic": {"model": SITES | {"gxe": "site", "gxe_covariance": "factor_analytic", "gxe_rank": 1}},
    "epistasis": {"model": SITES | {"effects": ["additive", "epistasis"]}},
    "scores": {"model": SITES, "traits": ["score"]},
    "bagging": {"model": SITES | {"method": "iterated_bagging"}, "seed": 1},
    "bayes": {"model": SITES | {"method": "bayes_c", "iterations": 400}, "seed": 1},
}


class Trial:
    """Fifty individuals at three sites, and twenty without records."""

    def __init__(self, bench, loci=150, pure=True, ploidy=2):
        self.bench = bench
        self.species = species = Species.of(3, loci=loci)
        species.effects[:] = species.rng.normal(size=loci)
        self.lines = species.population(len(IDS), ploidy, pure)
        y, z = (species.records(np.tile(self.lines[OLD], (3, 1, 1))) for _ in range(2))
        z += np.tile(self.lines[OLD].sum(axis=1) @ species.rng.normal(size=loci), 3)
        records = {
            "id": IDS[OLD] * 3,
            "site": np.repeat(list("abc"), 50),
            "y": y,
            "z": z,
            "score": 1 * (y > np.median(y)),
        }
        self.records = bench.upload("phenotypes", pl.DataFrame(records))

    def genotypes(self, part):
        return {"genotypes": self.species.upload(self.bench, IDS[part], self.lines[part])}

    def pedigree(self, part, **columns):
        sire, dam = np.array([*IDS, "0"])[PARENTS.T]
        return {
            "pedigree": self.bench.upload(
                "pedigree", pl.DataFrame({"id": IDS, "sire": sire, "dam": dam} | columns)[part]
            )
        }

    def fit(self, data, **fields):
        return self.bench.run("fit", data | {"phenotypes": self.records}, **{"traits": ["y"]} | fields)


def both(bench, fit, data, **fields):
    """Checks the means against `predict`."""
    done = bench.run("crosses", data, fit=fit, **fields)
    for (trait,), predicted in bench.run("predict", data, fit=fit)["predictions"].group_by("trait"):
        crosses = done["crosses"].filter(trait=trait)
        value = dict(predicted.select("id", "genetic_value").iter_rows())
        midparent = [(value[a] + value[b]) / 2 for a, b in crosses["parent1", "parent2"].iter_rows()]
        assert len(crosses)
        assert_allclose(crosses["mean"], midparent, atol=1e-5 * predicted["genetic_value"].abs().max())
    return done


@pytest.mark.parametrize(("kind", "loci"), [*((kind, 150) for kind in BY_MARKERS), ("genomic", 25)])
def test_models_of_markers(bench, kind, loci):
    trial = Trial(bench, loci)
    fit = trial.fit(trial.genotypes(OLD), **BY_MARKERS[kind])
    for (trait,), crosses in both(bench, fit.id, trial.genotypes(NEW))["crosses"].group_by("trait"):
        effects = trial.species.estimated_effects(fit, trait)
        assert crosses["sd"].max() > 0
        assert_allclose(crosses["sd"], dense_sd(trial.species, effects, IDS, trial.lines, crosses), 1e-5, 1e-7)


def test_an_index_is_a_trait_of_its_own(bench):
    trial = Trial(bench)
    index = {"weights": {"y": 2, "z": 1}}
    fit = trial.fit(trial.genotypes(OLD), model=SITES, traits=["y", "z"], index=index, direction={"z": "lower"})
    done = both(bench, fit.id, trial.genotypes(NEW))
    by_trait = done["crosses"].pivot("trait", index=["parent1", "parent2"], values="mean")
    weights = np.linalg.lstsq(by_trait["y", "z"].to_numpy(), by_trait["index"].to_numpy())[0]
    effects = weights @ [trial.species.estimated_effects(fit, trait) for trait in "yz"]
    crosses = done["crosses"].filter(trait="index")
    assert_allclose(crosses["sd"], dense_sd(trial.species, effects, IDS, trial.lines, crosses))
    ranked = bench.run("predict", trial.genotypes(NEW), fit=fit.id)
    assert_allclose(done.column("contributions", "genetic_value"), ranked.column("index", "index"))
    assert done["summary"]["trait", "direction"].rows() == [("index", "higher"), ("y", "higher"), ("z", "lower")]
    assert bench.run("crosses", {}, fit=fit.id, trait="z")["summary"]["trait"].to_list() == ["z"]


@pytest.mark.parametrize("ploidy", [2, 4])
def test_under_dominance_parents_pass_on_their_genetic_value(bench, ploidy):
    trial = Trial(bench, pure=False, ploidy=ploidy)
    fit = trial.fit(trial.genotypes(OLD), model=SITES | {"effects": ["additive", "dominance"]})
    done = both(bench, fit.id, trial.genotypes(NEW))
    assert done["summary"]["progeny"][0] == "outbred" and done["crosses"]["sd"].min() > 0
    assert_allclose(done["relationships"]["relationship"], ploidy * done["relationships"]["coancestry"])
    if ploidy > 2:
        assert bench.refusal("crosses", {}, fit=fit.id, progeny="inbred").startswith("unsupported_progeny")


@pytest.mark.parametrize("kind", ["pedigree", "kinship"])
def test_models_of_relationships(bench, kind):
    trial, A = Trial(bench), pedigree_matrix(PARENTS)
    kinship = pl.DataFrame(A, IDS).insert_column(0, pl.Series("id", IDS))
    old, new = (
        trial.pedigree(part) if kind == "pedigree" else {kind: bench.upload(kind, kinship[part, : 1 + len(IDS[part])])}
        for part in (OLD, slice(None))
    )
    done = both(bench, trial.fit(old, model=SITES | {"relationship": kind}).id, new, candidates=IDS[40:])
    assert done["crosses"]["sd"].count() == 0 and not {"no_map", "no_plan"} & set(done.warnings)
    assert_allclose(done["relationships"]["relationship"], A[40:, 40:][np.triu_indices(30)], atol=1e-6)


def test_a_pedigrees_numbers_for_the_sexes_are_told_by_its_links(bench):
    trial = Trial(bench)
    pedigree = trial.pedigree(slice(None), sex=[1] * 5 + [0] * 7 + [0, 1] * 29)
    done = both(bench, trial.fit(pedigree, model=SITES | {"relationship": "pedigree"}).id, pedigree)
    assert set(done["crosses"]["parent1"]) == {*IDS[:5], *IDS[13::2]}
    assert "'0' as female, '1' as male" in done.warnings["sex_codes"]


def test_a_model_without_relationships(bench):
    fit = Trial(bench).fit({}, model=SITES | {"relationship": "identity"})
    done = bench.run("crosses", {}, fit=fit.id, count=5, max_coancestry=0.0501)
    assert set(done["plan"]["parent1"].append(done["plan"]["parent2"])) == set(
        fit["predictions"].sort("rank")["id"][:10]
    )


def test_a_model_without_genetic_values_is_refused(bench):
    fit = Trial(bench).fit({}, model=SITES | {"method": "ols", "individual_effect": False})
    assert bench.refusal("crosses", {}, fit=fit.id).startswith("no_genetic_values")


def test_a_single_step(bench):
    trial = Trial(bench)
    fit = trial.fit(trial.genotypes(slice(20, 50)) | trial.pedigree(OLD), model=SITES | {"relationship": "single_step"})
    data = trial.genotypes(NEW) | trial.pedigree(slice(None))
    crosses = both(bench, fit.id, data, candidates=IDS[40:])["crosses"]
    assert_allclose(
        crosses["sd"], dense_sd(trial.species, trial.species.estimated_effects(fit), IDS, trial.lines, crosses)
    )
    everyone = both(bench, fit.id, data)
    ungenotyped = everyone["crosses"].select(pl.min_horizontal("parent1", "parent2") < IDS[20]).to_series()
    assert everyone["crosses"]["sd"].is_null().to_list() == ungenotyped.to_list()
    assert everyone["summary"]["judged_by"][0] == "mean" and "ungenotyped_candidates" in everyone.warnings
    assert bench.run("crosses", {}, fit=fit.id)["summary"]["candidates"][0] == 30


def test_a_single_step_relates_by_pedigree_and_markers(bench):
    trial = Trial(bench, pure=False)
    pedigree = trial.pedigree(OLD, pen=["a", "b"] * 35)
    model = SITES | {"relationship": "single_step"}
    fit = trial.fit(trial.genotypes(slice(20, 50)) | pedigree, model=model, markers={"min_maf": 0})
    H = single_step(pedigree_of(PARENTS[OLD]), np.arange(20, 50), trial.lines[20:50].sum(axis=1).astype(float))
    related = bench.run("crosses", pedigree, fit=fit.id, candidates=IDS[OLD])["relationships"]["relationship"]
    assert_allclose(related, H.block(np.arange(50), np.arange(50))[np.triu_indices(50)], atol=1e-6)
    twins = trial.species.upload(bench, ["a", "b", "c"], trial.lines[[60, 60, 61]])
    new = bench.run("crosses", {"genotypes": twins}, fit=fit.id, trust_markers=True)["relationships"]
    assert new.filter(id1="a", id2="b")["relationship"][0] > 0.5


def test_a_single_step_predicts_with_its_kept_pedigree(bench):
    trial = Trial(bench)
    data = trial.genotypes(slice(20, 50)) | trial.pedigree(OLD, pen=["a", "b"] * 35)
    fit = trial.fit(data, model=SITES | {"relationship": "single_step"})
    carried = bench.run("predict", trial.genotypes(slice(10, 20)), fit=fit.id, carry=["pen"])
    assert carried.column("predictions", "pen").tolist() == ["a", "b"] * 5
    planned = bench.upload("phenotypes", pl.DataFrame({"id": IDS[:2], "site": "a"}))
    alone = bench.run("predict", {"phenotypes": planned}, fit=fit.id)
    assert alone["summary"]["records"][0] == 2
    assert_allclose(alone.column("predictions", "genetic_value"), fit.column("predictions", "genetic_value"))


@pytest.mark.parametrize("pools", [1, 2])
def test_hybrids_are_ranked_by_their_total_value(bench, pools):
    trial = Trial(bench)
    rng = trial.species.rng
    female, male = rng.integers(12, size=150), 12 * (pools - 1) + rng.integers(12, size=150)
    female, male = (np.sort([female, male], axis=0) if pools == 1 else np.array([female, male]))[:, female != male]
    dosages = trial.lines[female, 0] + trial.lines[male, 0]
    y = dosages @ trial.species.effects + (dosages == 1) @ rng.normal(size=150) + rng.normal(size=len(male))
    names = {"id": [f"H{a}-{b}" for a, b in zip(female, male, strict=True)]}
    records = pl.DataFrame(names | {"female": np.array(IDS)[female], "male": np.array(IDS)[male], "y": y})
    data = trial.genotypes(OLD) | {"phenotypes": bench.upload("phenotypes", records)}
    fit = bench.run("fit", data, traits=["y"], model={"parents": ["female", "male"]})
    predicted = bench.run("predict", {}, fit=fit.id)
    done = bench.run("crosses", {}, fit=fit.id, count=6, max_uses=2)
    joined = done["crosses"].join(predicted["predictions"], ["parent1", "parent2"], suffix="_predicted")
    assert len(joined) == len(done["crosses"]) == len(predicted["predictions"])
    assert_allclose(joined["mean"], joined["total_value"])
    assert joined["rank"].to_list() == joined["total_rank"].to_list()
    assert_allclose(done.column("contributions", "genetic_value"), 2 * predicted.column("combining_ability", "gca"))
    assert done["contributions"]["uses"].max() == 2
    assert set(done["contributions"].filter(sex="female")["id"]) == set(IDS[:12] * (pools - 1))
    tested = records.row(0)[1:3]
    pairs = [tested[::-1], (tested[0], IDS[60])]
    listed = bench.run("crosses", trial.genotypes(NEW), fit=fit.id, pairs=pairs)["crosses"]
    assert set(listed["parent1", "parent2"].rows()) == set(pairs)
    assert listed.filter(parent1=tested[1])["mean"][0] == pytest.approx(joined.filter(id=names["id"][0])["mean"][0])
    testcrosses = bench.run("crosses", trial.genotypes(NEW), fit=fit.id, males=IDS[NEW], females=IDS[:2], count=3)
    assert len(testcrosses["crosses"]) == 40
    for job in ("crosses", "predict"):
        assert ("lines_without_a_pool" in bench.run(job, trial.genotypes(NEW), fit=fit.id).warnings) == (pools == 2)
    among = bench.run("crosses", {}, fit=fit.id, candidates=IDS[9:15])
    assert len(among["crosses"]) == (15, 9)[pools - 1]


@pytest.mark.parametrize("fit", STORED, ids=lambda fit: f"{fit.parent.name}/{fit.name}")
def test_fits_of_earlier_formats(bench, fit):
    shutil.copytree(fit.parent, bench.root, dirs_exist_ok=True)
    resources = json.loads((fit.parent / "resources.json").read_text())
    bench.inputs |= {name: Input(name, **resource) for name, resource in resources.items()}
    data = {kind: f"new-{name}" for kind, name in resources[fit.name]["spec"]["data"].items() if name}
    data["phenotypes"] = "planned"
    predicted = pl.read_csv(fit / "predictions.csv")
    if fit.name == "fit-hybrids":
        crosses = bench.run("crosses", data | {"phenotypes": "planned-hybrids"}, fit=fit.name)["crosses"]
        assert_allclose(crosses["mean"].sort(), predicted["total_value"].sort(), atol=1e-6)
    elif predicted["genetic_value"].count():
        assert len(both(bench, fit.name, data, map_unit="cM")["plan"])
    else:
        assert bench.refusal("crosses", data, fit=fit.name).startswith("no_genetic_values")
