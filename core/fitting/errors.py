"""The errors of a fit's effects, in the forms in which they are kept for scoring candidates.

Each gives Var(x'(β̂ - β) + ĝi - gi), for a row x of X and a candidate i.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.factorisation import Factorisation, Factoriser, error_variances
from kinfold.core.base.forms import QuadraticForm
from kinfold.core.base.linear import block_diagonal
from kinfold.core.fitting.effects import inherited
from kinfold.core.kernels.base import Relationship
from kinfold.core.mixed.terms import incidence_matrix


@dataclass(frozen=True)
class KernelErrors:
    """From V⁻¹. For an individual with relationships k to the training individuals, where Cov(y, gi) = Zk:

        Var(x'(β̂ - β) + ĝi - gi) = Var(gi) - explained(k) + |root'x - cross'k|²

    `cross` = Z'V⁻¹X root, and `explained` is Z'V⁻¹Z. k has a part for each of `mixes`, which is a weighted sum of the
    individual's rows of the kernels that it names. `in_marker_space`, rows of F stand for those of K, and ZF for Z.
    """

    cross: Floats
    explained: QuadraticForm
    mixes: tuple[Mapping[str, float], ...] = ({"genetic": 1.0},)
    in_marker_space: bool = False

    def mixed(self, of_kernel: Callable[[str], Floats]) -> Floats:
        """k for some individuals, from their rows of each kernel."""
        parts = [
            reduce(add, (of_kernel(name) if weight == 1 else weight * of_kernel(name) for name, weight in mix.items()))
            for mix in self.mixes
        ]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def crossed(self, times: Callable[[str], Callable[[Floats], Floats]]) -> Floats:
        """cross'k without k itself, from what multiplies by their rows of each kernel."""
        parts = zip(self.mixes, np.split(self.cross, len(self.mixes)), strict=True)
        return reduce(add, (weight * times(name)(own) for mix, own in parts for name, weight in mix.items()))


@dataclass(frozen=True)
class EquationErrors:
    """From Henderson's equations: the variance is w'C⁻¹w, for the w that picks x'β + gi from their unknowns.

    C = `information` + diag(0, I ⊗ `kernel_inverse`). The last unknowns belong to the kernel, a block of all its
    individuals at a time. `fixed` takes x to the first unknowns, and `weights` takes the blocks to g. While the fit's
    own factorisation is at hand, `solved` gives w'C⁻¹w for each row of a matrix. It is not stored.
    """

    information: csr_array
    kernel_inverse: csr_array
    fixed: csr_array
    weights: Floats
    solved: Callable[[csr_array], Floats] | None = None

    @property
    def _individuals(self) -> int:
        return int(self.kernel_inverse.shape[0])

    @property
    def _others(self) -> int:
        return int(self.information.shape[0] - len(self.weights) * self._individuals)

    def among(self, relationship: Relationship, place: Ints) -> "EquationErrors":
        """For a larger pedigree, which has individual i at `place[i]`. Only those with records need a place."""
        kernel_inverse = relationship.inverse.matrix
        count = kernel_inverse.shape[0]
        blocks = range(len(self.weights))
        moved = [np.where(place < 0, -1, self._others + block * count + place) for block in blocks]
        move = incidence_matrix(np.concatenate([np.arange(self._others), *moved]), self._others + len(blocks) * count)
        return EquationErrors(csr_array(move.T @ self.information @ move), kernel_inverse, self.fixed, self.weights)

    def variances(self, X: csr_array, rows: Ints) -> Floats:
        """For each row of X, with the individual in `rows`, or none where that is -1."""
        own = incidence_matrix(rows, self._individuals)
        rest = csr_array((len(rows), self._others - self.fixed.shape[1]))
        of_kernel = sparse.kron(csr_array(self.weights[None]), own)
        W = csr_array(sparse.hstack([X @ self.fixed, rest, of_kernel], format="csr"))
        return self.solved(W) if self.solved else error_variances(self._C, self._factorisation, W)

    @cached_property
    def _C(self) -> csr_array:
        priors = [csr_array((self._others,) * 2), *[self.kernel_inverse] * len(self.weights)]
        return csr_array(self.information + block_diagonal(priors))

    @cached_property
    def _factorisation(self) -> Factorisation:
        """With room for the entries between an individual's blocks, which C lacks where it has no records."""
        used = self.weights != 0
        own = sparse.kron(csr_array(np.outer(used, used)), sparse.eye_array(self._individuals))
        pattern = abs(self._C) + sparse.block_diag([csr_array((self._others,) * 2), own])
        return Factoriser(csr_array(pattern)).factorise(self._C)


@dataclass(frozen=True)
class TabulatedErrors:
    """The `pev` and the Kii of everyone in a pedigree, for a genetic `variance`.

    `of_fixed` is roughly what each column of X adds. How the two kinds of error covary is not kept.
    """

    pev: Floats
    kinship: Floats
    variance: float
    of_fixed: Floats

    def among(self, relationship: Relationship, place: Ints) -> "TabulatedErrors":
        """What is known of a new animal is a quarter of what is known of each parent."""
        explained = inherited(self.variance * self.kinship - self.pev, relationship, place, share=1 / 4)
        kinship = relationship.diagonal(np.arange(len(relationship.ids))).copy()
        kinship[place[place >= 0]] = self.kinship[place >= 0]
        return replace(self, pev=self.variance * kinship - explained, kinship=kinship)

    def variances(self, X: csr_array, rows: Ints) -> Floats:
        return np.asarray(np.where(rows < 0, 0, self.pev[rows]) + X.power(2) @ self.of_fixed)


ValueErrors = KernelErrors | EquationErrors | TabulatedErrors


@dataclass(frozen=True)
class Errors:
    """Var(β̂) = root root', with `root` (columns of X, r). Only `KernelErrors` need it, and otherwise it is empty.

    `classes` has the prediction error variance of each level of each random class. `whole` is for the genetic value
    with its non-additive parts, if it has any. `own` is what the individual effect adds to the error variance of that,
    for each member of the population and then for a stranger.
    """

    root: Floats
    genetic: ValueErrors
    classes: dict[str, Floats]
    whole: KernelErrors | None = None
    own: Floats | None = None
