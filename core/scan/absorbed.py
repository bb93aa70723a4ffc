"""What a scan needs of a null model, from whichever direct solver has solved it.

With P = V⁻¹ - AA', a dense solver gives Z'V⁻¹Z at once. Henderson's equations give PB for any B, so that Z'PZ takes a
solution for each of the m genotyped. Thousands of fixed levels stay absorbed in P: A then stands for the slopes alone.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Bools, Floats
from kinfold.core.base.forms import QuadraticForm, form_of
from kinfold.core.base.linear import inverse_cholesky, slices
from kinfold.core.base.workspace import Progress
from kinfold.core.design.basis import MOST_DENSE
from kinfold.core.design.training import Training
from kinfold.core.mixed.solution import Cost, Solution, Solver
from kinfold.core.mixed.solvers.gls import DenseSolution, DenseSolver
from kinfold.core.mixed.solvers.henderson import HendersonSolution
from kinfold.core.scan.backsolved import Backsolved, backsolved
from kinfold.core.scan.content import Content, content_of

BLOCK_CELLS = 2**22
"""Equations times the individuals that are solved for at once."""
LEAST_BLOCK = 16


@dataclass(frozen=True)
class Absorbed:
    """`form` is Z'PZ + LL', for the `loads` L = Z'A. The effects of the `reported` columns have variance root root'."""

    form: QuadraticForm
    loads: Floats
    reported: Bools
    root: Floats
    backsolved: Backsolved | None = None


def absorbed(training: Training, null: Solution, content: Content, progress: Progress) -> Absorbed:
    if isinstance(null, HendersonSolution):
        return _by_equations(training, null, content, progress)
    assert isinstance(null, DenseSolution)
    basis, Z = training.basis, content.Z
    reported = _reported(training)
    root = basis.effects(null.root[: basis.rank])[reported]
    if isinstance(Z, csr_array):
        form = null.inverse.form(Z)
        return Absorbed(form, _loads(null, form, Z), reported, root, backsolved(training, null))
    return Absorbed(*_by_blocks(content, lambda B: (null.P(B), null.A.T @ B), len(null.Py), progress), reported, root)


def _loads(null: DenseSolution, form: QuadraticForm, Z: csr_array) -> Floats:
    """Z'A. Of a marker that a covariate all but repeats, x'Px is a small difference, so both its terms need the same V.

    Where each individual has one record, the loads can be taken from the form as single precision has rounded it.
    """
    one_record_each = Z.shape[0] == Z.shape[1] == Z.nnz
    if form.factor.dtype == np.float64 or null.model.fixed.rank == 1 or not one_record_each:
        return np.asarray(Z.T @ null.A)
    B = Z.T @ (null.model.fixed.Q @ null.root)
    TB = form.exactly_applied(B.T).T
    return np.asarray(TB @ inverse_cholesky(B.T @ TB).T)


def absorbing_cost(training: Training, solver: Solver) -> Cost:
    """Beside that of the solution. Solving for an individual reads each entry of the factor a few times."""
    content = content_of(training)
    if isinstance(solver, DenseSolver) and isinstance(content.Z, csr_array):
        return Cost(0, 0, 0)
    m, r = len(content.individuals), reported_count(training)
    height = len(training.y) + 2 * len(training.design.population.ids)
    blocks = 48 * max(BLOCK_CELLS, LEAST_BLOCK * height)
    return Cost(blocks + 24 * m * m + 24 * r * r, m * (solver.cost.memory + 2000 * height) + m**3, 0)


def reported_count(training: Training) -> int:
    return int(_reported(training).sum())


def _reported(training: Training) -> Bools:
    columns = training.design.columns
    if len(columns) <= MOST_DENSE:
        return training.basis.kept
    return training.basis.kept & [j > 0 and not (each.level or each.unlinked) for j, each in enumerate(columns)]


def _by_equations(training: Training, null: HendersonSolution, content: Content, progress: Progress) -> Absorbed:
    """The equations' fixed effects for a response B are root A'B."""
    equations = null.equations
    reported = _reported(training)
    scaling = csr_array(training.basis.scaling)[reported]
    own = np.unique(scaling.indices)
    root = np.linalg.cholesky(equations.factorisation.block(own))

    def project(B: Floats) -> tuple[Floats, Floats]:
        effects = equations.factorisation.solve(equations.scaled.T @ B)
        return equations.R_inverse @ B - equations.scaled @ effects, solve_triangular(root, effects[own], lower=True)

    return Absorbed(*_by_blocks(content, project, null.solver.count, progress), reported, scaling[:, own] @ root)


def _by_blocks(
    content: Content, project: Callable[[Floats], tuple[Floats, Floats]], height: int, progress: Progress
) -> tuple[QuadraticForm, Floats]:
    """`project` gives PB and A'B."""
    Z, m = content.Z, len(content.individuals)
    ZPZ = np.empty((m, m))
    loads = []
    for part in slices(m, min(max(BLOCK_CELLS // height, LEAST_BLOCK), 256)):
        progress(part.start / m, "solving for the genotyped")
        PB, AB = project(Z @ np.eye(m, part.stop - part.start, -part.start))
        ZPZ[part] = (Z.T @ PB).T
        loads.append(AB.T)
    L = np.vstack(loads)
    ZPZ += L @ L.T
    return form_of(ZPZ, ZPZ.dtype), L
