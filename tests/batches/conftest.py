import pytest

from tests.batches.breeding import Program


@pytest.fixture(scope="session")
def program():
    return Program.of()
