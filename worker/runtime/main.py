"""A worker's main process: Celery's consumer and pool, with the leases, the webhooks and the sweeper beside them."""

import logging
import os
import threading
import warnings
from contextlib import suppress

import billiard
from celery import signals
from celery.exceptions import CPendingDeprecationWarning, SecurityWarning

from kinfold.store import disk, steps, sweep
from kinfold.store.backend import OUTAGES, Backend
from kinfold.store.settings import Settings
from kinfold.store.steps import Attempt, Capacity
from kinfold.store.tables import new_id
from kinfold.worker.runtime import machine
from kinfold.worker.runtime.background import attempt, repeat
from kinfold.worker.runtime.broker import Doorbell, celery_app
from kinfold.worker.runtime.leases import TICK_SECONDS, Leases
from kinfold.worker.runtime.pool_state import Assignment, PoolState
from kinfold.worker.runtime.prefork import Prefork
from kinfold.worker.runtime.startup import start
from kinfold.worker.runtime.webhooks import deliver_due

# Every pool process holds some 200 MB while idle, and one step can use any number of cores.
_MOST_DEFAULT_WORKERS = 8
_EXPIRY_SECONDS = 5


def run_worker(settings: Settings) -> int:
    """Work until SIGTERM or SIGINT, and return the exit code."""
    backend = start(settings)
    # numpy and scipy each bring a BLAS pool, whose idle threads would otherwise spin against the other's work.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")
    long_steps = settings.workers or min(machine.cores(), _MOST_DEFAULT_WORKERS)
    memory = machine.memory_for_jobs(settings)
    capacity = Capacity(new_id("worker"), long_steps, memory, spare_memory=machine.spare_memory(settings))
    _succeed_dead_workers(backend)
    with disk.scratch(settings.folder("workers"), capacity.worker_id) as folder:
        pool_state = PoolState(folder)
        _quieten_celery(pool_state)
        app = celery_app(settings, folder)
        app.conf.kinfold_assignment = Assignment(settings, capacity, pool_state)
        _start_background(Leases(backend, capacity, pool_state, Doorbell(app)))
        worker = app.Worker(
            hostname=capacity.worker_id,
            pool_cls=Prefork,
            concurrency=capacity.processes,
            quiet=True,
            redirect_stdouts=False,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        worker.start()
        return int(worker.exitcode or 0)


def _succeed_dead_workers(backend: Backend) -> None:
    """A worker that died on this host no longer holds its folder, so its steps need not wait for their leases."""
    for folder in backend.settings.folder("workers").iterdir():
        if disk.remove_if_abandoned(folder):
            with suppress(*OUTAGES), backend.database.write() as session:
                for step in steps.running_on(session, folder.name):
                    steps.crashed(session, Attempt.latest(step))
                steps.retire(session, folder.name)


def _start_background(leases: Leases) -> None:
    backend = leases.backend
    sweep_seconds = backend.settings.sweep_seconds
    repeat(TICK_SECONDS, leases.tick)
    repeat(TICK_SECONDS, lambda: deliver_due(backend))
    repeat(min(_EXPIRY_SECONDS, sweep_seconds), lambda: sweep.delete_expired(backend))
    repeat(sweep_seconds, lambda: sweep.sweep_storage(backend))

    def stop(**_: object) -> None:
        # A signal handler calls this, and must not wait for the database or for a lock.
        with suppress(FileNotFoundError):  # A second signal may come after the pool's state is gone.
            leases.pool_state.close()
            threading.Thread(target=attempt, args=[leases.hand_back]).start()

    signals.worker_shutting_down.connect(stop, weak=False)


def _quieten_celery(pool_state: PoolState) -> None:
    """It warns of things that do not apply here, and takes the pool processes that we end for accidents."""
    for category in (SecurityWarning, CPendingDeprecationWarning):  # About pickles and late acknowledgement.
        warnings.filterwarnings("ignore", category=category)
    logging.getLogger("celery.worker.request").addFilter(lambda record: "WorkerLostError" not in record.getMessage())
    pool_log = billiard.get_logger()
    pool_log.handlers = list(logging.getLogger().handlers)  # It does not pass its lines on.
    pool_log.addFilter(lambda _: not pool_state.is_closed())
