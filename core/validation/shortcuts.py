"""Exact strategies for least squares and GBLUP, which do the costly work once for all the training sets."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.linear import inverse_cholesky, precision, product, row_squares, slices
from kinfold.core.base.workspace import content_key, no_progress
from kinfold.core.design.training import Training
from kinfold.core.fitting.variances import VarianceRule
from kinfold.core.kernels.base import Relationship, Spectrum, spectrum_of
from kinfold.core.kernels.genomic import GenomicRelationship
from kinfold.core.validation.costs import MOST_HIDDEN
from kinfold.core.validation.holdout import Holdout, Profile, Ridge
from kinfold.core.validation.plan import Tick

LEAST_INFORMATION = 1e-3
"""A training set with less than this share of what is known about some fixed effect is refitted."""
SPLITS_AT_ONCE = 64


def rows_of(matrix: csr_array) -> list[Ints]:
    return np.split(matrix.indices, matrix.indptr[1:-1])


def downdated(Qt: Floats, c: Floats) -> Floats:
    """(I - Qt'Qt)⁻¹ c: least squares on orthonormal columns without their rows Qt (t, r), given the others' Q'y.

    Raises `LinAlgError` if some effect is known from those rows alone.
    """
    few = len(Qt) < Qt.shape[1]
    root = inverse_cholesky(np.eye(min(Qt.shape)) - (Qt @ Qt.T if few else Qt.T @ Qt))
    if root.size and np.abs(root).max() ** -2 < LEAST_INFORMATION:
        raise np.linalg.LinAlgError("A fixed effect rests on the hidden records.")
    return c + Qt.T @ (root.T @ (root @ (Qt @ c))) if few else root.T @ (root @ c)


@dataclass(frozen=True)
class Shortcut(ABC):
    """`whole` has all the records, those to be hidden too. The arrays here follow its order."""

    whole: Training

    def prepare(self) -> None:
        """Computes, or fetches from the cache, what is costly and shared by all the splits."""
        return

    @abstractmethod
    def predict(self, hidden: csr_array, split: Ints, record: Ints, tick: Tick) -> tuple[Floats, Bools]:
        """For (split, record) pairs: (2, pairs) predicted and genetic values, and which splits need no refit.

        `hidden` (splits, records) marks what each training set lacks.
        """

    @cached_property
    def root(self) -> Floats:
        """√weight."""
        return np.sqrt(self.whole.design.weights[self.whole.records])

    @cached_property
    def _turn(self) -> Floats:
        return inverse_cholesky((self.whole.Q.T * self.root**2) @ self.whole.Q).T

    @cached_property
    def Q(self) -> Floats:
        """An orthonormal basis for the weighted X."""
        return np.asarray(self.root[:, None] * (self.whole.Q @ self._turn))

    @cached_property
    def parts(self) -> tuple[Floats, Floats]:
        """Each (records, r). Times the coefficients of Q, they give Xβ and its genetic part."""
        design = self.whole.design
        count = design.background.shape[1]
        scores = design.genotype_values(self.whole.records) - design.genotype_terms.centres
        return self.Q / self.root[:, None], scores @ (self.whole.basis.transform[count:] @ self._turn)

    def place(self, record: Ints) -> Ints:
        place = np.full(len(self.whole.design.usable), -1)
        place[self.whole.records] = np.arange(len(self.whole.records))
        return place[record]

    def can_spare(self, hidden: Ints) -> Bools:
        n, rank = self.Q.shape
        return np.asarray((hidden <= MOST_HIDDEN * n) & (n - hidden > rank + 1))


@dataclass(frozen=True)
class ExactLeastSquares(Shortcut):
    """b = (I - Qt'Qt)⁻¹ (Q'y - Qt'yt). For one hidden record this is the lecture's `b - (X'X)⁻¹ x e / (1 - h)`."""

    def predict(self, hidden: csr_array, split: Ints, record: Ints, tick: Tick) -> tuple[Floats, Bools]:
        b = self.coefficients(hidden[:, self.whole.records], tick)
        place = self.place(record)
        if 8 * len(place) > len(b) * len(self.Q):
            values = [(b @ part.T)[split, place] for part in self.parts]
        else:
            values = [np.einsum("ij,ij->i", b[split], part[place]) for part in self.parts]
        return np.array(values), ~np.isnan(b[:, 0])

    def coefficients(self, hidden: csr_array, tick: Tick) -> Floats:
        """(splits, r), NaN for a split that needs a refit."""
        Q = self.Q
        y = self.root * self.whole.y
        sizes = np.diff(hidden.indptr)
        c = Q.T @ y - hidden.multiply(y).tocsr() @ Q
        b = np.full(c.shape, np.nan)
        spared = self.can_spare(sizes)
        single = np.flatnonzero(spared & (sizes == 1))
        q = Q[hidden.indices[hidden.indptr[single]]]
        left = 1 - row_squares(q)
        left[left < LEAST_INFORMATION] = np.nan
        b[single] = c[single] + q * (np.einsum("ij,ij->i", q, c[single]) / left)[:, None]
        for s in np.flatnonzero(spared & (sizes != 1)).tolist():
            tick(s)
            with suppress(np.linalg.LinAlgError):
                b[s] = downdated(Q[hidden.indices[hidden.indptr[s] : hidden.indptr[s + 1]]], c[s])
        return b


@dataclass(frozen=True)
class ExactGblup(Shortcut):
    """For a model whose only variances are the genetic and the residual. `holdout.py` has the algebra."""

    relationship: Relationship
    variances: VarianceRule

    @property
    @abstractmethod
    def unit(self) -> float:
        """The mean diagonal of the weighted ZKZ'."""

    @abstractmethod
    def rotated(self, e: Floats) -> Floats:
        """Rows of residuals (splits, records), in the coordinates that `solve` works in."""

    @abstractmethod
    def solve(self, test: Ints, e: Floats, rotated: Floats) -> tuple[Floats, Floats]:
        """What GBLUP of one split's residuals adds to the coefficients of Q, and ĝ in those coordinates."""

    @abstractmethod
    def on_records(self, g: Floats) -> Floats:
        """Back from those coordinates."""

    def predict(self, hidden: csr_array, split: Ints, record: Ints, tick: Tick) -> tuple[Floats, Bools]:
        tests = rows_of(hidden[:, self.whole.records])
        place = self.place(record)
        values = np.empty((2, len(place)))
        solved = np.empty(len(tests), bool)
        for block in slices(len(tests), SPLITS_AT_ONCE):
            b, g = self.solutions(tests, block, tick)
            rows = slice(*np.searchsorted(split, [block.start, block.stop]))
            values[:, rows] = [(b @ part.T + g)[split[rows] - block.start, place[rows]] for part in self.parts]
            solved[block] = ~np.isnan(b[:, 0])
        return values, solved

    def solutions(self, tests: list[Ints], block: slice, tick: Tick) -> tuple[Floats, Floats]:
        """The coefficients of Q (splits, r) and ĝ = hK Py (splits, records)."""
        b, e = (np.array(each) for each in zip(*map(self.residuals, tests[block]), strict=True))
        scale = np.abs(e).max(axis=1, keepdims=True, initial=1e-300)
        e /= scale
        rotated = self.rotated(e)
        g = np.zeros(rotated.shape)
        for s in np.flatnonzero(~np.isnan(b[:, 0])):
            tick(block.start + s)
            try:
                change, g[s] = self.solve(tests[block.start + s], e[s], rotated[s])
            except np.linalg.LinAlgError:
                b[s] = np.nan
            else:
                b[s] += scale[s] * change
        return b, scale * self.on_records(g)

    def settle(self, profile: Profile, test: Ints) -> tuple[float, Floats, Floats]:
        return profile.most_likely() if (h := self.given(test)) is None else profile.at(h).moved(0)

    def residuals(self, test: Ints) -> tuple[Floats, Floats]:
        """The training set's least squares, and what it leaves of y. The coefficients are NaN if a refit is needed.

        The hidden phenotypes would cancel, but are set to 0 so that not even their rounding reaches a prediction.
        """
        y = self.root * self.whole.y
        y[test] = 0
        with suppress(np.linalg.LinAlgError):
            b = downdated(self.Q[test], self.Q.T @ y)
            e = y - self.Q @ b
            e[test] = 0
            if self.can_spare(np.array(len(test))) and e @ e > 1e-24 * (y @ y):
                return b, e
        return np.full(self.Q.shape[1], np.nan), np.zeros(len(y))

    def given(self, test: Ints) -> float | None:
        """The h of a `Profile`, unless it is to be estimated."""
        if variances := self.variances.given.get((self.whole.trait,)):
            genetic = variances["genetic"].item()
            residual = variances["residual"].item()
        elif (heritability := self.variances.heritability) is not None:
            trained = np.unique(np.delete(self.whole.individual, test))
            genetic = heritability / self.relationship.spread(trained[trained >= 0])
            residual = 1 - heritability
        else:
            return None
        genetic *= self.unit
        return float(genetic / (genetic + residual))


@dataclass(frozen=True)
class ByEigenvectors(ExactGblup):
    def prepare(self) -> None:
        _ = self.spectrum

    @cached_property
    def unit(self) -> float:
        return float(self.spectrum.values.mean())

    @cached_property
    def spectrum(self) -> Spectrum:
        """Of the weighted ZKZ'. In the plain case that is K's own, which later jobs reuse."""
        if self.whole.plain:
            return self.relationship.spectrum(self.whole.individuals)
        members = self.relationship.members  # They decide the precision in which K is held.
        key = content_key("spectrum of records", self.relationship.key, members, self.whole.individual, self.root)
        dtype = precision(len(self.whole.records) ** 3)
        return spectrum_of(self._between_records, key, self.relationship.workspace, dtype)

    def _between_records(self) -> Floats:
        Z = self.whole.Z.multiply(self.root[:, None]).tocsr()
        K = self.relationship.block(self.whole.individuals, self.whole.individuals)
        return np.asarray(Z @ (Z @ K).T)

    @property
    def U(self) -> Floats:
        return self.spectrum.vectors

    @cached_property
    def rotated_Q(self) -> Floats:
        return product(self.U.T, self.Q).astype(self.U.dtype)

    def rotated(self, e: Floats) -> Floats:
        return product(self.U.T, e.T).T

    def solve(self, test: Ints, e: Floats, rotated: Floats) -> tuple[Floats, Floats]:
        d = self.spectrum.values / self.unit
        D = np.hstack([self.U.T.take(test, axis=1), self.rotated_Q])
        profiled = D.shape[1] if self.variances.likelihood == "reml" else len(test)
        h, β, Py = self.settle(Holdout(d, D, rotated, profiled), test)
        return β[len(test) :], h * d * Py

    def on_records(self, g: Floats) -> Floats:
        return product(self.U, g.T).T / self.root


@dataclass(frozen=True)
class ByMarkers(ExactGblup):
    """For one unweighted record each, with fewer markers than records."""

    relationship: GenomicRelationship

    def prepare(self) -> None:
        self.relationship.keep_cross_products()

    @cached_property
    def unit(self) -> float:
        return float(self.relationship.diagonal(self.whole.individuals).mean())

    @cached_property
    def FQ(self) -> Floats:
        return self.rotated(self.Q.T).T

    def rotated(self, e: Floats) -> Floats:
        return self.relationship.of(self.whole.individuals).transposed_times(e.T).T

    def solve(self, test: Ints, e: Floats, rotated: Floats) -> tuple[Floats, Floats]:
        trained = np.delete(self.whole.individuals, test)
        if (FF := self.relationship.cross_products(trained)) is None:
            FF = self.relationship.of(trained).cross_products(no_progress)
        FQ = self.FQ - self.relationship.of(self.whole.individuals[test]).transposed_times(self.Q[test])
        whitening = inverse_cholesky(np.eye(FQ.shape[1]) - self.Q[test].T @ self.Q[test])
        absorbed = FQ @ whitening.T / np.sqrt(self.unit)
        G = FF / self.unit - absorbed @ absorbed.T
        free = FQ.shape[1] if self.variances.likelihood == "reml" else 0
        ridge = Ridge(G, rotated / np.sqrt(self.unit), float(e @ e), len(trained) - free, absorbed[:, free:])
        h, _, u = self.settle(ridge, test)
        return -h * whitening.T @ (absorbed.T @ u), h * u / np.sqrt(self.unit)

    def on_records(self, g: Floats) -> Floats:
        return self.relationship.of(self.whole.individuals).times(g.T).T
