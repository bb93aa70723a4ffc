"""The ways to solve a model. Each says whether it can take one and at what cost, and the cheapest is chosen.

| solver    | takes                                         | suits                                              |
|-----------|-----------------------------------------------|----------------------------------------------------|
| Cholesky  | any model                                     | one record each                                    |
| Kronecker | one kernel and a residual, one record each    | several traits, together or on one decomposition   |
| Woodbury  | any model                                     | repeated records, `gxe`, few markers, no kernel    |
| Henderson | kernels with sparse inverses                  | pedigrees, and trials without genotypes            |
"""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from kinfold.core.mixed.solution import Solver
from kinfold.core.mixed.solvers.cholesky import cholesky_solvers
from kinfold.core.mixed.solvers.gls import DenseSolver
from kinfold.core.mixed.solvers.henderson import henderson_solvers
from kinfold.core.mixed.solvers.kronecker import kronecker_solvers
from kinfold.core.mixed.solvers.woodbury import woodbury_solvers
from kinfold.core.mixed.terms import MixedModel

USUAL_SOLUTIONS = 8
"""For REML to converge."""

SolverT = TypeVar("SolverT", bound=Solver)


def dense_solvers(model: MixedModel) -> Iterator[DenseSolver]:
    """Those that give Z'V⁻¹Z, as a scan needs."""
    yield from kronecker_solvers(model)
    yield from cholesky_solvers(model)
    yield from woodbury_solvers(model)


def all_solvers(model: MixedModel) -> Iterator[Solver]:
    yield from dense_solvers(model)
    yield from henderson_solvers(model)


def cheapest(solvers: Iterable[SolverT], solutions: int = USUAL_SOLUTIONS) -> SolverT:
    return min(solvers, key=lambda solver: solver.cost.operations(solutions))
