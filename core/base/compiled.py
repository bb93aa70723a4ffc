"""Compiling, for the few loops that numpy cannot run at the speed of memory."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numba.core import cgutils
from numba.extending import intrinsic

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


def compiled(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Sums may be reordered, which lets them be vectorised. NaN keeps its meaning."""
    return cast("Callable[Parameters, Returned]", numba.njit(cache=True, nogil=True, fastmath={"reassoc"})(function))


def fused(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """As `compiled`, but a product and a sum may be rounded as one, and a division by zero gives infinity."""
    jit = numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy", forceinline=True)
    return cast("Callable[Parameters, Returned]", jit(function))


def _count_ones(context: Any, word: Any) -> Any:
    return numba.int64(numba.uint64), lambda context, builder, signature, words: builder.ctpop(words[0])


count_ones: Any = intrinsic(_count_ones)
"""The number of bits that are set in a word, which most processors find in one instruction."""


def _prefetch(context: Any, address: Any) -> Any:
    tools: Any = cgutils

    def generate(context: Any, builder: Any, signature: Any, addresses: Any) -> Any:
        for_reading, to_keep_near, as_data = map(tools.int32_t, (0, 3, 1))
        arguments = [builder.inttoptr(addresses[0], tools.voidptr_t), for_reading, to_keep_near, as_data]
        kind = tools.ir.FunctionType(tools.ir.VoidType(), [argument.type for argument in arguments])
        builder.call(tools.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), arguments)
        return context.get_dummy_value()

    return numba.void(numba.int64), generate


prefetch: Any = intrinsic(_prefetch)
"""Hints that the memory at an address will soon be read. Any address will do, since nothing waits for it."""
