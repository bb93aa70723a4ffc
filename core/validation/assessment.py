"""From a table of predictions to the metrics of each model and trait, with their uncertainty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.workspace import Progress, Workspace
from kinfold.core.validation.bootstrap import WITHIN_FOLDS, repeats_of, resampled, score, small_folds, unseen_variances
from kinfold.core.validation.intervals import AGREEMENT, Uncertainty, described, intervals_table
from kinfold.core.validation.layouts import codes
from kinfold.core.validation.metrics import METRICS, Pairs, Top, score_splits
from kinfold.core.validation.strata import Strata, numbered

LEAST_SPREAD = 10
"""Of pooled predictions, as `S = n var(p) / var(y - p)`. Pooling lowers a slope by about `1 / S`, and its standard
error is `1 / √S`."""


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
    uncertainty: Uncertainty
    individuals: int
    pooled: bool

    @property
    def estimates(self) -> Floats:
        return self.repeats.select(METRICS).mean().to_numpy().ravel()

    def labelled(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.select(pl.lit(self.model).alias("model"), pl.lit(self.trait).alias("trait"), pl.all())


def assess(
    predictions: pl.DataFrame,
    tops: Mapping[str, Top],
    resampling: Resampling,
    workspace: Workspace,
    rank_by: str = "genetic_value",
) -> list[Assessment]:
    """`predictions` has the same cells for every model, in the same order, sorted by repeat.

    `rank_by` is its column to hold against the adjusted phenotypes.
    """
    assessments: list[Assessment] = []
    share = 1 / predictions.n_unique(["trait", "model"])
    for (trait,), of_trait in predictions.filter("scored").group_by("trait", maintain_order=True):
        tables = of_trait.partition_by("model", maintain_order=True)
        for table, pairs in zip(tables, on_common_cells([pairs_of(table, rank_by) for table in tables]), strict=True):
            progress = workspace.within(len(assessments) * share, (len(assessments) + 1) * share).progress
            assessments.append(assess_one(table, pairs, tops[trait], resampling, progress))
    return assessments


def pairs_of(table: pl.DataFrame, rank_by: str) -> Pairs:
    ranked = pl.col(rank_by) * (pl.col("liability_scale") if "liability_scale" in table else 1)
    brier = pl.col("brier") if "brier" in table else pl.lit(None)
    values = table.select("observed", "predicted", "baseline", ranked, "adjusted", brier).cast(pl.Float64)
    strata = Strata(table["family"], [table["level"]], None)
    individual = numbered(table["id"]).to_numpy()
    return Pairs(individual, strata.family, strata.level[:, 0], *(each.to_numpy() for each in values))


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
    repeat = codes(table["repeat"].to_numpy())
    fold = table["fold"].to_numpy()
    _, first, split = np.unique(repeat * (fold.max() + 1) + fold, return_index=True, return_inverse=True)
    splits = table[first].select("repeat", "fold").with_columns(**score_splits(pairs, split, len(first), top))
    individuals = int(pairs.individual.max()) + 1
    repeats = repeats_of(pairs, repeat, fold, top)
    scores = score(repeats, np.ones((individuals, 1)))[:, :, 0]
    samples = resampled(repeats, individuals, resampling.samples, resampling.seed, progress)
    centre = pl.DataFrame(for_inference(scores), orient="col").fill_nan(None).mean().to_numpy().ravel()
    # With more than one split, the records that are tested in one train the models in another.
    doubled = AGREEMENT & (len(first) > 1)
    pooled = len(first) > len(repeats) and bool(small_folds(pairs.individual, split).mean() > 0.5)
    trusted = np.where(pooled & swamped_by_pooling(pairs, individuals)[:, None], np.nan, for_inference(samples))
    return Assessment(
        model=table["model"][0],
        trait=table["trait"][0],
        splits=splits.fill_nan(None),
        repeats=score_table("repeat", table["repeat"].unique().sort().to_numpy(), scores[: len(METRICS)]),
        samples=samples[: len(METRICS)],
        uncertainty=Uncertainty(centre, trusted, unseen_variances(repeats, individuals), doubled),
        individuals=individuals,
        pooled=pooled,
    )


def swamped_by_pooling(pairs: Pairs, individuals: int) -> Bools:
    """(metrics,): those that would show little but the pooling of small folds, and so get no interval or test.

    Leaving out a high record lowers its own prediction. Where predictions hardly vary otherwise, that is all they show.
    """

    def faint(values: Floats, records: Floats) -> bool:
        known = ~np.isnan(values + records)
        return bool(known.any() and individuals * values[known].var() < LEAST_SPREAD * (records - values)[known].var())

    of_records = np.isin(METRICS, ["correlation", "r_squared", "alpha", "beta", "auc"])
    genetic = np.isin(METRICS, ["predictive_ability", "genetic_beta"])
    return of_records & faint(pairs.predicted, pairs.observed) | genetic & faint(pairs.genetic, pairs.adjusted)


def for_inference(scores: Floats) -> Floats:
    """A row for each metric, with the line within folds in place of the pooled one."""
    rows = dict(zip((*METRICS, *WITHIN_FOLDS), scores, strict=True))
    return np.array([rows[metric] for metric in METRICS])


def score_table(name: str, numbers: Ints, scores: Floats) -> pl.DataFrame:
    return pl.DataFrame({name: numbers, **dict(zip(METRICS, scores, strict=True))}).fill_nan(None)


def metrics_table(assessment: Assessment) -> pl.DataFrame:
    """`repeat_sd` is a spread and no standard error, since the repeats reuse the same records."""
    intervals = intervals_table(assessment.estimates, assessment.uncertainty)
    table = pl.DataFrame({"metric": METRICS, "estimate": assessment.estimates}).with_columns(
        *intervals.select("lower", "upper"),
        *described(assessment.samples).select("median", "min", "max"),
        *intervals.select("se", "p_value"),
        repeat_sd=assessment.repeats.select(METRICS).std().to_numpy()[0],
    )
    return assessment.labelled(table).fill_nan(None)


def samples_table(assessment: Assessment) -> pl.DataFrame:
    numbers = np.arange(assessment.samples.shape[1]) + 1
    return assessment.labelled(score_table("sample", numbers, assessment.samples))
