"""The value of a new record, and its interval."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.linear import beside
from kinfold.core.design.basis import estimable
from kinfold.core.fitting.effects import Loads
from kinfold.core.prediction.predictor import Predictor, Scores


@dataclass(frozen=True)
class NewRecords:
    """`candidate` is each record's row in the scores, or -1 if it has an effect of its own in `background`.

    `codes` has its level of each random class (`individual` too), `environment` its level of `gxe`, and `residual` its
    level of `residual_by`. -1 is a level that was not seen.
    """

    candidate: Ints
    background: csr_array
    codes: dict[str, Ints]
    environment: Ints
    residual: Ints
    weights: Floats


def forecast(predictor: Predictor, scores: Scores, records: NewRecords, level: float) -> pl.DataFrame:
    """x'β̂ + ĝ, plus the effect of each random level that had records. It is NaN where x'β cannot be estimated.

    The interval takes the joint error of x'β̂ + ĝ, the residual, and the variance of each random term at an unseen
    level. A class level with records brings its own PEV instead. Its covariance with the rest, negative as a rule,
    is left out, and a deviation in an environment always brings its whole variance: both err on the wide side.
    """
    effects, errors = predictor.effects, predictor.errors
    own = scores.of(records.candidate, predictor.centres)
    X = beside(records.background, own.terms)
    value = np.where(estimable(X, predictor.aliases), X @ effects.fixed + own.random[:, 0], np.nan)
    variance = predictor.error_variance(X, own) + own.allowance
    variance += predictor.residuals[records.residual] / records.weights
    if own.random.shape[1] > 1:
        value += np.where(records.environment < 0, 0, own.random[np.arange(len(value)), 1 + records.environment])
        variance += predictor.interaction_variance * own.kinship
    for name, loads in effects.classes.items():
        value += _at_levels(loads, records.codes[name])
        if errors:
            pev = np.append(errors.classes[name], predictor.variances[name])[records.codes[name]]
            variance += np.where(records.candidate < 0, 0, pev) if loads.role == "individual" else pev
    margin = predictor.margin(variance, level)
    return pl.DataFrame({"predicted": value, "predicted_lower": value - margin, "predicted_upper": value + margin})


def _at_levels(loads: Loads, codes: Ints) -> Floats:
    """A level without training records has an effect of 0."""
    place = np.searchsorted(loads.levels, codes).clip(max=len(loads.levels) - 1)
    return np.where(loads.levels[place] == codes, loads.values[place, 0], 0)
