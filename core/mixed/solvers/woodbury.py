"""V as a block-diagonal R plus terms of low rank, inverted by the Woodbury identity.

    V = R + ΦGΦ',   V⁻¹ = R⁻¹ - R⁻¹ΦSS'Φ'R⁻¹,   SS' = (G⁻¹ + T)⁻¹,   T = Φ'R⁻¹Φ

So many records on few individuals, or many individuals with few markers, never need an (N, N) matrix. R has the
residual, and may take in a term that keeps to blocks, as `gxe` keeps to the environments.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.forms import QuadraticForm, form_of
from kinfold.core.base.linear import Matrix, compact, dense, inverse_cholesky, precision, row_squares, slices
from kinfold.core.kernels.base import DECOMPOSITION, Relationship
from kinfold.core.mixed.blocks import BlockMatrix, Blocks, Partition
from kinfold.core.mixed.covariances import symmetric_root
from kinfold.core.mixed.solution import Cost, Factors
from kinfold.core.mixed.solvers.features import Group, StackedFeatures, groups_of
from kinfold.core.mixed.solvers.gls import DenseSolver, Inverse
from kinfold.core.mixed.terms import Covariances, Draw, MixedModel, incidence_matrix

LOCAL = ("interaction", "spatial")
"""The roles of terms that keep to one environment or field."""
COLUMNS_AT_ONCE = 512
COARSEST = 1e-6
"""REML makes allowance for rounding errors up to this. With larger ones it should say that it did not converge."""


def woodbury_solvers(model: MixedModel) -> Iterator["Woodbury"]:
    """One with the residual alone in R, and one for each term, or set of local terms, that would leave R in blocks."""
    draws = list(model.draws())
    residual = [draw for draw in draws if draw.term.role == "residual"]
    yield _woodbury(model, Blocks.of(model, residual))
    candidates: dict[str, list[Draw]] = defaultdict(list)
    for draw in draws:
        if draw.term.role in LOCAL:
            candidates[draw.term.role].append(draw)
        elif draw.term.role != "residual" and draw.term.kernel.is_identity:
            candidates[draw.term.name].append(draw)
    for own in candidates.values():
        partition = Partition.of(len(model.y), residual + own)
        yield _woodbury(model, Blocks(model, [draw for draw in draws if partition.holds(draw)], partition))


def _woodbury(model: MixedModel, blocks: Blocks) -> "Woodbury":
    inside = {id(draw.incidence) for draw in blocks.draws}
    others = [draw for draw in model.draws() if id(draw.incidence) not in inside]
    return Woodbury(model, blocks, StackedFeatures(groups_of(others), len(model.y)))


@dataclass(frozen=True)
class Woodbury(DenseSolver):
    blocks: Blocks
    features: StackedFeatures

    @property
    def inversion(self) -> Cost:
        q = self.features.count
        sizes = self.blocks.partition.sizes.astype(float)
        kernels = [group for group in self.features.groups if not group.kernel.is_identity]
        held = sum(len(group.incidence.levels) * group.count for group in kernels)
        projections = 2.0 * q * sum(len(group.incidence.levels) * group.count * group.facets for group in kernels)
        decomposed = [len(group.incidence.levels) for group in kernels if _must_decompose(group)]
        once = DECOMPOSITION * sum(m**3 for m in decomposed) + projections / 2
        each = 2 / 3 * q**3 + 100 * q**2
        if not self.is_even:
            each += 1.5 * projections + sizes @ sizes + (3 * q + 1000) * sizes.sum() + 100 * len(sizes) * q
        working = 4 * q**2 + 3 * len(sizes) * min(q, COLUMNS_AT_ONCE) + 12 * sizes.sum()
        return Cost(8 * (held + max(working, 3 * max(decomposed, default=0) ** 2)), once, each)

    @property
    def is_even(self) -> bool:
        """Whether R is one variance times a constant matrix, so that T is too."""
        one_variance = [draw.term.facets for draw in self.blocks.draws] == [1] and self.model.is_residual.sum() == 1
        return one_variance and not self.features.is_reduced

    @cached_property
    def factors(self) -> list[Factors]:
        inside = [Factors(draw.index, draw.incidence, draw.kernel_times) for draw in self.blocks.draws]
        return inside + [group.factors(draw) for group in self.features.groups for draw in group.draws]

    @cached_property
    def _unit_T(self) -> Floats:
        units = tuple(np.eye(term.facets) for term in self.model.terms)
        return _T(self.features, self.blocks.matrix(units).inverted()[0])

    def invert(self, covariances: Covariances) -> "WoodburyInverse":
        R_inverse, log_determinant = self.blocks.matrix(covariances).inverted()
        features = self.features.at(covariances)
        T = self._unit_T / covariances[self.blocks.draws[0].index][0, 0] if self.is_even else _T(features, R_inverse)
        roots = [_upper_root(group.G(covariances)) for group in features.groups]
        # With G = UU', I + U'TU stays positive definite when a variance is zero, where G⁻¹ + T would not exist.
        UT = _times_roots(features, T.copy(), roots, transposed=True)
        M = _times_roots(features, UT.T, roots, transposed=True)
        M[np.diag_indices_from(M)] += 1
        H = inverse_cholesky(M)
        log_determinant -= 2 * float(np.log(np.diag(H)).sum())
        S = _times_roots(features, H.T, roots)
        return WoodburyInverse(self, features, covariances, R_inverse, T, S, log_determinant)


def _T(features: StackedFeatures, R_inverse: BlockMatrix) -> Floats:
    if isinstance(Z := features.compact_Z, np.ndarray):
        return np.asarray(Z.T @ (R_inverse.sparse @ Z))
    return features.between(R_inverse.between(Z, Z)) if Z.shape[1] else np.zeros((0, 0))


def _upper_root(G: Floats) -> Floats:
    """The upper triangular U with UU' = G, for matrices (q, f, f) that may be singular."""
    root = symmetric_root(G)
    if G.shape[1] == 1:
        return root
    R = np.asarray(np.linalg.qr(root[:, :, ::-1], mode="r"))
    return R.mT[:, ::-1, ::-1]


def _times_roots(features: StackedFeatures, B: Floats, roots: list[Floats], transposed: bool = False) -> Floats:
    """UB or U'B, in the place of B. With the facets in reverse, U' is upper triangular too."""
    for group, U in zip(features.groups, roots, strict=True):
        own = B[features.columns(group)].reshape(group.facets, group.count, -1)
        if transposed:
            own, U = own[::-1], U.mT[:, ::-1, ::-1]
        for a in range(group.facets):
            own[a] *= U[:, a, a, None]
            for b in range(a + 1, group.facets):
                own[a] += U[:, a, b, None] * own[b]
    return B


def _must_decompose(group: Group) -> bool:
    return not (group.kernel.feature_count or group.kernel.has_spectrum(group.incidence.levels))


@dataclass(frozen=True)
class WoodburyInverse(Inverse):
    solver: Woodbury
    features: StackedFeatures
    covariances: Covariances
    R_inverse: BlockMatrix
    T: Floats
    S: Floats
    log_determinant: float

    @property
    def resolution(self) -> float:
        return min(float(np.finfo(float).eps) * max(self._magnification, 1), COARSEST)

    @cached_property
    def _magnification(self) -> float:
        """The identity is a difference of large numbers where R is small beside ΦGΦ', as near a residual of zero."""
        variances = [np.einsum("jaa->aj", group.G(self.covariances)).ravel() for group in self.features.groups]
        return float(np.max(np.concatenate([np.zeros(0), *variances]) * np.diag(self.T), initial=0))

    def solve(self, B: Floats) -> Floats:
        scaled = self.R_inverse @ B
        features = self.features
        if not features.count:
            return scaled
        effects = self.S @ (self.S.T @ features.on_features(features.compact_Z.T @ scaled))
        return np.asarray(scaled - self.R_inverse @ (features.compact_Z @ features.on_levels(effects)))

    def traces(self) -> list[Floats]:
        blocks, even = self.solver.blocks, self.solver.is_even
        traces = [0 * sigma for sigma in self.covariances] if even else blocks.traces(self._within_blocks)
        for group in self.features.groups:
            if group.loadings is not None:
                traces[group.draws[0].index] += self._along_loadings(group, group.loadings)
                continue
            on_features = self._on_features(group)
            for draw in group.draws:
                traces[draw.index] += np.tensordot(group.d(draw), on_features, 1)
        if even:
            # tr(V⁻¹V) = N gives the residual's trace without a pass over the observations.
            others = sum(np.vdot(sigma, own) for sigma, own in zip(self.covariances, traces, strict=True))
            residual = blocks.draws[0].index
            traces[residual] = (len(self.solver.model.y) - others) / self.covariances[residual]
        return traces

    def _along_loadings(self, group: Group, loadings: Floats) -> Floats:
        """A symmetric matrix whose product with Λ is that of the traces, which is all that Σ = ΛΛ' needs of them.

        The product is Y[a, k] = tr(V⁻¹ Zk K Za') for facet a and factor k, and V⁻¹ Zk K = R⁻¹Z (FS)(FS)k'.
        """
        entries = group.draws[0].incidence.entries
        by_entry = self._over_observations[1][group.draws[0].index]
        Y = incidence_matrix(entries.facet, len(loadings)).T @ (entries.value[:, None] * by_entry)
        inverse = np.linalg.pinv(loadings)
        half = Y @ inverse
        return np.asarray(half + half.T - inverse.T @ (loadings.T @ half))

    def _on_features(self, group: Group) -> Floats:
        """The blocks (q, f, f) of Φ'V⁻¹Φ = T - TSS'T among the facets of each feature."""
        G = group.G(self.covariances)
        columns = self.features.columns(group)
        rows = np.arange(columns.start, columns.stop).reshape(group.facets, -1).T
        T = self.T[rows[:, :, None], rows[:, None, :]]
        # Where G is not small beside T⁻¹, the same is G⁻¹ (G - SS') G⁻¹, which needs no product with T.
        large = np.linalg.eigvalsh(G)[:, 0] * np.einsum("jaa->ja", T).min(axis=1) >= 1e-4
        S = self.S[columns].reshape(group.facets, group.count, -1)
        inverse = np.linalg.inv(G[large])
        blocks = np.empty(G.shape)
        blocks[large] = inverse @ (G - np.einsum("ajx,bjx->jab", S, S))[large] @ inverse
        TS = (self.T[rows[~large].ravel()] @ self.S).reshape(-1, group.facets, len(self.S))
        blocks[~large] = T[~large] - TS @ TS.swapaxes(1, 2)
        return blocks

    def _lifted(self) -> Iterator[tuple[slice, Floats]]:
        """FS, some columns at a time. S is upper triangular."""
        for part in slices(len(self.S), COLUMNS_AT_ONCE):
            yield part, self.features.on_levels(self.S[: part.stop, part])

    @property
    def _within_blocks(self) -> BlockMatrix:
        return self._over_observations[0]

    @cached_property
    def _over_observations(self) -> tuple[BlockMatrix, dict[int, Floats]]:
        """One pass over B = R⁻¹Z (FS) gives V⁻¹ = R⁻¹ - BB' within the blocks, and the sums of `_along_loadings`."""
        within = self.R_inverse
        reduced = [group for group in self.features.groups if group.loadings is not None]
        sums: dict[int, Floats] = {group.draws[0].index: np.zeros(1) for group in reduced}
        for _, lifted in self._lifted():
            B = self.R_inverse @ (self.features.compact_Z @ lifted)
            within = within.less_products(B)
            for group in reduced:
                draw = group.draws[0]
                of_factors = lifted[self.features.levels(group)].reshape(group.facets, draw.size, -1)
                entries = draw.incidence.entries
                sums[draw.index] = sums[draw.index] + _paired_rows(B, entries.row, of_factors, entries.place)
            del lifted, B  # They should not be held beside the next ones.
        return within, sums

    def within(self) -> BlockMatrix:
        partition = self.solver.residual.partition
        return BlockMatrix(partition, self._within_blocks.at(*partition.pairs))

    def _crossed(self, Z: csr_array) -> Matrix:
        """Z'R⁻¹ times the Z of the terms of low rank."""
        return compact(self.R_inverse.between(Z, self.features.Z))

    def on_units(self, Z: csr_array) -> Floats:
        direct = self.R_inverse.between(Z, Z).diagonal()
        crossed = self._crossed(Z)
        return np.asarray(direct - sum(row_squares(crossed @ lifted) for _, lifted in self._lifted()))

    def paired(self, left: csr_array, right: csr_array, K: Floats) -> Floats:
        """diag(left' V⁻¹ right K'), for K (columns of left, columns of right). It is a difference, so K is double."""
        direct = self.R_inverse.between(left, right).multiply(K).sum(axis=1)
        of_left, of_right = self._crossed(left), self._crossed(right)
        parts = (np.einsum("ij,ij->i", of_left @ L, K @ (of_right @ L)) for _, L in self._lifted())
        return np.asarray(direct - sum(parts))

    def form(self, Z: csr_array) -> QuadraticForm:
        m = Z.shape[1]
        q = len(self.S)
        own = self.R_inverse.between(Z, Z)
        crossed = self._crossed(Z)
        unit = float(own.diagonal().max(initial=0)) or 1.0
        dtype = precision(m * m * min(m, q), double=self._magnification > 1e3)
        low_rank = q < 0.6 * m and own.nnz == np.count_nonzero(own.diagonal())
        factor = np.empty((q, m), dtype if low_rank else np.float64, order="F")
        scaled = crossed / np.sqrt(unit)
        for part, lifted in self._lifted():
            factor[part] = (scaled @ lifted).T
        if low_rank:
            return QuadraticForm(own.diagonal(), factor, np.full(q, -unit))
        return form_of(dense(own) / unit - factor.T @ factor, dtype).times(unit)

    def on_markers(self, index: int, facet: int) -> tuple[Floats, QuadraticForm] | None:
        """It is the variance of the markers' effects, less their block of SS'."""
        for group in self.features.groups:
            if group.draws[0].index == index and group.kernel.feature_count and not group.is_reduced:
                assert group.F is not None
                p = group.count
                variance = float(self.covariances[index][facet, facet])
                start = self.features.columns(group).start + facet * p
                factor = (self.S[start : start + p].T / np.sqrt(variance or 1.0)).astype(precision(p**3))
                weights = np.full(len(factor), -variance)
                return group.F, QuadraticForm(np.full(p, variance), factor, weights, triangular=len(factor) == p)
        return None

    def of_features(self, kernel: Relationship, Z: csr_array) -> Floats | None:
        for group in self.features.groups:
            own = group.incidence.Z
            if group.kernel is kernel and kernel.feature_count and own.shape == Z.shape and not (own != Z).nnz:
                return self._on_features(group)[:, 0, 0]
        return None


def _paired_rows(B: Floats, rows: Ints, of_factors: Floats, places: Ints) -> Floats:
    """B[row] · of_factors[k, place] for each row and its place: (rows, factors). A few at a time stay in the cache."""
    parts = (np.einsum("ic,kic->ik", B[rows[part]], of_factors[:, places[part]]) for part in slices(len(rows), 64))
    return np.concatenate(list(parts))
