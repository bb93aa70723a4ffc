import subprocess

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from kinfold.store.tables import Table
from tests.harness.processes import KINFOLD, environment, kinfold


def test_the_migrations_build_the_tables_that_the_code_uses(backend):
    with backend.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Table.metadata) == []


def test_several_processes_can_start_together(tmp_path):
    command, settings = [*KINFOLD, "keys", "create"], environment(data_dir=tmp_path / "new")
    processes = [subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert len(kinfold("keys", "list", data_dir=tmp_path / "new").stdout.splitlines()) == 4
