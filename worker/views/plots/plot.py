"""What a plot is: a table, the columns that it needs, and a function that draws one panel.

Nothing here imports matplotlib, so that listing a result's plots stays quick.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from kinfold.worker.views.tables import scan, table_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Key = Mapping[str, Any]
"""The values that pick a panel's rows, such as `{"trait": "yield"}`."""


@dataclass(frozen=True)
class Panel:
    """One pair of axes, and its rows of the plot's table. None of the columns that the plot needs is null in them."""

    axes: "Axes"
    rows: pl.DataFrame
    key: Key
    folder: Path

    def table(self, name: str) -> pl.DataFrame:
        """This panel's rows of another table."""
        return matching(scan(table_path(self.folder, name)), self.key).collect()


@dataclass(frozen=True)
class Plot:
    """Offered by a result whose `table` has rows with values in all the columns of `needs`.

    It shows the rows that match `where`, with a panel for each combination of those columns of `by` that the table
    has. `uses` names the further columns that `draw` reads. `caption` tells a reader what to look for. A plot with
    `differing` columns is offered only where those two are not the same.
    """

    name: str
    table: str
    needs: tuple[str, ...]
    draw: Callable[[Panel], None]
    caption: str
    uses: tuple[str, ...] = ()
    where: Key = field(default_factory=dict)
    by: tuple[str, ...] = ("trait",)
    differing: tuple[str, str] | None = None
    shape: Literal["plain", "low", "wide"] = "plain"

    def keys(self, folder: Path) -> Sequence[Key]:
        """A key for each panel, in the table's order."""
        if not (path := table_path(folder, self.table)).exists():
            return []
        columns = pl.read_parquet_schema(path)
        if not set(self.needs) <= set(columns) or (self.differing and _are_alike(scan(path), *self.differing)):
            return []
        by = [name for name in self.by if name in columns]
        if not by:
            return [{}] * self.complete_rows(folder).head(1).collect().height
        distinct = self.complete_rows(folder).select(by).unique(maintain_order=True).collect()
        return distinct.to_dicts()

    def rows(self, folder: Path, key: Key) -> pl.DataFrame:
        return matching(self.complete_rows(folder), key).select(*self.needs, *self.uses).collect()

    def complete_rows(self, folder: Path) -> pl.LazyFrame:
        return matching(scan(table_path(folder, self.table)), self.where).drop_nulls(self.needs)


def _are_alike(table: pl.LazyFrame, first: str, second: str) -> bool:
    return table.filter(pl.col(first) != pl.col(second)).head(1).collect().is_empty()


def matching(table: pl.LazyFrame, key: Key) -> pl.LazyFrame:
    columns = table.collect_schema()
    return table.filter(True, *(pl.col(name).eq_missing(value) for name, value in key.items() if name in columns))
