"""The diagonal blocks of Henderson's C⁻¹, approximately, by Gaussian belief propagation among regions.

A region has all the offspring of one sire: their records, and their Mendelian deviations. It has its own copy of each
effect that those touch, be it a dam, a litter or a contemporary group. So the regions' equations fall apart, and are
factorised exactly, with full sibs, repeated records and a sire's share of a group. Between sweeps the copies of an
effect tell each other what they know:

    cavity = prior + Σ messages of the other copies,   message = (variance of the copy)⁻¹ - cavity

What this misses is any covariance that reaches a region by two different ways, as that of related parents does.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.compiled import compiled
from kinfold.core.base.factorisation import Factorisation, Factoriser
from kinfold.core.base.linear import inverses
from kinfold.core.base.workspace import Progress
from kinfold.core.data.pedigree_loops import busier_parents
from kinfold.core.kernels.pedigree import PedigreeRelationship

SETTLED = 0.003
"""The root mean square change in what is known of the parents, as a share of it."""
MOST_SWEEPS = 30
STAGE = "approximating reliabilities"


def regions_of(pedigree: PedigreeRelationship) -> Ints:
    """Each individual's sire. A founder joins its own offspring."""
    sires = busier_parents(pedigree.parents)
    return np.where(sires < 0, np.arange(len(sires)), sires)


def prior_variances(pedigree: PedigreeRelationship) -> Floats:
    """diag(A) as the propagation has it, for which a sire is related to no mate but himself and his own daughters."""
    sires = busier_parents(pedigree.parents)
    return _prior_variances(sires, pedigree.parents.sum(axis=1) - sires, pedigree.mendelian)


@compiled
def _prior_variances(sires: Ints, dams: Ints, mendelian: Floats) -> Floats:
    """The arrays have a last entry for the unknown parent, -1."""
    variances = np.zeros(len(sires) + 1)
    with_sire = np.zeros(len(sires) + 1)
    for i in range(len(sires)):
        sire, dam = sires[i], dams[i]
        of_parents = variances[sire] if dam == sire else with_sire[dam] * (sires[dam] == sire)
        variances[i] = mendelian[i] + (variances[sire] + variances[dam]) / 4 + of_parents / 2
        with_sire[i] = (variances[sire] + of_parents) / 2
    return variances[:-1]


@dataclass(frozen=True)
class Copies:
    """The regions' copies of effects with the precision `prior` (levels, f, f). Each has a `level` and a `region`."""

    prior: Floats
    level: Ints
    region: Ints

    @classmethod
    def of(cls, prior: Floats, *matrices: tuple[csr_array, Ints]) -> tuple["Copies", list[csr_array]]:
        """From matrices with f columns a level, and each row's region. They come back with f columns a copy."""
        levels, f = prior.shape[:2]
        keys = [np.repeat(region, np.diff(M.indptr)) * levels + M.indices // f for M, region in matrices]
        distinct, copy = np.unique(np.concatenate(keys), return_inverse=True)
        copies = np.split(copy.astype(np.int32), np.cumsum([len(own) for own in keys[:-1]], dtype=int))
        split = [
            csr_array((M.data, own * f + M.indices % f, M.indptr), shape=(M.shape[0], len(distinct) * f))
            for (M, _), own in zip(matrices, copies, strict=True)
        ]
        return cls(prior, distinct % levels, distinct // levels), split

    @property
    def facets(self) -> int:
        return int(self.prior.shape[1])

    @property
    def count(self) -> int:
        """Of equations."""
        return len(self.level) * self.facets

    @cached_property
    def shared(self) -> Ints:
        """The copies that are not their effect's only one. They alone have messages."""
        return np.flatnonzero(np.bincount(self.level)[self.level] > 1)

    def cavities(self, messages: Floats) -> Floats:
        cavities = self.prior[self.level]
        cavities[self.shared] += self.totals(messages)[self.level[self.shared]] - messages
        return cavities

    def totals(self, messages: Floats) -> Floats:
        """For each level."""
        flat = messages.reshape(len(messages), self.facets**2).T
        sums = [np.bincount(self.level[self.shared], entry, len(self.prior)) for entry in flat]
        return np.array(sums, np.float64).T.reshape(self.prior.shape)


@dataclass(frozen=True)
class CopiedEffects:
    """One kind of effect: its `copies`, their columns of W, and the `messages` with which they start."""

    copies: Copies
    W: csr_array
    messages: Floats

    @classmethod
    def independent(cls, prior: Floats, W: csr_array, region: Ints) -> "CopiedEffects":
        copies, (split,) = Copies.of(prior, (W, region))
        return cls(copies, split, np.zeros((len(copies.shared), *prior.shape[1:])))

    @classmethod
    def of_individuals(
        cls, pedigree: PedigreeRelationship, inherited: Floats, W: csr_array, region: Ints
    ) -> tuple["CopiedEffects", csr_array]:
        """With A⁻¹ among the copies. `inherited` is 1 for a facet with the kernel A, and 0 for one with I."""
        home = regions_of(pedigree)
        whitened = sparse.diags_array(pedigree.mendelian**-0.5, format="csr") @ pedigree.deviations
        deviations = csr_array(sparse.kron(whitened, csr_array(np.diag(inherited)), format="csr"))
        prior = np.tile(np.diag(1 - inherited), (len(home), 1, 1))
        copies, (split, deviations) = Copies.of(prior, (W, region), (deviations, np.repeat(home, len(inherited))))
        at_home = copies.region[copies.shared] == home[copies.level[copies.shared]]
        return cls(copies, split, at_home[:, None, None] * np.diag(inherited)), deviations.T.tocsr() @ deviations


class Propagation:
    """Among several kinds of `effects`, of which the individuals' come first, with `structure` for their A⁻¹."""

    _factorisation: Factorisation

    def __init__(self, effects: Sequence[CopiedEffects], structure: csr_array, R_inverse: csr_array) -> None:
        self._copies = [each.copies for each in effects]
        self._messages = [each.messages for each in effects]
        self._starts = np.cumsum([0, *(each.count for each in self._copies)])
        W = csr_array(sparse.hstack([each.W for each in effects], format="csr"))
        structure.resize((self._starts[-1],) * 2)
        self._constant = csr_array(W.T.tocsr() @ (R_inverse @ W) + structure)
        blocks = self._block_diagonal([np.ones(each.count * each.facets) for each in self._copies])
        self._factoriser = Factoriser(abs(self._constant) + blocks)

    def inform(self, individuals: Ints, information: Floats) -> None:
        """Adds to what is known of the first few facets of these individuals: (individuals, f, f)."""
        f = information.shape[1]
        self._copies[0].prior[individuals, :f, :f] += information

    def settle(self, progress: Progress) -> None:
        for sweep in range(MOST_SWEEPS):
            progress(1 - 0.7**sweep, STAGE)
            if self.sweep() < SETTLED and sweep >= 2:
                return

    def sweep(self) -> float:
        """Renews every message, and says by how much."""
        cavities = [each.cavities(own) for each, own in zip(self._copies, self._messages, strict=True)]
        self._factorisation = self._factoriser.factorise(self._constant + self._block_diagonal(cavities))
        known = [inverses(self._variances(k, each.shared)) for k, each in enumerate(self._copies)]
        earlier = self._messages[0]
        self._messages = [known[k] - cavities[k][each.shared] for k, each in enumerate(self._copies)]
        change = np.einsum("cjj->cj", self._messages[0] - earlier) / np.einsum("cjj->cj", known[0])
        return float(np.sqrt(np.square(change).sum() / max(change.size, 1)))

    def variances(self, k: int) -> Floats:
        """(levels, f, f) of the k-th kind of effects, as of the last sweep."""
        copies = self._copies[k]
        only = np.delete(np.arange(len(copies.level)), copies.shared)
        others = np.delete(np.arange(len(copies.prior)), copies.level[only])
        variances = np.empty(copies.prior.shape)
        variances[copies.level[only]] = self._variances(k, only)
        variances[others] = inverses((copies.prior + copies.totals(self._messages[k]))[others])
        return variances

    def _variances(self, k: int, copies: Ints) -> Floats:
        f = self._copies[k].facets
        first = self._starts[k] + f * copies
        variances = np.empty((len(copies), f, f))
        for a, b in zip(*np.triu_indices(f), strict=True):
            variances[:, a, b] = variances[:, b, a] = self._factorisation.at(first + a, first + b)
        return variances

    def _block_diagonal(self, blocks: Sequence[Floats]) -> csr_array:
        values = np.concatenate([own.ravel() for own in blocks])
        return csr_array((values, *self._block_pattern), shape=(self._starts[-1],) * 2)

    @cached_property
    def _block_pattern(self) -> tuple[Ints, Ints]:
        columns, widths = [], []
        for each, start in zip(self._copies, self._starts, strict=False):
            own = start + np.arange(each.count).reshape(-1, each.facets)
            columns.append(np.repeat(own, each.facets, axis=0).ravel())
            widths.append(np.full(each.count, each.facets))
        return np.concatenate(columns, dtype=np.int32), np.append(0, np.cumsum(np.concatenate(widths))).astype(np.int32)
