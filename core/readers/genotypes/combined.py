"""Batches of genotypes joined into one dataset, on the markers and counted alleles of the first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Array, Bools, Ints
from kinfold.core.base.errors import InputError, Notice
from kinfold.core.base.exclusions import gather
from kinfold.core.data.coding import Side, check_coding
from kinfold.core.data.genotypes import MISSING, Genotypes, as_floats, flipped
from kinfold.core.data.matching import Claims, check_positions, match_markers
from kinfold.core.readers.genotypes.calls import DESCRIPTION, Calls, beside, block_size
from kinfold.core.readers.options import Reading

_ABSENT = -1
_MOST_COMPARED = 3


@dataclass(frozen=True)
class Batch:
    """`name` is what messages call it."""

    genotypes: Genotypes
    name: str
    invented_names: bool = False


@dataclass(frozen=True)
class _Aligned:
    """For each marker of the reference: its row in this batch, or `_ABSENT`, and whether it is flipped there."""

    batch: Genotypes
    rows: Ints
    flips: Bools

    def side(self, markers: Bools) -> Side:
        return Side(self.batch, self.rows[markers], self.flips[markers])

    def calls(self, markers: slice) -> Array:
        rows, flips = self.rows[markers], self.flips[markers]
        calls = self.batch.calls[rows]
        calls[flips] = flipped(calls[flips], self.batch.ploidy)
        calls[rows == _ABSENT] = MISSING if calls.dtype == np.uint8 else np.nan
        return calls


def combine_calls(batches: Sequence[Batch], claims: Claims) -> tuple[Calls, pl.DataFrame]:
    """The calls, and the markers that only later batches have. A marker that a batch lacks is missing in it."""
    if len(ploidies := sorted({batch.genotypes.ploidy for batch in batches})) > 1:
        advice = "Upload them with the same `ploidy` option."
        raise InputError("wrong_ploidy", f"Genotypes of ploidies {ploidies} cannot be combined. {advice}")
    first = batches[0]
    markers = first.genotypes.markers.with_columns(problem=pl.lit(None, pl.String)).select(*DESCRIPTION)
    aligned = [_Aligned(first.genotypes, np.arange(len(markers)), np.zeros(len(markers), bool))]
    left_out, unchecked = [], []
    for batch in batches[1:]:
        if not claims.trusted:
            check_positions(markers, batch.genotypes.markers, (first.invented_names, batch.invented_names), batch.name)
        markers, part, extra = _align(markers, batch.genotypes, claims.flip)
        if not claims.trusted:
            unchecked += _check_coding(aligned, part, batch.name)
        aligned.append(part)
        left_out.append(extra)
    ids = [name for batch in batches for name in batch.genotypes.ids]
    extras = gather(left_out)
    reading = Reading(
        "combined",
        counted_allele="as in the first source",
        notices=[*unchecked, *_notices(aligned, extras)],
        invented_names=first.invented_names,
    )
    return Calls(ids, markers, lambda rows: beside(rows, _blocks(aligned, len(ids))), ploidies[0], reading), extras


def _check_coding(earlier: Sequence[_Aligned], batch: _Aligned, name: str) -> list[Notice]:
    """Against the largest earlier batches in turn, until one of them is like enough to tell."""
    notices = []
    for reference in sorted(earlier, key=lambda part: -len(part.batch.ids))[:_MOST_COMPARED]:
        shared = (reference.rows != _ABSENT) & (batch.rows != _ABSENT)
        if not shared.any():
            continue
        if not (notices := check_coding(reference.side(shared), batch.side(shared), name)):
            break
    return notices


def _align(
    markers: pl.DataFrame, batch: Genotypes, flip: bool | Sequence[str]
) -> tuple[pl.DataFrame, _Aligned, pl.DataFrame]:
    """Also gives `markers` the alleles that earlier batches did not show, so that later ones are held to them."""
    match = match_markers(markers, batch.markers, flip)
    rows = np.full(len(markers), _ABSENT)
    flips = np.zeros(len(markers), bool)
    rows[match.reference], flips[match.reference] = match.batch, match.flipped
    theirs = batch.markers[rows]
    effect, other = theirs["effect_allele"], theirs["other_allele"]
    found = pl.Series(rows >= 0)
    swapped = pl.Series(flips)
    clashes = match.excluded.join(batch.markers, left_on="name", right_on="marker", how="semi")
    reason = pl.col("marker").replace_strict(clashes["name"], clashes["reason"], default=None, return_dtype=pl.String)
    markers = markers.with_columns(
        pl.coalesce("effect_allele", pl.when(found).then(other.zip_with(swapped, effect))),
        pl.coalesce("other_allele", pl.when(found).then(effect.zip_with(swapped, other))),
        pl.coalesce("problem", reason),
    )
    return markers, _Aligned(batch, rows, flips), clashes.join(markers, left_on="name", right_on="marker", how="anti")


def _blocks(aligned: Sequence[_Aligned], n: int) -> Iterator[Array]:
    whole = all(part.batch.calls.dtype == np.uint8 for part in aligned)
    for start in range(0, len(aligned[0].rows), step := block_size(n)):
        parts = [part.calls(slice(start, start + step)) for part in aligned]
        yield np.hstack(parts if whole else [as_floats(part) for part in parts])


def _notices(aligned: Sequence[_Aligned], extras: pl.DataFrame) -> Iterator[Notice]:
    lacking = np.any([part.rows == _ABSENT for part in aligned], axis=0).sum()
    swapped = np.any([part.flips for part in aligned], axis=0).sum()
    if lacking or len(extras):
        yield Notice(
            "markers_not_shared",
            f"{lacking} markers of the first source have no usable calls in a later one, where jobs impute them. "
            f"{len(extras)} markers that only later sources have were left out: the largest panel belongs first.",
        )
    if swapped:
        message = f"At {swapped} markers a later source counted the other allele, and was flipped."
        yield Notice("alleles_flipped", message)
