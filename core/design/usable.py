"""The records that have all that a model needs."""

from dataclasses import replace

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Floats
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.base.exclusions import excluded, gather
from kinfold.core.data.records import Records
from kinfold.core.design.population import Population
from kinfold.core.design.terms import Terms


def usable_records(
    records: Records, terms: Terms, population: Population, trait: str | None = None, listed: Bools | None = None
) -> tuple[Bools, pl.DataFrame]:
    """And each of the others with the first thing that it lacks. For one `trait`, only those `listed` are named."""
    parts = [] if trait else _strangers(records, terms, population)
    usable = np.ones(len(records), bool)
    for reason, failed in _failures(records, terms, population).items():
        lost = usable & failed if listed is None else usable & failed & listed
        parts.append(excluded("record", records.numbering[lost], reason, trait))
        usable &= ~failed
    left_out = gather(parts)
    if not (usable & (population.individual >= 0)).any():
        reasons = "; ".join(left_out.filter(kind="record")["reason"].unique(maintain_order=True))
        raise InputError("no_records", f"No record can be used: {reasons}. Check those columns, or change the model.")
    return usable, left_out


def _strangers(records: Records, terms: Terms, population: Population) -> list[pl.DataFrame]:
    problem = "has a parent that is not in the" if terms.parents else "has records but is not in the"
    return [
        excluded("individual", dict.fromkeys(records.ids[i] for i in np.flatnonzero(absent)), f"{problem} {source}")
        for source, absent in population.absent_from.items()
        if terms.unlinked == "exclude"
    ]


def _failures(records: Records, terms: Terms, population: Population) -> dict[str, Bools]:
    failures = {}
    who = "a parent" if terms.parents else "its individual"
    if terms.unlinked == "exclude":
        failures = {f"{who} is not in the {source}": absent for source, absent in population.absent_from.items()}
    for column in _needed_columns(terms):
        failures[f"no value for {quoted([column])}"] = records.text(column).is_null().to_numpy()
    if terms.weights:
        failures["its weight is zero"] = _checked_weights(records, terms.weights) == 0
    return failures


def _needed_columns(terms: Terms) -> list[str]:
    """A bought-in animal has no known dam, a check that is no hybrid no parents, and some sites note no rows."""
    random = tuple(product for product in terms.random if product != (terms.maternal,))
    parents = () if terms.unlinked == "fixed" else terms.parents
    fields = (terms.spatial and terms.spatial.by) or ()
    return [*replace(terms, maternal=None, spatial=None, random=random, parents=parents).columns, *fields]


def _checked_weights(records: Records, column: str) -> Floats:
    weights = records.numbers(column)
    if (weights < 0).any():
        raise InputError(
            "negative_weight",
            f"Record {records.numbering[np.argmax(weights < 0)]} has a negative weight in {quoted([column])}. "
            "A weight divides the residual variance, so it must be positive; 0 leaves a record out.",
        )
    return weights
