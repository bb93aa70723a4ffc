"""Any V as a diagonal plus a matrix of low rank, inverted by the Woodbury identity.

In rotated coordinates V = R + ΦGΦ', where R (N, N) and G (q, q) are diagonal and linear in θ. Then

    V⁻¹ = R⁻¹ - R⁻¹ΦSS'Φ'R⁻¹,   SS' = (G⁻¹ + Φ'R⁻¹Φ)⁻¹

so that many records on few individuals, or many individuals with few markers, never need an (N, N) matrix.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinfold.core.arrays import Floats, Ints
from kinfold.core.linear import QuadraticForm, inverse_cholesky, precision, row_squares, slices
from kinfold.core.mixed.structure import Rotation, Structure

COLUMNS_AT_ONCE = 512
COARSEST = 1e-6
"""REML makes allowance for rounding errors up to this. With larger ones it should say that it did not converge."""


@dataclass(frozen=True)
class WoodburyCovariance:
    """`on_records` (components, N) and `on_features` (components, q) give R and G when multiplied by θ.

    `features` is Φ (N, q). In marker space its first `marker_count` columns are the markers.
    `known_gram` is Φ'Φ, if there was a quicker way to it than the product.
    """

    structure: Structure
    rotation: Rotation
    on_records: Floats
    features: Floats
    on_features: Floats
    marker_count: int = 0
    known_gram: Floats | None = None

    @property
    def resolution(self) -> float:
        return float(max([np.finfo(float).eps, *(np.finfo(U.dtype).eps for _, U in self.rotation.blocks)]))

    @cached_property
    def even(self) -> bool:
        """Whether R is a multiple of I, so that Φ'Φ serves for every θ."""
        return not self.on_records[:-1].any()

    @cached_property
    def _gram(self) -> Floats:
        return self.features.T @ self.features if self.known_gram is None else self.known_gram

    def times(self, v: Floats) -> Floats:
        loads, products = self.features.T @ v, np.stack([(v.T * diagonal).T for diagonal in self.on_records])
        for k in np.flatnonzero(self.on_features.any(axis=1)):
            products[k] += self.features @ (loads.T * self.on_features[k]).T
        return products

    def invert(self, theta: Floats) -> "WoodburyInverse":
        R, root_G = theta @ self.on_records, np.sqrt(theta @ self.on_features)
        if self.even:
            T = self._gram / R[0]
        else:
            scaled = self.features / np.sqrt(R)[:, None]
            T = scaled.T @ scaled
        # I + √G T √G stays positive definite when a variance is zero, where G⁻¹ + T would not exist.
        M = T * root_G
        M *= root_G[:, None]
        M[np.diag_indices_from(M)] += 1
        H = inverse_cholesky(M)
        log_determinant = float(np.log(R).sum() - 2 * np.log(np.diag(H)).sum())
        H *= root_G
        return WoodburyInverse(self, theta, R, T, H.T, log_determinant)


@dataclass(frozen=True)
class WoodburyInverse:
    """`R` is the diagonal (N,), T = Φ'R⁻¹Φ, and S is upper triangular."""

    covariance: WoodburyCovariance
    theta: Floats
    R: Floats
    T: Floats
    S: Floats
    log_determinant: float

    @property
    def resolution(self) -> float:
        return max(self.covariance.resolution, min(float(np.finfo(float).eps) * self._magnification, COARSEST))

    @property
    def _magnification(self) -> float:
        """The identity is a difference of large numbers where R is small beside ΦGΦ', as near a residual of zero."""
        return float(np.max(self.theta @ self.covariance.on_features * np.diag(self.T), initial=0))

    def solve(self, B: Floats) -> Floats:
        Phi, scaled = self.covariance.features, (B.T / self.R).T
        if not Phi.size:
            return scaled
        return np.asarray(scaled - ((Phi @ (self.S @ (self.S.T @ (Phi.T @ scaled)))).T / self.R).T)

    def quadratic(self, B: Floats, rows: Ints) -> Floats:
        """diag(B' V⁻¹[rows, rows] B)."""
        scaled = B / self.R[rows, None]
        return np.asarray((B * scaled).sum(axis=0) - row_squares(scaled.T @ self.covariance.features[rows] @ self.S))

    def traces(self) -> Floats:
        covariance = self.covariance
        traces = covariance.on_features @ self._on_features()
        if not covariance.even:
            absorbed = sum((row_squares(part) for part in self._absorbed()), np.zeros(len(self.R)))
            return np.asarray(traces + covariance.on_records @ (1 / self.R - absorbed))
        # Σ θk tr(V⁻¹Vk) = N gives the residual's trace without a pass over the records.
        traces[-1] = (len(self.R) - self.theta @ traces) / self.theta[-1]
        return np.asarray(traces)

    def diagonal(self) -> Floats:
        rotation = self.covariance.rotation
        diagonal = 1 / self.R
        for rows, U in rotation.blocks:
            diagonal[rows] = np.einsum("ij,ij,j->i", U, U, (1 / self.R[rows]).astype(U.dtype))
        diagonal = diagonal * rotation.scale**2
        for part in self._absorbed():
            diagonal -= row_squares(rotation.back(part))
        return diagonal

    def on_individuals(self) -> QuadraticForm:
        covariance = self.covariance
        Z, rotation, q = covariance.structure.Z, covariance.rotation, len(self.S)
        m = Z.shape[1]
        dtype = precision(m * m * min(m, q), double=self._magnification > 1e3)
        if covariance.structure.plain and rotation.blocks:
            return QuadraticForm(np.zeros(m), rotation.blocks[0][1].T, 1 / self.R)
        if not rotation.blocks and q < 0.6 * m:
            factor = np.empty((q, m), dtype)
            for rows, part in zip(slices(q, COLUMNS_AT_ONCE), self._absorbed(), strict=True):
                factor[rows] = (np.sqrt(self.R[0]) * Z.T @ rotation.back(part)).T
            return QuadraticForm(Z.T @ (rotation.scale**2 / self.R), factor, np.full(q, -1 / self.R[0]))
        return _factorised(self._between_individuals(), dtype)

    def on_markers(self) -> QuadraticForm:
        """σg⁴ F'Z'V⁻¹ZF in marker space, where it equals σg² I less the markers' block of SS'."""
        p, genetic = self.covariance.marker_count, float(self.theta[0])
        factor = (self.S[:p].T / np.sqrt(genetic or 1.0)).astype(precision(p**3))
        return QuadraticForm(np.full(p, genetic), factor, np.full(len(factor), -genetic))

    def _on_features(self) -> Floats:
        """diag(Φ'V⁻¹Φ) = diag(T - TSS'T)."""
        G = self.theta @ self.covariance.on_features
        # Where G is not small beside 1/T, the same is (G - diag(SS')) / G², which needs no product.
        direct = G * np.diag(self.T) < 1e-4
        diagonal = (G - row_squares(self.S)) / np.where(direct, 1, G) ** 2
        diagonal[direct] = np.diag(self.T)[direct] - row_squares(self.T[direct] @ self.S)
        return np.asarray(diagonal)

    def _absorbed(self) -> Iterator[Floats]:
        """R⁻¹ΦS, some columns at a time."""
        for part in slices(len(self.S), COLUMNS_AT_ONCE):
            yield self.covariance.features[:, : part.stop] @ self.S[: part.stop, part] / self.R[:, None]

    def _between_individuals(self) -> Floats:
        Z, rotation = self.covariance.structure.Z.tocsc(), self.covariance.rotation
        parts = (Z[:, part].toarray() for part in slices(Z.shape[1], COLUMNS_AT_ONCE))
        return np.hstack([Z.T @ rotation.back(self.solve(rotation.forward(part))) for part in parts])


def _factorised(T: Floats, dtype: np.dtype[np.floating]) -> QuadraticForm:
    """T as H'H with H lower triangular: a Cholesky factorisation that starts from the last row."""
    unit = float(np.diag(T).mean())
    H = np.linalg.cholesky(T[::-1, ::-1] / unit).T[::-1, ::-1]
    return QuadraticForm(np.zeros(len(T)), np.asfortranarray(H, dtype), np.full(len(T), unit), triangular=True)
