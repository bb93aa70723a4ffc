"""From a table of predictions to the metrics of each model and trait, with their uncertainty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy.special import ndtr

from kinfold.core.arrays import Floats, Ints
from kinfold.core.study import LEVEL
from kinfold.core.validation.bootstrap import repeats_of, resampled, score, small_folds
from kinfold.core.validation.layouts import codes
from kinfold.core.validation.metrics import METRICS, Metric, Pairs, Top, score_splits
from kinfold.core.workspace import Progress, Workspace

UNBIASED: dict[Metric, float] = {"bias": 0, "alpha": 0, "beta": 1, "genetic_beta": 1}


@dataclass(frozen=True)
class Resampling:
    samples: int
    seed: int


@dataclass(frozen=True)
class Assessment:
    """One model on one trait. `samples` is (metrics, samples), and `splits` and `repeats` have a column per metric.

    `pooled` says that most predictions come from folds that are too small to be scored by themselves.
    """

    model: str
    trait: str
    splits: pl.DataFrame
    repeats: pl.DataFrame
    samples: Floats
    individuals: int
    pooled: bool

    @property
    def estimates(self) -> Floats:
        return self.repeats.select(METRICS).mean().to_numpy().ravel()

    def labelled(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.select(pl.lit(self.model).alias("model"), pl.lit(self.trait).alias("trait"), pl.all())


def assess(
    predictions: pl.DataFrame, tops: Mapping[str, Top], resampling: Resampling, workspace: Workspace
) -> list[Assessment]:
    """`predictions` has the same cells for every model, in the same order, sorted by repeat."""
    assessments: list[Assessment] = []
    share = 1 / predictions.n_unique(["trait", "model"])
    for (trait,), of_trait in predictions.filter("scored").group_by("trait", maintain_order=True):
        tables = of_trait.partition_by("model", maintain_order=True)
        for table, pairs in zip(tables, on_common_cells([pairs_of(table) for table in tables]), strict=True):
            progress = workspace.within(len(assessments) * share, (len(assessments) + 1) * share).progress
            assessments.append(assess_one(table, pairs, tops[trait], resampling, progress))
    return assessments


def pairs_of(table: pl.DataFrame) -> Pairs:
    values = table.select("observed", "predicted", "baseline", "genetic_value", "adjusted").cast(pl.Float64)
    ids = table["id"].unique().sort()
    individual = table["id"].cast(pl.Enum(ids)).to_physical().to_numpy().astype(int)
    return Pairs(individual, *(column.to_numpy() for column in values))


def on_common_cells(models: Sequence[Pairs]) -> list[Pairs]:
    """What one model cannot predict counts for none, so that no model gains by passing over the hard cases."""
    no_prediction = np.isnan([pairs.predicted for pairs in models]).any(axis=0)
    no_value = np.isnan([pairs.genetic for pairs in models]).any(axis=0)
    return [
        replace(
            pairs,
            predicted=np.where(no_prediction, np.nan, pairs.predicted),
            genetic=np.where(no_value, np.nan, pairs.genetic),
        )
        for pairs in models
    ]


def assess_one(table: pl.DataFrame, pairs: Pairs, top: Top, resampling: Resampling, progress: Progress) -> Assessment:
    progress(0, "metrics")
    repeat, fold = codes(table["repeat"].to_numpy()), table["fold"].to_numpy()
    _, first, split = np.unique(repeat * (fold.max() + 1) + fold, return_index=True, return_inverse=True)
    splits = table[first].select("repeat", "fold").with_columns(**score_splits(pairs, split, len(first), top))
    individuals = int(pairs.individual.max()) + 1
    repeats = repeats_of(pairs, repeat, fold, top)
    scores = score(repeats, np.ones((individuals, 1)))[:, :, 0]
    return Assessment(
        model=table["model"][0],
        trait=table["trait"][0],
        splits=splits.fill_nan(None),
        repeats=score_table("repeat", table["repeat"].unique().sort().to_numpy(), scores),
        samples=resampled(repeats, individuals, resampling.samples, resampling.seed, progress),
        individuals=individuals,
        pooled=len(first) > len(repeats) and bool(small_folds(pairs.individual, split).mean() > 0.5),
    )


def score_table(name: str, numbers: Ints, scores: Floats) -> pl.DataFrame:
    return pl.DataFrame({name: numbers, **dict(zip(METRICS, scores, strict=True))}).fill_nan(None)


def distribution(samples: Floats) -> pl.DataFrame:
    """A row for each metric, from its (metrics, samples) bootstrap values. The interval is the percentile one."""
    quantiles = {"lower": (1 - LEVEL) / 2, "upper": (1 + LEVEL) / 2, "median": 0.5, "min": 0, "max": 1}
    rows = np.full((len(samples), len(quantiles) + 1), np.nan)
    for row, values in zip(rows, samples, strict=True):
        if len(known := values[~np.isnan(values)]) > 1:
            row[:] = *np.quantile(known, list(quantiles.values())), known.std(ddof=1)
    return pl.DataFrame(rows, [*quantiles, "se"], orient="row")


@np.errstate(divide="ignore", invalid="ignore")
def metrics_table(assessment: Assessment) -> pl.DataFrame:
    """`p_value` tests for the value that unbiased predictions have, by `(estimate - value) / se` as a normal deviate.

    `repeat_sd` is a spread and no standard error, since the repeats reuse the same records.
    """
    spread = distribution(assessment.samples)
    z = (assessment.estimates - [UNBIASED.get(metric, np.nan) for metric in METRICS]) / spread["se"].to_numpy()
    table = pl.DataFrame({"metric": METRICS, "estimate": assessment.estimates}).hstack(spread)
    repeat_sd = assessment.repeats.select(METRICS).std().to_numpy()[0]
    return assessment.labelled(table.with_columns(p_value=2 * ndtr(-abs(z)), repeat_sd=repeat_sd)).fill_nan(None)


def samples_table(assessment: Assessment) -> pl.DataFrame:
    numbers = np.arange(assessment.samples.shape[1]) + 1
    return assessment.labelled(score_table("sample", numbers, assessment.samples))
