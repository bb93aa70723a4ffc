"""Who may be a parent, of which sex, and which pairs are asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.errors import InputError, unknown_name
from kinfold.core.base.exclusions import excluded, gather
from kinfold.core.data.records import positions

MOST_CANDIDATES = 5000
NO_SEX = "its sex is not recorded"


@dataclass(frozen=True)
class Choice:
    """Whom a job names. An empty list does not narrow the choice."""

    candidates: Sequence[str] = ()
    males: Sequence[str] = ()
    females: Sequence[str] = ()
    pairs: Sequence[tuple[str, str]] = ()

    @property
    def paired(self) -> list[str]:
        return list(dict.fromkeys(name for pair in self.pairs for name in pair))

    @property
    def named(self) -> list[str]:
        return list(dict.fromkeys([*self.candidates, *self.males, *self.females])) or self.paired


@dataclass(frozen=True)
class Parents:
    """Without sexes everyone is both male and female. `pairs` (pairs, 2) are the only ones to consider, if given."""

    ids: list[str]
    is_male: Bools
    is_female: Bools
    pairs: Ints | None = None

    @property
    def has_sexes(self) -> bool:
        return not (self.is_male & self.is_female).all()

    @property
    def sexes(self) -> list[Ints]:
        """Those of each sex, or everyone."""
        males = np.flatnonzero(self.is_male)
        return [males, np.flatnonzero(self.is_female)] if self.has_sexes else [males]

    @property
    def sex_names(self) -> pl.Series:
        names = np.array([None, "male", "female", "both" if self.has_sexes else None])
        return pl.Series(names[self.is_male + 2 * self.is_female].tolist(), dtype=pl.String)

    @cached_property
    def possible(self) -> Bools:
        """Symmetric: the pairs that can be made. Selfing must be asked for by name."""
        mates = np.outer(self.is_male, self.is_female)
        listed = ~np.eye(len(self.ids), dtype=bool) if self.pairs is None else np.zeros_like(mates)
        if self.pairs is not None:
            listed[tuple(self.pairs.T)] = True
        return np.asarray((mates | mates.T) & (listed | listed.T))

    def oriented(self, pairs: Ints) -> Ints:
        """As they were listed, or else with the male first."""
        pairs = np.sort(pairs, axis=1)
        if self.pairs is None:
            stays = self.is_male[pairs[:, 0]] & self.is_female[pairs[:, 1]]
        else:
            stays = np.isin(pairs @ [len(self.ids), 1], self.pairs @ [len(self.ids), 1])
        return np.where(stays[:, None], pairs, pairs[:, ::-1])

    def only(self, kept: Ints) -> "Parents":
        """For `kept` in ascending order. A listed pair goes with either of its parents."""
        pairs = None if self.pairs is None else np.searchsorted(kept, self.pairs[np.isin(self.pairs, kept).all(axis=1)])
        return Parents([self.ids[i] for i in kept.tolist()], self.is_male[kept], self.is_female[kept], pairs)

    def shortlist(self, merit: Floats) -> Ints:
        """All who are in listed pairs, and then the best of each sex in turn, up to `MOST_CANDIDATES`."""
        turn = np.full(len(self.ids), np.inf)
        for own in self.sexes:
            ranked = own[np.argsort(-merit[own], kind="stable")]
            turn[ranked] = np.minimum(turn[ranked], np.arange(len(own)))
        if self.pairs is not None:
            turn[np.unique(self.pairs)] -= len(turn)
        return np.sort(np.argsort(turn, kind="stable")[:MOST_CANDIDATES])


def chosen_parents(scored: list[str], choice: Choice, sexes: pl.DataFrame | None) -> tuple[Parents, pl.DataFrame]:
    """And those left out. `sexes` has the `id` and the `sex` of some, and serves unless the choice names the sexes."""
    check_known(choice.named, scored)
    ids = choice.named or scored
    check_known(choice.paired, ids)
    pairs = positions([name for pair in dict.fromkeys(choice.pairs) for name in pair], ids).reshape(-1, 2)
    everyone = np.ones(len(ids), bool)
    parents = Parents(ids, everyone, everyone, pairs if choice.pairs else None)
    if choice.males:
        is_male, is_female = (positions(ids, own) >= 0 for own in (choice.males, choice.females))
        return replace(parents, is_male=is_male, is_female=is_female), gather([])
    return (parents, gather([])) if sexes is None else _with_sexes(parents, sexes)


def _with_sexes(parents: Parents, sexes: pl.DataFrame) -> tuple[Parents, pl.DataFrame]:
    """A listed pair vouches for a parent whose sex is not recorded."""
    is_male, is_female = (
        positions(parents.ids, sexes.filter(pl.col("sex").is_in([sex, "both"]))["id"]) >= 0
        for sex in ("male", "female")
    )
    unknown = ~(is_male | is_female)
    if unknown.all():
        return parents, gather([])
    vouched = unknown & np.isin(np.arange(len(unknown)), () if parents.pairs is None else parents.pairs)
    unknown &= ~vouched
    parents = replace(parents, is_male=is_male | vouched, is_female=is_female | vouched)
    for sex, own in (("male", parents.is_male), ("female", parents.is_female)):
        if not own.any():
            message = f"No candidate is recorded as {sex}. Add some, or name the `males` and the `females`."
            raise InputError("no_pairs", message)
    left_out = excluded("individual", pl.Series(parents.ids).filter(unknown), NO_SEX)
    return parents.only(np.flatnonzero(~unknown)), left_out


def check_known(names: Sequence[str], known: Sequence[str]) -> None:
    if len(absent := np.flatnonzero(positions(names, known) < 0)):
        raise unknown_name("candidate", names[absent[0]], known[:100_000])
