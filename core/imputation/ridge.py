"""Ridge regression of the markers that an individual lacks on those that it has.

For the donors' centred dosages W, let G = W'W. An individual with centred dosages x at the markers o gets, at marker j,

    x̂j = Gjo (Goo + λI)⁻¹ x        Var(xj - x̂j) = (Gjj - Gjo (Goo + λI)⁻¹ Goj) / (donors - 1) · (1 + h)

which are the predictive mean and variance of Bayesian ridge regression. The leverage h = x'(Goo + λI)⁻¹x is large for
an individual that is unlike the donors.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigh

from kinfold.core.base.arrays import Bools, Floats
from kinfold.core.base.linear import inverse_cholesky, row_squares

RIDGES = np.geomspace(0.003, 30, 9)
"""The values of λ to choose from, as multiples of a marker's mean sum of squares."""


@dataclass(frozen=True)
class Estimate:
    """Centred `dosages` and their error `variances`, each (markers, individuals)."""

    dosages: Floats
    variances: Floats


@dataclass(frozen=True)
class Regression:
    """`gram` is G among the predictors, `cross` is G (targets, predictors), and `squares` is Gjj of the targets."""

    gram: Floats
    cross: Floats
    squares: Floats
    donors: int
    ridge: float

    def subset(self, predictors: Bools, targets: Bools) -> "Regression":
        gram = self.gram[predictors][:, predictors]
        cross = self.cross[targets][:, predictors]
        return Regression(gram, cross, self.squares[targets], self.donors, self.ridge)

    def estimate(self, x: Floats, is_donor: Bools) -> Estimate:
        """The predictors and then the targets, for individuals whose x (predictors, individuals) may hold a few NaN.

        With Ω = (G + λI)⁻¹, the predictors m that one lacks have the mean -Ωmm⁻¹ Ωmo x and the scale Ωmm⁻¹. Taking them
        as that is the same as regressing on its other predictors alone, and costs far less.
        """
        missing = np.isnan(x)
        count = len(x)
        x = np.where(missing, 0, x)
        residual = np.zeros((count + len(self.squares), x.shape[1]))
        residual[count:] = (self.squares - np.sum(self._slopes * self.cross, axis=1))[:, None]
        pull = self._precision @ x
        for i in np.flatnonzero(missing.any(axis=0)):
            m = np.flatnonzero(missing[:, i])
            root = inverse_cholesky(self._precision[m[:, None], m])
            x[m, i] = -(root @ pull[m, i]) @ root
            residual[m, i] = row_squares(root.T) - self.ridge
            residual[count:, i] += row_squares(self._slopes[:, m] @ root.T)
        leverage = np.sum(x * pull, axis=0)
        # A donor's own missing calls went into G as the mean. Dividing by 1 - h takes it out again.
        without_itself = np.where(is_donor, 1 / np.maximum(1 - leverage, 0.05), 1)
        inflation = np.where(is_donor, without_itself, 1 + leverage)
        dosages = np.vstack([x, self._slopes @ x]) * without_itself
        return Estimate(dosages, np.maximum(residual, 0) / max(self.donors - 1, 1) * inflation)

    @cached_property
    def _precision(self) -> Floats:
        root = inverse_cholesky(self.gram + self.ridge * np.eye(len(self.gram)))
        return root.T @ root

    @cached_property
    def _slopes(self) -> Floats:
        return self.cross @ self._precision


def leave_one_out_errors(predictors: Floats, targets: Floats, ridges: Floats) -> Floats:
    """For each λ, the squared error when each donor is imputed from the others. Both are (markers, donors), centred."""
    d, V = eigh(predictors @ predictors.T)
    scores = predictors.T @ V
    projected = scores.T @ targets.T
    errors = []
    for ridge in ridges:
        weighted = scores / (d + ridge)
        leverage = np.sum(weighted * scores, axis=1) + 1 / len(scores)
        residuals = (targets.T - weighted @ projected) / np.maximum(1 - leverage, 1e-9)[:, None]
        errors.append(np.sum(residuals**2))
    return np.array(errors)
