"""The tables that describe new candidates, and the records that are planned for them."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from kinfold.core.base.errors import Notice
from kinfold.core.base.exclusions import excluded, gather
from kinfold.core.data.records import Records
from kinfold.core.design.population import unshared
from kinfold.core.imputation.completion import imputation_notices
from kinfold.core.prediction.candidates import Candidates
from kinfold.core.prediction.forecast import NewRecords, forecast
from kinfold.core.prediction.new_records import new_records, plain_records
from kinfold.core.prediction.predictor import Predictor, Scores
from kinfold.core.prediction.ranking import candidate_table, environment_table

UNPREDICTED = "a fixed term is missing, or at a level or combination that the training records cannot estimate"


@dataclass(frozen=True)
class Scoring:
    """`level` is the coverage of the intervals. The traits in `lower_is_better` rank their lowest values first."""

    candidates: Candidates
    planned: Records | None
    level: float
    lower_is_better: Container[str]

    def tables(self) -> dict[str, pl.DataFrame]:
        candidates = self.candidates
        scored = list(zip(candidates.predictors, candidates.scores(), strict=True))
        predictions = pl.concat(self._predictions(*each) for each in scored).fill_nan(None)
        tables = {
            "predictions": predictions,
            "summary": self._summary(predictions),
            "excluded": gather([*self._unscored(), self._records[2], *self._unpredicted(predictions)]),
        }
        if environments := candidates.model.environments:
            tables["environment_predictions"] = pl.concat(
                environment_table(each, candidates.ids, scores, environments.labels, each.trait in self.lower_is_better)
                for each, scores in scored
            )
        return tables

    def notices(self, summary: pl.DataFrame) -> list[Notice]:
        candidates = self.candidates
        needed = len(self.candidates.needed)
        notices = [notice for predictor in candidates.predictors for notice in predictor.notices]
        if matched := candidates.matched:
            if lacking := len(matched.unmatched):
                message = f"{lacking:,} of the model's {needed:,} markers could not be matched; see `excluded`."
                notices.append(Notice("unmatched_markers", message))
            notices += imputation_notices(matched.batch.genotypes.ids, matched.groups)
        if summary["excluded_records"].sum():
            message = "Some planned records could not be predicted; see `excluded`."
            notices.append(Notice("unpredicted_records", message))
        return list(dict.fromkeys(notices))

    @cached_property
    def _records(self) -> tuple[pl.Series, NewRecords, pl.DataFrame]:
        """The numbers and terms of the records to forecast, and the planned ones that belong to no candidate."""
        model, ids = self.candidates.model, self.candidates.ids
        if self.planned is None:
            return pl.Series("record", [None] * len(ids), pl.Int64), plain_records(model, ids), gather([])
        kept, records, strangers = new_records(model, self.planned, ids)
        return pl.Series("record", kept.numbering, pl.Int64), records, strangers

    def _predictions(self, predictor: Predictor, scores: Scores) -> pl.DataFrame:
        """A row for each planned record, and one for each candidate that has none."""
        ids, (numbers, records, _) = self.candidates.ids, self._records
        table = candidate_table(predictor, ids, scores, self.level, predictor.trait in self.lower_is_better)
        if not (self.candidates.model.relationship or self.candidates.genotypes):
            # Without a genetic term there is no genetic value, not one of zero.
            table = table.with_columns(pl.when(False).then(pl.exclude("trait", "id")))
        forecasts = forecast(predictor, scores, records, self.level)
        forecasts = forecasts.with_columns(numbers, id=pl.Series(ids).gather(records.candidate))
        table = table.join(forecasts, on="id", how="left", maintain_order="left_right")
        return table.select("trait", "id", "record", pl.exclude("trait", "id", "record"))

    def _unscored(self) -> list[pl.DataFrame]:
        """The markers that were not matched, and the individuals that only one of two datasets has."""
        candidates = self.candidates
        parts = [candidates.matched.excluded()] if candidates.matched else []
        if candidates.genotypes and candidates.relationship:
            parts.append(unshared(candidates.genotypes.ids, candidates.relationship.ids, candidates.model.relationship))
        return parts

    def _unpredicted(self, predictions: pl.DataFrame) -> list[pl.DataFrame]:
        failed = predictions.filter(pl.col("predicted").is_null())
        terms = self.candidates.model.record_terms
        if self.planned is not None:
            by_trait = failed.drop_nulls("record").partition_by("trait")
            return [excluded("record", own["record"], UNPREDICTED, own["trait"][0]) for own in by_trait]
        if terms.factors or terms.covariates:
            return []
        reason = "has no `predicted` value: the training records cannot estimate its combination of fixed markers"
        return [excluded("individual", own["id"], reason, own["trait"][0]) for own in failed.partition_by("trait")]

    def _summary(self, predictions: pl.DataFrame) -> pl.DataFrame:
        matched = self.candidates.matched
        planned = 0 if self.planned is None else len(self.planned)
        done = (pl.col("record").is_not_null() & pl.col("predicted").is_not_null()).sum().cast(pl.Int64)
        return predictions.group_by("trait", maintain_order=True).agg(
            individuals=pl.col("id").n_unique().cast(pl.Int64),
            records=done,
            excluded_records=planned - done,
            markers=len(self.candidates.needed),
            markers_matched=int(matched.is_needed.sum()) if matched else 0,
            markers_flipped=int(np.sum(matched.match.flipped & matched.is_needed)) if matched else 0,
            mean_reliability=pl.col("reliability").filter(pl.col("id").is_first_distinct()).mean(),
        )
