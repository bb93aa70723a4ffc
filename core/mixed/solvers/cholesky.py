"""V written out and factorised. It takes any model.

For one trait this beats an eigendecomposition: REML needs only a few solutions, and L⁻¹ is triangular, which halves
a scan.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.forms import QuadraticForm, form_of
from kinfold.core.base.linear import (
    inverse_cholesky,
    inverse_from,
    is_diagonal,
    row_squares,
    slices,
    triangular_product,
)
from kinfold.core.mixed.blocks import BlockMatrix
from kinfold.core.mixed.solution import Cost
from kinfold.core.mixed.solvers.gls import DenseSolver, Inverse
from kinfold.core.mixed.terms import Covariances, Draw, MixedModel, Part

ROWS_AT_ONCE = 512


def cholesky_solvers(model: MixedModel) -> Iterator["Cholesky"]:
    yield Cholesky(model)


@dataclass(frozen=True)
class Cholesky(DenseSolver):
    @property
    def inversion(self) -> Cost:
        N = len(self.model.y)
        itemsize = 4 if self._may_be_single else 8
        parts = sum(_bytes_of_parts(draw, itemsize) for draw in self._draws)
        # Only the shortcut of `traces` does without V⁻¹ itself.
        matrices, operations = (1, 2 / 3) if self.has_one_variance_to_spare else (2, 1)
        return Cost(matrices * itemsize * N**2 + parts, 0, operations * N**3 * itemsize / 8 + 20 * parts / itemsize)

    @property
    def _may_be_single(self) -> bool:
        """Covariances among facets are often singular, and single precision could not follow them there."""
        kernels = [draw.term.kernel for draw in self._draws if not draw.term.kernel.is_identity]
        heavy = all(kernel.dtype == np.float32 for kernel in kernels)
        return bool(kernels) and heavy and all(term.facets == 1 for term in self.model.terms)

    @property
    def has_one_variance_to_spare(self) -> bool:
        return [term.facets for term in self.model.terms if term.role != "residual"] == [1]

    @cached_property
    def _draws(self) -> list[Draw]:
        return [draw for draw in self.model.draws() if draw.term.role != "residual"]

    @cached_property
    def parts(self) -> list[Part]:
        return [part for draw in self._draws for part in draw.parts()]

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        dtypes = [part.values.dtype for part in self.parts if not self.model.terms[part.index].kernel.is_identity]
        return np.result_type(*dtypes) if dtypes and self._may_be_single else np.dtype(float)

    @property
    def resolution(self) -> float:
        return float(np.finfo(self.dtype).eps)

    def invert(self, covariances: Covariances) -> "CholeskyInverse":
        R = self.residual.matrix(covariances)
        # The trait's units could overflow single precision.
        unit = float(R.diagonal().mean())
        V = np.zeros((len(self.model.y),) * 2, self.dtype)
        for part in self.parts:
            multiple = float(covariances[part.index][part.a, part.b]) / unit
            _add(V, part, multiple)
            if part.a != part.b:
                _add(V, replace(part, rows=part.columns, columns=part.rows, values=part.values.T), multiple)
        V[R.partition.pairs] += R.values / unit
        H = inverse_cholesky(V)
        log_determinant = len(H) * np.log(unit) - 2 * np.log(np.diag(H), dtype=np.float64).sum()
        return CholeskyInverse(self, covariances, H, unit, float(log_determinant))


def _bytes_of_parts(draw: Draw, itemsize: int) -> float:
    entries = draw.incidence.entries
    if draw.term.kernel.is_identity:
        pairs = float(np.square(np.bincount(entries.place), dtype=float).sum())
        return min(40 * pairs, 8.0 * draw.term.observations**2) if draw.term.role == "spatial" else 40 * pairs
    is_the_kernel = len(entries.row) == draw.size == len(draw.term.kernel.members)
    return 0.0 if is_the_kernel else itemsize * float(len(entries.row)) ** 2


def _place(rows: Ints, columns: Ints) -> tuple[Any, ...]:
    """Slices where they serve, since those copy nothing."""
    if all(each[-1] - each[0] + 1 == len(each) for each in (rows, columns)):
        return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    return np.ix_(rows, columns)


def _strips(part: Part) -> Iterator[tuple[tuple[Any, ...], Floats]]:
    """The part's values and their place in V, without a copy of a large one."""
    if not isinstance(part.values, np.ndarray):
        entries = part.values.tocoo()
        yield (part.rows[entries.row], part.columns[entries.col]), entries.data
    elif part.values.size:
        for strip in slices(len(part.rows), ROWS_AT_ONCE):
            yield _place(part.rows[strip], part.columns), part.values[strip]


def _add(V: Floats, part: Part, multiple: float) -> None:
    for place, values in _strips(part):
        V[place] += multiple * values.astype(V.dtype, copy=False)


@dataclass(frozen=True)
class CholeskyInverse(Inverse):
    """V⁻¹ = H'H / unit, with H lower triangular."""

    solver: Cholesky
    covariances: Covariances
    H: Floats
    unit: float
    log_determinant: float

    @property
    def resolution(self) -> float:
        return self.solver.resolution

    def solve(self, B: Floats) -> Floats:
        solved = triangular_product(self.H, triangular_product(self.H, B), transposed=True)
        return solved.astype(np.float64) / self.unit

    def within(self) -> BlockMatrix:
        partition = self.solver.residual.partition
        if partition.sizes.max() == 1:
            return BlockMatrix(partition, row_squares(self.H.T) / self.unit)
        return self._within(inverse_from(self.H))

    def _within(self, inverse: Floats) -> BlockMatrix:
        partition = self.solver.residual.partition
        return BlockMatrix(partition, inverse[partition.pairs].astype(np.float64) / self.unit)

    def traces(self) -> list[Floats]:
        if self.solver.has_one_variance_to_spare and (traces := self._traces_by_their_sum()):
            return traces
        inverse = inverse_from(self.H).T
        traces = self.solver.residual.traces(self._within(inverse))
        for part in self.solver.parts:
            total = sum(np.sum(inverse[place] * values, dtype=np.float64) for place, values in _strips(part))
            traces[part.index][part.a, part.b] += total / self.unit
            traces[part.index][part.b, part.a] = traces[part.index][part.a, part.b]
        return traces

    def _traces_by_their_sum(self) -> list[Floats] | None:
        """tr(V⁻¹V) = N gives the one trace that would need V⁻¹, unless its variance is lost in the rounding."""
        traces = self.solver.residual.traces(self.within())
        left = len(self.H) - sum(np.vdot(sigma, own) for sigma, own in zip(self.covariances, traces, strict=True))
        if left < 100 * self.resolution**0.75 * len(self.H):
            return None
        index = int(np.argmin(self.solver.model.is_residual))
        traces[index] = left / self.covariances[index]
        return traces

    def form(self, Z: csr_array) -> QuadraticForm:
        m = Z.shape[1]
        if is_diagonal(Z) and np.ptp(Z.data) == 0:
            return QuadraticForm(np.zeros(m), self.H, np.full(m, Z.data[0] ** 2 / self.unit), triangular=True)
        largest = float(np.abs(Z.data).max(initial=0)) or 1.0
        HZ = (Z / largest).T.astype(self.H.dtype) @ self.H.T
        return form_of(HZ @ HZ.T, self.H.dtype).times(largest**2 / self.unit)
