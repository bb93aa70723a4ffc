"""Plots of the truth behind simulated data."""

from kinfold.worker.views.plots.marks import guide, histogram, points
from kinfold.worker.views.plots.plot import Panel, Plot


def true_values(panel: Panel) -> None:
    histogram(panel, panel.rows["genetic_value"], "True genetic value", "Individuals")


def qtl_effects(panel: Panel) -> None:
    order = range(1, panel.rows.height + 1)
    panel.axes.vlines(order, 0, panel.rows["effect"].to_numpy(), linewidth=0.8, rasterized=panel.rows.height > 1000)
    points(panel, order, panel.rows["effect"])
    guide(panel, y=0)
    panel.axes.locator_params(axis="x", integer=True)
    panel.axes.set(xlabel="QTL in order, then any interacting pairs", ylabel="True effect")


PLOTS = (
    Plot(
        "true_values",
        "truth",
        ("genetic_value",),
        true_values,
        "The genetic values that a model of these data tries to recover.",
    ),
    Plot("qtl_effects", "qtl", ("effect",), qtl_effects, "The effects of the loci that cause the trait."),
)
