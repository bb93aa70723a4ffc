"""The significant markers refitted together, under the null model's V.

Markers in linkage disequilibrium explain the same variance, so their single R² do not add up. R² and F here are for
the markers beyond the null model's fixed effects; with only an intercept there, they are those of R's `lm`.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from kinfold.core.arrays import Floats
from kinfold.core.errors import Notice, quoted
from kinfold.core.linear import QuadraticForm, independent_columns, inverse_cholesky, row_squares
from kinfold.core.markers import Markers
from kinfold.core.scan.nulls import Null
from kinfold.core.scan.significance import coefficient_table

MOST_MARKERS = 2000


@dataclass(frozen=True)
class Joint:
    coefficients: pl.DataFrame
    r_squared: float = np.nan
    adjusted_r_squared: float = np.nan
    f: float = np.nan
    residual_se: float = np.nan
    notices: tuple[Notice, ...] = ()


def joint_fit(null: Null, hits: Markers) -> Joint:
    scanner, trait = null.scanner, quoted([null.trait])
    if not len(hits) or len(hits) > min(scanner.df[0], MOST_MARKERS):
        message = (
            f"{trait} has {len(hits):,} significant markers, too many to refit together on {null.records:,} records "
            f"(and never over {MOST_MARKERS:,}), so `joint` has no rows for it. Check its `inflation`."
        )
        notices = (Notice("joint_too_many_markers", message),) if len(hits) else ()
        return Joint(coefficient_table([], np.zeros(0), np.zeros(0), 1), notices=notices)
    x, form = hits.centred(scanner.individuals), scanner.form
    loads = x @ scanner.fixed[0]
    xx = QuadraticForm(form.diagonal[0], form.factor, form.weights[0]).between(x) - loads @ loads.T
    lengths = np.sqrt(np.diag(xx))
    kept = independent_columns(xx / np.outer(lengths, lengths), 1e-8 if form.factor.dtype == np.float64 else 1e-5)
    joint = _solve(null, hits.subset(kept), xx[np.ix_(kept, kept)], x[kept] @ scanner.response[0], loads[kept])
    if kept.all():
        return joint
    dropped = hits.table["marker"].filter(~kept)
    message = (
        f"In `joint` for {trait}, {len(dropped)} markers repeat earlier ones and were dropped: {quoted(dropped, 20)}."
    )
    blank = np.full(len(dropped), np.nan)
    coefficients = pl.concat([joint.coefficients, coefficient_table(dropped.to_list(), blank, blank, 1)])
    return replace(joint, coefficients=coefficients, notices=(Notice("redundant_terms", message),))


def _solve(null: Null, markers: Markers, xx: Floats, xy: Floats, loads: Floats) -> Joint:
    """The markers' effects from x'Px and x'Py, then the null model's effects corrected for them."""
    root = inverse_cholesky(xx).T
    effects = root @ (root.T @ xy)
    total, null_df = null.scanner.total[0], null.scanner.df[0] + 1
    df, r_squared = null_df - len(markers), min(float(effects @ xy / total), 1 - 1e-15)
    variance = total * (1 - r_squared) / df
    shift = null.root @ loads.T
    # The scan centres its markers, but the intercept is reported for dosages as they are.
    shift[0] += markers.means
    estimates = np.concatenate([null.beta - shift @ effects, effects])
    spreads = np.concatenate([row_squares(null.root) + row_squares(shift @ root), row_squares(root)])
    return Joint(
        coefficient_table([*null.terms, *markers.table["marker"]], estimates, np.sqrt(variance * spreads), df),
        r_squared,
        1 - (1 - r_squared) * null_df / df,
        r_squared / len(markers) / ((1 - r_squared) / df),
        float(np.sqrt(variance)),
    )
