"""The commands that back up and restore everything that the service holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from kinfold.service.cli.library_caches import give_libraries_a_cache
from kinfold.service.cli.options import DataDir, existing_settings, load_settings, migrated, stop
from kinfold.store.settings import Settings


def backup(
    folder: Annotated[Path, typer.Argument(help="A folder to make.")],
    data_dir: DataDir = None,
    verify: Annotated[bool, typer.Option("--verify", help="Make nothing: check the backup in this folder.")] = False,
    allow_empty: Annotated[bool, typer.Option("--allow-empty", help="Back up a service that holds nothing.")] = False,
) -> None:
    """Copy all datasets, jobs and keys into a new folder. The service can keep running."""
    with _stopping_on_failure():
        if verify:
            _verify(folder)
        else:
            _back_up(existing_settings(data_dir), folder, allow_empty)


def _back_up(settings: Settings, folder: Path, allow_empty: bool) -> None:
    from kinfold.store.backend import open_backend
    from kinfold.store.backup import back_up, is_empty
    from kinfold.worker.runtime.inspection import faults

    with migrated(settings) as database:
        with database.read() as session:
            if is_empty(session) and not allow_empty:
                stop(
                    f"There are no datasets, jobs or keys in {database.place}. "
                    "Check --data-dir and KINFOLD_DATABASE_URL. If they are right, pass --allow-empty."
                )
        count = back_up(open_backend(settings, database), folder, faults)
    typer.echo(f"Backed up {count} datasets and jobs into {folder}.")


def _verify(folder: Path) -> None:
    give_libraries_a_cache()

    from kinfold.store import manifest
    from kinfold.store.backup import verified
    from kinfold.worker.runtime.inspection import faults

    count = len(verified(folder, faults)["resources"])
    typer.echo(f"The backup of {count} datasets and jobs in {folder} is whole.")
    if not (folder / manifest.NAME).exists():
        typer.echo("It has no manifest: its uploads match their checksums, but its results were only opened.")


def restore(folder: Annotated[Path, typer.Argument(help="A backup.")], data_dir: DataDir = None) -> None:
    """Check a backup, and fill an empty database and storage from it, before the service starts."""
    give_libraries_a_cache()

    from kinfold.store.backend import open_backend
    from kinfold.store.backup import restore, verified
    from kinfold.worker.runtime.inspection import faults

    with _stopping_on_failure():
        rows = verified(folder, faults)
        settings = load_settings(data_dir=data_dir)
        with migrated(settings) as database:
            restore(open_backend(settings, database), folder, rows)
    typer.echo(f"Restored {len(rows['resources'])} datasets and jobs.")


@contextmanager
def _stopping_on_failure() -> Iterator[None]:
    from kinfold.store.backup import BackupError
    from kinfold.store.blobs import StorageOutage

    try:
        yield
    except (BackupError, StorageOutage, OSError, ValueError) as error:
        stop(f"Failed: {error}")
