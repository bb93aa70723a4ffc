"""P-values, and what is made of many of them."""

import numpy as np
import polars as pl
from scipy import special

from kinfold.core.base.arrays import Floats


def p_value(t: Floats, df: float | Floats) -> Floats:
    """Two-sided, from Student's t."""
    return np.asarray(2 * special.stdtr(df, -np.abs(t)))


def neg_log10_p(t: Floats, df: float | Floats) -> Floats:
    """-log₁₀ p, still finite where p underflows.

    There p = Ix(a, ½) with a = df / 2 and x = df / (df + t²), which is x^a (1 - x)^-½ / (a B(a, ½)) times the series
    ₂F₁(½, 1; a + 1; -df / t²), whose terms fall by about t² each.
    """
    p = p_value(t, df)
    tiny = p < 1e-290
    result = 0.0 - np.log10(np.where(tiny, 1.0, p))
    if tiny.any():
        a = np.broadcast_to(df, t.shape)[tiny] / 2
        z = 2 * a / t[tiny] ** 2
        series = 1 + np.cumprod([-(k + 0.5) / (a + 1 + k) * z for k in range(6)], axis=0).sum(axis=0)
        log_p = -a * np.log1p(1 / z) + np.log1p(z) / 2 - np.log(a) - special.betaln(a, 0.5) + np.log(series)
        result[tiny] = -log_p / np.log(10)
    return np.asarray(result)


def coefficient_table(terms: list[str], estimate: Floats, se: Floats, df: float) -> pl.DataFrame:
    """Each estimate with its t test."""
    t = estimate / se
    columns = {"estimate": estimate, "se": se, "statistic": t, "p_value": p_value(t, df)}
    return pl.DataFrame({"term": pl.Series(terms, dtype=pl.String)} | columns)


def q_values(p: Floats) -> Floats:
    """Benjamini and Hochberg (1995): the least false discovery rate at which each test would be called."""
    order = np.argsort(p)[::-1]
    q = np.empty(len(p))
    q[order] = np.minimum.accumulate(p[order] * len(p) / np.arange(len(p), 0, -1))
    return q


def inflation(p: Floats) -> float:
    """The genomic inflation factor: the median χ² on one degree of freedom, over its value under the null."""
    return float(special.chdtri(1, max(float(np.median(p)), 1e-300)) / special.chdtri(1, 0.5))


def familywise_error(alpha: float, tests: int) -> float:
    """The chance of a false hit among independent tests at an unadjusted `alpha`: 1 - (1 - α)^tests."""
    return float(-np.expm1(tests * np.log1p(-alpha)))
