"""Disk space that is kept for SQLite, which needs room for its journal even to delete a row or to fail a job."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_MOST_BYTES = 2**25
_SHARE_OF_DISK = 1 / 16
_LEAST_BYTES = 2**12


@contextmanager
def lent_if_needed(reserve: Path) -> Iterator[None]:
    """On a nearly full disk the file gives up its space for one transaction, and takes it back before others can."""
    usage = shutil.disk_usage(reserve.parent)
    size = int(min(_MOST_BYTES, _SHARE_OF_DISK * usage.total))
    if usage.free < size:
        with suppress(OSError):
            os.truncate(reserve, 0)
    try:
        yield
    finally:
        with suppress(OSError, AttributeError):  # macOS has no `posix_fallocate`, and goes without a reserve.
            _fill(reserve, size)


def _fill(reserve: Path, size: int) -> None:
    """As far as the disk allows."""
    with reserve.open("ab") as file:
        held = file.tell()
        piece = size - held
        while piece >= _LEAST_BYTES:
            try:
                os.posix_fallocate(file.fileno(), held, piece)
                held += piece
                piece = min(piece, size - held)
            except OSError:
                piece //= 2
