"""GBLUP, pedigree BLUP and least squares: one linear model, with or without a genetic term."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from kinfold.core.arrays import Floats
from kinfold.core.mixed.gls import Solution, equations
from kinfold.core.mixed.reml import Estimate
from kinfold.core.mixed.routes import covariance
from kinfold.core.mixed.structure import Structure
from kinfold.core.models.effects import Effects
from kinfold.core.models.inference import GaussianInference
from kinfold.core.models.model import Fit, Model, TraitFit
from kinfold.core.models.selection import with_chosen_markers
from kinfold.core.models.training import Training, training_of
from kinfold.core.models.variances import VarianceRule, variance_notices, variances_of
from kinfold.core.workspace import Progress

TRAITS_WORTH_A_SPECTRUM = 3
SETTLED = 0.7
"""The progress of a fit once its variances are known."""


@dataclass(frozen=True)
class LinearModel(Model):
    variances: VarianceRule = field(default_factory=VarianceRule)

    @property
    def progress(self) -> Progress:
        """The part of a fit that finds the variances. K comes before it, and any reweighting or bagging after."""
        return self.design.study.workspace.within(0.5, SETTLED).progress

    def fit_traits(self, y: Floats, rng: np.random.Generator) -> Iterator[TraitFit]:
        trainings = self.trainings(y)
        sharing = Counter(training.records.tobytes() for training in trainings)
        for training in trainings:
            if sharing[training.records.tobytes()] >= TRAITS_WORTH_A_SPECTRUM:
                decompose(training.structure)
            yield self.fit_trait(training)

    def holding(self, fit: Fit) -> Self:
        given = {each.training.trait: each.variances.by_name for each in fit.traits}
        return replace(self, variances=VarianceRule(self.variances.likelihood, given=given))

    def trainings(self, y: Floats) -> list[Training]:
        trainings = []
        for trait, values in zip(self.design.study.traits, y.T, strict=True):
            # Variances held from all the records stay in the model, though a training set may have no repeats.
            held = "individual" in self.variances.given.get(trait, ()) and self.design.terms.individual_effect is None
            trainings.append(training_of(self.design, trait, values, individual_effect=True if held else None))
        return trainings

    def settle(self, training: Training) -> tuple[Training, Estimate]:
        """Choose the fixed markers if a rule says how, then find the variances."""
        estimate = self.variances.settle(training.equations(), training.trait, self.progress)
        if rule := self.design.terms.marker_rule:
            training = with_chosen_markers(training, estimate.solution, rule, self.progress)
            del estimate
            estimate = self.variances.settle(training.equations(), training.trait, self.progress)
        return training, estimate

    def fit_trait(self, training: Training) -> TraitFit:
        training, estimate = self.settle(training)
        solution, variances = estimate.solution, variances_of(estimate, training.structure, self.variances.likelihood)
        effects = _effects(training, solution, training.basis.transform @ solution.beta)
        notices = (*training.notices, *variance_notices(variances, training.trait))
        return TraitFit(training, effects, variances, GaussianInference(training, solution), notices)

    def refit(self, training: Training, y: Floats, counts: Floats, theta: Floats) -> Effects:
        """The effects at given variances, for another response, and with each record counted `counts` times.

        What the counted records cannot tell about the fixed effects stays at its least-squares value from them all.
        """
        counted = counts > 0
        records, offset = training.records[counted], training.Q.T @ y
        values, vectors = np.linalg.eigh(training.Q[counted].T @ training.Q[counted])
        seen = vectors[:, values > 1e-9] / np.sqrt(values[values > 1e-9])
        structure = training.structure_of(records, self.design.weights[records] * counts[counted])
        residual = (y - training.Q @ offset)[counted]
        solution = equations(covariance(structure), training.Q[counted] @ seen, residual).solve(theta)
        return _effects(training, solution, training.basis.transform @ (offset + seen @ solution.beta))


def decompose(structure: Structure) -> None:
    """Have the eigenvectors of K at hand, so that the engine takes the route that uses them."""
    if structure.plain and structure.relationship and not structure.relationship.in_marker_space:
        structure.relationship.spectrum(structure.individuals)


def _effects(training: Training, solution: Solution, fixed: Floats) -> Effects:
    """û = σ² Z'Py for each random term, the genetic ones still to be multiplied by K."""
    structure, individuals = solution.equations.covariance.structure, training.structure.individuals
    variances = dict(zip(structure.components, solution.theta, strict=True))
    Py = solution.on_records(solution.Py)
    loads = variances.get("genetic", 0) * (structure.Z.T @ Py)[:, None]
    if structure.environment is not None:
        by_environment = structure.Z.T @ structure.environment.multiply(Py[:, None])
        loads = np.hstack([loads, variances["gxe"] * by_environment.toarray()])
    genetic = np.zeros((len(individuals), loads.shape[1]))
    genetic[np.searchsorted(individuals, structure.individuals)] = loads
    classes = {name: variances[name] * (Z.T @ Py) for name, Z in structure.classes.items()}
    return Effects(fixed, individuals, genetic, classes)
