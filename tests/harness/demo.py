"""One run of `kinfold demo`, for all the tests that start from its files."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.harness.processes import kinfold


@dataclass(frozen=True)
class Demo:
    folder: Path
    printed: str


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    ended = kinfold("demo", "--out", folder)
    assert ended.returncode == 0, ended.stderr
    return Demo(folder, ended.stdout)
