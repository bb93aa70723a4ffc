"""Records that come twice, because a file was sent again or holds all the seasons so far.

Such a record would count as a replicate that agrees perfectly, and make every result look more certain than it is.
`origin` gives, for each stacked record, the number of the table that it came from.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy.special import bdtrc

from kinfold.core.base.errors import InputError
from kinfold.core.data.columns import OCCASIONS, UNITS, is_label, words
from kinfold.core.data.phenotypes import Phenotypes, parsed
from kinfold.core.readers.keys import by_value, numbers_rows

LIKENESS = 5
"""How many times as often two records of one individual may be equal as those of two: 1 / √(1 - r), for r = 0.96."""


def check_not_resent(stacked: Phenotypes, origin: pl.Series) -> None:
    """Each table is held against those before it, which are taken together where they have the same columns."""
    values = pl.DataFrame([column for column in by_value(stacked) if not numbers_rows(column.name, stacked)])
    earlier: dict[tuple[str, ...], pl.DataFrame] = {}
    start = 0
    for length in origin.rle().struct["len"]:
        table = pl.DataFrame([column for column in values.slice(start, length) if column.count()])
        for other in earlier.values():
            if count := _resent(other, table, stacked.id_column):
                raise InputError(
                    "resent_records",
                    f"{count} records of the table that starts at {stacked.places[start]} are the same as records of "
                    "an earlier one, so they seem to have been sent twice. To keep each once, name the columns that "
                    'identify a record in `key`, such as ["id", "trial", "plot"], and set `on_conflict` to `last` if '
                    "some were corrected. If they are separate records, set `on_conflict` to `keep`.",
                )
        columns = tuple(table.columns)
        earlier[columns] = pl.concat([earlier[columns], table]) if columns in earlier else table
        start += length


def _resent(earlier: pl.DataFrame, later: pl.DataFrame, id_column: str) -> int:
    """The number of records that are in both tables, if chance cannot explain it, and else 0.

    Records are comparable if they agree in the id and in all labels, such as the trial and the block.
    """
    shared = [name for name in later.columns if name in earlier]
    traits = [name for name in shared if name != id_column and _is_trait(later[name])]
    labels = [name for name in shared if name not in traits]
    if _in_both([_keyed(table, labels, []) for table in (earlier, later)], ["labels"]).is_empty():
        return 0
    if earlier.shape == later.shape and len(shared) == later.width:
        everything = [_keyed(table, shared, []) for table in (earlier, later)]
        if _in_both(everything, ["labels"])["fewer"].sum() == len(later):
            return len(later)
    if traits and (matches := _Matches.of(earlier, later, labels, traits)).are_suspect(labels):
        return matches.same
    # Of the same plots in the same trial, one trait is enough: the others may have been calculated anew.
    for trait in traits if _mention(labels, OCCASIONS) and _mention(labels, UNITS) else []:
        if (matches := _Matches.of(earlier, later, labels, [trait])).are_beyond_doubt():
            return matches.same
    return 0


@dataclass(frozen=True)
class _Matches:
    """`same` records are in both tables. `groups` are the counts of those that are comparable, from `_in_both`.

    Scores are often equal by chance, and more often for one individual, so `same` is held against a binomial.
    """

    same: int
    groups: pl.DataFrame
    collision: float
    whole_table: bool

    @classmethod
    def of(cls, earlier: pl.DataFrame, later: pl.DataFrame, labels: Sequence[str], traits: Sequence[str]) -> Self:
        tables = [_keyed(table, labels, traits) for table in (earlier, later)]
        groups = _in_both(tables, ["labels"])
        if not (same := int(_in_both(tables, tables[0].columns)["fewer"].sum())):
            return cls(0, groups, 1, False)
        # A column that always agrees, like the birth weight on each of a cow's records, says nothing of the others.
        columns = tables[0].columns[1:]
        agreeing = {name: _in_both(tables, ["labels", name])["fewer"].sum() for name in columns}
        telling = [name for name in columns if agreeing[name] != groups["fewer"].sum()]
        return cls(same, groups, _collision(pl.concat(tables), telling or columns), same in map(len, tables))

    @property
    def comparable(self) -> int:
        return int(self.groups["fewer"].sum())

    def are_beyond_doubt(self) -> bool:
        return self._p_value(LIKENESS * self.collision) < 1e-4

    def are_suspect(self, labels: Sequence[str]) -> bool:
        """Less evidence is needed where nothing differs, or where the labels leave little room for an honest repeat."""
        if self.same == self.comparable:
            return self._p_value(self.collision) < (0.25 if self.whole_table else 0.05)
        pinned = _mention(labels, OCCASIONS) and (self.collision < 0.1 or _mention(labels, UNITS))
        if pinned and 2 * self.same > self.comparable:
            return self._p_value(self.collision) < 0.01
        return self.are_beyond_doubt()

    def _p_value(self, collision: float) -> float:
        if not self.same:
            return 1
        chance = 1 - (1 - min(collision, 1)) ** self.groups["more"].to_numpy()
        mean_chance = np.average(chance, weights=self.groups["fewer"].to_numpy())
        return float(bdtrc(self.same - 1, self.comparable, mean_chance))


def _mention(labels: Sequence[str], vocabulary: set[str]) -> bool:
    return any(word in vocabulary for name in labels for word in words(name))


def _is_trait(column: pl.Series) -> bool:
    return not is_label(column.name) and 2 * parsed(column)[1].sum() < column.count()


def _keyed(table: pl.DataFrame, labels: Sequence[str], traits: Sequence[str]) -> pl.DataFrame:
    """The records that have a measurement: a hash of their `labels`, and their traits, named by position."""
    hashes = pl.DataFrame([table[name].alias(str(i)) for i, name in enumerate(labels)]).hash_rows().alias("labels")
    keyed = pl.DataFrame([hashes, *(table[name].alias(str(i)) for i, name in enumerate(traits))])
    return keyed.filter(pl.any_horizontal(pl.exclude("labels").is_not_null())) if traits else keyed


def _in_both(tables: Sequence[pl.DataFrame], columns: Sequence[str]) -> pl.DataFrame:
    """For each value of `columns` that two tables share, its count in the one with `fewer` and the one with `more`."""
    first, second = (table.group_by(columns).len() for table in tables)
    counts = first.join(second, on=columns, nulls_equal=True)
    return counts.select(fewer=pl.min_horizontal("len", "len_right"), more=pl.max_horizontal("len", "len_right"))


def _collision(records: pl.DataFrame, traits: Sequence[str]) -> float:
    """The chance that two records with different labels are equal in `traits`.

    It is counted, but few records can show no such pair. So it is at least that of normal variables which are rounded
    to a step h: the product of h / (2 √π sd).
    """

    def pairs(*columns: str) -> float:
        counts = records.group_by(columns).len()["len"].cast(pl.Float64)
        return float((counts * (counts - 1)).sum())

    unrelated = len(records) * (len(records) - 1) - pairs("labels")
    counted = (pairs(*traits) - pairs("labels", *traits)) / max(unrelated, 1)
    rounded = 1.0
    for name in traits:
        values, _ = parsed(records[name])
        decimals = records[name].str.extract(r"\.(\d*[1-9])").str.len_chars().fill_null(0).to_numpy().max()
        step = 10.0 ** -int(decimals)
        if not np.isnan(values).all():
            rounded *= step / max(2 * np.sqrt(np.pi) * np.nanstd(values), step)
    return max(counted, rounded)
