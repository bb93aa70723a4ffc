"""Runs models through splits: predicts the test cells, and scores the fit to the training cells."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np
import polars as pl

from kinfold.core.arrays import Floats, Ints
from kinfold.core.errors import InputError, quoted
from kinfold.core.linear import slices
from kinfold.core.models.model import Model
from kinfold.core.threads import threads_for
from kinfold.core.validation.layouts import stream
from kinfold.core.validation.metrics import Pairs, Top, score_splits
from kinfold.core.validation.plan import Batch, Plan, Tick, holds
from kinfold.core.validation.rebinding import fixed_effects_alone, for_trait
from kinfold.core.validation.refits import Refits
from kinfold.core.validation.routes import Route, route_of, troubles_table
from kinfold.core.validation.targets import Strata, adjusted_phenotypes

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

    def check_fits_all_records(self) -> None:
        """For a model that no training set could fit as it stands: if all the records cannot, the fault is its own."""
        with blaming(self.name):
            self.model.fit(self.model.design.study.y, stream(0, "unused"))


def scores_training(folds: int, records: int) -> bool:
    """Leave-one-out on many records has a training set for each, all but identical, and they are not scored."""
    return folds <= 100 or folds * records <= 1e7


@dataclass(frozen=True)
class Heat:
    """One model on the traits that it fits together, with the fixed effects alone for each. `adjusted` is like y."""

    route: Route
    baselines: Sequence[Route]
    traits: Sequence[int]
    plan: Plan
    adjusted: Floats
    strata: Strata
    tops: Sequence[Top]

    def run(self, numbers: range, progress: Callable[[float], None]) -> Iterator[tuple[str, pl.DataFrame]]:
        records = len(self.adjusted)
        share = 1 if scores_training(self.plan.folds, records) else self.plan.hidden_share
        for part in slices(len(numbers), ROWS_AT_ONCE // ceil(share * records)):
            tick = partial(lambda first, split: progress((first + split) / len(numbers)), part.start)
            tick(0)
            yield from self.run_batch(self.plan.batch(numbers[part], self.traits), tick)

    def run_batch(self, batch: Batch, tick: Tick) -> Iterator[tuple[str, pl.DataFrame]]:
        cells, count = self.plan.cells, len(batch.numbers)
        split, record = self.wanted(batch)
        values, troubles = self.route.predict(batch, split, record, tick)
        yield "troubles", troubles_table(troubles)
        for j, trait in enumerate(self.traits):
            known = cells.candidates[record, trait]
            s, r, (predicted, genetic) = split[known], record[known], values[:, known, j]
            baseline = self.baselines[j].predict(batch.of_trait(j), s, r, lambda _: tick(count - 1))[0][0, :, 0]
            places = cells.individual[r], self.strata.family[r], self.strata.level[r]
            pairs = Pairs(*places, cells.y[r, trait], predicted, baseline, genetic, self.adjusted[r, trait])
            test, train = holds(batch.tested[j], s, r), ~holds(batch.hidden[j], s, r)
            columns = {"split": batch.numbers[s], "row": r, "predicted": predicted, "genetic_value": genetic}
            tested = pl.DataFrame(columns | {"baseline": baseline}).filter(test)
            yield "values", tested.with_columns(trait=pl.lit(trait, pl.Int64))
            scores = pl.DataFrame(score_splits(pairs[train], s[train], count, self.tops[trait]))
            yield "training", scores.with_columns(split=batch.numbers, trait=pl.lit(trait, pl.Int64))

    def wanted(self, batch: Batch) -> tuple[Ints, Ints]:
        """The (split, record) pairs to predict, sorted by split."""
        if not scores_training(self.plan.folds, len(self.adjusted)):
            split, record = sum(batch.tested[1:], batch.tested[0]).nonzero()
            return split, record
        records = np.flatnonzero(self.plan.cells.candidates[:, self.traits].any(axis=1))
        return np.repeat(np.arange(len(batch.numbers)), len(records)), np.tile(records, len(batch.numbers))


@dataclass(frozen=True)
class Validation:
    """The entrants' study works in `refits`. With `hold_variances` they are estimated once, from all the records."""

    entrants: Sequence[Entrant]
    plan: Plan
    strata: Strata
    tops: Sequence[Top]
    refits: Refits
    hold_variances: bool = False

    def prepare(self) -> Floats:
        """Leaves in the cache what all the splits share, and gives the adjusted phenotypes."""
        self.refits.sharing(0, 1)
        for name, _, model in self.work():
            with blaming(name):
                self.route(model).prepare()
        self.refits.refitting(1, "estimating the non-genetic effects")
        return adjusted_phenotypes([entrant.model for entrant in self.entrants])

    def work(self) -> list[tuple[str, list[int], Model]]:
        return [(entrant.name, *each) for entrant in self.entrants for each in entrant.by_traits()]

    def route(self, model: Model) -> Route:
        return route_of(model, self.plan.splits, self.plan.hidden_share)

    def run(self, numbers: range, adjusted: Floats) -> Tables:
        """The tables `values`, `training` and `troubles` of these splits."""
        work, parts = self.work(), defaultdict(list)
        for done, (name, traits, model) in enumerate(work):

            def progress(fraction: float, done: int = done, name: str = name) -> None:
                self.refits.refitting((done + fraction) / len(work), f"validating {name}")

            self.refits.sharing(done / len(work), done / len(work))
            with blaming(name), threads_for(len(adjusted)):
                for kind, table in self.heat(model, traits, adjusted, progress).run(numbers, progress):
                    parts[kind].append(table.with_columns(model=pl.lit(name)))
        result = {kind: pl.concat(tables) for kind, tables in parts.items()}
        result["values"] = result["values"].join(self.plan.tested_cells(numbers), ["trait", "split", "row"])
        return result

    def heat(self, model: Model, traits: list[int], adjusted: Floats, progress: Callable[[float], None]) -> Heat:
        route = self.route(model)
        route.prepare()
        progress(0)
        baselines = [self.route(for_trait(fixed_effects_alone(model.design), j)) for j in range(len(traits))]
        route = route.holding_variances(self.plan.seed) if self.hold_variances else route
        return Heat(route, baselines, traits, self.plan, adjusted, self.strata, self.tops)


@contextmanager
def blaming(model: str) -> Iterator[None]:
    """Says which of a job's models an error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(error.code, f"Model {quoted([model])}: {error.message}") from error
