"""Scans at full size, which run in single precision, against the textbook formulae in double precision."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from bed_reader import open_bed
from scipy import stats
from scipy.linalg import eigh
from scipy.optimize import minimize_scalar

from benchmarks.data import Population, Setting
from benchmarks.measuring import Row, require, service
from kinfold.core.base.arrays import Floats

TRAITS = [f"t{k}" for k in range(1, 11)]
REFITTED = 500
"""A variance per marker is checked for this many of the strongest markers, and as many at random."""


@dataclass(frozen=True)
class Rotated:
    """In the eigenvectors of K: its eigenvalues `d`, the intercept, the traits (10, n) and the markers (p, n)."""

    d: Floats
    intercept: Floats
    y: Floats
    W: Floats

    def variances(self, y: Floats, X: Floats) -> Floats:
        """The diagonal of V at the REML optimum, for X (n, r)."""

        def criterion(h: float) -> float:
            v = h * self.d + 1 - h
            XVX, XVy = (X.T / v) @ X, (X.T / v) @ y
            yPy = y @ (y / v) - XVy @ np.linalg.solve(XVX, XVy)
            return float(np.log(v).sum() + np.linalg.slogdet(XVX)[1] + (len(y) - X.shape[1]) * np.log(yPy))

        h = minimize_scalar(criterion, bounds=(0, 1 - 1e-6), method="bounded", options={"xatol": 1e-10}).x
        return np.asarray(h * self.d + 1 - h)

    def neg_log10_p(self, y: Floats, W: Floats, v: Floats) -> Floats:
        one, df = self.intercept / np.sqrt(self.intercept @ (self.intercept / v)), len(y) - 2
        Py = (y - one * (one @ (y / v))) / v
        xPx, xPy = np.einsum("ji,ji,i->j", W, W, 1 / v) - (W @ (one / v)) ** 2, W @ Py
        t = np.sqrt(df * xPy**2 / (xPx * (y @ Py) - xPy**2))
        return np.asarray(-np.log10(2 * stats.t.sf(t, df)))

    def null_scan(self, trait: int) -> Floats:
        return self.neg_log10_p(self.y[trait], self.W, self.variances(self.y[trait], self.intercept[:, None]))

    def refitted(self, marker: int) -> float:
        x, y = self.W[marker], self.y[0]
        return float(self.neg_log10_p(y, x[None], self.variances(y, np.column_stack([self.intercept, x])))[0])


def precision(setting: Setting) -> Iterator[Row]:
    population = setting.population()
    with service() as client:
        spec = {"type": "gwas", "data": population.upload(client), "traits": ["t1"]}
        # In this order, since a scan takes the eigenvectors of K once they are in the cache.
        variants = {}, {"model": {"method": "ols"}}, {"variance": "per_marker"}, {"traits": TRAITS}
        null, ols, per_marker, ten = (client.table(client.run(spec | each), "associations") for each in variants)
    exact = _rotated(population, null["marker"])
    scans = np.array([exact.null_scan(trait) for trait in range(len(TRAITS))])
    chosen = [*np.argsort(-scans[0])[:REFITTED], *np.random.default_rng(1).choice(len(null), REFITTED, replace=False)]
    yield _row("One trait, null variance", null, scans[0])
    yield _row("Ten traits through one rotation", ten, scans.ravel())
    yield _row("A variance per marker", per_marker[chosen], np.array([exact.refitted(marker) for marker in chosen]))
    yield _row("Least squares", ols, exact.neg_log10_p(exact.y[0], exact.W, np.ones(len(exact.d))))


def _rotated(population: Population, markers: pl.Series) -> Rotated:
    with open_bed(population.genotypes[0]) as bed:
        W = bed.read(np.s_[:, np.isin(bed.sid, markers.to_list())], dtype="float64").T
    for dosages in W:
        dosages[:] = np.nan_to_num(dosages - np.nanmean(dosages))
    d, U = eigh(W.T @ W, driver="evd")
    y = pl.read_csv(population.phenotypes, separator="\t").select(TRAITS).to_numpy()
    return Rotated(np.maximum(d, 0) / d.mean(), U.sum(axis=0), y.T @ U, W @ U)


def _row(work: str, table: pl.DataFrame, exact: Floats) -> Row:
    """A value may move by 0.1% or by 0.001, whichever is more."""
    moved = np.abs(table["neg_log10_p"].to_numpy() - exact)
    share = float((moved / np.maximum(exact, 1)).max() / 1e-3)
    require(share < 1, f"{work} is off the formula by {share:.0%} of the allowance")
    beside = f"{len(exact):,} values up to {exact.max():.0f}"
    return Row(work, f"{share:.1%} of the allowance", beside)
