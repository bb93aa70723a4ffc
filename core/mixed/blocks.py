"""Sums of terms that are block diagonal: the residual always, and `gxe` or blocks within the environments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csc_array, csr_array
from scipy.sparse.csgraph import connected_components

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.linear import inverse_cholesky, inverse_from
from kinfold.core.mixed.terms import Covariances, Draw, MixedModel, Part

SMALL_BLOCK = 32
"""Blocks up to this size are inverted many at once."""
THIN = 8
"""With no more entries to a row, a sparse product is quicker than one block by block."""


@dataclass(frozen=True)
class Partition:
    """`block` (N,) numbers each observation's block. A matrix is held flat: block after block, the smallest first."""

    block: Ints

    @classmethod
    def of(cls, observations: int, draws: Sequence[Draw]) -> "Partition":
        """The finest one in which no two blocks covary through these draws."""
        rows, groups = [], []
        count = observations
        for draw in draws:
            group = _groups(draw)
            rows.append(draw.incidence.entries.row)
            groups.append(count + group)
            count += int(group.max()) + 1
        row, group = np.concatenate(rows), np.concatenate(groups)
        if np.bincount(group).max() == 1:
            return cls(np.arange(observations))
        graph = sparse.coo_array((np.ones(len(row), bool), (row, group)), shape=(count, count))
        return cls(connected_components(graph, directed=False)[1][:observations])

    def holds(self, draw: Draw) -> bool:
        """Whether the draw relates no two blocks."""
        group = _groups(draw)
        block = self.block[draw.incidence.entries.row]
        of_group = np.zeros(group.max() + 1, block.dtype)
        of_group[group] = block
        return bool((of_group[group] == block).all())

    @cached_property
    def sizes(self) -> Ints:
        """Of each observation's block."""
        return np.bincount(self.block)[self.block]

    @cached_property
    def order(self) -> Ints:
        return np.lexsort((self.block, self.sizes))

    @cached_property
    def stacks(self) -> list[Ints]:
        """The observations (blocks, size) of the blocks of each size."""
        sizes, counts = np.unique(self.sizes, return_counts=True)
        parts = np.split(self.order, np.cumsum(counts)[:-1])
        return [rows.reshape(-1, size) for rows, size in zip(parts, sizes, strict=True)]

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        """The row and the column of each value of a flat matrix."""
        columns = [np.repeat(rows, rows.shape[1], axis=0).ravel() for rows in self.stacks]
        return np.repeat(self.order, self.sizes[self.order]), np.concatenate(columns)

    def position(self, row: Ints, column: Ints) -> Ints:
        """Where these entries lie in a flat matrix."""
        start, offset = self._addresses
        return start[row] + offset[column]

    @cached_property
    def _addresses(self) -> tuple[Ints, Ints]:
        start, offset = np.zeros((2, len(self.block)), np.int64)
        start[self.order] = np.cumsum(self.sizes[self.order]) - self.sizes[self.order]
        for rows in self.stacks:
            offset[rows] = np.arange(rows.shape[1])
        return start, offset


def _groups(draw: Draw) -> Ints:
    """For each entry of Z, a number that it shares with all that it may covary with."""
    place = draw.incidence.entries.place
    return place if draw.term.kernel.is_identity else np.zeros(len(place), np.int64)


@dataclass(frozen=True)
class BlockMatrix:
    """A symmetric matrix (N, N) that is zero outside the blocks of its partition."""

    partition: Partition
    values: Floats

    def stacks(self) -> Iterator[tuple[Ints, Floats]]:
        """The observations (blocks, size) and a view of the values (blocks, size, size)."""
        start = 0
        for rows in self.partition.stacks:
            count, size = rows.shape
            yield rows, self.values[start : start + count * size**2].reshape(count, size, size)
            start += count * size**2

    def __matmul__(self, B: Floats) -> Floats:
        if self.is_diagonal:
            return self.values[:, None] * B
        if len(self.values) <= THIN * len(B):
            return np.asarray(self.sparse @ B)
        product = np.empty(B.shape)
        for rows, blocks in self.stacks():
            product[rows] = blocks @ B[rows]
        return product

    @property
    def is_diagonal(self) -> bool:
        return len(self.values) == len(self.partition.block)

    def at(self, row: Ints, column: Ints) -> Floats:
        return self.values[self.partition.position(row, column)]

    def diagonal(self) -> Floats:
        everyone = np.arange(len(self.partition.block))
        return self.at(everyone, everyone)

    def diagonal_of_product(self, other: "BlockMatrix") -> Floats:
        return np.asarray(np.bincount(self.partition.pairs[0], self.values * other.values), float)

    @cached_property
    def sparse(self) -> csr_array:
        partition = self.partition
        starts = np.append(0, np.cumsum(partition.sizes[partition.order]))
        ordered = csr_array((self.values, partition.pairs[1], starts), shape=(len(partition.block),) * 2)
        return ordered if self.is_diagonal else ordered[np.argsort(partition.order)]

    def between(self, left: csr_array, right: csr_array) -> csr_array:
        """left' M right. A few large blocks are quicker one at a time, as dense matrices."""
        count = sum(len(rows) for rows in self.partition.stacks)
        if count * (left.shape[1] * right.shape[1] + 20_000) > 20 * len(self.values):
            return csr_array(left.T @ (self.sparse @ right))
        total = np.zeros((left.shape[1], right.shape[1]))
        for stack, blocks in self.stacks():
            for rows, block in zip(stack, blocks, strict=True):
                total += left[rows].T @ (right[rows].T @ block).T
        return csr_array(total)

    def less_products(self, B: Floats) -> "BlockMatrix":
        """This less BB', within the blocks."""
        if self.is_diagonal:
            return BlockMatrix(self.partition, self.values - np.einsum("ij,ij->i", B, B))
        result = BlockMatrix(self.partition, self.values.copy())
        for rows, blocks in result.stacks():
            own = B[rows]
            blocks -= own @ own.swapaxes(1, 2)
        return result

    def inverted(self) -> tuple["BlockMatrix", float]:
        """The inverse and the log of the determinant. Raises `LinAlgError` unless it is positive definite."""
        if self.is_diagonal and self.values.min() > 0:
            return BlockMatrix(self.partition, 1 / self.values), float(np.log(self.values).sum())
        inverse = BlockMatrix(self.partition, self.values.copy())
        log_determinant = 0.0
        for rows, blocks in inverse.stacks():
            if rows.shape[1] <= SMALL_BLOCK:
                log_determinant += 2 * np.log(np.einsum("bii->bi", np.linalg.cholesky(blocks))).sum()
                blocks[:] = np.linalg.inv(blocks)
                continue
            for block in blocks:
                H = inverse_cholesky(block)
                log_determinant -= 2 * np.log(np.diag(H)).sum()
                block[:] = inverse_from(H)
        return inverse, float(log_determinant)


@dataclass(frozen=True)
class Blocks:
    """Some draws of a model, all of which its `partition` holds."""

    model: MixedModel
    draws: Sequence[Draw]
    partition: Partition

    @classmethod
    def of(cls, model: MixedModel, draws: Sequence[Draw]) -> "Blocks":
        return cls(model, draws, Partition.of(len(model.y), draws))

    def matrix(self, covariances: Covariances) -> BlockMatrix:
        """Their sum."""
        return BlockMatrix(self.partition, self._mapping @ np.concatenate([sigma.ravel() for sigma in covariances]))

    def traces(self, M: BlockMatrix) -> list[Floats]:
        """For each term of the model, tr(M Za K Zb') over its draws here."""
        flat = np.split(self._mapping.T @ M.values, self._starts[1:-1])
        return [own.reshape(term.facets, -1) for own, term in zip(flat, self.model.terms, strict=True)]

    @cached_property
    def _starts(self) -> Ints:
        return np.cumsum([0, *(term.facets**2 for term in self.model.terms)])

    @cached_property
    def _mapping(self) -> csc_array:
        """From the entries of every Σ to the flat matrix, which is linear in them."""
        positions: list[list[Ints]] = [[] for _ in range(self._starts[-1])]
        values: list[list[Floats]] = [[] for _ in range(self._starts[-1])]
        for part in (part for draw in self.draws for part in draw.parts()):
            row, column, value = _entries(part)
            facets = self.model.terms[part.index].facets
            ways = [(part.a, part.b, row, column)]
            if part.a != part.b:
                ways.append((part.b, part.a, column, row))
            for a, b, i, j in ways:
                entry = self._starts[part.index] + a * facets + b
                positions[entry].append(self.partition.position(i, j).ravel())
                values[entry].append(value)
        starts = np.cumsum([0, *(sum(map(len, own)) for own in values)])
        data = np.concatenate([each for own in values for each in own], dtype=np.float64)
        rows = np.concatenate([each for own in positions for each in own])
        return csc_array((data, rows, starts), shape=(int(self.partition.sizes.sum()), len(values)))


def _entries(part: Part) -> tuple[Ints, Ints, Floats]:
    """Rows and columns that broadcast to the entries, and their values, flat."""
    if isinstance(part.values, np.ndarray):
        return part.rows[:, None], part.columns[None], part.values.ravel()
    return np.repeat(part.rows, np.diff(part.values.indptr)), part.columns[part.values.indices], part.values.data
