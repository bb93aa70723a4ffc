"""The joint mode of the effects and the thresholds at given variances, by Newton's method.

With l the log likelihood, a step in the effects is BLUP of z = η + l'/w with the weights w = -l''. A step δ in the
thresholds changes z by -Bδ, so δ follows from P, with the effects eliminated.
"""

from dataclasses import dataclass

import numpy as np

from kinfold.core.base.arrays import Floats
from kinfold.core.base.linear import inverse_cholesky
from kinfold.core.fitting.settling import SETTLED, solver_for
from kinfold.core.methods.threshold.scores import LEAST_WEIGHT, Scored, State, Working, moved
from kinfold.core.mixed.solution import Solution
from kinfold.core.mixed.terms import Covariances

MOST_STEPS = 100


@dataclass(frozen=True)
class Mode:
    """The free thresholds have this `information`, with the effects eliminated, and a step δ changes z by -Bδ."""

    working: Working
    solution: Solution
    thresholds: Floats
    B: Floats
    information: Floats
    converged: bool

    def root_of_thresholds(self) -> Floats:
        """Their errors add root root' to Var(β̂), with root (columns of X, free thresholds).

        β̂ moves with them by the fixed effects of B, which are Q'(B - VPB).
        """
        basis = self.working.trainings[0].basis
        if not self.information.size:
            return np.zeros((len(basis.kept), 0))
        moves = basis.fixed.coefficients(self.B - self.solution.V(self.solution.P(self.B)))
        return np.asarray(basis.effects(moves) @ inverse_cholesky(self.information.copy()).T)


def joint_mode(scored: Scored, covariances: Covariances, state: State) -> Mode:
    sd = np.sqrt(scored.variance)
    steps = 0
    while True:
        scored.training.design.study.workspace.progress(SETTLED, "finding the liabilities")
        interval = scored.interval(state, sd)
        w = np.maximum(interval.information, LEAST_WEIGHT) / sd**2
        working = scored.working(state.liability + interval.slope / sd / w, w)
        solution = solver_for(working, solutions=1).solve(covariances)
        slope, information, crossed = scored.about_thresholds(interval, sd)
        B = crossed / working.w[:, None]
        fitted = B - solution.P(B) / working.w[:, None] if B.size else B
        # Where a factor separates two categories, the difference is all rounding. A ridge does not move the mode.
        ridge = max(1e-7, 100 * solution.resolution) * np.diag(np.diag(information))
        information = information - crossed.T @ fitted + ridge
        at_these_thresholds = working.z - solution.Py / working.w - state.liability
        of_thresholds = np.linalg.solve(information, slope - crossed.T @ at_these_thresholds)
        of_liability = at_these_thresholds - fitted @ of_thresholds
        size = np.mean(working.w * of_liability**2) + np.sum(of_thresholds**2) / scored.unit**2
        steps += 1
        if (converged := size < max(1e-11, 10 * solution.resolution**1.5)) or steps == MOST_STEPS:
            return Mode(working, solution, state.thresholds, B, information, bool(converged))
        # Two factorisations of a large V should not be held at once.
        del solution
        state = moved(state, of_liability, of_thresholds)
