"""The training records of one trait, checked and ready for the engine."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from kinfold.core.arrays import Floats, Ints
from kinfold.core.errors import InputError, Notice, quoted
from kinfold.core.mixed.gls import Equations, equations
from kinfold.core.mixed.routes import covariance
from kinfold.core.mixed.structure import Structure, incidence
from kinfold.core.models.basis import Basis, basis_of
from kinfold.core.models.design import Design


@dataclass(frozen=True)
class Training:
    """`records` are in the order of their individuals, as are `y` (N,) and `Q` (N, rank): X in its `basis`."""

    design: Design
    trait: str
    records: Ints
    y: Floats
    basis: Basis
    Q: Floats
    individual_effect: bool

    @cached_property
    def structure(self) -> Structure:
        return self.structure_of(self.records, self.design.weights[self.records])

    def structure_of(self, records: Ints, weights: Floats) -> Structure:
        """The same terms for some of the records, with other weights."""
        design = self.design
        individual = design.individual[records]
        classes = {"individual": incidence(individual, len(design.population.ids))} if self.individual_effect else {}
        classes |= {each.name: incidence(design.codes[each.name][records], len(each.levels)) for each in design.random}
        if design.environments is None or design.environment is None:
            return Structure(individual, weights, design.relationship, None, classes)
        environment = incidence(design.environment[records], len(design.environments.levels))
        return Structure(individual, weights, design.relationship, environment, classes)

    def equations(self) -> Equations:
        return equations(covariance(self.structure), self.Q, self.y)

    def under(self, design: Design) -> "Training":
        """The same records, with the fixed terms of another design."""
        basis, Q = basis_of(design.X(self.records), design.columns)
        return _checked(replace(self, design=design, basis=basis, Q=Q))

    @property
    def notices(self) -> list[Notice]:
        names = [column.name for column, gone in zip(self.design.columns, self.basis.redundant, strict=True) if gone]
        if not names:
            return []
        message = (
            f"For {quoted([self.trait])}, {len(names)} fixed effects repeat earlier ones in these records and were "
            f"dropped, which changes no fitted value: {quoted(names, 20)}."
        )
        return [Notice("redundant_terms", message)]


def training_of(design: Design, trait: str, y: Floats, individual_effect: bool | None = None) -> Training:
    """`y` (records of the study,) is NaN outside the training set. `individual_effect` overrides the design's."""
    records = np.flatnonzero(design.usable & ~np.isnan(y))
    records = records[np.argsort(design.individual[records], kind="stable")]
    linked = design.individual[records][design.individual[records] >= 0]
    if len(linked) < 2:
        raise _too_few_linked(design, trait, y, len(linked))
    if individual_effect is None:
        individual_effect = design.terms.individual_effect
    if individual_effect is None:
        individual_effect = bool((np.diff(linked) == 0).any())
        if individual_effect and design.relationship is None:
            raise repeated_records_in_least_squares()
    basis, Q = basis_of(design.X(records), design.columns)
    return _checked(Training(design, trait, records, y[records], basis, Q, individual_effect))


def repeated_records_in_least_squares() -> InputError:
    return InputError(
        "repeated_records",
        "Some individuals have several records. Least squares would treat them as independent and overstate its "
        "certainty. Use `gblup`, or set `individual_effect` to false to accept that.",
    )


def _checked(training: Training) -> Training:
    y, Q, trait = training.y, training.Q, quoted([training.trait])
    if np.ptp(y) <= 1e-14 * np.abs(y).max():
        raise InputError(
            "constant_trait",
            f"Trait {trait} is constant: it is {y[0]:g} in all {len(y):,} records that can be used, so there is "
            "nothing to explain. Choose another trait, or check `where` and the ids.",
        )
    effects = training.basis.rank + (1 if training.design.terms.scanned else 0)
    if len(y) <= effects:
        raise _too_few(training.trait, len(y), effects)
    centred = y - y.mean()
    if np.linalg.norm(centred - Q @ (Q.T @ centred)) < 1e-10 * np.linalg.norm(centred):
        raise InputError(
            "perfect_fit",
            f"The fixed terms reproduce trait {trait} exactly, so no error can be estimated. "
            "Remove the term that is computed from the trait.",
        )
    return training


def _too_few_linked(design: Design, trait: str, y: Floats, count: int) -> InputError:
    lost = design.study.records.numbering[~design.usable & ~np.isnan(y)].astype(str)
    rows = design.excluded.filter(pl.col("name").is_in(lost.tolist()), pl.col("trait").is_null(), kind="record")
    causes = [f"{size:,} left out: {reason}" for reason, size in Counter(rows["reason"]).items()]
    if checks := np.sum(design.usable & ~np.isnan(y)) - count:
        causes.append(f"{checks:,} of unlinked individuals")
    others = f" Of its other records, {'; '.join(causes)}." if causes else ""
    return InputError(
        "too_few_records",
        f"Trait {quoted([trait])} has {count} training records that can be used, and a model needs at least 2."
        f"{others} Check the ids, `where` and the model's columns, or choose another trait.",
    )


def _too_few(trait: str, records: int, effects: int) -> InputError:
    return InputError(
        "too_few_records",
        f"Trait {quoted([trait])} has {records} training records that can be used, and the model needs more than its "
        f"{effects} fixed effects. Add records, or use fewer terms.",
    )
