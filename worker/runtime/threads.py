"""Sharing a worker's cores among the steps that run on it."""

from kinfold.core.base.threads import allow, allowed
from kinfold.worker.runtime.machine import cores
from kinfold.worker.runtime.pool_state import PoolState


class ThreadShare:
    """Make it once BLAS is loaded."""

    def __init__(self, pool_state: PoolState) -> None:
        self._pool_state = pool_state
        self._cores = cores()
        # What the libraries start with is the operator's word, in OPENBLAS_NUM_THREADS and the like.
        self._most = allowed()

    def adjust(self) -> None:
        allow(min(self._most, max(1, self._cores // max(1, len(self._pool_state.busy())))))
