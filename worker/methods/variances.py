"""Variances that a model gives, instead of having them estimated."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from kinfold.core.base.arrays import Floats
from kinfold.core.design.terms import Terms
from kinfold.core.fitting.variances import Given
from kinfold.worker.specs.base import Name, ResourceId

Number = Annotated[float, Field(ge=-1e200, le=1e200)]
PerTrait = Annotated[list[Number], Field(min_length=1, max_length=100)]
Row = Annotated[list[Number], Field(min_length=2, max_length=12)]
Matrix = Annotated[list[Row], Field(min_length=2, max_length=12)]
GivenVariances = Annotated[dict[Name, Number | PerTrait | Matrix], Field(max_length=700)]
EarlierVariances = Annotated[dict[Literal["from"], ResourceId], Field(min_length=1)]

LEAST_RESIDUAL_SHARE = 1e-9
CROSSED = "maternal_covariance"
"""Its rows are the traits' direct effects and its columns their maternal ones, so it need not be symmetric."""


def matrices_of(variances: GivenVariances) -> dict[str, Floats]:
    """Each as a matrix among the traits. A number is for one trait, and a list has no covariances between them."""
    return {name: _matrix(name, given) for name, given in variances.items()}


def trait_count(variances: GivenVariances) -> int:
    return max(map(len, matrices_of(variances).values()))


def has_covariances(variances: GivenVariances) -> bool:
    return any((sigma != np.diag(np.diag(sigma))).any() for sigma in matrices_of(variances).values())


def given_for(traits: Sequence[str], variances: GivenVariances | None) -> Mapping[tuple[str, ...], Given]:
    return {tuple(traits): _by_term(matrices_of(variances))} if variances else {}


def _by_term(matrices: dict[str, Floats]) -> dict[str, Floats]:
    """Direct and maternal effects are one term."""
    if CROSSED not in matrices:
        return matrices
    crossed = matrices[CROSSED]
    genetic = np.block([[matrices["genetic"], crossed], [crossed.T, matrices["maternal"]]])
    return {name: sigma for name, sigma in matrices.items() if name not in ("maternal", CROSSED)} | {"genetic": genetic}


def check_variances(variances: GivenVariances, terms: Terms) -> None:
    needed = _components(terms)
    given = {_generic(name, needed) for name in variances}
    if given - ({"individual"} if terms.individual_effect is None else set()) != needed:
        raise ValueError(f"`variances` must give exactly these components: {', '.join(sorted(needed))}.")
    matrices = matrices_of(variances)
    if len({len(sigma) for sigma in matrices.values()}) > 1:
        raise ValueError("The entries of `variances` must all be numbers, or all be lists of one for each trait.")
    for name, sigma in _by_term(matrices).items():
        is_joint = terms.maternal and name == "genetic"
        _check_covariance(f"`genetic`, `maternal` and `{CROSSED}`" if is_joint else f"`{name}`", sigma)
    largest = np.max([np.diag(sigma) for sigma in matrices.values()], axis=0)
    for name in sorted(name for name in variances if _generic(name, needed) in ("residual", "residual[<level>]")):
        if _least_eigenvalue(matrices[name], largest) <= LEAST_RESIDUAL_SHARE or largest.min() <= 1e-200:
            raise ValueError(
                f"The `{name}` of `variances` must be above zero, and above 1e-9 of the largest. "
                "As a matrix it must be positive definite."
            )


def _components(terms: Terms) -> set[str]:
    """Which levels, fields and pools there are, and whether records repeat, shows only in the data."""
    named = {"residual_by": "residual[<level>]", "spatial": "spatial[<part>]"}
    if terms.gxe_covariance == "diagonal":
        named["gxe"] = "gxe[<level>]"
    return {
        "gca[<column>]" if terms.parents else "genetic",
        *(named.get(name, name) for name in terms.further_variances),
        *([] if terms.residual_by else ["residual"]),
        *([CROSSED] if terms.maternal else []),
    }


def _generic(name: str, needed: set[str]) -> str:
    """`residual[<level>]` for `residual[north]`, if the model has that."""
    start = "gca[" if name == "gca" else "".join(name.partition("[")[:2])
    return next((each for each in needed if each.startswith(f"{start}<") and each.endswith(">]")), name)


def _matrix(name: str, given: float | list[float] | list[list[float]]) -> Floats:
    if not isinstance(given, list) or not isinstance(given[0], list):
        return np.diag(np.atleast_1d(np.array(given, float)))
    if any(np.size(row) != len(given) for row in given):
        raise ValueError(f"The `{name}` of `variances` must be square, with a row and a column for each trait.")
    sigma = np.array(given, float)
    if name == CROSSED:
        return sigma
    if not np.allclose(sigma, sigma.T, rtol=1e-6, atol=0):
        raise ValueError(f"The `{name}` of `variances` must be symmetric.")
    return np.asarray((sigma + sigma.T) / 2)


def _check_covariance(name: str, sigma: Floats) -> None:
    if np.diag(sigma).min() < 0:
        raise ValueError(f"The {name} of `variances` has a negative variance.")
    if _least_eigenvalue(sigma, np.diag(sigma)) < -1e-9:
        raise ValueError(
            f"The {name} of `variances` is no covariance matrix: some combination of the effects would have a "
            "negative variance. If it was rounded, give more digits."
        )


def _least_eigenvalue(sigma: Floats, variances: Floats) -> float:
    """In units in which each trait has these variances."""
    sds = np.sqrt(np.maximum(variances, 1e-200))
    return float(np.linalg.eigvalsh(np.clip(sigma / sds / sds[:, None], -1e9, 1e9)).min())
