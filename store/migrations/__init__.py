"""The history of the SQL schema, kept by Alembic."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import Connection

from kinfold.store.database import Database


def migrate(database: Database) -> None:
    """Bring the schema up to date in one transaction, so that any number of processes can start together."""
    with database.write() as session:
        upgrade(session.connection())


def upgrade(connection: Connection, revision: str = "head") -> None:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    config.attributes["connection"] = connection
    command.upgrade(config, revision)
