"""Relationships among hybrids, from those among their parents. For the hybrids a × b and c × d:

    two pools:  gca₁ = K₁[a, c],   gca₂ = K₂[b, d],   sca = K₁[a, c] K₂[b, d]
    one pool:   gca = K[a, c] + K[a, d] + K[b, c] + K[b, d],   sca = K[a, c] K[b, d] + K[a, d] K[b, c]

A parent of -1 is related to nobody. So the genetic value of the "hybrid" a × -1 is the combining ability of a.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.base.workspace import Workspace, content_key
from kinfold.core.data.markers import Markers
from kinfold.core.kernels.base import Relationship
from kinfold.core.kernels.genomic import GenomicRelationship, Scaling

Side = int
"""0 for the first parent, and 1 for the second."""


def pool_relationship(markers: Markers, lines: Ints, scaling: Scaling, workspace: Workspace) -> GenomicRelationship:
    if not len(own := _centred_on(markers, lines)):
        raise InputError(
            "one_parent",
            f"On one side of the crosses, the only parent is {quoted(markers.genotypes.ids[i] for i in lines)}, so no "
            "combining ability can be estimated there. For testcrosses with one tester, leave `parents` out, and "
            "upload the phenotypes with the column of lines as `id_column`.",
        )
    return GenomicRelationship(markers.genotypes.ids, lines, workspace, own, scaling)


def _centred_on(markers: Markers, lines: Ints) -> Markers:
    """The markers that vary among some lines, with their allele frequencies."""
    sample = markers.among(lines)
    genotypes = markers.genotypes
    moments = {name: genotypes.markers[name].to_numpy().copy() for name in ("mean", "variance")}
    moments["mean"][markers.used] = sample.frequency * genotypes.ploidy
    moments["variance"][markers.used] = sample.variance
    fingerprint = content_key(genotypes.fingerprint, lines)
    own = replace(genotypes, markers=genotypes.markers.with_columns(**moments), fingerprint=fingerprint)
    return replace(markers, genotypes=own, used=markers.used[sample.varies])


@dataclass(frozen=True)
class Pool:
    """Lines that serve as parents on these `sides`. `lines` are their positions in `kernel`, ascending."""

    name: str
    sides: tuple[Side, ...]
    kernel: Relationship
    lines: Ints

    @property
    def term(self) -> str:
        return "gca" if len(self.sides) > 1 else f"gca[{self.name}]"

    @cached_property
    def K(self) -> Floats:
        """Among the lines, and then a row and a column of zeros."""
        return np.pad(self.kernel.block(self.lines, self.lines).astype(np.float64), (0, 1))

    def place(self, parents: Ints) -> Ints:
        return np.where(parents < 0, -1, np.searchsorted(self.lines, parents))


@dataclass(frozen=True)
class Hybrids:
    """`parents` (hybrids, 2) are positions in the pools' kernels, which all have the same ids."""

    ids: list[str]
    parents: Ints
    pools: Sequence[Pool]

    def kernels(self, members: Ints) -> dict[str, Relationship]:
        """By the names of their terms. `genetic` is the sum of the general combining abilities."""
        parts = {"genetic": self.pools, **{pool.term: [pool] for pool in self.pools}}
        shared = (self.ids, members, self.pools[0].kernel.workspace, self.parents)
        kernels: dict[str, Relationship] = {name: General(*shared, pools) for name, pools in parts.items()}
        return kernels | {"sca": Specific(*shared, self.pools)}

    def with_lines(self) -> "Hybrids":
        """After the hybrids, each line of each pool in turn, crossed to nobody."""
        ids = list(self.ids)
        parents = [self.parents]
        for pool in self.pools:
            ids += [pool.kernel.ids[line] for line in pool.lines]
            parents.append(np.where(np.arange(2) == pool.sides[0], pool.lines[:, None], -1))
        return Hybrids(ids, np.vstack(parents), self.pools)


Between = Callable[[Pool, Side, Side], Floats]
"""The relationships of some hybrids' parents on one side to other hybrids' parents on another."""


@dataclass(frozen=True)
class _OfParents(Relationship):
    parents: Ints
    pools: Sequence[Pool]

    @cached_property
    def key(self) -> str:
        return content_key(type(self).__name__, self.parents, *(pool.term + pool.kernel.key for pool in self.pools))

    def diagonal(self, rows: Ints) -> Floats:
        own = self.parents[rows]
        return self._formula(lambda pool, a, b: pool.K[pool.place(own[:, a]), pool.place(own[:, b])])

    def _compute(self, rows: Ints, columns: Ints) -> Floats:
        left = self.parents[rows]
        right = self.parents[columns]
        return self._formula(
            lambda pool, a, b: pool.K.take(pool.place(right[:, b]), axis=1).take(pool.place(left[:, a]), axis=0)
        )

    @abstractmethod
    def _formula(self, K: Between) -> Floats: ...


@dataclass(frozen=True)
class General(_OfParents):
    def _formula(self, K: Between) -> Floats:
        return np.asarray(sum(K(pool, a, b) for pool in self.pools for a, b in product(pool.sides, repeat=2)))


@dataclass(frozen=True)
class Specific(_OfParents):
    def _formula(self, K: Between) -> Floats:
        first = self.pools[0]
        second = self.pools[-1]
        straight = K(first, 0, 0) * K(second, 1, 1)
        return straight + K(first, 0, 1) * K(first, 1, 0) if first is second else straight
