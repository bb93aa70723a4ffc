"""Plots of a genome-wide association scan."""

import re

import numpy as np
import polars as pl

from kinfold.worker.views.plots.marks import BLUE, SKY, VERMILION, diagonal, guide, label, points
from kinfold.worker.views.plots.plot import Panel, Plot

UNMAPPED = "unmapped"


def natural_order(name: str) -> tuple[bool, list[str]]:
    """2 before 10, and 2A before 2B."""
    return name == UNMAPPED, [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def along_genome(markers: pl.DataFrame) -> pl.DataFrame:
    """Adds `x`, from 0 to 1 with the chromosomes end to end, and `block`, the number of a marker's chromosome.

    Markers that have no positions to tell them apart are spaced evenly, in the table's order.
    """
    chromosome, position = pl.col("chromosome"), pl.col("position")
    span = (position.max() - position.min()).over("chromosome").fill_null(0)
    placed = chromosome.is_not_null() & (position.is_not_null() | (span == 0))
    markers = markers.with_columns(chromosome=pl.when(placed).then(chromosome).otherwise(pl.lit(UNMAPPED)))
    markers = markers.with_columns(span=pl.when(chromosome != UNMAPPED).then(span).otherwise(0))
    spacing = markers.filter(pl.col("span") > 0).select((pl.col("span") / pl.len().over("chromosome")).mean()).item()
    evenly = pl.int_range(pl.len()).over("chromosome") * (spacing or 1.0)
    within = pl.when(pl.col("span") > 0).then(position - position.min().over("chromosome")).otherwise(evenly)
    markers = markers.with_columns(within=within)
    lengths = dict(markers.group_by("chromosome").agg(pl.col("within").max()).iter_rows())
    names = sorted(lengths, key=natural_order)
    gap = (sum(lengths.values()) or 1.0) * min(0.006, 0.15 / len(names))
    starts = np.cumsum([0.0, *(lengths[name] + gap for name in names)])
    x = (chromosome.replace_strict(names, starts[:-1]) + pl.col("within") + gap / 2) / starts[-1]
    return markers.with_columns(x=x, block=chromosome.replace_strict(names, range(len(names))))


def name_chromosomes(panel: Panel, markers: pl.DataFrame) -> None:
    """As many names as fit side by side."""
    middles = markers.group_by("chromosome").agg((pl.col("x").min() + pl.col("x").max()) / 2).sort("x")
    ticks, free_from = {}, -1.0
    for name, middle in middles.iter_rows():
        half_width = (len(label(name, 12)) + 0.7) / 230
        if middle - half_width >= free_from:
            ticks[middle] = label(name, 12)
            free_from = middle + half_width
    panel.axes.set_xticks(list(ticks), list(ticks.values()))
    panel.axes.set_xlabel("Chromosome")


def manhattan(panel: Panel) -> None:
    markers = along_genome(panel.rows)
    for parity, colour in enumerate((BLUE, SKY)):
        others = markers.filter(pl.col("block") % 2 == parity, ~pl.col("significant"))
        points(panel, others["x"], others["neg_log10_p"], color=colour, alpha=1, markersize=3.2)
    hits = markers.filter("significant")
    points(panel, hits["x"], hits["neg_log10_p"], color=VERMILION, marker="D", alpha=1, markersize=4.5)
    guide(panel, y=-np.log10(panel.table("summary")["threshold"][0]))
    if (markers["chromosome"] == UNMAPPED).all():
        panel.axes.set(xticks=[], xlabel=f"{markers.height:,} markers in the order of the file (no map was given)")
    else:
        name_chromosomes(panel, markers)
    panel.axes.set(xlim=(-0.005, 1.005), ylim=(0, panel.axes.get_ylim()[1] * 1.03), ylabel="−log₁₀ p")


def qq(panel: Panel) -> None:
    """Without any association the i-th smallest of m p-values is Beta(i, m - i + 1), which gives the band."""
    from scipy.special import betaincinv

    observed = panel.rows["neg_log10_p"].sort(descending=True)
    m = len(observed)
    i = np.unique(np.geomspace(1, m, 200).round())
    band = -np.log10(betaincinv(i, m - i + 1, [[0.025], [0.975]]))
    panel.axes.fill_between(-np.log10((i - 0.5) / m), *band, color="#dddddd", linewidth=0)
    points(panel, -np.log10((np.arange(m) + 0.5) / m), observed, alpha=1)
    diagonal(panel)
    panel.axes.set(xlabel="Expected −log₁₀ p", ylabel="Observed −log₁₀ p")


PLOTS = (
    Plot(
        "manhattan",
        "associations",
        ("neg_log10_p", "significant"),
        manhattan,
        "Evidence for each marker along the genome. Diamonds above the dashed line are significant. "
        "Neighbouring markers in one peak usually point to the same gene.",
        uses=("chromosome", "position"),
        by=("trait", "heritability"),
        shape="wide",
    ),
    Plot(
        "qq",
        "associations",
        ("neg_log10_p",),
        qq,
        "The p-values against those that chance would give. A sound scan follows the line and leaves it only at the "
        "top. Points that rise early suggest population structure that the model has missed.",
        by=("trait", "heritability"),
    ),
)
