"""Approximate prediction error variances, against those of the full inverse of Henderson's equations."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from kinfold.core.kernels import single_step as kernel_module
from kinfold.core.mixed.fixed import Fixed
from kinfold.core.mixed.reliabilities import approximate_errors
from kinfold.core.mixed.reliabilities.regions import prior_variances
from kinfold.core.mixed.solvers.henderson import Henderson
from kinfold.core.mixed.terms import Incidence
from tests.harness.textbook import pedigree_matrix
from tests.herds.populations import Herd, dropped, pedigree_of, single_step
from tests.mixed.models import Recipe, identity

TWO_TRAITS = ([[0.3, 0.25], [0.25, 0.4]], 0.1 * np.eye(2), [[0.6, 0.1], [0.1, 0.5]])
MODELS = {
    "litters": ({}, (0.3, 0.1, 0.6)),
    "high heritability": ({"classes": ()}, (0.8, 0.2)),
    "repeated and weighted": ({"classes": ("individual",), "repeats": 4, "weighted": True}, (0.2, 0.3, 0.5)),
    "two traits": ({"traits": 2}, TWO_TRAITS),
    "one genetic factor": ({"traits": 2}, ([[0.25, 0.3], [0.3, 0.36]], *TWO_TRAITS[1:])),
    "maternal": ({"maternal": True, "classes": ("dam",)}, ([[0.3, -0.05], [-0.05, 0.2]], 0.1, 0.5)),
}


def matrices(variances):
    return tuple(np.atleast_2d(np.array(sigma, float)) for sigma in variances)


def exact_pev(model, covariances):
    """By term: (levels, facets, draws)."""
    solution, pev = Henderson(model).solve(covariances), {}
    for each in solution.solver.unknowns:
        levels, facets = np.arange(each.levels), range(each.term.facets)
        at = solution.equations.factorisation.at
        blocks = [[at(each.columns(a, levels), each.columns(b, levels)) for a in facets] for b in facets]
        root = solution.equations.roots[each.index]
        pev.setdefault(each.index, []).append(np.einsum("ja,abl,jb->lj", root, np.array(blocks), root))
    return {index: np.stack(draws, axis=2) for index, draws in pev.items()}


def assert_close(approximate, exact, prior, traits):
    """As reliabilities. Each is (animals, facets). Maternal ones, after those of the `traits`, are rougher."""
    found, expected = 1 - approximate / prior, 1 - exact / prior
    assert found.min() >= -1e-12 and found.max() <= 1
    error = np.abs(found - expected).mean(axis=0)
    assert error[:traits].max() < 0.03 and error.max() < 0.05
    assert min(np.corrcoef(found[:, j], expected[:, j])[0, 1] for j in range(traits)) > 0.97


def check(model, covariances, *groups):
    errors, exact = approximate_errors(model, covariances), exact_pev(model, covariances)
    for rows in groups:
        prior = np.outer(model.terms[0].kernel.diagonal(rows), np.diag(covariances[0]))
        assert_close(errors.pev(0)[rows, :, 0], exact[0][rows, :, 0], prior, model.trait_count)
    for index in list(exact)[1:]:
        levels = model.terms[index].levels
        assert np.abs(errors.pev(index) - exact[index])[levels].mean() < 0.05 * covariances[index][0, 0]
    return errors


@pytest.mark.parametrize(("fields", "variances"), MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("seed", range(2))
def test_by_pedigree(seed, fields, variances):
    rng = np.random.default_rng(seed)
    herd = Herd.of(rng)
    check(herd.model(pedigree_of(herd.parents), rng, **fields), matrices(variances), np.arange(len(herd.year)))


def genotyped_herd(monkeypatch, always_whole, seed):
    monkeypatch.setattr(kernel_module, "ALWAYS_WHOLE", always_whole)
    rng = np.random.default_rng(seed)
    herd = Herd.of(rng)
    is_sire = np.isin(np.arange(len(herd.year)), herd.parents[herd.year > 2, 0])
    is_genotyped = is_sire | ((herd.year > 3) & (rng.random(len(is_sire)) < 0.5))
    return herd, np.flatnonzero(is_genotyped), dropped(herd.parents, 150, rng), rng


@pytest.mark.parametrize("name", ["litters", "repeated and weighted", "two traits", "maternal"])
@pytest.mark.parametrize("always_whole", [0, 1000])
def test_in_a_single_step_for_the_genotyped_and_the_others(monkeypatch, always_whole, name):
    herd, genotyped, dosages, rng = genotyped_herd(monkeypatch, always_whole, seed=2)
    kernel, (fields, variances) = single_step(pedigree_of(herd.parents), genotyped, dosages[genotyped]), MODELS[name]
    check(herd.model(kernel, rng, **fields), matrices(variances), genotyped, np.flatnonzero(kernel.genotype_rows < 0))


@pytest.mark.parametrize("name", ["litters", "two traits"])
@pytest.mark.parametrize("always_whole", [0, 1000])
def test_a_newly_genotyped_animal_gets_about_the_error_of_its_regression_on_the_others(monkeypatch, always_whole, name):
    herd, genotyped, dosages, rng = genotyped_herd(monkeypatch, always_whole, seed=3)
    new = np.setdiff1d(np.flatnonzero(herd.year == herd.year.max()), genotyped)
    kernel, (fields, variances) = single_step(pedigree_of(herd.parents), genotyped, dosages[genotyped]), MODELS[name]
    model, covariances, blend = herd.model(kernel, rng, **fields), matrices(variances), kernel.blend
    F, everyone = (dosages[:, kernel.markers.used] - kernel.markers.means) * kernel.F.scales, np.arange(len(dosages))
    G = blend.shift + blend.on_markers * F @ F.T + blend.on_pedigree * kernel.pedigree.block(everyone, everyone)
    g, prior = G[np.ix_(new, genotyped)], np.outer(np.diag(G)[new], np.diag(covariances[0]))
    # The prediction is b'û, whose variance is c'Pc.
    b = np.linalg.solve(G[np.ix_(genotyped, genotyped)], g.T)
    solution, incidence = Henderson(model).solve(covariances), model.terms[0].incidences[0]
    cs = [incidence.combined(sigma) @ kernel.times(incidence.levels, genotyped, b) for sigma in covariances[0]]
    exact = prior - np.column_stack([np.sum(c * solution.P(c), axis=0) for c in cs])
    stored = approximate_errors(model, covariances).new_animals
    assert stored.in_marker_space == (not always_whole)
    explained = np.column_stack([form(F[new] if stored.in_marker_space else g) for form in stored.explained])
    assert_close(prior - stored.shared - explained, exact, prior, model.trait_count)


@pytest.mark.parametrize("kernel", ["pedigree", "identity"])
def test_plots_in_several_environments_are_roughly_right(kernel):
    recipe = Recipe(kernel, repeats=5, terms=("gxe", "block"), residual_by_site=True)
    model, covariances = recipe.model(seed=0, n=150)
    errors = approximate_errors(model, covariances)
    for index, exact in exact_pev(model, covariances).items():
        if model.terms[index].role != "class":
            assert np.abs(errors.pev(index) - exact).mean() < 0.05 * covariances[index][0, 0]


def test_a_smooth_surface_is_taken_as_known():
    rng = np.random.default_rng(0)
    herd = Herd.of(rng)
    model = herd.model(pedigree_of(herd.parents), rng)
    waves = sparse.csr_array(np.cos(np.outer(rng.uniform(0, np.pi, len(model.y)), np.arange(1, 13))))
    surface = replace(model.terms[1], kernel=identity(12), incidences=(Incidence(waves, np.arange(12), 1),))
    model = replace(model, terms=(model.terms[0], surface, model.terms[2]))
    check(model, matrices(MODELS["litters"][1]), np.arange(len(herd.year)))


def test_the_coding_of_the_groups_does_not_matter():
    rng = np.random.default_rng(0)
    herd = Herd.of(rng)
    model, covariances = herd.model(pedigree_of(herd.parents), rng), matrices(MODELS["litters"][1])
    X = sparse.hstack([np.ones((len(model.y), 1)), sparse.csr_array(model.fixed.X)[:, 1:]], format="csr")
    recoded = replace(model, fixed=Fixed.of(sparse.csr_array(X)))
    assert_allclose(
        approximate_errors(recoded, covariances).pev(0), approximate_errors(model, covariances).pev(0), atol=1e-3
    )


def test_a_sire_mated_to_his_daughters_counts_their_inbreeding_once():
    parents = np.array([[-1, -1], [-1, -1], [0, 1], [0, 2], [0, 3], [0, 0]])
    assert_allclose(prior_variances(pedigree_of(parents)), np.diag(pedigree_matrix(parents)))


def test_a_variance_of_zero_leaves_no_error():
    rng = np.random.default_rng(0)
    herd = Herd.of(rng, years=3)
    errors = approximate_errors(herd.model(pedigree_of(herd.parents), rng), matrices((0, 0, 1)))
    assert_allclose(errors.pev(0), 0)
    assert_allclose(errors.pev(1), 0)
