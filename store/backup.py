"""A backup is a folder: the rows as JSON, and the blobs that they name. It restores into any database and storage."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sqlalchemy import insert, select, text, update
from sqlalchemy.orm import Session

from kinfold.store import disk, resources
from kinfold.store.backend import Backend
from kinfold.store.shelf import SYNCED
from kinfold.store.tables import UNFINISHED, Delivery, Installation, Key, Label, Resource, Use

Row = dict[str, Any]
_ROWS = "rows.json"
# Steps are left out: restored work that had not ended starts again from its beginning.
_TABLES = (Resource, Label, Use, Key, Delivery)


class BackupError(Exception):
    pass


def back_up(backend: Backend, target: Path) -> int:
    """Safe while the service runs. Returns the number of datasets and jobs."""
    target.mkdir(mode=0o700, parents=True)
    with backend.database.write() as session:
        rows = {table.__tablename__: _rows(session, table) for table in _TABLES}
        head = {"schema": _schema(session), "secret": session.scalars(select(Installation.secret)).one()}
    deleted = {resource["id"] for resource in rows["resources"] if not _copy(backend, resource, target)}
    kept = {name: [row for row in table if not _refers_to(row, deleted)] for name, table in rows.items()}
    disk.sync(*target.rglob("*"))
    (target / _ROWS).write_text(json.dumps(head | kept))  # Last, as the sign that the backup is whole.
    disk.sync(target / _ROWS, target)
    return len(kept["resources"])


def restore(backend: Backend, source: Path) -> int:
    """Into a database without datasets, jobs or keys. The rows appear together, after all the files."""
    backup = json.loads((source / _ROWS).read_text())
    with backend.database.read() as session:
        _check_target(session, backup["schema"])
    for name in (name for resource in backup["resources"] for name in _folders(resource)):
        with disk.scratch(backend.settings.folder("scratch")) as scratch:
            backend.blobs.put(name, shutil.copytree(source / name, scratch / "files"))
    with backend.database.write() as session:
        _check_target(session, backup["schema"])
        session.execute(update(Installation).values(secret=backup["secret"]))
        for table in _TABLES:
            if rows := backup[table.__tablename__]:
                session.execute(insert(table), rows)
        for resource_id in session.scalars(select(Resource.id).where(Resource.status.in_(UNFINISHED))).all():
            resources.queue(session, resource_id, resources.Demand())
    return len(backup["resources"])


def _rows(session: Session, table: Any) -> list[Row]:
    return [dict(row) for row in session.execute(select(table.__table__)).mappings()]


def _schema(session: Session) -> str:
    return str(session.scalars(text("SELECT version_num FROM alembic_version")).one())


def _folders(resource: Row) -> Iterator[str]:
    if resource["files"]:
        yield resources.upload_folder(resource["id"])
    if resource["output"]:
        yield resource["output"]


def _copy(backend: Backend, resource: Row, target: Path) -> bool:
    """False if the resource was deleted meanwhile. Its row goes before its files do, so a look at the row tells."""
    failure = None
    try:
        for name in _folders(resource):
            with backend.blobs.local(name) as folder:
                shutil.copytree(folder, target / name, ignore=lambda *_: [SYNCED])
    except OSError as error:
        failure = error
    with backend.database.read() as session:
        exists = session.get(Resource, resource["id"]) is not None
    if exists and failure:
        raise failure
    return exists


def _refers_to(row: Row, ids: set[str]) -> bool:
    return any(row.get(column) in ids for column in ("id", "resource_id", "user_id", "used_id"))


def _check_target(session: Session, schema: str) -> None:
    if schema != _schema(session):
        raise BackupError("The backup was made by another release. Restore it with that one, and then upgrade.")
    if any(session.scalar(select(table.id).limit(1)) for table in (Resource, Key)):
        raise BackupError("The database already holds datasets, jobs or keys. Restore into an empty one.")
