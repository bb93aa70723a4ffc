"""Least squares on the first few columns of X, for several counts at once, with its expected prediction error.

With H = X_test (X'X)⁻X' and δ = μ_test - Hμ_train, the mean squared error expected in the test set is

    given the training set:      |μ_test - X_test b|² / n_test + σe²
    over training sets as well:  δ'δ / n_test + σe² tr(HH') / n_test + σe²

The average of the second over draws of individuals is the expectation over genotypes too.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.linear import inverse_cholesky
from kinfold.core.design.basis import basis_of, estimable
from kinfold.core.design.fixed import Column

EXPECTED = ("expected_mse", "expected_bias", "expected_variance", "expected_noise", "conditional_mse")


@dataclass(frozen=True)
class Truth:
    """Each record's expected value μ, and the variance σe² of a record of weight 1 around it."""

    μ: Floats
    noise: float


@dataclass(frozen=True)
class NestedFits:
    """k fits, each on more columns than the last, for rows of which the first `trained` are the training set.

    `B` (rows, r) is X in a basis that is orthonormal in the weighted training rows, so H = B_test B_train' W. The first
    columns of B span the first columns of X, and `uses` (r, k) is 1 for those that a fit has. `G` is B's genetic part.
    `known` (rows, k) is 1 where a fit can estimate x'β, and otherwise NaN.
    """

    B: Floats
    G: Floats
    uses: Floats
    known: Floats
    weights: Floats
    trained: int

    def coefficients(self, y: Floats) -> Floats:
        """(r, k), NaN for a fit with as many effects as records. Reads the training rows of y alone."""
        b = self.B[: self.trained].T @ (self.weights[: self.trained] * y[: self.trained])
        return np.asarray(b[:, None] * self.uses * np.where(self.df > 0, 1, np.nan))

    @property
    def df(self) -> Floats:
        return np.asarray(self.trained - self.uses.sum(axis=0))

    def predicted(self, y: Floats) -> Floats:
        return self.B @ self.coefficients(y) * self.known

    def genetic(self, y: Floats) -> Floats:
        return self.G @ self.coefficients(y)

    def expected(self, y: Floats, truth: Truth | None) -> Floats:
        """(5, test rows, k): each row's part in `EXPECTED`.

        Without the truth, σe² is the fit's residual variance, and `expected_mse` holds only if the model has no bias.
        """
        train = slice(self.trained)
        test = slice(self.trained, None)
        predicted = self.predicted(y)
        residuals = y[train, None] - predicted[train]
        σ2 = truth.noise if truth else self.weights[train] @ residuals**2 / np.maximum(self.df, 1)
        variance = σ2 * (self.B[test] ** 2 @ self.uses)
        noise = σ2 / self.weights[test, None] * self.known[test]
        if truth is None:
            return np.array([variance + noise, np.nan * noise, variance, noise, np.nan * noise])
        bias, miss = ((truth.μ[test, None] - values[test]) ** 2 for values in (self.predicted(truth.μ), predicted))
        return np.array([bias + variance + noise, bias, variance, noise, miss + noise])


def nested_fits(
    X: Floats, columns: Sequence[Column], centres: Floats, weights: Floats, trained: int, widths: Ints
) -> NestedFits:
    """The last columns of X are genetic, and have these `centres`. Each fit takes the first `widths` columns."""
    basis = basis_of(X[:trained], columns)
    Q = basis.fixed.Q
    transform = basis.transform @ inverse_cholesky((Q.T * weights[:trained]) @ Q).T
    background = len(columns) - len(centres)
    known = np.ones((len(X), len(widths)))
    for fit, width in enumerate(widths if basis.aliases.size else ()):
        known[~estimable(X[:, :width], basis.aliases[:width, : np.sum(~basis.kept[:width])]), fit] = np.nan
    uses = np.flatnonzero(basis.kept)[:, None] < widths
    G = (X[:, background:] - centres) @ transform[background:]
    return NestedFits(X @ transform, G, uses.astype(float), known, weights, trained)
