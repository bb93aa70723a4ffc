"""The Gibbs sampler: the state of one chain, and a sweep over it.

Every variance has a prior S / χ²(5). A liability has no scale of its own, so its variances have theirs times a common
factor, which is drawn too, and the state is rescaled after each sweep to a residual variance of 1 (Imai and van Dyk
2005). The prior of a heritability is thus the same for a score as for a measurement.
"""

import numpy as np
from numpy.random import Generator

from kinfold.core.base.arrays import Floats
from kinfold.core.methods.bayes.columns import LEVEL_DEGREES, WEAK_VARIANCE, draw_columns
from kinfold.core.methods.bayes.liabilities import Liabilities
from kinfold.core.methods.bayes.marker_state import MarkerState
from kinfold.core.methods.bayes.priors import DEGREES, Prior
from kinfold.core.methods.bayes.regression import Regression


class Sampler:
    """`effects` are those of the regression's columns, and `errors` what all the effects leave of each record."""

    def __init__(self, regression: Regression, prior: Prior, inclusion: float | None, rng: Generator) -> None:
        columns = regression.columns
        self.regression = regression
        self.rng = rng
        self.markers = MarkerState(regression.markers, regression.scales, prior, inclusion, rng)
        self.effects = np.zeros(columns.Z.shape[1])
        self.errors = regression.y.copy()
        self.prior_squares = regression.prior_squares
        self.variances = self._first_variances()
        self.liabilities = None
        self._column_variances = np.full(len(self.effects), np.inf)
        self._degrees = DEGREES + np.concatenate([[0], np.bincount(columns.term), np.bincount(regression.group)])
        if regression.is_ordinal:
            self.liabilities = Liabilities.of(regression.y.astype(np.int64), regression.weights, regression.estimates)
            self.effects[columns.intercept] = self.liabilities.values[0]
            self.errors[:] = 0
            self._column_variances[columns.intercept + 1 :] = WEAK_VARIANCE * regression.mean_residual
        else:
            # Large classes take their part first, or the markers would.
            self._draw_columns(self._precisions())

    def sweep(self) -> None:
        if self.liabilities:
            self._draw_liabilities(self.liabilities)
        precisions = self._precisions()
        self._draw_markers(precisions)
        self._draw_columns(precisions)
        if self.variances[0] > 0:
            self.markers.draw_tails(self.variances[0])
            own = self.prior_squares[0] if self.regression.estimates else None
            self.variances[0] = self.markers.draw_shares(self.variances[0], own)
        if self.regression.given is None:
            self._draw_variances()

    def _first_variances(self) -> Floats:
        """Scattered about their priors' modes, so that chains which agree have forgotten where they began."""
        regression = self.regression
        if regression.given is not None:
            return regression.given.copy()
        variances = self.prior_squares / (DEGREES + 2) * self.rng.lognormal(0, 0.5, len(self.prior_squares))
        if regression.ratio is not None:
            variances[0] = regression.ratio * variances[1]
        return variances / variances[-1] if regression.is_ordinal else variances

    def _precisions(self) -> Floats:
        regression = self.regression
        return np.asarray(regression.weights / self.variances[regression.first_residual :][regression.group])

    def _draw_liabilities(self, liabilities: Liabilities) -> None:
        regression = self.regression
        self.effects[regression.columns.intercept] += liabilities.draw(self.rng, self.errors)
        self._draw_factor_variances()
        if self.regression.estimates:
            factor = self.rng.chisquare(DEGREES * len(self.variances)) / np.sum(
                regression.prior_squares / self.variances
            )
            self.prior_squares = factor * regression.prior_squares

    def _draw_factor_variances(self) -> None:
        """The prior of a score's factor narrows to its levels. Many small ones would otherwise inflate all effects."""
        columns = self.regression.columns
        for group in columns.groups:
            if group.start > columns.intercept:
                levels = self.effects[group]
                squares = LEVEL_DEGREES * self.regression.mean_residual + np.square(levels).sum()
                self._column_variances[group] = squares / self.rng.chisquare(LEVEL_DEGREES + len(levels))

    def _draw_markers(self, of_records: Floats) -> None:
        """On each individual's mean error. Its own effect is integrated out, since that would pin its genetic value."""
        regression, markers = self.regression, self.markers
        n = len(regression.individuals)
        totals = np.asarray(np.bincount(regression.owner, of_records)[:n], np.float64)
        precisions = totals
        if regression.columns.has_individual_effect:
            self._add_to_errors(self.effects[:n])
            self.effects[:n] = 0
            precisions = totals / (1 + totals * self.variances[1])
        errors = np.bincount(regression.owner, of_records * self.errors)[:n] / totals
        change = markers.draw_effects(self.variances[0], precisions, errors)
        if self.regression.estimates:
            factor = markers.draw_scale(self.variances[0], self.prior_squares[0], precisions, errors - change)
            change += (factor - 1) * markers.values
            markers.rescale(factor)
            self.variances[0] *= factor**2
        self._add_to_errors(-change)

    def _add_to_errors(self, of_individuals: Floats) -> None:
        self.errors += np.append(of_individuals, 0)[self.regression.owner]

    def _draw_columns(self, precisions: Floats) -> None:
        """Then each class trades its mean with the intercept, which the records do not notice."""
        columns, variances, effects = self.regression.columns, self._column_variances, self.effects
        Z = columns.Z
        variances[: columns.intercept] = self.variances[1 + columns.term]
        normals = self.rng.standard_normal(len(effects))
        draw_columns(Z.indptr, Z.indices, Z.data, precisions, variances, normals, effects, self.errors)
        for group in columns.groups:
            if (variance := variances[group.start]) < np.inf:
                shift = self.rng.normal(effects[group].mean(), np.sqrt(variance / (group.stop - group.start)))
                effects[group] -= shift
                effects[columns.intercept] += shift

    def _draw_variances(self) -> None:
        regression, columns = self.regression, self.regression.columns
        of_columns = np.bincount(columns.term, self.effects[: columns.intercept] ** 2)
        of_errors = np.bincount(regression.group, regression.weights * self.errors**2)
        squares = self.prior_squares + np.concatenate([[self.markers.sum_of_squares()], of_columns, of_errors])
        degrees = self._degrees.copy()
        degrees[0] += self.markers.included
        if regression.ratio is not None:
            self._draw_at_ratio(regression.ratio, squares[1], degrees[1])
        elif self.liabilities:
            # The priors of the fixed effects and the intercept are in residual standard deviations.
            fixed = self.effects[columns.intercept + 1 :]
            squares[-1] += np.sum(fixed**2 / self._column_variances[columns.intercept + 1 :])
            degrees[-1] += len(fixed) + 1
            self.variances = squares / self.rng.chisquare(degrees)
            self._to_unit_residual(self.liabilities)
        else:
            self.variances = squares / self.rng.chisquare(degrees)

    def _draw_at_ratio(self, ratio: float, squares: float, degrees: float) -> None:
        """The marker effects then tell of σe² too."""
        if ratio > 0:
            squares += self.markers.sum_of_squares() / ratio
            degrees += self.markers.included
        self.variances = np.array([ratio, 1]) * squares / self.rng.chisquare(degrees)

    def _to_unit_residual(self, liabilities: Liabilities) -> None:
        factor = self.variances[-1] ** -0.5
        for values in (self.effects, self.errors, liabilities.values, liabilities.thresholds):
            values *= factor
        self.markers.rescale(factor)
        self.variances = self.variances / self.variances[-1]
