"""A model's unknowns, laid out in regions. All the effects of one individual travel between them together."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, Ints, consecutive
from kinfold.core.base.workspace import Progress, Workspace
from kinfold.core.data.pedigree import UNKNOWN
from kinfold.core.kernels.pedigree import PedigreeRelationship
from kinfold.core.mixed.reliabilities.groups import uncertain_columns
from kinfold.core.mixed.reliabilities.regions import CopiedEffects, Propagation, regions_of
from kinfold.core.mixed.solvers.henderson import Unknowns
from kinfold.core.mixed.solvers.iterative import Operator

MOST_IN_A_ROW = 4
"""A term with more effects on an observation is a smooth surface. Every region would need a copy of all of it."""
FLAT = 1e-6
"""The prior precision of a fixed effect, as a share of what its records would give if all else were known."""


@dataclass(frozen=True)
class Carried:
    """Unknowns that are these `facets` of the individuals. `owners` has the individual of each level, or -1."""

    unknowns: Unknowns
    owners: Ints
    facets: slice

    def variances(self, of_individuals: Floats) -> Floats:
        own = of_individuals[:, self.facets, self.facets]
        return np.where(self.owners[:, None, None] >= 0, own[self.owners], np.eye(own.shape[1]))


@dataclass(frozen=True)
class Layout:
    equations: Operator

    @property
    def progress(self) -> Progress:
        return self.equations.solver.related_kernel.workspace.within(0.7, 0.8).progress

    @cached_property
    def related(self) -> list[Unknowns]:
        """Where no kernel relates anyone, the first term stands for the individuals."""
        unknowns = self.equations.solver.unknowns
        return [each for each in unknowns if not each.term.kernel.is_identity] or unknowns[:1]

    @property
    def inherited(self) -> int:
        """How many of an individual's facets. They come first."""
        return sum(each.term.facets for each in self.related)

    @cached_property
    def pedigree(self) -> PedigreeRelationship:
        kernel = self.related[0].term.kernel.carrier
        if isinstance(kernel, PedigreeRelationship):
            return kernel.invertible
        return PedigreeRelationship(kernel.ids, kernel.members, Workspace(), np.full((len(kernel.ids), 2), UNKNOWN))

    @cached_property
    def carried(self) -> list[Carried]:
        """The related terms, and any class with a level for each dam.

        Apart, such a level and the dam's maternal effect would each seem to be known through the other.
        """
        owned: list[tuple[Unknowns, Ints]] = [(each, np.arange(each.levels)) for each in self.related]
        others = [each for each in self.equations.solver.unknowns if all(each is not own for own in self.related)]
        owned += [(each, dams) for each in others if (dams := self._dams_of(each)) is not None]
        facets = consecutive(each.term.facets for each, _ in owned)
        return [Carried(each, owners, own) for (each, owners), own in zip(owned, facets, strict=True)]

    @cached_property
    def classes(self) -> list[Unknowns]:
        """The other unknowns, but for surfaces. They follow the individuals among the propagation's effects."""
        carried = {id(each.unknowns) for each in self.carried}
        return [each for each in self.equations.solver.unknowns if id(each) not in carried and not _is_surface(each)]

    def if_all_else_were_known(self, unknowns: Unknowns) -> Floats:
        """The variances (levels, f, f) of unknowns that stay out of the propagation, one at a time."""
        f = unknowns.term.facets
        information = self._information(self._W(unknowns, f * np.arange(unknowns.levels), unknowns.count))
        return np.asarray(np.eye(f) / (1 + information.reshape(-1, f, 1)))

    def propagation(self) -> Propagation:
        f = self.carried[-1].facets.stop
        width = f * len(self.pedigree.ids)
        W = csr_array(sum(self._W(each.unknowns, f * each.owners + each.facets.start, width) for each in self.carried))
        inherited = (np.arange(f) < self.inherited).astype(float)
        individuals, structure = CopiedEffects.of_individuals(self.pedigree, inherited, W, self._region)
        effects = [individuals, *map(self._class_effects, self.classes), self._fixed_effects()]
        return Propagation(effects, structure, self.equations.R_inverse)

    def _class_effects(self, unknowns: Unknowns) -> CopiedEffects:
        f = unknowns.term.facets
        W = self._W(unknowns, f * np.arange(unknowns.levels), unknowns.count)
        return CopiedEffects.independent(np.tile(np.eye(f), (unknowns.levels, 1, 1)), W, self._region)

    def _fixed_effects(self) -> CopiedEffects:
        """They start as well known as they could be, so that no region's equations are singular."""
        model = self.equations.solver.model
        X = uncertain_columns(csr_array(model.fixed.X), model.trait, self._region)
        effects = CopiedEffects.independent(FLAT * self._information(X), X, self._region)
        return replace(effects, messages=self._information(effects.W)[effects.copies.shared])

    def _information(self, W: csr_array) -> Floats:
        """diag(W'R⁻¹W), as blocks of one facet."""
        return np.asarray(W.multiply(self.equations.R_inverse @ W).sum(axis=0))[:, None, None]

    def _W(self, unknowns: Unknowns, first: Ints, width: int) -> csr_array:
        """With the facets of each level side by side, from its `first` column."""
        W = unknowns.W(self.equations.roots[unknowns.index])
        facet, level = np.divmod(W.indices, unknowns.levels)
        return csr_array((W.data, (first[level] + facet).astype(np.int32), W.indptr), shape=(W.shape[0], width))

    @cached_property
    def _animals(self) -> tuple[Ints, Ints]:
        """Of each observation: whose it is, and who else has a genetic effect on it, as a dam has. -1 for nobody."""
        incidence = self.related[0].incidence
        Z = incidence.Z.sorted_indices()
        animal = np.append(incidence.levels[Z.indices % max(len(incidence.levels), 1)], -1)
        counts = np.diff(Z.indptr)
        return np.where(counts > 0, animal[Z.indptr[:-1]], -1), np.where(counts > 1, animal[Z.indptr[1:] - 1], -1)

    @cached_property
    def _region(self) -> Ints:
        """Of each observation. Those that share a residual must share a region."""
        owner, block = self._animals[0], self.equations.solver.residual.partition.block
        of_block = np.zeros(block.max() + 1, np.int64)
        of_block[block] = np.where(owner >= 0, regions_of(self.pedigree)[owner], len(self.pedigree.ids) + block)
        return of_block[block]

    def _dams_of(self, unknowns: Unknowns) -> Ints | None:
        """The dam of each level, if levels and dams go one to one and some have offspring by several sires."""
        entries = unknowns.incidence.entries
        level, dam = unknowns.incidence.levels[entries.place], self._animals[1][entries.row]
        dams = np.full(unknowns.levels, -1)
        dams[level] = dam
        if not len(dam) or (dam < 0).any() or (dams[level] != dam).any() or np.bincount(dams[dams >= 0]).max() > 1:
            return None
        region = np.zeros(unknowns.levels, np.int64)
        region[level] = self._region[entries.row]
        return dams if (region[level] != self._region[entries.row]).any() else None


def _is_surface(unknowns: Unknowns) -> bool:
    return bool(np.diff(unknowns.incidence.Z.indptr).max() > MOST_IN_A_ROW)
