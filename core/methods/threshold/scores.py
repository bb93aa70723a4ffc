"""One trait's scores, and the Gaussian records that stand in for them."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import special
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.design.training import Training
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.fitting.liability import Interval
from kinfold.core.methods.threshold.separation import Separated
from kinfold.core.mixed.covariances import Known
from kinfold.core.mixed.terms import MixedModel, incidence_matrix

LEAST_WEIGHT = 1e-5
ONE_OUTCOME_SD = 2.5
"""Of the prior on the liability of the records that show a separated effect, together."""


@dataclass(frozen=True)
class State:
    """Each record's liability η, and the thresholds between the categories that have records. The first is 0."""

    liability: Floats
    thresholds: Floats


@dataclass(frozen=True)
class Working(Assembly):
    """The records as Gaussian ones, with the values `z` and the residual variances 1 / `w`."""

    z: Floats = field(kw_only=True)
    w: Floats = field(kw_only=True)

    @cached_property
    def weights(self) -> Floats:
        return self.w

    @cached_property
    def model(self) -> MixedModel:
        return MixedModel(self.z, self.trainings[0].basis.fixed, self.terms(self.w), self.trait)


@dataclass(frozen=True)
class Scored:
    """`category` numbers each record's score among those that are `present` of all the trait's `categories`."""

    training: Training
    categories: Floats
    present: Floats
    category: Ints

    @classmethod
    def of(cls, training: Training) -> "Scored":
        assert training.categories is not None
        return cls(training, training.categories, *np.unique(training.y, return_inverse=True))

    def start(self) -> State:
        """Where everyone has the same liability."""
        cuts = self.unit * special.ndtri(np.cumsum(np.bincount(self.category))[:-1] / len(self.category))
        return State(np.full(len(self.category), -cuts[0]), cuts - cuts[0])

    @cached_property
    def variance(self) -> Floats:
        """Of each record's residual. A weight divides it, as for any trait."""
        return 1 / self.training.design.weights[self.training.records]

    @cached_property
    def unit(self) -> float:
        """The residual standard deviation of the average record, to which priors and limits are relative."""
        return float(np.sqrt(self.variance.mean()))

    def interval(self, state: State, sd: Floats) -> Interval:
        ends = np.concatenate([[-np.inf], state.thresholds, [np.inf]])
        return Interval.of(*((ends[self.category + side] - state.liability) / sd for side in (0, 1)))

    @cached_property
    def ends(self) -> tuple[csr_array, csr_array]:
        """What takes the thresholds after the first to each record's lower end, and to its upper."""
        free = len(self.present) - 2
        lower, upper = (np.where(own < free, np.maximum(own, -1), -1) for own in (self.category - 2, self.category - 1))
        return incidence_matrix(lower, free), incidence_matrix(upper, free)

    def about_thresholds(self, interval: Interval, sd: Floats) -> tuple[Floats, Floats, Floats]:
        """For those after the first: the slope of the log likelihood, its information, and minus its second
        derivative by each and by each record's liability (records, thresholds).
        """
        lower, upper = self.ends
        aa, bb, ab = interval.curvature / sd**2
        by_lower = lower.multiply(aa[:, None]) + upper.multiply(ab[:, None])
        by_upper = upper.multiply(bb[:, None]) + lower.multiply(ab[:, None])
        slope = upper.T @ (interval.at_b / sd) - lower.T @ (interval.at_a / sd)
        return slope, (lower.T @ by_lower + upper.T @ by_upper).toarray(), -(by_lower + by_upper).toarray()

    def working(self, z: Floats, w: Floats) -> Working:
        """With the prior of any separated effect."""
        precision = self.prior_precision
        z = (w * z + precision * self.prior_mean) / (w + precision)
        return Working([self.training], lambda _: Known(), z=z, w=w + precision)

    @cached_property
    def prior_mean(self) -> float:
        return float(self.start().liability[0])

    @cached_property
    def separated(self) -> Separated:
        return Separated.of(self.training)

    @cached_property
    def prior_precision(self) -> Floats:
        """Of each record's liability. Without it, a separated effect would be infinite."""
        records = self.separated.records
        return np.asarray(records @ (1 / (records.sum(axis=0) * (ONE_OUTCOME_SD * self.unit) ** 2)))

    @property
    def flat_effects(self) -> int:
        """The fixed effects that have no prior."""
        return max(self.training.basis.rank - len(self.separated.names), 0)

    def among_all_categories(self, thresholds: Floats) -> Floats:
        """A category without records gets no width."""
        ends = np.concatenate([[-np.inf], thresholds, [np.inf]])
        return ends[np.searchsorted(self.present, self.categories[:-1], side="right")]


def moved(state: State, liability: Floats, thresholds: Floats) -> State:
    """By these steps, or by as much of them as leaves every category a tenth of its width."""
    step = np.append(0, thresholds)
    shrinkage = np.max(-np.diff(step) / np.diff(state.thresholds), initial=0)
    length = 0.9 / max(shrinkage, 0.9)
    return replace(state, liability=state.liability + length * liability, thresholds=state.thresholds + length * step)
