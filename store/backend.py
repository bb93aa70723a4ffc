"""Everything that a process stores things in, opened from the settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from kinfold.store import disk
from kinfold.store.blobs import Blobs, FolderBlobs, S3Blobs, StorageOutage
from kinfold.store.database import DATABASE_OUTAGES, Database
from kinfold.store.local_cache import LocalCache
from kinfold.store.settings import Settings
from kinfold.store.tables import Installation, Resource

OUTAGES = (*DATABASE_OUTAGES, StorageOutage)
"""What is raised while the database or the storage is away. Trying again later can help."""


@dataclass(frozen=True)
class Backend:
    """`shared_cache` lets workers without a common disk use each other's arrays."""

    settings: Settings
    database: Database
    blobs: Blobs
    local_cache: LocalCache
    shared_cache: S3Blobs | None

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty folder that `blobs.put` may move away. Otherwise it is removed afterwards."""
        with disk.scratch(self.settings.folder("scratch")) as scratch:
            (scratch / "files").mkdir()
            yield scratch / "files"


def open_backend(settings: Settings, database: Database) -> Backend:
    """The database must have been migrated."""
    with database.read() as session:
        installation = session.scalars(select(Installation.id)).one()
        is_new = session.scalar(select(Resource.id).limit(1)) is None
    local_cache = LocalCache(settings)
    location = f"{(settings.storage_url or str(settings.folder('blobs'))).rstrip('/')}/{installation}"
    if location.startswith("s3://"):
        blobs = S3Blobs(location, local_cache, is_new)
        return Backend(settings, database, blobs, local_cache, S3Blobs(f"{location}-cache", local_cache))
    return Backend(settings, database, FolderBlobs(Path(location.removeprefix("file://")), is_new), local_cache, None)
