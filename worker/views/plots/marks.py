"""Colours, and the marks that several plots share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from kinfold.core.base.arrays import Array
from kinfold.worker.views.plots.plot import Panel

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"
GREY = "#555555"
COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY, VERMILION, GREY)
SHAPES = "os^Dv"


def series(index: int) -> dict[str, Any]:
    """Shape changes with colour, so that series can be told apart in grey too."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": SHAPES[index % len(SHAPES)]}


def label(value: object, most: int = 28) -> str:
    """A user's text on one line. The middle goes first, because related names often differ at their ends."""
    text = "".join(character if character.isprintable() else " " for character in str(value))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def points(panel: Panel, x: ArrayLike, y: ArrayLike, **style: Any) -> Any:
    """A scatter that stays quick: of the points that would fall on one spot, one is drawn."""
    cloud = pl.DataFrame({"x": np.asarray(x, float), "y": np.asarray(y, float)})
    spot = (pl.all() - pl.all().min()) / (pl.all().max() - pl.all().min()) * 800
    shown = cloud.filter(cloud.select(spot.round()).select(pl.struct(pl.all()).is_first_distinct()).to_series())
    few = cloud.height < 300
    usual: dict[str, Any] = {
        "color": BLUE,
        "marker": "o",
        "markersize": 4.5 if few else 2.8,
        "alpha": 0.8 if few else 0.55,
    }
    drawn = panel.axes.plot(*shown, linestyle="", markeredgewidth=0, rasterized=shown.height > 1000, **usual | style)
    return drawn[0]


def histogram(panel: Panel, values: pl.Series, xlabel: str, ylabel: str) -> None:
    # A range lost in rounding error cannot be cut into bins.
    numbers = values.cast(pl.Float64).round_sig_figs(10).to_numpy()
    centre = numbers[0]
    span = None if np.ptp(numbers) else (centre - max(abs(centre), 1) / 20, centre + max(abs(centre), 1) / 20)
    counts, edges = np.histogram(numbers, int(np.clip(len(numbers) ** 0.5, 9, 39)), span)
    bars(panel, edges[:-1], edges[1:], counts)
    panel.axes.set(xlabel=xlabel, ylabel=ylabel)


def bars(panel: Panel, lower: Array, upper: Array, counts: Array) -> None:
    """A bar too low to see gets a tick, since the rare values are those worth checking."""
    panel.axes.bar(lower, counts, upper - lower, align="edge", color=BLUE, edgecolor="white", linewidth=0.4)
    rare = (counts > 0) & (counts < counts.max() / 50)
    panel.axes.plot(
        (lower + upper)[rare] / 2, 0 * counts[rare], marker=2, linestyle="", color=BLUE, markeredgewidth=1.5
    )
    panel.axes.locator_params(axis="y", integer=True)


def diagonal(panel: Panel) -> Any:
    """The line y = x, through the middle of what is drawn so that it does not stretch the axes."""
    middle = float(np.mean(panel.axes.get_xlim()))
    limits = panel.axes.get_ylim()
    line = panel.axes.axline((middle, middle), slope=1, color=GREY, linestyle="--", linewidth=1)
    panel.axes.set_ylim(limits)
    return line


def guide(panel: Panel, *, x: float | None = None, y: float | None = None) -> None:
    """A dashed line at a value to compare with."""
    if x is not None:
        panel.axes.axvline(x, color=GREY, linestyle="--", linewidth=1)
    if y is not None:
        panel.axes.axhline(y, color=GREY, linestyle="--", linewidth=1)


def name_rows(panel: Panel, names: Sequence[object] | pl.Series) -> None:
    """Names for the rows at y = 0, 1, ..., from the top down."""
    panel.axes.set_yticks(range(len(names)), [label(name, 20) for name in names])
    panel.axes.set_ylim(len(names) - 0.4, -0.6)
    panel.axes.tick_params(axis="y", length=0, labelsize=9 if len(names) <= 15 else 7)


def intervals(panel: Panel, names: pl.Series, estimate: pl.Series, lower: pl.Series, upper: pl.Series) -> None:
    """A named row for each estimate, with its interval where it has one."""
    rows = np.arange(len(names))
    panel.axes.hlines(rows, lower.to_numpy(), upper.to_numpy(), color=SKY, linewidth=2.5)
    panel.axes.plot(estimate.to_numpy(), rows, "o", color=BLUE, markersize=5)
    name_rows(panel, names)


def legend(panel: Panel, entries: Sequence[tuple[Any, object]]) -> None:
    """Takes (mark, name) pairs, because matplotlib leaves out a mark whose own label starts with an underscore."""
    marks = [mark for mark, _ in entries]
    names = [label(name, 20) for _, name in entries]
    if len(entries) <= 6:
        panel.axes.legend(marks, names)
    else:
        panel.axes.legend(marks, names, loc="upper left", bbox_to_anchor=(1, 1), fontsize=6, labelspacing=0.2)
