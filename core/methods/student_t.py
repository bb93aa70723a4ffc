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
from kinfold.core.design.design import Design
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.fitting.effects import Effects
from kinfold.core.fitting.records import predict_records
from kinfold.core.fitting.settling import SETTLED
from kinfold.core.fitting.variances import Given
from kinfold.core.methods.linear_mixed import LinearMixed
from kinfold.core.methods.method import Method, TraitFit
from kinfold.core.mixed.solution import Cost

MOST_ITERATIONS = 1000
USUAL_ITERATIONS = 40


@dataclass(frozen=True)
class Mode:
    effects: Effects
    weights: Floats
    converged: bool


@dataclass(frozen=True)
class StudentT(Method):
    df: float = 4.0

    def fit_traits(self, design: Design, y: Floats, rng: np.random.Generator) -> Iterator[TraitFit]:
        """The errors stay those of the Gaussian fit. The last weighted fit's would take its weights as known."""
        for fit in LinearMixed(self.variances).fit_traits(design, y, rng):
            training = fit.training
            counts = np.ones(len(training.y))
            mode = self._mode(Assembly([training]), training.y, counts, fit.covariances[training.trait,], fit.effects)
            if not mode.converged:
                message = f"The weights of {quoted([training.trait])} did not settle, so nobody is ranked. Raise `df`."
                variances = replace(fit.variances, converged=False)
                fit = replace(fit, variances=variances, notices=(*fit.notices, Notice("not_converged", message)))
            yield replace(fit, effects=mode.effects, robust_weights=mode.weights)

    def cost(self, design: Design) -> Cost:
        gaussian = LinearMixed(self.variances).cost(design)
        return Cost(2 * gaussian.memory, 0, gaussian.each * (1 + USUAL_ITERATIONS / self.variances.solutions))

    def refit(self, assembly: Assembly, y: Floats, counts: Floats, covariances: Given) -> Effects:
        return self._mode(assembly, y, counts, covariances, LinearMixed.refit(assembly, y, counts, covariances)).effects

    def _mode(self, assembly: Assembly, y: Floats, counts: Floats, covariances: Given, effects: Effects) -> Mode:
        nu, design, records = self.df, assembly.design, assembly.records
        residuals = (term for term in assembly.random if term.role == "residual")
        variance = sum(covariances[term.name][0, 0] * term.touches[records] for term in residuals)
        s_squared = variance / design.weights[records] * (nu - 2) / nu
        tolerance = max(1e-7, 3e3 * float(np.finfo(precision(len(effects.individuals) ** 3)).eps))
        weights = np.zeros(len(y))
        for iteration in range(MOST_ITERATIONS):
            design.study.workspace.progress(SETTLED, "reweighting the records")
            r = y - predict_records(design, effects, records).predicted
            earlier = weights
            weights = (nu + 1) / (nu + r**2 / s_squared)
            if iteration and np.abs(weights - earlier).max() < tolerance:
                return Mode(effects, weights, converged=True)
            effects = LinearMixed.refit(assembly, y, counts * weights * nu / (nu - 2), covariances)
        return Mode(effects, weights, converged=False)
