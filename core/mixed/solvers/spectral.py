"""Single variances, in eigenvectors that make one term and the residual diagonal. The other terms have low rank.

    V = D + ΦGΦ',   C = I + √G Φ'D⁻¹Φ √G,   V⁻¹ = D⁻¹ - D⁻¹Φ√G C⁻¹ √GΦ'D⁻¹,   log|V| = log|D| + log|C|

The eigenvectors are those of each environment under `gxe`, or those of K where it has been decomposed already. That
may have been for more individuals than have records, as in the training sets of a validation. An individual without a
record is as good as one whose record has a fixed effect of its own: a column of Φ with G = 1 and no I in C.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, Ints, consecutive
from kinfold.core.base.forms import QuadraticForm
from kinfold.core.base.linear import dense, inverse_cholesky, product, row_squares, triangular_product
from kinfold.core.kernels.base import DECOMPOSITION, Spectrum
from kinfold.core.mixed.blocks import BlockMatrix
from kinfold.core.mixed.solution import Cost, Factors
from kinfold.core.mixed.solvers.cholesky import Cholesky
from kinfold.core.mixed.solvers.features import Group, groups_of
from kinfold.core.mixed.solvers.gls import DenseSolver, Inverse
from kinfold.core.mixed.solvers.woodbury import COARSEST, woodbury_solvers
from kinfold.core.mixed.terms import Covariances, Draw, Incidence, MixedModel

MOST_FEATURES = 4
"""As a multiple of the size of a rotation. With more, a dense Φ would need more memory than the other solvers do."""


@dataclass(frozen=True)
class Rotation:
    """The observations of one draw, which share the `residual` term. Their `weights` divide its variance.

    The eigenvectors are those of K among the individuals `among`, or without them of the draw's own weighted ZKZ'.
    """

    draw: Draw
    residual: int
    weights: Floats
    among: Ints | None

    @property
    def rows(self) -> Ints:
        return self.draw.incidence.entries.row

    @property
    def size(self) -> int:
        return len(self.rows if self.among is None else self.among)

    @cached_property
    def place(self) -> Ints:
        """Of each observation, among the rows of the eigenvectors."""
        incidence = self.draw.incidence
        if self.among is None:
            return np.arange(self.size)
        return np.searchsorted(self.among, incidence.levels[incidence.entries.place])

    @cached_property
    def spectrum(self) -> Spectrum:
        if self.among is not None:
            return self.draw.term.kernel.spectrum(self.among)
        (part,) = self.draw.parts()
        root = np.sqrt(self.weights)
        values, vectors = eigh(dense(part.values) * np.outer(root, root), driver="evd", check_finite=False)
        return Spectrum(np.maximum(values, 0), vectors)

    @property
    def gaps(self) -> Floats:
        """The rows of the eigenvectors that have no observation."""
        return np.delete(self.spectrum.vectors, self.place, axis=0)

    def forward(self, B: Floats | csr_array) -> Floats:
        """From the model's observations to the eigenvectors."""
        shape = self.size, B.shape[0]
        placed = csr_array((np.sqrt(self.weights), (self.place, self.rows)), shape=shape) @ B
        U = self.spectrum.vectors
        return product(U.T, placed) if isinstance(placed, np.ndarray) else np.asarray(placed.T.astype(U.dtype) @ U).T

    def back(self, B: Floats) -> Floats:
        """From the eigenvectors to its own observations."""
        return product(self.spectrum.vectors, B)[self.place] * np.sqrt(self.weights)[:, None]


@dataclass(frozen=True)
class _DenseIncidence(Incidence):
    Z: Floats

    def on_levels(self, B: Floats) -> Floats:
        return product(self.Z.T, B)[:, None]

    def on_observations(self, U: Floats) -> Floats:
        return product(self.Z, U[:, 0])


def solution_operations(n: float, columns: float) -> float:
    """For a Φ of this shape."""
    return 2 * n * columns**2 + columns**3 + 200 * n * columns


def spectral_solvers(model: MixedModel) -> Iterator["Spectral"]:
    yield from _diagonalising(model, [draw for draw in model.draws() if draw.term.role == "interaction"], None)
    if (decomposed := model.terms[0].kernel.decomposed) is not None:
        # With no column, this would be the Kronecker solver.
        yield from (solver for solver in on_spectrum(model, decomposed) if solver.columns)


def on_spectrum(model: MixedModel, among: Ints) -> Iterator["Spectral"]:
    """With the eigenvectors of K `among` some individuals, if the observations are single records of some of them."""
    genetic = next(model.draws())
    entries = genetic.incidence.entries
    one_each = len(entries.row) == genetic.size and (entries.value == 1).all()
    if one_each and np.isin(genetic.incidence.levels, among).all() and (np.diff(among) > 0).all():
        solvers = _diagonalising(model, [genetic], among)
        yield from (solver for solver in solvers if (solver.rotations[0].weights == 1).all())


def _diagonalising(model: MixedModel, draws: Sequence[Draw], among: Ints | None) -> Iterator["Spectral"]:
    """If each observation is in one of these draws, and each of them in one class of residuals."""
    N = len(model.y)
    rows = [draw.incidence.entries.row for draw in draws]
    if not draws or any(term.facets > 1 for term in model.terms):
        return
    if (np.bincount(np.concatenate(rows), minlength=N) != 1).any():
        return
    residual = np.empty(N, int)
    weights = np.empty(N)
    for draw in (draw for draw in model.draws() if draw.term.role == "residual"):
        entries = draw.incidence.entries
        residual[entries.row] = draw.index
        weights[entries.row] = entries.value**-2.0
    if any(np.ptp(residual[own]) for own in rows):
        return
    rotations = [Rotation(draw, residual[own[0]], weights[own], among) for draw, own in zip(draws, rows, strict=True)]
    diagonal = {draw.index for draw in draws}
    others = [draw for draw in model.draws() if draw.index not in diagonal and draw.term.role != "residual"]
    solver = Spectral(model, rotations, groups_of(others))
    if solver.columns * N <= MOST_FEATURES * sum(each.size**2 for each in rotations):
        yield solver


@dataclass(frozen=True)
class Spectral(DenseSolver):
    """Its coordinates are the n eigenvectors of the `rotations`. Φ has the features of the `groups`, then the gaps."""

    rotations: Sequence[Rotation]
    groups: Sequence[Group]

    @property
    def size(self) -> int:
        return sum(each.size for each in self.rotations)

    @property
    def feature_count(self) -> int:
        return sum(group.count for group in self.groups)

    @property
    def columns(self) -> int:
        """Of Φ."""
        return self.feature_count + self.size - len(self.model.y)

    @property
    def inversion(self) -> Cost:
        n = self.size
        c = self.columns
        own = np.array([each.size for each in self.rotations if each.among is None], float)
        kernels = np.array([group.count for group in self.groups if not group.kernel.is_identity], float)
        once = DECOMPOSITION * (np.sum(own**3) + np.sum(kernels**3)) + 2 * c * np.sum(own**2) + 100 * n * c
        return Cost(8 * (np.sum(own**2) + 3 * n * c + 2 * c**2), once, solution_operations(n, c))

    @property
    def cost(self) -> Cost:
        """The errors of a fit take one inversion by another solver."""
        own = self.least_cost
        return Cost(own.memory + self.on_observations.inversion.memory, own.once, own.each)

    @property
    def least_cost(self) -> Cost:
        return super().cost

    @cached_property
    def on_observations(self) -> DenseSolver:
        """For what would be slow to rotate back."""
        solvers = Cholesky(self.model), *woodbury_solvers(self.model)
        return min(solvers, key=lambda solver: solver.inversion.operations(1))

    @property
    def resolution(self) -> float:
        return float(np.finfo(self.rotations[0].spectrum.vectors.dtype).eps)

    def forward(self, B: Floats) -> Floats:
        return np.vstack([each.forward(B) for each in self.rotations])

    def back(self, B: Floats) -> Floats:
        observed = np.empty((len(self.model.y), B.shape[1]))
        for each, own in zip(self.rotations, self._split(B), strict=True):
            observed[each.rows] = each.back(own)
        return observed

    def _split(self, B: Floats) -> list[Floats]:
        return np.split(B, np.cumsum([each.size for each in self.rotations[:-1]]))

    @cached_property
    def Φ(self) -> Floats:
        """(n, columns). Only the eigenvectors of a whole K have gaps."""
        features = (group.incidence.Z if group.F is None else group.incidence.Z @ group.F for group in self.groups)
        rotated = (np.vstack([each.forward(ZF) for each in self.rotations]) for ZF in features)
        gaps = [each.gaps.T for each in self.rotations if each.among is not None]
        return np.ascontiguousarray(np.hstack([*rotated, *gaps], dtype=np.float64))

    @cached_property
    def diagonals(self) -> Floats:
        """(terms, n): what a unit of each variance adds to D."""
        diagonals = np.zeros((self.size, len(self.model.terms)))
        for each, own in zip(self.rotations, self._split(diagonals), strict=True):
            own[:, each.draw.index] = each.spectrum.values
            own[:, each.residual] = 1
        return diagonals.T

    @cached_property
    def loadings(self) -> Floats:
        """(terms, columns): what it adds to G."""
        loadings = np.zeros((len(self.model.terms), self.columns))
        for group, columns in zip(self.groups, consecutive(group.count for group in self.groups), strict=True):
            for draw in group.draws:
                loadings[draw.index, columns] = group.d(draw)
        return loadings

    @cached_property
    def factors(self) -> list[Factors]:
        """Each term is diagonal, either among the coordinates or among the columns of Φ."""
        coordinates = Incidence.of(np.arange(self.size), np.zeros(self.size, int), 1)
        columns = _DenseIncidence(self.Φ, np.arange(self.columns), 1)
        factors = []
        for index, (diagonal, loading) in enumerate(zip(self.diagonals, self.loadings, strict=True)):
            incidence, d = (columns, loading) if loading.any() else (coordinates, diagonal)
            factors.append(Factors(index, incidence, partial(np.multiply, d[:, None])))
        return factors

    def invert(self, covariances: Covariances) -> "SpectralInverse":
        variances = np.ravel(covariances)
        D = variances @ self.diagonals
        if D.min() <= 0:
            raise np.linalg.LinAlgError("V is singular.")
        is_feature = np.arange(self.columns) < self.feature_count
        root = np.sqrt(np.where(is_feature, variances @ self.loadings, 1))
        whitened = self.Φ / np.sqrt(D)[:, None]
        T = whitened.T @ whitened
        C = T * root * root[:, None]
        C[np.diag_indices_from(C)] += is_feature
        H = inverse_cholesky(C)
        weights = sum(np.log(each.weights).sum() for each in self.rotations)
        log_determinant = np.log(D).sum() - 2 * np.log(np.diag(H)).sum() - weights
        return SpectralInverse(self, covariances, D, root, T, H, float(log_determinant))


@dataclass(frozen=True)
class SpectralInverse(Inverse):
    """`root` is √G, T = Φ'D⁻¹Φ, and C⁻¹ = H'H."""

    solver: Spectral
    covariances: Covariances
    D: Floats
    root: Floats
    T: Floats
    H: Floats
    log_determinant: float

    @property
    def resolution(self) -> float:
        """V⁻¹ is a difference of large numbers where the residual variance is near zero."""
        q = self.solver.feature_count
        magnification = np.max(self.root[:q] ** 2 * np.diag(self.T)[:q], initial=self.D.max() / self.D.min())
        return max(min(float(np.finfo(float).eps * magnification), COARSEST), self.solver.resolution)

    @cached_property
    def S(self) -> Floats:
        """H√G, which is lower triangular."""
        return self.H * self.root

    def solve(self, B: Floats) -> Floats:
        Φ = self.solver.Φ
        D = self.D[:, None]
        effects = self.S.T @ (self.S @ product(Φ.T, B / D))
        return (B - product(Φ, effects)) / D

    def traces(self) -> list[Floats]:
        solver = self.solver
        explained = row_squares(triangular_product(self.S, solver.Φ.T).T)
        on_coordinates = 1 / self.D - explained / self.D**2
        traces = solver.diagonals @ on_coordinates + solver.loadings @ self._on_features()
        return list(traces[:, None, None])

    def _on_features(self) -> Floats:
        """diag(Φ'V⁻¹Φ). Where G is not small beside T⁻¹ it is (1 - C⁻¹) / G, which needs no product with T."""
        G = self.root**2
        T = np.diag(self.T)
        is_feature = np.arange(len(G)) < self.solver.feature_count
        large = is_feature & (G * T >= 1e-4)
        small = is_feature & ~large
        diagonal = np.zeros(len(G))
        diagonal[large] = (1 - row_squares(self.H.T)[large]) / G[large]
        diagonal[small] = T[small] - row_squares(self.T[small] @ self.S.T)
        return diagonal

    @cached_property
    def _on_observations(self) -> Inverse:
        return self.solver.on_observations.invert(self.covariances)

    def within(self) -> BlockMatrix:
        return self._on_observations.within()

    def form(self, Z: csr_array) -> QuadraticForm:
        return self._on_observations.form(Z)

    def on_units(self, Z: csr_array) -> Floats:
        return self._on_observations.on_units(Z)

    def on_markers(self, index: int, facet: int) -> tuple[Floats, QuadraticForm] | None:
        return self._on_observations.on_markers(index, facet)
