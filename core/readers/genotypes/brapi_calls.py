"""Calls from pages of an allele matrix or of /calls, gathered into one array and spelled in one way."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from kinfold.core.base.arrays import Array, Ints
from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.readers.brapi.replies import (
    Object,
    Page,
    as_text,
    child,
    children,
    count,
    listed,
    missing_pages,
    text,
)
from kinfold.core.readers.genotypes.letters import MAX_DISTINCT_CALLS
from kinfold.core.readers.genotypes.reports import MAX_CALLS
from kinfold.core.readers.options import Options

_NOT_SENT, _NO_CALL = 0, 1
_NO_ALLELE = ("", ".", "NA", "N", "?", "null")


@dataclass(frozen=True)
class _Tile:
    """`codes` go to the cells (variants, call_sets), whose positions broadcast against them."""

    variants: Ints
    call_sets: Ints
    codes: Array


@dataclass
class Gathered:
    """Each dictionary numbers its keys in the order in which they came. A call has `/` between its sorted alleles.

    `expanded` holds what the pages with a bare number said of expandHomozygotes, with None if they said nothing.
    """

    options: Options
    variants: dict[str, int] = field(default_factory=dict)
    call_sets: dict[str, int] = field(default_factory=dict)
    calls: dict[str, int] = field(default_factory=lambda: {"\n": _NOT_SENT, "": _NO_CALL})
    variant_names: dict[str, str] = field(default_factory=dict)
    call_set_names: dict[str, str] = field(default_factory=dict)
    expanded: set[bool | None] = field(default_factory=set)
    _tiles: list[_Tile] = field(default_factory=list)
    _totals: dict[tuple[str, ...], dict[str, int]] = field(default_factory=lambda: defaultdict(dict))

    def add_matrix(self, page: Page) -> None:
        """Rows are variants, and columns are call sets."""
        result = page.result
        variants, call_sets = ([as_text(x) for x in listed(result, key)] for key in ("variantDbIds", "callSetDbIds"))
        rows = _genotype_matrix(page)
        if len(rows) != len(variants) or any(not isinstance(row, list) or len(row) != len(call_sets) for row in rows):
            shape = f"{len(variants)} variantDbIds by {len(call_sets)} callSetDbIds"
            raise page.source.error("bad_reply", f"has a dataMatrix that is not its {shape}. Ask the server again.")
        codes = self._codes(page, [cell for row in rows for cell in row]).reshape(len(variants), len(call_sets))
        at_variants = _numbered(variants, self.variants)
        at_call_sets = _numbered(call_sets, self.call_sets)
        self._tiles.append(_Tile(at_variants[:, None], at_call_sets[None, :], codes))
        totals = self._totals[tuple(sorted(map(as_text, listed(result, "variantSetDbIds"))))]
        for each in children(result, "pagination"):
            dimension = "variants" if text(each, "dimension").upper() in ("VARIANTS", "ROWS") else "call sets"
            totals[dimension] = max(totals.get(dimension, 0), count(each, "totalCount"))

    def add_calls(self, page: Page) -> None:
        variants = [text(call, "variantDbId") for call in page.objects]
        call_sets = [text(call, "callSetDbId") for call in page.objects]
        self.variant_names |= zip(variants, (text(call, "variantName") for call in page.objects), strict=True)
        self.call_set_names |= zip(call_sets, (text(call, "callSetName") for call in page.objects), strict=True)
        codes = self._codes(page, [_value(call) for call in page.objects])
        self._tiles.append(_Tile(_numbered(variants, self.variants), _numbered(call_sets, self.call_sets), codes))

    def matrix(self) -> Array:
        """(variants, call sets) of positions in `calls`."""
        p, n = len(self.variants), len(self.call_sets)
        if p * n > MAX_CALLS:
            problem = f"BrAPI replies may hold {MAX_CALLS} calls, and these have {p} variants by {n} call sets."
            raise InputError("file_too_large", f"{problem} Export them as VCF.")
        if "" in self.variants or "" in self.call_sets:
            raise InputError("bad_reply", "A call lacks its variantDbId or its callSetDbId. Ask the server again.")
        codes = np.zeros((p, n), np.min_scalar_type(len(self.calls)))
        for tile in self._tiles:
            self._place(tile, codes)
        if len(self._totals) == 1 and not codes.all():
            j, i = divmod(int(codes.argmin()), n)
            cell = f"call set {quoted([list(self.call_sets)[i]])} at variant {quoted([list(self.variants)[j]])}"
            raise InputError("missing_page", f"No page of the allele matrix has {cell}. Send the pages of both sides.")
        return np.maximum(codes, _NO_CALL, out=codes)

    def shortfalls(self) -> list[Notice]:
        received = {"variants": len(self.variants), "call sets": len(self.call_sets)}
        return [
            missing_pages(f"{received[dimension]:,} of {total:,} {dimension} of the allele matrix")
            for totals in self._totals.values()
            for dimension, total in totals.items()
            if received[dimension] < total
        ]

    def _codes(self, page: Page, cells: Sequence[object]) -> Array:
        try:
            distinct = dict.fromkeys(cells)
        except TypeError:
            raise page.source.error("bad_reply", "has a call that is a list or an object, where text is due.") from None
        spelled = {cell: _spelled(as_text(cell), page.result, self.options.missing) for cell in distinct}
        code_of = {cell: self.calls.setdefault(call, len(self.calls)) for cell, call in spelled.items()}
        if len(self.calls) >= MAX_DISTINCT_CALLS:
            raise page.source.error("bad_genotype", f"brings the distinct calls to over {MAX_DISTINCT_CALLS}.")
        if any(map(is_bare_number, spelled.values())):
            self.expanded.add(_is_expanded(page.result))
        return np.fromiter(map(code_of.__getitem__, cells), np.min_scalar_type(len(self.calls)), len(cells))

    def _place(self, tile: _Tile, codes: Array) -> None:
        """A call set that is in several variant sets brings its calls again. A call outweighs a missing one."""
        cells = (tile.variants * codes.shape[1] + tile.call_sets).ravel()
        new = tile.codes.ravel()
        placed = codes.reshape(-1)
        placed[cells] = np.maximum(placed[cells], _NO_CALL)
        called = new > _NO_CALL
        cells, new = cells[called], new[called]
        if self.options.duplicates == "last":
            placed[cells] = new
            return
        free = placed[cells] == _NO_CALL
        placed[cells[free][::-1]] = new[free][::-1]
        if self.options.duplicates == "error" and (differs := placed[cells] != new).any():
            j, i = divmod(int(cells[differs][0]), codes.shape[1])
            cell = f"Call set {quoted([list(self.call_sets)[i]])} has at variant {quoted([list(self.variants)[j]])}"
            raise InputError("duplicate_ids", f"{cell} two different calls. Set `duplicates` to first or last.")


def is_bare_number(call: str) -> bool:
    return re.fullmatch(r"[-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?", call) is not None


def _is_expanded(result: Object) -> bool | None:
    return {"TRUE": True, "FALSE": False}.get(text(result, "expandHomozygotes").upper())


def _numbered(keys: Iterable[str], numbers: dict[str, int]) -> Ints:
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def _genotype_matrix(page: Page) -> list[list[object]]:
    """Further matrices hold depths and qualities."""
    matrices = children(page.result, "dataMatrices")
    for matrix in matrices:
        labels = {text(matrix, key).upper() for key in ("dataMatrixAbbreviation", "dataMatrixName")}
        if labels & {"GT", "GENOTYPE"} or (labels == {""} and len(matrices) == 1):
            return listed(matrix, "dataMatrix")
    if listed(page.result, "variantDbIds") and listed(page.result, "callSetDbIds"):
        raise page.source.error("no_genotypes", "has no data matrix GT. Ask for it, and not for a preview.")
    return [[] for _ in listed(page.result, "variantDbIds")]


def _value(call: Object) -> str:
    """Version 2.1 has one string. Version 2.0 has a list of alleles, where Breedbase puts one string."""
    return text(call, "genotypeValue") or "/".join(map(as_text, listed(child(call, "genotype"), "values")))


def _spelled(cell: str, result: Object, missing: Sequence[str]) -> str:
    """Empty if any allele is missing. Germinate may write the word null between the alleles."""
    separators = {"/", "|", "null", text(result, "sepPhased"), text(result, "sepUnphased")} - {""}
    alleles = [allele.strip() for allele in re.split("|".join(map(re.escape, sorted(separators))), cell)]
    # Collapsed, AT is the homozygote of an insertion and not two alleles.
    if re.fullmatch(r"[ACGT]{2,}", cell) and _is_expanded(result) is False:
        alleles *= 2
    unknown = {*_NO_ALLELE, text(result, "unknownString"), *missing}
    return "" if cell in unknown or unknown.intersection(alleles) else "/".join(sorted(alleles))
