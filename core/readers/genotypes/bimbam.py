"""BIMBAM's mean genotypes, which GEMMA reads: a marker, its counted and its other allele, and the dosages."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.readers import names
from kinfold.core.readers.files import MAX_TABLE, Source
from kinfold.core.readers.genotypes.calls import Calls, Setting, described
from kinfold.core.readers.genotypes.dosages import read_dosages
from kinfold.core.readers.genotypes.maps import describe, mapped, names_a_map, or_null, read_map
from kinfold.core.readers.genotypes.plink_lists import FAM_COLUMNS, read_individuals
from kinfold.core.readers.grids import Grid
from kinfold.core.readers.options import Options, Reading
from kinfold.core.readers.sheets import MISSING_WORDS, SPACES, Header, Sheet, is_number
from kinfold.core.readers.tables import read_table

_MISSING = (*MISSING_WORDS, "?", "??")
_ALLELE = re.compile(r"[ACGT]+|[A-Z0*-]")


def is_bimbam(source: Source) -> bool:
    """The file has no header. A rare row may have 0 for an allele that was never seen, but not most."""
    rows = [_cells(line[:1000])[:-1] for line in source.head]
    if any(len(row) < 4 for row in rows) or names.find(rows[0][:1], (*names.MARKER, *names.INDIVIDUAL)) is not None:
        return False
    alleles = [allele for row in rows for allele in row[1:3]]
    dosages = [cell for row in rows for cell in row[3:] if cell not in _MISSING]
    spelled = all(map(_ALLELE.fullmatch, alleles)) and 2 * alleles.count("0") < len(alleles)
    return spelled and 2 * sum(map(is_number, dosages)) >= len(dosages)


def read_bimbam(sources: Sequence[Source], setting: Setting) -> Calls:
    source = max(sources, key=lambda each: (is_bimbam(each), len(_cells(each.head[0]))))
    n = len(_cells(source.head[0])) - 3
    maps = [other for other in sources if other is not source and _is_map(other)]
    lists = [other for other in sources if other is not source and other not in maps]
    if len(lists) != 1 or len(maps) > 1:
        problem = f"is in BIMBAM's format, which names no individuals. Upload it with one file of its {n} ids"
        raise source.error("missing_file", f"{problem}, a line each and in the same order, and at most one map.")
    ids, notices = _read_ids(lists[0], n, setting.options)
    lines = ((number, _spaced(text)) for number, text in source.lines(setting.progress))
    batches = Grid(Sheet(source, SPACES), 3, ids).batches(lines)
    ploidy = setting.options.ploidy or 2
    dosages = read_dosages(batches, setting, by_individual=False, ploidy=ploidy, missing=_MISSING)
    marker, counted, other = dosages.leading.drop("row")
    markers = described(marker, effect_allele=or_null(counted, "0"), other_allele=or_null(other, "0"))
    reading = Reading("bimbam", "markers_in_rows", "the first allele", notices=notices)
    calls = dosages.as_calls(ids, markers, reading)
    return mapped(calls, _read_map(maps[0], setting.options), maps[0]) if maps else calls


def _cells(text: str) -> list[str]:
    return _spaced(text).split()


def _spaced(text: str) -> str:
    """Commas, semicolons and spaces separate alike, and R quotes the names."""
    return text.replace(",", " ").replace(";", " ").replace('"', "")


def _is_map(source: Source) -> bool:
    first = _cells(source.head[0])
    placed = len(first) in (3, 4) and any(is_number(cell) or cell in MISSING_WORDS for cell in first[1:])
    return (len(first) > 1 and names_a_map(first)) or placed


def _read_map(source: Source, options: Options) -> pl.DataFrame:
    """BIMBAM's own has marker, position and chromosome. Of two columns, the chromosome has fewer distinct values."""
    sheet = Sheet.of(source, Options())
    top = sheet.head[0]
    if names_a_map(top.cells) or source.has_suffix(".map"):
        return read_map(sheet, options)
    table = read_table(sheet, Header(["marker", "position", "chromosome", "cM"][: top.width], top.number - 1))
    if top.width > 2 and table.cells["position"].n_unique() < table.cells["chromosome"].n_unique():
        table = replace(table, cells=table.cells.rename({"position": "chromosome", "chromosome": "position"}))
    return describe(table, options, "marker")


def _read_ids(source: Source, n: int, options: Options) -> tuple[list[str], list[Notice]]:
    """A .fam, or a line for each id, with or without a header."""
    first = source.head[0]
    notices: list[Notice] = []
    if first.startswith(("#FID", "#IID")) or len(first.split()) >= len(FAM_COLUMNS):
        ids, notices = read_individuals(source, options)
    else:
        ids = [text.strip(' \t,;"') for _, text in source.lines(limit=MAX_TABLE)]
        ids = ids[1:] if names.find(ids[:1], ("ids", *names.INDIVIDUAL)) is not None and len(ids) > 1 else ids
    if unlike := [name for name in ids if re.search(r"[\t,;]|^NA$|^-\d", name)] or _measurements(ids):
        raise source.error("missing_id", f"should list one id a line, but has {quoted(unlike, 3)}.")
    if len(ids) != n:
        found = f"{quoted([source.name])} lists {len(ids)} ids, but the genotypes have {n} individuals."
        raise InputError("ragged_row", f"{found} Check that the files belong together.")
    return ids, notices


def _measurements(ids: Sequence[str]) -> list[str]:
    """GEMMA's file of phenotypes has a line for each individual too."""
    return list(ids) if all(map(is_number, ids)) and any("." in name for name in ids) else []
