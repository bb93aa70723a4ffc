"""Other processes of this worker, by their ids. Any of them may end at any moment."""

import os
import signal
from contextlib import suppress


def is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def kill(pid: int) -> None:
    if is_alive(pid):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
