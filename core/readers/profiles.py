"""The size and shape of an uploaded file, judged from its start, without unpacking or reading the rest."""

import gzip
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from kinfold.core.readers.containers import ARCHIVE_ERRORS, MAX_MEMBERS, is_workbook
from kinfold.core.readers.files import (
    BCF,
    GZIP,
    MAX_LINE,
    PLINK,
    RATIO_FROM,
    XLS,
    ZIP,
    is_packed_too_tightly,
)

_SAMPLES = 2**21
"""The bytes that are looked at in all the files together, unless their lines are longer."""
_XML_PER_PACKED_BYTE = 10
_XML_PER_BINARY_BYTE = 3


@dataclass(frozen=True)
class Profile:
    """`size` is in unpacked bytes, of which `sample` has the first. Of a workbook it is the size as XML."""

    name: str
    size: float
    sample: bytes = b""
    is_workbook: bool = False

    @cached_property
    def lines(self) -> list[bytes]:
        """The whole lines of the sample, less the comments above a VCF."""
        lines = [line for line in self.sample.replace(b"\0", b"").splitlines() if line and not line.startswith(b"##")]
        return (lines if len(self.sample) >= self.size else lines[:-1]) or lines[-1:] or [b""]

    @cached_property
    def line_length(self) -> float:
        """Of a typical row. A header of names can be far longer than a row of calls."""
        body = self.lines[len(self.lines) // 2 :]
        bytes_per_character = len(self.sample) / max(len(self.sample) - self.sample.count(0), 1)
        return (sum(map(len, body)) / len(body) + 1) * min(bytes_per_character, 2) or 1

    @property
    def rows(self) -> float:
        return len(self.lines) if len(self.sample) >= self.size else self.size / self.line_length

    @cached_property
    def columns(self) -> int:
        """At the commonest separator, in a few rows, so that a title or one long note does not count."""
        some = self.lines[len(self.lines) // 2 :][:5]
        return sorted(map(_width, some))[(len(some) - 1) // 2]

    @property
    def is_json(self) -> bool:
        return re.match(rb"[\x80-\xff\s\0]*[\[{][\s\0]*[{\"]", self.sample) is not None


def profiles(uploads: Sequence[Path]) -> Iterator[Profile]:
    """Of each file, or each member of an archive. One that its reader will refuse, before it holds much, has none."""
    for path in uploads:
        with suppress(*ARCHIVE_ERRORS):
            yield from _of_upload(path, 1 / len(uploads))


def _of_upload(path: Path, share: float) -> Iterator[Profile]:
    with path.open("rb") as file:
        if file.read(4) != ZIP:
            yield _of_stream(path.name, file, path.stat().st_size, share)
            return
        archive = zipfile.ZipFile(file)
        members = archive.infolist()
        unpacked = sum(member.file_size for member in members)
        if len(members) > 2 * MAX_MEMBERS or is_packed_too_tightly(path.stat().st_size, unpacked):
            return
        if is_workbook(archive):
            texts = (member for member in members if member.filename.endswith((".xml", ".bin")))
            weighted = (m.file_size * (_XML_PER_BINARY_BYTE if m.filename.endswith(".bin") else 1) for m in texts)
            yield Profile(path.name, sum(weighted), is_workbook=True)
            return
        for member in members:
            with archive.open(member) as stream:
                yield _of_stream(member.filename, stream, member.file_size, share / len(members))


def _of_stream(name: str, stream: IO[bytes], size: int, share: float) -> Profile:
    stream.seek(0)
    start = stream.read(4)
    stream.seek(0)
    if start in (ZIP, XLS):
        return Profile(name, size * (_XML_PER_PACKED_BYTE if start == ZIP else _XML_PER_BINARY_BYTE), is_workbook=True)
    if not start.startswith(GZIP):
        return Profile(name, size, _sample(stream, share))
    with gzip.GzipFile(fileobj=stream) as unpacking:
        sample = _sample(unpacking, share)
        if not unpacking.read(1):
            return Profile(name, len(sample), sample)
    unpacked = size * len(sample) / stream.tell()
    return Profile(name, RATIO_FROM if is_packed_too_tightly(size, unpacked) else unpacked, sample)


def _sample(stream: IO[bytes] | gzip.GzipFile, share: float) -> bytes:
    """Doubled until it holds a few rows, for a row of calls can take megabytes."""
    sample = stream.read(max(int(share * _SAMPLES), 2**12))
    while len(sample) < share * MAX_LINE and not _has_rows(sample) and (more := stream.read(len(sample))):
        sample += more
    return sample


def _has_rows(sample: bytes) -> bool:
    if sample.startswith(PLINK):
        return True
    if sample.startswith(BCF):
        return b"\n\0" in sample
    return max(sample.count(b"\n"), sample.count(b"\r")) - sample.count(b"\n##") > 4 or b'{"' in sample[:9]


def _width(line: bytes) -> int:
    separators = max(line.count(separator) for separator in (b",", b";", b"\t"))
    return 1 + max(separators, line.count(b" ") - line.count(b"  "))
