"""Quadratic forms that are held by a factor, as x'V⁻¹x is for a scan and for the errors of predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kinfold.core.base.arrays import Floats
from kinfold.core.base.linear import product, slices, square_root, triangular_product


@dataclass(frozen=True)
class QuadraticForm:
    """x'Tx, for T = diag(δ) + H' diag(w) H.

    `factor` is H (r, m). `diagonal` is δ (m,) and `weights` is w (r,); given (s, m) and (s, r), they describe s
    matrices that share H. A `triangular` H is lower triangular and in Fortran order, and costs half as much to apply.
    """

    diagonal: Floats
    factor: Floats
    weights: Floats
    triangular: bool = False

    def __call__(self, x: Floats) -> Floats:
        """x'Tx for each row of x (b, m): (b,), or (s, b) for s matrices."""
        return np.asarray(np.add(*self.terms(x.astype(self.factor.dtype, copy=False))))

    def terms(self, x: Floats) -> tuple[Floats, Floats]:
        """What δ and H add to x'Tx, computed in the precision of x, which is at least that of H."""
        Hx = self._apply_factor(x)
        second = _weighted_sums(np.square(Hx, out=Hx), self.weights)
        return _weighted_sums(np.square(x), self.diagonal) if self.diagonal.any() else np.zeros_like(second), second

    def on_units(self) -> Floats:
        """diag(T), for one matrix."""
        squares = (
            self.weights[rows] @ np.square(self.factor[rows], dtype=float) for rows in slices(len(self.factor), 1024)
        )
        return sum(squares, self.diagonal)

    def between(self, x: Floats) -> Floats:
        """xTx' (b, b) for one matrix T, in double precision."""
        total = _weighted_gram(x, self.diagonal)
        for rows in slices(len(self.factor), 1024):
            total += _weighted_gram(x @ self.factor[rows].astype(np.float64).T, self.weights[rows])
        return total

    def exactly_applied(self, x: Floats) -> Floats:
        """xT (b, m) for one matrix T, in double precision."""
        total = x * self.diagonal
        for rows in slices(len(self.factor), 256):
            H = self.factor[rows].astype(np.float64)
            total += (x @ H.T * self.weights[rows]) @ H
        return total

    def row(self, which: int) -> "QuadraticForm":
        """One of the s matrices."""
        return QuadraticForm(self.diagonal[which], self.factor, self.weights[which], self.triangular)

    def applied(self, x: Floats) -> Floats:
        """xT (s, b, m) for s matrices."""
        direct = x * self.diagonal[:, None]
        if not self.factor.size:
            return direct
        multiply = triangular_product if self.triangular else _full_product
        weighted = self.weights[:, None] * multiply(self.factor, x.T).T
        back = multiply(self.factor, weighted.reshape(-1, len(self.factor)).T, transposed=True)
        return np.asarray(direct + back.T.reshape(direct.shape))

    def times(self, scale: float) -> "QuadraticForm":
        return QuadraticForm(scale * self.diagonal, self.factor, scale * self.weights, self.triangular)

    def _apply_factor(self, x: Floats) -> Floats:
        if x.dtype != self.factor.dtype:
            parts = [x @ self.factor[rows].astype(x.dtype).T for rows in slices(len(self.factor), 256)]
            return np.hstack([x[:, :0], *parts])
        return triangular_product(self.factor, x.T).T if self.triangular else x @ self.factor.T


def sum_of_squares(R: Floats) -> QuadraticForm:
    """|Rx|²."""
    return QuadraticForm(np.zeros(R.shape[1]), R, np.ones(len(R)))


def form_of(T: Floats, dtype: np.dtype[Any]) -> QuadraticForm:
    """x'Tx for a positive semi-definite T. If it is definite, a Cholesky factorisation from its last row serves."""
    try:
        H = np.linalg.cholesky(T[::-1, ::-1]).T[::-1, ::-1]
    except np.linalg.LinAlgError:
        return sum_of_squares(square_root(T).astype(dtype))
    return QuadraticForm(np.zeros(len(T)), np.asfortranarray(H, dtype), np.ones(len(T)), triangular=True)


def _full_product(H: Floats, B: Floats, transposed: bool = False) -> Floats:
    return product(H.T if transposed else H, B)


def _weighted_sums(squares: Floats, weights: Floats) -> Floats:
    # Weights carry the trait's units, which single precision could overflow.
    largest = np.abs(weights).max(axis=-1, initial=1e-300, keepdims=True)
    scaled = (weights / largest).T
    total = np.zeros((len(squares), *weights.shape[:-1]))
    # Dosages take few values, so the rounding errors of one long sum would pile up instead of cancelling.
    for part in slices(len(scaled), 1024):
        total += product(squares[:, part], scaled[part])
    return np.asarray(total.T * largest)


def _weighted_gram(x: Floats, weights: Floats) -> Floats:
    """x diag(weights) x', for weights that are all of one sign."""
    if not weights.any():
        return np.zeros((len(x), len(x)))
    scaled = x * np.sqrt(np.abs(weights))
    return np.asarray(np.sign(weights.sum()) * (scaled @ scaled.T))
