"""What REML, prediction and the scan ask of a solver, and of its solution at given covariances.

β̂ = (X'V⁻¹X)⁻¹X'V⁻¹y,   P = V⁻¹ - V⁻¹X(X'V⁻¹X)⁻¹X'V⁻¹,   û = (Σ ⊗ K) Z'Py
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from kinfold.core.base.arrays import Floats
from kinfold.core.mixed.blocks import BlockMatrix, Blocks
from kinfold.core.mixed.terms import Covariances, Incidence, MixedModel

Likelihood = Literal["reml", "ml"]


@dataclass(frozen=True)
class Cost:
    """Peak bytes, and the operations done once and for each solution. Forming a kernel is not counted."""

    memory: float
    once: float
    each: float

    def operations(self, solutions: int) -> float:
        return self.once + solutions * self.each


@dataclass(frozen=True)
class Factors:
    """Z and K of one draw of the term at `index`, in the coordinates in which a solver works."""

    index: int
    incidence: Incidence
    kernel_times: Callable[[Floats], Floats]

    def through_kernel(self, B: Floats) -> tuple[Floats, Floats]:
        """U = Z'B and KU, each (m, f, c)."""
        U = self.incidence.on_levels(B)
        return U, self.kernel_times(U.reshape(len(U), -1)).reshape(U.shape)


@dataclass(frozen=True)
class Solver(ABC):
    """One way to hold V for one model. Making it costs nothing until it is asked to solve.

    A solver may work in other coordinates than the observations. `forward` and `back` lead there and back.
    """

    model: MixedModel

    @property
    @abstractmethod
    def cost(self) -> Cost: ...

    @property
    def least_cost(self) -> Cost:
        """No more than `cost`, for a solver that needs some work to find that."""
        return self.cost

    @abstractmethod
    def solve(self, covariances: Covariances) -> "Solution":
        """Raises `LinAlgError` where V is singular."""

    @property
    def resolution(self) -> float:
        """The relative rounding error of its arithmetic."""
        return float(np.finfo(float).eps)

    @cached_property
    def factors(self) -> list[Factors]:
        return [Factors(draw.index, draw.incidence, draw.kernel_times) for draw in self.model.draws()]

    @cached_property
    def residual(self) -> Blocks:
        """R, the part of V that the residual terms make."""
        return Blocks.of(self.model, [draw for draw in self.model.draws() if draw.term.role == "residual"])

    def forward(self, B: Floats) -> Floats:
        return B

    def back(self, B: Floats) -> Floats:
        return B


@dataclass(frozen=True)
class Solution(ABC):
    """`beta` belongs to the model's Q. Whatever is named `working` is in the solver's coordinates."""

    solver: Solver
    covariances: Covariances
    beta: Floats
    working_Py: Floats
    yPy: float

    @abstractmethod
    def working_P(self, B: Floats) -> Floats:
        """PB."""

    @abstractmethod
    def traces(self, likelihood: Likelihood) -> list[Floats]:
        """For each term, tr(P Za K Zb') of every two facets: (f, f). ML has V⁻¹ in place of P."""

    @abstractmethod
    def log_determinant(self, likelihood: Likelihood) -> float:
        """log|V|, and under REML log|Q'V⁻¹Q| too."""

    @property
    @abstractmethod
    def root(self) -> Floats:
        """Var(β̂) = root root'."""

    @property
    @abstractmethod
    def P_within(self) -> BlockMatrix:
        """P among the observations that share a residual. For one trait that is its diagonal."""

    @property
    def model(self) -> MixedModel:
        return self.solver.model

    @property
    def resolution(self) -> float:
        """The relative rounding error of its results, which may depend on the covariances."""
        return self.solver.resolution

    @cached_property
    def Py(self) -> Floats:
        return self.solver.back(self.working_Py[:, None])[:, 0]

    def P(self, B: Floats) -> Floats:
        """PB, for B (N, c)."""
        return self.solver.back(self.working_P(self.solver.forward(B)))

    def V(self, B: Floats) -> Floats:
        """VB, for B (N, c)."""
        product = np.zeros(B.shape)
        for draw in self.model.draws():
            U = self.covariances[draw.index] @ draw.incidence.on_levels(B)
            product += draw.incidence.on_observations(draw.kernel_times(U.reshape(len(U), -1)).reshape(U.shape))
        return product

    @property
    def residual_variance(self) -> float:
        """Of an observation of weight 1: where it differs among them, the mean."""
        draws = self.solver.residual.draws
        total = sum(np.diag(self.covariances[each.index])[each.incidence.entries.facet].sum() for each in draws)
        return float(total / len(self.model.y))

    def degrees(self, likelihood: Likelihood) -> int:
        return len(self.model.y) - (self.model.fixed.rank if likelihood == "reml" else 0)

    def log_likelihood(self, likelihood: Likelihood) -> float:
        """REML's is that of orthonormal error contrasts, so it does not depend on how X is coded."""
        constant = self.degrees(likelihood) * np.log(2 * np.pi)
        return float(-(constant + self.log_determinant(likelihood) + self.yPy) / 2)

    def best_scale(self, likelihood: Likelihood) -> float:
        """The multiple of the covariances with the highest likelihood."""
        return self.yPy / self.degrees(likelihood)

    def loads(self, index: int) -> Floats:
        """Σ Z'Py for the term at `index`: (its levels, facets, draws). K times them gives its effects."""
        term = self.model.terms[index]
        loads = np.zeros((len(term.levels), term.facets, len(term.incidences)))
        for draw, incidence in enumerate(term.incidences):
            place = np.searchsorted(term.levels, incidence.levels)
            loads[place, :, draw] = incidence.on_levels(self.Py[:, None])[:, :, 0] @ self.covariances[index]
        return loads

    def effects(self, index: int) -> Floats:
        """û for the term at `index`: (all the levels of its kernel, facets, draws)."""
        term = self.model.terms[index]
        loads = self.loads(index)
        flat = loads.reshape(len(loads), term.facets * len(term.incidences))
        return term.kernel.times(np.arange(len(term.kernel.ids)), term.levels, flat).reshape(-1, *loads.shape[1:])

    def leverage(self) -> Floats:
        """How much each observation's fitted value moves with the observation itself: the diagonal of I - RP."""
        R = self.solver.residual.matrix(self.covariances)
        return 1 - R.diagonal_of_product(self.P_within)
