"""The fits that a forward validation needs for the LR method, beyond those of its splits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats
from kinfold.core.methods.method import Fit, Model, TraitFit
from kinfold.core.validation.contrasts import explained, genetic_slopes
from kinfold.core.validation.layouts import stream
from kinfold.core.validation.plan import Plan
from kinfold.core.validation.setup import Setup, blaming
from kinfold.core.validation.strategies import breeding_values, share_relationships
from kinfold.core.validation.young import LR_METRICS, Young


@dataclass(frozen=True)
class Revisions:
    """The tables of a forward validation, by `model` and `trait`. `values` has each `record`'s `value_after`."""

    values: pl.DataFrame
    metrics: pl.DataFrame
    splits: pl.DataFrame


def revisions(setup: Setup, plan: Plan, predictions: pl.DataFrame, with_errors: bool) -> Revisions:
    """`predictions` lacks the `value_after` of the last season, which takes one more fit."""
    parts = list[list[pl.DataFrame]]()
    for done, (name, whole) in enumerate(setup.models.items()):
        for traits, model in whole.by_traits():
            setup.refits.sharing(done / len(setup.models), done / len(setup.models))
            share_relationships(model)
            if kernel := model.design.relationship:
                kernel.forget_spectrum()  # Shards would have left none, and sharding must not choose the solver.
            setup.refits.refitting(done / len(setup.models), f"fitting {name} to every season")
            rows = [predictions.filter(model=name, trait=setup.study.traits[trait]) for trait in traits]
            with blaming(name):
                parts += _revisions(model, plan, rows, with_errors)
    return Revisions(*map(pl.concat, zip(*parts, strict=True)))


def _revisions(model: Model, plan: Plan, rows: list[pl.DataFrame], with_errors: bool) -> Iterator[list[pl.DataFrame]]:
    """For each trait of the model, its part in the tables of `Revisions`."""
    fits = list(model.method.fit_traits(model.design, model.design.study.y, stream(plan.seed, "whole")))
    rows = [_with_last_season(own, Fit([fit]), plan.folds - 1) for own, fit in zip(rows, fits, strict=True)]
    young = [Young.of(own) for own in rows]
    variances = [np.full(len(LR_METRICS), np.nan) for _ in rows]
    is_gaussian = fits[0].inference is not None and fits[0].link is None
    # Among correlated environments the breeding value is their mean, which each season defines anew.
    if with_errors and is_gaussian and not model.design.terms.has_correlated_environments:
        held = Model(model.method.holding(Fit(fits)), model.design)
        del fits
        variances = _variances(held, plan, young)
    for own, scored, variance in zip(rows, young, variances, strict=True):
        by_fold = np.array([scored.in_fold(fold).statistics for fold in range(plan.folds)])
        splits = pl.DataFrame(by_fold, LR_METRICS, orient="row").with_columns(fold=np.arange(plan.folds) + 1)
        keys = {key: pl.lit(own[key][0]) for key in ("model", "trait")}
        tables = own.select("record", "value_after"), scored.metrics(variance), splits.fill_nan(None)
        yield [table.with_columns(**keys) for table in tables]


def _with_last_season(rows: pl.DataFrame, whole: Fit, last: int) -> pl.DataFrame:
    values = pl.Series(breeding_values(whole, rows["row"].to_numpy())[:, 0])
    return rows.with_columns(value_after=pl.when(split=last).then(values).otherwise("value_after"))


@dataclass(frozen=True)
class _Evidence:
    """What one fit says of the young of one fold: their values, how much it knows of them, and by which slopes."""

    values: Floats
    explained: Floats
    slopes: list[str]

    @classmethod
    def of(cls, fit: TraitFit, young: Young, fold: int) -> "_Evidence":
        assert fit.inference
        own = young.fold == fold
        values = np.zeros(len(own))
        values[own] = breeding_values(Fit([fit]), young.record[own])[:, 0]
        known = explained(fit.inference, young.record[own], young.contrasts[own])
        return cls(values, known, genetic_slopes(fit.training))


def _variances(held: Model, plan: Plan, young: list[Young]) -> list[Floats]:
    """For each trait, from a solution for every season at the variances that are `held`."""
    before: list[list[_Evidence]] = [[] for _ in young]
    after: list[list[_Evidence]] = [[] for _ in young]
    folds = np.unique(np.concatenate([each.fold for each in young]))
    for season in np.union1d(folds, folds + 1).tolist():
        y = np.where(plan.layout(0).fold[:, :1] < season, held.design.study.y, np.nan)
        for j, fit in enumerate(held.method.fit_traits(held.design, y, stream(plan.seed, "whole"))):
            for evidence, fold in ((before[j], season), (after[j], season - 1)):
                if fold in young[j].fold:
                    evidence.append(_Evidence.of(fit, young[j], fold))
    return list(map(_summed, young, before, after))


def _summed(young: Young, before: list[_Evidence], after: list[_Evidence]) -> Floats:
    """The revisions of different seasons are independent.

    The error variances of two fits say nothing of a marker or a parent group that only one of them has.
    """
    if not before or [each.slopes for each in before] != [each.slopes for each in after]:
        return np.full(len(LR_METRICS), np.nan)
    p, w = (np.sum([each.values for each in side], axis=0) for side in (before, after))
    of_p, of_w = (np.sum([each.explained for each in side], axis=0) for side in (before, after))
    return young.variances(of_p, of_w - of_p, replace(young, before=p, after=w))
