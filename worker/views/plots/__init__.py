"""Plots of a result's tables. Each declares the table and columns that it needs, so no analysis draws anything."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from kinfold.core.base.errors import unknown_name
from kinfold.worker.views.plots.plot import Key, Plot

PlotFormat = Literal["png", "svg"]
MEDIA_TYPES: dict[PlotFormat, str] = {"png": "image/png", "svg": "image/svg+xml"}

PANELS_PER_FIGURE = 12


def figures(plot: Plot, folder: Path) -> Iterator[tuple[str, Sequence[Key]]]:
    """Panels that do not fit in `manhattan` go on in `manhattan_2`, and so on."""
    keys = plot.keys(folder)
    for number, start in enumerate(range(0, len(keys), PANELS_PER_FIGURE), start=1):
        yield plot.name if number == 1 else f"{plot.name}_{number}", keys[start : start + PANELS_PER_FIGURE]


def available(plots: Sequence[Plot], folder: Path) -> list[str]:
    """The names of those that the result in `folder` can show."""
    return [name for plot in plots for name, _ in figures(plot, folder)]


def draw(plots: Sequence[Plot], name: str, folder: Path, format: PlotFormat, target: Path) -> None:
    from kinfold.worker.views.plots.canvas import save

    offered = {
        found: (plot, keys) for plot in plots if name.startswith(plot.name) for found, keys in figures(plot, folder)
    }
    if name not in offered:
        raise unknown_name("plot", name, offered)
    save(*offered[name], folder, format, target)
