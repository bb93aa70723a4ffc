"""Multi-trait GBLUP: each trait has its own fixed effects, and informs the others through Σg and Σe."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from kinfold.core.arrays import Bools, Floats, Ints
from kinfold.core.mixed.gls import Likelihood
from kinfold.core.models.effects import Effects
from kinfold.core.models.model import Errors, Fit, Model, TraitFit
from kinfold.core.models.training import Training, training_of
from kinfold.core.models.variances import variance_notices
from kinfold.core.multitrait.cells import Cells, cells_of, check_independent
from kinfold.core.multitrait.gls import Solution, equations
from kinfold.core.multitrait.reml import Estimate, estimate_covariances, given_covariances, inseparable
from kinfold.core.multitrait.report import Report
from kinfold.core.multitrait.routes import covariance


@dataclass(frozen=True)
class Covariances:
    """Σg and Σe (2, t, t) in the traits' units. `unknown` entries hold whatever keeps them positive semi-definite."""

    sigma: Floats
    unknown: Bools


@dataclass(frozen=True)
class JointTraitFit(TraitFit):
    covariances: Covariances = field(kw_only=True)


@dataclass(frozen=True)
class MultiTraitModel(Model):
    likelihood: Likelihood = "reml"
    residual_covariance: Literal["unstructured", "diagonal"] = "unstructured"
    given: Covariances | None = None

    def fit_traits(self, y: Floats, rng: np.random.Generator) -> Iterator[TraitFit]:
        named = zip(self.design.study.traits, y.T, strict=True)
        trainings = [training_of(self.design, trait, values, individual_effect=False) for trait, values in named]
        cells = cells_of(trainings)
        spreads = [float(training.structure.spreads[0]) for training in trainings]
        if alike := [trait for trait, spread in zip(cells.traits, spreads, strict=True) if spread < 1e-10]:
            raise inseparable(alike)
        spread = float(np.mean(spreads))
        units = np.multiply.outer([1 / spread, 1], np.outer(cells.scale, cells.scale))
        estimate = self._settle(cells, spread, units)
        report = Report(cells, estimate, units, self._log_likelihood(cells, estimate.solution))
        covariances = Covariances(estimate.solution.sigma * units, estimate.unknown)
        for j, training in enumerate(trainings):
            trait = _Trait(training, cells, estimate.solution, j, spread)
            variances = report.variances(j, spreads[j])
            notices = (*training.notices, *variance_notices(variances, training.trait), *report.notices)
            yield JointTraitFit(training, trait.effects(), variances, trait, notices, covariances=covariances)

    def holding(self, fit: Fit) -> Self:
        assert isinstance(fit.traits[0], JointTraitFit)
        return replace(self, given=fit.traits[0].covariances)

    def _settle(self, cells: Cells, spread: float, units: Floats) -> Estimate:
        assert self.design.relationship
        if self.given is None:
            check_independent(cells)
        V = covariance(self.design.relationship, cells.individuals, cells.observed, spread)
        system = equations(V, cells)
        if self.given:
            return given_covariances(system, self.given.sigma / units, self.given.unknown)
        progress = self.design.study.workspace.within(0.5, 1).progress
        diagonal = self.residual_covariance == "diagonal"
        return estimate_covariances(system, self.likelihood, diagonal, progress)

    def _log_likelihood(self, cells: Cells, solution: Solution) -> float:
        """Of all the traits together, in their own units."""
        degrees = cells.observed.sum(axis=0) - (self.likelihood == "reml") * np.bincount(solution.equations.trait)
        return float(solution.log_likelihood(self.likelihood) - degrees @ np.log(cells.scale))


@dataclass(frozen=True)
class _Trait:
    """Trait j of a joint solution, in its own units, and for K as it was before it was divided by `spread`.

    Individual i's genetic value has the covariance c = Σg[:, j] ⊗ K[:, i] with the cells, so ĝ = c'Py. Its error takes
    in that of the fixed effects of every trait.
    """

    training: Training
    cells: Cells
    solution: Solution
    j: int
    spread: float

    @property
    def scale(self) -> float:
        return float(self.cells.scale[self.j])

    def effects(self) -> Effects:
        least_squares = self.training.basis.transform @ (self.training.Q.T @ self.training.y)
        fixed = least_squares + self._on_columns(self.solution.beta)
        return Effects(fixed, self.cells.individuals, self._on_individuals(self.solution.Py))

    def errors(self) -> Errors:
        solution = self.solution
        explained = solution.inverse.on_individuals(solution.sigma[0, self.j]).times((self.scale / self.spread) ** 2)
        return Errors(self._on_columns(solution.root), self._on_individuals(solution.A), explained, {})

    def leverage(self) -> Floats:
        return np.extract(self.cells.observed[:, self.j], self.solution.leverage[:, self.j])

    def environment_pev(self, rows: Ints) -> Floats:
        """There are no environments."""
        return np.zeros((len(rows), 0))

    def _on_columns(self, B: Floats) -> Floats:
        """From the orthonormal columns of all the traits to this one's columns of X."""
        return np.asarray(self.scale * (self.training.basis.transform @ B[self.solution.equations.trait == self.j]))

    def _on_individuals(self, B: Floats) -> Floats:
        return self.solution.on_individuals(B, self.j) * (self.scale / self.spread)
