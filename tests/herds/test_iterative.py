"""The iterative solver against the dense formula and the direct solvers, and the choice between them."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kinfold.core.base.errors import InputError
from kinfold.core.base.workspace import Workspace
from kinfold.core.kernels import single_step as kernel_module
from kinfold.core.mixed import solvers
from kinfold.core.mixed.solvers import all_solvers, best_solver, cheapest, direct_solver, iterative
from kinfold.core.mixed.solvers.henderson import Henderson
from kinfold.core.mixed.solvers.iterative import Iterative
from tests.herds.populations import Herd, dropped, pedigree_of, single_step
from tests.mixed.models import Recipe, Textbook

ALL = ("gxe", "individual", "block")
RECIPES = {
    "plain": Recipe("pedigree"),
    "plots, a residual for each site": Recipe("pedigree", repeats=5, terms=ALL, residual_by_site=True),
    "no pedigree": Recipe("identity", repeats=3, terms=("spline", "block"), weighted=True),
    "three traits with gaps": Recipe("pedigree", traits=3, missing=0.3),
    "two maternal traits": Recipe("pedigree", 2, 3, ("maternal", "block"), missing=0.2, weighted=True),
}


def dense_effects(model, covariances, Py, index):
    term = model.terms[index]
    everyone = np.arange(len(term.kernel.ids))
    draws = (
        np.kron(covariances[index], term.kernel.block(everyone, each.levels)) @ each.Z.T for each in term.incidences
    )
    return np.stack([(c @ Py).reshape(term.facets, -1).T for c in draws], axis=2)


def check(model, covariances):
    textbook, B = Textbook(model, covariances), np.random.default_rng(0).normal(size=(len(model.y), 3))
    B[:, 1] = 0
    for solver in (Iterative(model), *all_solvers(model)):
        solution, close = solver.solve(covariances), {"atol": 2e-5, "err_msg": type(solver).__name__}
        assert_allclose(solution.beta, textbook.beta, **close)
        assert_allclose(solution.Py, textbook.P @ model.y, **close)
        assert_allclose(solution.P(B), textbook.P @ B, **close)
        for index in range(len(model.terms)):
            assert_allclose(
                solution.effects(index), dense_effects(model, covariances, textbook.P @ model.y, index), **close
            )
        if not isinstance(solver, Iterative):
            assert_allclose(solution.log_likelihood("reml"), textbook.log_likelihood("reml"), **close)
            assert_allclose(solution.traces("reml")[0], textbook.traces(model.terms[0], "reml"), atol=1e-3)


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
@pytest.mark.parametrize("singular", [False, True])
def test_a_solution_is_the_dense_formulas(recipe, singular):
    model, (genetic, *others) = recipe.model(seed=1)
    if singular:
        genetic = genetic[:, :1] @ genetic[:1] * (len(genetic) > 1)
    check(model, (genetic, *others))


def small_herd(workspace=None):
    rng = np.random.default_rng(0)
    herd = Herd.of(rng, years=4, dams=12, sires=3, litter=3, farms=2)
    return herd, pedigree_of(herd.parents, workspace), rng


@pytest.mark.parametrize("who", ["some", "all", "none with records"])
@pytest.mark.parametrize(("always_whole", "weight"), [(1000, 0.05), (0, 0.05), (1000, 0), (0, 0)])
def test_every_solver_takes_a_single_step(monkeypatch, who, always_whole, weight):
    monkeypatch.setattr(kernel_module, "ALWAYS_WHOLE", always_whole)
    herd, pedigree, rng = small_herd()
    chosen = {"some": rng.random(len(herd.year)) < 0.3, "all": herd.year > -2, "none with records": herd.year == 3}
    genotyped = np.flatnonzero(chosen[who])
    kernel = single_step(pedigree, genotyped, dropped(herd.parents, 20, rng)[genotyped], weight)
    check(herd.model(kernel, rng, traits=2), (np.array([[0.3, 0.2], [0.2, 0.4]]), 0.1 * np.eye(2), np.eye(2) + 0.2))


VARIANCES = tuple(np.array([[variance]]) for variance in (0.3, 0.1, 0.6))


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_the_units_of_the_trait_do_not_matter(unit):
    herd, pedigree, rng = small_herd()
    model = herd.model(pedigree, rng)
    scaled = Iterative(replace(model, y=unit * model.y)).solve(tuple(unit**2 * sigma for sigma in VARIANCES))
    assert_allclose(scaled.effects(0) / unit, Henderson(model).solve(VARIANCES).effects(0), atol=1e-6)


@pytest.mark.parametrize("residual", [1e-3, 1e-6])
def test_a_tiny_residual_does_not_end_the_iterations_early(residual):
    herd, pedigree, rng = small_herd()
    model, covariances = herd.model(pedigree, rng), (*VARIANCES[:2], np.array([[residual]]))
    expected = dense_effects(model, covariances, Textbook(model, covariances).P @ model.y, 0)
    assert_allclose(Iterative(model).solve(covariances).effects(0), expected, atol=1e-4)


def test_not_converging_is_an_error(monkeypatch):
    herd, pedigree, rng = small_herd()
    monkeypatch.setattr(iterative, "MOST_ITERATIONS", 10)
    with pytest.raises(InputError) as raised:
        Iterative(herd.model(pedigree, rng)).solve(VARIANCES)
    assert raised.value.code == "not_converged"


def test_progress_rises_and_can_cancel():
    fractions = []

    def progress(fraction, stage):
        fractions.append(fraction)
        if len(fractions) == 20:
            raise TimeoutError

    herd, pedigree, rng = small_herd(Workspace(progress))
    with pytest.raises(TimeoutError):
        Iterative(herd.model(pedigree, rng)).solve(VARIANCES)
    assert fractions == sorted(fractions) and fractions[0] < fractions[-1] < 1


def test_a_direct_solver_is_preferred_while_it_is_within_reach(monkeypatch):
    rng = np.random.default_rng(0)
    herd = Herd.of(rng)
    model = herd.model(pedigree_of(herd.parents), rng)
    direct = best_solver(model)
    assert isinstance(direct, Henderson) and direct.least_cost.each < direct.cost.each
    assert direct.cost.operations(1) == min(solver.cost.operations(1) for solver in all_solvers(model))
    monkeypatch.setattr(solvers, "DIRECT_OPERATIONS", direct.cost.operations(3))
    assert direct_solver(model, 3) and not direct_solver(model, 4)
    monkeypatch.setattr(solvers, "DIRECT_MEMORY", 0)
    assert isinstance(best_solver(model), Iterative)
    genomic = Recipe("genomic").model(seed=0)[0]
    assert type(best_solver(genomic)) is type(cheapest(all_solvers(genomic), 1))


def test_equations_are_ordered_anew_only_for_another_pattern():
    herd = Herd.of(np.random.default_rng(0))
    kernel = pedigree_of(herd.parents)
    model = herd.model(kernel, np.random.default_rng(1), traits=2)
    assert Henderson(model).factoriser is Henderson(replace(model, y=-model.y)).factoriser
    covariances = (np.eye(2) + 0.5,) * 3
    after, alone = (
        Henderson(herd.model(own, np.random.default_rng(2), traits=2)).solve(covariances)
        for own in (kernel, pedigree_of(herd.parents))
    )
    assert_allclose(after.Py, alone.Py)
