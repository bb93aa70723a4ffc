"""Lining up the markers of a new batch of genotypes with those of a reference."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Ints
from kinfold.core.base.errors import InputError, quoted, unknown_name
from kinfold.core.base.exclusions import excluded, gather

LEAST_SHARE = 0.05
FEWEST_MARKERS = 10
ENOUGH_MARKERS = 1000

_COMPLEMENT = {"A": "T", "C": "G", "G": "C", "T": "A"}
_EFFECT, _OTHER = pl.col("effect_allele"), pl.col("other_allele")
_BATCH_EFFECT = pl.col("effect_allele_batch")
_BATCH_OTHER = pl.col("other_allele_batch")


@dataclass(frozen=True)
class Claims:
    """What a user says of a batch: to `flip` all its markers or some, and whether its markers are `trusted`."""

    flip: bool | Sequence[str] = False
    trusted: bool = False


@dataclass(frozen=True)
class MarkerMatch:
    """Row `reference[k]` is row `batch[k]` of the batch, whose dosage x stands for ploidy - x where `flipped[k]`.

    `reference` ascends. `excluded` names every other marker of either side.
    """

    reference: Ints
    batch: Ints
    flipped: Bools
    excluded: pl.DataFrame


def match_markers(
    reference: pl.DataFrame, batch: pl.DataFrame, flip: bool | Sequence[str] = False, needed: Ints | None = None
) -> MarkerMatch:
    """By name. Where a side does not give its alleles, both are taken to count the same one, unless `flip` says not.

    The batch must have enough of the reference's rows `needed`, which are by default all.
    """
    ours, theirs = (
        side.select("marker", _EFFECT.str.to_uppercase(), _OTHER.str.to_uppercase()).with_row_index("row")
        for side in (reference, batch)
    )
    shared = ours.join(theirs, on="marker", suffix="_batch", maintain_order="left")
    shared = shared.with_columns(contradicting=_more_than_two(_BATCH_EFFECT, _BATCH_OTHER))
    contradicting = pl.col("contradicting")
    unsure = _is_own_complement() & _strands_differ(shared.filter(contradicting), len(shared))
    kept = shared.filter(~contradicting & ~unsure)
    _check_overlap(reference, batch, shared, kept, np.arange(len(reference)) if needed is None else needed)
    left_out = {
        "not in the new batch": ours.filter(~np.isin(ours["row"], shared["row"])),
        "only in the new batch": theirs.filter(~np.isin(theirs["row"], shared["row_batch"])),
        "its alleles in the new batch contradict the earlier ones": shared.filter(contradicting),
        "A/T or C/G in a batch that was read from another strand": shared.filter(unsure & ~contradicting),
    }
    return MarkerMatch(
        kept["row"].cast(pl.Int64).to_numpy(),
        kept["row_batch"].cast(pl.Int64).to_numpy(),
        kept.select(_is_swapped() | (_is_listed(flip, reference) & ~_both_name_alleles())).to_series().to_numpy(),
        gather(excluded("marker", markers["marker"], reason) for reason, markers in left_out.items()),
    )


def least_overlap(markers: int) -> int:
    """How many of so many markers a batch must have. With fewer, imputation has too little to go on."""
    enough = np.clip(LEAST_SHARE * markers, FEWEST_MARKERS, ENOUGH_MARKERS)
    return math.ceil(min(enough, markers / 2))


def map_order(markers: pl.DataFrame) -> Ints:
    """The rows by chromosome and position, and where those are not given, as they are in the file."""
    return markers.select(pl.arg_sort_by("chromosome", "position", maintain_order=True)).to_series().to_numpy()


def numbered_names(count: int) -> list[str]:
    """Those that Kinfold gives to the markers of a file that has none."""
    return [f"snp{j + 1}" for j in range(count)]


def is_numbered(markers: pl.DataFrame) -> bool:
    names = markers["marker"]
    return names[0] == "snp1" and names.to_list() == numbered_names(len(names))


def check_positions(reference: pl.DataFrame, batch: pl.DataFrame, invented: tuple[bool, bool], name: str) -> None:
    """An invented name is only a position in a file. `invented` is for the reference and for the batch."""
    by_position = invented[1] or (invented[0] and is_numbered(batch))
    if by_position and len(reference) != len(batch):
        raise InputError(
            "unnamed_markers",
            f"There are {len(reference):,} markers in the earlier genotypes and {len(batch):,} in {name}. A file that "
            "names no markers can be matched only by position, and with different counts there is no telling which "
            "is which. Upload each such file with its map. If the shorter list is the start of the longer one, set "
            "`trust_markers`.",
        )


def _is_listed(flip: bool | Sequence[str], reference: pl.DataFrame) -> pl.Expr:
    if isinstance(flip, bool):
        return pl.lit(flip)
    if strangers := sorted(set(flip) - set(reference["marker"])):
        raise unknown_name("marker", strangers[0], reference["marker"])
    return pl.col("marker").is_in(list(flip))


def _both_name_alleles() -> pl.Expr:
    return pl.coalesce(_EFFECT, _OTHER).is_not_null() & pl.coalesce(_BATCH_EFFECT, _BATCH_OTHER).is_not_null()


def _more_than_two(effect: pl.Expr, other: pl.Expr) -> pl.Expr:
    triples = combinations((_EFFECT, _OTHER, effect, other), 3)
    return pl.any_horizontal((a != b) & (a != c) & (b != c) for a, b, c in triples).fill_null(False)


def _is_swapped() -> pl.Expr:
    """Any one of these settles it, which matters where a file shows only one allele of a marker."""
    signs = _EFFECT == _BATCH_OTHER, _OTHER == _BATCH_EFFECT, _EFFECT != _BATCH_EFFECT, _OTHER != _BATCH_OTHER
    return pl.any_horizontal(signs).fill_null(False)


def _is_own_complement() -> pl.Expr:
    return (_EFFECT.replace(_COMPLEMENT) == _OTHER).fill_null(False)


def _strands_differ(contradicting: pl.DataFrame, shared: int) -> bool:
    """Whether too many contradictions vanish on the other strand for that to be chance."""
    explained = contradicting.filter(
        ~_more_than_two(_BATCH_EFFECT.replace(_COMPLEMENT), _BATCH_OTHER.replace(_COMPLEMENT))
    )
    return len(explained) > max(10, 0.05 * shared)


def _check_overlap(
    reference: pl.DataFrame, batch: pl.DataFrame, shared: pl.DataFrame, kept: pl.DataFrame, needed: Ints
) -> None:
    """Where most alleles disagree, the markers that agree may do so by chance."""
    named, usable = (int(np.isin(markers["row"].to_numpy(), needed).sum()) for markers in (shared, kept))
    least = max(least_overlap(len(needed)), math.ceil(named / 2))
    if usable < least:
        raise InputError(
            "too_few_shared_markers",
            f"The new batch shares {usable} usable markers with the {len(needed)} earlier ones, and at least {least} "
            f"are needed: {named} match by name, of which {named - usable} disagree in their alleles. "
            f"Earlier markers: {quoted(reference['marker'].gather(needed), 3)}. "
            f"In the batch: {quoted(batch['marker'], 3)}. "
            "Check that both use the same panel, marker names, strand and `orientation`.",
        )
