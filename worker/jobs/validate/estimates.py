"""A metric with its 95% interval. A report claims a difference only where the interval excludes the alternative."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass

import polars as pl

from kinfold.worker.views.findings import Outcome, Row, number


@dataclass(frozen=True)
class Estimate:
    value: float | None
    lower: float | None
    upper: float | None

    @property
    def has_interval(self) -> bool:
        return self.lower is not None and self.upper is not None

    def above(self, level: float) -> bool:
        return self.lower is not None and self.lower > level

    def below(self, level: float) -> bool:
        return self.upper is not None and self.upper < level

    def __format__(self, style: str) -> str:
        """Without a style, all three numbers get the decimals that suit the largest."""
        decimals = number(max(abs(x or 0) for x in astuple(self))).partition(".")[2]
        style = style or (f",.{len(decimals)}f" if decimals.isdigit() else "")
        value, lower, upper = (f"{x:z{style}}" if style and x is not None else number(x) for x in astuple(self))
        return f"{value} (95% interval {lower} to {upper})" if self.has_interval else value


Metrics = dict[str, Estimate]


def metrics_of(summary: Row, outcome: Outcome) -> Metrics:
    rows = outcome.table("metrics", trait=summary["trait"], model=summary["model"])
    return dict(estimates(rows.select("metric", "estimate", "lower", "upper")))


def leads_of(best: Row, metric: str, outcome: Outcome) -> Metrics:
    """By how much a model beats each other one, by name. The table has each pair once, in either order."""
    pairs = outcome.table("comparisons", trait=best["trait"], metric=metric)
    winner, loser = ("other_model", "model") if metric == "mse" else ("model", "other_model")
    ahead = pairs.filter(pl.col(winner) == best["model"]).select(loser, "difference", "lower", "upper")
    behind = pairs.filter(pl.col(loser) == best["model"]).select(
        winner, -pl.col("difference"), -pl.col("upper"), -pl.col("lower")
    )
    return dict((*estimates(ahead), *estimates(behind)))


def estimates(rows: pl.DataFrame) -> Iterator[tuple[str, Estimate]]:
    return ((name, Estimate(*values)) for name, *values in rows.iter_rows())
