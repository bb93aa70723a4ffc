"""Calls from pages of an allele matrix or of /calls, gathered into one array and spelled in one way."""

import re
from collections import defaultdict
from collections.abc import Sequence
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
from kinfold.core.readers.genotypes.gathered import NO_CALL, Gathered, numbered
from kinfold.core.readers.options import Options

_NO_ALLELE = ("", ".", "NA", "N", "?", "null")


@dataclass(kw_only=True)
class PagesOfCalls(Gathered):
    """The markers are variantDbIds, and the samples callSetDbIds. A call has `/` between its sorted alleles.

    `expanded` holds what the pages with a bare number said of expandHomozygotes, with None if they said nothing.
    """

    options: Options
    variant_names: dict[str, str] = field(default_factory=dict)
    call_set_names: dict[str, str] = field(default_factory=dict)
    expanded: set[bool | None] = field(default_factory=set)
    _totals: dict[tuple[str, ...], dict[str, int]] = field(default_factory=lambda: defaultdict(dict))

    def add_matrix(self, page: Page) -> None:
        """Rows are variants, and columns are call sets."""
        result = page.result
        variants, call_sets = ([as_text(x) for x in listed(result, key)] for key in ("variantDbIds", "callSetDbIds"))
        rows = _genotype_matrix(page)
        if len(rows) != len(variants) or any(not isinstance(row, list) or len(row) != len(call_sets) for row in rows):
            shape = f"{len(variants)} variantDbIds by {len(call_sets)} callSetDbIds"
            raise page.source.error("bad_reply", f"has a dataMatrix that is not its {shape}. Ask the server again.")
        j = numbered(variants, self.markers)
        i = numbered(call_sets, self.samples)
        codes = self._codes(page, [cell for row in rows for cell in row])
        self._place(np.repeat(j, len(i)), np.tile(i, len(j)), codes)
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
        self._place(numbered(variants, self.markers), numbered(call_sets, self.samples), codes)

    def check_complete(self) -> None:
        """The pages of a single variant set must cover it."""
        codes = self.codes[: len(self.markers), : len(self.samples)]
        if len(self._totals) == 1 and not codes.all():
            j, i = np.unravel_index(codes.argmin(), codes.shape)
            cell = f"call set {quoted([list(self.samples)[i]])} at variant {quoted([list(self.markers)[j]])}"
            raise InputError("missing_page", f"No page of the allele matrix has {cell}. Send the pages of both sides.")

    def shortfalls(self) -> list[Notice]:
        received = {"variants": len(self.markers), "call sets": len(self.samples)}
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
        if any(map(is_bare_number, spelled.values())):
            self.expanded.add(_is_expanded(page.result))
        return np.fromiter(map(code_of.__getitem__, cells), np.min_scalar_type(len(self.calls)), len(cells))

    def _place(self, j: Ints, i: Ints, new: Array) -> None:
        """A call set that is in several variant sets brings its calls again. A call outweighs a missing one."""
        if "" in self.markers or "" in self.samples:
            raise InputError("bad_reply", "A call lacks its variantDbId or its callSetDbId. Ask the server again.")
        self.make_room()
        width = self.codes.shape[1]
        placed = self.codes.reshape(-1)
        cells = j * width + i
        placed[cells] = np.maximum(placed[cells], NO_CALL)
        called = new > NO_CALL
        cells, new = cells[called], new[called]
        if self.options.duplicates == "last":
            placed[cells] = new
            return
        free = placed[cells] == NO_CALL
        placed[cells[free][::-1]] = new[free][::-1]
        if self.options.duplicates == "error" and (differs := placed[cells] != new).any():
            marker, sample = divmod(int(cells[differs][0]), width)
            cell = f"{quoted([list(self.samples)[sample]])} has at variant {quoted([list(self.markers)[marker]])}"
            advice = "Set `duplicates` to first or last."
            raise InputError("duplicate_ids", f"Call set {cell} two different calls. {advice}")


def is_bare_number(call: str) -> bool:
    return re.fullmatch(r"[-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?", call) is not None


def _is_expanded(result: Object) -> bool | None:
    return {"TRUE": True, "FALSE": False}.get(text(result, "expandHomozygotes").upper())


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
