"""Plots of a genome-wide association scan."""

import re

import numpy as np
import polars as pl
from scipy.special import betaincinv

from kinfold.worker.views.plots.marks import BLUE, SKY, VERMILION, diagonal, guide, label, legend, points
from kinfold.worker.views.plots.plot import Panel, Plot

UNMAPPED = "unmapped"
FLANK = 40
"""A region shows at least this many markers on either side of its credible set."""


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
    observed = panel.rows["neg_log10_p"].sort(descending=True)
    m = len(observed)
    i = np.unique(np.geomspace(1, m, 200).round())
    band = -np.log10(betaincinv(i, m - i + 1, [[0.025], [0.975]]))
    panel.axes.fill_between(-np.log10((i - 0.5) / m), *band, color="#dddddd", linewidth=0)
    points(panel, -np.log10((np.arange(m) + 0.5) / m), observed, alpha=1)
    diagonal(panel)
    panel.axes.set(xlabel="Expected −log₁₀ p", ylabel="Observed −log₁₀ p")


def region(panel: Panel) -> None:
    locus = panel.rows.row(0, named=True)
    markers, members = panel.table("associations"), panel.table("locus_markers")
    if markers["cofactor"].any():
        # A scan with the lead in its model shows nothing of the lead's neighbours.
        markers = markers.update(members.select("marker", "neg_log10_p"), on="marker")
    markers = markers.with_columns(
        x=pl.int_range(1, pl.len() + 1), held=pl.col("marker").is_in(members["marker"].implode())
    )
    markers = markers.filter(pl.col("chromosome").eq_missing(locus["chromosome"]))
    xlabel = "Markers in the order of the file"
    if locus["position"] is not None and markers["position"].n_unique() > 1:
        millions = markers.select(pl.col("position").max() > 1e6).item()
        markers = markers.drop_nulls("position").with_columns(x=pl.col("position") / (1e6 if millions else 1))
        place = f" on chromosome {label(locus['chromosome'], 12)}" if locus["chromosome"] else ""
        xlabel = f"Position{place}{' (millions)' if millions else ''}"
    markers = _around_set(markers.sort("x"))
    others, held, lead = markers.filter(~pl.col("held")), markers.filter("held"), markers.filter(marker=locus["marker"])
    points(panel, others["x"], others["neg_log10_p"], color="#aaaaaa", markersize=3.5)
    in_set = points(panel, held["x"], held["neg_log10_p"], marker="s", alpha=1)
    leading = points(panel, lead["x"], lead["neg_log10_p"], color=VERMILION, marker="D", alpha=1, markersize=7)
    guide(panel, y=-np.log10(panel.table("summary")["threshold"][0]))
    panel.axes.set(xlabel=xlabel, ylabel="−log₁₀ p", ylim=(0, panel.axes.get_ylim()[1] * 1.25))
    legend(panel, [(leading, locus["marker"]), (in_set, "95% credible set")])


def _around_set(markers: pl.DataFrame) -> pl.DataFrame:
    first, last = markers["held"].arg_true().gather([0, -1])
    flank = max(FLANK, last - first)
    return markers[max(first - flank, 0) : last + flank + 1]


def genotypes(panel: Panel) -> None:
    classes = panel.rows
    locus = panel.table("loci").row(0, named=True)
    dosage = classes["dosage"]
    quartiles = classes["upper_quartile"] - classes["lower_quartile"]
    panel.axes.vlines(dosage, classes["minimum"], classes["maximum"], color=SKY, linewidth=1)
    panel.axes.bar(dosage, quartiles, 0.4, classes["lower_quartile"], color=SKY)
    panel.axes.hlines(classes["median"], dosage - 0.2, dosage + 0.2, color=BLUE)
    panel.axes.plot(dosage, classes["mean"], "D", color=VERMILION, markersize=5)
    panel.axes.use_sticky_edges = False
    panel.axes.set_xticks(
        dosage, [f"{copies}\nn = {n:,}" for copies, n in classes["dosage", "individuals"].iter_rows()]
    )
    allele = label(locus["effect_allele"] or "the counted allele", 18)
    panel.axes.set(xlabel=f"Copies of {allele} at {label(locus['marker'])}", ylabel=label(panel.key["trait"]))


BY_LOCUS = ("trait", "heritability", "locus")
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
    Plot(
        "regions",
        "loci",
        ("marker",),
        region,
        "The scan around each locus. The diamond is its lead, and the squares are its credible set: if one of the "
        "markers is the cause, it is among these with a probability of 95%. "
        "The set allows for the other leads, so it may lack the highest point. The gene may lie between markers, and "
        "can then show as several loci in one peak.",
        uses=("chromosome", "position"),
        by=BY_LOCUS,
    ),
    Plot(
        "lead_genotypes",
        "locus_genotypes",
        ("dosage", "individuals", "mean", "minimum", "lower_quartile", "median", "upper_quartile", "maximum"),
        genotypes,
        "The individuals' mean records by their genotype at each lead, adjusted for factors and covariates but not for "
        "kinship. A box holds the middle half, a line spans all, and a diamond is the mean. Distrust a locus that "
        "rests on a few individuals.",
        by=BY_LOCUS,
    ),
)
