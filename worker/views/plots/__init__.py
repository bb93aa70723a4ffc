"""Plots of a result's tables. Each declares the table and columns that it needs, so no analysis draws anything."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from kinfold.core.errors import unknown_name
from kinfold.worker.views.plots import learning, prediction, quality, scan, simulation, validation
from kinfold.worker.views.plots.plot import Key, Plot

PlotFormat = Literal["png", "svg"]
MEDIA_TYPES: dict[PlotFormat, str] = {"png": "image/png", "svg": "image/svg+xml"}

PLOTS = tuple(plot for topic in (scan, prediction, validation, learning, simulation, quality) for plot in topic.PLOTS)
PANELS_PER_FIGURE = 12


def figures(plot: Plot, folder: Path) -> Iterator[tuple[str, Sequence[Key]]]:
    """Panels that do not fit in `manhattan` go on in `manhattan_2`, and so on."""
    keys = plot.keys(folder)
    for number, start in enumerate(range(0, len(keys), PANELS_PER_FIGURE), start=1):
        yield plot.name if number == 1 else f"{plot.name}_{number}", keys[start : start + PANELS_PER_FIGURE]


def available(type: str, folder: Path) -> list[str]:
    """The names of the plots of a job of this type, or of a dataset of this kind."""
    return [name for plot in PLOTS if type in plot.types for name, _ in figures(plot, folder)]


def draw(name: str, folder: Path, format: PlotFormat, target: Path) -> None:
    from kinfold.worker.views.plots.canvas import save

    offered = {
        found: (plot, keys) for plot in PLOTS if name.startswith(plot.name) for found, keys in figures(plot, folder)
    }
    if name not in offered:
        raise unknown_name("plot", name, offered)
    save(*offered[name], folder, format, target)
