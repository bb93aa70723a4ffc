"""Other spellings of ids, which the user asks to have merged."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from kinfold.core.base.errors import InputError, quoted
from kinfold.core.data.ids import composed
from kinfold.core.readers import names
from kinfold.core.readers.brapi.replies import is_reply
from kinfold.core.readers.files import Source
from kinfold.core.readers.options import Options
from kinfold.core.readers.sheets import Sheet
from kinfold.core.readers.tables import read_table

_SYNONYM = ("synonym", "synonyms", "alias")


def take_synonyms(sources: Sequence[Source], options: Options) -> tuple[list[Source], Options]:
    """Moves the content of any synonym table among the files into the options."""
    tables = [source for source in sources if len(sources) > 1 and _is_synonym_table(source)]
    pairs = [*options.synonyms.items(), *(pair for source in tables for pair in _pairs(source))]
    others = [source for source in sources if source not in tables]
    if tables and not others:
        raise InputError("missing_file", "The upload holds only synonym tables. Add the file whose ids they rename.")
    return others, replace(options, synonyms=_checked([(composed(synonym), composed(name)) for synonym, name in pairs]))


def renamed(ids: Iterable[str], synonyms: Mapping[str, str]) -> list[str]:
    return [synonyms.get(name, name) for name in map(composed, ids)]


def _is_synonym_table(source: Source) -> bool:
    """The bytes are looked at first, since the other files of an upload need not be text."""
    first = [line for line in source.start(1000).replace(b"\0", b"").splitlines() if not line.startswith(b"##")]
    if is_reply(source) or not any(word.encode() in line.lower() for line in first[:10] for word in _SYNONYM):
        return False
    row = Sheet.of(source, Options()).top_row(Options())
    return row.width == 2 and names.find(row.cells, _SYNONYM) is not None


def _pairs(source: Source) -> list[tuple[str, str]]:
    sheet = Sheet.of(source, Options())
    cells = read_table(sheet, sheet.header(sheet.top_row(Options()))).cells
    column = names.find(cells.columns, _SYNONYM) or 0
    return [(row[column], row[1 - column]) for row in cells.iter_rows() if all(row)]


def _checked(pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
    synonyms = dict(pairs)
    for synonym, name in pairs:
        if synonyms[synonym] != name or synonyms.get(name, name) != name:
            raise InputError(
                "conflicting_synonyms",
                f"The synonym {quoted([synonym])} does not lead to one id. List each synonym once, with its final id.",
            )
    return synonyms
