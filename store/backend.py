"""Everything that a process stores things in, opened from the settings."""

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from kinfold.store.blobs import Blobs, FolderBlobs, S3Blobs, StorageOutage
from kinfold.store.database import DATABASE_OUTAGES, Database
from kinfold.store.settings import Settings
from kinfold.store.shelf import Shelf
from kinfold.store.tables import Installation, Resource

OUTAGES = (*DATABASE_OUTAGES, StorageOutage)
"""What is raised while the database or the storage is away. Trying again later can help."""


@dataclass(frozen=True)
class Backend:
    """`shared_cache` lets workers without a common disk use each other's arrays."""

    settings: Settings
    database: Database
    blobs: Blobs
    shelf: Shelf
    shared_cache: S3Blobs | None


def open_backend(settings: Settings, database: Database) -> Backend:
    """The database must have been migrated."""
    with database.read() as session:
        installation = session.scalars(select(Installation.id)).one()
        is_new = session.scalar(select(Resource.id).limit(1)) is None
    shelf = Shelf(settings)
    location = f"{(settings.storage_url or str(settings.folder('blobs'))).rstrip('/')}/{installation}"
    if location.startswith("s3://"):
        blobs = S3Blobs(location, shelf, is_new)
        return Backend(settings, database, blobs, shelf, S3Blobs(f"{location}-cache", shelf))
    return Backend(settings, database, FolderBlobs(Path(location.removeprefix("file://")), is_new), shelf, None)
