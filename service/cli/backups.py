"""The commands that back up and restore everything that the service holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kinfold.service.cli.options import DataDir, load_settings, migrated, stop

if TYPE_CHECKING:
    from kinfold.store.backend import Backend


def backup(folder: Annotated[Path, typer.Argument(help="A folder to make.")], data_dir: DataDir = None) -> None:
    """Copy all datasets, jobs and keys into a new folder. The service can keep running."""
    from kinfold.store.backup import back_up

    with _backend(data_dir) as backend:
        typer.echo(f"Backed up {back_up(backend, folder)} datasets and jobs into {folder}.")


def restore(folder: Annotated[Path, typer.Argument(help="A backup.")], data_dir: DataDir = None) -> None:
    """Fill an empty database and storage from a backup, before the service starts."""
    from kinfold.store.backup import restore

    with _backend(data_dir) as backend:
        typer.echo(f"Restored {restore(backend, folder)} datasets and jobs.")


@contextmanager
def _backend(data_dir: Path | None) -> Iterator["Backend"]:
    from kinfold.store.backend import open_backend
    from kinfold.store.backup import BackupError
    from kinfold.store.blobs import StorageOutage

    settings = load_settings(data_dir=data_dir)
    try:
        with migrated(settings) as database:
            yield open_backend(settings, database)
    except (BackupError, StorageOutage, OSError, ValueError) as error:
        stop(f"Failed: {error}")
