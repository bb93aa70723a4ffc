"""The `Cache` that analyses keep costly arrays in."""

import hashlib
import json
import logging
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kinfold.core.base.arrays import Array
from kinfold.store.backend import Backend
from kinfold.store.blobs import S3Blobs, StorageOutage
from kinfold.store.tables import Resource
from kinfold.worker.runtime.results import VERSIONS

_NAMES = "names.json"
log = logging.getLogger(__name__)


def owners_among(resource: Resource, inputs: Mapping[str, Resource]) -> list[str]:
    """A job's inputs, with first the one that the next job is most likely to have too."""
    order = {"genotypes": 0, "kinship": 1, "pedigree": 2}
    return [each.id for each in sorted(inputs.values(), key=lambda each: order.get(each.type, 3))] or [resource.id]


@dataclass(frozen=True)
class ArrayCache:
    """An item is filed under an input of the job that made it, so it is private to that project and is deleted with it.

    The cache only saves time: when it cannot be written or reached, the job goes on without.
    """

    backend: Backend
    owners: list[str]

    def get(self, key: str) -> Mapping[str, Array] | None:
        entries = [_entry(owner, key) for owner in self.owners]
        for entry in entries:
            if (arrays := self._read(entry)) is not None:
                return arrays
        if shared := self.backend.shared_cache:
            with suppress(StorageOutage, OSError):
                return next((self._read(entry) for entry in entries if self._download(shared, entry)), None)
        return None

    def put(self, key: str, arrays: Mapping[str, Array]) -> None:
        size = sum(array.nbytes for array in arrays.values())
        entry = _entry(self.owners[0], key)
        if not self.backend.local_cache.make_room(size):
            return
        try:
            self.backend.local_cache.add(entry, lambda folder: _write(arrays, folder))
        except OSError as error:
            log.warning("An array could not be cached: %s", error)
        else:
            threading.Thread(target=self._keep, args=[entry], daemon=True).start()

    def _read(self, entry: str) -> Mapping[str, Array] | None:
        with self.backend.local_cache.borrow(entry) as folder:
            if folder is None:
                return None
            names = json.loads((folder / _NAMES).read_text())
            return {name: np.asarray(np.load(folder / f"{i}.npy", mmap_mode="r")) for i, name in enumerate(names)}

    def _keep(self, entry: str) -> None:
        with suppress(StorageOutage, OSError), self.backend.local_cache.borrow(entry) as folder:
            self.backend.local_cache.sync(entry)
            if folder and self.backend.shared_cache:
                # The names go last: to other workers they are the sign that the item is whole.
                self.backend.shared_cache.upload(entry, folder, [*folder.glob("*.npy"), folder / _NAMES])

    def _download(self, shared: S3Blobs, entry: str) -> bool:
        blobs = {Path(blob.key).name: blob for blob in shared.list(entry)}
        if _NAMES not in blobs or not self.backend.local_cache.make_room(sum(blob.size for blob in blobs.values())):
            return False

        def fill(folder: Path) -> None:
            for name, blob in blobs.items():
                shared.download(blob, folder / name)
            if len(json.loads((folder / _NAMES).read_text())) != len(blobs) - 1:
                raise FileNotFoundError(f"{entry} is being evicted.")

        self.backend.local_cache.add(entry, fill)
        self.backend.local_cache.sync(entry)
        return True


def _entry(owner: str, key: str) -> str:
    """Another release may mean something else by the same key."""
    return f"{owner}/{hashlib.sha256(f'{VERSIONS} {key}'.encode()).hexdigest()}"


def _write(arrays: Mapping[str, Array], folder: Path) -> None:
    for index, array in enumerate(arrays.values()):
        np.save(folder / f"{index}.npy", array, allow_pickle=False)
    (folder / _NAMES).write_text(json.dumps(list(arrays)))
