"""Variances that a model gives, instead of having them estimated."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from kinfold.core.base.arrays import Floats
from kinfold.core.design.terms import Terms
from kinfold.core.fitting.variances import Given
from kinfold.worker.specs.base import Name

Variance = Annotated[float, Field(ge=0, le=1e200)]
PerTrait = Annotated[list[Variance], Field(min_length=1, max_length=100)]
Row = Annotated[list[Annotated[float, Field(ge=-1e200, le=1e200)]], Field(min_length=2, max_length=12)]
Matrix = Annotated[list[Row], Field(min_length=2, max_length=12)]
GivenVariances = Annotated[dict[Name, Variance | PerTrait | Matrix], Field(max_length=220)]

LEAST_RESIDUAL_SHARE = 1e-9


def matrices_of(variances: GivenVariances) -> dict[str, Floats]:
    """Each as a covariance matrix among the traits. A number is for one trait, and a list has no covariances."""
    return {name: _matrix(name, given) for name, given in variances.items()}


def trait_count(variances: GivenVariances) -> int:
    return len(matrices_of(variances)["genetic"])


def has_covariances(variances: GivenVariances) -> bool:
    return any(np.triu(sigma, 1).any() for sigma in matrices_of(variances).values())


def given_for(traits: Sequence[str], variances: GivenVariances | None) -> Mapping[tuple[str, ...], Given]:
    return {tuple(traits): matrices_of(variances)} if variances else {}


def check_variances(variances: GivenVariances, terms: Terms) -> None:
    """Which levels `residual_by` has, and whether records repeat, shows only in the data."""
    residuals = {name for name in variances if name.startswith("residual[")} if terms.residual_by else {"residual"}
    needed = {"genetic", *terms.further_variances, *(residuals or ["residual[<level>]"])} - {"residual_by"}
    optional = {"individual"} if terms.individual_effect is None else set()
    if set(variances) - optional != needed:
        raise ValueError(f"`variances` must give exactly these components: {', '.join(sorted(needed))}.")
    matrices = matrices_of(variances)
    if len({len(sigma) for sigma in matrices.values()}) > 1:
        raise ValueError("The entries of `variances` must all be numbers, or all be lists of one for each trait.")
    largest = np.max([np.diag(sigma) for sigma in matrices.values()], axis=0)
    for name in sorted(residuals):
        if _least_eigenvalue(matrices[name], largest) <= LEAST_RESIDUAL_SHARE or largest.min() <= 1e-200:
            raise ValueError(
                f"The `{name}` of `variances` must be above zero, and above 1e-9 of the largest. "
                "As a matrix it must be positive definite."
            )


def _matrix(name: str, given: float | list[float] | list[list[float]]) -> Floats:
    if not isinstance(given, list) or not isinstance(given[0], list):
        return np.diag(np.atleast_1d(np.array(given, float)))
    if any(np.size(row) != len(given) for row in given):
        raise ValueError(f"The `{name}` of `variances` must be square, with a row and a column for each trait.")
    sigma = np.array(given, float)
    if not np.allclose(sigma, sigma.T, rtol=1e-6, atol=0):
        raise ValueError(f"The `{name}` of `variances` must be symmetric.")
    if np.diag(sigma).min() < 0 or _least_eigenvalue(sigma, np.diag(sigma)) < -1e-9:
        raise ValueError(
            f"The `{name}` of `variances` is no covariance matrix: some combination of the traits would have a "
            "negative variance. If it was rounded, give more digits."
        )
    return np.asarray((sigma + sigma.T) / 2)


def _least_eigenvalue(sigma: Floats, variances: Floats) -> float:
    """In units in which each trait has these variances."""
    sds = np.sqrt(np.maximum(variances, 1e-200))
    return float(np.linalg.eigvalsh(np.clip(sigma / sds / sds[:, None], -1e9, 1e9)).min())
