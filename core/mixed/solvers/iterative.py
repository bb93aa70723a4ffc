"""Henderson's equations by preconditioned conjugate gradients, for given covariances and herds of any size.

C is never formed: Cx = W'R⁻¹Wx + diag(0, I ⊗ K⁻¹) x. The preconditioner M has the diagonal of C for the fixed effects,
and for each level of a term the block among its facets.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import InputError
from kinfold.core.base.linear import block_diagonal, inverses
from kinfold.core.base.workspace import Progress
from kinfold.core.kernels.base import Relationship
from kinfold.core.mixed.blocks import BlockMatrix
from kinfold.core.mixed.covariances import symmetric_root
from kinfold.core.mixed.solution import Cost, Likelihood, Solution
from kinfold.core.mixed.solvers.henderson import EquationSolver, Unknowns
from kinfold.core.mixed.terms import Covariances

TOLERANCE = 1e-8
"""What is left of the right side, as a share of it, in the norm of M⁻¹."""
MOST_ITERATIONS = 20_000
USUAL_ITERATIONS = 400


@dataclass(frozen=True)
class Iterative(EquationSolver):
    @property
    def cost(self) -> Cost:
        """The memory allows for approximate reliabilities."""
        kernels = {id(each.term.kernel): each.term.kernel.inverse_cost for each in self.unknowns}.values()
        facets = max(each.term.facets for each in self.unknowns)
        entries = self.W_entries + 8 * self.count
        of_facets = [each.term.kernel.inverse_cost for each in self.unknowns for _ in range(each.term.facets)]
        return Cost(
            memory=(70 + 50 * facets) * entries
            + sum(own.memory for own in kernels)
            + sum(own.errors for own in of_facets),
            once=2e3 * entries + sum(own.once for own in [*kernels, *of_facets]),
            each=USUAL_ITERATIONS * (1e7 + 100 * entries + sum(own.each for own in of_facets)),
        )

    @property
    def resolution(self) -> float:
        return TOLERANCE

    @property
    def related_kernel(self) -> Relationship:
        """The first that relates individuals, if any does. It carries the job's workspace."""
        return min((each.term.kernel for each in self.unknowns), key=lambda kernel: kernel.is_identity)

    def equations(self, covariances: Covariances) -> "Operator":
        roots = [symmetric_root(sigma) for sigma in covariances]
        return Operator(self, roots, self.residual.matrix(covariances).inverted()[0].sparse)

    def solve(self, covariances: Covariances) -> "IterativeSolution":
        equations = self.equations(covariances)
        y, fixed = self.model.deviations, self.model.fixed
        unknowns, Py = (each[:, 0] for each in equations.fit(y[:, None]))
        beta = self.model.offset + fixed.in_basis(unknowns[: fixed.rank])
        return IterativeSolution(self, covariances, beta, Py, float(y @ Py), equations, unknowns)


@dataclass(frozen=True)
class Operator:
    """Henderson's C, as a product. `roots` has √Σ for each term."""

    solver: Iterative
    roots: list[Floats]
    R_inverse: csr_array

    @cached_property
    def W(self) -> csr_array:
        return self.solver.W(self.roots)

    def fit(self, B: Floats) -> tuple[Floats, Floats]:
        """The unknowns for each column of B (N, c) as the response, and PB."""
        progress = self.solver.related_kernel.workspace.within(0.5, 0.7).progress
        x = self.solve(self.W.T @ (self.R_inverse @ B), TOLERANCE, progress)
        return x, self.R_inverse @ (B - self.W @ x)

    def _times(self, x: Floats) -> Floats:
        product = self.W.T @ (self.R_inverse @ (self.W @ x))
        for each in self.solver.unknowns:
            own = each.of(x)
            prior = each.term.kernel.inverse_times(own.reshape(each.levels, -1))
            each.of(product)[:] += prior.reshape(own.shape)
        return np.asarray(product)

    def solve(self, right: Floats, tolerance: float, progress: Progress) -> Floats:
        """C⁻¹ right. Each column takes its own steps. The remainder that they track drifts, so it is checked."""
        tolerance /= max(self._stiffness / 10, 1)
        x = np.zeros_like(right)
        remainder = right.copy()
        direction = self._M_inverse @ remainder
        size = _dot(remainder, direction)
        first = np.maximum(size, np.finfo(float).tiny)
        done = 0.0
        for _ in range(MOST_ITERATIONS):
            left = float(np.sqrt(size / first).max(initial=0))
            if not left > tolerance:
                break
            done = max(done, np.log(left) / np.log(tolerance))
            progress(done, "solving the equations")
            image = self._times(direction)
            length = _ratio(size, _dot(direction, image))
            x += length * direction
            remainder -= length * image
            smoothed = self._M_inverse @ remainder
            earlier, size = size, _dot(remainder, smoothed)
            direction *= _ratio(size, earlier)
            direction += smoothed
        remainder = right - self._times(x)
        if not (_dot(remainder, self._M_inverse @ remainder) <= (10 * tolerance) ** 2 * first).all():
            raise InputError(
                "not_converged",
                "The mixed-model equations did not converge, so there are no results. That happens when a variance is "
                "tiny beside the others, when traits are almost perfectly correlated in the residual, when fixed "
                "effects are nearly confounded, and in a single step with a `pedigree_weight` near 0.",
            )
        return x

    @cached_property
    def _stiffness(self) -> float:
        """The other terms' variance over the residual's. The records outweigh the prior by this much in the norm of
        the remainder, though it is still the prior that divides a record among the effects.
        """
        random = self.W[:, self.solver.model.fixed.rank :]
        return float(random.multiply(self.R_inverse @ random).sum()) / len(self.solver.model.y)

    @cached_property
    def _M_inverse(self) -> csr_array:
        W = self.W.tocsc()
        scaled = (self.R_inverse @ self.W).tocsc()
        rank = self.solver.model.fixed.rank
        of_fixed = sparse.diags_array(1 / W[:, :rank].multiply(scaled[:, :rank]).sum(axis=0), format="csr")
        blocks = [_inverse_blocks(each, W, scaled) for each in self.solver.unknowns]
        return block_diagonal([of_fixed, *blocks])


def _inverse_blocks(unknowns: Unknowns, W: sparse.csc_array, scaled: sparse.csc_array) -> csr_array:
    facets = range(unknowns.term.facets)
    columns = [slice(unknowns.first(a), unknowns.first(a + 1)) for a in facets]
    blocks = np.array([[W[:, a].multiply(scaled[:, b]).sum(axis=0) for a in columns] for b in columns]).T
    blocks[:, facets, facets] += unknowns.term.kernel.rough_inverse_diagonal[:, None]
    inverse = inverses(blocks)
    return csr_array(sparse.block_array([[sparse.diags_array(inverse[:, a, b]) for b in facets] for a in facets]))


def _dot(a: Floats, b: Floats) -> Floats:
    return np.asarray(np.einsum("ic,ic->c", a, b))


def _ratio(above: Floats, below: Floats) -> Floats:
    """0 for a column that is already solved exactly."""
    return np.asarray(np.divide(above, below, out=np.zeros_like(above), where=below != 0))


@dataclass(frozen=True)
class IterativeSolution(Solution):
    """It has the effects, but nothing that needs C⁻¹ itself: no likelihood, and no exact errors."""

    solver: Iterative
    equations: Operator
    unknowns: Floats

    def working_P(self, B: Floats) -> Floats:
        return self.equations.fit(B)[1]

    def effects(self, index: int) -> Floats:
        """From the unknowns themselves, since K times the loads would magnify what the iterations left."""
        if self.model.is_residual[index]:
            return super().effects(index)
        return self.solver.effects(index, self.equations.roots[index], self.unknowns)

    def traces(self, likelihood: Likelihood) -> list[Floats]:
        _needs_factorisation()

    def log_determinant(self, likelihood: Likelihood) -> float:
        _needs_factorisation()

    @property
    def root(self) -> Floats:
        _needs_factorisation()

    @property
    def P_within(self) -> BlockMatrix:
        _needs_factorisation()


def _needs_factorisation() -> NoReturn:
    raise NotImplementedError("Only a direct solver gives this.")
