"""The variances of a liability, by expectation propagation (Minka 2001).

Laplace's approximation puts them far too low where an individual has one binary record. Here a record's working value
and weight are instead those that give its liability the right mean and variance, given all the other records:

    without record i,   ηi ~ N(m, v),   m = zi - (Pz)i / Pii,   v = 1 / Pii - 1 / wi

Where these have settled, the slope of the marginal likelihood is REML's on the working records. REML's flat prior on p
fixed effects has a volume that grows as the liability's standard deviation to the power p, which would reward large
variances. So the prior is taken as flat in units of that deviation.
"""

from dataclasses import dataclass, replace

import numpy as np

from kinfold.core.base.arrays import Floats
from kinfold.core.fitting.settling import settling_progress, solver_for
from kinfold.core.methods.threshold.scores import LEAST_WEIGHT, Scored, State, Working, moved
from kinfold.core.mixed.parameters import Parameters
from kinfold.core.mixed.reml import Search, covariance_derivatives, derivatives, snapped
from kinfold.core.mixed.separability import check_separable
from kinfold.core.mixed.solution import Solution
from kinfold.core.mixed.step import best_step

USUAL_ROUNDS = 20
MOST_ROUNDS = 300
SETTLED = 0.005
"""A step in the variances that is left, in standard errors."""
MOST_VARIANCE = 19.0
"""Of the random terms together, beside a residual of 1. A few binary records may be likeliest with no residual."""


@dataclass(frozen=True)
class Sites:
    """The working values and weights, and the liabilities that the other records expect, with their `variance`.

    The last round asked for this `change` in what each record pulls, and that `share` of it was taken.
    """

    state: State
    variance: Floats
    z: Floats
    w: Floats
    share: float = 0.8
    change: Floats | None = None

    @classmethod
    def matching(cls, scored: Scored, state: State, variance: Floats) -> "Sites":
        """The z and w that change N(η, `variance`) in mean and variance as the record itself does."""
        total = scored.variance + variance
        interval = scored.interval(state, np.sqrt(total))
        information = np.maximum(interval.information, LEAST_WEIGHT)
        z = state.liability + interval.slope * np.sqrt(total) / information
        return cls(state, variance, z, information / (total - variance * information))

    def towards(self, other: "Sites") -> "Sites":
        """Records that resemble each other overshoot together. So where a change turns back, less of it is taken."""
        change = other.w * (other.z - other.state.liability) - self.w * (self.z - other.state.liability)
        share = self.share
        if self.change is not None and (earlier := float(self.change @ self.change)):
            share = float(np.clip(share / max(1 - float(change @ self.change) / earlier, 0.7), 0.1, 1))
        w = (1 - share) * self.w + share * other.w
        z = ((1 - share) * self.w * self.z + share * other.w * other.z) / w
        return replace(other, z=z, w=w, share=share, change=change)

    def stretched(self, scored: Scored, by: float) -> "Sites":
        """Scores tell of liabilities in units of their spread, so all of this grows with it."""
        state = State(by * self.state.liability, by * self.state.thresholds)
        return replace(Sites.matching(scored, state, by**2 * self.variance), share=self.share)


def propagated(scored: Scored) -> tuple[State, Search]:
    """Each round improves the sites. Once the step that they ask of the variances stands still, it is taken."""
    _check_separable(scored)
    sites = Sites.matching(scored, scored.start(), np.zeros(len(scored.category)))
    parameters = Parameters(scored.working(sites.z, sites.w).model)
    weights = _weights(scored, parameters)
    theta: Floats = parameters.start() / 2
    progress = settling_progress(scored.training.design)
    asked = np.full(len(theta), np.nan)
    taken: Floats = np.zeros(len(theta))
    reach = np.inf
    for done in range(MOST_ROUNDS):
        progress(1 - 0.9**done, "estimating variances")
        sites, score, information = _round(scored, sites, parameters, weights, theta)
        step = _step(parameters, weights, theta, score, information)
        size, doubt, last = (float(np.sqrt(np.abs(own @ information @ own))) for own in (step, step - asked, taken))
        if converged := bool(size < SETTLED and doubt < SETTLED / 2):
            break
        asked = step
        # After a step that overshot, the next goes at most half as far, and waits for sites that are sure enough.
        allowed = min(size, last / 2 if step @ information @ taken < 0 else reach)
        if doubt < allowed / 4:
            taken = step * allowed / size
            reach = 1.5 * allowed if allowed < size else reach
            sites = sites.stretched(scored, float(np.sqrt(1 + weights @ taken / (1 + weights @ theta))))
            theta = theta + taken
            asked = np.full(len(theta), np.nan)
    theta = snapped(parameters, theta)
    informed = np.diag(information) > 0
    search = Search(parameters, theta, score, information, informed, np.zeros(len(parameters.terms)), converged)
    return sites.state, search


def _check_separable(scored: Scored) -> None:
    """Scores show only ratios to the residual variance, so it too must be told from the others.

    That is a matter of the design, and is judged on noise, which unlike scores is never the same in repeated records.
    """
    noise = np.random.default_rng(0).standard_normal(len(scored.category))
    working = Working([scored.training], z=noise, w=1 / scored.variance)
    parameters = Parameters(working.model)
    theta = parameters.start()
    solution = solver_for(working, solutions=1).solve(parameters.covariances(theta))
    information = derivatives(solution, parameters, theta, "reml").information
    check_separable(parameters, information, np.diag(information) > 1e-8, solution.resolution)


def _round(
    scored: Scored, sites: Sites, parameters: Parameters, weights: Floats, theta: Floats
) -> tuple[Sites, Floats, Floats]:
    """Better sites, and from these the score and the information of the variances."""
    working = scored.working(sites.z, sites.w)
    solution = solver_for(working, solutions=1).solve(parameters.covariances(theta))
    slope = derivatives(solution, parameters, theta, "reml")
    score = slope.score - scored.flat_effects / 2 * weights / (1 + weights @ theta)
    others, variance = _without_each(scored, working, solution)
    state = _with_better_thresholds(scored, State(others, sites.state.thresholds), variance)
    sites = sites.towards(Sites.matching(scored, state, variance))
    return sites, score, _without_scale(slope.information, solution, parameters, theta)


def _without_scale(information: Floats, solution: Solution, parameters: Parameters, theta: Floats) -> Floats:
    """Scores cannot show the scale of V, as the working records would. This leaves what they tell of its shape."""
    along_scale = solution.working_Py @ covariance_derivatives(solution, parameters, parameters.jacobians(theta))
    return np.asarray(information - np.outer(along_scale, along_scale) / (2 * solution.yPy))


def _step(parameters: Parameters, weights: Floats, theta: Floats, score: Floats, information: Floats) -> Floats:
    """Newton's, but the variances at most triple at once, and stop at the most."""
    curvature = information + 1e-3 * np.eye(len(theta))
    step = best_step(score, curvature, parameters.constraint, parameters.bounded(theta))
    total, growth = float(weights @ theta), float(weights @ step)
    room = max(min(MOST_VARIANCE - total, 2 * total + 0.5), 0)
    return step if growth <= room else step * room / growth


def is_at_the_most(scored: Scored, search: Search) -> bool:
    return bool(_weights(scored, search.parameters) @ search.theta > 0.999 * MOST_VARIANCE)


def _weights(scored: Scored, parameters: Parameters) -> Floats:
    """What takes θ to the variance of the random terms together, over the residual one."""
    contributions = np.array([term.contribution for term in parameters.terms])[parameters.term]
    return np.asarray(parameters.is_variance * parameters.units * contributions / scored.unit**2)


def _without_each(scored: Scored, working: Working, solution: Solution) -> tuple[Floats, Floats]:
    """m and v. They keep any prior that the working record has beside its site."""
    diagonal = np.maximum(solution.P_within.diagonal(), 1e-6 * working.w)
    mean = working.z - solution.Py / diagonal
    variance = np.maximum(1 / diagonal - 1 / working.w, 0)
    shrinkage = 1 / (1 + scored.prior_precision * variance)
    return scored.prior_mean + shrinkage * (mean - scored.prior_mean), shrinkage * variance


def _with_better_thresholds(scored: Scored, state: State, variance: Floats) -> State:
    """One Newton step in how well the others predict each record.

    All the liabilities may shift too, as they soon would, or the thresholds would only creep.
    """
    sd = np.sqrt(scored.variance + variance)
    interval = scored.interval(state, sd)
    slope, information, crossed = scored.about_thresholds(interval, sd)
    if not len(slope):
        return state
    shared = crossed.sum(axis=0)
    information = np.block([[np.sum(interval.information / sd**2), shared], [shared[:, None], information]])
    slope = np.append(np.sum(interval.slope / sd), slope)
    step = np.linalg.solve(information, slope)
    return moved(state, np.full(len(sd), step[0]), step[1:])
