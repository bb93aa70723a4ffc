"""An uploaded file as a stream of bytes or of numbered lines, within the limits."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Any

import chardet

from kinfold.core.base.errors import InputError, quoted
from kinfold.core.base.workspace import Progress, no_progress

MAX_LINE = 64 * 2**20
MAX_UNPACKED = 256 * 2**30
MAX_TABLE = 512 * 2**20
"""For what is held in memory whole: any table but the genotypes and the kinship."""
MAX_RATIO = 500
RATIO_FROM = 16 * 2**20
"""Real genotypes pack to no less than a few hundredths of their size."""

GZIP = b"\x1f\x8b"
ZIP = b"PK\x03\x04"
XLS = b"\xd0\xcf\x11\xe0"
PLINK = b"\x6c\x1b"
BCF = b"BCF\x02"
"""The first bytes of each kind of binary file."""

_BGZIP_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
_ENCODINGS = {
    **dict.fromkeys(["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"], 2),
    **dict.fromkeys(["cp1250", "gb18030"], 1),
}
"""The library's candidates, with their prior odds. At even odds, or with more candidates, Muñoz becomes Muńoz."""
_PLAIN = re.compile(rb"(?<=[\x01-\x7f]{2})[\x01-\x7f]+(?=[\x01-\x7f]{2})")
"""ASCII that is near no other letter. It is left out of the sample, where it would drown the few words that tell."""
_SAMPLE = 8 * 2**20
_BLOCK = 2**20
_HEAD_LINES = 40


Line = tuple[int, str]
"""Its number and its text. A report has a line for each call, and named tuples would double the time to read it."""


@dataclass(frozen=True)
class Source:
    """`name` is the user's. `separator` is known for the text that we made of a workbook or of JSON records.

    `numeric` has, for the position of a column, the rows in which such a file held a number that would be in doubt
    as text, like 1.234.
    """

    name: str
    path: Path
    separator: str | None = None
    first_row: int = 1
    given_encoding: str | None = None
    numeric: Mapping[int, Sequence[int]] = field(default_factory=dict, compare=False)
    is_workbook: bool = False

    def error(self, code: str, problem: str, row: int | None = None) -> InputError:
        """`problem` goes on from "File 'a.csv'" or "Row 3 of 'a.csv'"."""
        subject = "File" if row is None else f"Row {row} of"
        return InputError(code, f"{subject} {quoted([self.name])} {problem}")

    def no_rows(self) -> InputError:
        return self.error("empty_file", "has a header but no rows below it.")

    def has_suffix(self, *suffixes: str) -> bool:
        return self.name.lower().removesuffix(".gz").endswith(suffixes)

    @contextmanager
    def open(self, progress: Progress = no_progress, limit: int = MAX_UNPACKED) -> Iterator[IO[bytes]]:
        """The bytes, unpacked if they are gzipped."""
        with self.path.open("rb") as packed:
            try:
                yield io.BufferedReader(_Metered(self, packed, progress, limit), 2**18)
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise self.error("damaged_file", f"is cut short or damaged ({error}). Upload it again.") from None

    def start(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def blocks(self, progress: Progress = no_progress, limit: int = MAX_UNPACKED) -> Iterator[tuple[int, str]]:
        """Many whole lines at a time, without the last line end, and the number of the first of them."""
        number = self.first_row
        with self.open(progress, limit) as stream, io.TextIOWrapper(stream, self._encoding) as text:
            try:
                while block := text.read(_BLOCK):
                    block = (block + text.readline(MAX_LINE + 1)).removesuffix("\n")
                    last = number + block.count("\n")
                    if len(block) - block.rfind("\n") > MAX_LINE:
                        raise self.error("line_too_long", f"is longer than the limit of {size(MAX_LINE)}.", last)
                    if "\0" in block:
                        raise self._not_text()
                    yield number, block.replace("\ufeff", "")
                    number = last + 1
            except UnicodeError:
                raise self._not_text() from None

    def lines(self, progress: Progress = no_progress, limit: int = MAX_UNPACKED) -> Iterator[Line]:
        """Those that hold something, without their line ends."""
        for first, block in self.blocks(progress, limit):
            for number, text in enumerate(block.split("\n"), first):
                if text.lstrip(' \t,;"'):
                    yield number, text

    @cached_property
    def head(self) -> list[str]:
        """The first lines that hold something: enough to tell the layout by, and fewer where they are very long."""
        head = []
        for _, text in islice(self.lines(), _HEAD_LINES):
            head.append(text)
            if len(head) > 4 and sum(map(len, head)) > 2**21:
                break
        if not head:
            raise self.error("empty_file", "is empty. Check that it was saved, and upload it again.")
        return head

    def line_number(self, position: int) -> int:
        """Of a line of `head`."""
        number, _ = next(islice(self.lines(), position, None))
        return number

    @cached_property
    def _encoding(self) -> str:
        if self.given_encoding:
            return self.given_encoding
        sample = self.start(_SAMPLE)
        if len(sample) == _SAMPLE:
            sample = sample.rstrip(bytes(range(128, 256)))  # The cut may have fallen inside a character.
        sample = b" ".join(dict.fromkeys(_PLAIN.split(sample)))
        guesses = chardet.detect_all(
            sample, ignore_threshold=True, max_bytes=_SAMPLE, include_encodings=_ENCODINGS, compat_names=False
        )
        best = max(guesses, key=lambda guess: guess["confidence"] * _ENCODINGS.get(guess["encoding"] or "", 0))
        if (found := best["encoding"]) is None:
            raise self._not_text()
        return "utf-8" if found in ("ascii", "utf-8-sig") else found

    def _not_text(self) -> InputError:
        return self.error(
            "unreadable_file",
            "holds bytes that are not text: it is damaged, or in a format that Kinfold does not read. "
            "Save it as UTF-8 text or xlsx and upload it again, or name its `encoding`.",
        )


class _Metered(io.RawIOBase):
    """Unpacks, counts what comes out against the limits, and reports how far into the file it is."""

    def __init__(self, source: Source, packed: io.BufferedReader, progress: Progress, limit: int) -> None:
        self.source = source
        self.packed = packed
        self.progress = progress
        self.limit = limit
        self.size = max(source.path.stat().st_size, 1)
        self.unpacked = 0
        start = packed.read(16)
        # bgzip writes many small gzip files in a row, so only its end marker shows that none was lost.
        if start == _BGZIP_END[:16]:
            packed.seek(max(self.size - len(_BGZIP_END), 0))
            if packed.read() != _BGZIP_END:
                raise source.error("damaged_file", "is cut short: it lacks bgzip's end marker. Upload it again.")
        packed.seek(0)
        self.stream = gzip.GzipFile(fileobj=packed) if start.startswith(GZIP) else packed

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self.stream.readinto(memoryview(buffer)[: 2**20])
        before = self.unpacked
        self.unpacked += count
        if before >> 20 != self.unpacked >> 20:
            check_unpacked(self.source, self.packed.tell(), self.unpacked, self.limit)
            self.progress(self.packed.tell() / self.size, "reading")
        return count


def encodings_of(sources: Iterable[Source]) -> str | None:
    """Of the user's own text files, among those that have been read."""
    decoded = [source for source in sources if source.separator is None and "_encoding" in vars(source)]
    return ", ".join(dict.fromkeys(codecs.lookup(source._encoding).name for source in decoded)) or None


def check_unpacked(source: Source, packed: int, unpacked: int, limit: int) -> None:
    if unpacked > limit:
        raise source.error("file_too_large", f"holds more than the limit of {size(limit)} for its kind. Split it.")
    if is_packed_too_tightly(packed, unpacked):
        problem = f"unpacks to over {MAX_RATIO} times its size, which is the limit. If it is sound, upload it unpacked."
        raise source.error("file_too_large", problem)


def is_packed_too_tightly(packed: float, unpacked: float) -> bool:
    return unpacked > max(RATIO_FROM, MAX_RATIO * packed)


def size(count: int) -> str:
    return f"{count / 2**30:g} GiB" if count >= 2**30 else f"{count / 2**20:g} MiB"
