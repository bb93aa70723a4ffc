"""Plots of a fitted model and of the candidates that it ranks."""

import polars as pl

from kinfold.worker.views.plots.marks import BLUE, diagonal, guide, histogram, intervals, name_rows, points
from kinfold.worker.views.plots.plot import Panel, Plot

BEST = 15


def best_candidates(panel: Panel) -> None:
    best = panel.rows.unique("id", maintain_order=True).sort("rank", maintain_order=True).head(BEST)
    intervals(panel, best["id"], best["genetic_value"], best["lower"], best["upper"])
    panel.axes.set_xlabel("Genetic value")


def reliability(panel: Panel) -> None:
    points(panel, panel.rows["genetic_value"], panel.rows["reliability"])
    panel.axes.set(xlabel="Genetic value", ylabel="Reliability", ylim=(-0.02, 1.02))


def variance_components(panel: Panel) -> None:
    variances = panel.rows.filter(pl.col("other_trait").is_null() | (pl.col("other_trait") == pl.col("trait")))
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
        "The best candidates, each with the range in which its true value probably lies (95% unless the job set "
        "another level). Where ranges overlap much, the order could well be different.",
        uses=("id", "lower", "upper"),
    ),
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
        "What the model leaves unexplained. Lone points far from the line are records worth checking.",
    ),
    Plot(
        "marker_effects",
        "marker_effects",
        ("effect",),
        marker_effects,
        "Each marker's part in the predictions. These effects are not tests of association.",
    ),
)
