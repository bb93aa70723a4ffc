"""What a model does with one draw of a learning curve: a run for each trait and marker count."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.errors import Notice
from kinfold.core.base.linear import dense
from kinfold.core.data.markers import Markers
from kinfold.core.design.design import Design, design_of
from kinfold.core.design.fixed import check_size
from kinfold.core.methods.linear_mixed import least_squares_cost
from kinfold.core.methods.method import Model
from kinfold.core.mixed.solution import Cost
from kinfold.core.validation.costs import REFIT_OVERHEAD, SECOND
from kinfold.core.validation.expected import EXPECTED, Truth, nested_fits
from kinfold.core.validation.grouping import usable_values
from kinfold.core.validation.layouts import stream
from kinfold.core.validation.least_squares import least_squares
from kinfold.core.validation.setup import scored
from kinfold.core.validation.strategies import baselines_of, refit

SATURATED = Notice("not_fitted", "It has as many fixed effects as training records, or more.")


@dataclass(frozen=True)
class Sample:
    """The records of a training set and its test set, and the repeat's markers in the order drawn."""

    size: int
    repeat: int
    train: Ints
    test: Ints
    markers: Markers | None
    seed: int


@dataclass(frozen=True)
class Run:
    """The first `trained` of `records` are the training set. `values` (4, records) is as `scored` gives it.

    `expected` is (5, test records). `fault` says what went wrong with the fit.
    """

    model: str
    trait: int
    size: int
    markers: int | None
    repeat: int
    records: Ints
    trained: int
    values: Floats
    expected: Floats | None = None
    fault: Notice | None = None

    @property
    def fitted(self) -> bool:
        return not self.fault or self.fault.code != "not_fitted"

    def mean_expected(self) -> Floats:
        known = ~np.isnan(self.values[0, self.trained :])
        if self.expected is None or not known.any():
            return np.full(len(EXPECTED), np.nan)
        return np.asarray(self.expected.sum(axis=1, where=known) / np.count_nonzero(known))


@dataclass(frozen=True)
class Learner:
    """`counts` are the numbers of drawn markers that the model takes, if any. `truths` is by the trait's place.

    Drawn markers are all that a model has for its relationships, or to choose among. Least squares fits them all.
    """

    name: str
    model: Model
    counts: Sequence[int]
    truths: Mapping[int, Truth]
    rank_by: str

    @property
    def design(self) -> Design:
        return self.model.design

    @property
    def variants(self) -> Sequence[int | None]:
        return self.counts or (None,)

    @property
    def fits_drawn_markers(self) -> bool:
        return self.design.relationship is None and not self.design.terms.marker_rule

    @property
    def by_least_squares(self) -> bool:
        return self.model.method.linear and self.fits_drawn_markers

    @cached_property
    def designs(self) -> list[Design]:
        """For each trait."""
        return [self.design.for_trait(trait) for trait in self.design.study.traits]

    @cached_property
    def X(self) -> list[Floats]:
        """For each trait, of all the records, since a draw's rows are far quicker to take from a dense matrix."""
        distinct = {id(design): design for design in self.designs}
        matrices = {key: dense(design.X(np.arange(len(design.usable)))) for key, design in distinct.items()}
        return [matrices[id(design)] for design in self.designs]

    @cached_property
    def recorded(self) -> Bools:
        """(records, traits): the cells that the model can use."""
        return ~np.isnan(usable_values(self.design))

    @cached_property
    def checks(self) -> Ints:
        """The records of unlinked individuals, which are in every training set."""
        return np.flatnonzero(self.design.usable & (self.design.individual < 0))

    def cost(self, sizes: Sequence[int], individuals: int) -> Cost:
        """Of one draw of each size, from so many individuals. A fit is taken to cost the cube of its size."""
        records = self.design.usable.sum()
        traits = len(self.design.study.traits)
        shares = np.array(sizes) / individuals
        widest = max(len(design.columns) for design in self.designs) + max(self.counts, default=0)
        if self.by_least_squares:
            basis = least_squares_cost(records, widest)
            scoring = 1e-6 * SECOND * len(self.variants) * records
            return Cost(basis.memory, 0, traits * np.sum(4e-4 * SECOND + shares * (basis.each + scoring)))
        whole = self.model.method.cost(self.design)
        fits = len(self.variants) * np.sum(traits * REFIT_OVERHEAD + whole.each * shares**3)
        return Cost(whole.memory, 0, fits + 4.0 * sum(self.counts) * np.sum(np.square(sizes)))

    def runs(self, draw: Sample) -> Iterator[Run]:
        if self.by_least_squares:
            for trait in range(len(self.design.study.traits)):
                yield from self.nested(draw, trait)
        else:
            for count in self.variants:
                yield from self.refitted(draw, count)

    def rows(self, draw: Sample, trait: int) -> tuple[Ints, int]:
        """The records that have the trait, training first, and how many of those there are."""
        train = np.append(draw.train, self.checks)
        train = train[self.recorded[train, trait]]
        test = draw.test[self.recorded[draw.test, trait]]
        return np.append(train, test), len(train)

    def nested(self, draw: Sample, trait: int) -> Iterator[Run]:
        """One factorisation serves every marker count, and the fixed effects alone."""
        design = self.designs[trait]
        records, trained = self.rows(draw, trait)
        X = self.X[trait][records]
        centres = design.genotype_terms.centres
        if self.counts and draw.markers:
            check_size(len(records), len(design.columns) + len(draw.markers))
            individual = design.individual[records]
            W = draw.markers.centred(design.population.genotype_rows[individual]) * (individual >= 0)
            X = np.hstack([X, W.T])
            centres = np.append(centres, np.zeros(len(W)))
        widths = [design.background.shape[1], *(len(design.columns) + (count or 0) for count in self.variants)]
        values = np.full((4, len(records), len(widths)), np.nan)
        expected = np.full((len(EXPECTED), len(records) - trained, len(widths)), np.nan)
        if trained:
            y = design.study.y[records, trait]
            truth = self.truths.get(trait)
            fits = nested_fits(X, centres, design.weights[records], trained, np.array(widths))
            values[0], values[2] = fits.values(y)
            values[1] = values[0, :, :1]
            expected = fits.expected(y, values[0], truth and Truth(truth.μ[records], truth.noise))
        for k, count in enumerate(self.variants, 1):
            fault = SATURATED if np.isnan(values[2, :1, k]).all() else None
            labels = self.name, trait, draw.size, count, draw.repeat
            yield Run(*labels, records, trained, values[:, :, k], expected[:, :, k], fault)

    def refitted(self, draw: Sample, count: int | None) -> Iterator[Run]:
        used = np.sort(np.concatenate([draw.train, self.checks, draw.test]))
        fitted = self.model
        kept = np.arange(len(self.design.usable))
        if count and draw.markers:
            fitted = self.restricted(used, draw.markers.subset(slice(count)))
            kept = used
        training = np.isin(kept, used) & ~np.isin(kept, draw.test)
        y = np.where(training[:, None], fitted.design.study.y, np.nan)
        rows = np.searchsorted(kept, used)
        for traits, model in fitted.by_traits():
            rng = stream(draw.seed, "curve fit", draw.repeat, draw.size)
            values, troubles = refit(model, y[:, traits], rows, rng)
            fault = next(iter(troubles), None)
            for j, (trait, baseline) in enumerate(zip(traits, baselines_of(model), strict=True)):
                records, trained = self.rows(draw, trait)
                of_fixed_effects, _ = least_squares(baseline.design, y[:, trait], rows)
                own = scored(values[:, :, j], of_fixed_effects, self.rank_by)[:, np.searchsorted(used, records)]
                yield Run(self.name, trait, draw.size, count, draw.repeat, records, trained, own, None, fault)

    def restricted(self, records: Ints, markers: Markers) -> Model:
        study = self.design.study
        terms = self.design.terms
        if self.fits_drawn_markers:
            terms = replace(terms, fixed_markers=tuple((name,) for name in markers.table["marker"]))
        markers = markers.subset(np.argsort(markers.used))
        study = replace(study, records=study.records.subset(records), y=study.y[records], markers=markers)
        return self.model.on(design_of(study, terms).with_scores(self.design.categories))
