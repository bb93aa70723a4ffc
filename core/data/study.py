"""A study: the data of one job, before any model is chosen."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import InputError, Notice, quoted, unknown_name
from kinfold.core.base.exclusions import excluded, gather
from kinfold.core.base.workspace import Workspace
from kinfold.core.data.conditions import Condition
from kinfold.core.data.kinship import Kinship
from kinfold.core.data.markers import Markers
from kinfold.core.data.pedigree import Pedigree
from kinfold.core.data.records import Records

LEVEL = 0.95
"""Of every interval, unless a job asks for another."""


@dataclass(frozen=True)
class Study:
    """`y` is (records, traits), NaN where missing. Every record has a value for some trait.

    A record is addressed by its position here. `excluded` and `notices` say what happened on the way.
    """

    records: Records
    traits: list[str]
    y: Floats
    markers: Markers | None = None
    pedigree: Pedigree | None = None
    kinship: Kinship | None = None
    workspace: Workspace = field(default_factory=Workspace)
    excluded: pl.DataFrame = field(default_factory=lambda: gather([]))
    notices: tuple[Notice, ...] = ()

    def without(self, cells: pl.DataFrame, reason: str) -> "Study":
        """Leaves out the values that `cells` names, by their `trait` and the number of their `record`."""
        if cells.is_empty():
            return self
        y = self.y.copy()
        left_out = [self.excluded]
        for j, trait in enumerate(self.traits):
            numbers = cells.filter(trait=trait)["record"].sort()
            y[np.isin(self.records.numbering, numbers), j] = np.nan
            left_out.append(excluded("record", numbers, reason, trait))
        measured = np.flatnonzero(~np.isnan(y).all(axis=1))
        return replace(self, records=self.records.subset(measured), y=y[measured], excluded=gather(left_out))


def study_of(records: Records, traits: Sequence[str], where: Sequence[Condition] = ()) -> Study:
    """The records that meet every condition and have a value. Add the other data with `dataclasses.replace`."""
    for trait in traits:
        if trait not in records.phenotypes.columns:
            raise unknown_name("trait", trait, records.phenotypes.columns)
    for condition in where:
        condition.check_spelling(records)
    notices = tuple(
        Notice("where_value_unseen", f"`where` lists {quoted(unseen)}, which no record has in {quoted([each.column])}.")
        for each in where
        if (unseen := each.unseen(records))
    )
    records, left_out = _filter(records, where)
    y = np.column_stack([records.numbers(trait) for trait in traits])
    for trait, missing in zip(traits, np.isnan(y).T, strict=True):
        if missing.all():
            kept = " that `where` keeps. Change that, or choose another" if where else ". Choose another"
            raise InputError("empty_trait", f"Trait {quoted([trait])} has no value in any record{kept}.")
        left_out.append(excluded("record", records.numbering[missing], "no value for the trait", trait))
    measured = np.flatnonzero(~np.isnan(y).all(axis=1))
    return Study(records.subset(measured), list(traits), y[measured], excluded=gather(left_out), notices=notices)


def _filter(records: Records, where: Sequence[Condition]) -> tuple[Records, list[pl.DataFrame]]:
    left_out = []
    for condition in where:
        holds = condition.holds(records)
        if not holds.any():
            present = dict.fromkeys(label for label in records.labels(condition.column) if label is not None)
            raise InputError(
                "no_records",
                f"No record is left after `where` {condition}. The column has values such as {quoted(present, 8)}.",
            )
        left_out.append(excluded("record", records.numbering[~holds], f"does not meet `where` {condition}"))
        records = records.subset(holds)
    return records, left_out
