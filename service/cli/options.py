"""What the commands that run or manage a service share."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from pydantic import ValidationError

from kinfold.service.cli.library_caches import give_libraries_a_cache
from kinfold.store.settings import Settings

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from kinfold.store.database import Database

DataDir = Annotated[
    Path | None, typer.Option(help="The folder for this host's state. Default: KINFOLD_DATA_DIR, or ./kinfold-data.")
]


def stop(message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(1)


def load_settings(**options: object) -> Settings:
    """Options override the environment, and are put there for child processes. The data folder is made."""
    settings = _read_settings(**options)
    try:
        settings.folder("scratch")
    except OSError as error:
        stop(f"The data folder cannot be used: {error}. Choose another with --data-dir.")
    give_libraries_a_cache(settings.folder(""))
    try:
        tempfile.gettempdir()
    except FileNotFoundError:  # A read-only container has none, and Celery's pool cannot start without.
        os.environ["TMPDIR"] = str(settings.folder("tmp"))
    return settings


def _read_settings(**options: object) -> Settings:
    os.environ.update({f"KINFOLD_{name.upper()}": str(value) for name, value in options.items() if value is not None})
    try:
        return Settings()
    except ValidationError as error:
        stop("\n".join(f"KINFOLD_{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors()))


def existing_settings(data_dir: Path | None) -> Settings:
    """For a command that must not take a mistyped folder or URL for a new, empty service."""
    settings = _read_settings(data_dir=data_dir)
    advice = "Check --data-dir and KINFOLD_DATABASE_URL."
    if not (settings.database_url or os.path.isdir(settings.data_dir)):  # noqa: PTH112  Path.is_dir can raise.
        stop(f"There is no folder {settings.data_dir}. {advice}")
    with _opened(settings) as database:
        if not database.is_installed():
            stop(f"Kinfold has no data in {database.place}. {advice}")
    return load_settings()


@contextmanager
def _opened(settings: Settings) -> Iterator["Database"]:
    from kinfold.store.database import DATABASE_OUTAGES, Database

    database = Database(settings)
    try:
        yield database
    except DATABASE_OUTAGES as error:
        stop(f"The database cannot be reached: {str(error).splitlines()[0]}")
    finally:
        database.engine.dispose()


@contextmanager
def migrated(settings: Settings) -> Iterator["Database"]:
    from kinfold.store.migrations import migrate

    with _opened(settings) as database:
        migrate(database)
        yield database


@contextmanager
def transaction(settings: Settings) -> Iterator["Session"]:
    with migrated(settings) as database, database.write() as session:
        yield session
