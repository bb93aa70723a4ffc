"""Transactions on SQLite or PostgreSQL.

Writers take turns on both. A transaction lasts milliseconds, and the code inside may read, decide and write without a
thought for other processes.
"""

import fcntl
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, exc, make_url, text
from sqlalchemy.orm import Session

from kinfold.store.settings import Settings

DATABASE_OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError)

_TAKE_TURN = {"sqlite": "BEGIN IMMEDIATE", "postgresql": "SELECT pg_advisory_xact_lock(hashtext('kinfold'))"}
_CLOCK = {
    "sqlite": "SELECT (julianday('now') - 2440587.5) * 86400",
    "postgresql": "SELECT extract(epoch FROM clock_timestamp())",
}


class Database:
    def __init__(self, settings: Settings) -> None:
        url = make_url(settings.database_url or URL.create("sqlite", database=f"{settings.folder('')}/kinfold.db"))
        self._file = url.database if url.get_backend_name() == "sqlite" else None
        self.engine = _sqlite(url) if self._file else _postgresql(url)

    def read(self) -> Session:
        return Session(self.engine, expire_on_commit=False)

    @contextmanager
    def write(self) -> Iterator[Session]:
        with self._queue(), self.read() as session, session.begin():
            session.execute(text(_TAKE_TURN[self.engine.name]))
            yield session

    def _queue(self) -> AbstractContextManager[None]:
        # SQLite's own waiting is by sleep and retry, which is slow and unfair when many wait.
        return _locked(Path(f"{self._file}.lock")) if self._file else nullcontext()


def now(session: Session) -> float:
    """The database's clock, on which all hosts agree."""
    return float(session.scalars(text(_CLOCK[session.get_bind().dialect.name])).one())


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _sqlite(url: URL) -> Engine:
    engine = create_engine(url, connect_args={"timeout": 30}, pool_size=10, max_overflow=40, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # A rollback journal, because WAL mode can corrupt a database with several writers before SQLite 3.51.3.
        connection.executescript("PRAGMA foreign_keys=ON; PRAGMA journal_mode=TRUNCATE; PRAGMA synchronous=FULL")

    return engine


def _postgresql(url: URL) -> Engine:
    # The server ends the transaction of a frozen process, which would otherwise keep every writer waiting.
    options = "-c idle_in_transaction_session_timeout=10s -c lock_timeout=30s"
    return create_engine(
        url.set(drivername="postgresql+psycopg"),
        connect_args={"connect_timeout": 3, "tcp_user_timeout": 10_000, "keepalives_idle": 10, "options": options},
        pool_pre_ping=True,
        hide_parameters=True,
    )
