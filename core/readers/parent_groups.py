"""Codes among the parents that stand for groups of unknown ones."""

import re
from collections.abc import Sequence

import polars as pl

from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.data.ids import near_matches, quoted_pairs
from kinfold.core.readers.descents import PARENTS, named_parents, rowless_parents
from kinfold.core.readers.options import Options


def without_codes(descents: pl.DataFrame, codes: Sequence[str]) -> pl.DataFrame:
    """With null for the parents that are among `codes`."""
    return descents.with_columns(pl.when(~PARENTS.is_in(codes)).then(PARENTS)) if codes else descents


def groups_among(descents: pl.DataFrame, listed: Sequence[str]) -> tuple[list[str], list[Notice]]:
    """The listed groups that are some individual's parent. A group may have a row, as in ASReml, but no parents."""
    if not listed:
        return [], []
    is_group = pl.col("id").is_in(listed)
    born = descents.filter(is_group, pl.any_horizontal(PARENTS.is_not_null() & PARENTS.ne(pl.col("id"))))["id"]
    if len(born):
        message = f"`groups` lists {quoted(born.unique().sort())}, which the pedigree has as individuals with parents."
        raise InputError("group_has_parents", f"{message} Give groups codes that no individual has.")
    individuals = descents.filter(~is_group)
    if individuals.is_empty():
        raise InputError("empty_file", "The pedigree has no individuals beside those that `groups` lists.")
    used = set(named_parents(individuals).unique())
    groups = [group for group in dict.fromkeys(listed) if group in used]
    unused = [group for group in dict.fromkeys(listed) if group not in used]
    if not unused:
        return groups, []
    rowless = rowless_parents(individuals)
    return groups, _check_unused(unused, groups, rowless.filter(~rowless.is_in(listed)))


def _check_unused(unused: Sequence[str], groups: Sequence[str], rowless: pl.Series) -> list[Notice]:
    """A misspelt group would be one founder, with all the group's offspring."""
    found = f"`groups` lists {quoted(unused)}, which the pedigree does not have among its parents."
    if near := near_matches([group for group in unused if not _is_negative(group)], rowless):
        raise InputError("unknown_group", f"{found} Some nearly match: {quoted_pairs(near)}. Write them as it does.")
    if not groups:
        others = f" Its parents without a row include {quoted(rowless)}." if len(rowless) else ""
        raise InputError("unknown_group", found + others)
    return [Notice("unused_groups", f"{found} They were left out.")]


def unlisted_groups(unknown_codes: Sequence[str], options: Options) -> list[Notice]:
    """RENUMF90 takes negative parents for groups. One such code only means that a parent is unknown."""
    negative = [code for code in unknown_codes if _is_negative(code) and code not in options.missing]
    if len(negative) < (1 if options.groups else 2):
        return []
    message = f"The parents {quoted(negative, 10)} were read as unknown. If they are groups, list them in `groups`."
    return [Notice("unlisted_groups", message)]


def _is_negative(code: str) -> bool:
    return re.fullmatch(r"-\d+", code) is not None
