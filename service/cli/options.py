"""What the commands that run or manage a service share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from pydantic import ValidationError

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
    """Options override the environment, and are put there for child processes."""
    os.environ.update({f"KINFOLD_{name.upper()}": str(value) for name, value in options.items() if value is not None})
    try:
        settings = Settings()
        settings.folder("scratch")
    except ValidationError as error:
        stop("\n".join(f"KINFOLD_{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors()))
    except OSError as error:
        stop(f"The data folder cannot be used: {error}. Choose another with --data-dir.")
    return settings


@contextmanager
def migrated(settings: Settings) -> Iterator["Database"]:
    from kinfold.store.database import DATABASE_OUTAGES, Database
    from kinfold.store.migrations import migrate

    database = Database(settings)
    try:
        migrate(database)
        yield database
    except DATABASE_OUTAGES as error:
        stop(f"The database cannot be reached: {str(error).splitlines()[0]}")
    finally:
        database.engine.dispose()


@contextmanager
def transaction(settings: Settings) -> Iterator["Session"]:
    with migrated(settings) as database, database.write() as session:
        yield session
