"""How many factors the genetic covariance among environments has."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kinfold.core.base.errors import InputError
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.fitting.variances import VarianceRule
from kinfold.core.mixed.covariances import ReducedRank
from kinfold.core.mixed.reml import Estimate

MOST_TRIED = 4


def with_best_rank(assembly: Assembly, estimate: Callable[[Assembly], Estimate], rule: VarianceRule) -> Estimate:
    """The model's own rank, or else factors are added for as long as each lowers Akaike's criterion."""
    if not rule.estimates:
        return estimate(assembly)
    most = _most_factors(assembly)
    best = estimate(assembly)
    # Variances from a part of the records come without a likelihood.
    for rank in range(2, 1 + min(most, MOST_TRIED)) if assembly.gxe_rank is None and best.search else ():
        fuller = estimate(replace(assembly, rank=rank))
        if not (fuller.search and fuller.converged) or _akaike(fuller, rule) >= _akaike(best, rule):
            break
        best = fuller
    return best


def _akaike(estimate: Estimate, rule: VarianceRule) -> float:
    """But for the parameters that every rank has."""
    common = estimate.solution.model.terms[0].covariance
    assert isinstance(common, ReducedRank)
    return 2 * (common.degrees_of_freedom - estimate.solution.log_likelihood(rule.likelihood))


def _most_factors(assembly: Assembly) -> int:
    """r factors and e specific variances are no more than the entries of the matrix if (e - r)² ≥ e + r."""
    count = int(np.bincount(assembly.facets[0] % len(assembly.traits)).min())
    most = sum((count - rank) ** 2 >= count + rank for rank in range(1, count))
    if (wanted := assembly.gxe_rank or 1) > most:
        advice = f"Lower `gxe_rank` to {most}" if most else "Set `gxe_covariance` to `unstructured` or `uniform`"
        raise InputError(
            "inseparable_variances",
            f"The records have {count} environments, which are too few to estimate {wanted} "
            f"factor{'s' * (wanted > 1)} beside a specific variance for each. {advice}.",
        )
    return most
