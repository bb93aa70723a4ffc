"""Whether the records can tell a model's variances apart."""

import numpy as np

from kinfold.core.base.arrays import Bools, Floats
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.mixed.parameters import Parameters

SINGULAR_BELOW = 1e-12
"""For an eigenvalue of the information, scaled to a diagonal of 1."""


def check_separable(parameters: Parameters, information: Floats, informed: Bools, resolution: float) -> None:
    """A covariance may be unknown. A variance may not, nor may it be known only together with other parameters."""
    needed = (informed | parameters.is_needed) & ~parameters.is_lumped
    unit = np.where(informed, np.diag(information), np.inf)[needed] ** -0.5
    values, vectors = np.linalg.eigh(information[np.ix_(needed, needed)] * np.outer(unit, unit))
    confounded = np.square(vectors[:, values < max(SINGULAR_BELOW, 10 * resolution)]).sum(axis=1) > 1e-4
    if not (confounded & parameters.is_variance[needed]).any():
        return
    terms = [parameters.terms[index] for index in np.unique(parameters.term[needed][confounded])]
    names = [term.name for term in terms]
    if parameters.model.is_residual.sum() > 1 and all(term.role == "residual" for term in terms):
        raise InputError(
            "inseparable_variances",
            f"Beside the fixed effects, {quoted(names)} rests on too few records to be estimated, as when a site has "
            "just one or two. Merge that class of `residual_by` with another, leave it out with `where`, or give "
            "`variances`.",
        )
    raise InputError(
        "inseparable_variances",
        f"The records cannot tell the variance of {quoted(names)} from "
        f"{'one another' if len(names) > 1 else 'the fixed effects'}. That happens when a random class has one level, "
        "one record to a level or the levels of a factor, when `gxe` has one environment, and when individuals are "
        "too few, or unrelated with one record each in an environment. Remove the term, or give `variances`.",
    )
