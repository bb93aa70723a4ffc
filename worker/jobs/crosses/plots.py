"""Plots of a crossing plan."""

import polars as pl

from kinfold.worker.views.plots.marks import BLUE, GREEN, GREY, SKY, VERMILION, guide, legend, name_rows, points
from kinfold.worker.views.plots.plot import Panel, Plot

MOST_PARENTS = 25


def frontier(panel: Panel) -> None:
    summary = panel.table("summary").row(0, named=True)
    (curve,) = panel.axes.plot(panel.rows["coancestry"], panel.rows["gain"], ".-", color=BLUE)
    entries = [(curve, "best contributions")]
    for name, marker, color in (("plan", "o", GREEN), ("truncation", "s", VERMILION)):
        if summary[f"{name}_gain"] is not None:
            place = summary[f"{name}_coancestry"], summary[f"{name}_gain"]
            entries.append((panel.axes.plot(*place, marker, color=color, markersize=8)[0], name))
    if summary["max_coancestry"] <= panel.axes.get_xlim()[1]:
        guide(panel, x=summary["max_coancestry"])
    legend(panel, entries)
    panel.axes.set(xlabel="Coancestry of the parents", ylabel="Gain in the families' mean")
    bottom, top = panel.axes.get_ylim()
    bottom = min(bottom, 0)
    panel.axes.set_ylim(bottom, top + (top - bottom) / 20)


def spreads(panel: Panel) -> None:
    planned = panel.rows.filter("in_plan")
    others = points(panel, panel.rows["mean"], panel.rows["sd"], color=SKY)
    (chosen,) = panel.axes.plot(planned["mean"], planned["sd"], "o", color=GREEN, markeredgecolor="white")
    legend(panel, [(others, "listed crosses"), (chosen, "plan")])
    panel.axes.set(xlabel="Mean of the family", ylabel="Standard deviation within it")


def contributions(panel: Panel) -> None:
    shares = panel.rows.with_columns(planned=(pl.col("uses") / pl.col("uses").sum()).fill_nan(0))
    largest = shares.sort(pl.max_horizontal("contribution", "planned"), descending=True, maintain_order=True)
    shown = largest.filter(pl.col("contribution") + pl.col("planned") > 0).head(MOST_PARENTS)
    bars = panel.axes.barh(range(len(shown)), shown["planned"], color=GREEN, alpha=0.6)
    (optimum,) = panel.axes.plot(shown["contribution"], range(len(shown)), "D", color=GREY, markersize=4, clip_on=False)
    name_rows(panel, shown["id"])
    legend(panel, [(bars, "plan"), (optimum, "optimum")])
    panel.axes.set_xlabel("Share of the next generation")


PLOTS = (
    Plot(
        "frontier",
        "frontier",
        ("coancestry", "gain"),
        frontier,
        "The most gain that parents can give at each coancestry. Further right, more diversity is lost for good. The "
        "dashed line is the limit. The curve knows no limit on uses, nor a cross's spread or a hybrid's own merit.",
    ),
    Plot(
        "contributions",
        "contributions",
        ("contribution", "uses"),
        contributions,
        "The parents that count most: their share of the plan, and the share that is best on genetic values alone.",
        uses=("id",),
    ),
    Plot(
        "spreads",
        "crosses",
        ("mean", "sd"),
        spreads,
        "Each cross by the mean and the spread of its progeny. A wide family offers better individuals to select.",
        uses=("in_plan",),
    ),
)
