"""Celery's pool of processes, made to start a few at a time, and to stop at once and quietly."""

import signal
from typing import Any

import billiard
from celery.concurrency.asynpool import AsynPool
from celery.concurrency.prefork import TaskPool

from kinfold.worker.runtime import machine, pids


class _Processes(AsynPool):  # type: ignore[misc]
    def __init__(self, processes: int, **options: Any) -> None:
        """Loading all at once would make the first wait for the last, and leave no core to the API."""
        at_once = min(processes, max(1, machine.cores() - 1))
        self._yet_to_start = processes - at_once
        super().__init__(at_once, **options)

    def on_process_alive(self, pid: int) -> None:
        super().on_process_alive(pid)
        if self._yet_to_start:
            self._yet_to_start -= 1
            self.grow()
            self.maintain_pool()

    def _create_worker_process(self, index: int) -> Any:
        """Ctrl-C reaches the whole process group. A process ignores it once started, and inherits a block till then."""
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            return super()._create_worker_process(index)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Prefork(TaskPool):  # type: ignore[misc]
    Pool = _Processes

    def on_stop(self) -> None:
        """The main process hands the steps back, so the processes hold nothing worth waiting for.

        Left to itself, one may wait 30 seconds for a main process that has stopped reading to read its last answer.
        """
        for process in billiard.active_children():
            pids.kill(process.pid)
            process.join()
        self.on_terminate()
