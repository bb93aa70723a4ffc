"""Ids that should have matched. They are pointed out and never merged: only the user can know."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

from kinfold.core.errors import InputError, quoted

MOST_PER_ID = 3


def near_matches(ids: Iterable[str], other_ids: Iterable[str]) -> list[tuple[str, str]]:
    """Pairs of ids, each absent from the other side, that differ only as software and typists change them."""
    ours, theirs = dict.fromkeys(ids), dict.fromkeys(other_ids)
    by_skeleton = defaultdict(list)
    for other in theirs:
        if other not in ours:
            by_skeleton[_skeleton(other)].append(other)
    unmatched = (name for name in ours if name not in theirs)
    return [(name, other) for name in unmatched for other in by_skeleton.get(_skeleton(name), [])[:MOST_PER_ID]]


def no_shared_ids(
    name: str, ids: Iterable[str], other_name: str, other_ids: Iterable[str], *, markers: Iterable[str] = ()
) -> InputError:
    """The error for two datasets with no id in common. `markers` are the marker names of either."""
    ours, theirs = list(dict.fromkeys(ids)), list(dict.fromkeys(other_ids))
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
        pairs = "; ".join(f"{quoted([ours])} and {quoted([theirs])}" for ours, theirs in islice(near, 3))
        return f"Some nearly match ({pairs}). If they are the same, correct them or upload with the `synonyms` option."
    return "Check that the files belong together, and that the ids were taken from the right column (`id_column`)."


def _skeleton(name: str) -> str:
    """Without case, punctuation, R's X before a digit, a spreadsheet's `.0`, or leading zeros."""
    bare = re.sub(r"^x(?=\d)|(?<=\d)\.0$", "", name.casefold())
    return re.sub(r"[\W_]+", "", re.sub(r"(?<!\d)0+(?=\d)", "", bare))
