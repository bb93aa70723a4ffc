"""Work that goes on in the background of a process, whatever fails."""

import logging
import threading
import time
from collections.abc import Callable

from kinfold.store.backend import OUTAGES

log = logging.getLogger(__name__)


def repeat(seconds: float, work: Callable[[], None]) -> None:
    def loop() -> None:
        while True:
            time.sleep(seconds if attempt(work) else max(seconds, 1))

    threading.Thread(target=loop, daemon=True).start()


def attempt(work: Callable[[], None]) -> bool:
    try:
        work()
    except OUTAGES as error:
        log.warning("The database or the storage is away: %s", error)
    except Exception:
        log.exception("Background work failed")
    else:
        return True
    return False
