"""A backup is a folder: the rows as JSON, the blobs that they name, and a manifest of checksums.

It restores into any database and storage, and into any later release.
"""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from alembic.util import CommandError
from sqlalchemy import Connection, MetaData, create_engine, insert, select, text, update
from sqlalchemy.orm import Session

from kinfold.store import disk, expiry, manifest, resources
from kinfold.store.backend import Backend
from kinfold.store.database import now
from kinfold.store.local_cache import SYNCED
from kinfold.store.migrations import upgrade
from kinfold.store.tables import UNFINISHED, Alias, Delivery, Installation, Key, Label, Mention, Resource, Use

Row = dict[str, Any]
Backup = dict[str, Any]
"""The rows of each table under its name, the webhooks' `secret`, the `schema` of the rows and the `format`."""
Inspector = Callable[[Row, Path], Iterator[str]]
"""Says what is wrong with the files of a resource's result, which this layer cannot read."""

FORMAT = 2
"""Format 1 has no manifest, and does not name its format."""
_ROWS = "rows.json"
_MOST_FAULTS = 10
# Steps are left out: restored work that had not ended starts again from its beginning.
_TABLES = (Resource, Label, Use, Mention, Alias, Key, Delivery)


class BackupError(Exception):
    pass


def is_empty(session: Session) -> bool:
    return not any(session.scalar(select(table.id).limit(1)) for table in (Resource, Key))


def back_up(backend: Backend, target: Path, inspect: Inspector) -> int:
    """Safe while the service runs. Returns the number of datasets and jobs, or leaves nothing."""
    target.mkdir(mode=0o700, parents=True)
    with ExitStack() as unless_whole:
        unless_whole.callback(shutil.rmtree, target, ignore_errors=True)
        backup = _copy_all(backend, target)
        # A manifest vouches only for the copy, so what was copied is held against the rows.
        _refuse("The service's storage has lost data", _faults_by_rows(backup, target, inspect))
        (target / _ROWS).write_text(json.dumps(backup))
        disk.sync(*target.rglob("*"))
        manifest.write(target)
        unless_whole.pop_all()
    return len(backup["resources"])


def verified(source: Path, inspect: Inspector) -> Backup:
    """The backup's rows in this release's schema, once every file is known to be whole."""
    damaged = f"The backup in {source} is damaged"
    if has_manifest := (source / manifest.NAME).exists():
        _refuse(damaged, manifest.faults(source))
    backup = _read_rows(source)
    if backup.get("format", 1) == 1:
        _refuse(damaged, _faults_by_rows(backup, source, inspect))
    elif not has_manifest:
        raise BackupError(f"{damaged}: {manifest.NAME} is missing.")
    return _in_this_schema(backup)


def restore(backend: Backend, source: Path, backup: Backup) -> None:
    """Into a database without datasets, jobs or keys. The rows appear together, after all the files."""
    with backend.database.read() as session:
        _need_empty(session)
    for name in (name for resource in backup["resources"] for name in _folders(resource)):
        with backend.draft() as draft:
            backend.blobs.put(name, _writable_copy(source / name, draft))
    with backend.database.write() as session:
        _need_empty(session)
        session.execute(update(Installation).values(secret=backup["secret"]))
        for table in _TABLES:
            if rows := backup[table.__tablename__]:
                session.execute(insert(table), rows)
        # What has expired since the backup gets its time anew, or it would be deleted at once.
        for resource in session.scalars(select(Resource).where(Resource.expires_at <= now(session))).all():
            expiry.start_clock(session, resource)
        for resource_id in session.scalars(select(Resource.id).where(Resource.status.in_(UNFINISHED))).all():
            resources.queue(session, resource_id, resources.Demand())


def _writable_copy(folder: Path, target: Path) -> Path:
    """Without the permissions of a backup that is kept read-only, under which nothing could be deleted."""
    for file in disk.files_in(folder):
        copy = target / file.relative_to(folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return target


def _need_empty(session: Session) -> None:
    if not is_empty(session):
        raise BackupError("The database already holds datasets, jobs or keys. Restore into an empty one.")


def _dump(connection: Connection) -> Backup:
    tables = {table.__tablename__: connection.execute(select(table)).mappings().all() for table in _TABLES}
    return {
        "format": FORMAT,
        "schema": connection.scalars(text("SELECT version_num FROM alembic_version")).one(),
        "secret": connection.scalars(select(Installation.secret)).one(),
        **{name: list(map(dict, rows)) for name, rows in tables.items()},
    }


def _copy_all(backend: Backend, target: Path) -> Backup:
    """If an alias has moved meanwhile and what it left is gone, a later state is taken, or the alias would be lost."""
    while True:
        with backend.database.write() as session:
            backup = _dump(session.connection())
        deleted = {resource["id"] for resource in backup["resources"] if not _copy(backend, resource, target)}
        if not any(alias["resource_id"] in deleted for alias in backup["aliases"]):
            break
        for folder in target.iterdir():
            shutil.rmtree(folder)
    for resource_id in deleted:
        shutil.rmtree(target / resource_id, ignore_errors=True)
    for name in (table.__tablename__ for table in _TABLES):
        backup[name] = [row for row in backup[name] if not _refers_to(row, deleted)]
    return backup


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


def _read_rows(source: Path) -> Backup:
    try:
        backup: Backup = json.loads((source / _ROWS).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise BackupError(f"There is no whole backup in {source}: it has no {_ROWS}.") from None
    except ValueError:
        raise BackupError(f"The backup in {source} is damaged: {_ROWS} cannot be read.") from None
    if backup.get("format", 1) > FORMAT:
        raise _from_later_release()
    return backup


def _faults_by_rows(backup: Backup, folder: Path, inspect: Inspector) -> Iterator[str]:
    for resource in backup["resources"]:
        uploads = resources.upload_folder(resource["id"])
        yield from manifest.differences(folder, {f"{uploads}/{file['name']}": file for file in resource["files"]})
        if output := resource["output"]:
            yield from (f"{output}: {fault}" for fault in inspect(resource, folder / output))


def _refuse(subject: str, faults: Iterator[str]) -> None:
    if found := list(faults):
        more = [f"and {len(found) - _MOST_FAULTS} more"] if len(found) > _MOST_FAULTS else []
        raise BackupError("\n  ".join([f"{subject}:", *found[:_MOST_FAULTS], *more]))


def _in_this_schema(backup: Backup) -> Backup:
    """The rows go through the migrations that a database of their age would, in one that is held in memory."""
    engine = create_engine("sqlite://")
    with engine.begin() as connection:
        try:
            upgrade(connection, backup["schema"])
        except CommandError:
            raise _from_later_release() from None
        then = MetaData()
        then.reflect(connection)
        connection.execute(update(then.tables["installation"]).values(secret=backup["secret"]))
        for table in then.sorted_tables:
            if rows := backup.get(table.name):
                connection.execute(insert(table), rows)
        upgrade(connection)
        current = _dump(connection)
    engine.dispose()
    return current


def _from_later_release() -> BackupError:
    return BackupError("The backup was made by a later release of Kinfold. Upgrade, and restore it then.")
