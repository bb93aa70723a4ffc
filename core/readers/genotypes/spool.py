"""Rows of calls kept on disk until the whole file has been seen, and handed back a block of markers at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from uuid import uuid4

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Array
from kinfold.core.readers.genotypes.calls import Block, Calls, block_size
from kinfold.core.readers.options import Reading

TILE_BYTES = 2**26


@dataclass(frozen=True)
class _Tile:
    """A (markers, individuals) array at `offset` in the file."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]

    def read(self, path: Path, start: int, count: int) -> Array:
        markers, n = self.shape
        offset = self.offset + start * n * self.dtype.itemsize
        return np.fromfile(path, self.dtype, min(count, markers - start) * n, offset=offset).reshape(-1, n)


class Spool:
    """Rows of individuals are gathered into large tiles and transposed, so that reading back takes few seeks."""

    def __init__(self, scratch: Path, by_individual: bool) -> None:
        self.path = scratch / uuid4().hex
        self.by_individual = by_individual
        self.tiles: list[_Tile] = []
        self.pending: list[Array] = []

    def append(self, rows: Array) -> None:
        self.pending.append(rows)
        if not self.by_individual or sum(part.nbytes for part in self.pending) >= TILE_BYTES:
            self._flush()

    def blocks(self) -> Iterator[Array]:
        """(markers, individuals), in the order of the markers."""
        self._flush()
        if not self.by_individual:
            yield from (tile.read(self.path, 0, tile.shape[0]) for tile in self.tiles)
            return
        step = block_size(sum(tile.shape[1] for tile in self.tiles))
        for start in range(0, self.tiles[0].shape[0], step):
            yield np.hstack([tile.read(self.path, start, step) for tile in self.tiles])

    def _flush(self) -> None:
        if not self.pending:
            return
        rows = np.concatenate(self.pending)
        self.pending = []
        tile = rows.T if self.by_individual else rows
        with self.path.open("ab") as file:
            self.tiles.append(_Tile(file.tell(), tile.shape, tile.dtype))
            # A strip at a time stays in the processor's cache while it is transposed.
            step = max(64, 2**18 // tile.shape[1])
            for start in range(0, len(tile), step):
                file.write(np.ascontiguousarray(tile[start : start + step]).data)


@dataclass(frozen=True)
class Decoded(ABC):
    """What a decoder made of a file's cells. `leading` has those that describe its rows."""

    leading: pl.DataFrame
    spool: Spool
    ploidy: int
    missing_codes: list[str]

    @abstractmethod
    def blocks(self, markers: pl.DataFrame) -> Iterator[Block]: ...

    def as_calls(self, ids: Sequence[str], markers: pl.DataFrame, reading: Reading) -> Calls:
        return Calls(ids, markers, self.blocks, self.ploidy, replace(reading, missing_codes=self.missing_codes))
