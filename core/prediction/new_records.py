"""The records that a `predict` job forecasts, laid out in the terms of the stored model."""

from dataclasses import replace

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.exclusions import excluded
from kinfold.core.data.ids import no_shared_ids
from kinfold.core.data.records import Records, positions
from kinfold.core.design.classes import Classes
from kinfold.core.mixed.terms import incidence_matrix
from kinfold.core.prediction.forecast import NewRecords
from kinfold.core.prediction.stored_model import StoredModel


def plain_records(model: StoredModel, ids: list[str]) -> NewRecords:
    """A record for each candidate, of which nothing else is known: other fixed terms than the intercept are NaN."""
    intercept = np.nan if model.record_terms.factors or model.record_terms.covariates else 1
    background = intercept * incidence_matrix(np.zeros(len(ids), np.int64), len(model.record_terms.columns))
    unseen = np.full(len(ids), -1)
    codes = {classes.name: unseen for classes in model.random} | {"individual": positions(ids, model.ids)}
    return NewRecords(np.arange(len(ids)), background, codes, unseen, unseen, np.ones(len(ids)))


def new_records(model: StoredModel, records: Records, ids: list[str]) -> tuple[Records, NewRecords, pl.DataFrame]:
    """The records of the candidates `ids`, and the others as rows of `excluded`.

    The fixed terms need their columns. A random term without its column is at an unseen level, and a weight is 1.
    """
    candidate = positions(records.ids, ids)
    if (candidate < 0).all():
        raise no_shared_ids("new records", records.ids, "candidates", ids)
    strangers = excluded("record", records.numbering[candidate < 0], "its individual is not among the candidates")
    records = records.subset(candidate >= 0)
    # Whoever had an effect of their own in the fit is now a candidate with a genetic value.
    background = replace(model.record_terms, unlinked=()).values(records)
    background.resize((len(records), len(model.record_terms.columns)))
    codes = {classes.name: _codes(classes, records) for classes in model.random}
    codes["individual"] = positions(records.ids, model.ids)
    planned = NewRecords(
        candidate[candidate >= 0],
        background,
        codes,
        environment=_codes(model.environments, records),
        residual=_codes(model.residual_classes, records),
        weights=_weights(model.weights, records),
    )
    return records, planned, strangers


def _weights(column: str | None, records: Records) -> Floats:
    """A missing or zero weight is NaN, and gives no interval: the scale of the others is not for us to guess."""
    if column is None or column not in records.columns:
        return np.ones(len(records))
    weights = records.numbers(column)
    return np.where(weights > 0, weights, np.nan)


def _codes(classes: Classes | None, records: Records) -> Ints:
    known = classes is not None and set(classes.columns) <= set(records.columns)
    return classes.codes(records) if classes and known else np.full(len(records), -1)
