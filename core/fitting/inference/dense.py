"""Errors from a solution that holds V⁻¹."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.forms import QuadraticForm, form_of
from kinfold.core.base.linear import row_squares, slices
from kinfold.core.base.workspace import content_key
from kinfold.core.fitting.errors import KernelErrors
from kinfold.core.fitting.inference.base import Inference
from kinfold.core.fitting.values import Value
from kinfold.core.kernels.base import Relationship
from kinfold.core.mixed.solvers.gls import DenseSolution
from kinfold.core.mixed.solvers.woodbury import WoodburyInverse

ROWS_AT_ONCE = 4096
CELLS_AT_ONCE = 2**23


@dataclass(frozen=True)
class DenseInference(Inference):
    solution: DenseSolution
    _last_form: dict[str, QuadraticForm] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def root(self) -> Floats:
        return self._root()

    def standard_errors(self) -> Floats:
        return np.sqrt(row_squares(self.root))

    @property
    def _kernels(self) -> dict[str, Relationship]:
        return self.training.design.population.kernels

    def _covariances(self, index: int, draw: int, weights: Floats, levels: Ints) -> csr_array:
        """Z (Σw ⊗ I), over these `levels`. Times a level's column of K, it is the c of that level's w'u."""
        incidence = self.terms[index].incidences[draw]
        Z = incidence.combined(self.scale * self.solution.covariances[index] @ weights)
        place = np.searchsorted(levels, incidence.levels)
        return csr_array((Z.data, place[Z.indices], Z.indptr), shape=(Z.shape[0], len(levels)))

    def _by_kernel(self, value: Value) -> dict[str, csr_array]:
        parts: dict[str, csr_array] = {}
        for index, draw, weights in value:
            name = self.assembly.random[index].kernel_name
            Z = self._covariances(index, draw, weights, self.individuals)
            parts[name] = parts[name] + Z if name in parts else Z
        return parts

    def value_errors(self, value: Value) -> KernelErrors:
        if not (parts := self._by_kernel(value)):
            nothing = QuadraticForm(np.zeros(0), np.zeros((0, 0)), np.zeros(0))
            return KernelErrors(np.zeros((0, self.root.shape[1])), nothing)
        if all(self._kernels[name].in_marker_space for name in parts):
            return self._on_markers(value, parts)
        mixes, Z = _mixed(parts)
        return KernelErrors(Z.T @ self.solution.A, self._explained(Z), mixes)

    def _on_markers(self, value: Value, parts: dict[str, csr_array]) -> KernelErrors:
        mixes = tuple({name: 1.0} for name in parts)
        (index, _, weights), *others = value
        is_one_effect = not others and weights.max() == weights.sum() == 1
        if is_one_effect and (markers := self.solution.inverse.on_markers(index, int(weights.argmax()))):
            F, explained = markers
            cross = F.T @ (next(iter(parts.values())).T @ self.solution.A)
            return KernelErrors(cross, explained.times(self.scale**2), mixes, in_marker_space=True)
        C = np.hstack([Z @ self._kernels[name].features(self.individuals) for name, Z in parts.items()])
        cross = C.T @ self.solution.A
        explained = form_of(C.T @ self.solution.P(C) + cross @ cross.T, np.dtype(float))
        return KernelErrors(cross, explained, mixes, in_marker_space=True)

    def _explained(self, Z: csr_array) -> QuadraticForm:
        """Z'V⁻¹Z. Among unrelated individuals each k is a column of I, so its diagonal is enough.

        For one trait, the Z of the genetic value and that of the total differ only by a multiple.
        """
        if self._kernels["genetic"].is_identity:
            return QuadraticForm(self.solution.inverse.on_units(Z), np.zeros((0, Z.shape[1])), np.zeros(0))
        unit = float(np.abs(Z.data).max(initial=0)) or 1.0
        key = content_key(Z.indptr, Z.indices, np.round(Z.data / unit, 12))
        if key not in self._last_form:
            self._last_form.clear()
            self._last_form[key] = self.solution.inverse.form(Z / unit)
        return self._last_form[key].times(unit**2)

    def pev(self, values: Sequence[Value], rows: Ints) -> Floats:
        of_slopes = self._genotype_terms(rows) @ self.root[self.training.design.background.shape[1] :]
        diagonal = cache(lambda name: self._kernels[name].diagonal(rows))
        block = cache(lambda name: self._kernels[name].block(rows, self.individuals))
        features = cache(lambda name: self._kernels[name].features(rows))
        pev = np.zeros((len(values), len(rows)))
        for own, value in zip(pev, values, strict=True):
            self.training.design.study.workspace.progress(1, "scoring the candidates")
            errors = self.value_errors(value)
            k = errors.mixed(features if errors.in_marker_space else block)
            own += sum(variance * diagonal(name) for name, variance in self.variances(value).items())
            for part in slices(len(rows), ROWS_AT_ONCE):
                own[part] += row_squares(of_slopes[part] - k[part] @ errors.cross) - errors.explained(k[part])
        return np.maximum(pev, 0)

    def unexplained(self) -> Floats:
        """With one record each and V = σg² K + R, it is Rii - Rii² (V⁻¹)ii."""
        if len(self.assembly.traits) > 1 or not (self.training.two_variances and self.training.one_record_each):
            return super().unexplained()
        R = self.solution.solver.residual.matrix(self.solution.covariances).diagonal()
        inverse = self.solution.P_within.diagonal() + row_squares(self.solution.A)
        return np.asarray((R - R**2 * inverse) * self.solution.covariances[0].any())

    def _of_class(self, index: int) -> csr_array:
        term = self.terms[index]
        return self._covariances(index, 0, np.eye(term.facets)[self.j], term.levels)

    def _class_pev(self, index: int) -> Floats:
        term = self.terms[index]
        Z = self._of_class(index)
        pev = np.full(len(term.kernel.ids), self.scale**2 * self.solution.covariances[index][self.j, self.j])
        pev[term.levels] += row_squares(Z.T @ self.solution.A) - self.solution.inverse.on_units(Z)
        return pev

    def _individual_covariance(self, index: int) -> Floats:
        """-c'(P c_rest + A root'x), for each individual's own c and c_rest, and its genotype terms x."""
        levels = self.terms[index].levels
        own = self._of_class(index).T.tocsr()
        of_slopes = self._genotype_terms(levels, whole=True) @ self.root[self.training.design.background.shape[1] :]
        shared = np.einsum("ij,ij->i", own @ self.solution.A, of_slopes)
        for name, Z in self._by_kernel(self.values.genetic + self.values.nonadditive).items():
            shared += self._paired(own, Z, self._kernels[name], levels)
        covariance = np.zeros(len(self.terms[index].kernel.ids))
        covariance[levels] = -shared
        return covariance

    def _paired(self, own: csr_array, Z: csr_array, kernel: Relationship, levels: Ints) -> Floats:
        """diag(own P Z K)."""
        if kernel.in_marker_space:
            F = kernel.features(self.individuals)
            return np.asarray(np.einsum("ij,ij->i", own @ self.solution.P(Z @ F), kernel.features(levels)))
        if isinstance(inverse := self.solution.inverse, WoodburyInverse):
            K = kernel.block(levels, self.individuals).astype(np.float64, copy=False)
            of_fixed = np.einsum("ij,ij->i", own @ self.solution.A, K @ (Z.T @ self.solution.A))
            return np.asarray(inverse.paired(own.T.tocsr(), Z, K) - of_fixed)
        parts = []
        for part in slices(len(levels), CELLS_AT_ONCE // Z.shape[0]):
            solved = self.solution.P(Z @ kernel.block(self.individuals, levels[part]))
            parts.append(own[part].multiply(solved.T).sum(axis=1))
        return np.concatenate(parts)


def _mixed(parts: dict[str, csr_array]) -> tuple[tuple[dict[str, float], ...], csr_array]:
    """The kernels whose Z are multiples of one another share a part of k. Gives the mixes, and their Z side by side."""
    mixes: list[dict[str, float]] = []
    distinct: list[csr_array] = []
    for name, Z in sorted(parts.items(), key=lambda part: -abs(part[1]).sum()):
        for mix, other in zip(mixes, distinct, strict=True):
            multiple = float(Z.multiply(other).sum() / (other.power(2).sum() or 1))
            if abs(Z - multiple * other).sum() <= 1e-12 * abs(Z).sum():
                mix[name] = multiple
                break
        else:
            mixes.append({name: 1.0})
            distinct.append(Z)
    return tuple(mixes), distinct[0] if len(distinct) == 1 else csr_array(sparse.hstack(distinct, format="csr"))
