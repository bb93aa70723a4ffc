"""Variances for a herd on which REML is out of reach: from as many of its latest records as a direct solver takes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import InputError
from kinfold.core.data.pedigree import Pedigree, generations
from kinfold.core.design.design import design_of
from kinfold.core.design.training import Training, training_of
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.fitting.components import Components, Sampled
from kinfold.core.fitting.variances import Given, VarianceRule, in_order
from kinfold.core.kernels.pedigree import with_ancestors
from kinfold.core.mixed.reml import Estimate
from kinfold.core.mixed.solution import Solver
from kinfold.core.mixed.solvers import direct_solver

MOST_RECORDS = 200_000
FEWEST_RECORDS = 2000


def from_latest_records(
    assembly: Assembly, solver: Solver, rule: VarianceRule, estimate: Callable[[Assembly, Solver], Estimate]
) -> Sampled:
    """Then `solver` takes all the records at those variances. In a single step, the sample has the pedigree alone."""
    sample, direct = latest_sample(assembly, rule)
    components = Components(sample, estimate(sample, direct), rule.likelihood)
    variances = [components.of_trait(j) for j in range(len(assembly.traits))]
    given = for_all_terms(components, assembly)
    counts = [len(training.y) for training in sample.trainings]
    del components, sample, direct
    return Sampled(solver.solve(in_order(given, assembly, solver.model)), None, variances, counts)


def latest_sample(assembly: Assembly, rule: VarianceRule) -> tuple[Assembly, Solver]:
    for sample in _samples(assembly):
        if direct := direct_solver(sample.model, rule.solutions):
            return sample, direct
    raise InputError(
        "variances_out_of_reach",
        "The model has too many effects for its variances to be estimated, even from a part of the records. Use fewer "
        "traits or random terms, or give `variances`.",
    )


def _samples(assembly: Assembly) -> Iterator[Assembly]:
    """Ever smaller."""
    latest_first = _latest_first(assembly)
    size = min(len(latest_first), MOST_RECORDS)
    while size >= FEWEST_RECORDS:
        try:
            yield _of_records(assembly, np.sort(latest_first[:size]))
        except InputError as error:
            raise InputError(
                "variances_out_of_reach",
                f"REML on all the records is out of reach, and the latest {size:,} cannot stand in for them. Give "
                f"`variances`, or fit the traits one at a time. Among those records: {error}",
            ) from error
        size = 2 * size // 3


def _latest_first(assembly: Assembly) -> Ints:
    """The records, by the mean generation of their contemporary group, which is the factor with the most levels."""
    design = assembly.trainings[0].design
    records = np.flatnonzero(np.bincount(assembly.records))
    pedigree = design.population.pedigree
    individual = design.individual[records]
    generation = generations(pedigree.parents)[individual] if pedigree else np.zeros(len(records))
    factor = max(design.record_terms.factors, key=lambda each: len(each.levels), default=None)
    group = 1 + (factor.codes(design.study.records)[records] if factor and len(factor.levels) > 20 else individual)
    mean = np.bincount(group, generation) / np.maximum(np.bincount(group), 1)
    return records[np.lexsort((group, mean[group]))[::-1]]


def _of_records(assembly: Assembly, records: Ints) -> Assembly:
    whole = assembly.design
    pedigree = whole.population.pedigree
    animals = np.append(whole.individual[records], whole.population.dam[records])
    study = replace(
        whole.study,
        records=whole.study.records.subset(records),
        y=whole.study.y[records],
        pedigree=_ancestry(pedigree, animals[animals >= 0]) if pedigree else None,
    )
    trainings: list[Training] = []
    for training in assembly.trainings:
        terms = training.design.terms
        if not trainings or terms != assembly.trainings[len(trainings) - 1].design.terms:
            design = design_of(study, replace(terms, relationship="pedigree") if pedigree else terms)
        y = np.full(len(whole.usable), np.nan)
        y[training.records] = training.y
        trainings.append(training_of(design, training.trait, y[records], training.individual_effect))
    return replace(assembly, trainings=trainings)


def _ancestry(pedigree: Pedigree, animals: Ints) -> Pedigree:
    kept, parents = with_ancestors(pedigree.parents, animals)
    ids = [pedigree.ids[i] for i in kept.tolist()]
    grouped = None if pedigree.grouped is None else pedigree.grouped[kept]
    return Pedigree(ids, parents, pedigree.groups, grouped)


def for_all_terms(components: Components, assembly: Assembly) -> Given:
    """A site or field that the sample lacks takes the mean of the others' matrices."""
    matrices = dict(components.matrices)
    if assembly.design.terms.has_correlated_environments:
        matrices["genetic"] = _in_all_environments(matrices["genetic"], components.assembly, assembly)

    def mean_of_its_kind(name: str) -> Floats:
        kind = name.partition("[")[0]
        return np.asarray(np.mean([own for other, own in matrices.items() if other.startswith(f"{kind}[")], axis=0))

    return {
        term.name: matrices[term.name] if term.name in matrices else mean_of_its_kind(term.name)
        for term in assembly.random
    }


def _in_all_environments(sigma: Floats, sample: Assembly, assembly: Assembly) -> Floats:
    """One that the sample lacks has the mean of the others' variances, and covaries as their mean value does."""
    traits = len(assembly.traits)
    known = sample.facets[0]
    names = np.array(sample.random[0].aspects)[known // traits]
    M = np.zeros((len(assembly.random[0].aspects) * traits, len(sigma)))
    for row, (name, j) in zip(M, product(assembly.random[0].aspects, range(traits)), strict=True):
        of_trait = known % traits == j
        own = of_trait & (names == name)
        sources = known[own if own.any() else of_trait]
        row[sources] = 1 / len(sources)
    whole = M @ sigma @ M.T
    np.fill_diagonal(whole, M @ np.diag(sigma))
    return whole
