"""Multi-trait GBLUP: each trait has its own fixed effects, and informs the others through every term's covariances."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

import numpy as np

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.design.basis import basis_of
from kinfold.core.design.design import Design
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.fitting.components import Components
from kinfold.core.fitting.settling import settle, solver_for, trainings_of
from kinfold.core.methods.linear_mixed import LinearMixed
from kinfold.core.methods.method import Method, TraitFit
from kinfold.core.mixed.covariances import diagonal, unstructured
from kinfold.core.mixed.reml import LEAST_RESIDUAL
from kinfold.core.mixed.solution import Cost

FEW_RECORDS = 10
DEPENDENT_BELOW = 5e-5
"""The least eigenvalue of the traits' correlations. It is not zero, since a computed trait is usually rounded."""
COINCIDENCE = 20
"""Scores of fewer records than this may well agree by chance."""


@dataclass(frozen=True)
class MultiTrait(Method):
    residual_covariance: Literal["unstructured", "diagonal"] = "unstructured"

    joint = True

    def fit_traits(self, design: Design, y: Floats, rng: np.random.Generator) -> Iterator[TraitFit]:
        assembly = self._assembly(design, y)
        table = _Table.of(assembly)
        if self.variances.estimates:
            table.check_independent()
        # The likelihood can rise without limit as Σe becomes singular: under ML, because a centred K leaves the mean
        # no genetic variance, and where a few records can be fitted exactly. So stop sooner.
        unbounded = self.variances.likelihood == "ml" or table.thin.any()
        estimate = settle(assembly, self.variances, least_residual=1e-3 if unbounded else LEAST_RESIDUAL)
        notices = _notices(Components(assembly, estimate, self.variances.likelihood))
        if self.variances.estimates and self.residual_covariance == "unstructured" and table.thin.any():
            notices.append(_thin_notice(assembly.traits, table.thin))
        for fit in LinearMixed(self.variances).trait_fits(assembly, estimate):
            yield replace(fit, notices=(*fit.notices, *notices))

    def cost(self, design: Design) -> Cost:
        cost = solver_for(self._assembly(design, design.study.y), self.variances.solutions).cost
        return Cost(cost.memory, 0, cost.operations(self.variances.solutions + len(design.study.traits)))

    def _assembly(self, design: Design, y: Floats) -> Assembly:
        covariance = diagonal if self.residual_covariance == "diagonal" else unstructured
        return Assembly(trainings_of(design, y, self.variances), covariance)


@dataclass(frozen=True)
class _Table:
    """The traits side by side: y (records, traits), where the observations that share their residuals make a row."""

    assembly: Assembly
    y: Floats
    records: Ints

    @classmethod
    def of(cls, assembly: Assembly) -> "_Table":
        units, row = np.unique(assembly.residual_units, return_inverse=True)
        y = np.full((len(units), len(assembly.traits)), np.nan)
        y[row, assembly.trait] = assembly.model.y
        records = np.zeros(y.shape, np.int64)
        records[row, assembly.trait] = assembly.records
        return cls(assembly, y, records)

    @property
    def observed(self) -> Bools:
        return ~np.isnan(self.y)

    @property
    def thin(self) -> Bools:
        """The pairs of traits (t, t) that are seen together, but on few records."""
        shared = self.observed.T.astype(np.float64) @ self.observed
        return np.asarray((shared > 0) & (shared < FEW_RECORDS))

    def check_independent(self) -> None:
        """Refuse traits that are a linear function of each other, for which the likelihood has no maximum."""
        cleared = np.zeros((0, self.y.shape[1]), bool)
        for traits in self._trait_sets():
            if (cleared >= traits).all(axis=1).any() or (correlations := self._correlations(traits)) is None:
                continue
            values, vectors = np.linalg.eigh(correlations)
            if values[0] < DEPENDENT_BELOW:
                involved = np.square(vectors[:, values < DEPENDENT_BELOW]).sum(axis=1) > 1e-4
                raise InputError(
                    "dependent_traits",
                    f"Traits {quoted(np.array(self.assembly.traits)[traits][involved], 12)} repeat each other: after "
                    "the fixed terms, one is a copy, a multiple or a weighted sum of the others, to within rounding. "
                    "Leave it out of `traits`. For a sum of traits, use `index`.",
                )
            cleared = np.vstack([cleared, traits])

    def _trait_sets(self) -> Iterator[Bools]:
        """The sets of traits that some record has, the largest first, and then every pair."""
        observed = self.observed
        patterns = observed[np.unique(observed @ 2 ** np.arange(observed.shape[1]), return_index=True)[1]]
        yield from sorted(patterns, key=np.sum, reverse=True)
        yield from (first | second for first, second in combinations(np.eye(observed.shape[1], dtype=bool), 2))

    def _correlations(self, traits: Bools) -> Floats | None:
        """After the fixed terms, among the records that have all these traits. None if they cannot tell."""
        rows = self.observed[:, traits].all(axis=1)
        enough = min(COINCIDENCE, len(self.y))
        if rows.sum() < enough or traits.sum() < 2:
            return None
        design = self.assembly.trainings[int(np.argmax(traits))].design
        fixed = basis_of(design.X(self.records[rows, np.argmax(traits)]), design.columns).fixed
        y = fixed.residual(self.y[np.ix_(rows, traits)])
        lengths = np.linalg.norm(y, axis=0)
        if len(y) - fixed.rank - traits.sum() < enough / 4 or lengths.min() < 1e-8 * self.assembly.trainings[0].sd:
            return None
        return np.asarray(y.T @ y / np.outer(lengths, lengths))


def _notices(components: Components) -> list[Notice]:
    if (search := components.estimate.search) is None:
        return []
    traits = components.assembly.traits
    notices = []
    for c, term in enumerate(components.terms):
        if term.role == "spatial" or term.facets != len(traits):
            continue
        if search.lost_rank[c]:
            rank = len(traits) - int(search.nullities[c])
            notices.append(_singular_notice(term.name, term.role == "residual", rank, len(traits)))
        if term.lumped:
            notices.append(_lumped_notice([traits[j] for j in term.lumped]))
        unknown = components.unknown(c) & np.outer(term.observed, term.observed)
        if unknown.any():
            reason = (
                "The individuals with one are not related to those with the other, so their values for the other "
                "trait rest on an assumption."
                if term.role == "genetic"
                else "Nothing that the term tells apart has usable records of both. No ranking depends on it."
            )
            message = f"The {term.name} covariance cannot be estimated, and is null, for {_listed(traits, unknown)}."
            notices.append(Notice("unknown_covariance", f"{message} {reason}"))
    return notices


def _singular_notice(name: str, is_residual: bool, rank: int, traits: int) -> Notice:
    consequence = (
        "The model then reproduces that combination of each individual's records. Reliabilities and intervals allow "
        "for larger residuals. If the traits come from different plots, set `residual_covariance` to `diagonal`. "
        "It happens more often under `ml` than under `reml`."
        if is_residual
        else "That is usual when traits are closely correlated or one has little of that variance, and the "
        "predictions stand."
    )
    return Notice(
        "singular_covariance",
        f"The {name} covariance matrix is singular, of rank {rank} for {traits} traits: the best fit lies on the "
        f"boundary, where some combination of the traits has no {name} variance. {consequence} The standard errors of "
        "its entries and correlations are only a rough guide.",
    )


def _lumped_notice(traits: list[str]) -> Notice:
    return Notice(
        "unrepeated_traits",
        f"Nobody has two records of {quoted(traits)}, so only the sum of its `individual` and residual variances is "
        "known. How the table divides that sum changes no genetic value.",
    )


def _thin_notice(traits: tuple[str, ...], thin: Bools) -> Notice:
    return Notice(
        "few_shared_individuals",
        f"The residual covariance rests on fewer than {FEW_RECORDS} individuals with both traits, and so says little, "
        f"for {_listed(traits, thin)}. If the traits come from different plots, set `residual_covariance` to "
        "`diagonal`.",
    )


def _listed(traits: tuple[str, ...], chosen: Bools) -> str:
    """The first few pairs of traits that are `chosen` (t, t), for a message."""
    pairs = [" and ".join(quoted([traits[j]]) for j in pair) for pair in np.argwhere(np.triu(chosen, 1))]
    return "; ".join(pairs[:6] + ["..."] * (len(pairs) > 6))
