"""Learning curves: error against the size of the training set and the number of markers."""

from functools import partial

import polars as pl

from kinfold.worker.views.plots.marks import GREY, ORANGE, SKY, legend, series
from kinfold.worker.views.plots.plot import Panel, Plot

SIZE = "Individuals in training"


def curves(metric: str, title: str, panel: Panel) -> None:
    """A line for each number of markers, with bars of one standard deviation. Training is dotted."""
    marks = []
    by_markers = panel.rows.sort("markers", "size").partition_by("markers", as_dict=True)
    for index, ((markers,), rows) in enumerate(by_markers.items()):
        size = rows["size"].to_numpy()
        style = series(index)
        sd = rows[f"test_{metric}_sd"].to_numpy()
        test = panel.axes.errorbar(size, rows[f"test_{metric}_mean"], sd, markersize=4, elinewidth=0.6, **style)
        panel.axes.plot(size, rows[f"train_{metric}_mean"].to_numpy(), ":", color=style["color"])
        marks.append((test.lines[0], "test" if markers is None else f"{markers:,} markers"))
    legend(panel, [*marks, (panel.axes.plot([], [], ":", color=GREY)[0], "training")])
    panel.axes.set(xlabel=SIZE, ylabel=title)


def expected_error(panel: Panel) -> None:
    """Squared bias is known only in a simulation."""
    rows = panel.rows.sort("size")
    parts = {"noise": "#cccccc", "bias": ORANGE, "variance": SKY}
    known = {part: colour for part, colour in parts.items() if rows[f"expected_{part}_mean"].count()}
    heights = rows.select(pl.col(f"expected_{part}_mean") for part in known).to_numpy().T
    layers = panel.axes.stackplot(rows["size"], heights, colors=list(known.values()))
    (found,) = panel.axes.plot(rows["size"], rows["test_mse_mean"].to_numpy(), "o-", color="black", markersize=4)
    legend(panel, [*zip(layers, known, strict=True), (found, "error in testing")][::-1])
    panel.axes.set(xlabel=SIZE, ylabel="Mean squared error")


def curve_of(name: str, metric: str, title: str) -> Plot:
    return Plot(
        name,
        "curve",
        ("size", f"test_{metric}_mean"),
        partial(curves, metric, title),
        f"{title} as the training set grows: the mean over repeats, with bars of one standard deviation. "
        "A curve that has levelled off gains little from more individuals.",
        uses=("markers", f"test_{metric}_sd", f"train_{metric}_mean"),
        by=("trait", "model"),
    )


PLOTS = (
    curve_of("learning_curve", "mse", "Mean squared error"),
    curve_of("ability_curve", "predictive_ability", "Predictive ability"),
    curve_of("r_squared_curve", "r_squared", "Squared correlation"),
    Plot(
        "expected_error",
        "curve",
        ("size", "expected_variance_mean"),
        expected_error,
        "The error that theory expects of least squares, in its parts, beside the error found. More individuals shrink "
        "the variance, but not the noise or the squared bias.",
        uses=("expected_noise_mean", "expected_bias_mean", "test_mse_mean"),
        by=("trait", "model", "markers"),
    ),
)
