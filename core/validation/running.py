"""Runs models through splits: predicts the test cells, and scores the fit to the training cells."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.linear import slices
from kinfold.core.base.threads import threads_for
from kinfold.core.methods.method import Model
from kinfold.core.mixed.solution import Cost
from kinfold.core.validation.costs import SECOND
from kinfold.core.validation.plan import Plan, SplitBatch, Tick, holds
from kinfold.core.validation.setup import Setup, blaming, scored
from kinfold.core.validation.strategies import VALUES, Strategy, baselines_of, strategy_for, troubles_table

ROWS_AT_ONCE = 200_000
Tables = Mapping[str, pl.DataFrame]


def scores_training(plan: Plan) -> bool:
    """Leave-one-out on many records has a training set for each, all but identical, and they are not scored."""
    return plan.forward or plan.folds <= 100 or plan.folds * len(plan.cells.y) <= 1e7


@dataclass(frozen=True)
class ModelRun:
    """One model on the traits that it fits together, with the fixed effects alone for each."""

    strategy: Strategy
    baselines: Sequence[Strategy]
    traits: Sequence[int]
    plan: Plan
    setup: Setup
    adjusted: Floats

    def run(self, numbers: range, progress: Callable[[float], None]) -> Iterator[tuple[str, pl.DataFrame]]:
        def reached(first: int, split: int) -> None:
            progress((first + split) / len(numbers))

        records = len(self.plan.cells.y)
        share = 1 if scores_training(self.plan) else self.plan.hidden_share
        for part in slices(len(numbers), ROWS_AT_ONCE // ceil(share * records)):
            tick = partial(reached, part.start)
            tick(0)
            yield from self.run_batch(self.plan.batch(numbers[part], self.traits), tick)

    def run_batch(self, batch: SplitBatch, tick: Tick) -> Iterator[tuple[str, pl.DataFrame]]:
        split, record = self.wanted(batch)
        values, troubles = self.strategy.predict(batch, split, record, tick)
        yield "troubles", troubles_table(troubles)
        for j, trait in enumerate(self.traits):
            known = self.plan.cells.candidates[record, trait]
            tables = self.of_trait(batch, j, split[known], record[known], values[:, known, j], tick)
            for kind, table in tables.items():
                yield kind, table.with_columns(trait=pl.lit(trait, pl.Int64))

    def of_trait(self, batch: SplitBatch, j: int, split: Ints, record: Ints, values: Floats, tick: Tick) -> Tables:
        """The test predictions of the j-th of `traits`, and the scores of its training sets."""
        count = len(batch.numbers)
        trait = self.traits[j]
        of_fixed_effects, _ = self.baselines[j].predict(batch.of_trait(j), split, record, lambda _: tick(count - 1))
        baseline = of_fixed_effects[0, :, 0]
        columns = dict(zip(VALUES, values, strict=True)) | {"baseline": baseline}
        columns["brier"] = self.setup.brier(trait, record, columns["predicted"], columns["brier"])
        table = pl.DataFrame({"split": batch.numbers[split], "row": record} | columns)

        train = np.flatnonzero(~holds(batch.hidden[j], split, record))
        own = scored(values, baseline, self.setup.rank_by).take(train, axis=1)
        scores = self.setup.score(trait, record[train], own, self.adjusted, split[train], count)
        tables = {
            "values": table.filter(holds(batch.tested[j], split, record)),
            "training": scores.with_columns(split=batch.numbers),
        }
        if self.plan.forward:
            latest = self.plan.layout(0).fold[record, trait] == batch.numbers[split] - 1
            tables["revised"] = table.filter(latest).select("row", value_after="breeding_value")
        return tables

    def wanted(self, batch: SplitBatch) -> tuple[Ints, Ints]:
        """The (split, record) pairs to predict, sorted by split."""
        if not scores_training(self.plan):
            split, record = sum(batch.tested[1:], batch.tested[0]).nonzero()
            return split, record
        records = np.flatnonzero(self.plan.cells.candidates[:, self.traits].any(axis=1))
        return np.repeat(np.arange(len(batch.numbers)), len(records)), np.tile(records, len(batch.numbers))


@dataclass(frozen=True)
class Validation:
    """With `hold_variances` they are estimated once, from all the records."""

    setup: Setup
    plan: Plan
    hold_variances: bool = False

    def prepare(self) -> None:
        """Leaves in the cache what all the splits share."""
        self.setup.refits.sharing(0, 1)
        for name, _, strategy in self.strategies:
            with blaming(name):
                strategy.prepare()

    @property
    def strategies(self) -> Iterator[tuple[str, list[int], Strategy]]:
        """For each model, and each set of traits that it fits together. Copies, so that what one holds is let go."""
        for name, traits, strategy in self._strategies:
            yield name, traits, replace(strategy, shortcut=strategy.shortcut and replace(strategy.shortcut))

    @cached_property
    def _strategies(self) -> list[tuple[str, list[int], Strategy]]:
        """Chosen before any work is done, so that every shard chooses alike."""
        strategies = []
        for name, whole in self.setup.models.items():
            with blaming(name):
                strategies += [(name, traits, self.strategy(model)) for traits, model in whole.by_traits()]
        return strategies

    @property
    def cost(self) -> Cost:
        """`each` is for a split of all the models, with the scoring of its training set."""
        costs = [strategy.cost for _, _, strategy in self._strategies]
        cells = self.plan.cells.y.size * len(self.setup.models) * scores_training(self.plan)
        return Cost(
            memory=max(cost.memory for cost in costs),
            once=sum(cost.once for cost in costs),
            each=sum(cost.each for cost in costs) + 5e-7 * SECOND * cells,
        )

    def strategy(self, model: Model) -> Strategy:
        return strategy_for(model, self.plan.splits, self.plan.hidden_share)

    def run(self, numbers: range, adjusted: Floats) -> Tables:
        """The tables `values`, `training` and `troubles` of these splits, and going forward `revised`."""
        count = len(self._strategies)
        parts = defaultdict(list)
        for done, (name, traits, strategy) in enumerate(self.strategies):

            def progress(fraction: float, done: int = done, name: str = name) -> None:
                self.setup.refits.refitting((done + fraction) / count, f"validating {name}")

            self.setup.refits.sharing(done / count, done / count)
            with blaming(name), threads_for(len(adjusted)):
                for kind, table in self.model_run(strategy, traits, adjusted, progress).run(numbers, progress):
                    parts[kind].append(table.with_columns(model=pl.lit(name)))
        result = {kind: pl.concat(tables) for kind, tables in parts.items()}
        result["values"] = result["values"].join(self.plan.tested_cells(numbers), ["trait", "split", "row"])
        return result

    def model_run(
        self, strategy: Strategy, traits: list[int], adjusted: Floats, progress: Callable[[float], None]
    ) -> ModelRun:
        strategy.prepare()
        progress(0)
        baselines = [self.strategy(model) for model in baselines_of(strategy.model)]
        strategy = strategy.holding_variances(self.plan.seed) if self.hold_variances else strategy
        return ModelRun(strategy, baselines, traits, self.plan, self.setup, adjusted)
