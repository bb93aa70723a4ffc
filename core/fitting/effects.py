"""Estimated effects, as they are read from a solution and kept."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from kinfold.core.base.arrays import Floats, Ints, consecutive
from kinfold.core.data.pedigree import UNKNOWN, generations
from kinfold.core.fitting.assembly import RELATED, Assembly
from kinfold.core.fitting.values import Value, Values
from kinfold.core.kernels.base import Relationship
from kinfold.core.kernels.pedigree import PedigreeRelationship
from kinfold.core.mixed.solution import Solution
from kinfold.core.mixed.terms import Role, Term

MOST_UNLISTED = 30_000
Kernels = Mapping[str, Relationship]
"""By their names, as in `Population.kernels`."""


@dataclass(frozen=True)
class Loads:
    """K[:, `levels`] times `values` (levels, columns) gives some effects.

    For a class they are the effects. So they are where the effects of a whole pedigree are `listed`.
    """

    role: Role
    levels: Ints
    values: Floats
    listed: bool = False

    def among(self, levels: Ints) -> "Loads":
        """With zeros for the other `levels`."""
        if len(levels) == len(self.levels):
            return self
        values = np.zeros((len(levels), self.values.shape[1]))
        values[np.searchsorted(levels, self.levels)] = self.values
        return replace(self, levels=levels, values=values)

    def at(self, codes: Ints) -> Floats:
        """The effects of some levels of a class. One without training records has 0."""
        place = np.searchsorted(self.levels, codes).clip(max=len(self.levels) - 1)
        return np.where((self.levels[place] == codes)[:, None], self.values[place], 0)


def through_kernels(kernels: Kernels, rows: Ints, wanted: Sequence[tuple[str, Loads]]) -> list[Floats]:
    """The effects of individuals `rows` for each of some named loads, with one product for each kernel."""
    if all(loads.listed for _, loads in wanted):
        return [loads.values[rows] for _, loads in wanted]
    by_kernel = defaultdict(list)
    for place, (name, loads) in enumerate(wanted):
        by_kernel[name if loads.role in ("genetic", "nonadditive") else "genetic"].append(place)
    effects: dict[int, Floats] = {}
    for name, places in by_kernel.items():
        values = [wanted[place][1].values for place in places]
        product = kernels[name].times(rows, wanted[places[0]][1].levels, np.hstack(values))
        for place, columns in zip(places, consecutive(own.shape[1] for own in values), strict=True):
            effects[place] = product[:, columns]
    return [effects[place] for place in range(len(wanted))]


@dataclass(frozen=True)
class Effects:
    """`fixed` has an effect for each column of X, 0 for a dropped one.

    `random` has those of each class by its name, and the genetic and non-additive ones by the name of their kernel.
    Under `gxe` it has each environment's deviation from the genetic value, and under `maternal` the maternal value.
    """

    fixed: Floats
    random: Mapping[str, Loads]

    def of(self, *roles: Role) -> dict[str, Loads]:
        return {name: loads for name, loads in self.random.items() if loads.role in roles}

    @property
    def individuals(self) -> Ints:
        """Those on whom the loads of the related terms lie."""
        return next((loads.levels for loads in self.of(*RELATED).values()), np.zeros(0, np.int64))

    def of_relatives(self, kernels: Kernels, rows: Ints) -> dict[Role, Floats]:
        """For individuals `rows`, the sum of the effects in each of the related roles that the model has."""
        related = list(self.of(*RELATED).items())
        sums: dict[Role, Floats] = {}
        for (_, loads), effects in zip(related, through_kernels(kernels, rows, related), strict=True):
            sums[loads.role] = sums.get(loads.role, 0) + effects
        return sums

    def among(self, relationship: Relationship, place: Ints) -> "Effects":
        return Effects(self.fixed, moved(self.random, relationship, place))


@dataclass(frozen=True)
class Draws:
    """D draws from a posterior, each a column of the `effects`. `variances` are (D,), by the name of each term."""

    effects: Effects
    variances: Mapping[str, Floats]


def moved(random: Mapping[str, Loads], relationship: Relationship, place: Ints) -> dict[str, Loads]:
    """For a larger pedigree or kinship, which has individual i at `place[i]`."""

    def of(loads: Loads) -> Loads:
        if loads.listed:
            values = inherited(loads.values, relationship, place, share=1 / 2)
            return replace(loads, levels=np.arange(len(values)), values=values)
        return replace(loads, levels=place[loads.levels]) if loads.role in RELATED else loads

    return {name: of(loads) for name, loads in random.items()}


def inherited(values: Floats, relationship: Relationship, place: Ints, share: float) -> Floats:
    """Individual i keeps its values at `place[i]`. Anyone else gets that `share` of each parent's."""
    # The last row is that of an unknown parent.
    everyone = np.zeros((len(relationship.ids) + 1, *values.shape[1:]))
    everyone[place[place >= 0]] = values[place >= 0]
    if isinstance(relationship, PedigreeRelationship):
        new = np.delete(np.arange(len(relationship.ids)), place[place >= 0])
        among_new = np.full(len(everyone), UNKNOWN)
        among_new[new] = np.arange(len(new))
        generation = generations(among_new[relationship.parents[new]])
        for number in np.unique(generation):
            own = new[generation == number]
            everyone[own] = share * everyone[relationship.parents[own]].sum(axis=1)
    return everyone[:-1]


TermLoads = Callable[[int], Loads]
"""Of the term at an index: `values` is (levels, facets, draws, ...)."""


def is_listed(term: Term) -> bool:
    """H cannot be extended to new animals as A can, and in a large pedigree K would magnify the loads' rounding."""
    kernel = term.kernel
    is_large_pedigree = isinstance(kernel, PedigreeRelationship) and len(kernel.ids) > MOST_UNLISTED
    return is_large_pedigree or kernel.carrier is not kernel


def term_loads(solution: Solution) -> TermLoads:
    @cache
    def of(index: int) -> Loads:
        term = solution.model.terms[index]
        if is_listed(term):
            return Loads(term.role, np.arange(len(term.kernel.ids)), solution.effects(index), listed=True)
        return Loads(term.role, term.levels, solution.loads(index))

    return of


def as_kept(term: Term, values: Floats) -> Loads:
    """Other loads on a term's levels, in the form in which its own are kept."""
    if not is_listed(term):
        return Loads(term.role, term.levels, values)
    everyone = np.arange(len(term.kernel.ids))
    return Loads(term.role, everyone, term.kernel.times(everyone, term.levels, values), listed=True)


def loads_of(value: Value, assembly: Assembly, of_terms: TermLoads, levels: Ints) -> dict[str, Floats]:
    """By the name of each kernel: (levels, ...)."""
    sums: dict[str, Floats] = {}
    for (index, draw), weights in value.weights.items():
        own = of_terms(index)
        values = np.tensordot(own.values[:, :, draw], weights, (1, 0))
        total = sums.setdefault(assembly.random[index].kernel_name, np.zeros((len(levels), *values.shape[1:])))
        total[np.searchsorted(levels, own.levels) if len(own.levels) < len(levels) else slice(None)] += values
    return sums


def effects_of(assembly: Assembly, solution: Solution, j: int, beta: Floats | None = None) -> Effects:
    """Of trait j, in its own units. `beta` stands in for the solution's, if that has other fixed effects."""
    beta = solution.beta if beta is None else beta
    values = Values(assembly, j)
    of_terms = term_loads(solution)
    random = _of_related_terms(values, of_terms)
    for index, term in enumerate(assembly.random):
        if term.role in ("class", "spatial") or (term.role == "individual" and values.individual.weights):
            random[term.name] = replace(of_terms(index), values=of_terms(index).values[:, j])
    fixed = assembly.trainings[j].basis.effects(beta[assembly.columns(j)])
    scale = float(assembly.scales[j])
    return Effects(scale * fixed, {name: replace(own, values=scale * own.values) for name, own in random.items()})


def _of_related_terms(values: Values, of_terms: TermLoads) -> dict[str, Loads]:
    assembly = values.assembly
    related = [of_terms(index).levels for index, term in enumerate(assembly.random) if term.role in RELATED]
    if not related:
        return {}
    levels = max(related, key=len)
    roles: dict[Role, Value] = {"genetic": values.genetic, "nonadditive": values.nonadditive}
    random = {
        name: Loads(role, levels, own[:, None])
        for role, value in roles.items()
        for name, own in loads_of(value, assembly, of_terms, levels).items()
    }
    if values.maternal.weights:
        maternal = loads_of(values.maternal, assembly, of_terms, levels)["genetic"]
        random["maternal"] = Loads("maternal", levels, maternal[:, None])
    if values.environments:
        deviations = (loads_of(own - values.genetic, assembly, of_terms, levels) for own in values.environments)
        columns = [own.get("genetic", np.zeros(len(levels))) for own in deviations]
        random["gxe"] = Loads("interaction", levels, np.column_stack(columns))
    return {name: replace(loads, listed=of_terms(0).listed) for name, loads in random.items()}
