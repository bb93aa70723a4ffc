"""What every method is and gives. Validation, the bootstrap and the jobs know models only through this."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import polars as pl

from kinfold.core.arrays import Floats, Ints
from kinfold.core.errors import Notice
from kinfold.core.linear import QuadraticForm
from kinfold.core.models.basis import estimable
from kinfold.core.models.design import Design
from kinfold.core.models.effects import Effects, Prediction, predict_records
from kinfold.core.models.training import Training
from kinfold.core.models.variances import Variances


@dataclass(frozen=True)
class Errors:
    """The errors of the effects. For an individual with relationships k = K[`Effects.individuals`, i]:

        Var(x'(β̂ - β) + ĝi - gi) = σg² Kii - explained(k) + |root'x - cross'k|²

    So Var(β̂) = root root', with `root` (columns of X, r), `cross` = σg² Z'V⁻¹X root (m, r), and `explained` is
    σg⁴ Z'V⁻¹Z. `in_marker_space`, the individual's row of F stands for k, and ZF for Z.
    `classes` has the prediction error variance of each level of each random term.
    """

    root: Floats
    cross: Floats
    explained: QuadraticForm
    classes: dict[str, Floats]
    in_marker_space: bool = False


class Inference(Protocol):
    """What takes more work than the effects do, and so is computed only when asked for."""

    def errors(self) -> Errors: ...

    def leverage(self) -> Floats:
        """For each training record, in the order of `Training.records`."""

    def environment_pev(self, rows: Ints) -> Floats:
        """Under `gxe`, the error variance of these individuals' values in each environment: (rows, environments)."""


@dataclass(frozen=True)
class TraitFit:
    """`inference` is None for a method whose errors are not known.

    `robust_weights` are what the method itself gave the training records, and `stages` is its history, if it has one.
    """

    training: Training
    effects: Effects
    variances: Variances
    inference: Inference | None = None
    notices: tuple[Notice, ...] = ()
    robust_weights: Floats | None = None
    stages: pl.DataFrame | None = None

    def predict(self, records: Ints) -> Prediction:
        """Each array is (records,). All of `records` must be usable in the design."""
        design, aliases = self.training.design, self.training.basis.aliases
        prediction = predict_records(design, self.effects, records)
        if aliases.size:
            prediction.predicted[~estimable(design.X(records), aliases)] = np.nan
        return prediction


@dataclass(frozen=True)
class Fit:
    traits: list[TraitFit]

    @property
    def notices(self) -> list[Notice]:
        return list(dict.fromkeys(notice for trait in self.traits for notice in trait.notices))

    def predict(self, records: Ints) -> Prediction:
        """Each array is (records, traits)."""
        parts = [trait.predict(records) for trait in self.traits]
        return Prediction(
            np.column_stack([part.predicted for part in parts]),
            np.column_stack([part.genetic for part in parts]),
            np.column_stack([part.background for part in parts]),
        )


@dataclass(frozen=True)
class Model(ABC):
    """A method bound to a design.

    A training set is given as the study's y (records, traits) with every other cell set to NaN. A model sees no other
    phenotype, so none can leak into it.
    """

    design: Design

    @abstractmethod
    def fit_traits(self, y: Floats, rng: np.random.Generator) -> Iterator[TraitFit]:
        """One trait at a time, because an `inference` holds the largest arrays of a fit."""

    @abstractmethod
    def holding(self, fit: Fit) -> Self:
        """The same model with the variances of `fit` given, instead of estimated."""

    def fit(self, y: Floats, rng: np.random.Generator) -> Fit:
        """All that prediction needs, and no more."""
        return Fit([replace(trait, inference=None) for trait in self.fit_traits(y, rng)])
