"""The value of a new record, and its interval."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.linear import Matrix, beside
from kinfold.core.design.basis import estimable
from kinfold.core.fitting.effects import Draws
from kinfold.core.prediction.predictor import Predictor
from kinfold.core.prediction.sampled import mixture_interval
from kinfold.core.prediction.scores import Scores


@dataclass(frozen=True)
class NewRecords:
    """`candidate` is each record's row in the scores, or -1 if it has an effect of its own in `background`.

    `dam` is the row of its dam. `codes` has its level of each random class (`individual` too), `environment` its level
    of `gxe`, and `residual` its level of `residual_by`. -1 is a level that was not seen. `smooth` has its place on
    the surface of its field.
    """

    candidate: Ints
    dam: Ints
    background: csr_array
    codes: Mapping[str, Ints]
    smooth: Mapping[str, csr_array]
    environment: Ints
    residual: Ints
    weights: Floats


def forecast(predictor: Predictor, scores: Scores, records: NewRecords, level: float) -> pl.DataFrame:
    """x'β̂ + ĝ, plus the effect of each random level that had records. It is NaN where x'β cannot be estimated.

    The interval takes the joint error of x'β̂ + ĝ, the residual, and the variance of each random term at an unseen
    level. A class level with records brings its own PEV instead. Its covariance with the rest, negative as a rule,
    is left out, and a deviation in an environment or a maternal effect always brings its whole variance: all err on
    the wide side. A Bayesian fit has all of these in its draws. A score gets its expected value, and its interval is
    one of categories.
    """
    own = scores.of(records.candidate, predictor.genotype_terms.centres)
    X = beside(records.background, own.terms)
    value = np.where(estimable(X, predictor.aliases), X @ predictor.effects.fixed + own.total.random, np.nan)
    variance = predictor.error_variance(X, own.total, own.rows) + own.total.allowance
    variance += predictor.residuals[records.residual] / records.weights
    if own.deviations.shape[1]:
        value += np.where(records.environment < 0, 0, own.deviations[np.arange(len(value)), records.environment])
        variance += predictor.variance_of("interaction") * own.kinship
    value += np.where(records.dam < 0, 0, scores.maternal[records.dam])
    variance += predictor.variance_of("maternal")
    for effects, errors in _unrelated_terms(predictor, records):
        value += effects
        variance += errors
    if predictor.link:
        unseen = sum(
            (predictor.variances[name] * own for name, own in _unseen(predictor, records)), np.zeros(len(value))
        )
        link = predictor.link.of_records(records.weights, unseen)
        lower, upper = (link.quantile(value, (1 + side * level) / 2) for side in (-1, 1))
        return _table(link.expected(value), lower, upper).with_columns(**link.columns(value, "predicted_probability"))
    if predictor.draws:
        means, variances = _predictive(predictor, predictor.draws, X, own, records)
        return _table(value, *(value + mixture_interval(means - means.mean(axis=1, keepdims=True), variances, level)))
    margin = predictor.margin(variance, level)
    return _table(value, value - margin, value + margin)


def _table(value: Floats, lower: Floats, upper: Floats) -> pl.DataFrame:
    return pl.DataFrame({"predicted": value, "predicted_lower": lower, "predicted_upper": upper})


def _predictive(
    predictor: Predictor, draws: Draws, X: Matrix, own: Scores, records: NewRecords
) -> tuple[Floats, Floats]:
    """The mean and the variance of each record, given each draw."""
    means = X @ draws.effects.fixed + own.genetic.draws
    residual = np.mean([own for name, own in draws.variances.items() if name.partition("[")[0] == "residual"], axis=0)
    variances = np.outer(predictor.residuals[records.residual] / records.weights, residual / residual.mean())
    variances += own.genetic.unexplained[:, None]
    for name, loads in draws.effects.of("individual", "class").items():
        means += loads.at(records.codes[name])
    for name, unseen in _unseen(predictor, records):
        variances += np.outer(unseen, draws.variances[name])
    for name, loads in draws.effects.of("spatial").items():
        means += records.smooth[name] @ loads.values
    return means, variances


def _unseen(predictor: Predictor, records: NewRecords) -> Iterator[tuple[str, Bools]]:
    """For the individual effect and each class, which records have a level without training records."""
    for name, loads in predictor.effects.of("individual", "class").items():
        has_level = (records.candidate >= 0) | (loads.role == "class")
        yield name, has_level & ~np.isin(records.codes[name], loads.levels)


def _unrelated_terms(predictor: Predictor, records: NewRecords) -> Iterator[tuple[Floats, Floats | float]]:
    """The effect of each on the records, and its error variance."""
    pevs = predictor.errors.classes if predictor.errors else {}
    for name, loads in predictor.effects.of("individual", "class").items():
        codes = records.codes[name]
        pev = np.append(pevs[name], predictor.variances[name])[codes] if pevs else 0
        yield loads.at(codes)[:, 0], np.where((records.candidate < 0) & (loads.role == "individual"), 0, pev)
    for name, loads in predictor.effects.of("spatial").items():
        Z = records.smooth[name]
        yield Z @ loads.among(np.arange(Z.shape[1])).values[:, 0], Z.power(2) @ pevs[name] if pevs else 0
