"""Folders on the local disk: syncing them, knowing whether a live process uses them, and checksums."""

import errno
import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kinfold.store.tables import new_id


def files_in(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def describe(file: Path) -> dict[str, str | int]:
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256")
    return {"name": file.name, "size": file.stat().st_size, "sha256": digest.hexdigest()}


def is_disk_full(error: BaseException) -> bool:
    # Libraries written in Rust pass on the system's words without its number. SQLite and numpy have words of their own.
    phrases = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "database or disk is full")
    is_short_write = isinstance(error, OSError) and re.search(
        r"requested and \d+ written|enough free space", str(error)
    )
    return bool(is_short_write) or any(phrase in str(error) for phrase in phrases)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync(*paths: Path) -> None:
    for path in paths:
        with _opened(path) as descriptor:
            os.fsync(descriptor)


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Keep `remove_unless_held` off a folder. The hold ends with the process, however that ends."""
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        os.utime(folder)  # Marks it as used, and raises if it was removed while we waited.
        yield


def remove_unless_held(folder: Path) -> bool:
    with suppress(BlockingIOError, FileNotFoundError), _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Renamed first, so that a crash leaves no half of a folder under the name of the whole.
        shutil.rmtree(folder.rename(folder.with_name(new_id("removed"))), ignore_errors=True)
        return True
    return False


def remove_if_abandoned(folder: Path) -> bool:
    """Remove a `scratch` folder whose process has died."""
    with _opened(folder.parent) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)  # Waits for whoever has made a folder here and is about to hold it.
    return remove_unless_held(folder)


@contextmanager
def scratch(parent: Path, name: str | None = None) -> Iterator[Path]:
    """A held, empty folder that is removed afterwards."""
    folder = parent / (name or new_id("scratch"))
    with ExitStack() as stack:
        with held(parent):
            folder.mkdir()
            stack.enter_context(held(folder))
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder
