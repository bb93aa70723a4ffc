import os

import numpy as np
import pytest

from kinfold.store import disk, sweep
from kinfold.worker.runtime.cache import ArrayCache
from tests.harness.api import eventually
from tests.store.conftest import new_backend


def add(local_cache, name, size=40_000):
    assert local_cache.make_room(size)
    local_cache.add(f"ds_1/{name}", lambda folder: (folder / "item").write_bytes(bytes(size)))


def names(local_cache):
    return {folder.name for folder in local_cache.root.glob("*/*")}


def test_arrays_come_back_as_they_were_and_read_only(backend):
    arrays = {"a/b": np.asfortranarray(np.eye(3, dtype=np.float32)[:2]), "none": np.zeros((0, 3)), "one": np.array(2.5)}
    ArrayCache(backend, ["ds_1"]).put("key", arrays)
    found = ArrayCache(backend, ["ds_2", "ds_1"]).get("key")
    np.testing.assert_equal(found, arrays)
    assert (found["a/b"].dtype, found["a/b"].flags.f_contiguous) == (np.float32, True)
    with pytest.raises(ValueError, match="read-only"):
        found["a/b"][0, 0] = 2
    assert ArrayCache(backend, ["ds_2"]).get("key") is None
    eventually(lambda: list(backend.local_cache.root.glob("*/*/.synced")))


def test_an_item_larger_than_the_cache_evicts_nothing(backend):
    add(backend.local_cache, "small")
    ArrayCache(backend, ["ds_1"]).put("key", {"large": np.zeros(20_000)})
    assert names(backend.local_cache) == {"small"}


def test_the_least_recently_used_goes_first_unless_it_is_in_use(backend):
    local_cache = backend.local_cache
    add(local_cache, "a"), add(local_cache, "b")
    os.utime(local_cache.root / "ds_1/b", (0, 0))
    add(local_cache, "c")
    assert names(local_cache) == {"a", "c"}
    with local_cache.borrow("ds_1/a") as folder:
        os.utime(folder, (0, 0))
        add(local_cache, "d")
    assert names(local_cache) == {"a", "d"}


def test_what_a_power_cut_may_have_torn_is_dropped(backend):
    add(backend.local_cache, "synced"), add(backend.local_cache, "unsynced")
    backend.local_cache.sync("ds_1/synced")
    backend.local_cache.drop_unsynced()
    assert names(backend.local_cache) == {"synced"}


def test_only_abandoned_scratch_folders_are_swept(backend):
    parent = backend.settings.folder("scratch")
    (parent / "abandoned").mkdir()
    with disk.scratch(parent) as held:
        sweep.sweep_host(backend)
        assert list(parent.iterdir()) == [held]


def test_a_new_upload_and_another_databases_blobs_are_not_swept(tmp_path):
    ours, theirs = (new_backend(tmp_path / name, storage_url=str(tmp_path / "blobs")) for name in ("ours", "theirs"))
    for backend in (ours, theirs):
        (folder := tmp_path / "upload").mkdir()
        (folder / "plots.csv").touch()
        backend.blobs.put("ds_1/upload", folder)
    sweep.sweep_storage(ours, grace=600)
    assert len(ours.blobs.list()) == 1
    sweep.sweep_storage(ours, grace=-1)
    assert (len(ours.blobs.list()), len(theirs.blobs.list())) == (0, 1)
