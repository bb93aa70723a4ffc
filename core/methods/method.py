"""What every method is and gives. Validation, the bootstrap and the jobs know methods only through this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import Notice
from kinfold.core.base.linear import row_squares
from kinfold.core.design.basis import estimable
from kinfold.core.design.design import Design
from kinfold.core.design.training import Training
from kinfold.core.fitting.effects import Draws, Effects
from kinfold.core.fitting.inference.base import Inference
from kinfold.core.fitting.liability import Link
from kinfold.core.fitting.records import Prediction, predict_records
from kinfold.core.fitting.reported import Variances
from kinfold.core.fitting.variances import Given, VarianceRule
from kinfold.core.mixed.solution import Cost
from kinfold.core.mixed.uncertainty import Plausible


@dataclass(frozen=True)
class TraitFit:
    """`covariances` are by the traits that were fitted together, as `VarianceRule.given` takes them.

    `inference` is None for a method whose errors are not known, and `plausible` says how far the variances may be off.
    `robust_weights` are what the method itself gave the training records. The effects of a score are on its liability,
    which the `link` takes to the categories. Its `inference` takes the thresholds as known, and `root_of_thresholds`
    has the columns that their errors add to its root. A method may have `draws` from its posterior, `marker_columns`
    for each marker that was used, `tables` of its own, and `diagnostics` for the summary.
    """

    training: Training
    effects: Effects
    variances: Variances
    covariances: Mapping[tuple[str, ...], Given]
    inference: Inference | None = None
    plausible: Callable[[], Plausible | None] | None = None
    notices: tuple[Notice, ...] = ()
    robust_weights: Floats | None = None
    link: Link | None = None
    root_of_thresholds: Floats | None = None
    draws: Draws | None = None
    marker_columns: pl.DataFrame | None = None
    tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    diagnostics: Mapping[str, float] = field(default_factory=dict)

    def without_errors(self) -> "TraitFit":
        """Lets go of the largest arrays of a fit."""
        return replace(self, inference=None, plausible=None, draws=None)

    @property
    def root(self) -> Floats | None:
        """Var(β̂) = root root', where that is within reach."""
        root = self.inference.root if self.inference else None
        return root if root is None or self.root_of_thresholds is None else np.hstack([root, self.root_of_thresholds])

    def standard_errors(self) -> Floats:
        """Of each column of X, and NaN where they are not known."""
        if self.draws:
            return np.asarray(self.draws.effects.fixed.std(axis=1, dtype=float))
        if not self.inference:
            return np.full(len(self.effects.fixed), np.nan)
        of_thresholds = 0 if self.root_of_thresholds is None else row_squares(self.root_of_thresholds)
        return np.asarray(np.sqrt(self.inference.standard_errors() ** 2 + of_thresholds))

    def predict(self, records: Ints) -> Prediction:
        """Each array is (records,). For a score, `predicted` is its expected value, and the rest are liabilities."""
        prediction = self._on_the_linear_scale(records)
        link = self.link_of(records)
        return replace(prediction, predicted=link.expected(prediction.predicted)) if link else prediction

    def probabilities(self, records: Ints) -> Floats | None:
        """(records, categories), for a score."""
        link = self.link_of(records)
        return link.probabilities(self._on_the_linear_scale(records).predicted) if link else None

    def link_of(self, records: Ints) -> Link | None:
        if self.link is None:
            return None
        design = self.training.design
        unseen = np.zeros(len(records))
        for term in design.random:
            if loads := self.effects.of("individual", "class").get(term.name):
                is_unseen = ~np.isin(np.arange(term.Z.shape[1]), loads.levels)
                unseen += self.variances.of_effects[term.name] * (term.Z @ is_unseen)[records]
        return self.link.of_records(design.weights[records], unseen)

    def _on_the_linear_scale(self, records: Ints) -> Prediction:
        """All of `records` must be usable in the design."""
        design, aliases = self.training.design, self.training.basis.aliases
        prediction = predict_records(design, self.effects, records)
        if aliases.shape[1]:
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
        return Prediction(**{name: np.column_stack([vars(part)[name] for part in parts]) for name in vars(parts[0])})


@dataclass(frozen=True)
class Method(ABC):
    """A way to fit a design. It holds no data.

    A training set is given as the study's y (records, traits) with every other cell set to NaN. A method sees no other
    phenotype, so none can leak into it.
    """

    variances: VarianceRule

    joint: ClassVar[bool] = False
    """Whether the traits inform each other. If not, each may be fitted by itself."""
    linear: ClassVar[bool] = False
    """Whether its predictions are those of the Gaussian model of one trait, for which validation has shortcuts."""
    forms_kernel: ClassVar[bool] = True
    """Whether it reads K. A model of the markers' effects holds a byte for each dosage instead."""
    has_threshold_form: ClassVar[bool] = False
    """Whether it fits the liability of a trait that has `categories` in the design."""

    @abstractmethod
    def fit_traits(self, design: Design, y: Floats, rng: np.random.Generator) -> Iterator[TraitFit]:
        """One trait at a time, because an `inference` holds the largest arrays of a fit."""

    @abstractmethod
    def cost(self, design: Design) -> Cost:
        """Of fitting all the design's traits. `each` is what every training set costs anew."""

    def fit_means(self, design: Design, y: Floats, rng: np.random.Generator) -> Iterator[TraitFit]:
        """For those who need only the effects."""
        return self.fit_traits(design, y, rng)

    def simplest_for(self, design: Design) -> "Method":
        """A method that gives the same fits of this design's traits."""
        return self

    def holding(self, fit: Fit) -> Self:
        """The same method with the variances of `fit` given, instead of estimated."""
        given = {traits: matrices for each in fit.traits for traits, matrices in each.covariances.items()}
        return replace(self, variances=VarianceRule(self.variances.likelihood, given=given))


@dataclass(frozen=True)
class Model:
    """A method, and the design that it is to fit."""

    method: Method
    design: Design

    def fit(self, y: Floats, rng: np.random.Generator) -> Fit:
        """All that prediction needs, and no more."""
        return Fit([trait.without_errors() for trait in self.method.fit_means(self.design, y, rng)])

    def on(self, design: Design) -> "Model":
        return Model(self.method.simplest_for(design), design)

    def by_traits(self) -> list[tuple[list[int], "Model"]]:
        """The traits that are fitted together, and the model of just those."""
        traits = list(range(len(self.design.study.traits)))
        return [(traits, self)] if self.method.joint else [([j], self.for_trait(j)) for j in traits]

    def for_trait(self, trait: int) -> "Model":
        study = self.design.study
        design = self.design.for_trait(study.traits[trait])
        return self.on(replace(design, study=replace(study, traits=[study.traits[trait]], y=study.y[:, [trait]])))
