"""What the API and the workers both do first."""

import logging
import time

from kinfold.store import sweep
from kinfold.store.backend import Backend, open_backend
from kinfold.store.database import DATABASE_OUTAGES, Database
from kinfold.store.migrations import migrate
from kinfold.store.settings import Settings
from kinfold.worker.runtime.background import repeat
from kinfold.worker.runtime.logs import configure_logging

_HOST_SWEEP_SECONDS = 20
log = logging.getLogger(__name__)


def start(settings: Settings) -> Backend:
    configure_logging(settings.log_level)
    backend = _connect(settings)
    backend.local_cache.drop_unsynced()
    repeat(min(_HOST_SWEEP_SECONDS, settings.sweep_seconds), lambda: sweep.sweep_host(backend))
    return backend


def _connect(settings: Settings) -> Backend:
    """Waits for a database that is still starting."""
    database = Database(settings)
    while True:
        try:
            migrate(database)
            return open_backend(settings, database)
        except DATABASE_OUTAGES as error:
            log.warning("Waiting for the database: %s", error)
            time.sleep(1)
