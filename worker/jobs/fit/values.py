"""The two values by which candidates are ranked, in a report's words."""

from dataclasses import dataclass

import polars as pl

from kinfold.worker.views.findings import Outcome, Row

ESTIMATES = ("rank", "lower", "upper", "reliability")


@dataclass(frozen=True)
class Value:
    """`prefix` begins the names of its other columns."""

    column: str
    prefix: str
    name: str
    purpose: str
    meaning: str

    def ranked(self, predictions: pl.DataFrame) -> pl.DataFrame:
        """Each candidate once, best first, with this value's estimates under their plain names."""
        renamed = {name: pl.col(self.prefix + name) for name in ESTIMATES if self.prefix}
        return in_order(predictions.with_columns(**renamed))


GENETIC = Value(
    "genetic_value",
    "",
    "breeding value",
    "as parents",
    "This list is by breeding value (genetic_value): what an individual passes on to its offspring. Use it to choose "
    "parents.",
)
TOTAL = Value(
    "total_value",
    "total_",
    "total value",
    "for their own performance",
    "This list is by total value (total_value): all that an individual itself shows, of which its offspring inherit "
    "only a part. Use it to advance or release clones, lines and hybrids, or to keep animals for their own production.",
)
UNRELATED = Value(
    "genetic_value",
    "",
    "genetic value",
    "for their own performance",
    "This list is by genetic_value, which without relationships is all that an individual itself shows. Use it to "
    "advance or release entries. To tell what they would pass on as parents, add genotypes or a pedigree.",
)


def genetic_in(summary: Row, outcome: Outcome) -> Value:
    """Records alone cannot tell the part that is inherited from the rest."""
    data = {kind for kind, dataset in outcome.spec.get("data", {}).items() if dataset and kind != "covariates"}
    is_unrelated = data == {"phenotypes"} and not summary["markers"] and not outcome.has("combining_ability")
    return UNRELATED if is_unrelated else GENETIC


def total_in(predictions: pl.DataFrame, genetic: Value) -> Value:
    """The `genetic` value itself, where the model has nothing to add to it."""
    differs = TOTAL.column in predictions and (predictions[TOTAL.column] != predictions[GENETIC.column]).any()
    return TOTAL if differs else genetic


def in_order(table: pl.DataFrame) -> pl.DataFrame:
    """Each candidate once, though it may have several planned records."""
    return table.drop_nulls("rank").unique("id", keep="first", maintain_order=True).sort("rank", maintain_order=True)
