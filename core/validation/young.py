"""How the values of young individuals are revised once their records are in: the LR method (Legarra and Reverter 2018).

With p their breeding values from the earlier seasons, and w those with their own season too:

    bias = mean(p - w),   slope = cov(w, p) / var(p),   correlation = cor(w, p)

Relatives share their luck, so no resampling of individuals shows how these vary. The model does: under it the revision
w - p is independent of all earlier records, and its variance is the fall in the error variance (Bermann et al. 2024).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np
import polars as pl
from scipy.special import ndtr, ndtri

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.data.study import LEVEL
from kinfold.core.validation.metrics import FEWEST_TO_CORRELATE, ROUNDING, deviations, varying

LrMetric = Literal["lr_bias", "lr_slope", "lr_correlation"]
LR_METRICS: tuple[LrMetric, ...] = get_args(LrMetric)
UNBIASED = 0, 1, np.nan


@dataclass(frozen=True)
class Young:
    """Each individual once for each fold that scores it: one of its records there, and its two values."""

    record: Ints
    fold: Ints
    before: Floats
    after: Floats

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "Young":
        known = rows.filter("scored").drop_nulls(["value_before", "value_after"])
        once = known.unique(["split", "id"], keep="first", maintain_order=True)
        return cls(*(column.to_numpy() for column in once.select("row", "split", "value_before", "value_after")))

    def in_fold(self, fold: int) -> "Young":
        own = self.fold == fold
        return Young(self.record[own], self.fold[own], self.before[own], self.after[own])

    @cached_property
    def moments(self) -> tuple[float, float, float]:
        """Σpp, Σpw and Σww about the mean of each fold. A sum of squares is NaN if it is only rounding."""
        if len(self.fold) < FEWEST_TO_CORRELATE:
            return np.nan, np.nan, np.nan
        p, w = (deviations(values, self.fold) for values in (self.before, self.after))
        noise = ROUNDING * (self.before @ self.before + self.after @ self.after)
        pp, ww = varying(np.array([p @ p, w @ w]), 0, noise)
        return pp, float(p @ w), ww

    @property
    def statistics(self) -> Floats:
        pp, pw, ww = self.moments
        bias = np.mean(self.before - self.after) if len(self.fold) else np.nan
        return np.array([bias, pw / pp, np.clip(pw / np.sqrt(pp * ww), -1, 1)])

    @cached_property
    @np.errstate(divide="ignore", invalid="ignore")
    def contrasts(self) -> Floats:
        """(young, 3): the weights of the mean, of p / Σpp, and of e / Σee for the residuals e of w on p."""
        p, w = (deviations(values, self.fold) for values in (self.before, self.after))
        e = w - self.statistics[1] * p
        return np.nan_to_num(np.column_stack([np.ones(len(p)) / len(p), p / self.moments[0], e / (e @ e)]))

    @np.errstate(divide="ignore", invalid="ignore")
    def variances(self, of_before: Floats, of_revisions: Floats, held: "Young") -> Floats:
        """Of the bias, the slope and Fisher's z, from the variances of the `contrasts` of p and of w - p.

        z = asinh(slope √(Σpp / Σee)), and the variance of log Σxx is about 2 Var(x'x / Σxx), with the first x fixed.
        `held` has the values at one set of variances. What estimating them anew changed counts as an error too.
        """
        pp, pw, ww = self.moments
        of_bias, of_slope, of_residuals = of_revisions
        of_z = of_slope * pp / ww + pw**2 / (pp * ww) * (abs(of_before[1]) + of_residuals) / 2
        of_estimating = (normal(self.statistics) - normal(held.statistics)) ** 2
        return np.asarray(np.array([of_bias, of_slope, of_z]) + of_estimating)

    @np.errstate(divide="ignore", invalid="ignore")
    def metrics(self, variances: Floats) -> pl.DataFrame:
        estimates = self.statistics
        se = np.sqrt(np.where(np.isfinite(variances) & (variances > 0), variances, np.nan))
        ends = normal(estimates) + np.outer([-1, 1], ndtri((1 + LEVEL) / 2) * se)
        ends[:, 2] = np.tanh(ends[:, 2])
        se[2] *= 1 - estimates[2] ** 2
        p_value = 2 * ndtr(-abs(estimates - UNBIASED) / se)
        columns = {"estimate": estimates, "lower": ends[0], "upper": ends[1], "se": se, "p_value": p_value}
        return pl.DataFrame({"metric": LR_METRICS} | columns).fill_nan(None)


def normal(statistics: Floats) -> Floats:
    """With Fisher's z for the correlation."""
    return np.append(statistics[:2], np.arctanh(statistics[2]))
