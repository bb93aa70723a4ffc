"""Transactions on SQLite or PostgreSQL.

Writers take turns on both. A transaction lasts milliseconds, and the code inside may read, decide and write without a
thought for other processes.
"""

import fcntl
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, event, exc, inspect, make_url, text
from sqlalchemy.orm import Session

from kinfold.store import reserve
from kinfold.store.settings import Settings
from kinfold.store.tables import Installation

DATABASE_OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError)

_TAKE_TURN = {
    "sqlite": "BEGIN IMMEDIATE",
    # The server ends the transaction of a frozen process, which would otherwise keep every writer waiting. The limits
    # are set for each transaction, since a pooler such as PgBouncer may give the next one another connection.
    "postgresql": """SELECT set_config('idle_in_transaction_session_timeout', '10s', true),
        set_config('lock_timeout', '30s', true), pg_advisory_xact_lock(hashtext('kinfold'))""",
}
_CLOCK = {
    "sqlite": "SELECT (julianday('now') - 2440587.5) * 86400",
    "postgresql": "SELECT extract(epoch FROM clock_timestamp())",
}


class Database:
    def __init__(self, settings: Settings) -> None:
        url = make_url(settings.database_url or URL.create("sqlite", database=f"{settings.folder('')}/kinfold.db"))
        self._file = url.database if url.get_backend_name() == "sqlite" else None
        self.engine = _sqlite(url) if self._file else _postgresql(url)

    @property
    def place(self) -> str:
        """For messages, and so without a password."""
        return self._file or f"the PostgreSQL database {self.engine.url.database}"

    def is_installed(self) -> bool:
        """Whether Kinfold has ever run on it. Asking makes nothing."""
        if self._file and not Path(self._file).is_file():
            return False
        return inspect(self.engine).has_table(Installation.__tablename__)

    def read(self) -> Session:
        return Session(self.engine, expire_on_commit=False)

    @contextmanager
    def write(self) -> Iterator[Session]:
        with self._queue(), self.read() as session, session.begin():
            session.execute(text(_TAKE_TURN[self.engine.name]))
            yield session

    def _queue(self) -> AbstractContextManager[None]:
        # SQLite's own waiting is by sleep and retry, which is slow and unfair when many wait.
        return _sole_writer(self._file) if self._file else nullcontext()


def now(session: Session) -> float:
    """The database's clock, on which all hosts agree."""
    return float(session.scalars(text(_CLOCK[session.get_bind().dialect.name])).one())


@contextmanager
def _sole_writer(database: str) -> Iterator[None]:
    with Path(f"{database}.lock").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with reserve.lent_if_needed(Path(f"{database}.reserve")):
            yield


def _sqlite(url: URL) -> Engine:
    engine = create_engine(url, connect_args={"timeout": 30}, pool_size=10, max_overflow=40, hide_parameters=True)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # A rollback journal, because WAL mode can corrupt a database with several writers before SQLite 3.51.3.
        connection.executescript("PRAGMA foreign_keys=ON; PRAGMA journal_mode=TRUNCATE; PRAGMA synchronous=FULL")

    return engine


def _postgresql(url: URL) -> Engine:
    defaults = {"connect_timeout": "3", "tcp_user_timeout": "10000", "keepalives_idle": "10"}
    return create_engine(
        url.set(drivername="postgresql+psycopg", query={**defaults, **url.query}),
        connect_args={"prepare_threshold": None},  # A prepared statement would stay behind on a pooler's connection.
        pool_pre_ping=True,
        hide_parameters=True,
    )
