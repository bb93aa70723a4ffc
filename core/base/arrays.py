"""Names for array types, and positions in arrays. Shapes are given in docstrings."""

from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
OfArrays = TypeVar("OfArrays")

LINE = 64
"""Bytes in a line of the processor's cache."""


def distinct(positions: Ints) -> Ints:
    """Those that occur, ascending, but for -1. Counting is many times as quick as `np.unique`."""
    return np.flatnonzero(np.bincount(positions[positions >= 0]))


def consecutive(sizes: Iterable[int], start: int = 0) -> list[slice]:
    """Where parts of these sizes lie, one after another."""
    return [slice(first, stop) for first, stop in pairwise(accumulate(sizes, initial=start))]


def fieldwise(function: Callable[..., Array], *parts: OfArrays) -> OfArrays:
    """For dataclasses of arrays: one whose every field is the `function` of that field of all the `parts`."""
    fields = {name: function(*(getattr(part, name) for part in parts)) for name in vars(parts[0])}
    return type(parts[0])(**fields)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """They start on a line of the cache, so that no load straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    room = np.zeros(size + LINE, np.uint8)
    start = -room.ctypes.data % LINE
    return room[start : start + size].view(dtype).reshape(shape)
