"""The significant markers refitted together, under the null model's V.

Markers in linkage disequilibrium explain the same variance, so their single R² do not add up. R² and F here are for
the markers, cofactors included, beyond the other fixed effects; with only an intercept there, they are those of R's
`lm`.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import Notice, quoted
from kinfold.core.base.linear import independent_columns, inverse_cholesky, row_squares
from kinfold.core.data.markers import Markers
from kinfold.core.scan.null import Null
from kinfold.core.scan.significance import coefficient_table

MOST_MARKERS = 2000
MOST_DOSAGES = 2**25
"""The refit holds its markers' dosages whole, and must not take the memory that the scan was admitted with."""


@dataclass(frozen=True)
class Joint:
    coefficients: pl.DataFrame
    r_squared: float = np.nan
    adjusted_r_squared: float = np.nan
    f: float = np.nan
    residual_se: float = np.nan
    genetic_variance_share: float = np.nan
    notices: tuple[Notice, ...] = ()


NO_FIT = Joint(coefficient_table([], np.zeros(0), np.zeros(0), 1))


def joint_fit(null: Null, hits: Markers) -> Joint:
    """`hits` are the significant markers beside any cofactors. Whatever becomes of the refit, the scan stands."""
    trait = quoted([null.trait])
    most = int(min(null.scanner.df[0], MOST_MARKERS, MOST_DOSAGES // len(null.scanner.individuals)))
    if len(hits) > most:
        message = (
            f"{trait} has {len(hits):,} significant markers, and at most {most:,} can be refitted together on these "
            f"{null.records:,} records, so `joint` has no rows for it. Check its `inflation`."
        )
        return replace(NO_FIT, notices=(Notice("joint_too_many_markers", message),))
    try:
        return _refit(null, hits)
    except np.linalg.LinAlgError:
        message = f"The significant markers of {trait} are too alike to refit together, so `joint` has no rows for it."
        return replace(NO_FIT, notices=(Notice("joint_singular", message),))


def _refit(null: Null, hits: Markers) -> Joint:
    scanner, form = null.scanner, null.scanner.form
    x = hits.centred(scanner.individuals)
    loads = x @ scanner.fixed[0]
    xx = form.row(0).between(x) - loads @ loads.T
    lengths = np.sqrt(np.diag(xx))
    tolerance = 1e-8 if form.factor.dtype == np.float64 else 1e-5
    kept = independent_columns(xx / np.outer(lengths, lengths), tolerance, rounding=tolerance)
    xy = x @ scanner.response[0]
    del x
    joint = _solve(null, hits.subset(kept), xx[np.ix_(kept, kept)], xy[kept], loads[kept])
    if kept.all():
        return joint
    dropped = hits.table["marker"].filter(~kept)
    message = (
        f"In `joint` for {quoted([null.trait])}, {len(dropped)} markers repeat earlier ones and were dropped: "
        f"{quoted(dropped, 20)}."
    )
    blank = np.full(len(dropped), np.nan)
    coefficients = pl.concat([joint.coefficients, coefficient_table(dropped.to_list(), blank, blank, 1)])
    return replace(joint, coefficients=coefficients, notices=(Notice("redundant_terms", message),))


def _solve(null: Null, markers: Markers, xx: Floats, xy: Floats, loads: Floats) -> Joint:
    """The markers' effects from x'Px and x'Py, then the null model's effects corrected for them."""
    root = inverse_cholesky(xx).T
    effects = root @ (root.T @ xy)
    shift = null.root @ loads.T
    # The scan centres its markers, but the intercept is reported for dosages as they are.
    if null.terms[:1] == ["intercept"]:
        shift[0] += markers.means
    terms = [*null.terms, *markers.table["marker"]]
    estimates = np.concatenate([null.beta - shift @ effects, effects])
    spread = np.block([[null.root, -shift @ root], [np.zeros((len(root), null.root.shape[1])), root]])

    count = null.cofactors + len(markers)
    df = null.scanner.df[0] + 1 - len(markers)
    by_cofactors = _explained_by_cofactors(null)
    total = null.scanner.total[0] + by_cofactors
    r_squared = min(float((effects @ xy + by_cofactors) / total), 1 - 1e-15)
    variance = total * (1 - r_squared) / df
    errors = np.sqrt(variance) * spread
    return Joint(
        coefficient_table(terms, estimates, np.sqrt(row_squares(errors)), df),
        r_squared=r_squared,
        adjusted_r_squared=1 - (1 - r_squared) * (df + count) / df,
        f=r_squared / count / ((1 - r_squared) / df),
        residual_se=float(np.sqrt(variance)),
        genetic_variance_share=_genetic_share(null, markers, estimates[-count:], errors[-count:]),
    )


def _explained_by_cofactors(null: Null) -> float:
    """What y'Py would gain without them: b' (Var(b) / σe²)⁻¹ b."""
    own = slice(len(null.beta) - null.cofactors, None)
    whitened = np.linalg.lstsq(null.root[own], null.beta[own])[0]
    return float(whitened @ whitened)


def _genetic_share(null: Null, hits: Markers, effects: Floats, errors: Floats) -> float:
    """The variance of Wb among the analysed individuals, less what errors of covariance `errors` errors' add to it."""
    cofactors = null.terms[len(null.terms) - null.cofactors :]
    markers = hits.named([*cofactors, *hits.table["marker"]]) if cofactors else hits
    W = markers.centred(null.analysed)
    W -= W.mean(axis=1, keepdims=True)
    covariance = W @ W.T / len(null.analysed)
    return float(null.genetic_share(effects @ covariance @ effects - np.sum(covariance @ errors * errors)))
