"""GBLUP with Student-t residuals (Strandén and Gianola 1999), which gives little weight to wild records.

The effects are the joint posterior mode with e ~ t(0, s², ν), s² = σe² (ν - 2) / ν, at the variances of the Gaussian
fit. Starting from that fit, GBLUP is repeated with residual variances s² / w, where w = (ν + 1) / (ν + r² / s²).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import Notice, quoted
from kinfold.core.base.linear import precision
from kinfold.core.base.workspace import Progress
from kinfold.core.design.design import Design
from kinfold.core.fitting.records import predict_records
from kinfold.core.fitting.settling import SETTLED
from kinfold.core.methods.linear_mixed import LinearMixed
from kinfold.core.methods.method import Method, TraitFit
from kinfold.core.methods.reweighting import Reweighted, Reweighting, solutions_for
from kinfold.core.mixed.solution import Cost

MOST_ITERATIONS = 1000
STEP_ACCURACY = 0.05
"""Of each repetition, as a share of its step. The next makes up for what it misses."""


@dataclass(frozen=True)
class Mode(Reweighted):
    weights: Floats
    converged: bool


@dataclass(frozen=True)
class StudentT(Method):
    df: float = 4.0

    reweightings = 40

    def fit_traits(self, design: Design, y: Floats, rng: np.random.Generator) -> Iterator[TraitFit]:
        """The errors stay those of the Gaussian fit. The last weighted fit's would take its weights as known."""
        progress = design.study.workspace.within(SETTLED, SETTLED).progress
        for fit in LinearMixed(self.variances).fit_traits(design, y, rng):
            training = fit.training
            plain = Reweighting.of(fit)
            start = predict_records(training.design, fit.effects, training.records).predicted[:, None]
            mode = self._mode(plain, training.y[:, None], np.ones(start.shape), start, progress)
            if not mode.converged:
                message = f"The weights of {quoted([training.trait])} did not settle, so nobody is ranked. Raise `df`."
                variances = replace(fit.variances, converged=False)
                fit = replace(fit, variances=variances, notices=(*fit.notices, Notice("not_converged", message)))
            yield replace(fit, effects=plain.effects(mode.working[:, 0]), robust_weights=mode.weights[:, 0])

    def cost(self, design: Design) -> Cost:
        gaussian = LinearMixed(self.variances).cost(design)
        solutions = solutions_for(design, self.reweightings)
        return Cost(2 * gaussian.memory, 0, gaussian.each * (1 + solutions / self.variances.solutions))

    def refit(self, plain: Reweighting, y: Floats, counts: Floats, progress: Progress) -> Reweighted:
        return self._mode(plain, y, counts, plain.gaussian(y, counts, progress).fitted, progress)

    def _mode(self, plain: Reweighting, y: Floats, counts: Floats, start: Floats, progress: Progress) -> Mode:
        nu = self.df
        s_squared = plain.R * (nu - 2) / nu
        individuals = len(plain.assembly.trainings[0].individuals)
        # Each repetition has the rounding of the plain solver, or of one that solves anew.
        resolution = max(plain.solution.solver.resolution, float(np.finfo(precision(individuals**3)).eps))
        tolerance = max(1e-7, 3e3 * resolution)
        f = start.copy()
        weights = np.full(y.shape, np.inf)
        for _ in range(MOST_ITERATIONS):
            earlier = weights
            weights = (nu + 1) / (nu + (y - f) ** 2 / s_squared)
            c = counts * weights * nu / (nu - 2)
            if not (moving := np.abs(weights - earlier).max(axis=0) >= tolerance).any():
                break
            f[:, moving] = plain.fitted(y[:, moving], c[:, moving], f[:, moving], STEP_ACCURACY, progress)
        return Mode(f, f + c * (y - f), weights, converged=not moving.any())
