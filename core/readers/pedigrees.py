"""Pedigrees in any row order, with either parent first."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.data.ids import colliding_ids
from kinfold.core.data.pedigree import Pedigree, descents_of
from kinfold.core.data.phenotypes import SPREADSHEET_ERRORS
from kinfold.core.readers.descents import PARENTS, assemble, rowless_parents
from kinfold.core.readers.files import Source
from kinfold.core.readers.impossible_links import impossible_links
from kinfold.core.readers.misspelt_parents import check_parents, check_parents_across
from kinfold.core.readers.options import OnConflict, Options, Reading
from kinfold.core.readers.parent_groups import groups_among, unlisted_groups, without_codes
from kinfold.core.readers.pedigree_columns import (
    UNKNOWN_WORDS,
    check_second_parent,
    check_unnamed,
    columns_of,
    header_of,
    role_of,
)
from kinfold.core.readers.sheets import MISSING_WORDS, Sheet
from kinfold.core.readers.tables import read_records

_UNKNOWN_WITHOUT_A_ROW = (
    r"(?i)^(0+([.,]0*)?|[-−]\d+([.,]0*)?|[\W_]+|unk|unkn|nil|missing|n\.?[ad]\.?|<na>|\\n"
    r"|not[ _]?(known|available|recorded)|unknown[ _]?(sire|dam|parent|male|female)"
    r"|inconnue?|unbekannt|desconocid[oa]|desconhecid[oa]|onbekend)$"
)
_ID = "\nid"
"""A name that no column of a file has."""


class CheckedPedigree(NamedTuple):
    pedigree: Pedigree
    impossible_links: pl.DataFrame
    reading: Reading


@dataclass(frozen=True)
class _Part:
    """A file or a stored pedigree. `others` has its other columns, and `roles` says which parents are fathers."""

    descents: pl.DataFrame
    others: pl.DataFrame
    roles: Sequence[str | None] = (None, None)


def read_pedigree(sources: Sequence[Source], options: Options) -> CheckedPedigree:
    parts, readings = zip(*(_read(source, options) for source in sources), strict=True)
    descents = without_codes(pl.concat([part.descents for part in parts]), options.groups)
    rowless = rowless_parents(descents)
    codes = _unknown_codes(rowless, options)
    descents = without_codes(descents, codes)
    rowless = rowless.filter(~rowless.is_in(codes))
    _check_founders(descents, rowless, options)
    notices = [notice for each in readings for notice in each.notices]
    notices += [*check_parents(descents, rowless, descents["id"], options), *unlisted_groups(codes, options)]
    known = [replace(part, descents=without_codes(part.descents, codes)) for part in parts]
    return _joined(known, options, replace(readings[0], missing_codes=codes, notices=notices))


def merge(pedigrees: Sequence[Pedigree], options: Options) -> CheckedPedigree:
    parts = [_Part(_renamed(descents_of(pedigree), options), pedigree.columns) for pedigree in pedigrees]
    stored = [options.synonyms.get(group, group) for pedigree in pedigrees for group in pedigree.groups]
    options = replace(options, groups=[*stored, *options.groups])
    pedigree, links, reading = _joined(parts, options, Reading("combined"))
    misspelt = check_parents_across([without_codes(part.descents, options.groups) for part in parts], options)
    return CheckedPedigree(
        pedigree, links, replace(reading, notices=[*colliding_ids(pedigree.ids), *misspelt, *reading.notices])
    )


def _joined(parts: Sequence[_Part], options: Options, reading: Reading) -> CheckedPedigree:
    descents = pl.concat([part.descents for part in parts])
    groups, unused = groups_among(descents, options.groups)
    pedigree = assemble(descents.filter(~pl.col("id").is_in(options.groups)), options.on_conflict, groups)
    columns, differing = _by_individual(parts, pedigree.ids, options.on_conflict)
    pedigree = replace(pedigree, columns=columns)
    links, impossible = impossible_links(pedigree, _roles(parts))
    return CheckedPedigree(
        pedigree, links, replace(reading, notices=[*reading.notices, *unused, *differing, *impossible])
    )


def _by_individual(
    parts: Sequence[_Part], ids: list[str], on_conflict: OnConflict | None
) -> tuple[pl.DataFrame, list[Notice]]:
    """The other columns, in the order of `ids`. An individual with several rows takes the first value or the last."""
    if not (parts := [part for part in parts if part.others.width]):
        return pl.DataFrame(), []
    others = pl.concat([part.others for part in parts], how="diagonal")
    rows = others.with_columns(pl.concat([part.descents["id"] for part in parts]).alias(_ID))
    repeated = pl.col(_ID).is_duplicated()
    values = pl.all().drop_nulls()
    several = rows.filter(repeated).group_by(_ID, maintain_order=True)
    chosen = several.agg(values.last() if on_conflict == "last" else values.first())
    single = pl.concat([rows.filter(~repeated), chosen], how="diagonal")
    columns = pl.DataFrame({_ID: ids}).join(single, on=_ID, how="left", maintain_order="left").drop(_ID)
    differs = several.agg(values.n_unique() > 1)
    if on_conflict in ("first", "last") or not (differing := [name for name in others.columns if differs[name].any()]):
        return columns, []
    individuals = differs.filter(pl.any_horizontal(pl.exclude(_ID)))[_ID]
    message = (
        f"{len(individuals):,} individuals, such as {quoted(individuals)}, have different values of "
        f"{quoted(differing)} in different rows. The first was kept. For the last, set `on_conflict` to `last`."
    )
    return columns, [Notice("conflicting_values", message)]


def _roles(parts: Sequence[_Part]) -> pl.DataFrame:
    """The `id`, `parent` and `role` of each link in a column that is named for fathers or for mothers."""
    links = [
        part.descents.select("id", parent=column, role=pl.lit(role, pl.String))
        for part in parts
        for column, role in zip(("parent1", "parent2"), part.roles, strict=False)
    ]
    return pl.concat(links).drop_nulls()


def _read(source: Source, options: Options) -> tuple[_Part, Reading]:
    sheet = Sheet.of(source, options)
    header, doubts = header_of(sheet, options)
    table, notices = read_records(sheet, header)
    if header.row is None and options.columns is None and table.cells.width > 3:
        notices += check_unnamed(table)
    id_column, *parents = columns_of(table, options)
    table = table.where(table.cells[id_column] != id_column) if header.row is not None else table
    ids = table.cells[id_column]
    if (nameless := _is_unknown(ids, options) & ~ids.is_in(options.groups)).any():
        raise table.error_at("missing_id", nameless, id_column, "which stands for an unknown individual. Give its id.")
    for name in (id_column, *parents):
        if (errors := table.cells[name].is_in(set(SPREADSHEET_ERRORS) - set(options.missing))).any():
            raise table.error_at("spreadsheet_error", errors, name, "which is a spreadsheet's error. Correct it.")
    if len(parents) == 1:
        notices += check_second_parent(table, id_column, parents[0])
    first, *second = (_like_ids(table.cells[name], ids) for name in parents)
    descents = pl.select(id=ids, parent1=first, parent2=second[0] if second else pl.lit(None, pl.String))
    missing = [code for code in (*MISSING_WORDS, *options.missing) if code not in options.not_missing]
    others = pl.DataFrame([column.replace(missing, None) for column in table.cells.drop(id_column, *parents)])
    part = _Part(_renamed(descents, options), others, [role_of(name) for name in parents])
    return part, Reading("pedigree", id_column=id_column, header_row=header.row, notices=doubts + notices)


def _like_ids(parents: pl.Series, ids: pl.Series) -> pl.Series:
    """pandas writes a column of whole numbers with gaps as 12.0, though the full column of ids beside it has 12."""
    decimals = parents.str.contains(r"^(-?\d+\.0|\D*)$").all() and not ids.str.ends_with(".0").any()
    return parents.str.strip_suffix(".0") if decimals else parents.replace("0.0", "0")


def _is_unknown(cells: pl.Series, options: Options) -> pl.Series:
    codes = [*UNKNOWN_WORDS, *(code.lower() for code in options.missing)]
    return cells.str.to_lowercase().is_in(codes) & ~cells.is_in(options.not_missing)


def _unknown_codes(rowless: pl.Series, options: Options) -> list[str]:
    """The parents that stand for an unknown one. `00`, `-1` or `UNK` does not if it has a row of its own."""
    likely = rowless.str.contains(_UNKNOWN_WITHOUT_A_ROW) & ~rowless.is_in(options.not_missing)
    return rowless.filter(likely | _is_unknown(rowless, options)).to_list()


def _renamed(descents: pl.DataFrame, options: Options) -> pl.DataFrame:
    return descents.select(pl.all().replace(options.synonyms)) if options.synonyms else descents


def _check_founders(descents: pl.DataFrame, rowless: pl.Series, options: Options) -> None:
    """A code that was taken for an animal would make all the founders full sibs, and inbred."""
    founders = descents.filter(pl.all_horizontal(PARENTS.is_in(rowless.implode()).fill_null(True)))
    selfed = founders.filter(pl.col("parent1") == pl.col("parent2"))["parent1"]
    for name, count in selfed.value_counts(sort=True).head(1).iter_rows():
        if count > max(len(founders) / 2, 1) and name not in options.not_missing:
            raise InputError(
                "suspect_missing_code",
                f"{quoted([name])} has no row, and is both parents of {count} of the {len(founders)} founders. If it "
                "means an unknown parent, list it in the `missing` option. If they come from selfing it, give it a "
                "row or list it in `not_missing`.",
            )
