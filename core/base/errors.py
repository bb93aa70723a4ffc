"""What the core tells a user: an error that stops the work, or a notice that goes with its result."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice


class InputError(Exception):
    """The data or the request is at fault, so trying again cannot help.

    `code` is stable and in snake case. `message` names the cause and says what to do.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Notice:
    """Something that a user should know before trusting a result. The API calls it a warning."""

    code: str
    message: str


def quoted(names: Iterable[object], most: int = 5) -> str:
    """The first few names for a message: `'a', 'b' and others`."""
    shown = [repr(str(name)[:80]) for name in islice(names, most + 1)]
    return ", ".join(shown[:most]) + (" and others" if len(shown) > most else "")


def unknown_name(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a trait, column or marker that is not in the data, with the closest names that are."""
    by_folded = {other.casefold(): other for other in known}
    close = [by_folded[match] for match in get_close_matches(name.casefold(), by_folded)]
    hint = f"Did you mean {quoted(close)}?" if close else f"Choose from {quoted(by_folded.values(), 12)}."
    return InputError(f"unknown_{what}", f"There is no {what} named {quoted([name])}. {hint}")
