"""Plots of the bootstrap samples, after those of any predictions."""

from functools import partial

from kinfold.worker.jobs.validate.plots import OF_PREDICTIONS
from kinfold.worker.views.plots.marks import guide, histogram
from kinfold.worker.views.plots.plot import Panel, Plot


def bootstrap_samples(metric: str, title: str, panel: Panel) -> None:
    histogram(panel, panel.rows[metric], title, "Bootstrap samples")
    for bound in panel.table("metrics").filter(metric=metric).select("lower", "upper").row(0):
        guide(panel, x=bound)


PLOTS = (
    *OF_PREDICTIONS,
    Plot(
        "bootstrap_mse",
        "samples",
        ("mse",),
        partial(bootstrap_samples, "mse", "Mean squared error"),
        "The error as it might have come out with other individuals. The dashed lines enclose 95% of the samples.",
        by=("trait", "model"),
    ),
    Plot(
        "bootstrap_correlation",
        "samples",
        ("correlation",),
        partial(bootstrap_samples, "correlation", "Correlation of observed and predicted"),
        "The correlation as it might have come out with other individuals. The dashed lines mark its 95% interval.",
        by=("trait", "model"),
    ),
)
