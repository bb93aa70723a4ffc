"""How a model's variances are settled: estimated, or given."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.base.workspace import Progress, no_progress
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.mixed.reml import LEAST_RESIDUAL, Estimate, estimate_covariances, given_ratios
from kinfold.core.mixed.solution import Likelihood, Solver
from kinfold.core.mixed.solvers import USUAL_SOLUTIONS
from kinfold.core.mixed.terms import Covariances, MixedModel

Given = Mapping[str, Floats]
"""By the name of each term, its covariance matrix among some traits in their own units, aspect after aspect."""


@dataclass(frozen=True)
class VarianceRule:
    """Variances are estimated, unless a `heritability` is given, or for the traits of a fit the matrices themselves.

    `near` has, by trait and term, the variances of a model much like this one, from which the search may start.
    """

    likelihood: Likelihood = "reml"
    heritability: float | None = None
    given: Mapping[tuple[str, ...], Given] = field(default_factory=dict)
    near: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    @property
    def estimates(self) -> bool:
        return self.heritability is None and not self.given

    @property
    def solutions(self) -> int:
        """About how many it takes."""
        return USUAL_SOLUTIONS if self.estimates else 2

    def of_single_traits(self) -> "VarianceRule":
        """For fitting each trait by itself, where matrices were given for several together."""
        given: dict[tuple[str, ...], Given] = {
            (trait,): {name: sigma[j :: len(traits), j :: len(traits)] for name, sigma in matrices.items()}
            for traits, matrices in self.given.items()
            for j, trait in enumerate(traits)
        }
        return replace(self, given=given)

    def settle(
        self,
        assembly: Assembly,
        solver: Solver,
        progress: Progress = no_progress,
        least_residual: float = LEAST_RESIDUAL,
    ) -> Estimate:
        check_related(assembly, solver.model)
        if assembly.traits in self.given:
            return Estimate(solver.solve(in_order(self.given[assembly.traits], assembly, solver.model)))
        if self.heritability is not None:
            return given_ratios(solver, ratios_of(solver.model, self.heritability), self.likelihood)
        return estimate_covariances(
            solver, self.likelihood, progress, least_residual, self._start(assembly, solver.model)
        )

    def _start(self, assembly: Assembly, model: MixedModel) -> Covariances | None:
        near = self.near.get(assembly.traits[0], {})
        if any(term.facets > 1 or term.name not in near for term in model.terms):
            return None
        return in_order({term.name: np.array([[near[term.name]]]) for term in model.terms}, assembly, model)


def check_related(assembly: Assembly, model: MixedModel) -> None:
    if any(term.role == "genetic" and term.spread < 1e-10 for term in model.terms):
        raise InputError(
            "identical_individuals",
            f"The individuals with records of {quoted(assembly.traits)} are all alike in the relationship matrix, "
            "so no genetic effect can be seen. Check the ids, or use `ols`.",
        )


def ratios_of(model: MixedModel, heritability: float) -> Covariances:
    """σg² and σe², for a total variance of 1."""
    if further := [term.name for term in model.terms if term.name not in ("genetic", "residual")]:
        advice = " For repeated records, `individual_effect` can be set to false." if "individual" in further else ""
        raise InputError(
            "heritability_with_components",
            f"A given heritability settles only the genetic and residual variances, and this model also has "
            f"{quoted(further)}. Give `variances` instead, or let them be estimated.{advice}",
        )
    shares = {"genetic": heritability, "residual": 1 - heritability}
    return tuple(np.array([[shares[term.name] / term.spread]]) for term in model.terms)


def in_order(given: Given, assembly: Assembly, model: MixedModel) -> Covariances:
    """On the engine's scale. A training set may lack the terms of some environments, fields and residual classes."""
    names = [term.name for term in model.terms]
    local = {name for name in given if name.startswith(("residual[", "gxe[", "spatial["))}
    local &= {term.name for term in assembly.design.random}
    if not set(names) <= set(given) <= set(names) | local:
        raise InputError(
            "wrong_variances",
            f"`variances` must give exactly {quoted(names, 20)}, not {quoted(given, 20)}. "
            "Repeated records bring the `individual` component unless `individual_effect` is false.",
        )
    return tuple(
        given[term.name][np.ix_(facets, facets)] / assembly.units(index)
        for index, (term, facets) in enumerate(zip(assembly.random, assembly.facets, strict=True))
        if term.name in names
    )
