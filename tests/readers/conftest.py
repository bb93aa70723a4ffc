import pytest

from tests.readers.uploading import Uploader


@pytest.fixture
def upload(tmp_path):
    return Uploader(tmp_path)
