"""What the models ask of a relationship matrix, whatever it is made from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Array, Floats, Ints
from kinfold.core.base.linear import precision, product, slices
from kinfold.core.base.workspace import Workspace, content_key

DECOMPOSITION = 12
"""The eigenvectors of an (m, m) matrix take as long as this many times m³ operations of a matrix product."""


@dataclass(frozen=True)
class SparseInverse:
    """K⁻¹ among all the ids, and log|K|."""

    matrix: csr_array
    log_determinant: float


@dataclass(frozen=True)
class InverseCost:
    """What it takes to apply the part of K⁻¹ that is not sparse: bytes, and operations once and each time.

    The reliabilities of each facet take about `once` again, and keep `errors` bytes.
    """

    memory: float = 0
    once: float = 0
    each: float = 0
    errors: float = 0


@dataclass(frozen=True)
class Spectrum:
    """K = U diag(d) U'. `values` is d ≥ 0, and the columns of `vectors` are U, in single precision when large."""

    values: Floats
    vectors: Floats


def spectrum_of(matrix: Callable[[], Floats], key: str, workspace: Workspace, dtype: np.dtype[Any]) -> Spectrum:
    """The matrix is asked for only if the cache has nothing under `key`."""

    def decompose() -> dict[str, Array]:
        K = np.array(matrix(), dtype, order="C")
        workspace.progress(0.4, "decomposing the relationship matrix")
        values, vectors = eigh(K.T, driver="evd", overwrite_a=True, check_finite=False)
        return {"values": np.maximum(values, 0, dtype=np.float64), "rotation": vectors.T}

    arrays = workspace.remembered(key, decompose)
    return Spectrum(np.asarray(arrays["values"]), np.asarray(arrays["rotation"]).T)


@dataclass(frozen=True)
class Relationship(ABC):
    """K among the individuals `ids`, who are addressed by their positions in that list.

    The block among `members`, the individuals with records, is computed once and kept. The rest is computed as it is
    asked for, so that many candidates without records never cost a square matrix.
    """

    ids: list[str]
    members: Ints
    workspace: Workspace
    double: bool = field(default=False, kw_only=True)
    _spectra: dict[str, tuple[Ints, Spectrum]] = field(default_factory=dict, init=False, repr=False)

    @property
    @abstractmethod
    def key(self) -> str:
        """Names the content of K."""

    @abstractmethod
    def diagonal(self, rows: Ints) -> Floats:
        """Kii."""

    @abstractmethod
    def _compute(self, rows: Ints, columns: Ints) -> Floats: ...

    @property
    def feature_count(self) -> int | None:
        """The columns of F, if K = FF' with so few that K itself is better never formed."""
        return None

    @property
    def in_marker_space(self) -> bool:
        return self.feature_count is not None

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of the block that is kept."""
        return self._precision_for(self.members)

    @property
    def _count(self) -> int:
        """Of the matrices like this one that the job makes. Their work together decides the precision."""
        return 1

    def _precision_for(self, rows: Ints) -> np.dtype[Any]:
        return precision(self._count * len(rows) ** 3, self.double)

    @property
    def footprint(self) -> int:
        """The bytes of the block that is kept, for a solver that asks for K itself."""
        return 0 if self.in_marker_space else len(self.members) ** 2 * self.dtype.itemsize

    @property
    def is_identity(self) -> bool:
        return False

    @property
    def has_sparse_inverse(self) -> bool:
        return False

    @cached_property
    def inverse(self) -> SparseInverse:
        """Only where `has_sparse_inverse`."""
        raise NotImplementedError

    def inverse_times(self, x: Floats) -> Floats:
        """K⁻¹x, for x (ids, c)."""
        return np.asarray(self.inverse.matrix @ x)

    @property
    def rough_inverse_diagonal(self) -> Floats:
        """diag(K⁻¹), well enough for a preconditioner."""
        return np.asarray(self.inverse.matrix.diagonal())

    @property
    def sparse_in_inverse(self) -> csr_array:
        """A matrix with an entry wherever K⁻¹ has one, outside its dense block."""
        return self.inverse.matrix

    @property
    def dense_in_inverse(self) -> Ints:
        """The ids among which K⁻¹ is full."""
        return np.zeros(0, np.int64)

    @property
    def inverse_cost(self) -> InverseCost:
        return InverseCost()

    @property
    def carrier(self) -> "Relationship":
        """The kernel through which estimated effects are kept, and passed on to individuals that the fit lacked."""
        return self

    def cross_products(self, rows: Ints) -> Floats | None:
        """F'F over these individuals, if there is a quicker way to it than the product."""
        return None

    def in_double_precision(self) -> Self:
        """Computed anew, however large. It is seldom needed, and stays out of the cache.

        This one lets go of its matrices to make room, and fetches them again if it is asked for them.
        """
        self.forget_spectrum()
        vars(self).pop("_among_members", None)
        return replace(self, double=True, workspace=Workspace(self.workspace.progress))

    def features(self, rows: Ints) -> Floats:
        """F (rows, features), with FF' = K."""
        spectrum = self.spectrum(rows)
        return spectrum.vectors * np.sqrt(spectrum.values)

    def block(self, rows: Ints, columns: Ints) -> Floats:
        """K[rows, columns]. It may be the kept matrix itself, so do not write to it."""
        if not (self._keeps(rows) and self._keeps(columns)):
            return self._compute(rows, columns)
        K = self._among_members
        if not np.array_equal(rows, self.members):
            K = K[self._place[rows]]
        return K if np.array_equal(columns, self.members) else K.take(self._place[columns], axis=1)

    def times(self, rows: Ints, columns: Ints, a: Floats) -> Floats:
        """K[rows, columns] a, for distinct `columns`."""
        if not (self._keeps(rows) and self._keeps(columns)):
            return self._compute_times(rows, columns, a)
        spread = np.zeros((len(self.members), *a.shape[1:]))
        spread[self._place[columns]] = a
        if 2 * len(rows) < len(self.members):
            return product(self._among_members[self._place[rows]], spread)
        return product(self._among_members, spread)[self._place[rows]]

    def spread(self, rows: Ints) -> float:
        """d = mean(diag K) - mean(K): the variance among these individuals' genetic values, per unit of σg²."""
        mean = self.times(rows, rows, np.full(len(rows), 1 / len(rows))).mean()
        return float(self.diagonal(rows).mean() - mean)

    def spectrum(self, rows: Ints) -> Spectrum:
        """The eigendecomposition of K[rows, rows], kept for the next trait or job."""
        key = self._spectrum_key(rows)
        if key not in self._spectra:
            spectrum = spectrum_of(lambda: self.block(rows, rows), key, self.workspace, self._precision_for(rows))
            self.forget_spectrum()
            self._spectra[key] = rows, spectrum
        return self._spectra[key][1]

    @property
    def decomposed(self) -> Ints | None:
        """The rows whose spectrum is at hand."""
        return next((rows for rows, _ in self._spectra.values()), None)

    def forget_spectrum(self) -> None:
        self._spectra.clear()

    def has_spectrum(self, rows: Ints) -> bool:
        """Whether this job has asked for it. What other jobs left in the cache must not choose this one's route."""
        return self._spectrum_key(rows) in self._spectra

    def _spectrum_key(self, rows: Ints) -> str:
        # The members decide the precision in which K is held.
        return content_key("spectrum", self.key, self.members.astype(np.int64), rows.astype(np.int64))

    def _compute_times(self, rows: Ints, columns: Ints, a: Floats) -> Floats:
        parts = [product(self._compute(rows[part], columns), a) for part in slices(len(rows), 2**24 // len(columns))]
        return np.concatenate([np.zeros((0, *a.shape[1:])), *parts])

    @cached_property
    def _among_members(self) -> Floats:
        return self._compute_members()

    def _compute_members(self) -> Floats:
        return self._compute(self.members, self.members).astype(self.dtype, copy=False)

    @cached_property
    def _place(self) -> Ints:
        place = np.full(len(self.ids), -1)
        place[self.members] = np.arange(len(self.members))
        return place

    def _keeps(self, rows: Ints) -> bool:
        return not self.in_marker_space and bool((self._place[rows] >= 0).all())
