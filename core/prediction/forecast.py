"""The value of a new record, and its interval."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from kinfold.core.arrays import Floats, Ints
from kinfold.core.models.basis import estimable
from kinfold.core.prediction.predictor import Predictor, Scores


@dataclass(frozen=True)
class NewRecords:
    """`candidate` is each record's row in the scores, or -1 if it has an effect of its own in `background`.

    `codes` has its level of each random term (`individual` too) and `environment` its level of `gxe`; -1 is unseen.
    """

    candidate: Ints
    background: Floats
    codes: dict[str, Ints]
    environment: Ints
    weights: Floats


def forecast(predictor: Predictor, scores: Scores, records: NewRecords, level: float) -> pl.DataFrame:
    """x'β̂ + ĝ, plus the effect of each random level that had records. It is NaN where x'β cannot be estimated.

    The interval takes the joint error of x'β̂ + ĝ, the residual, and the variance of each random term at an unseen
    level. A class level with records brings its own PEV instead. Its covariance with the rest, negative as a rule,
    is left out, and a deviation under `gxe` always brings its whole variance: both err on the wide side.
    """
    effects, variances, errors = predictor.effects, predictor.variances, predictor.errors

    def of_records(values: Floats, unlinked: Floats | float = 0.0) -> Floats:
        taken = values.take(records.candidate, axis=0)
        taken[records.candidate < 0] = unlinked
        return taken

    X, random = np.hstack([records.background, of_records(scores.terms, predictor.centres)]), of_records(scores.random)
    value = np.where(estimable(X, predictor.aliases), X @ effects.fixed + random[:, 0], np.nan)
    variance = predictor.error_variance(X, of_records(scores.unexplained), of_records(scores.cross))
    variance += variances["residual"] / records.weights
    if "gxe" in variances:
        value += np.where(records.environment < 0, 0, random[np.arange(len(X)), 1 + records.environment])
        variance += variances["gxe"] * of_records(scores.kinship)
    for name, levels in effects.classes.items():
        value += np.append(levels, 0)[records.codes[name]]
        if errors:
            pev = np.append(errors.classes[name], variances[name])[records.codes[name]]
            variance += np.where(records.candidate < 0, 0, pev) if name == "individual" else pev
    margin = predictor.margin(variance, level)
    return pl.DataFrame({"predicted": value, "predicted_lower": value - margin, "predicted_upper": value + margin})
