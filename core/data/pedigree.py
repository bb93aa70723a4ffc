"""Pedigrees: who descends from whom."""

from dataclasses import dataclass

from kinfold.core.arrays import Ints

UNKNOWN = -1


@dataclass(frozen=True)
class Pedigree:
    """n individuals, parents before their offspring. `parents` is (n, 2): positions in `ids`, or `UNKNOWN`."""

    ids: list[str]
    parents: Ints
