"""The one decoder of calls that spell out their alleles: AG, A/G, A:G, R, AATT, 0|1."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Array
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.data.genotypes import MISSING
from kinfold.core.readers.genotypes.calls import Block, Setting, beside
from kinfold.core.readers.genotypes.dosages import MISSING_CALLS
from kinfold.core.readers.genotypes.spool import Decoded, Spool
from kinfold.core.readers.grids import TextCells

Call = tuple[str, ...]
"""The alleles of a call. There are none if it is missing, and one stands for a homozygote of any ploidy."""
Spelling = Callable[[str], Call | None]
"""Reads a cell, or gives None if it is no call."""

MAX_DISTINCT_CALLS = 2**16
MAX_PLOIDY = 12
STRAY = "?"
"""Starts an allele that is spelled like one, but cannot be one. Its marker is left out."""
UNKNOWN_ALLELE = "has the unknown allele"

_NO_CALL = {word.upper() for word in MISSING_CALLS} | {"0", "00", "??", "NC", "NOCALL", "NO CALL", "---"}
_NO_CALL |= {"UNCALLABLE", "NTC", "UNUSED", "MISSING", "BAD", "FAIL", "FAILED", "EMPTY"}
_HETEROZYGOTES = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC", "H": "AB"}
_ALLELE = re.compile(r"[ACGT]+|[BID+-]|INS|DEL|\d")


def letter_call(cell: str) -> Call | None:
    """A dash is a missing allele, except between colons: there KASP means a deletion."""
    call = _alleles(cell.upper())
    return () if call and "-" in call and ":" not in cell else call


def gapped_call(cell: str) -> Call | None:
    """HapMap's: + and - are an insertion and a gap, and 0 is their heterozygote."""
    gaps = {"0": ("+", "-"), "-": ("-",), "--": ("-", "-")}
    return gaps.get(cell) or _alleles(cell.upper())


def _alleles(cell: str) -> Call | None:
    if cell in _NO_CALL:
        return ()
    if len(cell) == 1 and cell.isascii() and cell.isalpha() and not _ALLELE.fullmatch(cell):
        return tuple(_HETEROZYGOTES.get(cell, [STRAY + cell]))
    separated = re.split(r" *[/|:] *| +", cell)
    alleles = separated if len(separated) > 1 else list(cell)
    known = [allele for allele in alleles if allele not in ("N", "?", ".")]
    if len(alleles) > MAX_PLOIDY or cell.isdigit() or not all(map(_ALLELE.fullmatch, known)):
        return None
    return tuple(alleles) if len(known) == len(alleles) else ()


@dataclass(frozen=True)
class Letters(Decoded):
    """The spool holds positions in `calls`. With `declared_gaps`, a dash is an allele only if the marker lists it."""

    calls: Sequence[Call]
    declared_gaps: bool = False

    def blocks(self, markers: pl.DataFrame) -> Iterator[Block]:
        # Most markers show the same few combinations of calls.
        decode = lru_cache(4096)(self._decode)
        for described, codes in beside(markers, self.spool.blocks()):
            dosages = np.empty(codes.shape, np.uint8)
            found = []
            for j, declared in enumerate(described.select("effect_allele", "other_allele").iter_rows()):
                row = codes[j].astype(np.intp)
                dosage_of, *facts = decode(tuple(np.bincount(row).nonzero()[0].tolist()), declared)
                dosage_of.take(row, out=dosages[j], mode="clip")
                found.append(facts)
            effect, other, problem = (pl.Series(column, dtype=pl.String) for column in zip(*found, strict=True))
            problems = pl.coalesce("problem", problem)
            yield described.with_columns(effect_allele=effect, other_allele=other, problem=problems), dosages

    def check_one_ploidy(self, ids: Sequence[str]) -> None:
        """An individual's ploidy is that of over two thirds of its calls. One that differs would cost most markers."""
        lengths = np.array([len(call) for call in self.calls], np.uint8)
        if len(ploidies := np.unique(lengths[lengths > 1])) < 2:
            return
        counts = np.zeros((len(ploidies), len(ids)), np.int64)
        for codes in self.spool.blocks():
            copies = lengths[codes]
            counts += [(copies == ploidy).sum(axis=0) for ploidy in ploidies]
        commonest = counts.max(axis=0)
        is_clear = (commonest > 1) & (3 * commonest > 2 * counts.sum(axis=0))
        own = np.where(is_clear, ploidies[counts.argmax(axis=0)], 0)
        groups = {ploidy: np.flatnonzero(own == ploidy).tolist() for ploidy in ploidies if ploidy in own}
        if len(groups) > 1:
            listed = (f"{len(at)} of ploidy {k} ({quoted((ids[i] for i in at), 10)})" for k, at in groups.items())
            advice = "A dataset has one ploidy: upload each group alone, or call all samples at the same ploidy."
            raise InputError("mixed_ploidy", f"The samples differ in ploidy: {', '.join(listed)}. {advice}")

    def _decode(
        self, seen: tuple[int, ...], declared: tuple[str | None, str | None]
    ) -> tuple[Array, str | None, str | None, str | None]:
        """For one marker: the dosage of each code, the counted and the other allele, and any problem."""
        no_gap = self.declared_gaps and "-" not in declared
        calls = {code: call for code in seen if (call := self.calls[code]) and not (no_gap and "-" in call)}
        alleles = sorted({allele for call in calls.values() for allele in call})
        effect, other = declared if set(alleles) <= set(declared) else _counted(alleles)
        dosage_of = np.full(seen[-1] + 1, MISSING, np.uint8)
        for code, call in calls.items():
            dosage_of[code] = call.count(effect) * self.ploidy // len(call)
        return dosage_of, effect, other, self._problem(alleles, calls.values())

    def _problem(self, alleles: Sequence[str], calls: Iterable[Call]) -> str | None:
        if strays := [allele[1:] for allele in alleles if allele.startswith(STRAY)]:
            return f"{UNKNOWN_ALLELE} {quoted(strays)}"
        if len(alleles) > 2:
            return f"has more than two alleles: {quoted(alleles)}"
        if uneven := {len(call) for call in calls} - {1, self.ploidy}:
            return f"has calls of ploidy {min(uneven)} in a dataset of ploidy {self.ploidy}"
        return None


def _counted(alleles: Sequence[str]) -> tuple[str | None, str | None]:
    """The later in the alphabet is counted, which depends neither on frequencies nor on the order of individuals."""
    return alleles[1] if len(alleles) > 1 else None, alleles[0]


def read_letters(
    batches: Iterable[TextCells],
    setting: Setting,
    spelling: Spelling = letter_call,
    *,
    by_individual: bool,
    lone_ploidy: int = 2,
) -> Letters:
    """The ploidy is the commonest number of alleles in a call, or `lone_ploidy` if no call has more than one."""
    spool = Spool(setting.scratch, by_individual)
    leading = []
    missing_codes = set()
    code_of: dict[Call, int] = {}
    lengths: Counter[int] = Counter()
    for cells in batches:
        calls = _calls(cells, spelling, setting.options.missing)
        codes = np.array([code_of.setdefault(call, len(code_of)) for call in calls])
        if len(code_of) > MAX_DISTINCT_CALLS:
            raise cells.error_about(codes >= MAX_DISTINCT_CALLS, f"after {MAX_DISTINCT_CALLS} other distinct calls.")
        spool.append(codes.astype(np.min_scalar_type(len(code_of))).take(cells.codes))
        leading.append(cells.leading)
        for token, call, count in zip(cells.tokens, calls, cells.counts.tolist(), strict=True):
            lengths[len(call)] += count
            if not call:
                missing_codes.add(token)
    commonest = max((k for k in sorted(lengths) if k > 1), key=lengths.__getitem__, default=lone_ploidy)
    ploidy = setting.options.ploidy or commonest
    return Letters(pl.concat(leading), spool, ploidy, sorted(missing_codes), list(code_of), spelling is gapped_call)


def _calls(cells: TextCells, spelling: Spelling, missing: Sequence[str]) -> list[Call]:
    calls = {token: () if token in missing else spelling(token) for token in cells.tokens.unique()}
    if bad := [token for token, call in calls.items() if call is None]:
        problem = "which is not a genotype call. If it means a missing call, list it in the `missing` option."
        raise cells.error_about(cells.tokens.is_in(bad).to_numpy(), problem)
    ordered = {token: tuple(sorted(call or ())) for token, call in calls.items()}
    return [ordered[token] for token in cells.tokens]
