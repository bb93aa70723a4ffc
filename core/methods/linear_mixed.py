"""GBLUP, pedigree BLUP and least squares: the Gaussian mixed model of one trait, with whatever terms it has."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import Notice, quoted
from kinfold.core.base.workspace import Progress
from kinfold.core.design.design import Design
from kinfold.core.design.training import Training
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.fitting.components import Components, Sampled
from kinfold.core.fitting.effects import effects_of
from kinfold.core.fitting.inference import inferences_of
from kinfold.core.fitting.reported import Variances, variance_notices
from kinfold.core.fitting.settling import (
    TRAITS_WORTH_A_SPECTRUM,
    decompose,
    fullest_training,
    settle,
    solver_for,
    trainings_of,
)
from kinfold.core.fitting.variances import VarianceRule
from kinfold.core.methods.method import Method, TraitFit
from kinfold.core.methods.reweighting import Reweighted, Reweighting
from kinfold.core.mixed.reml import Estimate
from kinfold.core.mixed.solution import Cost
from kinfold.core.mixed.uncertainty import plausible
from kinfold.core.scan.scanner import PASS_OPERATIONS
from kinfold.core.scan.selection import with_chosen_markers


def least_squares_cost(records: float, columns: int) -> Cost:
    """Of one fit with a dense X. There is no solver to choose, and finding the rank would cost as much as the fit."""
    return Cost(64 * records * columns, 0, 10.0 * records * columns**2)


def _sample_notices(estimate: Estimate, training: Training, variances: Variances) -> Iterator[Notice]:
    if isinstance(estimate, Sampled):
        how = ", related by the pedigree alone" * (training.design.terms.relationship == "single_step")
        yield Notice(
            "variances_from_latest_records",
            f"REML on the whole model is out of reach, so the variances of {quoted([training.trait])} come from the "
            f"latest {variances.records:,} of its {len(training.y):,} records{how}. The values rest on them all.",
        )


@dataclass(frozen=True)
class LinearMixed(Method):
    variances: VarianceRule = field(default_factory=VarianceRule)

    linear = True
    reweightings = 1

    def fit_traits(self, design: Design, y: Floats, rng: np.random.Generator) -> Iterator[TraitFit]:
        trainings = trainings_of(design, y, self.variances)
        sharing = Counter(training.records.tobytes() for training in trainings)
        for training in trainings:
            if sharing[training.records.tobytes()] >= TRAITS_WORTH_A_SPECTRUM:
                decompose(training)
            yield from self.trait_fits(*self.settle(training))

    def settle(self, training: Training) -> tuple[Assembly, Estimate]:
        """Choose the fixed markers if a rule says how, then find the variances."""
        assembly = Assembly([training])
        if training.design.terms.marker_rule:
            assembly = Assembly([with_chosen_markers(training, settle(assembly, self.variances).solution)])
        return assembly, settle(assembly, self.variances)

    def trait_fits(self, assembly: Assembly, estimate: Estimate) -> Iterator[TraitFit]:
        components = Components(assembly, estimate, self.variances.likelihood)
        around = cache(lambda: plausible(estimate, self.variances.likelihood))
        inferences = inferences_of(assembly, estimate.solution)
        for j, training in enumerate(assembly.trainings):
            variances = components.of_trait(j)
            yield TraitFit(
                training,
                effects=effects_of(assembly, estimate.solution, j),
                variances=variances,
                covariances={assembly.traits: components.matrices},
                inference=inferences[j],
                plausible=around,
                notices=(
                    *training.notices,
                    *variance_notices(variances, training.trait),
                    *_sample_notices(estimate, training, variances),
                ),
            )

    def cost(self, design: Design) -> Cost:
        records = int(design.usable.sum())
        traits = len(design.study.traits)
        if len(design.random) == 1 and not design.terms.marker_rule:
            cost = least_squares_cost(records, len(design.columns))
            return Cost(cost.memory, 0, cost.operations(traits))
        solutions = self.variances.solutions * traits
        cost = solver_for(Assembly([fullest_training(design, self.variances)]), solutions).cost
        if not (rule := design.terms.marker_rule):
            return Cost(cost.memory, 0, cost.operations(solutions))
        # The variances are settled before and after a scan, which adds its markers to X.
        markers = len(design.study.markers or ())
        per_dosage = PASS_OPERATIONS + min(records, markers) * bool(design.relationship)
        scan = float(traits * records * markers * per_dosage)
        return Cost(cost.memory + 64 * records * (rule.top or 100), 0, 2 * cost.operations(solutions) + scan)

    @staticmethod
    def refit(plain: Reweighting, y: Floats, counts: Floats, progress: Progress) -> Reweighted:
        return plain.gaussian(y, counts, progress)
