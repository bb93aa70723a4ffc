"""Records that come twice, because a file was sent again or holds all the seasons so far.

Such a record would count as a replicate that agrees perfectly, and make every result look more certain than it is.
`origin` gives, for each stacked record, the number of the table that it came from.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.special import bdtrc

from kinfold.core.data.columns import OCCASIONS, UNITS, is_label, words
from kinfold.core.data.phenotypes import Phenotypes, parsed
from kinfold.core.errors import InputError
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

    Records are comparable if they agree in the id and in all labels, such as the trial and the block. Scores are often
    equal by chance, and more often for one individual, so the count is tested against a binomial distribution.
    """
    shared = [name for name in later.columns if name in earlier]
    traits = [name for name in shared if name != id_column and _is_trait(later[name])]
    labels = [name for name in shared if name not in traits]
    tables = [_keyed(table, labels, traits) for table in (earlier, later)]
    groups = _in_both(tables, ["labels"])
    comparable = int(groups["fewer"].sum())
    same = int(_in_both(tables, tables[0].columns)["fewer"].sum()) if comparable else 0
    if same == len(tables[0]) == len(tables[1]) and earlier.width == later.width == len(shared):
        return same
    if not same or not traits:
        return 0

    def p_value(collision: float) -> float:
        chance = 1 - (1 - min(collision, 1)) ** groups["more"].to_numpy()
        return float(bdtrc(same - 1, comparable, np.average(chance, weights=groups["fewer"].to_numpy())))

    # A column that always agrees, like the birth weight on each of a cow's records, says nothing about the others.
    columns = tables[0].columns[1:]
    telling = [name for name in columns if _in_both(tables, ["labels", name])["fewer"].sum() < comparable]
    collision = _collision(pl.concat(tables), telling or columns)
    if same == comparable:
        # Little more evidence is needed than that nothing differs, and less if a whole table has come again.
        plausible = p_value(collision) > (0.25 if same in map(len, tables) else 0.05)
    elif 2 * same > comparable and _name_the_occasion(labels, collision):
        plausible = p_value(collision) > 0.01
    else:
        plausible = p_value(LIKENESS * collision) > 1e-4
    return 0 if plausible else same


def _name_the_occasion(labels: Sequence[str], collision: float) -> bool:
    """Whether the labels leave little room for an honest repeat. With coarse scores, they must name the plot too."""
    said = {word for name in labels for word in words(name)}
    return bool(said & OCCASIONS) and (collision < 0.1 or bool(said & UNITS))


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
