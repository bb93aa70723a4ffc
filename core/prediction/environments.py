"""The tables of a model with `gxe`: the values in each environment, and how the environments agree."""

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats
from kinfold.core.methods.method import TraitFit
from kinfold.core.mixed.terms import incidence_matrix
from kinfold.core.prediction.predictor import Predictor
from kinfold.core.prediction.ranking import environment_table, reliability
from kinfold.core.prediction.scores import Scores


def fitted_environments(fit: TraitFit, predictor: Predictor, scores: Scores, lower_is_better: bool) -> pl.DataFrame:
    training = fit.training
    design = training.design
    assert design.environments
    ids = design.population.ids
    labels = design.environments.classes.labels
    counts = np.zeros((len(labels), len(ids)), int)
    environment = incidence_matrix(design.environments.codes[training.records], len(labels))
    counts[:, training.individuals] = (environment.T @ training.Z).toarray()
    pev, prior = _errors(fit, predictor, scores) if fit.inference else np.full((2, *counts.shape), np.nan)
    columns = {"records": counts, "pev": pev, "reliability": reliability(pev, prior)}
    table = environment_table(predictor, ids, scores, labels, lower_is_better)
    table = table.with_columns(**{name: values.ravel() for name, values in columns.items()})
    return table.select("trait", "environment", "id", "records", "genetic_value", "pev", "reliability", "rank")


def _errors(fit: TraitFit, predictor: Predictor, scores: Scores) -> tuple[Floats, Floats]:
    """The error variance and the variance, each (environments, individuals).

    Of the deviation in an environment without records nothing is known.
    """
    assert fit.inference
    values = fit.inference.values
    kernels = fit.training.design.population.kernels
    unknown = np.outer(values.unrecorded_environments, predictor.variance_of("interaction") * scores.kinship)
    variances = [fit.inference.variances(value) for value in values.environments]
    imputed = np.outer([sum(own.values()) for own in variances], scores.imputed)
    diagonals = {name: kernels[name].diagonal(scores.rows) for name in {name for own in variances for name in own}}
    prior = np.array([sum(variance * diagonals[name] for name, variance in own.items()) for own in variances])
    return fit.inference.pev(values.environments, scores.rows) + unknown + imputed, prior + unknown + imputed


def correlation_table(covariances: Floats, labels: list[str]) -> pl.DataFrame:
    """Every two environments, both ways round, and each with itself."""
    sds = np.sqrt(np.where(np.diag(covariances) > 0, np.diag(covariances), np.nan))
    return pl.DataFrame(
        {
            "environment": np.repeat(labels, len(labels)),
            "other_environment": np.tile(labels, len(labels)),
            "covariance": covariances.ravel(),
            "correlation": np.clip(covariances / np.outer(sds, sds), -1, 1).ravel(),
        }
    )
