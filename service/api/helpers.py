"""What runs in a helper process of the API. This file imports little, so that a new helper starts quickly."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TypeVar

from kinfold.worker.runtime.imports import importing

T = TypeVar("T")


def politely(work: Callable[[], T]) -> T:
    """Below the API in the scheduler's eyes, and first in line should memory run out."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group. The API ends its helpers.
    os.setpriority(os.PRIO_PROCESS, 0, max(5, os.getpriority(os.PRIO_PROCESS, 0)))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    return work()


def load_reports() -> None:
    with importing():
        import_module("kinfold.service.report.page")
        import_module("kinfold.worker.views.plots.canvas").warm_up()
