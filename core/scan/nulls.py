"""The null models of a scan, reduced to the plain arrays that testing markers needs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kinfold.core.arrays import Floats, Ints
from kinfold.core.errors import Notice
from kinfold.core.mixed.gls import Likelihood
from kinfold.core.mixed.reml import Estimate
from kinfold.core.models.linear import TRAITS_WORTH_A_SPECTRUM, LinearModel, decompose
from kinfold.core.models.terms import Product
from kinfold.core.models.training import Training
from kinfold.core.models.variances import VarianceRule, Variances, variance_notices, variances_of
from kinfold.core.scan.padding import common_structure, nearly_complete, padded_equations
from kinfold.core.scan.per_marker import RatioGrid, ratio_grid
from kinfold.core.scan.scanner import Scanner, scanner_of


@dataclass(frozen=True)
class Null:
    """One trait's model without the tested marker, at one heritability if there is a grid of them.

    `analysed` are the genotypes' columns with records. `terms` are the fixed effects kept, with estimates `beta` and
    Var(β̂) = σe² root root'. `fixed_markers` are all that the model fits, whether named or chosen by a rule.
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


@dataclass(frozen=True)
class Nulls:
    """How a scan settles its variances: once for each trait, at each of `heritabilities`, or `per_marker`."""

    model: LinearModel
    heritabilities: Sequence[float] = ()
    per_marker: bool = False

    def groups(self, trainings: Sequence[Training]) -> Iterator[list[Null]]:
        """Traits with the same records, or nearly so, come together, so that they share a rotation of the markers."""
        if len(padded := nearly_complete(trainings) if self._can_pad else []) >= TRAITS_WORTH_A_SPECTRUM:
            yield self._padded(padded)
            trainings = [each for each in trainings if each.trait not in {other.trait for other in padded}]
        groups = defaultdict(list)
        for training in trainings:
            groups[training.records.tobytes()].append(training)
        for group in groups.values():
            if self.per_marker or len(group) * len(self._models) >= TRAITS_WORTH_A_SPECTRUM:
                decompose(group[0].structure)
            yield [self._null(*model.settle(training), value) for training in group for value, model in self._models]

    @property
    def _can_pad(self) -> bool:
        """ML would count the filled records, and a given heritability would be read over the wrong individuals."""
        rule, terms = self.model.variances, self.model.design.terms
        others = self.per_marker or self.heritabilities or terms.marker_rule
        return not others and rule.likelihood == "reml" and rule.heritability is None

    def _padded(self, trainings: Sequence[Training]) -> list[Null]:
        decompose(common := common_structure(trainings))
        rule, progress = self.model.variances, self.model.design.study.workspace.within(0.5, 1).progress
        return [
            null_of(each, rule.settle(padded_equations(each, common), each.trait, progress), "reml")
            for each in trainings
        ]

    @property
    def _models(self) -> list[tuple[float | None, LinearModel]]:
        likelihood = self.model.variances.likelihood
        grid = [(h, replace(self.model, variances=VarianceRule(likelihood, h))) for h in self.heritabilities]
        return [*grid] or [(None, self.model)]

    def _null(self, training: Training, estimate: Estimate, grid_value: float | None) -> Null:
        null = null_of(training, estimate, self.model.variances.likelihood)
        ratios = ratio_grid(training, estimate.solution, null.analysed) if self.per_marker else None
        return replace(null, grid_value=grid_value, ratios=ratios)


def null_of(training: Training, estimate: Estimate, likelihood: Likelihood) -> Null:
    design, solution, kept = training.design, estimate.solution, training.basis.kept
    rows, rank = design.population.genotype_rows, training.basis.rank
    variances, transform = variances_of(estimate, training.structure, likelihood), training.basis.transform[kept]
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
        scanner=scanner_of(solution, rows[solution.equations.covariance.structure.individuals]),
        ratios=None,
        notices=(*training.notices, *variance_notices(variances, training.trait)),
    )
