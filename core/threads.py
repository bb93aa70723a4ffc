"""Using the cores that a step has been given, which it reads from the limit on BLAS threads."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

FEW_RECORDS = 1500


def threads_for(records: int) -> AbstractContextManager[object]:
    """Small matrices are quicker on one thread."""
    return _blas().limit(limits=1) if records < FEW_RECORDS else nullcontext()


def side_by_side(work: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
    """`map` on all those cores, for work on whole arrays that BLAS would not divide."""
    cores = min((library["num_threads"] for library in _blas().info()), default=1)
    with _blas().limit(limits=1), ThreadPoolExecutor(cores) as pool:
        yield from pool.map(work, items)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
