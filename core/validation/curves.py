"""Learning curves: how the error falls with more training individuals, and what more markers do to it.

A repeat puts the individuals and the markers in a random order. Each training set is the first so many individuals,
and its test set is taken from the other end. So the sets are nested, and every model sees the same ones.
Duplicate samples stand side by side, and none is tested if another of them trains.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.base.threads import threads_for
from kinfold.core.data.markers import Markers
from kinfold.core.design.design import Design
from kinfold.core.design.links import markers_of
from kinfold.core.mixed.solution import Cost
from kinfold.core.validation.expected import EXPECTED, Truth
from kinfold.core.validation.layouts import codes, stream
from kinfold.core.validation.learners import Learner, Run, Sample
from kinfold.core.validation.running import ROWS_AT_ONCE, Tables
from kinfold.core.validation.setup import Setup
from kinfold.core.validation.strategies import share_relationships


@dataclass(frozen=True)
class CurveGrid:
    """Without a `test_size` a test set is as large as its training set, or has all who are left."""

    sizes: Sequence[int]
    test_size: int | None
    markers: int
    seed: int


@dataclass(frozen=True)
class Curves:
    setup: Setup
    learners: Sequence[Learner]
    grid: CurveGrid

    def __post_init__(self) -> None:
        if (needed := max(self.grid.sizes) + (self.grid.test_size or 1)) > self.individuals:
            raise InputError(
                "too_few_to_split",
                f"The largest of `sizes` and its test set need {needed:,} individuals, and only {self.individuals:,} "
                "have all that the models need. Ask for fewer.",
            )
        if self.grid.markers and self.grid.markers > (markers := len(markers_of(self.setup.study))):
            raise InputError(
                "too_few_markers",
                f"`marker_counts` asks for {self.grid.markers:,} markers; only {markers:,} pass the filters.",
            )

    @cached_property
    def records(self) -> Ints:
        """Those that can be tested."""
        return np.flatnonzero(self.setup.cells.candidates.any(axis=1))

    @cached_property
    def owner(self) -> Ints:
        return codes(self.setup.cells.individual[self.records])

    @cached_property
    def genotype(self) -> Ints:
        """Of each individual that can be tested."""
        genotype = np.empty(self.individuals, int)
        genotype[self.owner] = self.setup.cells.genotype[self.records]
        return codes(genotype)

    @cached_property
    def copy(self) -> Ints:
        """For each of them, how many others of its genotype come before it."""
        order = np.argsort(self.genotype, kind="stable")
        return np.argsort(order) - self.earliest(self.genotype)

    @cached_property
    def individuals(self) -> int:
        return int(self.owner.max()) + 1

    @cached_property
    def panel(self) -> Markers:
        """In the order of their names, so that no draw depends on the order of the file's columns."""
        markers = markers_of(self.setup.study)
        return markers.subset(markers.table["marker"].arg_sort().to_numpy())

    @staticmethod
    def earliest(turn: Ints) -> Ints:
        """For each individual, how many have an earlier turn."""
        sizes = np.bincount(turn)
        return np.asarray((sizes.cumsum() - sizes)[turn])

    def draws(self, repeat: int) -> Iterator[Sample]:
        grid = self.grid
        count = self.individuals
        rng = stream(grid.seed, "curve", repeat)
        earliest = self.earliest(rng.permutation(self.genotype.max() + 1)[self.genotype])
        place = earliest + self.copy
        markers = self.panel.subset(rng.permutation(len(self.panel))[: grid.markers]) if grid.markers else None
        at_an_end = (place < max(grid.sizes)) | (place >= count - (grid.test_size or max(grid.sizes)))
        drawn = np.flatnonzero(at_an_end[self.owner])
        records = self.records[drawn]
        owner = self.owner[drawn]
        for size in grid.sizes:
            tested = grid.test_size or min(size, count - size)
            train = records[place[owner] < size]
            test = records[(place[owner] >= count - tested) & (earliest[owner] >= size)]
            yield Sample(size, repeat, train, test, markers, grid.seed)

    @cached_property
    def cost(self) -> Cost:
        """`each` is for a repeat of the whole grid."""
        costs = [learner.cost(self.grid.sizes, self.individuals) for learner in self.learners]
        runs = len(self.setup.tops) * len(self.grid.sizes) * sum(len(learner.variants) for learner in self.learners)
        records = len(self.setup.cells.y) * min(1, 2 * max(self.grid.sizes) / self.individuals)
        return Cost(max(cost.memory for cost in costs) + 400 * records * runs, 0, sum(cost.each for cost in costs))

    def prepare(self) -> None:
        """Computes, or fetches from the cache, what all the runs share."""
        self.setup.refits.sharing(0, 0)
        for learner in self.learners:
            if not learner.counts:
                share_relationships(learner.model)

    def run(self, repeats: range, adjusted: Floats) -> Tables:
        """The `runs` of these repeats."""
        self.prepare()
        tables = []
        waiting = list[Run]()
        rows = 0
        with threads_for(max(self.grid.sizes)):
            for done, repeat in enumerate(repeats):
                self.setup.refits.refitting(done / len(repeats), "fitting the grid")
                for draw in self.draws(repeat):
                    runs = on_common_cells([run for learner in self.learners for run in learner.runs(draw)])
                    waiting += runs
                    rows += sum(len(run.records) for run in runs)
                if rows > ROWS_AT_ONCE or repeat == repeats[-1]:
                    tables += [self.score(waiting, trait, adjusted) for trait in range(len(self.setup.tops))]
                    waiting = []
                    rows = 0
        return {"runs": pl.concat(tables)}

    def score(self, runs: Sequence[Run], trait: int, adjusted: Floats) -> pl.DataFrame:
        runs = [run for run in runs if run.trait == trait]
        table = labels_of(runs, self.setup.study.traits[trait])
        sides = {"train": [slice(run.trained) for run in runs], "test": [slice(run.trained, None) for run in runs]}
        for side, parts in sides.items():
            records = [run.records[part] for run, part in zip(runs, parts, strict=True)]
            values = np.hstack([run.values[:, part] for run, part in zip(runs, parts, strict=True)])
            number = np.repeat(np.arange(len(runs)), list(map(len, records)))
            scores = self.setup.score(trait, np.concatenate(records), values, adjusted, number, len(runs))
            table = table.hstack(scores.select(pl.all().name.prefix(f"{side}_")))
        expected = np.array([run.mean_expected() for run in runs])
        return table.hstack(pl.DataFrame(expected, EXPECTED, orient="row")).fill_nan(None)


def labels_of(runs: Sequence[Run], trait: str) -> pl.DataFrame:
    """With the `code` and `message` of each run's fault, if it has one."""
    counts = dict.fromkeys(("size", "markers", "repeat"), pl.Int64)
    schema = {"model": pl.String, "trait": pl.String} | counts | {"code": pl.String, "message": pl.String}
    faults = (astuple(run.fault) if run.fault else (None, None) for run in runs)
    rows = [
        (run.model, trait, run.size, run.markers, run.repeat + 1, *fault)
        for run, fault in zip(runs, faults, strict=True)
    ]
    return pl.DataFrame(rows, schema, orient="row")


def on_common_cells(runs: list[Run]) -> list[Run]:
    """A test record that some fitted model cannot predict counts for none."""
    for trait in {run.trait for run in runs}:
        tests = [run.values[0, run.trained :] for run in runs if run.trait == trait and run.fitted]
        if (unknown := np.isnan(tests).any(axis=0)).any():
            for predicted in tests:
                predicted[unknown] = np.nan
    return runs


def truth_of(design: Design, columns: Mapping[str, str]) -> dict[int, Truth]:
    """By the trait's place. The noise is measured on all the records."""
    study = design.study
    truths = {}
    for trait, column in columns.items():
        j, μ = study.traits.index(trait), study.records.numbers(column)
        if (lacking := np.isnan(μ) & ~np.isnan(study.y[:, j])).any():
            record = study.records.numbering[lacking.argmax()]
            raise InputError(
                "incomplete_truth", f"Record {record} has a phenotype but no true value in {quoted([column])}."
            )
        weights = design.for_trait(trait).weights
        truths[j] = Truth(μ, float(np.nanmean(np.where(weights > 0, weights, np.nan) * (study.y[:, j] - μ) ** 2)))
    return truths


def curve_table(runs: pl.DataFrame) -> pl.DataFrame:
    """The mean and standard deviation, over the repeats, of each measure."""
    keys = "model", "trait", "size", "markers"
    measures = [name for name in runs.columns if name not in (*keys, "repeat")]
    spreads = []
    for name in measures:
        spreads += [pl.mean(name).alias(f"{name}_mean"), pl.std(name).alias(f"{name}_sd")]
    return runs.group_by(keys, maintain_order=True).agg(pl.len().cast(pl.Int64).alias("repeats"), *spreads)
