"""The ways to solve a model. Each says whether it can take one and at what cost, and the cheapest is chosen.

| solver    | takes                                         | suits                                              |
|-----------|-----------------------------------------------|----------------------------------------------------|
| Cholesky  | any model                                     | one record each                                    |
| Kronecker | one kernel and a residual, one record each    | several traits, together or on one decomposition   |
| Woodbury  | any model                                     | repeated records, `gxe`, few markers, no kernel    |
| Spectral  | single variances                              | training sets of one decomposed K, and `gxe`       |
| Henderson | kernels with sparse inverses                  | pedigrees, and trials without genotypes            |
| Contrasts | single variances, under REML                  | trials with entries fixed, which alone ask for it  |
| Iterative | sparse inverses, with given covariances       | herds beyond the reach of the others               |
"""

import heapq
from collections.abc import Iterable, Iterator
from typing import TypeVar

from kinfold.core.mixed.solution import Cost, Solver
from kinfold.core.mixed.solvers.cholesky import cholesky_solvers
from kinfold.core.mixed.solvers.gls import DenseSolver
from kinfold.core.mixed.solvers.henderson import has_equations, henderson_solvers
from kinfold.core.mixed.solvers.iterative import Iterative
from kinfold.core.mixed.solvers.kronecker import kronecker_solvers
from kinfold.core.mixed.solvers.spectral import spectral_solvers
from kinfold.core.mixed.solvers.woodbury import woodbury_solvers
from kinfold.core.mixed.terms import MixedModel

USUAL_SOLUTIONS = 8
"""For REML to converge."""
DIRECT_OPERATIONS = 4e12
DIRECT_MEMORY = 3e9
"""The reach of a direct solver. It is the same on every machine, so that results are too."""
MOST_DENSE = 20_000
MOST_SPARSE = 500_000
"""Related individuals with records. Of more, such solvers are not asked their cost, which would itself take long."""

SolverT = TypeVar("SolverT", bound=Solver)


def dense_solvers(model: MixedModel) -> Iterator[DenseSolver]:
    """Those that give Z'V⁻¹Z, as a scan needs."""
    yield from kronecker_solvers(model)
    yield from cholesky_solvers(model)
    yield from woodbury_solvers(model)
    yield from spectral_solvers(model)


def all_solvers(model: MixedModel) -> Iterator[Solver]:
    """The direct ones, whose solutions have a likelihood and exact errors."""
    yield from dense_solvers(model)
    yield from henderson_solvers(model)


def cheapest(solvers: Iterable[SolverT], solutions: int = USUAL_SOLUTIONS) -> SolverT:
    return next(_by_cost(solvers, solutions))


def direct_solver(model: MixedModel, solutions: int) -> Solver | None:
    """The cheapest direct solver, or None if this many solutions are beyond their reach and iterating can serve."""
    if not has_equations(model):
        return cheapest(all_solvers(model), solutions)
    related = max((len(term.levels) for term in model.terms if not term.kernel.is_identity), default=0)
    solvers = henderson_solvers(model) if related > MOST_DENSE else all_solvers(model)
    hopeful = [solver for solver in solvers if related <= MOST_SPARSE and _within_reach(solver.least_cost, solutions)]
    return next((solver for solver in _by_cost(hopeful, solutions) if _within_reach(solver.cost, solutions)), None)


def best_solver(model: MixedModel, solutions: int = 1) -> Solver:
    """A direct solver within reach, because it is exact, or else the iterative one."""
    return direct_solver(model, solutions) or Iterative(model)


def _by_cost(solvers: Iterable[SolverT], solutions: int) -> Iterator[SolverT]:
    """The cheapest first. A solver is asked for its cost only once its least cost comes first."""
    queue = [(solver.least_cost.operations(solutions), k, False, solver) for k, solver in enumerate(solvers)]
    heapq.heapify(queue)
    while queue:
        _, k, is_final, solver = heapq.heappop(queue)
        if is_final:
            yield solver
        else:
            heapq.heappush(queue, (solver.cost.operations(solutions), k, True, solver))


def _within_reach(cost: Cost, solutions: int) -> bool:
    return cost.memory <= DIRECT_MEMORY and cost.operations(solutions) <= DIRECT_OPERATIONS
