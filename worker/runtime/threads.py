"""Sharing a worker's cores among the steps that run on it."""

from threadpoolctl import ThreadpoolController

from kinfold.worker.runtime.machine import cores
from kinfold.worker.runtime.roster import Roster


class ThreadShare:
    """Sets the BLAS thread limit, which the core reads back through threadpoolctl. Make it once BLAS is loaded."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._blas = ThreadpoolController().select(user_api="blas")
        # What the libraries start with is the operator's word, in OPENBLAS_NUM_THREADS and the like.
        self._most = min([cores(), *(library["num_threads"] for library in self._blas.info())])
        self._cores = cores()
        self._allowed = 0

    def adjust(self, force: bool = False) -> None:
        allowed = min(self._most, max(1, self._cores // max(1, len(self._roster.busy()))))
        # The core lowers the limit for a while, and then restores a figure that may have become too high.
        if force or allowed != self._allowed or any(each["num_threads"] > allowed for each in self._blas.info()):
            self._blas.limit(limits=allowed)
            self._allowed = allowed
