"""The training records of one trait, checked and ready for the engine."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, Ints, distinct
from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.design.basis import Basis, basis_of
from kinfold.core.design.design import Design
from kinfold.core.mixed.terms import incidence_matrix

FEWEST_IN_AN_ENVIRONMENT = 10


@dataclass(frozen=True)
class Training:
    """`records` are in the order of their individuals, as is `y` (N,)."""

    design: Design
    trait: str
    records: Ints
    y: Floats
    basis: Basis
    individual_effect: bool

    @property
    def Q(self) -> Floats:
        """X in its orthonormal basis: (N, rank)."""
        return self.basis.fixed.Q

    @property
    def categories(self) -> Floats | None:
        """The trait's values in all the study's records, ascending, if it is a score."""
        return self.design.categories.get(self.trait)

    @cached_property
    def sd(self) -> float:
        """Of what least squares leaves."""
        return float(np.linalg.norm(self.basis.fixed.residual(self.y)) / np.sqrt(len(self.y) - self.basis.rank))

    @property
    def individual(self) -> Ints:
        """Of each record, or -1 for an unlinked one."""
        return self.design.individual[self.records]

    @cached_property
    def individuals(self) -> Ints:
        """The m individuals with records."""
        return distinct(self.individual)

    @cached_property
    def Z(self) -> csr_array:
        """From those individuals to the records."""
        place = np.where(self.individual >= 0, np.searchsorted(self.individuals, self.individual), -1)
        return incidence_matrix(place, len(self.individuals))

    @property
    def one_record_each(self) -> bool:
        """Whether Z = I."""
        return len(self.records) == len(self.individuals)

    @property
    def two_variances(self) -> bool:
        """Whether they are the genetic and the residual, and the model has no other."""
        terms = [term for term in self.design.random if term.role != "individual" or self.individual_effect]
        return [term.aspects for term in terms] == [("genetic",), ("residual",)]

    @property
    def plain(self) -> bool:
        """Whether V = σg² K + σe² I."""
        return self.two_variances and self.one_record_each and bool((self.design.weights[self.records] == 1).all())

    def under(self, design: Design) -> "Training":
        """The same records, with the fixed terms of another design."""
        design = design.for_trait(self.trait)
        return _checked(replace(self, design=design, basis=basis_of(design.X(self.records), design.columns)))

    @property
    def notices(self) -> list[Notice]:
        dropped = [self.design.columns[j] for j in np.flatnonzero(self.basis.redundant)]
        groups = [column.name for column in dropped if column.genetic and column.term == "group"]
        names = [column.name for column in dropped if not (column.spatial or column.name in groups)]
        return [*self._of_redundant_terms(names), *self._of_confounded_groups(groups), *self._of_constant_classes()]

    def _of_constant_classes(self) -> Iterator[Notice]:
        """As when nothing lodged at one site."""
        if (column := self.design.terms.residual_by) is None:
            return
        coded = self.design.coded[column,]
        levels = pl.DataFrame({"code": coded.codes[self.records], "y": self.y}).group_by("code")
        constant = levels.agg(pl.n_unique("y"), pl.len()).filter(pl.col("y") == 1, pl.col("len") > 1)["code"].sort()
        if len(constant):
            yield Notice(
                "constant_trait",
                f"Trait {quoted([self.trait])} is constant in {quoted(coded.classes.labels[k] for k in constant)}. "
                "Under `residual_by` that passes for an exact measurement of no differences, and can take the genetic "
                "variance to zero. Leave those records out with `where`.",
            )

    def _of_confounded_groups(self, groups: list[str]) -> Iterator[Notice]:
        """Where every founder has a group, the shares sum to 1, and one group repeats the others without harm."""
        terms = self.design.genotype_terms
        shares = terms.split(self.design.genotype_values(self.records).T)[0]
        if len(groups) > np.allclose(shares.sum(axis=0), 1):
            yield Notice(
                "confounded_groups",
                f"For {quoted([self.trait])}, some parent groups cannot be told from the fixed effects, as when "
                f"imports have a contemporary group to themselves. {quoted(groups)} had to be taken as zero, so how "
                "their descendants rank against other animals is an assumption, which reliabilities do not show.",
            )

    def _of_redundant_terms(self, names: list[str]) -> list[Notice]:
        if not names:
            return []
        message = (
            f"For {quoted([self.trait])}, {len(names)} fixed effects repeat earlier ones in these records and were "
            f"dropped, which changes no fitted value: {quoted(names, 20)}."
        )
        return [Notice("redundant_terms", message)]


def training_of(design: Design, trait: str, y: Floats, keeps_individual_effect: bool = False) -> Training:
    """`y` (records of the study,) is NaN outside the training set."""
    design = design.for_trait(trait)
    records = np.flatnonzero(design.usable & ~np.isnan(y))
    records = records[np.argsort(design.individual[records], kind="stable")]
    individual = design.individual[records]
    linked = individual[individual >= 0]
    if len(linked) < 2:
        raise _too_few_linked(design, trait, y, len(linked))
    individual_effect = design.terms.individual_effect
    if individual_effect is None:
        individual_effect = keeps_individual_effect or bool((np.diff(linked) == 0).any())
        if individual_effect and design.relationship is None:
            raise repeated_records_in_least_squares()
    basis = basis_of(design.X(records), design.columns)
    return _checked(Training(design, trait, records, y[records], basis, individual_effect))


def repeated_records_in_least_squares() -> InputError:
    return InputError(
        "repeated_records",
        "Some individuals have several records. Least squares would treat them as independent and overstate its "
        "certainty. Use `gblup`, or set `individual_effect` to false to accept that.",
    )


def _checked(training: Training) -> Training:
    y = training.y
    trait = quoted([training.trait])
    if np.ptp(y) <= 1e-14 * np.abs(y).max():
        raise InputError(
            "constant_trait",
            f"Trait {trait} is constant: it is {y[0]:g} in all {len(y):,} records that can be used, so there is "
            "nothing to explain. Choose another trait, or check `where` and the ids.",
        )
    effects = training.basis.rank + (1 if training.design.terms.scanned else 0)
    if len(y) <= effects:
        raise _too_few(training.trait, len(y), effects)
    _check_environments(training)
    if np.linalg.norm(training.basis.fixed.residual(y - y.mean())) < 1e-10 * np.linalg.norm(y - y.mean()):
        raise InputError(
            "perfect_fit",
            f"The fixed terms reproduce trait {trait} exactly, so no error can be estimated. "
            "Remove the term that is computed from the trait.",
        )
    return training


def _check_environments(training: Training) -> None:
    """The loadings of an environment with a few plots are noise, which would enter everyone's genetic value."""
    environments = training.design.environments
    terms = training.design.terms
    if environments is None or terms.gxe_covariance == "uniform":
        return
    tested = incidence_matrix(environments.codes[training.records], len(environments.classes.levels)).T @ training.Z
    counts = np.diff(csr_array(tested).indptr)
    least = max(min(FEWEST_IN_AN_ENVIRONMENT, counts.max() // 2), 3) if terms.has_correlated_environments else 3
    if len(small := np.flatnonzero((counts > 0) & (counts < least))):
        raise InputError(
            "inseparable_variances",
            f"For {quoted([training.trait])}, {quoted(environments.classes.labels[k] for k in small)} has records of "
            f"fewer than {least} individuals, which is too few for genetic variances of its own. Leave it out with "
            "`where`, merge it with another, or use the `uniform` `gxe_covariance`.",
        )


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
