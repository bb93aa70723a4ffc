"""One trait's BLUP at given variances, for other responses and with each record counted c times.

Fitted values f are those of such a fit just when they are the plain fit's of the working response z = f + c (y - f).
With R the residual variances, the plain fit gives f = Mg for g = R⁻¹z and M = R - RPR. So

    (I + ΔM) g = R⁻¹cy,   Δ = R⁻¹(c - 1)

Conjugate gradients solve that by a few products with the P that is at hand, and for many responses at once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Bools, Floats
from kinfold.core.base.factorisation import factorised
from kinfold.core.base.workspace import Progress
from kinfold.core.design.design import Design
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.fitting.effects import Effects, effects_of
from kinfold.core.fitting.records import predict_records
from kinfold.core.fitting.variances import Given, in_order
from kinfold.core.methods.method import TraitFit
from kinfold.core.mixed.fixed import Fixed
from kinfold.core.mixed.solution import Solution
from kinfold.core.mixed.solvers import best_solver
from kinfold.core.mixed.solvers.iterative import Iterative
from kinfold.core.mixed.solvers.spectral import Spectral

MOST_ITERATIONS = 100
LEAST_SHARE = 0.02
"""The eigenvalues of I + ΔM should lie between about this and its inverse."""
RUN_ACCURACY = 1e-3
STAGE = "reweighting the records"


def solutions_for(design: Design, refits: float) -> float:
    """About how many solutions cost as much as so many refits. A sparse inverse is no quicker to apply than to make."""
    is_sparse = design.relationship and design.relationship.has_sparse_inverse
    return refits if is_sparse else refits / 5


@dataclass(frozen=True)
class Reweighted:
    """Their fitted values f and working responses z, each (records, fits)."""

    fitted: Floats
    working: Floats


@dataclass(frozen=True)
class Reweighting:
    """The plain fit. Responses, counts and fitted values are (records, fits)."""

    assembly: Assembly
    solution: Solution
    covariances: Given

    @classmethod
    def of(cls, fit: TraitFit) -> "Reweighting":
        """Rotating there and back would take most of the time of each product with P."""
        assert fit.inference
        solution = fit.inference.solution
        if isinstance(solution.solver, Spectral):
            solution = solution.solver.on_observations.solve(solution.covariances)
        return cls(Assembly([fit.training]), solution, fit.covariances[fit.training.trait,])

    @cached_property
    def R(self) -> Floats:
        """(records, 1)."""
        return self.solution.solver.residual.matrix(self.solution.covariances).diagonal()[:, None]

    def effects(self, z: Floats) -> Effects:
        """Of the plain fit of one working response. They are linear in it."""
        return self._solved(z, np.ones(len(z)))

    def fitted(self, y: Floats, counts: Floats, start: Floats, accuracy: float, progress: Progress) -> Floats:
        """Their error is about this share of their distance from `start`, or less."""
        progress(0, STAGE)
        fitted = np.full(y.shape, np.nan)
        if (quick := self._can_iterate(counts)).any():
            # A large mean would cost digits.
            deviations = self.assembly.model.fixed.residual(y[:, quick])
            offset = y[:, quick] - deviations
            fitted[:, quick] = offset + self._iterated(deviations, counts[:, quick], start[:, quick] - offset, accuracy)
        for k in np.flatnonzero(np.isnan(fitted[0])):
            progress(k / y.shape[1], STAGE)
            effects = self._solved(y[:, k], counts[:, k])
            fitted[:, k] = predict_records(self.assembly.design, effects, self.assembly.records).predicted
        return fitted

    def gaussian(self, y: Floats, counts: Floats, progress: Progress) -> Reweighted:
        """Rounding lets one run of iterations win under half of the digits, so a second starts from its end."""
        accuracy = max(RUN_ACCURACY, np.sqrt(1e3 * self.solution.resolution))
        f = self.fitted(y, counts, y - self.assembly.model.fixed.residual(y), accuracy, progress)
        rough = self._can_iterate(counts)
        f[:, rough] = self.fitted(y[:, rough], counts[:, rough], f[:, rough], accuracy, progress)
        return Reweighted(f, f + counts * (y - f))

    @cached_property
    def _is_well_conditioned(self) -> bool:
        """Whether the plain fit leaves enough of the individuals' means to their residuals."""
        Z = self.assembly.trainings[0].Z
        means = Z @ (Z.T @ self.assembly.model.deviations / Z.sum(axis=0))[:, None]
        return bool(np.vdot(means, self.solution.P(means)) > LEAST_SHARE * np.vdot(means, means / self.R))

    def _can_iterate(self, counts: Floats) -> Bools:
        """Where a product with P is itself a whole solution, or I + ΔM is nearly singular, solving anew is better."""
        if isinstance(self.solution.solver, Iterative) or not self._is_well_conditioned:
            return np.zeros(counts.shape[1], bool)
        keeps = np.array([own.all() or self._keeps_fixed_effects(own > 0) for own in counts.T], bool)
        return np.asarray(keeps & (counts.max(axis=0) < 1 / LEAST_SHARE))

    def _keeps_fixed_effects(self, counted: Bools) -> bool:
        """Whether these records hold the least share of what all tell of any contrast: Xc'Xc > share X'X."""
        X = self.assembly.model.fixed.X
        surplus = X.T @ (X * (counted - LEAST_SHARE)[:, None])
        try:
            np.linalg.cholesky(surplus) if isinstance(surplus, np.ndarray) else factorised(csr_array(surplus))
        except np.linalg.LinAlgError:
            return False
        return True

    def _solved(self, y: Floats, counts: Floats) -> Effects:
        """What the counted records cannot tell about the fixed effects stays at its least-squares value from all."""
        fixed = self.assembly.model.fixed
        offset = fixed.coefficients(y)
        own, to_ours = self._fixed_among(counts > 0)
        model = self.assembly.recounted(y - fixed.fitted(offset), counts, own)
        solution = best_solver(model).solve(in_order(self.covariances, self.assembly, model))
        return effects_of(self.assembly, solution, 0, beta=offset + to_ours(solution.beta))

    def _fixed_among(self, counted: Bools) -> tuple[Fixed, Callable[[Floats], Floats]]:
        """What these records tell of the fixed effects, and what takes its β to ours. It is dense if they lose some."""
        fixed = self.assembly.model.fixed
        if counted.all():
            return fixed, lambda beta: beta
        if self._keeps_fixed_effects(counted):
            own = Fixed.of(fixed.X[counted])
            return own, lambda beta: fixed.in_basis(own.T @ beta)
        Q = fixed.Q[counted]
        values, vectors = np.linalg.eigh(Q.T @ Q)
        seen = vectors[:, values > 1e-9] / np.sqrt(values[values > 1e-9])
        return Fixed(Q @ seen, np.eye(seen.shape[1])), lambda beta: seen @ beta

    def _M(self, g: Floats) -> Floats:
        return self.R * (g - self.solution.P(self.R * g))

    def _iterated(self, y: Floats, counts: Floats, start: Floats, accuracy: float) -> Floats:
        """NaN for a fit that does not converge. r is the residual of the equations, and q the direction of g."""
        Δ = (counts - 1) / self.R
        f = self._M((start + counts * (y - start)) / self.R)
        r = Δ * (start - f)
        q = np.zeros(y.shape)
        Mq = np.zeros(y.shape)
        earlier = np.ones(y.shape[1])
        # The longest step is about the inverse of the least eigenvalue, by which Mr understates the error.
        longest = np.ones(y.shape[1])
        for _ in range(MOST_ITERATIONS):
            Mr = self._M(r)
            rMr = np.sum(r * Mr, axis=0)
            error = np.sum((longest * Mr) ** 2 / self.R, axis=0)
            unsettled = (rMr > 0) & (error > accuracy**2 * np.sum((f - start) ** 2 / self.R, axis=0))
            if not unsettled.any():
                break
            q = r + rMr / earlier * q
            Mq = Mr + rMr / earlier * Mq
            change = q + Δ * Mq
            step = unsettled * rMr / np.where(unsettled, np.sum(Mq * change, axis=0), 1)
            f += step * Mq
            r -= step * change
            longest = np.maximum(longest, step)
            earlier = np.where(unsettled, rMr, np.inf)
        return np.where(unsettled, np.nan, f)
