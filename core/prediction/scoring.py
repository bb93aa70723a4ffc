"""The tables that describe new candidates, and the records that are planned for them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from kinfold.core.base.errors import Notice
from kinfold.core.base.exclusions import excluded, gather
from kinfold.core.data.ids import no_shared_ids
from kinfold.core.data.records import Records, positions
from kinfold.core.prediction.candidates import Candidates
from kinfold.core.prediction.forecast import forecast
from kinfold.core.prediction.hybrids import Pairs, ability_table
from kinfold.core.prediction.new_records import new_records, plain_records
from kinfold.core.prediction.predictor import Predictor
from kinfold.core.prediction.ranking import Ranking, candidate_table, environment_table
from kinfold.core.prediction.scores import Scores

UNPREDICTED = "a fixed term is missing, or at a level or combination that the training records cannot estimate"


@dataclass(frozen=True)
class Scoring:
    """`rankings` are by trait."""

    candidates: Candidates
    rankings: Mapping[str, Ranking]

    def tables(self) -> dict[str, pl.DataFrame]:
        candidates = self.candidates
        scored = list(zip(candidates.predictors, candidates.scores(), strict=True))
        predictions = pl.concat([self._predictions(*each) for each in scored], how="diagonal").fill_nan(None)
        tables = {
            "predictions": predictions,
            "summary": self._summary(predictions),
            "excluded": gather([candidates.unscored(), *self._unpredicted(predictions)]),
        }
        if candidates.model.environments:
            tables["environment_predictions"] = pl.concat(self._in_environments(*each) for each in scored)
        if isinstance(candidates, Pairs):
            tables["combining_ability"] = pl.concat(
                ability_table(each, candidates.hybrids, self.rankings[each.trait]) for each, _ in scored
            )
        return tables

    def notices(self, summary: pl.DataFrame) -> list[Notice]:
        notices = self.candidates.notices()
        if summary["excluded_records"].sum():
            message = "Some planned records could not be predicted; see `excluded`."
            notices.append(Notice("unpredicted_records", message))
        return notices

    @cached_property
    def _planned(self) -> Records | None:
        """The planned records that belong to a candidate."""
        if not (records := self.candidates.planned):
            return None
        is_theirs = positions(records.id_text, self.candidates.ids) >= 0
        if not is_theirs.any():
            raise no_shared_ids("new records", records.ids, "candidates", self.candidates.ids)
        return records.subset(is_theirs)

    def _in_environments(self, predictor: Predictor, scores: Scores) -> pl.DataFrame:
        environments = self.candidates.model.environments
        assert environments
        lower_is_better = self.rankings[predictor.trait].lower_is_better
        return environment_table(predictor, self.candidates.ids, scores, environments.labels, lower_is_better)

    def _predictions(self, predictor: Predictor, scores: Scores) -> pl.DataFrame:
        """A row for each planned record, and one for each candidate that has none."""
        candidates = self.candidates
        planned = self._planned
        ids = candidates.ids
        ranking = self.rankings[predictor.trait]
        table = candidate_table(predictor, ids, scores, ranking)
        if not (candidates.model.relationship or candidates.genotypes):
            # Without a genetic term there is no genetic value, not one of zero.
            table = table.with_columns(pl.when(False).then(pl.exclude("trait", "id")))
        if planned:
            records = new_records(candidates.model, predictor, planned, ids, candidates.members)
        else:
            records = plain_records(candidates.model, predictor, candidates.members)
        numbers = pl.Series("record", planned.numbering if planned else [None] * len(ids), pl.Int64)
        forecasts = forecast(predictor, scores, records, ranking.level)
        forecasts = forecasts.with_columns(numbers, id=pl.Series(ids).gather(records.candidate))
        table = table.with_columns(candidates.described())
        table = table.join(forecasts, "id", how="left", maintain_order="left_right")
        return table.select("trait", "id", "record", pl.exclude("trait", "id", "record"))

    def _unpredicted(self, predictions: pl.DataFrame) -> list[pl.DataFrame]:
        failed = predictions.filter(pl.col("predicted").is_null())
        if self.candidates.planned and self._planned:
            strangers = np.setdiff1d(self.candidates.planned.numbering, self._planned.numbering)
            by_trait = failed.drop_nulls("record").partition_by("trait")
            return [
                excluded("record", strangers, "its individual is not among the candidates"),
                *(excluded("record", own["record"], UNPREDICTED, own["trait"][0]) for own in by_trait),
            ]
        plain = [each.trait for each in self.candidates.stored if not each.record_terms.needs_columns]
        failed = failed.filter(pl.col("trait").is_in(plain))
        reason = "has no `predicted` value: the training records cannot estimate its combination of fixed markers"
        return [excluded("individual", own["id"], reason, own["trait"][0]) for own in failed.partition_by("trait")]

    def _summary(self, predictions: pl.DataFrame) -> pl.DataFrame:
        matched = self.candidates.matched
        planned = 0 if self.candidates.planned is None else len(self.candidates.planned)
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
