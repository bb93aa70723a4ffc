"""The envelope of a BrAPI reply, and the kinds of object in it.

Real servers depart from the schema at every turn, so a field that is absent, null or of another type is just empty.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.readers.files import MAX_TABLE, Source

Object = dict[str, Any]

_ENVELOPE = re.compile(rb'[\x80-\xff\s]*(\{\s*"|\[\s*\{\s*("@context"|"metadata"\s*:\s*\{|"result"\s*:\s*\{))')
_NEXT_VALUE = re.compile(r"\S")
_KINDS = (
    ("allelematrix", {"dataMatrices"}),
    ("calls", {"callSetDbId", "variantDbId"}),
    ("callsets", {"callSetDbId"}),
    ("variants", {"variantDbId"}),
    ("observations", {"observationDbId"}),
    ("observations", {"observationUnitDbId", "value"}),
    ("samples", {"sampleDbId"}),
    ("observationunits", {"observationUnitDbId"}),
    ("variables", {"observationVariableDbId"}),
    ("germplasm", {"germplasmDbId"}),
    ("studies", {"studyDbId", "studyName"}),
)
"""An object is of the first kind whose fields it has. Pedigree nodes count as germplasm."""


def is_reply(source: Source) -> bool:
    """A JSON object, or a list of replies. Any other list is JSON records."""
    return _ENVELOPE.match(source.start(512).replace(b"\0", b"")) is not None


def text(holder: Object, *keys: str) -> str:
    """The first of these fields that has a value. Of a list, the first item."""
    for key in keys:
        value = holder.get(key)
        if found := as_text(value[0] if isinstance(value, list) and value else value):
            return found
    return ""


def as_text(value: object) -> str:
    """JSON can spell half of a character, which no file can hold."""
    if isinstance(value, bool):
        return str(value).upper()
    return value.strip().encode(errors="replace").decode() if isinstance(value, str) else ""


def listed(holder: Object, key: str) -> list[Any]:
    """Servers send one item where a list is due, and the reverse."""
    value = holder.get(key)
    return value if isinstance(value, list) else [] if value is None else [value]


def children(holder: Object, key: str) -> list[Object]:
    return [item for item in listed(holder, key) if isinstance(item, dict)]


def child(holder: Object, key: str) -> Object:
    return next(iter(children(holder, key)), {})


@dataclass(frozen=True)
class Page:
    """`result` is the whole result, which for calls also says how they are spelled."""

    source: Source
    kind: str
    objects: list[Object]
    result: Object


@dataclass
class Replies:
    """The replies in some files, in any order. A file holds one, a list of them, or one after another."""

    sources: Sequence[Source]
    kinds: set[str] = field(default_factory=set)
    _counts: dict[str, dict[tuple[int, int, str], int]] = field(default_factory=lambda: defaultdict(dict))

    def pages(self) -> Iterator[Page]:
        for source in self.sources:
            for reply in _replies(source):
                result = _result(source, reply)
                objects = children(result, "data") if "data" in result else [result]
                fields = {key for each in objects for key in each}
                if kind := next((name for name, keys in _KINDS if keys <= fields), None):
                    self.kinds.add(kind)
                    self._count(kind, objects, child(child(reply, "metadata"), "pagination"))
                    yield Page(source, kind, objects, result)

    def by_kind(self) -> dict[str, list[Object]]:
        found: dict[str, list[Object]] = defaultdict(list)
        for page in self.pages():
            found[page.kind] += page.objects
        return found

    def lacking(self, what: str, calls: str) -> InputError:
        found = f"replies of {', '.join(f'/{kind}' for kind in sorted(self.kinds))}" if self.kinds else "no such data"
        return InputError("missing_file", f"{what} from BrAPI need replies of {calls}. The upload holds {found}.")

    def shortfalls(self) -> list[Notice]:
        """Only a warning: a portal may mean to send a part, and some servers' totals are wrong."""
        short = [
            f"{received:,} of {expected:,} objects of /{kind}"
            for kind, pages in self._counts.items()
            if (received := sum(pages.values())) < (expected := _expected(list(pages)))
        ]
        return [missing_pages("; ".join(short))] if short else []

    def _count(self, kind: str, objects: list[Object], pagination: Object) -> None:
        """A page that was sent twice counts once."""
        if kind != "allelematrix" and (total := count(pagination, "totalCount")):
            first = " ".join(text(objects[0], key) for key in objects[0] if key.endswith("DbId"))
            self._counts[kind][count(pagination, "currentPage"), total, first] = len(objects)


def count(pagination: Object, key: str) -> int:
    digits = text(pagination, key)
    return int(digits) if re.fullmatch(r"[0-9]{1,18}", digits) else 0


def missing_pages(found: str) -> Notice:
    return Notice("pages_missing", f"By the server's own totals, the upload holds only {found}. Send every page.")


def _expected(pages: Sequence[tuple[int, int, str]]) -> int:
    """Each query has a page 0. Totals can grow from page to page, so later ones are not believed."""
    return sum(total for number, total, _ in pages if number == 0) or min(total for _, total, _ in pages)


def _replies(source: Source) -> Iterator[Any]:
    """Numbers stay as they were written: one server's id 7 is another's "7"."""
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
    end = 0
    try:
        with source.open(limit=MAX_TABLE) as stream:
            content = stream.read().decode(source.given_encoding or json.detect_encoding(source.start(4)))
        while start := _NEXT_VALUE.search(content, end):
            value, end = decoder.raw_decode(content, start.start())
            yield from value if isinstance(value, list) else [value]
    except (ValueError, RecursionError) as error:
        raise source.error("damaged_file", f"is not valid JSON ({error}). Is it cut short?") from None


def _result(source: Source, reply: object) -> Object:
    if not isinstance(reply, dict) or not {"metadata", "result"} & set(reply):
        problem = "is JSON, but neither a list of records nor a whole BrAPI reply, with its `metadata` and `result`."
        raise source.error("unsupported_format", problem)
    result = child(reply, "result")
    statuses = children(child(reply, "metadata"), "status")
    errors = [text(status, "message") for status in statuses if text(status, "messageType").upper() == "ERROR"]
    if not result or (errors and not result.get("data", result)):
        said = f" The server said {quoted(errors)}." if errors else ""
        raise source.error("bad_reply", f"holds a BrAPI reply with no result.{said} Ask the server again.")
    if set(result) == {"searchResultsDbId"}:
        raise source.error("bad_reply", "holds only the id of a search. Fetch its result, and upload that.")
    if "headerRow" in result:
        raise source.error("unsupported_format", "is a reply of a /table call. Send /observationunits instead.")
    return result
