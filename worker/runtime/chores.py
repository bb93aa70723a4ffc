"""Work that goes on in the background of a process, whatever fails."""

import logging
import threading
import time
from collections.abc import Callable

from kinfold.store.backend import OUTAGES

log = logging.getLogger(__name__)


def repeat(seconds: float, chore: Callable[[], None]) -> None:
    def loop() -> None:
        while True:
            time.sleep(seconds if attempt(chore) else max(seconds, 1))

    threading.Thread(target=loop, daemon=True).start()


def attempt(chore: Callable[[], None]) -> bool:
    try:
        chore()
    except OUTAGES as error:
        log.warning("The database or the storage is away: %s", error)
    except Exception:
        log.exception("A chore failed")
    else:
        return True
    return False
