"""Errors from a factorisation of Henderson's equations: w'C⁻¹w, for the w that picks a value from their unknowns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.linear import block_diagonal, row_squares
from kinfold.core.design.basis import MOST_DENSE
from kinfold.core.fitting.assembly import RELATED
from kinfold.core.fitting.errors import EquationErrors
from kinfold.core.fitting.inference.base import Inference
from kinfold.core.fitting.values import Value
from kinfold.core.mixed.solvers.henderson import HendersonSolution, Unknowns
from kinfold.core.mixed.terms import incidence_matrix


@dataclass(frozen=True)
class EquationInference(Inference):
    solution: HendersonSolution

    @cached_property
    def root(self) -> Floats | None:
        return self._root() if self.solution.model.fixed.rank <= MOST_DENSE else None

    def standard_errors(self) -> Floats:
        if self.root is not None:
            return np.sqrt(row_squares(self.root))
        W = self._fixed.copy()
        W.resize((W.shape[0], self._count))
        return np.sqrt(self.solution.error_variances(W))

    @property
    def _count(self) -> int:
        return self.solution.solver.count

    def _unknowns(self, index: int) -> list[Unknowns]:
        """Of each draw."""
        return [each for each in self.solution.solver.unknowns if each.index == index]

    def _weights(self, index: int, weights: Floats) -> Floats:
        """Of a value on the unknowns of a draw, from those on its effects."""
        return np.asarray(self.scale * weights @ self.solution.exact_root(index))

    def _picking(self, value: Value, levels: Ints) -> csr_array:
        """What takes all the unknowns to the value at these levels."""
        parts = (
            weight * incidence_matrix(self._unknowns(index)[draw].columns(facet, levels), self._count)
            for index, draw, weights in value
            for facet, weight in enumerate(self._weights(index, weights))
        )
        return csr_array(sum(parts))

    @cached_property
    def _fixed(self) -> csr_array:
        """What takes a row of X to the fixed effects among the unknowns."""
        rank = self.solution.model.fixed.rank
        own = np.arange(rank)[self.assembly.columns(self.j)]
        return csr_array(self.scale * csr_array(self.training.basis.scaling) @ incidence_matrix(own, rank))

    def value_errors(self, value: Value) -> EquationErrors:
        """The kernel's unknowns come last, and their prior is kept apart, so that a larger pedigree can replace it."""
        solver = self.solution.solver
        indices = [index for index, term in enumerate(self.terms) if term.role in RELATED]
        related = [(draw, each) for index in indices for draw, each in enumerate(self._unknowns(index))]
        of_kernel = np.concatenate([each.start + np.arange(each.count) for _, each in related])
        others = np.delete(np.arange(self._count), of_kernel)
        order = np.append(others, of_kernel)
        prior = block_diagonal([solver.prior[others][:, others], csr_array((len(of_kernel),) * 2)])
        information = csr_array(self.solution.equations.information[order][:, order] + prior)
        weights = [
            self._weights(each.index, value.weights.get((each.index, draw), np.zeros(each.term.facets)))
            for draw, each in related
        ]
        kernel_inverse = self.terms[0].kernel.inverse.matrix
        solved = partial(_in_own_order, self.solution.error_variances, order)
        return EquationErrors(information, kernel_inverse, self._fixed, np.concatenate(weights), solved)

    def pev(self, values: Sequence[Value], rows: Ints) -> Floats:
        slopes = csr_array(self._genotype_terms(rows)) @ self._fixed[self.training.design.background.shape[1] :]
        slopes.resize((len(rows), self._count))
        W = sparse.vstack([slopes + self._picking(value, rows) for value in values], format="csr")
        return self.solution.error_variances(csr_array(W)).reshape(len(values), -1)

    def _class_pev(self, index: int) -> Floats:
        term = self.terms[index]
        effect = Value({(index, 0): np.eye(term.facets)[self.j]})
        return self.solution.error_variances(self._picking(effect, np.arange(len(term.kernel.ids))))

    def _individual_covariance(self, index: int) -> Floats:
        recorded = self.terms[index].levels
        rest = self.values.genetic
        together, apart = self.pev([rest + self.values.individual, rest], recorded)
        covariance = np.zeros(len(self.terms[index].kernel.ids))
        covariance[recorded] = (together - apart - self._class_pev(index)[recorded]) / 2
        return covariance


def _in_own_order(variances: Callable[[csr_array], Floats], order: Ints, W: csr_array) -> Floats:
    """For a W whose column k belongs to the equation `order[k]`."""
    return variances(csr_array((W.data, order[W.indices], W.indptr), shape=W.shape))
