import pytest

from kinfold.store.backend import open_backend
from kinfold.store.database import Database
from kinfold.store.migrations import migrate
from kinfold.store.settings import Settings


def new_backend(folder, **more):
    """Whatever the environment names, this touches only `folder`."""
    settings = Settings(**{"data_dir": folder, "database_url": None, "storage_url": None, "min_free_disk": 0} | more)
    migrate(database := Database(settings))
    return open_backend(settings, database)


@pytest.fixture
def backend(tmp_path):
    return new_backend(tmp_path, cache_size=100_000)
