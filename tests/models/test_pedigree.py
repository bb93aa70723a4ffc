import numpy as np
import polars as pl
from numpy.testing import assert_allclose

from kinfold.core.base.workspace import Workspace
from kinfold.core.kernels.pedigree import PedigreeRelationship
from tests.harness.textbook import pedigree_matrix


def random_parents(rng, n):
    """With founders, single known parents and selfing."""
    parents = np.array([rng.integers(-1, max(i, 0), 2) if i > 5 else (-1, -1) for i in range(n)])
    selfed = rng.random(n) < 0.2
    parents[selfed, 1] = parents[selfed, 0]
    return parents


def table(parents):
    names = np.array([*(f"a{i:03}" for i in range(len(parents))), "0"])
    return pl.DataFrame({"id": names[:-1], "sire": names[parents[:, 0]], "dam": names[parents[:, 1]]})


def test_relationships_are_those_of_the_tabular_method():
    parents, everyone = random_parents(np.random.default_rng(1), 80), np.arange(80)
    relationship = PedigreeRelationship(list(map(str, everyone)), everyone[40:], Workspace(), parents)
    A = pedigree_matrix(parents)
    assert np.diag(A).max() > 1.5
    assert_allclose(relationship.diagonal(everyone), np.diag(A))
    assert_allclose(relationship.block(everyone, everyone[50:]), A[:, 50:])
    assert_allclose(relationship.block(everyone[45:], everyone[50:]), A[45:, 50:])


def fitted(bench, parents, pedigree):
    rng = np.random.default_rng(2)
    records = table(parents)[20:60].select("id", y=rng.normal(size=40))
    data = {"pedigree": bench.upload("pedigree", pedigree), "phenotypes": bench.upload("phenotypes", records)}
    model = {"relationship": "pedigree", "variances": {"genetic": 1, "residual": 2}}
    return bench.run("fit", data, traits=["y"], model=model)


def test_predict_scores_new_offspring_as_a_fit_on_the_whole_pedigree_would(bench):
    parents = random_parents(np.random.default_rng(1), 80)
    whole = table(parents).sample(fraction=1, shuffle=True, seed=1)
    earlier, later = fitted(bench, parents, table(parents).head(60)), fitted(bench, parents, whole)
    done = bench.run("predict", {"pedigree": bench.upload("pedigree", whole)}, fit=earlier.id)
    for column in ("genetic_value", "pev", "reliability"):
        assert_allclose(done.column("predictions", column), later.column("predictions", column), atol=1e-9)


def test_predict_refuses_a_pedigree_that_rewrites_the_training_set(bench):
    parents = random_parents(np.random.default_rng(1), 80)
    fit, changed = fitted(bench, parents, table(parents)), parents.copy()
    changed[50] = 48, 49
    refusal = bench.refusal("predict", {"pedigree": bench.upload("pedigree", table(changed))}, fit=fit.id)
    assert refusal.startswith("changed_relationships")


def test_individuals_that_the_pedigree_lacks_are_founders(bench):
    parents = random_parents(np.random.default_rng(1), 80)
    done = fitted(bench, parents, table(parents).head(55))
    assert done["summary"]["n"].item() == 40
    assert done.warnings["founders_added"].startswith("5 of 40")
