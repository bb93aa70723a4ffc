"""The history of the SQL schema, kept by Alembic."""

from pathlib import Path

from alembic import command
from alembic.config import Config

from kinfold.store.database import Database


def migrate(database: Database) -> None:
    """Bring the schema up to date in one transaction, so that any number of processes can start together."""
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with database.write() as session:
        config.attributes["connection"] = session.connection()
        command.upgrade(config, "head")
