"""Every solver that takes a model, against the dense formula and against the others."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from kinfold.core.mixed.covariances import diagonal
from kinfold.core.mixed.reml import estimate_covariances
from kinfold.core.mixed.solvers import all_solvers, cheapest, dense_solvers
from kinfold.core.mixed.terms import Incidence
from tests.mixed.models import Recipe, Textbook

ALL = ("gxe", "individual", "block")
RECIPES = {
    "plain": Recipe("genomic"),
    "plain pedigree": Recipe("pedigree"),
    "blocks": Recipe("genomic", terms=("block",)),
    "plots, a residual for each site": Recipe("genomic", repeats=5, terms=ALL, weighted=True, residual_by_site=True),
    "few markers, weighted": Recipe("markers", weighted=True),
    "few markers, repeated": Recipe("markers", repeats=3, terms=("individual",)),
    "plots": Recipe("genomic", repeats=5, terms=ALL, weighted=True),
    "plots on a pedigree, a residual for each site": Recipe("pedigree", repeats=5, terms=ALL, residual_by_site=True),
    "no genotypes": Recipe("identity", repeats=5, terms=("gxe", "block"), residual_by_site=True),
    "three traits": Recipe("genomic", traits=3),
    "three traits with gaps": Recipe("pedigree", traits=3, missing=0.2),
    "two traits with independent errors": Recipe("markers", traits=2, missing=0.2, residual=diagonal),
    "two traits on plots": Recipe("genomic", 2, 4, ALL, missing=0.15, weighted=True),
    "two traits on plots, pedigree": Recipe("pedigree", 2, 4, ALL, missing=0.15, residual_by_site=True),
    "maternal": Recipe("pedigree", repeats=3, terms=("maternal", "block")),
    "spatial": Recipe("identity", repeats=3, terms=("spline",)),
}
each_recipe = pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)


def singular(model, covariances):
    """The first matrix loses all but one dimension, or its only one, and any class its variance."""
    first = covariances[0][:, :1] @ covariances[0][:1] / covariances[0][0, 0] * (len(covariances[0]) > 1)
    others = [sigma * (term.role != "class") for term, sigma in zip(model.terms, covariances, strict=True)]
    return (first, *others[1:])


def test_the_recipes_reach_every_solver():
    solvers = {type(solver).__name__ for recipe in RECIPES.values() for solver in all_solvers(recipe.model(0)[0])}
    assert solvers == {"Cholesky", "Kronecker", "Woodbury", "Spectral", "Henderson"}


@each_recipe
@pytest.mark.parametrize("on_the_boundary", [False, True])
def test_a_solution_is_the_dense_formulas(recipe, on_the_boundary):
    model, covariances = recipe.model(seed=1)
    # With the eigenvectors of everyone at hand, the four individuals without records are gaps in them.
    if not (kernel := model.terms[0].kernel).is_identity:
        kernel.spectrum(kernel.members)
    covariances = singular(model, covariances) if on_the_boundary else covariances
    textbook, B = Textbook(model, covariances), np.random.default_rng(0).normal(size=(len(model.y), 2))
    for solver in all_solvers(model):
        solution, close = solver.solve(covariances), {"atol": 1e-6, "rtol": 1e-6, "err_msg": type(solver).__name__}
        assert_allclose(solution.beta, textbook.beta, **close)
        assert_allclose(solution.root @ solution.root.T, textbook.variance, **close)
        assert_allclose(solution.Py, textbook.P @ model.y, **close)
        assert_allclose(solution.P(B), textbook.P @ B, **close)
        assert_allclose(solution.leverage(), textbook.leverage, **close)
        for likelihood in ("reml", "ml"):
            assert_allclose(solution.log_likelihood(likelihood), textbook.log_likelihood(likelihood), **close)
            for term, traces in zip(model.terms, solution.traces(likelihood), strict=True):
                assert_allclose(traces, textbook.traces(term, likelihood), **close | {"atol": 1e-4})


@each_recipe
def test_a_dense_solvers_form_is_the_dense_formulas(recipe):
    model, covariances = recipe.model(seed=2)
    Z = model.terms[0].incidences[0].combined(covariances[0][0])
    expected = Z.T @ Textbook(model, covariances).inverse @ Z
    for solver in dense_solvers(model):
        form = solver.solve(covariances).inverse.form(Z)
        assert_allclose(form.between(np.eye(Z.shape[1])), expected, atol=1e-8, err_msg=type(solver).__name__)


@each_recipe
@pytest.mark.parametrize("likelihood", ["reml", "ml"])
def test_all_solvers_reach_the_same_optimum(recipe, likelihood):
    model, _ = recipe.model(seed=3, n=60)
    first, *others = (estimate_covariances(each, likelihood, least_residual=1e-3) for each in all_solvers(model))
    for estimate in (first, *others):
        assert estimate.converged
        for found, expected in zip(estimate.solution.covariances, first.solution.covariances, strict=True):
            assert_allclose(found, expected, atol=2e-3, err_msg=type(estimate.solution.solver).__name__)


def best_by_search(model, matrices, count):
    """The highest dense likelihood that a general optimiser finds, where `matrices` makes covariances of a vector."""

    def loss(x):
        return -Textbook(model, matrices(x)).log_likelihood("reml")

    return -optimize.minimize(loss, np.random.default_rng(0).uniform(0.5, 1, count), method="BFGS").fun


@pytest.mark.parametrize("name", ["plots", "two traits with independent errors", "maternal"])
def test_no_other_covariances_are_more_likely(name):
    model, _ = RECIPES[name].model(seed=4, n=25)
    estimate = estimate_covariances(cheapest(all_solvers(model)), "reml")

    def matrices(x):
        roots = np.split(x, np.cumsum([term.facets**2 for term in model.terms])[:-1])
        roots = [root.reshape(term.facets, -1) for root, term in zip(roots, model.terms, strict=True)]
        covariances = [term.covariance for term in model.terms]
        return [own.matrix(own.parameters(L @ L.T)) for own, L in zip(covariances, roots, strict=True)]

    best = best_by_search(model, matrices, sum(term.facets**2 for term in model.terms))
    assert estimate.solution.log_likelihood("reml") == pytest.approx(best, abs=1e-3)


@dataclass(frozen=True)
class OneFactor:
    """Σ = λλ' + diag(ψ). The engine has no code for it."""

    size: int

    @property
    def rank(self):
        return self.size

    @property
    def constraint(self):
        return np.concatenate([np.zeros((self.size,) * 3), diagonal(self.size).constraint])

    def matrix(self, theta):
        return np.outer(theta[: self.size], theta[: self.size]) + np.diag(theta[self.size :])

    def jacobian(self, theta):
        half = np.eye(self.size)[:, :, None] * theta[: self.size]
        return np.concatenate([half + half.swapaxes(1, 2), diagonal(self.size).constraint])

    def parameters(self, sigma):
        return np.concatenate([np.sqrt(np.diag(sigma) / 2), np.diag(sigma) / 2])

    def units(self, sd):
        return np.concatenate([sd, sd**2])


def test_a_new_covariance_needs_no_change_to_reml_or_the_solvers():
    model, _ = Recipe("pedigree", repeats=8, terms=("gxe",)).model(seed=5, n=25)
    genetic, gxe, residual = model.terms
    site = np.argmax([np.diff(each.Z.indptr) for each in gxe.incidences], axis=0)
    by_site = Incidence.of(genetic.levels[genetic.incidences[0].entries.place], site, 3)
    factor = replace(genetic, covariance=OneFactor(3), incidences=(by_site,), traits=np.zeros(3, int))
    model = replace(model, terms=(factor, residual))
    estimates = [estimate_covariances(solver, "reml") for solver in all_solvers(model)]
    best = best_by_search(model, lambda x: [OneFactor(3).matrix(np.append(x[:3], x[3:6] ** 2)), [[x[6] ** 2]]], 7)
    for estimate in estimates:
        assert estimate.converged and estimate.solution.log_likelihood("reml") == pytest.approx(best, abs=1e-3)
