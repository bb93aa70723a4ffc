"""The null models of a scan, reduced to the plain arrays that testing markers needs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kinfold.core.arrays import Floats, Ints
from kinfold.core.errors import Notice
from kinfold.core.linear import slices
from kinfold.core.mixed.gls import Likelihood
from kinfold.core.mixed.reml import Estimate
from kinfold.core.models.linear import TRAITS_WORTH_A_SPECTRUM, LinearModel, decompose
from kinfold.core.models.selection import Choice, choose_markers
from kinfold.core.models.terms import Product
from kinfold.core.models.training import Training
from kinfold.core.models.variances import VarianceRule, Variances, variance_notices, variances_of
from kinfold.core.scan.padding import common_structure, nearly_complete, padded_equations
from kinfold.core.scan.per_marker import RatioGrid, ratio_grid
from kinfold.core.scan.residuals import Shape, TestChoice, shape_of
from kinfold.core.scan.scanner import Scanner, scanner_of

GROUP_BYTES = 2**28
"""What the null models of a group may hold beside the matrices that they share, unless one trait needs more."""


@dataclass(frozen=True)
class Null:
    """One trait's model without the tested marker, at one heritability if there is a grid of them.

    `analysed` are the genotypes' columns with records. `terms` are the fixed effects kept, with estimates `beta` and
    Var(β̂) = σe² root root'. `fixed_markers` are all that the model fits, whether named or chosen by a rule.
    `genetic_variance` is among the analysed individuals, and `choice` is the scan by which a rule chose.
    """

    trait: str
    grid_value: float | None
    records: int
    analysed: Ints
    variances: Variances
    terms: list[str]
    beta: Floats
    root: Floats
    fixed_markers: tuple[Product, ...]
    scanner: Scanner
    ratios: RatioGrid | None
    notices: tuple[Notice, ...]
    unresolved: bool
    shape: Shape
    genetic_variance: float
    choice: Choice | None

    @property
    def cofactors(self) -> int:
        """How many markers a rule chose. They are the last of the `terms`."""
        return self.choice.cofactors if self.choice else 0

    def genetic_share(self, variance: Floats) -> Floats:
        """A ratio of two estimates, so it is held between 0 and 1. NaN where there is no genetic variance."""
        return np.asarray(np.clip(variance / (self.genetic_variance or np.nan), 0, 1))


@dataclass(frozen=True)
class Nulls:
    """How a scan settles its variances: once for each trait, at each of `heritabilities`, or `per_marker`."""

    model: LinearModel
    heritabilities: Sequence[float] = ()
    per_marker: bool = False
    test: TestChoice = "auto"

    def groups(self, trainings: Sequence[Training]) -> Iterator[list[Null]]:
        """A major gene can take the residual variance to zero, which single precision cannot follow closely enough
        for the tests. Such traits are settled again, last, in double precision.
        """
        again: set[str] = set()
        for group in self._groups(trainings):
            again |= {null.trait for null in group if null.unresolved}
            if group := [null for null in group if not null.unresolved]:
                yield group
            del group
        if again and (relationship := self.model.design.relationship):
            double = relationship.in_double_precision()
            model = replace(self.model, design=self.model.design.with_relationship(double))
            yield from replace(self, model=model)._groups(
                [
                    replace(each, design=each.design.with_relationship(double))
                    for each in trainings
                    if each.trait in again
                ]
            )

    def _groups(self, trainings: Sequence[Training]) -> Iterator[list[Null]]:
        """Traits with the same records, or nearly so, come together, so that they share a rotation of the markers."""
        padded = nearly_complete(trainings) if self._can_pad else []
        if len(padded) >= TRAITS_WORTH_A_SPECTRUM:
            yield self._padded(padded)
            done = {each.trait for each in padded}
            trainings = [each for each in trainings if each.trait not in done]
        by_records = defaultdict(list)
        for training in trainings:
            by_records[training.records.tobytes()].append(training)
        for alike in by_records.values():
            if self.per_marker or len(alike) * len(self._models) >= TRAITS_WORTH_A_SPECTRUM:
                decompose(alike[0].structure)
            for part in slices(len(alike), self._traits_at_once(alike)):
                yield [self._null(model, each, value) for each in alike[part] for value, model in self._models]

    def _traits_at_once(self, alike: Sequence[Training]) -> int:
        """Null models that do not share the eigenvectors of K each hold a matrix of their own."""
        structure = alike[0].structure
        if structure.relationship is None or (structure.plain and not structure.relationship.in_marker_space):
            return len(alike)
        return GROUP_BYTES // (8 * len(structure.individuals) ** 2 * len(self._models))

    @property
    def _can_pad(self) -> bool:
        """ML would count the filled records, and a given heritability would be read over the wrong individuals."""
        rule, design = self.model.variances, self.model.design
        if design.relationship is None or design.relationship.in_marker_space:
            return False
        others = self.per_marker or self.heritabilities or design.terms.marker_rule
        return not others and rule.likelihood == "reml" and rule.heritability is None

    def _padded(self, trainings: Sequence[Training]) -> list[Null]:
        decompose(common := common_structure(trainings))
        nulls = []
        for training in trainings:
            equations = padded_equations(training, common)
            estimate = self.model.variances.settle(equations, training.trait, self.model.progress)
            nulls.append(null_of(training, estimate, "reml", self.test))
        return nulls

    @property
    def _models(self) -> list[tuple[float | None, LinearModel]]:
        if not self.heritabilities:
            return [(None, self.model)]
        likelihood = self.model.variances.likelihood
        return [(h, replace(self.model, variances=VarianceRule(likelihood, h))) for h in self.heritabilities]

    def _null(self, model: LinearModel, training: Training, grid_value: float | None) -> Null:
        likelihood = model.variances.likelihood
        estimate = model.variances.settle(training.equations(), training.trait, model.progress)
        null = null_of(training, estimate, likelihood, self.test)
        if rule := model.design.terms.marker_rule:
            training, choice = choose_markers(training, null.scanner, rule, null.shape, model.progress)
            if choice.cofactors:
                # Shares are of all the genetic variance, which the model with cofactors no longer holds.
                genetic_variance = null.genetic_variance
                converged = estimate.converged
                del null, estimate
                estimate = model.variances.settle(training.equations(), training.trait, model.progress)
                estimate = replace(estimate, converged=converged and estimate.converged)
                null = null_of(training, estimate, likelihood, self.test)
                null = replace(null, genetic_variance=genetic_variance, choice=choice)
        ratios = ratio_grid(training, estimate.solution, null.analysed) if self.per_marker else None
        return replace(null, grid_value=grid_value, ratios=ratios)


def null_of(training: Training, estimate: Estimate, likelihood: Likelihood, test: TestChoice) -> Null:
    design, solution, kept = training.design, estimate.solution, training.basis.kept
    rows, rank = design.population.genotype_rows, training.basis.rank
    variances, transform = variances_of(estimate, training.structure, likelihood), training.basis.transform[kept]
    scanner = scanner_of(solution, rows[solution.equations.covariance.structure.individuals])
    return Null(
        trait=training.trait,
        grid_value=None,
        records=len(training.records),
        analysed=rows[training.structure.individuals],
        variances=variances,
        terms=[design.columns[j].name for j in np.flatnonzero(kept)],
        beta=transform @ solution.beta[:rank],
        root=transform @ solution.root[:rank] / np.sqrt(solution.theta[-1]),
        fixed_markers=design.genotype_terms.products,
        scanner=scanner,
        ratios=None,
        notices=(*training.notices, *variance_notices(variances, training.trait)),
        unresolved=estimate.unresolved,
        shape=shape_of(scanner, training.y, test),
        genetic_variance=_genetic_variance(training, training.basis.transform @ solution.beta[:rank], variances),
        choice=None,
    )


def _genetic_variance(training: Training, beta: Floats, variances: Variances) -> float:
    """d σg², and the variance of what fixed markers and principal components add. NaN for least squares."""
    scores = training.design.scores[training.structure.individuals]
    fixed = scores @ beta[len(beta) - scores.shape[1] :]
    return float(variances.genetic_sd**2 + fixed.var())
