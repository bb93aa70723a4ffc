"""Runs models through splits: predicts the test cells, and scores the fit to the training cells."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from kinfold.core.arrays import Floats, Ints
from kinfold.core.linear import slices
from kinfold.core.models.model import Model
from kinfold.core.validation.metrics import Pairs, Top, score_splits
from kinfold.core.validation.plan import Batch, Plan, Tick, holds
from kinfold.core.validation.rebinding import fixed_effects_alone, for_trait
from kinfold.core.validation.refits import Refits, threads_for
from kinfold.core.validation.routes import Route, route_of, troubles_table

ROWS_AT_ONCE = 200_000
Tables = Mapping[str, pl.DataFrame]


@dataclass(frozen=True)
class Entrant:
    """A model under its name. One that is not `joint` fits each trait by itself."""

    name: str
    model: Model
    joint: bool = False

    def by_traits(self) -> list[tuple[list[int], Model]]:
        traits = list(range(len(self.model.design.study.traits)))
        return [(traits, self.model)] if self.joint else [([j], for_trait(self.model, j)) for j in traits]


def scores_training(folds: int, records: int) -> bool:
    """Leave-one-out on many records has a training set for each, all but identical, and they are not scored."""
    return folds <= 100 or folds * records <= 1e7


@dataclass(frozen=True)
class Validation:
    """The entrants' study works in `refits`. With `hold_variances` they are estimated once, from all the records."""

    entrants: Sequence[Entrant]
    plan: Plan
    tops: Sequence[Top]
    refits: Refits
    hold_variances: bool = False

    def prepare(self, start: float, end: float) -> None:
        """Leaves in the cache what all the splits share."""
        self.refits.sharing(start, end)
        for entrant in self.entrants:
            for _, model in entrant.by_traits():
                self.route(model).prepare()

    def route(self, model: Model) -> Route:
        return route_of(model, self.plan.splits, self.plan.hidden_share)

    def run(self, numbers: range, adjusted: Floats) -> Tables:
        """The tables `values`, `training` and `troubles` of these splits. `adjusted` is (records, traits)."""
        work = [(entrant, *each) for entrant in self.entrants for each in entrant.by_traits()]
        parts: dict[str, list[pl.DataFrame]] = {"values": [], "training": [], "troubles": []}
        for done, (entrant, traits, model) in enumerate(work):
            span = done / len(work), (done + 1) / len(work)
            for name, table in self.run_model(entrant.name, model, traits, numbers, adjusted, span):
                parts[name].append(table.with_columns(model=pl.lit(entrant.name)))
        return {name: pl.concat(tables) for name, tables in parts.items()}

    def run_model(
        self, name: str, model: Model, traits: list[int], numbers: range, adjusted: Floats, span: tuple[float, float]
    ) -> Iterator[tuple[str, pl.DataFrame]]:
        self.refits.sharing(span[0], span[0])
        route, records = self.route(model), len(adjusted)
        route.prepare()
        if self.hold_variances:
            route = route.holding_variances(self.plan.seed)
        baselines = [self.route(for_trait(fixed_effects_alone(model.design), j)) for j in range(len(traits))]
        rows = records if scores_training(self.plan.folds, records) else records // self.plan.folds + 1
        with threads_for(records):
            for part in slices(len(numbers), ROWS_AT_ONCE // rows):

                def tick(split: int, first: int = part.start) -> None:
                    self.refits.refitting(
                        float(np.interp(first + split, [0, len(numbers)], span)), f"validating {name}"
                    )

                yield from self.run_batch(
                    route, baselines, self.plan.batch(numbers[part], traits), traits, adjusted, tick
                )

    def run_batch(
        self, route: Route, baselines: list[Route], batch: Batch, traits: list[int], adjusted: Floats, tick: Tick
    ) -> Iterator[tuple[str, pl.DataFrame]]:
        tick(0)
        cells, count = self.plan.cells, len(batch.numbers)
        split, record = self.wanted(batch, traits)
        values, troubles = route.predict(batch, split, record, tick)
        yield "troubles", troubles_table(troubles)
        for j, trait in enumerate(traits):
            known = cells.candidates[record, trait]
            s, r, (predicted, genetic) = split[known], record[known], values[:, known, j]
            baseline = baselines[j].predict(batch.of_trait(j), s, r, lambda _: tick(count - 1))[0][0, :, 0]
            pairs = Pairs(cells.individual[r], cells.y[r, trait], predicted, baseline, genetic, adjusted[r, trait])
            test, train = holds(batch.tested[j], s, r), ~holds(batch.hidden[j], s, r)
            columns = {"split": batch.numbers[s], "row": r, "predicted": predicted, "genetic_value": genetic}
            tested = pl.DataFrame(columns | {"baseline": baseline}).filter(test)
            yield "values", tested.with_columns(trait=pl.lit(trait, pl.Int64))
            scores = pl.DataFrame(score_splits(pairs[train], s[train], count, self.tops[trait]))
            yield "training", scores.with_columns(split=batch.numbers, trait=pl.lit(trait, pl.Int64))

    def wanted(self, batch: Batch, traits: list[int]) -> tuple[Ints, Ints]:
        """The (split, record) pairs to predict, sorted by split."""
        if not scores_training(self.plan.folds, len(self.plan.cells.y)):
            split, record = sum(batch.tested[1:], batch.tested[0]).nonzero()
            return split, record
        records = np.flatnonzero(self.plan.cells.candidates[:, traits].any(axis=1))
        return np.repeat(np.arange(len(batch.numbers)), len(records)), np.tile(records, len(batch.numbers))
