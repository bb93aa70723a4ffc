"""Generalised least squares, for the solvers that invert V itself and hold X dense."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats
from kinfold.core.base.forms import QuadraticForm
from kinfold.core.base.linear import inverse_cholesky
from kinfold.core.kernels.base import Relationship
from kinfold.core.mixed.blocks import BlockMatrix
from kinfold.core.mixed.solution import Cost, Likelihood, Solution, Solver
from kinfold.core.mixed.terms import Covariances


class Inverse(ABC):
    """V⁻¹ at given covariances."""

    log_determinant: float
    """log|V|."""

    @property
    @abstractmethod
    def resolution(self) -> float:
        """The relative rounding error of its results."""

    @abstractmethod
    def solve(self, B: Floats) -> Floats:
        """V⁻¹B, in the solver's coordinates."""

    @abstractmethod
    def traces(self) -> list[Floats]:
        """For each term, tr(V⁻¹ Za K Zb')."""

    @abstractmethod
    def within(self) -> BlockMatrix:
        """V⁻¹ among the observations that share a residual."""

    @abstractmethod
    def form(self, Z: csr_array) -> QuadraticForm:
        """Z'V⁻¹Z, for a Z (N, m) that takes the observations to individuals or to the levels of a class."""

    def on_units(self, Z: csr_array) -> Floats:
        """The diagonal of that form."""
        return self.form(Z).on_units()

    def on_markers(self, index: int, facet: int) -> tuple[Floats, QuadraticForm] | None:
        """If the term at `index` is held by its markers: F, and c'V⁻¹c for the c of their effects on that facet."""
        return None

    def of_features(self, kernel: Relationship, Z: csr_array) -> Floats | None:
        """diag(F'Z'V⁻¹ZF), if a term with this Z is held by the features F of this kernel."""
        return None


@dataclass(frozen=True)
class DenseSolver(Solver):
    @abstractmethod
    def invert(self, covariances: Covariances) -> Inverse: ...

    @property
    @abstractmethod
    def inversion(self) -> Cost:
        """The cost without the fixed effects."""

    @property
    def cost(self) -> Cost:
        N = len(self.model.y)
        r = self.model.fixed.rank
        parameters = sum(len(term.covariance.constraint) for term in self.model.terms)
        own = self.inversion
        # Applying V⁻¹ to a column touches each number that it holds about once.
        each = (r + parameters) * (own.memory / 8 + 8 * N * (r + parameters))
        kernels = {id(term.kernel): term.kernel.footprint for term in self.model.terms}
        return Cost(own.memory + sum(kernels.values()) + 8 * N * (8 * r + 4 * parameters), own.once, own.each + each)

    @cached_property
    def working_Xy(self) -> Floats:
        return self.forward(np.column_stack([self.model.fixed.Q, self.model.deviations]))

    def solve(self, covariances: Covariances) -> "DenseSolution":
        inverse = self.invert(covariances)
        X = self.working_Xy[:, :-1]
        y = self.working_Xy[:, -1]
        solved = inverse.solve(self.working_Xy)
        root = inverse_cholesky(X.T @ solved[:, :-1]).T
        A = solved[:, :-1] @ root
        fitted = A.T @ y
        Py = solved[:, -1] - A @ fitted
        return DenseSolution(self, covariances, self.model.offset + root @ fitted, Py, float(y @ Py), inverse, root, A)


@dataclass(frozen=True)
class DenseSolution(Solution):
    """A = V⁻¹Q root, so that P = V⁻¹ - AA'."""

    inverse: Inverse
    fixed_root: Floats
    working_A: Floats

    @property
    def root(self) -> Floats:
        return self.fixed_root

    @property
    def resolution(self) -> float:
        return self.inverse.resolution

    @cached_property
    def A(self) -> Floats:
        return self.solver.back(self.working_A)

    @cached_property
    def P_within(self) -> BlockMatrix:
        return self.inverse.within().less_products(self.A)

    def working_P(self, B: Floats) -> Floats:
        return self.inverse.solve(B) - self.working_A @ (self.working_A.T @ B)

    def traces(self, likelihood: Likelihood) -> list[Floats]:
        traces = self.inverse.traces()
        if likelihood == "reml":
            for factors in self.solver.factors:
                U, KU = factors.through_kernel(self.working_A)
                traces[factors.index] = traces[factors.index] - np.tensordot(U, KU, ((0, 2), (0, 2)))
        return traces

    def log_determinant(self, likelihood: Likelihood) -> float:
        of_fixed = -2 * np.log(np.diag(self.root)).sum() if likelihood == "reml" else 0
        return float(self.inverse.log_determinant + of_fixed)
