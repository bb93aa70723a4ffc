"""Keeping a bad request cheap. Left to itself, pydantic builds an error for each of a million bad entries."""

from collections.abc import Collection
from itertools import islice
from typing import Any

MOST_ERRORS = 20
_SHORT_LIST = 100


def without_surplus(given: Any, fields: Collection[str]) -> Any:
    """An object with its known fields, and only the first few of the unknown ones, which suffice to refuse it."""
    if not isinstance(given, dict) or len(given) <= MOST_ERRORS:
        return given
    known = [name for name in fields if name in given]
    unknown = islice((name for name in given if name not in fields), MOST_ERRORS)
    return {name: given[name] for name in (*known, *unknown)}


def stop_at_first_bad_entry(node: Any) -> None:
    """Set `fail_fast` on every mapping and every long list in a core schema."""
    if isinstance(node, dict):
        is_long_list = node.get("type") == "list" and node.get("max_length", 0) > _SHORT_LIST
        if is_long_list or node.get("type") == "dict":
            node["fail_fast"] = True
        node = [inner for key, inner in node.items() if key not in ("default", "metadata")]
    for inner in node if isinstance(node, list | tuple) else ():
        stop_at_first_bad_entry(inner)
