"""The records that a `predict` job forecasts, laid out in the terms of the stored model."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.data.records import Records, positions
from kinfold.core.design.classes import codes_if_present
from kinfold.core.mixed.terms import incidence_matrix
from kinfold.core.prediction.forecast import NewRecords
from kinfold.core.prediction.predictor import Predictor
from kinfold.core.prediction.stored_model import StoredModel


def plain_records(model: StoredModel, predictor: Predictor, members: Ints) -> NewRecords:
    """A record for each candidate, of which nothing else is known: other fixed terms than the intercept are NaN."""
    count = len(members)
    terms = predictor.record_terms
    intercept = np.nan if terms.needs_columns else 1
    background = intercept * incidence_matrix(np.zeros(count, np.int64), len(terms.columns))
    unseen = np.full(count, -1)
    codes = {classes.name: unseen for classes in model.random} | {"individual": members}
    smooth = {name: csr_array((count, len(own.levels))) for name, own in predictor.effects.of("spatial").items()}
    return NewRecords(np.arange(count), unseen, background, codes, smooth, unseen, unseen, weights=np.ones(count))


def new_records(
    model: StoredModel, predictor: Predictor, records: Records, ids: list[str], members: Ints
) -> NewRecords:
    """The fixed terms need their columns. A random term without its column is at an unseen level, and a weight is 1."""
    terms = predictor.record_terms
    # Whoever had an effect of their own in the fit is now a candidate with a genetic value.
    background = replace(terms, unlinked=()).values(records)
    background.resize((len(records), len(terms.columns)))
    codes = {classes.name: codes_if_present(classes, records) for classes in model.random}
    dams = records.labels(model.maternal) if model.maternal in records.columns else [None] * len(records)
    candidate = positions(records.id_text, ids)
    return NewRecords(
        candidate=candidate,
        dam=positions([dam or "" for dam in dams], ids),
        background=background,
        codes=codes | {"individual": members[candidate]},
        smooth=terms.surfaces.smooth(records) if terms.surfaces else {},
        environment=codes_if_present(model.environments, records),
        residual=codes_if_present(model.residual_classes, records),
        weights=_weights(predictor.weights, records),
    )


def _weights(column: str | None, records: Records) -> Floats:
    """A missing or zero weight is NaN, and gives no interval: the scale of the others is not for us to guess."""
    if column is None or column not in records.columns:
        return np.ones(len(records))
    weights = records.numbers(column)
    return np.where(weights > 0, weights, np.nan)
