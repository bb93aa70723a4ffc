"""Regions of the genome. Linked markers stand in for each other, so a region tells more than any one of them."""

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.linear import slices
from kinfold.core.base.workspace import Progress
from kinfold.core.data.markers import Markers

USUAL_WINDOWS = 2500
LEAST_MARKERS = 5
"""Unless it is given, a window has as many markers as make `USUAL_WINDOWS`, and at least these."""
CELLS_AT_ONCE = 2**21


def window_table(
    markers: Markers,
    individuals: Ints,
    draws: Floats,
    chances: Floats,
    total: float,
    size: int | None,
    progress: Progress,
) -> pl.DataFrame:
    """For runs of `size` neighbouring markers, from `draws` (markers, D) of their effects and their `chances` of one.

    A window's share is the mean variance that its markers cause among the individuals, over the `total` of them all.
    """
    size = size or max(LEAST_MARKERS, round(len(markers) / USUAL_WINDOWS))
    number = pl.col("chromosome").str.extract("([0-9]+)").cast(pl.Float64)
    along = pl.arg_sort_by(number, "chromosome", "position", nulls_last=True, maintain_order=True)
    order = markers.table.select(along).to_series().to_numpy()
    starts_one = pl.int_range(pl.len()).over("chromosome") % size == 0
    table = markers.table[order].with_columns(window=starts_one.cum_sum().cast(pl.Int64), chance=chances[order])
    window = table["window"].to_numpy() - 1
    # A short window is filled up with its last marker again, without an effect.
    places = np.flatnonzero(np.diff(window, prepend=-1))[:, None] + np.arange(size)
    ends = np.cumsum(np.bincount(window))[:, None]
    members, is_member = order[np.minimum(places, ends - 1)], places < ends
    shares, shares_with_effect = np.zeros((2, len(members)))
    for part in slices(len(members), CELLS_AT_ONCE // (size * len(individuals))):
        progress(part.start / len(members), "summing the windows")
        b = draws[members[part]] / np.float32(total**0.5 or 1) * is_member[part, :, None]
        shares[part] = _mean_variances(markers.subset(members[part].ravel()), individuals, b)
        shares_with_effect[part] = b.any(axis=1).mean(axis=1)
    windows = table.group_by("window", maintain_order=True).agg(
        pl.col("chromosome").first(),
        start=pl.col("position").min(),
        end=pl.col("position").max(),
        first_marker=pl.col("marker").first(),
        last_marker=pl.col("marker").last(),
        markers=pl.len().cast(pl.Int64),
        chance=pl.col("chance").max(),
    )
    return windows.with_columns(
        genetic_variance_share=shares if total else np.nan,
        inclusion_probability=np.maximum(shares_with_effect, windows["chance"].to_numpy()),
    ).drop("chance")


def _mean_variances(markers: Markers, individuals: Ints, b: Floats) -> Floats:
    """The mean of b'Cb over the draws b (windows, size, D), where C is the covariance of a window's dosages."""
    W = markers.centred(individuals, np.float32).reshape(*b.shape[:2], len(individuals))
    means = W.mean(axis=2, keepdims=True)
    covariances = W @ W.mT / len(individuals) - means * means.mT
    return np.asarray(np.maximum(np.sum(covariances * (b @ b.mT), axis=(1, 2), dtype=np.float64), 0) / b.shape[2])
