"""Plots of a fitted model and of the candidates that it ranks."""

import numpy as np
import polars as pl

from kinfold.worker.views.plots.fields import FIELD
from kinfold.worker.views.plots.marks import BLUE, diagonal, guide, histogram, intervals, label, name_rows, points
from kinfold.worker.views.plots.plot import Panel, Plot

BEST = 15
MOST_NAMED = 40


def best_candidates(panel: Panel) -> None:
    _best(panel, "genetic_value", "", "Genetic value")


def best_totals(panel: Panel) -> None:
    _best(panel, "total_value", "total_", "Total value")


def best_lines(panel: Panel) -> None:
    _best(panel, "gca", "", "General combining ability")


def _best(panel: Panel, value: str, prefix: str, name: str) -> None:
    best = panel.rows.unique("id", maintain_order=True).sort(f"{prefix}rank", maintain_order=True).head(BEST)
    intervals(panel, best["id"], best[value], best[f"{prefix}lower"], best[f"{prefix}upper"])
    panel.axes.set_xlabel(name)


def two_values(panel: Panel) -> None:
    points(panel, panel.rows["genetic_value"], panel.rows["total_value"])
    diagonal(panel)
    panel.axes.set(xlabel="Breeding value", ylabel="Total value")


def stability(panel: Panel) -> None:
    points(panel, panel.rows["genetic_value"], panel.rows["stability"])
    panel.axes.set(xlabel="Genetic value", ylabel="Standard deviation among environments", ylim=(0, None))


def environment_correlations(panel: Panel) -> None:
    """Environments that are alike stand together, in the order of the main way in which they differ."""
    names = panel.rows["environment"].unique(maintain_order=True)
    correlations = panel.rows["correlation"].to_numpy().reshape(len(names), len(names))
    known = np.nan_to_num(correlations)
    order = np.argsort(np.linalg.svd(known - known.mean(axis=0))[0][:, 0].round(6), kind="stable")
    image = panel.axes.imshow(correlations[np.ix_(order, order)], "RdBu", vmin=-1, vmax=1, aspect="auto")
    panel.axes.figure.colorbar(image, ax=panel.axes, label="Genetic correlation")
    panel.axes.set_facecolor("#bbbbbb")
    ordered = [label(name, 12) for name in names.gather(order)]
    if len(names) <= MOST_NAMED:
        panel.axes.set_xticks(range(len(names)), ordered, rotation=90)
        panel.axes.set_yticks(range(len(names)), ordered)
    panel.axes.tick_params(length=0, labelsize=9 if len(names) <= 12 else 6)


def genetic_trend(panel: Panel) -> None:
    _over_levels(panel, panel.rows["genetic_value"], "Mean genetic value")


def inbreeding_trend(panel: Panel) -> None:
    _over_levels(panel, 100 * panel.rows["inbreeding"], "Mean inbreeding, %")


def _over_levels(panel: Panel, values: pl.Series, name: str) -> None:
    levels = panel.rows["level"]
    if levels.dtype.is_numeric():
        panel.axes.plot(levels, values, "o-", color=BLUE, markersize=4)
        panel.axes.locator_params(axis="x", integer=True)
    else:
        panel.axes.plot(values, "o-", color=BLUE, markersize=4)
        shown = range(0, len(levels), 1 + len(levels) // 16)
        panel.axes.set_xticks(shown, [label(levels[i], 12) for i in shown], rotation=90)
    panel.axes.set_ylabel(name)


def inclusion(panel: Panel) -> None:
    points(panel, range(1, panel.rows.height + 1), panel.rows["inclusion_probability"])
    panel.axes.ticklabel_format(axis="x", style="plain")
    panel.axes.set(xlabel="Marker, in the order of the file", ylabel="Chance of an effect", ylim=(-0.02, 1.02))


def windows(panel: Panel) -> None:
    """Chromosomes take turns in two colours."""
    rows = panel.rows.with_columns(turn=pl.col("chromosome").rle_id() % 2)
    colours = np.array([BLUE, "#999999"])[rows["turn"].to_numpy()]
    panel.axes.vlines(rows["window"], 0, 100 * rows["genetic_variance_share"], colours, rasterized=True)
    panel.axes.set(xlabel="Window, in the order of the map", ylabel="Share of the genetic variance, %", ylim=(0, None))
    middles = rows.drop_nulls("chromosome").group_by("chromosome", maintain_order=True).agg(pl.median("window"))
    if 0 < middles.height <= MOST_NAMED:
        panel.axes.set_xticks(middles["window"], [label(name, 6) for name in middles["chromosome"]], fontsize=7)
        panel.axes.set_xlabel("Chromosome")


def reliability(panel: Panel) -> None:
    points(panel, panel.rows["genetic_value"], panel.rows["reliability"])
    panel.axes.set(xlabel="Genetic value", ylabel="Reliability", ylim=(-0.02, 1.02))


def variance_components(panel: Panel) -> None:
    variances = panel.rows.filter(pl.col("other_trait").is_null() | (pl.col("other_trait") == pl.col("trait")))
    # The variance of a smooth part only sets how smooth it is, and is not on the scale of the records.
    variances = variances.filter(~pl.col("component").str.contains(r"^spatial\[|^maternal_covariance$"))
    variances = variances.filter(pl.col("estimate").rank("ordinal", descending=True) <= MOST_NAMED)
    panel.axes.barh(range(variances.height), variances["estimate"], height=0.55, color=BLUE)
    panel.axes.errorbar(
        variances["estimate"], range(variances.height), xerr=variances["se"].to_numpy(), fmt="none", ecolor="k"
    )
    name_rows(panel, variances["component"])
    panel.axes.set(xlabel="Variance, with its standard error", xlim=(0, None))


def observed_fitted(panel: Panel) -> None:
    points(panel, panel.rows["fitted"], panel.rows["observed"])
    diagonal(panel)
    panel.axes.set(xlabel="Fitted", ylabel="Observed")


def residuals(panel: Panel) -> None:
    points(panel, panel.rows["fitted"], panel.rows["residual"])
    guide(panel, y=0)
    panel.axes.set(xlabel="Fitted", ylabel="Residual")


def marker_effects(panel: Panel) -> None:
    points(panel, range(1, panel.rows.height + 1), panel.rows["effect"])
    guide(panel, y=0)
    panel.axes.ticklabel_format(axis="x", style="plain")
    panel.axes.set(xlabel="Marker, in the order of the file", ylabel="Effect of one allele")


def index(panel: Panel) -> None:
    histogram(panel, panel.rows["index"], "Selection index", "Individuals")


PLOTS = (
    Plot(
        "best_candidates",
        "predictions",
        ("genetic_value", "rank"),
        best_candidates,
        "The best genetic values, each with the range in which the true one probably lies (95% unless the job set "
        "another level). Where ranges overlap much, the order could well be different.",
        uses=("id", "lower", "upper"),
    ),
    Plot(
        "best_totals",
        "predictions",
        ("total_value", "total_rank", "genetic_value"),
        best_totals,
        "The best candidates for their own performance, each with the range in which its true total probably lies.",
        uses=("id", "total_lower", "total_upper"),
        differing=("genetic_value", "total_value"),
    ),
    Plot(
        "two_values",
        "predictions",
        ("genetic_value", "total_value"),
        two_values,
        "Above the line, a candidate's own value is higher than what it passes on to its offspring.",
        differing=("genetic_value", "total_value"),
    ),
    Plot(
        "best_lines",
        "combining_ability",
        ("gca", "rank"),
        best_lines,
        "The lines that add most to their hybrids, each with the range in which its true ability probably lies.",
        uses=("id", "lower", "upper"),
        by=("trait", "pool"),
    ),
    Plot(
        "environment_correlations",
        "environment_correlations",
        ("environment",),
        environment_correlations,
        "How alike the environments rank the candidates. Dark blue blocks could share one selection. Grey is unknown.",
        uses=("correlation",),
    ),
    Plot(
        "stability",
        "predictions",
        ("genetic_value", "stability"),
        stability,
        "Candidates near the bottom keep their value from one environment to the next. So do those of whom little is "
        "known, since their deviations are drawn towards zero.",
    ),
    Plot("trend", "trend", ("level", "genetic_value"), genetic_trend, "The genetic progress of the program."),
    Plot(
        "inbreeding",
        "trend",
        ("level", "inbreeding"),
        inbreeding_trend,
        "A rise of more than about 1% in a generation loses diversity faster than is usually thought safe.",
    ),
    FIELD,
    Plot(
        "reliability",
        "predictions",
        ("genetic_value", "reliability"),
        reliability,
        "Every candidate's value against its reliability, from 0 (nothing known) to 1 (known exactly).",
    ),
    Plot("index", "index", ("index",), index, "The selection index over all candidates."),
    Plot(
        "variance_components",
        "variance_components",
        ("estimate", "trait"),
        variance_components,
        "Where the records' variation comes from. Genetic variances are per unit of relationship, so among inbred "
        "lines related by markers or a pedigree they count up to twice what their bars show.",
        uses=("component", "other_trait", "se"),
    ),
    Plot(
        "observed_fitted",
        "residuals",
        ("observed", "fitted"),
        observed_fitted,
        "Each record against the model's value for it. The model has seen these records, so it will predict new ones "
        "less well than this.",
    ),
    Plot(
        "residuals",
        "residuals",
        ("fitted", "residual"),
        residuals,
        "What the model leaves unexplained. Lone points far from the line are records worth checking. "
        "Scores make a slanting stripe each.",
    ),
    Plot(
        "marker_effects",
        "marker_effects",
        ("effect",),
        marker_effects,
        "Each marker's part in the predictions. These effects are not tests of association.",
    ),
    Plot(
        "inclusion",
        "marker_effects",
        ("inclusion_probability",),
        inclusion,
        "Each marker's chance of having an effect. Linked markers share a gene's chance among them: see the regions.",
    ),
    Plot(
        "windows",
        "windows",
        ("window", "genetic_variance_share"),
        windows,
        "Each region's part in the genetic variance. One that stands far above the others probably holds a large gene.",
        uses=("chromosome",),
        shape="wide",
    ),
)
