"""Variance components: how they are settled, and what is reported about them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from kinfold.core.arrays import Floats
from kinfold.core.errors import InputError, Notice, quoted
from kinfold.core.mixed.gls import Equations, Likelihood
from kinfold.core.mixed.reml import Estimate, estimate_variances, given_ratios, given_variances
from kinfold.core.mixed.structure import Structure
from kinfold.core.workspace import Progress, no_progress


@dataclass(frozen=True)
class Component:
    """A variance, or with `other_trait` a covariance and its correlation. NaN stands for what is not known."""

    name: str
    estimate: float
    se: float = np.nan
    boundary: bool = False
    other_trait: str | None = None
    correlation: float = np.nan
    correlation_se: float = np.nan


@dataclass(frozen=True)
class Variances:
    """One trait's variances, then its covariances with the traits after it. `genetic_sd` is √(d σg²)."""

    components: tuple[Component, ...]
    log_likelihood: float
    converged: bool = True
    heritability: float = np.nan
    heritability_se: float = np.nan
    genetic_sd: float = np.nan

    @property
    def by_name(self) -> dict[str, float]:
        return {each.name: each.estimate for each in self.components if each.other_trait is None}


@dataclass(frozen=True)
class VarianceRule:
    """Variances are estimated, unless a `heritability` is given, or for each trait the variances themselves."""

    likelihood: Likelihood = "reml"
    heritability: float | None = None
    given: Mapping[str, Mapping[str, float]] = field(default_factory=dict)

    def settle(self, equations: Equations, trait: str, progress: Progress = no_progress) -> Estimate:
        structure = equations.covariance.structure
        if structure.spreads[0] < 1e-10:
            raise InputError(
                "identical_individuals",
                f"The individuals with records of {quoted([trait])} are all alike in the relationship matrix, so no "
                "genetic effect can be seen. Check the ids, or use `ols`.",
            )
        if trait in self.given:
            return given_variances(equations, _in_order(self.given[trait], structure.components))
        if self.heritability is not None:
            return given_ratios(equations, variance_ratios(structure, self.heritability), self.likelihood)
        return estimate_variances(equations, self.likelihood, progress)


def variance_ratios(structure: Structure, heritability: float) -> Floats:
    """σg² and σe², for a total variance of 1."""
    if further := structure.components[1:-1]:
        advice = " For repeated records, `individual_effect` can be set to false." if "individual" in further else ""
        raise InputError(
            "heritability_with_components",
            f"A given heritability settles only the genetic and residual variances, and this model also has "
            f"{quoted(further)}. Give `variances` instead, or let them be estimated.{advice}",
        )
    return np.array([heritability / structure.spreads[0], 1 - heritability])


def _in_order(given: Mapping[str, float], components: list[str]) -> Floats:
    if set(given) != set(components):
        raise InputError(
            "wrong_variances",
            f"`variances` must give exactly {quoted(components, 20)}, not {quoted(given, 20)}. "
            "Repeated records bring the `individual` component unless `individual_effect` is false.",
        )
    return np.array([given[name] for name in components], float)


def variances_of(estimate: Estimate, structure: Structure, likelihood: Likelihood) -> Variances:
    """Standard errors come from the average information, and that of the heritability by the delta method."""
    solution, theta, free = estimate.solution, estimate.solution.theta, ~estimate.bounded
    covariance = np.full((len(theta), len(theta)), np.nan)
    if estimate.information is not None:
        unit = np.outer(theta[free], theta[free])
        covariance[np.ix_(free, free)] = np.linalg.pinv(estimate.information[np.ix_(free, free)] * unit) * unit
    components = tuple(
        Component(name, float(theta[k]), float(np.sqrt(covariance[k, k])), bool(estimate.bounded[k]))
        for k, name in enumerate(structure.components)
    )
    if structure.relationship is None:
        return Variances(components, solution.log_likelihood(likelihood))
    shares = structure.spreads * theta
    heritability = float(shares[0] / shares.sum())
    gradient = (structure.spreads * (np.eye(len(theta))[0] - heritability) / shares.sum())[free]
    se = float(np.sqrt(gradient @ covariance[np.ix_(free, free)] @ gradient)) if free[0] and free[-1] else np.nan
    log_likelihood = solution.log_likelihood(likelihood)
    return Variances(components, log_likelihood, estimate.converged, heritability, se, float(np.sqrt(shares[0])))


def variance_table(variances: Variances, trait: str) -> pl.DataFrame:
    rows = (
        {"component": each.name, "trait": trait, "other_trait": each.other_trait or trait}
        | {name: getattr(each, name) for name in ("estimate", "se", "boundary", "correlation", "correlation_se")}
        for each in variances.components
    )
    return pl.DataFrame(list(rows))


def variance_notices(variances: Variances, trait: str) -> list[Notice]:
    consequences = {
        "genetic": "The records show no genetic differences that the relationships can explain.",
        "residual": "The model then reproduces each record, and its reliabilities are too hopeful.",
    }
    notices = [
        Notice(
            "boundary_estimate",
            f"For {quoted([trait])}, the {quoted([each.name])} variance is estimated at its boundary, zero. "
            + consequences.get(each.name, "That term adds nothing to the model."),
        )
        for each in variances.components
        if each.boundary and each.other_trait is None
    ]
    if not variances.converged:
        message = f"The variances of {quoted([trait])} did not converge, so nobody is ranked. Try a simpler model."
        notices.append(Notice("not_converged", message))
    return notices
