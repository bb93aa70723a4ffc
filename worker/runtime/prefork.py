"""Celery's pool of processes, made to start in two waves, and to stop at once and quietly."""

import signal
from typing import Any

import billiard
from celery.concurrency.asynpool import AsynPool
from celery.concurrency.prefork import TaskPool

from kinfold.worker.runtime import machine, pids

# Time for the first processes to load, and to finish a small job.
_SECOND_WAVE_SECONDS = 3


class _Processes(AsynPool):  # type: ignore[misc]
    def __init__(self, processes: int, **options: Any) -> None:
        """Loading all at once would make the first wait for the last, and leave no core to the API."""
        first_wave = min(processes, max(1, machine.cores() - 1))
        super().__init__(first_wave, **options)
        self.grow(processes - first_wave)  # They are started when the pool is next maintained.

    def register_with_event_loop(self, hub: Any) -> None:
        super().register_with_event_loop(hub)
        hub.call_later(_SECOND_WAVE_SECONDS, self.maintain_pool)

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
