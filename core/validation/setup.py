"""The models of one job, and what they are all held against."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.data.study import Study
from kinfold.core.design.categories import categories_of
from kinfold.core.design.design import Design
from kinfold.core.methods.method import Model
from kinfold.core.validation.layouts import Cells
from kinfold.core.validation.metrics import Pairs, Top, score_splits
from kinfold.core.validation.refits import Refits
from kinfold.core.validation.scores import brier_of_two
from kinfold.core.validation.strata import Strata
from kinfold.core.validation.strategies import VALUES


@dataclass(frozen=True)
class Setup:
    """Every step of a job builds this anew. It is quick, as the costly parts wait to be asked for.

    `models` are by name, and their study works in `refits`. `tops` has an entry for each trait.
    `rank_by` names the value that is held against the adjusted phenotypes.
    """

    models: dict[str, Model]
    cells: Cells
    strata: Strata
    tops: Sequence[Top]
    rank_by: str
    refits: Refits

    @property
    def designs(self) -> list[Design]:
        return [model.design for model in self.models.values()]

    @property
    def study(self) -> Study:
        return self.designs[0].study

    @cached_property
    def categories(self) -> list[Floats | None]:
        """For each trait that has two values, those."""
        categories = categories_of(self.study.traits, self.cells.y, {}, binary_by_default=True)
        return [categories.get(trait) for trait in self.study.traits]

    @property
    def has_scores(self) -> bool:
        return any(design.categories for design in self.designs) or any(each is not None for each in self.categories)

    def brier(self, trait: int, record: Ints, predicted: Floats, own: Floats) -> Floats:
        """For each record. Every model has one for a trait of two values, and for more only its `own`."""
        categories = self.categories[trait]
        return own if categories is None else brier_of_two(categories, self.cells.y[record, trait], predicted)

    def score(
        self, trait: int, record: Ints, values: Floats, adjusted: Floats, split: Ints, splits: int
    ) -> pl.DataFrame:
        """A row of metrics for each split, from `values` (4, pairs) as `scored` gives them."""
        testable = self.cells.candidates[record, trait]
        y, adjusted = (np.where(testable, each[record, trait], np.nan) for each in (self.cells.y, adjusted))
        places = self.cells.individual[record], self.strata.family[record], self.strata.level[record, trait]
        predicted, baseline, genetic, brier = values
        pairs = Pairs(*places, y, predicted, baseline, genetic, adjusted, self.brier(trait, record, predicted, brier))
        return pl.DataFrame(score_splits(pairs, split, splits, self.tops[trait]))


def scored(values: Floats, baseline: Floats, rank_by: str) -> Floats:
    """From a strategy's `VALUES`: predicted, baseline, the ranked value in the trait's units, and the Brier score."""
    named = dict(zip(VALUES, values, strict=True))
    return np.array([named["predicted"], baseline, named[rank_by] * named["liability_scale"], named["brier"]])


@contextmanager
def blaming(model: str) -> Iterator[None]:
    """Says which of a job's models an error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(error.code, f"Model {quoted([model])}: {error.message}") from error
