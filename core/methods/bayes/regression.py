"""One trait's training records as the sampler sees them: in standard units, and in an order that no file decides.

So a seed gives the same draws whatever the order of the rows and markers, the ids, the alleles counted and the units.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.data.markers import Markers
from kinfold.core.design.links import markers_of
from kinfold.core.design.random import RandomTerm
from kinfold.core.design.training import Training
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.fitting.variances import VarianceRule, in_order
from kinfold.core.kernels.genomic import marker_scales
from kinfold.core.methods.bayes.columns import Columns, columns_of, irrational
from kinfold.core.methods.bayes.packed import Packed, canonical_order, packed
from kinfold.core.methods.bayes.priors import DEGREES

PRIOR_MODES = {"genetic": 0.5, "residual": 0.5, "individual": 0.1, "class": 0.1, "spatial": 0.02}
"""As shares of the trait's variance. A field has five smooth parts."""
GRID = 2.0**-20
"""The response is rounded to this, in standard deviations, so that its last bits change no draw."""
FINGERPRINT_MARKERS = 200
FURTHEST_GIVEN = 1e12


@dataclass(frozen=True)
class Regression:
    """Arrays over the records are in the `order` of the training records that the sampler takes.

    `y` is what least squares leaves of the trait, in `unit`s, or for a score the rank of its category among those with
    records. `owner` is a record's place among the `individuals`, and one past the last for an unlinked record.
    `scales` is each marker's prior variance, for a step of its code and a unit of σg².

    Variances are in the order of `terms`: the genetic one, those of the `columns`, and the residual ones, of which each
    record has that of its `group`. They are `given`, or have the given `ratio` σg² / σe², or are estimated.
    """

    training: Training
    terms: Sequence[RandomTerm]
    order: Ints
    y: Floats
    unit: float
    weights: Floats
    group: Ints
    individuals: Ints
    owner: Ints
    columns: Columns
    markers: Packed
    scales: Floats
    spread: float
    given: Floats | None = None
    ratio: float | None = None

    @property
    def is_ordinal(self) -> bool:
        return self.training.categories is not None

    @property
    def estimates(self) -> bool:
        return self.given is None and self.ratio is None

    @property
    def first_residual(self) -> int:
        return 1 + len(self.columns.terms)

    @cached_property
    def mean_residual(self) -> float:
        """The residual variance of a score's average record, to which the priors of its fixed effects are relative."""
        return float(np.mean(1 / self.weights))

    @cached_property
    def prior_squares(self) -> Floats:
        """The S of each variance's prior, S / χ²(5), whose mode is S / 7."""
        of_residuals = np.bincount(self.group, 1 / self.weights) / np.bincount(self.group)
        per_unit = np.concatenate([[self.spread], self.columns.mean_squares(), of_residuals])
        modes = np.array([PRIOR_MODES[term.role] for term in self.terms])
        return np.asarray((DEGREES + 2) * modes * self._variance_within_classes() / per_unit)

    def _variance_within_classes(self) -> float:
        """Random sites may differ by far more than all else, and must not swell the priors, as fixed ones do not."""
        if self.is_ordinal:
            return 1.0
        left = self.y
        degrees = len(left) - self.training.basis.rank
        for term, place in zip(self.columns.terms, self.columns.of_terms, strict=True):
            Z = self.columns.Z[:, place]
            if term.role == "class" and degrees - Z.shape[1] >= max(10, len(left) / 4):
                left = left - Z @ (Z.T @ left / Z.sum(axis=0))
                degrees -= Z.shape[1] - 1
        return float(np.clip(np.square(left).sum() / degrees, 1e-8, 1))


def regression_of(training: Training, rule: VarianceRule) -> Regression:
    design = training.design
    markers = markers_of(design.study)
    assembly = Assembly([training])
    others = [term for term in assembly.random if term.role not in ("genetic", "residual")]
    residuals = [term for term in assembly.random if term.role == "residual"]
    y, unit = _response(training)
    marker_order = canonical_order(markers)
    individuals, owner = _individuals_in_order(training, markers.subset(marker_order[:FINGERPRINT_MARKERS]), y)
    group = sum(k * term.touches[training.records] for k, term in enumerate(residuals))
    order = np.lexsort((_record_fingerprints(training, others) + group, y, owner))
    rows = design.population.genotype_rows[individuals]
    dosages = packed(markers, marker_order, rows, design.study.workspace.within(0, 0.05).progress)
    scales = np.square(marker_scales(markers, design.terms.marker_scaling)[marker_order] / dosages.steps)
    regression = Regression(
        training,
        assembly.random,
        order,
        y[order],
        unit,
        design.weights[training.records[order]],
        np.asarray(group)[order],
        individuals,
        owner[order],
        columns_of(training, others, order, individuals),
        dosages,
        scales,
        spread=float(np.sum(scales * dosages.variances())),
    )
    _check(regression, rule)
    return _with_variances(regression, assembly, rule)


def _response(training: Training) -> tuple[Floats, float]:
    if training.categories is not None:
        return np.unique(training.y, return_inverse=True)[1].astype(float), 1.0
    return np.rint(training.basis.fixed.residual(training.y) / training.sd / GRID) * GRID, training.sd


def _individuals_in_order(training: Training, markers: Markers, y: Floats) -> tuple[Ints, Ints]:
    """By their genotypes at some markers, and clones by their records. Also each record's place among them."""
    W = markers.centred(training.design.population.genotype_rows[training.individuals])
    order = np.lexsort((training.Z.T @ y, (irrational(len(W)) @ W**2).round(8)))
    place = np.append(np.argsort(order), len(order))
    linked = np.searchsorted(training.individuals, training.individual)
    return training.individuals[order], place[np.where(training.individual < 0, -1, linked)]


def _record_fingerprints(training: Training, terms: Sequence[RandomTerm]) -> Floats:
    """They tell apart an individual's records of the same value."""
    design = training.design
    parts = [design.background, *(term.Z for term in terms if term.role == "class")]
    return np.asarray(design.weights + sum(Z @ irrational(Z.shape[1]) for Z in parts))[training.records]


def _check(regression: Regression, rule: VarianceRule) -> None:
    trait = quoted([regression.training.trait])
    if regression.spread < 1e-10:
        raise InputError(
            "identical_individuals",
            f"The individuals with records of {trait} all have the same genotypes, so no marker's effect can be seen.",
        )
    if regression.is_ordinal and regression.training.design.terms.residual_by:
        raise InputError(
            "residual_by_of_a_score",
            f"The liability of {trait} has a residual variance of 1, so it cannot take `residual_by`. Leave that out, "
            "or mark the trait `continuous` in `trait_types`.",
        )
    if rule.heritability is not None and regression.columns.terms:
        raise InputError(
            "heritability_with_components",
            f"{trait} has repeated records, and a given heritability cannot settle the variance of the `individual` "
            "effect. Give `variances` instead, or set `individual_effect` to false.",
        )


def _with_variances(regression: Regression, assembly: Assembly, rule: VarianceRule) -> Regression:
    """A liability's are taken relative to its residual variance."""
    if assembly.traits in rule.given:
        given = np.array([sigma.item() for sigma in in_order(rule.given[assembly.traits], assembly, assembly.model)])
        given /= given[-1] if regression.is_ordinal else regression.unit**2
        if not 1 / FURTHEST_GIVEN < given[-1] < FURTHEST_GIVEN:
            raise InputError(
                "wrong_variances",
                f"The residual of `variances` is {given[-1]:.1e} times the variance of {quoted(assembly.traits)}. A "
                "Bayesian method needs them in the trait's own units.",
            )
        return replace(regression, given=given)
    if rule.heritability is None:
        return regression
    ratio = rule.heritability / (1 - rule.heritability) / regression.spread
    if regression.is_ordinal:
        return replace(regression, given=np.array([ratio, 1.0]))
    return replace(regression, ratio=ratio)
