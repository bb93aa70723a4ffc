"""The threshold model (Gianola and Foulley 1983): a score is an interval of a liability with residual variance 1.

Its likelihood is not Gaussian, so each record is stood in for by a working value and weight, which the engine fits.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import Notice, quoted
from kinfold.core.design.design import Design
from kinfold.core.design.training import Training
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.fitting.components import Components, Sampled
from kinfold.core.fitting.latest import for_all_terms, latest_sample
from kinfold.core.fitting.liability import Link
from kinfold.core.fitting.settling import solver_for, trainings_of
from kinfold.core.fitting.variances import check_related, in_order, ratios_of
from kinfold.core.methods.linear_mixed import LinearMixed
from kinfold.core.methods.method import Method, TraitFit
from kinfold.core.methods.threshold.groups import for_model, with_small_levels_random
from kinfold.core.methods.threshold.mode import Mode, joint_mode
from kinfold.core.methods.threshold.propagation import USUAL_ROUNDS, is_at_the_most, propagated
from kinfold.core.methods.threshold.scores import Scored
from kinfold.core.mixed.reml import Estimate
from kinfold.core.mixed.solution import Cost
from kinfold.core.mixed.solvers.iterative import Iterative
from kinfold.core.mixed.terms import Covariances

USUAL_STEPS = 6
"""To the mode."""


@dataclass(frozen=True)
class Threshold(Method):
    """Traits without categories are fitted as `LinearMixed` fits them."""

    has_threshold_form = True

    def simplest_for(self, design: Design) -> Method:
        return self if design.has_scores else LinearMixed(self.variances)

    def fit_traits(self, design: Design, y: Floats, rng: np.random.Generator) -> Iterator[TraitFit]:
        gaussian = LinearMixed(self.variances)
        for training in trainings_of(design, y, self.variances):
            if training.categories is None:
                yield from gaussian.trait_fits(*gaussian.settle(training))
            else:
                yield self._fit(Scored.of(training))

    def cost(self, design: Design) -> Cost:
        """Weights that differ from record to record rule out the quickest solvers."""
        gaussian = LinearMixed(self.variances).cost(design)
        solutions = USUAL_STEPS + USUAL_ROUNDS * self.variances.estimates
        return Cost(1.5 * gaussian.memory, 0, gaussian.each * solutions / self.variances.solutions)

    def _fit(self, scored: Scored) -> TraitFit:
        mode, estimate = self._settle(scored)
        (fit,) = LinearMixed(self.variances).trait_fits(mode.working, estimate)
        variances = replace(
            fit.variances,
            log_likelihood=np.nan,
            entry_mean_heritability=np.nan,
            converged=fit.variances.converged and mode.converged,
        )
        notices = [*fit.notices, *scored.separated.notices]
        if estimate.search and is_at_the_most(scored, estimate.search):
            variances = replace(variances, heritability_se=np.nan)
            message = (
                f"The scores of {quoted([fit.training.trait])} are likeliest without any residual, as when one gene "
                "decides them. The variances were held where the residual has 5% of the liability's."
            )
            notices.append(Notice("boundary_estimate", message))
        if not mode.converged:
            message = f"The liabilities of {quoted([fit.training.trait])} did not settle, so nobody is ranked."
            notices.append(Notice("not_converged", message))
        link = Link(scored.categories, scored.among_all_categories(mode.thresholds))
        return replace(
            fit, variances=variances, notices=tuple(notices), link=link, root_of_thresholds=mode.root_of_thresholds()
        )

    def _settle(self, scored: Scored) -> tuple[Mode, Estimate]:
        assembly = Assembly([scored.training])
        check_related(assembly, assembly.model)
        if not self.variances.estimates:
            mode = joint_mode(scored, self._given(assembly), scored.start())
            return mode, Estimate(mode.solution)
        if not isinstance(solver_for(assembly, self.variances.solutions), Iterative):
            state, search = propagated(Scored.of(with_small_levels_random(scored.training)))
            search = for_model(search, scored.working(scored.category.astype(float), 1 / scored.variance).model)
            mode = joint_mode(scored, search.parameters.covariances(search.theta), state)
            return mode, Estimate(mode.solution, search)
        return self._from_latest_records(scored, latest_sample(assembly, self.variances)[0].trainings[0])

    def _from_latest_records(self, scored: Scored, sample: Training) -> tuple[Mode, Estimate]:
        design = sample.design.with_scores({sample.trait: scored.categories})
        of_sample, estimate = self._settle(Scored.of(replace(sample, design=design)))
        components = Components(of_sample.working, estimate, "reml")
        assembly = Assembly([scored.training])
        covariances = in_order(for_all_terms(components, assembly), assembly, assembly.model)
        mode = joint_mode(scored, covariances, scored.start())
        return mode, Sampled(mode.solution, None, [components.of_trait(0)], [len(sample.y)])

    def _given(self, assembly: Assembly) -> Covariances:
        """The liability has no units, so only their ratios to the residual count."""
        rule = self.variances
        if rule.heritability is None:
            covariances = in_order(rule.given[assembly.traits], assembly, assembly.model)
        else:
            covariances = ratios_of(assembly.model, rule.heritability)
        return tuple(sigma / covariances[-1][0, 0] for sigma in covariances)
