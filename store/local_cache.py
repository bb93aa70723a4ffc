"""This host's cache: folders that can be fetched or computed again, evicted when least recently used."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kinfold.store import disk
from kinfold.store.settings import Settings

SYNCED = ".synced"


@dataclass(frozen=True)
class LocalCache:
    """An entry is named `<resource id>/<name>`, and goes when that resource does.

    It appears whole and at once, and is synced to disk later. What a power cut may have torn is dropped at start-up.
    """

    settings: Settings

    @property
    def root(self) -> Path:
        return self.settings.folder("cache")

    @contextmanager
    def borrow(self, entry: str) -> Iterator[Path | None]:
        """The entry's folder, safe from eviction meanwhile, or None."""
        folder: Path | None = None
        with ExitStack() as stack:
            with suppress(FileNotFoundError):
                stack.enter_context(disk.held(self.root / entry))
                folder = self.root / entry
            yield folder

    def make_room(self, size: int) -> bool:
        """Whether an entry of this size fits now. Trimming reads every entry, so small ones are left to the sweeper."""
        if size > self.settings.cache_size:
            return False
        if size > min(self.settings.cache_size / 1000, self._spare_disk()):
            self.trim(room=size)
        return size <= self._spare_disk()

    def _spare_disk(self) -> int:
        return shutil.disk_usage(self.root).free - self.settings.min_free_disk

    def add(self, entry: str, fill: Callable[[Path], None]) -> None:
        target = self.root / entry
        with disk.scratch(self.settings.folder("scratch")) as folder:
            fill(folder)
            target.parent.mkdir(exist_ok=True)
            try:
                folder.rename(target)
            except OSError:
                if not target.exists():  # Otherwise another process was quicker, with the same content.
                    raise

    def sync(self, entry: str) -> None:
        with self.borrow(entry) as folder:
            if folder:
                disk.sync(*folder.rglob("*"), folder)
                (folder / SYNCED).touch()

    def drop_unsynced(self) -> None:
        for folder in self.root.glob("*/*"):
            if not (folder / SYNCED).exists():
                disk.remove_unless_held(folder)

    def owners(self) -> list[str]:
        return [folder.name for folder in self.root.iterdir()]

    def drop(self, owner: str) -> None:
        for folder in (self.root / owner).glob("*"):
            disk.remove_unless_held(folder)
        with suppress(OSError):
            (self.root / owner).rmdir()

    def trim(self, room: int = 0) -> None:
        """Evict until `room` more bytes fit, within the cache's size and without filling the disk."""
        entries = sorted(self._entries())
        over_size = sum(size for _, size, _ in entries) - self.settings.cache_size
        excess = room + max(over_size, -self._spare_disk())
        for _, size, folder in entries:
            if excess > 0 and disk.remove_unless_held(folder):
                excess -= size

    def _entries(self) -> Iterator[tuple[float, int, Path]]:
        for owner in self.owners():
            with suppress(FileNotFoundError):
                for folder in (self.root / owner).iterdir():
                    yield folder.stat().st_mtime, sum(file.stat().st_size for file in disk.files_in(folder)), folder
