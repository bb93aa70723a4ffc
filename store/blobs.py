"""Immutable folders of files, on a disk or in S3-compatible storage, each named `<resource id>/<name>`."""

import errno
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Protocol

import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from kinfold.store import disk
from kinfold.store.local_cache import LocalCache
from kinfold.store.tables import new_id


class StorageOutage(Exception):
    """The storage cannot be reached just now."""


@dataclass(frozen=True)
class Blob:
    key: str
    size: int
    modified: float


class Blobs(Protocol):
    def put(self, name: str, folder: Path) -> None:
        """Store a folder durably, which may move it. It counts as whole only once SQL refers to it."""

    def local(self, name: str, part: str = "") -> AbstractContextManager[Path]:
        """The folder on this host's disk, not to be written to. Only what lies under `part` is sure to be there."""

    def list(self, name: str = "") -> list[Blob]: ...

    def delete(self, name: str) -> None: ...

    def check(self) -> None:
        """Raise `StorageOutage` unless the storage answers."""


class FolderBlobs:
    def __init__(self, root: Path, is_new: bool) -> None:
        self._root = root
        if is_new:
            root.mkdir(parents=True, exist_ok=True)

    def put(self, name: str, folder: Path) -> None:
        self.check()
        target = self._root / name
        target.parent.mkdir(exist_ok=True)
        disk.sync(*folder.rglob("*"), folder)
        with suppress(FileExistsError):
            _move(folder, target)
        disk.sync(target.parent, self._root)

    def local(self, name: str, part: str = "") -> AbstractContextManager[Path]:
        self.check()
        return nullcontext(self._root / name)

    def list(self, name: str = "") -> list[Blob]:
        blobs = []
        with suppress(FileNotFoundError):
            for file in disk.files_in(self._root / name):
                status = file.stat()
                blobs.append(Blob(file.relative_to(self._root).as_posix(), status.st_size, status.st_ctime))
        return blobs

    def delete(self, name: str) -> None:
        shutil.rmtree(self._root / name, ignore_errors=True)

    def check(self) -> None:
        if not self._root.is_dir():
            raise StorageOutage(f"The folder {self._root} is missing.")


def _move(folder: Path, target: Path) -> None:
    """Make `target` appear whole or not at all, even from another file system."""
    try:
        folder.rename(target)
    except OSError as error:
        if error.errno == errno.ENOTEMPTY:
            raise FileExistsError(target) from error
        if error.errno != errno.EXDEV:
            raise
        with disk.scratch(target.parent, new_id("copy")) as copy:
            shutil.copytree(folder, copy, dirs_exist_ok=True)
            disk.sync(*copy.rglob("*"), copy)
            _move(copy, target)


@contextmanager
def _reaching_s3() -> Iterator[None]:
    try:
        yield
    except BaseError as error:
        raise StorageOutage(str(error).partition("\n")[0]) from error


# obstore's time-outs bound whole requests, however steadily their bytes flow. So no more than `_IN_FLIGHT` bytes are
# under way at once, and they get `_TRANSFER_SECONDS`: enough at 0.5 Mbit/s.
_IN_FLIGHT = 2**25
_TRANSFER_SECONDS = 600
_SILENCE_SECONDS = 60
_PROBE_SECONDS = 5
_PART = 2**23
_MOST_PARTS = 10_000
_SMALL_FILE = 2**20


def _s3_store(url: str, seconds: float, silence: float) -> S3Store:
    return S3Store.from_url(
        url,
        client_options={
            "allow_http": True,
            "connect_timeout": timedelta(seconds=3),
            "timeout": timedelta(seconds=seconds),
            "read_timeout": timedelta(seconds=silence),
        },
        retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=5)},
    )


class S3Blobs:
    """Endpoint and credentials come from the usual `AWS_*` variables. What is read is kept in the local cache."""

    def __init__(self, url: str, local_cache: LocalCache, is_new: bool = False) -> None:
        self._url = url
        self._local_cache = local_cache
        self._is_new = is_new
        self._store = _s3_store(url, _TRANSFER_SECONDS, _SILENCE_SECONDS)

    @cached_property
    def _for_large_writes(self) -> S3Store:
        """A server is silent for as long as a request is being sent."""
        return _s3_store(self._url, _TRANSFER_SECONDS, _TRANSFER_SECONDS)

    @cached_property
    def _for_probes(self) -> S3Store:
        return _s3_store(self._url, _PROBE_SECONDS, _PROBE_SECONDS)

    def put(self, name: str, folder: Path) -> None:
        self.upload(name, folder, disk.files_in(folder))

    def upload(self, name: str, folder: Path, files: Iterable[Path]) -> None:
        with _reaching_s3():
            for file in files:
                size = file.stat().st_size
                store = self._for_large_writes if size > _SMALL_FILE else self._store
                key = f"{name}/{file.relative_to(folder).as_posix()}"
                part = max(_PART, ceil(size / _MOST_PARTS))
                obstore.put(store, key, file, chunk_size=part, max_concurrency=max(_IN_FLIGHT // part, 1))

    @contextmanager
    def local(self, name: str, part: str = "") -> Iterator[Path]:
        entry = f"{name}+{part}"
        while True:
            with self._local_cache.borrow(entry) as folder:
                if folder:
                    yield folder
                    return
            self._fetch(name, part, entry)

    def _fetch(self, name: str, part: str, entry: str) -> None:
        blobs = self.list(f"{name}/{part}")

        def download(folder: Path) -> None:
            for blob in blobs:
                self.download(blob, folder / blob.key.removeprefix(f"{name}/"))

        self._local_cache.make_room(sum(blob.size for blob in blobs))
        self._local_cache.add(entry, download)
        self._local_cache.sync(entry)

    def download(self, blob: Blob, target: Path) -> None:
        """In ranges, so that the time-out bounds a request and not the size of a file."""
        target.parent.mkdir(parents=True, exist_ok=True)
        with _reaching_s3(), target.open("wb") as file:
            for start in range(0, blob.size, _IN_FLIGHT):
                end = min(start + _IN_FLIGHT, blob.size)
                file.write(obstore.get_range(self._store, blob.key, start=start, end=end))

    def list(self, name: str = "") -> list[Blob]:
        with _reaching_s3():
            found = obstore.list(self._store, name.rstrip("/") or None).collect()
        return [Blob(each["path"], each["size"], each["last_modified"].timestamp()) for each in found]

    def delete(self, name: str) -> None:
        if keys := [blob.key for blob in self.list(name)]:
            with _reaching_s3(), suppress(FileNotFoundError):
                obstore.delete(self._store, keys)

    def check(self) -> None:
        with _reaching_s3():
            try:
                obstore.list(self._for_probes, "probe").collect()
            except BaseError as error:
                if not (self._is_new and "NoSuchBucket" in str(error)):
                    raise
                self._make_bucket()

    def _make_bucket(self) -> None:
        """SeaweedFS makes one at the first write. Other services refuse, and their operator makes it."""
        try:
            obstore.put(self._store, "probe", b"")
            obstore.delete(self._store, "probe")
        except FileNotFoundError:
            raise StorageOutage("The bucket in KINFOLD_STORAGE_URL does not exist. Create it.") from None
