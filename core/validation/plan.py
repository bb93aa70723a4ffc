"""All the splits of a validation. They are numbered from 0, fold by fold within each repeat."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Array, Bools, Floats, Ints
from kinfold.core.validation.layouts import NEVER_TESTED, Cells, Layout, stream
from kinfold.core.validation.schemes import Scheme

CELLS_KEPT = 2**22

Tick = Callable[[int], None]
"""Told a split's place in its batch, as work on it starts."""


@dataclass(frozen=True)
class SplitBatch:
    """Consecutive splits. For each of some traits, `hidden` and `tested` mark their records: (splits, records)."""

    numbers: Ints
    hidden: list[csr_array]
    tested: list[csr_array]
    seed: int

    def of_trait(self, j: int) -> "SplitBatch":
        return replace(self, hidden=[self.hidden[j]], tested=[self.tested[j]])

    def training(self, y: Floats, split: int) -> Floats:
        """All that a model may see."""
        y = y.copy()
        for trait, hidden in enumerate(self.hidden):
            y[hidden.indices[hidden.indptr[split] : hidden.indptr[split + 1]], trait] = np.nan
        return y


@dataclass(frozen=True)
class Plan:
    cells: Cells
    scheme: Scheme
    repeats: int
    seed: int

    @cached_property
    def layout(self) -> Callable[[int], Layout]:
        """Of a repeat. Every model and trait asks for it, so the latest are kept."""
        keep = lru_cache(max(1, CELLS_KEPT // self.cells.y.size))
        return keep(lambda repeat: self.scheme.draw(stream(self.seed, "splits", repeat)))

    @cached_property
    def folds(self) -> int:
        return self.layout(0).count

    @property
    def forward(self) -> bool:
        return self.layout(0).forward

    @property
    def splits(self) -> int:
        return self.repeats * self.folds

    @cached_property
    def hidden_share(self) -> float:
        """Of the cells, in the average split."""
        layout = self.layout(0)
        fold = layout.fold[self.cells.observed]
        return float(np.mean(fold + 1 if layout.forward else fold != NEVER_TESTED) / layout.count)

    def batch(self, numbers: range, traits: Sequence[int]) -> SplitBatch:
        hidden: list[list[Ints]] = [[] for _ in traits]
        tested: list[list[Ints]] = [[] for _ in traits]
        candidates = self.cells.candidates
        for repeat in range(numbers[0] // self.folds, numbers[-1] // self.folds + 1):
            layout = self.layout(repeat)
            first = repeat * self.folds - numbers.start
            folds = range(max(0, -first), min(self.folds, len(numbers) - first))
            for j, trait in enumerate(traits):
                own = layout.fold[:, trait]
                record = np.flatnonzero((folds.start <= own) & (own < folds.stop))
                pairs = np.array([first + own[record], record])
                tested[j].append(pairs[:, candidates[record, trait]])
                if layout.forward:
                    fold, record = np.nonzero(layout.hides(own, np.array(folds)[:, None]))
                    pairs = np.array([first + folds.start + fold, record])
                hidden[j].append(pairs)
        shape = len(numbers), len(candidates)
        return SplitBatch(
            np.array(numbers),
            hidden=[marked(np.hstack(pairs), shape) for pairs in hidden],
            tested=[marked(np.hstack(pairs), shape) for pairs in tested],
            seed=self.seed,
        )

    def tested_cells(self, numbers: range) -> pl.DataFrame:
        """A row for each cell that these splits test: is its individual `seen` in training, and how many are.

        For hybrids it has `tested_parents` too.
        """
        parts = defaultdict[str, list[Array]](list)
        traits = range(self.cells.y.shape[1])
        for repeat in range(numbers[0] // self.folds, numbers[-1] // self.folds + 1):
            layout = self.layout(repeat)
            record, trait = np.nonzero(self.cells.candidates & (layout.fold != NEVER_TESTED))
            fold = layout.fold[record, trait]
            trained = np.array([layout.training_individuals(self.cells, j) for j in traits])
            parts["trait"].append(trait)
            parts["split"].append(repeat * self.folds + fold)
            parts["row"].append(record)
            parts["seen"].append(layout.seen(self.cells.genotype, self.cells.observed)[record, trait])
            parts["train_individuals"].append(trained[trait, fold])
            if self.cells.parents is not None:
                parts["tested_parents"].append(
                    layout.tested_parents(self.cells.parents, self.cells.observed)[record, trait]
                )
        table = pl.DataFrame({name: np.concatenate(columns) for name, columns in parts.items()})
        return table.filter(pl.col("split").is_between(numbers[0], numbers[-1]))


def marked(pairs: Ints, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=shape)


def holds(marks: csr_array, split: Ints, record: Ints) -> Bools:
    """Where most pairs are asked for, a dense matrix is the quicker."""
    if len(split) > marks.shape[0] * marks.shape[1] / 8:
        return np.asarray(marks.toarray()[split, record])
    return np.asarray(marks[split, record]) if len(split) else np.zeros(0, bool)
