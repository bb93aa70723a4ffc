"""Using the cores that a step has been given, which it reads from the limit on BLAS threads."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

FEW_RECORDS = 1500

_on_one_thread: list[object] = []
"""An entry for each piece of work that is keeping BLAS to one thread."""


def allow(cores: int) -> None:
    """Gives the step this many cores, unless it has asked for one thread for now."""
    if not _on_one_thread and any(library["num_threads"] != cores for library in _blas().info()):
        _blas().limit(limits=cores)


def allowed() -> int:
    return int(min((library["num_threads"] for library in _blas().info()), default=1))


def threads_for(records: int) -> AbstractContextManager[object]:
    """Small matrices are quicker on one thread."""
    return _one_thread() if records < FEW_RECORDS else nullcontext()


def side_by_side(work: Callable[[Item], Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
    """`map` on all those cores, for work on whole arrays that BLAS would not divide."""
    cores = allowed()
    with _one_thread(), ThreadPoolExecutor(cores) as pool:
        yield from pool.map(work, items)


@contextmanager
def _one_thread() -> Iterator[None]:
    with _blas().limit(limits=1) as limit:
        _on_one_thread.append(limit)
        try:
            yield
        finally:
            _on_one_thread.remove(limit)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
