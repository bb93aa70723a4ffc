"""The errors of one trait's effects in a solution. They include the uncertainty of every trait's fixed effects.

For any effect u with Cov(y, u) = c, the prediction error variance is PEV = Var(u) - c'Pc.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.linear import QuadraticForm, row_squares, slices
from kinfold.core.design.training import Training
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.fitting.effects import RELATED
from kinfold.core.fitting.errors import EquationErrors, Errors, KernelErrors
from kinfold.core.mixed.solution import Solution
from kinfold.core.mixed.solvers.factorisation import error_variances
from kinfold.core.mixed.solvers.gls import DenseSolution
from kinfold.core.mixed.solvers.henderson import HendersonSolution, Unknowns
from kinfold.core.mixed.terms import Term, incidence_matrix


@dataclass(frozen=True)
class Inference(ABC):
    """What takes more work than the effects do, and so is computed only when asked for. It is in trait j's units."""

    assembly: Assembly
    solution: Solution
    j: int

    @abstractmethod
    def _genetic_errors(self) -> KernelErrors | EquationErrors: ...

    @abstractmethod
    def _class_pev(self, index: int) -> Floats:
        """For every level of the term at `index`, on the engine's scale."""

    @abstractmethod
    def environment_pev(self, rows: Ints) -> Iterator[Floats]:
        """For each environment, the error variance of these individuals' values in it."""

    @property
    def training(self) -> Training:
        return self.assembly.trainings[self.j]

    @property
    def scale(self) -> float:
        return float(self.assembly.scales[self.j])

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.solution.model.terms

    @property
    def related(self) -> list[int]:
        """The genetic term, and then any interaction."""
        return [index for index, term in enumerate(self.terms) if term.role in RELATED]

    @cached_property
    def root(self) -> Floats:
        return np.asarray(
            self.scale * (self.training.basis.transform @ self.solution.root[self.assembly.columns(self.j)])
        )

    def errors(self, with_classes: bool = True) -> Errors:
        classes: dict[str, Floats] = {
            term.name: self.scale**2 * np.maximum(self._class_pev(index), 0)
            for index, term in enumerate(self.terms)
            if with_classes and term.role in ("individual", "class")
        }
        return Errors(self.root, self._genetic_errors(), classes)

    def leverage(self) -> Floats:
        """For each training record."""
        leverage = self.solution.leverage()[self.assembly.trait == self.j]
        return np.asarray(np.clip(leverage, 0, 1) if len(self.assembly.traits) == 1 else leverage)

    def unexplained(self) -> Floats:
        """σg² Kii - σg⁴ k'V⁻¹k for the training individuals, where there is a short way to it, and otherwise NaN."""
        return np.full(len(self.terms[self.related[0]].levels) if self.related else 0, np.nan)

    def _centred_genotype_terms(self, rows: Ints) -> Floats:
        design = self.training.design
        return np.asarray(design.scores[rows] - design.genotype_terms.centres)


def inference_of(assembly: Assembly, solution: Solution, j: int) -> Inference:
    if isinstance(solution, HendersonSolution):
        return _EquationInference(assembly, solution, j)
    assert isinstance(solution, DenseSolution)
    return _DenseInference(assembly, solution, j)


@dataclass(frozen=True)
class _DenseInference(Inference):
    solution: DenseSolution

    def _covariances(self, index: int, draw: int = 0) -> csr_array:
        """Z (Σ[:, j] ⊗ I), over the term's levels. Times a level's column of K, it is that effect's c."""
        term = self.terms[index]
        incidence = term.incidences[draw]
        Z = incidence.combined(self.solution.covariances[index][self.j])
        place = np.searchsorted(term.levels, incidence.levels)
        return csr_array((Z.data, place[Z.indices], Z.indptr), shape=(Z.shape[0], len(term.levels)))

    def _explained(self, Z: csr_array) -> QuadraticForm:
        """Z'V⁻¹Z. Among unrelated individuals each k is a column of I, so its diagonal is enough."""
        if not self.terms[self.related[0]].kernel.is_identity:
            return self.solution.inverse.form(Z)
        return QuadraticForm(self.solution.inverse.on_units(Z), np.zeros((0, Z.shape[1])), np.zeros(0))

    def _genetic_errors(self) -> KernelErrors:
        if not self.related:
            nothing = QuadraticForm(np.zeros(0), np.zeros((0, 0)), np.zeros(0))
            return KernelErrors(np.zeros((0, self.root.shape[1])), nothing)
        index = self.related[0]
        Z = self._covariances(index)
        cross = self.scale * (Z.T @ self.solution.A)
        if markers := self.solution.inverse.on_markers(index, self.j):
            F, explained = markers
            return KernelErrors(F.T @ cross, explained.times(self.scale**2), in_marker_space=True)
        return KernelErrors(cross, self._explained(Z).times(self.scale**2))

    def unexplained(self) -> Floats:
        """With one record each and V = σg² K + R, it is Rii - Rii² (V⁻¹)ii."""
        if len(self.terms) != 2 or len(self.assembly.traits) > 1 or not self.training.one_record_each:
            return super().unexplained()
        R = self.solution.solver.residual.matrix(self.solution.covariances).diagonal()
        inverse = self.solution.P_within.diagonal() + row_squares(self.solution.A)
        return np.asarray((R - R**2 * inverse) * self.solution.covariances[0].any()) if self.related else R[:0]

    def _class_pev(self, index: int) -> Floats:
        term = self.terms[index]
        Z = self._covariances(index)
        pev = np.full(len(term.kernel.ids), self.solution.covariances[index][self.j, self.j])
        pev[term.levels] += row_squares(Z.T @ self.solution.A) - self.solution.inverse.on_units(Z)
        return pev

    def environment_pev(self, rows: Ints) -> Iterator[Floats]:
        genetic, interaction = self.related
        term = self.terms[genetic]
        design = self.training.design
        variance = sum(self.solution.covariances[index][self.j, self.j] for index in self.related)
        of_slopes = self._centred_genotype_terms(rows) @ self.root[design.background.shape[1] :] / self.scale
        prior = variance * term.kernel.diagonal(rows)
        k = term.kernel.block(rows, term.levels)
        for draw in range(len(self.terms[interaction].incidences)):
            Z = csr_array(self._covariances(genetic) + self._covariances(interaction, draw))
            form = self._explained(Z)
            cross = Z.T @ self.solution.A
            parts = [row_squares(of_slopes[part] - k[part] @ cross) - form(k[part]) for part in slices(len(k), 4096)]
            yield self.scale**2 * np.maximum(prior + np.concatenate(parts), 0)


@dataclass(frozen=True)
class _EquationInference(Inference):
    solution: HendersonSolution

    @cached_property
    def _count(self) -> int:
        return int(self.solution.equations.information.shape[0])

    def _unknowns(self, index: int) -> list[Unknowns]:
        return [each for each in self.solution.solver.unknowns if each.index == index]

    def _effects(self, unknowns: Unknowns, levels: Ints) -> csr_array:
        """What takes all the unknowns to trait j's effects at these levels."""
        weights = self.solution.exact_root(unknowns.index)[self.j]
        parts = (
            weight * incidence_matrix(unknowns.columns(a, levels), self._count) for a, weight in enumerate(weights)
        )
        return csr_array(sum(parts))

    @cached_property
    def _fixed(self) -> csr_array:
        """What takes a row of X to the fixed effects among the unknowns."""
        own = np.arange(self.solution.model.fixed.rank)[self.assembly.columns(self.j)]
        return csr_array(csr_array(self.training.basis.scaling) @ incidence_matrix(own, self.solution.model.fixed.rank))

    def _variances(self, W: csr_array) -> Floats:
        equations = self.solution.equations
        return error_variances(equations.information + self.solution.solver.prior, equations.factorisation, W)

    def _genetic_errors(self) -> EquationErrors:
        """The kernel's unknowns come last, and their prior is kept apart, so that a larger pedigree can replace it."""
        solver = self.solution.solver
        related = [each for index in self.related for each in self._unknowns(index)]
        of_kernel = np.concatenate([each.start + np.arange(each.count) for each in related])
        others = np.setdiff1d(np.arange(self._count), of_kernel)
        order = np.append(others, of_kernel)
        prior = sparse.block_diag([solver.prior[others][:, others], csr_array((len(of_kernel),) * 2)])
        information = csr_array(self.solution.equations.information[order][:, order] + prior)
        weights = np.zeros(sum(each.term.facets for each in related))
        weights[: related[0].term.facets] = self.scale * self.solution.exact_root(related[0].index)[self.j]
        return EquationErrors(information, related[0].term.kernel.inverse.matrix, self.scale * self._fixed, weights)

    def _class_pev(self, index: int) -> Floats:
        (unknowns,) = self._unknowns(index)
        return self._variances(self._effects(unknowns, np.arange(unknowns.levels)))

    def environment_pev(self, rows: Ints) -> Iterator[Floats]:
        genetic, interaction = self.related
        slopes = csr_array(self._centred_genotype_terms(rows)) @ self._fixed[self.training.design.background.shape[1] :]
        slopes.resize((len(rows), self._count))
        common = slopes + self._effects(self._unknowns(genetic)[0], rows)
        W = sparse.vstack([common + self._effects(each, rows) for each in self._unknowns(interaction)], format="csr")
        yield from self.scale**2 * self._variances(csr_array(W)).reshape(-1, len(rows))
