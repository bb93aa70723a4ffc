"""The one decoder of calls that are written as numbers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Array, Floats
from kinfold.core.base.errors import InputError, Notice
from kinfold.core.data.genotypes import MISSING
from kinfold.core.readers.genotypes.calls import Block, Setting, beside
from kinfold.core.readers.genotypes.spool import Decoded, Spool
from kinfold.core.readers.grids import TextCells
from kinfold.core.readers.sheets import MISSING_WORDS

MISSING_CALLS = (*MISSING_WORDS, "-", "--", "?", "N", "./.")
_ABSENT = -128


@dataclass(frozen=True)
class Dosages(Decoded):
    """The numbers of a file. Adding `shift` brings them to the range from 0 to `ploidy`."""

    whole: bool
    shift: int
    notices: list[Notice]

    def blocks(self, markers: pl.DataFrame) -> Iterator[Block]:
        return beside(markers, map(self._stored, self.spool.blocks()))

    def floats(self) -> Iterator[Array]:
        """Blocks of (markers, individuals), with NaN for a missing call."""
        for values in self.spool.blocks():
            yield np.where(values == _ABSENT, np.float32(np.nan), values + self.shift)

    def _stored(self, values: Array) -> Array:
        calls = (values + self.shift).astype(np.uint8 if self.whole else np.float32)
        np.putmask(calls, values == _ABSENT, MISSING if self.whole else np.nan)
        return calls


def read_dosages(
    batches: Iterable[TextCells],
    setting: Setting,
    *,
    by_individual: bool,
    ploidy: int | None = None,
    missing: Sequence[str] = MISSING_CALLS,
) -> Dosages:
    """`ploidy` is given where the format fixes it. Otherwise the numbers may also be -1/0/1, or 0/1 for ploidy 1."""
    spool = Spool(setting.scratch, by_individual)
    leading = []
    codes = set()
    stated = ploidy or setting.options.ploidy
    least = -1 if ploidy is None and stated in (None, 2) else 0
    lowest = highest = 0.0
    whole = True
    negative = None
    for cells in batches:
        values, absent = cells.numbers([*missing, *setting.options.missing])
        _check_range(cells, np.where(absent, 0, values), least, stated)
        if negative is None and (values < 0).any():
            negative = cells.error_about(values < 0, _outside(stated))
        lowest = values[~absent].min(initial=lowest)
        highest = values[~absent].max(initial=highest)
        values = np.where(absent, _ABSENT, values)
        whole = whole and bool((values == values.round()).all())
        spool.append(values.astype(np.int8 if whole else np.float32).take(cells.codes))
        leading.append(cells.leading)
        codes |= set(cells.tokens.filter(absent))
    ploidy, shift, notices = _coding(lowest, highest, stated, negative)
    if shift and stated is None and _has_too_many_zeros(spool):
        raise InputError(
            "ambiguous_coding",
            "Calls are -1, 0 and 1, but 0 is too common at many markers to be the heterozygote. If -1 means a missing "
            "call, list it in the `missing` option. If the calls are the dosages less 1, set `ploidy` to 2.",
        )
    return Dosages(pl.concat(leading), spool, ploidy, sorted(codes), whole, shift, notices)


def _has_too_many_zeros(spool: Spool) -> bool:
    """Outside crosses of inbred lines, hardly any marker is heterozygous in much over half of 30 individuals."""
    crowded = np.concatenate([(block == 0).sum(axis=1) > max(0.75 * block.shape[1], 22) for block in spool.blocks()])
    return bool(crowded.mean() > 0.05)


def _check_range(cells: TextCells, values: Floats, least: int, ploidy: int | None) -> None:
    if (words := np.isnan(values)).any():
        raise cells.error_about(words, "which is not a dosage. If it means a missing call, list it in `missing`.")
    if (outside := (values < least) | (values > (ploidy or 2))).any():
        raise cells.error_about(outside, _outside(ploidy))


def _outside(ploidy: int | None) -> str:
    return (
        f"which is outside the dosages 0 to {ploidy or 2} of ploidy {ploidy or 2}. Give the `ploidy` option for a "
        "polyploid, or list the value in the `missing` option if it means a missing call."
    )


def _coding(
    lowest: float, highest: float, ploidy: int | None, negative: InputError | None
) -> tuple[int, int, list[Notice]]:
    """The ploidy and the shift, with a notice where they were inferred."""
    if negative is not None:
        if highest > 1 or lowest > -0.5:
            raise negative
        message = (
            "Calls run from -1 to 1, and were read as the dosages 0, 1 and 2. "
            "If -1 means a missing call, upload again with it in the `missing` option."
        )
        return 2, 1, [Notice("centered_dosages", message)]
    if ploidy is None and 0 < highest <= 1:
        message = (
            "No call is above 1, so the ploidy was taken as 1: presence and absence, or the two homozygotes of inbred "
            "lines. If 1 is the heterozygote of a diploid, upload again with `ploidy` 2."
        )
        return 1, 0, [Notice("ploidy_inferred", message)]
    return ploidy or 2, 0, []
