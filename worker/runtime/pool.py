"""What Celery loads in a worker. The analyses are imported only in the pool, which keeps the main process small."""

from celery import current_app, shared_task, signals

from kinfold.worker.runtime.broker import TASK
from kinfold.worker.runtime.imports import importing
from kinfold.worker.runtime.logs import configure_logging


def _keep_our_logging(**_: object) -> None:
    """Celery sets up its own unless something listens for this signal."""


def _start_process(**_: object) -> None:
    app = current_app._get_current_object()
    configure_logging(app.conf.kinfold_assignment.settings.log_level)
    with importing():
        from kinfold.worker.runtime.runner import Runner
    app.kinfold_runner = Runner(app.conf.kinfold_assignment, app)


def _take_steps() -> None:
    current_app.kinfold_runner.take_steps()


shared_task(name=TASK)(_take_steps)
signals.setup_logging.connect(_keep_our_logging)
signals.worker_process_init.connect(_start_process)
