"""From rows of individuals and their parents to a pedigree.

Descents are a table of text with the columns `id`, `parent1` and `parent2`, null for a parent that is unknown.
A parent may also be the code of a group.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Ints
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.data.pedigree import UNKNOWN, Pedigree, generations
from kinfold.core.readers.options import OnConflict

PARENTS = pl.col("parent1", "parent2")


def named_parents(descents: pl.DataFrame) -> pl.Series:
    """Each as often as it is named."""
    return pl.concat([descents["parent1"], descents["parent2"]]).drop_nulls()


def rowless_parents(descents: pl.DataFrame) -> pl.Series:
    """Each once, in order."""
    parents = named_parents(descents).to_frame("id")
    return parents.join(descents.select("id"), on="id", how="anti")["id"].unique().sort()


def assemble(descents: pl.DataFrame, on_conflict: OnConflict | None, groups: Sequence[str] = ()) -> Pedigree:
    """Parents come first, and within a generation ids are sorted, so the order of the rows leaves no trace."""
    names, numbered = _numbered(descents, groups)
    count = len(names) - len(groups)
    individual = numbered[:, 0]
    pairs = np.sort(numbered[:, 1:])
    pairs = np.where(pairs[:, :1] == UNKNOWN, pairs[:, ::-1], pairs)
    parents = np.full((count, 2), UNKNOWN)
    parents[individual] = pairs
    # Rows seldom disagree, so those that do can be gone through one by one.
    disputed = np.unique(individual[(parents[individual] != pairs).any(axis=1)])
    parents[disputed] = UNKNOWN
    for row in np.flatnonzero(np.isin(individual, disputed)).tolist():
        i = int(individual[row])
        parents[i] = _agreed(names, count, i, parents[i].tolist(), pairs[row].tolist(), on_conflict)
    grouped = np.where(parents < count, UNKNOWN, parents - count)
    parents[grouped != UNKNOWN] = UNKNOWN
    generation = generations(parents)
    if (generation == UNKNOWN).any():
        raise _loop(names, parents, generation)
    order = np.argsort(generation, kind="stable")
    position = np.append(np.argsort(order), UNKNOWN)
    ids = names.gather(order).to_list()
    return Pedigree(ids, position[parents[order]], tuple(groups), grouped[order] if groups else None)


def _numbered(descents: pl.DataFrame, groups: Sequence[str]) -> tuple[pl.Series, Ints]:
    """The sorted ids and after them the groups, and the descents (rows, 3) as positions among them."""
    cells = pl.concat(descents.get_columns()).to_frame("id")
    ids = cells["id"].drop_nulls().unique().sort()
    names = pl.concat([ids.filter(~ids.is_in(groups)), pl.Series(groups, dtype=pl.String)]) if groups else ids
    positions = cells.join(names.to_frame().with_row_index(), on="id", how="left", maintain_order="left")["index"]
    return names, positions.cast(pl.Int64).fill_null(UNKNOWN).to_numpy().reshape(3, -1).T


def _agreed(
    ids: pl.Series, count: int, i: int, earlier: list[int], later: list[int], on_conflict: OnConflict | None
) -> list[int]:
    """A row may add a parent that another left unknown. If it contradicts one, `on_conflict` decides."""
    for vaguer, fuller in ((earlier, later), (later, earlier)):
        if _adds_to(vaguer, fuller, count):
            return fuller
    if on_conflict in ("first", "last"):
        return earlier if on_conflict == "first" else later
    raise InputError(
        "conflicting_parents",
        f"{quoted([ids[i]])} has two different pairs of parents: {_named(ids, earlier)} and {_named(ids, later)}. "
        "Keep one, or set `on_conflict` to `first` or `last`.",
    )


def _adds_to(vaguer: list[int], fuller: list[int], count: int) -> bool:
    """Anything may replace an unknown parent, and an individual a group. Positions from `count` on are groups."""
    lost = [parent for parent in (Counter(vaguer) - Counter(fuller)).elements() if parent != UNKNOWN]
    gained = [parent for parent in (Counter(fuller) - Counter(vaguer)).elements() if UNKNOWN < parent < count]
    return all(parent >= count for parent in lost) and len(lost) <= len(gained)


def _loop(ids: pl.Series, parents: Ints, generation: Ints) -> InputError:
    """Going up from an individual without a generation, through parents without one, must come full circle."""
    steps: dict[int, int] = {}
    i = int(generation.argmin())
    while i not in steps:
        steps[i] = len(steps)
        i = next(parent for parent in parents[i].tolist() if parent != UNKNOWN and generation[parent] == UNKNOWN)
    between = list(steps)[steps[i] + 1 :]
    loop = f"ancestor, by way of {_named(ids, between)}" if between else "parent"
    message = f"The pedigree has a loop: {quoted([ids[i]])} is its own {loop}. Correct the parents or the ids."
    return InputError("pedigree_loop", message)


def _named(ids: pl.Series, positions: Sequence[int]) -> str:
    return quoted((ids[i] for i in positions if i != UNKNOWN), 20)
