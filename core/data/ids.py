"""When two ids are the same. Those that only nearly match are pointed out and never merged: only the user can know."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import filterfalse, islice

import polars as pl

from kinfold.core.base.errors import InputError, Notice, quoted

MOST_PER_ID = 3
MOST_MISSPELT = 0.2
"""A smaller share of ids that nearly match is put down to typing errors. This many are two ways to write them."""

_UNSEEN = {"\u00a0": " ", "\u202f": " ", "\u200b": ""}
"""Spaces that do not break or have no width, which come with text that is pasted from a page."""


def composed(text: str) -> str:
    """As it looks. In Unicode's form NFC é is one character, even where a Mac wrote an e and an accent."""
    return text if text.isascii() else unicodedata.normalize("NFC", text.translate(str.maketrans(_UNSEEN)))


def repeated(names: Sequence[str]) -> list[str]:
    return [name for name, times in Counter(names).items() if times > 1]


def is_ascii(cells: pl.Series) -> bool:
    return (cells.str.len_bytes() == cells.str.len_chars()).all()


def composed_cells(cells: pl.Series) -> pl.Series:
    return cells if is_ascii(cells) else cells.str.replace_many(_UNSEEN).str.normalize("NFC")


def comparable(ids: list[str]) -> list[str]:
    """Stored ids in the form that uploads are given. Those that would thereby become one stay as they are."""
    if all(map(str.isascii, ids)):
        return ids
    spellings = Counter(map(composed, set(ids)))
    return [composed(name) if spellings[composed(name)] == 1 else name for name in ids]


def colliding_ids(ids: Iterable[str]) -> list[Notice]:
    """The warning about the ids of an opened dataset that `comparable` kept apart."""
    if not (twins := sorted({name for name in filterfalse(str.isascii, ids) if name != composed(name)})):
        return []
    message = (
        f"The ids {quoted(twins)} each stand for two individuals of a dataset, whose ids look alike but encode their "
        "accents or spaces differently. They were kept apart. If they are the same, upload the files again."
    )
    return [Notice("colliding_ids", message)]


def near_matches(ids: Sequence[str] | pl.Series, other_ids: Sequence[str] | pl.Series) -> list[tuple[str, str]]:
    """Pairs of ids, each absent from the other side, that differ only as software and typists change them."""
    ours, theirs = (pl.Series(each, dtype=pl.String) for each in (ids, other_ids))
    ours, theirs = _absent(ours, theirs), _absent(theirs, ours)
    # Only ids with the same digits, but for zeros, need to be looked at one by one.
    our_digits, their_digits = (each.str.replace_all(r"[^1-9]+", "") for each in (ours, theirs))
    by_skeleton = defaultdict(list)
    for other in theirs.filter(their_digits.is_in(our_digits.implode())):
        by_skeleton[_skeleton(other)].append(other)
    unmatched = ours.filter(our_digits.is_in(their_digits.implode()))
    return [(name, other) for name in unmatched for other in by_skeleton.get(_skeleton(name), [])[:MOST_PER_ID]]


def _absent(ids: pl.Series, others: pl.Series) -> pl.Series:
    return ids.filter(~ids.is_in(others.implode())).unique(maintain_order=True)


def quoted_pairs(near: Iterable[tuple[str, str]], most: int = 5) -> str:
    return "; ".join(f"{quoted([ours])} and {quoted([theirs])}" for ours, theirs in islice(near, most))


def no_shared_ids(
    name: str, ids: Iterable[str], other_name: str, other_ids: Iterable[str], *, markers: Iterable[str] = ()
) -> InputError:
    """The error for two datasets with no id in common. `markers` are the marker names of either."""
    ours = list(dict.fromkeys(ids))
    theirs = list(dict.fromkeys(other_ids))
    shown = f"Ids in the {name}: {quoted(ours)}. Ids in the {other_name}: {quoted(theirs)}."
    advice = _advice(ours, theirs, set(markers))
    return InputError("no_shared_ids", f"The {name} and the {other_name} share no id. {shown} {advice}")


def _advice(ids: Sequence[str], other_ids: Sequence[str], markers: set[str]) -> str:
    if swapped := [name for name in (*ids, *other_ids) if name in markers]:
        return (
            f"Ids such as {quoted(swapped, 3)} were read as marker names, so the genotypes seem to be transposed: "
            "upload them again with the `orientation` option (`markers_in_rows` or `individuals_in_rows`)."
        )
    if near := near_matches(ids, other_ids):
        pairs = quoted_pairs(near, 3)
        return f"Some nearly match ({pairs}). If they are the same, correct them or upload with the `synonyms` option."
    return "Check that the files belong together, and that the ids were taken from the right column (`id_column`)."


def _skeleton(name: str) -> str:
    """Without case, punctuation, R's X before a digit, a spreadsheet's `.0`, or leading zeros."""
    bare = re.sub(r"^x(?=\d)|(?<=\d)\.0$", "", name.casefold())
    return re.sub(r"[\W_]+", "", re.sub(r"(?<!\d)0+(?=\d)", "", bare))
