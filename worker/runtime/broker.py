"""The Celery app. Its one message says "SQL has a step for you", so losing or repeating a message is harmless."""

import logging
import os
import ssl
import threading
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from celery import Celery

from kinfold.store.settings import Settings

TASK = "kinfold.take_steps"
_MOST_RINGS = 64
log = logging.getLogger(__name__)


def celery_app(settings: Settings, own_folder: Path | None = None) -> Celery:
    """A worker gives `own_folder`. The API, which only sends, has none."""
    # Celery lets the environment overrule its configuration, and what is there is meant for another application.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    app = Celery("kinfold", include=["kinfold.worker.runtime.pool"], fixups=[])  # The one fixup is for Django.
    app.conf.update(
        task_default_queue="kinfold",
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_prefetch_count_reduction=False,
        worker_enable_remote_control=False,
        worker_prefetch_multiplier=1,
        worker_pool_start_method="spawn",  # polars hangs after a fork.
        worker_proc_alive_timeout=300,  # The first start compiles the numba loops.
        worker_lost_wait=1,
        **(_redis(settings.broker_url) if settings.broker_url else _folder(settings, own_folder)),
    )
    return app


def _redis(url: str) -> dict[str, Any]:
    options = {"socket_timeout": 3, "socket_connect_timeout": 3, "socket_keepalive": True, "max_retries": 0}
    # Left to itself, kombu accepts any certificate. A URL's own `ssl_*` parameters replace these, and then
    # redis-py verifies unless they say otherwise.
    verified = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
    return {
        "broker_url": url,
        "broker_use_ssl": url.startswith("rediss:") and verified,
        "broker_transport_options": options,
        "worker_disable_prefetch": True,
    }


def _folder(settings: Settings, own_folder: Path | None) -> dict[str, Any]:
    queue = str(settings.folder("queue"))
    bells = {"workers": settings.folder("workers"), "own_folder": own_folder}
    return {
        "broker_url": "filesystem://localhost",
        "broker_transport": "kinfold.worker.runtime.folder_broker:Transport",
        "broker_transport_options": {
            "data_folder_in": queue,
            "data_folder_out": queue,
            "polling_interval": 0.25,
            **bells,
        },
    }


class Doorbell:
    """Publishes from a thread of its own, so that a broker that is away holds up nobody."""

    def __init__(self, app: Celery) -> None:
        self._app = app
        self._rings: SimpleQueue[None] = SimpleQueue()
        threading.Thread(target=self._publish, name="doorbell", daemon=True).start()

    def ring(self, times: int = 1) -> None:
        for _ in range(min(times, _MOST_RINGS - self._rings.qsize())):
            self._rings.put(None)

    def check(self) -> None:
        """Raise unless the broker answers."""
        with self._app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)

    def _publish(self) -> None:
        failing = False
        while True:
            self._rings.get()
            try:
                self._app.send_task(TASK, ignore_result=True)
                failing = False
            except Exception as error:  # Every worker rings again for any step that is left waiting.
                if not failing:
                    log.warning("The broker cannot be reached: %s", error)
                failing = True
