"""Compiling, for the few loops that numpy cannot run at the speed of memory."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba

Parameters = ParamSpec("Parameters")


Returned = TypeVar("Returned")


def compiled(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Sums may be reordered, which lets them be vectorised. NaN keeps its meaning."""
    return cast("Callable[Parameters, Returned]", numba.njit(cache=True, nogil=True, fastmath={"reassoc"})(function))
