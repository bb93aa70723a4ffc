"""The size and SHA-256 of every file in a folder, by which a copy of it can be known to be whole."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kinfold.store import disk

NAME = "manifest.json"
Entries = Mapping[str, Mapping[str, Any]]
"""`size` and `sha256`, by the file's path within the folder."""


def write(folder: Path) -> None:
    entries = {file.relative_to(folder).as_posix(): _measured(file) for file in sorted(disk.files_in(folder))}
    (folder / NAME).write_text(json.dumps({"sha256": _digest(entries), "files": entries}, indent=1))
    disk.sync(folder / NAME, folder, folder.parent)


def faults(folder: Path) -> Iterator[str]:
    try:
        manifest = json.loads((folder / NAME).read_bytes())
        is_whole = manifest["sha256"] == _digest(manifest["files"])
    except (ValueError, LookupError, TypeError):
        is_whole = False
    yield from differences(folder, manifest["files"]) if is_whole else [f"{NAME} has been changed or cut short"]


def differences(folder: Path, entries: Entries) -> Iterator[str]:
    for name, expected in entries.items():
        if not (folder / name).is_file():
            yield f"{name} is missing"
            continue
        found = _measured(folder / name)
        if found["size"] != expected["size"]:
            yield f"{name} has {found['size']:,} bytes, and should have {expected['size']:,}"
        elif found["sha256"] != expected["sha256"]:
            yield f"{name} does not match its checksum"


def _measured(file: Path) -> dict[str, Any]:
    return {fact: value for fact, value in disk.describe(file).items() if fact != "name"}


def _digest(entries: Entries) -> str:
    return hashlib.sha256(json.dumps(entries, sort_keys=True).encode()).hexdigest()
