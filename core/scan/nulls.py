"""How a scan fits its null models, and which of them can share their matrices."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kinfold.core.base.linear import slices
from kinfold.core.design.design import Design
from kinfold.core.design.training import Training
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.fitting.settling import TRAITS_WORTH_A_SPECTRUM, decompose, settle, settling_progress
from kinfold.core.fitting.variances import VarianceRule
from kinfold.core.mixed.solvers.kronecker import kronecker_solvers
from kinfold.core.scan.content import content_of
from kinfold.core.scan.multi_locus import with_leads
from kinfold.core.scan.null import Null
from kinfold.core.scan.padding import everyone_in, nearly_complete, padded_model
from kinfold.core.scan.per_marker import ratio_grid
from kinfold.core.scan.reduction import null_of
from kinfold.core.scan.residuals import TestChoice
from kinfold.core.scan.selection import Choice, choose_markers

GROUP_BYTES = 2**28
"""What the null models of a group may hold beside the matrices that they share, unless one trait needs more."""


@dataclass(frozen=True)
class Nulls:
    """How a scan settles its variances: once for each trait, at each of `heritabilities`, or `per_marker`.

    With `multi_locus`, the markers that lead at that level of significance become cofactors.
    """

    design: Design
    variances: VarianceRule
    heritabilities: Sequence[float] = ()
    per_marker: bool = False
    test: TestChoice = "auto"
    multi_locus: float | None = None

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
        if again and (relationship := self.design.relationship):
            double = relationship.in_double_precision()
            precise = replace(self, design=self.design.with_relationship(double))
            unresolved = (each for each in trainings if each.trait in again)
            yield from precise._groups(
                [replace(each, design=each.design.with_relationship(double)) for each in unresolved]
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
            if self.per_marker or len(alike) * len(self._rules) >= TRAITS_WORTH_A_SPECTRUM:
                decompose(alike[0])
            for part in slices(len(alike), self._traits_at_once(alike)):
                yield [self._null(rule, each, value) for each in alike[part] for value, rule in self._rules]

    def _traits_at_once(self, alike: Sequence[Training]) -> int:
        """Null models that do not share the eigenvectors of K each hold a matrix of their own."""
        training = alike[0]
        if self.design.relationship is None or shares_a_spectrum(training):
            return len(alike)
        return GROUP_BYTES // (8 * len(content_of(training).individuals) ** 2 * len(self._rules))

    @property
    def _can_pad(self) -> bool:
        """ML would count the filled records, and a given heritability would be read over the wrong individuals."""
        rule, design = self.variances, self.design
        if design.relationship is None or design.relationship.in_marker_space or design.relationship.is_identity:
            return False
        if design.terms.relationship == "single_step":
            return False
        others = self.per_marker or self.heritabilities or design.terms.marker_rule or self.multi_locus
        return not others and rule.likelihood == "reml" and rule.heritability is None

    def _padded(self, trainings: Sequence[Training]) -> list[Null]:
        everyone = everyone_in(trainings)
        nulls = []
        for training in trainings:
            assembly = Assembly([training])
            (solver,) = kronecker_solvers(padded_model(assembly, everyone))
            estimate = self.variances.settle(assembly, solver, settling_progress(self.design))
            nulls.append(null_of(assembly, estimate, "reml", self.test, padded_to=everyone))
        return nulls

    @property
    def _rules(self) -> list[tuple[float | None, VarianceRule]]:
        if not self.heritabilities:
            return [(None, self.variances)]
        return [(h, VarianceRule(self.variances.likelihood, h)) for h in self.heritabilities]

    def _null(self, rule: VarianceRule, training: Training, grid_value: float | None) -> Null:
        def fit(own: Training) -> Null:
            assembly = Assembly([own])
            estimate = settle(assembly, rule)
            null = null_of(assembly, estimate, rule.likelihood, self.test)
            ratios = ratio_grid(own, estimate.solution, null.analysed) if self.per_marker else None
            return replace(null, grid_value=grid_value, ratios=ratios)

        null = fit(training)
        # Shares are of all the genetic variance, which a model with cofactors no longer holds.
        genetic_variance = null.genetic_variance
        converged = null.variances.converged

        def refit(wider: Training, choice: Choice) -> Null:
            again = fit(wider)
            variances = replace(again.variances, converged=converged and again.variances.converged)
            return replace(again, variances=variances, genetic_variance=genetic_variance, choice=choice)

        if self.multi_locus:
            return with_leads(training, null, self.multi_locus, refit)
        if marker_rule := self.design.terms.marker_rule:
            wider, choice = choose_markers(training, null.scanner, marker_rule, null.shape)
            if choice.cofactors:
                del null
                return refit(wider, choice)
        return null


def shares_a_spectrum(training: Training) -> bool:
    """Whether the eigenvectors of K serve all the null models on these records."""
    kernel = training.design.relationship
    return training.plain and kernel is not None and not (kernel.in_marker_space or training.design.terms.uses_pedigree)
