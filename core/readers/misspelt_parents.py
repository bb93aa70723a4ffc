"""Parents that are spelled in another way than their own row, which cuts their offspring off from their ancestors."""

from collections.abc import Sequence

import polars as pl

from kinfold.core.base.errors import InputError, Notice
from kinfold.core.data.ids import MOST_MISSPELT, near_matches, quoted_pairs
from kinfold.core.readers.descents import named_parents
from kinfold.core.readers.options import Options


def check_parents(descents: pl.DataFrame, rowless: pl.Series, ids: pl.Series, options: Options) -> list[Notice]:
    """`rowless` are parents of the `descents` that are not among `ids`."""
    if rowless.is_empty() or not (near := near_matches(rowless, ids)):
        return []
    links = named_parents(descents)
    cut = links.is_in([parent for parent, _ in near]).sum()
    found = f"{len(near):,} parents have no row but nearly match an id that has: {quoted_pairs(near)}."
    advice = "If they are the same, correct them or give the `synonyms` option."
    if cut >= max(MOST_MISSPELT * len(links), 10) and options.near_matches == "error":
        raise InputError(
            "near_matching_parents",
            f"{found} That cuts {cut:,} of the {len(links):,} links from an individual to a parent. {advice} If they "
            "are different individuals, set `near_matches` to `keep`.",
        )
    return [Notice("near_matching_parents", f"{found} They were taken as further founders. {advice}")]


def check_parents_across(parts: Sequence[pl.DataFrame], options: Options) -> list[Notice]:
    """For the descents of stored pedigrees, in which a parent that had no row has one without parents."""
    everyone = pl.concat([part["id"].unique() for part in parts])
    unshared = everyone.filter(everyone.is_unique())
    notices = []
    for part in parts:
        founders = part.filter(pl.col("parent1").is_null(), pl.col("parent2").is_null())["id"]
        rowless = founders.filter(founders.is_in(unshared.implode()) & founders.is_in(named_parents(part).implode()))
        elsewhere = everyone.filter(~everyone.is_in(unshared.implode()) | ~everyone.is_in(part["id"].implode()))
        notices += check_parents(part, rowless, elsewhere.unique().sort(), options)
    return notices
