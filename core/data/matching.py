"""Lining up the markers of a new batch of genotypes with those of a reference."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from kinfold.core.arrays import Bools, Ints
from kinfold.core.errors import InputError, Notice, quoted
from kinfold.core.exclusions import excluded, gather

LEAST_SHARED = 0.5
"""The share of the reference's markers that a batch must have."""

_COMPLEMENT = {"A": "T", "C": "G", "G": "C", "T": "A"}
_EFFECT, _OTHER = pl.col("effect_allele"), pl.col("other_allele")
_BATCH_EFFECT, _BATCH_OTHER = pl.col("effect_allele_batch"), pl.col("other_allele_batch")


@dataclass(frozen=True)
class MarkerMatch:
    """Row `reference[k]` is row `batch[k]` of the batch, whose dosage x stands for ploidy - x where `flipped[k]`.

    `reference` ascends. `excluded` names every other marker of either side. `notices` go with any result.
    """

    reference: Ints
    batch: Ints
    flipped: Bools
    excluded: pl.DataFrame
    notices: Sequence[Notice] = ()


def match_markers(reference: pl.DataFrame, batch: pl.DataFrame) -> MarkerMatch:
    """By name. Where a side does not give its alleles, both are taken to count the same one."""
    ours, theirs = (
        side.select("marker", _EFFECT.str.to_uppercase(), _OTHER.str.to_uppercase()).with_row_index("row")
        for side in (reference, batch)
    )
    shared = ours.join(theirs, on="marker", suffix="_batch", maintain_order="left")
    contradicting = _more_than_two(_BATCH_EFFECT, _BATCH_OTHER)
    unsure = _is_own_complement() & _strands_differ(shared.filter(contradicting), len(shared))
    kept = shared.filter(~contradicting & ~unsure)
    if len(kept) < LEAST_SHARED * len(reference):
        raise _too_few(reference, batch, len(shared), len(kept))
    left_out = {
        "not in the new batch": ours.join(theirs, on="marker", how="anti", maintain_order="left"),
        "only in the new batch": theirs.join(ours, on="marker", how="anti", maintain_order="left"),
        "its alleles in the new batch contradict the earlier ones": shared.filter(contradicting),
        "A/T or C/G in a batch that was read from another strand": shared.filter(unsure & ~contradicting),
    }
    return MarkerMatch(
        kept["row"].cast(pl.Int64).to_numpy(),
        kept["row_batch"].cast(pl.Int64).to_numpy(),
        kept.select(_is_swapped()).to_series().to_numpy(),
        gather(excluded("marker", markers["marker"], reason) for reason, markers in left_out.items()),
        _unchecked(reference, batch),
    )


def _unchecked(reference: pl.DataFrame, batch: pl.DataFrame) -> list[Notice]:
    """Two files of plain dosages are likely to come from one pipeline. One of them and a file with alleles are not."""
    named = [side.select(pl.coalesce(_EFFECT, _OTHER).is_not_null().any()).item() for side in (reference, batch)]
    message = (
        "Only one of the two sets of genotypes names its alleles, so both were taken to count the same allele of each "
        "marker. If they do not, results are wrong. To be sure, upload the dosages with a map that has `ref` and `alt`."
    )
    return [Notice("alleles_unchecked", message)] if named[0] != named[1] else []


def _more_than_two(effect: pl.Expr, other: pl.Expr) -> pl.Expr:
    return pl.concat_list(_EFFECT, _OTHER, effect, other).list.drop_nulls().list.n_unique() > 2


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


def _too_few(reference: pl.DataFrame, batch: pl.DataFrame, named: int, usable: int) -> InputError:
    return InputError(
        "too_few_shared_markers",
        f"The new batch shares {usable} usable markers with the {len(reference)} earlier ones, and at least "
        f"{LEAST_SHARED:.0%} are needed: {named} match by name, of which {named - usable} disagree in their alleles. "
        f"Earlier markers: {quoted(reference['marker'], 3)}. In the batch: {quoted(batch['marker'], 3)}. "
        "Check that both use the same panel, marker names, strand and `orientation`.",
    )
