"""GBLUP with Student-t residuals (Strandén and Gianola 1999), which gives little weight to wild records.

The effects are the joint posterior mode with e ~ t(0, s², ν), s² = σe² (ν - 2) / ν, at the variances of the Gaussian
fit. Starting from that fit, GBLUP is repeated with residual variances s² / w, where w = (ν + 1) / (ν + r² / s²).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kinfold.core.arrays import Floats
from kinfold.core.errors import Notice, quoted
from kinfold.core.linear import precision
from kinfold.core.models.effects import Effects, predict_records
from kinfold.core.models.linear import SETTLED, LinearModel
from kinfold.core.models.model import Fit, Model, TraitFit
from kinfold.core.models.training import Training

MOST_ITERATIONS = 1000


@dataclass(frozen=True)
class StudentT(Model):
    gaussian: LinearModel
    df: float = 4.0

    def fit_traits(self, y: Floats, rng: np.random.Generator) -> Iterator[TraitFit]:
        """The errors stay those of the Gaussian fit. The last weighted fit's would take its weights as known."""
        for fit in self.gaussian.fit_traits(y, rng):
            training, theta = fit.training, np.array([*fit.variances.by_name.values()])
            effects, weights, converged = self._mode(training, training.y, np.ones(len(training.y)), theta, fit.effects)
            if not converged:
                message = f"The weights of {quoted([training.trait])} did not settle, so nobody is ranked. Raise `df`."
                variances = replace(fit.variances, converged=False)
                fit = replace(fit, variances=variances, notices=(*fit.notices, Notice("not_converged", message)))
            yield replace(fit, effects=effects, robust_weights=weights)

    def holding(self, fit: Fit) -> Self:
        return replace(self, gaussian=self.gaussian.holding(fit))

    def refit(self, training: Training, y: Floats, counts: Floats, theta: Floats) -> Effects:
        return self._mode(training, y, counts, theta, self.gaussian.refit(training, y, counts, theta))[0]

    def _mode(
        self, training: Training, y: Floats, counts: Floats, theta: Floats, effects: Effects
    ) -> tuple[Effects, Floats, bool]:
        nu, design = self.df, training.design
        scale = theta[-1] * (nu - 2) / nu
        theta, weights = np.append(theta[:-1], scale), np.zeros(len(y))
        tolerance = max(1e-7, 3e3 * float(np.finfo(precision(len(training.structure.individuals) ** 3)).eps))
        for iteration in range(MOST_ITERATIONS):
            design.study.workspace.progress(SETTLED, "reweighting the records")
            r = y - predict_records(design, effects, training.records).predicted
            earlier, weights = weights, (nu + 1) / (nu + design.weights[training.records] * r**2 / scale)
            if iteration and np.abs(weights - earlier).max() < tolerance:
                return effects, weights, True
            effects = self.gaussian.refit(training, y, counts * weights, theta)
        return effects, weights, False
