"""Approximate prediction error variances, in time linear in the herd, for equations too large to factorise.

1. Belief propagation among the sires' families gives them by pedigree (regions.py, layout.py).
2. In a single step, the genotypes add to what is known of the genotyped, and through them of others (genotypes.py).
3. What the relationship of mates adds is put back (ancestry.py).

The work is done in the unknowns v of Henderson's equations, whose facets are independent and have the variance K.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from kinfold.core.base.arrays import Floats
from kinfold.core.base.forms import QuadraticForm
from kinfold.core.kernels.single_step import SingleStep
from kinfold.core.kernels.single_step_markers import ThroughMarkers
from kinfold.core.mixed.reliabilities.ancestry import Ancestry
from kinfold.core.mixed.reliabilities.genotypes import Genomic
from kinfold.core.mixed.reliabilities.layout import Layout
from kinfold.core.mixed.reliabilities.regions import Propagation
from kinfold.core.mixed.solvers.iterative import Iterative
from kinfold.core.mixed.terms import Covariances, MixedModel


@dataclass(frozen=True)
class NewAnimals:
    """The PEV of one more genotyped animal n, for facet j of the genetic term, is

        Σ[j, j] G[n, n] - shared[j] - explained[j](x)

    x is its row of G, or `in_marker_space` its row of F. The forms have one factor between them.
    """

    shared: Floats
    explained: list[QuadraticForm]
    in_marker_space: bool


@dataclass(frozen=True)
class ApproximateErrors:
    """`among_facets` has, by the index of each term but the residual, the errors' covariances (levels, f, f, draws).

    `common` (levels, f, f) is the part of the genetic term's that goes with the herd's mean, which no record tells.
    """

    among_facets: dict[int, Floats]
    common: Floats
    new_animals: NewAnimals | None

    def pev(self, index: int) -> Floats:
        """(levels, facets, draws), as a solution's `effects` are."""
        return np.asarray(np.einsum("ljjd->ljd", self.among_facets[index]))


def approximate_errors(model: MixedModel, covariances: Covariances) -> ApproximateErrors:
    """For a model that the iterative solver takes, and whose related terms have one kernel between them."""
    layout = Layout(Iterative(model).equations(covariances))
    kernel = layout.related[0].term.kernel
    ancestry = Ancestry.of(layout)
    propagation = layout.propagation()
    propagation.settle(layout.progress)
    if isinstance(kernel, SingleStep):
        individuals, new_animals = _in_single_step(layout, kernel, propagation, ancestry)
    else:
        individuals, new_animals = propagation.variances(0), None
        inherited = individuals[:, : layout.inherited, : layout.inherited]
        inherited += ancestry.missed(inherited) + ancestry.common
    variances = {each.unknowns.start: each.variances(individuals) for each in layout.carried}
    variances |= {each.start: propagation.variances(1 + k) for k, each in enumerate(layout.classes)}
    draws = defaultdict(list)
    for each in layout.equations.solver.unknowns:
        root = layout.equations.roots[each.index]
        own = variances[each.start] if each.start in variances else layout.if_all_else_were_known(each)
        own = _within_prior(own, each.term.kernel.diagonal(np.arange(each.levels)))
        draws[each.index].append(np.einsum("ab,lbc,cd->lad", root, own, root, optimize=True))
    loadings = _loadings(layout)
    among_facets = {index: np.stack(own, axis=3) for index, own in draws.items()}
    return ApproximateErrors(among_facets, loadings @ ancestry.common @ loadings.T, new_animals)


def _loadings(layout: Layout) -> Floats:
    """Of the genetic term's facets on the inherited unknowns."""
    root = layout.equations.roots[layout.related[0].index]
    return root @ np.eye(len(root), layout.inherited)


def _in_single_step(
    layout: Layout, kernel: SingleStep, propagation: Propagation, ancestry: Ancestry
) -> tuple[Floats, NewAnimals]:
    f, genotyped = layout.inherited, kernel.genotyped
    genomic = Genomic.of(kernel, propagation.variances(0)[genotyped, :f, :f], layout.progress)
    propagation.inform(genotyped, genomic.information)
    propagation.settle(layout.progress)
    individuals = propagation.variances(0)
    inherited = individuals[:, :f, :f]
    missed = ancestry.missed(inherited)
    # G has the relationships among the genotyped themselves, so they lack only what they all share.
    missed[genotyped] = missed[genotyped].mean(axis=0)
    missed += ancestry.common
    inherited[genotyped] = genomic.variances(inherited[genotyped])
    inherited += missed
    loadings = _loadings(layout)
    shared = np.diag(loadings @ (genomic.mean * np.eye(f) - missed[genotyped].mean(axis=0)) @ loadings.T)
    return individuals, NewAnimals(shared, genomic.explained_of(loadings), isinstance(kernel.G, ThroughMarkers))


def _within_prior(variances: Floats, prior: Floats) -> Floats:
    """No error may vary more than the effect itself, in any direction. `prior` (levels,) is the diagonal of K."""
    if variances.shape[1] == 1:
        return np.asarray(np.clip(variances, 0, prior[:, None, None]))
    doubtful = np.flatnonzero(np.abs(variances).sum(axis=2).max(axis=1) > prior)
    values, vectors = np.linalg.eigh(variances[doubtful])
    variances[doubtful] = (vectors * np.clip(values, 0, prior[doubtful, None])[:, None]) @ vectors.swapaxes(1, 2)
    return variances
