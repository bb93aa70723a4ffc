"""Panels laid out in a figure, and saved. This is the only module that imports matplotlib."""

import math
import threading
import warnings
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import matplotlib
from matplotlib.figure import Figure

from kinfold.worker.views.plots.marks import label
from kinfold.worker.views.plots.plot import Key, Panel, Plot

STYLE: dict[Any, Any] = {
    # A trait named `cost $ per $` is not a formula.
    "text.parse_math": False,
    "axes.formatter.useoffset": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "font.size": 9,
    "legend.edgecolor": "#cccccc",
    "legend.fontsize": 8,
    # Text in an SVG stays text, so a browser can show any script. The salt makes the file the same each time.
    "svg.fonttype": "none",
    "svg.hashsalt": "kinfold",
}
PANEL_INCHES = {"plain": (4.6, 3.6), "low": (4.6, 2.6), "wide": (9.6, 3.0)}

# matplotlib's settings are global.
DRAWING = threading.Lock()


def warm_up() -> None:
    """Loads the fonts and the writers, so that the first plot does not wait for them."""
    with DRAWING, matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(1, 1))
        figure.text(0, 0, "0")
        for format in ("png", "svg"):
            figure.savefig(BytesIO(), format=format)


def title(key: Key) -> str:
    parts = (
        label(value) if isinstance(value, str) else f"{name} {value:g}"
        for name, value in key.items()
        if value is not None
    )
    return " · ".join(parts)


def save(plot: Plot, keys: Sequence[Key], folder: Path, format: str, target: Path | BinaryIO) -> None:
    across = 1 if plot.shape == "wide" else min(3, math.ceil(len(keys) ** 0.5))
    down = math.ceil(len(keys) / across)
    width, height = PANEL_INCHES[plot.shape]
    with DRAWING, matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(figsize=(width * across, height * down), layout="constrained")
        for number, key in enumerate(keys, start=1):
            axes = figure.add_subplot(down, across, number, title=title(key))
            axes.locator_params(axis="x", nbins=5)
            plot.draw(Panel(axes, plot.rows(folder, key), key, folder))
        figure.savefig(target, format=format, dpi=150, metadata={"Date": None} if format == "svg" else None)
