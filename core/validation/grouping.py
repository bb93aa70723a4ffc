"""From a study and its models to the cells that a scheme lays out, and to the groups that a column makes of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.base.exclusions import excluded, gather
from kinfold.core.data.ids import comparable
from kinfold.core.data.records import Records, positions
from kinfold.core.data.study import Study
from kinfold.core.design.classes import classes_of
from kinfold.core.design.design import Design
from kinfold.core.validation.layouts import Cells


def usable_cells(design: Design) -> Bools:
    """(records, traits)."""
    return np.column_stack([design.for_trait(trait).usable for trait in design.study.traits])


def usable_values(design: Design) -> Floats:
    """The study's y, with NaN where the design leaves a record out."""
    return np.where(usable_cells(design), design.study.y, np.nan)


def cells_of(designs: Sequence[Design]) -> Cells:
    """Each model trains on all that it can use, and only what every model can predict is tested."""
    study = designs[0].study
    usable = np.array([usable_cells(design) for design in designs])
    linked = np.array([design.individual >= 0 for design in designs])
    testable = np.asarray((usable & linked[:, :, None]).all(axis=0))
    names = pl.Series(study.records.ids)
    individual = names.rank("dense").cast(pl.Int64).to_numpy() - 1
    ids = names.gather(np.unique(individual, return_index=True)[1]).to_list()
    cells = Cells(np.where(usable.any(axis=0), study.y, np.nan), individual, testable, individual, ids)
    if lacking := [trait for j, trait in enumerate(study.traits) if not cells.candidates[:, j].any()]:
        raise InputError(
            "nothing_to_test",
            f"No record of {quoted(lacking)} has all that every model needs. Check the ids and the models' columns.",
        )
    return cells


def left_out(designs: Sequence[Design], cells: Cells) -> pl.DataFrame:
    """What any model left out, and the records that trained some model but could not be tested."""
    untested = designs[0].study.records.numbering[(cells.observed & ~cells.testable).any(axis=1)]
    reason = "used in training only, as not every model can predict it"
    return gather([*(design.excluded for design in designs), excluded("record", untested, reason)])


def with_values_in(study: Study, column: str) -> Study:
    """A record of unknown group could belong to the test set, so it cannot train either."""
    known = np.array([label is not None for label in study.records.labels(column)])
    if not known.any():
        raise InputError("empty_column", f"No record has a value in {quoted([column])}, which the scheme needs.")
    unknown = excluded("record", study.records.numbering[~known], f"no value for {quoted([column])}")
    return replace(
        study, records=study.records.subset(known), y=study.y[known], excluded=gather([study.excluded, unknown])
    )


def groups_of(records: Records, column: str) -> tuple[Ints, list[str]]:
    """Each record's place among the column's sorted values, and those values."""
    classes = classes_of(records, (column,), np.ones(len(records), bool))
    return classes.codes(records), classes.labels


def seasons_of(records: Records, column: str, order: Sequence[str | float] | None) -> tuple[Ints, list[str]]:
    """As `groups_of`, but earliest first. Two ways of writing one number are one season."""
    group, labels = groups_of(records, column)
    times = _places(labels, order, column) if order else _times(labels, column)
    _, first, season = np.unique(times, return_index=True, return_inverse=True)
    return season[group], [labels[i] for i in first]


def _times(labels: list[str], column: str) -> list[float]:
    readings: list[Callable[[str], float]] = [float, lambda label: date.fromisoformat(label[:10]).toordinal()]
    for read in readings:
        try:
            times = [read(label) for label in labels]
        except ValueError:
            continue
        if np.isfinite(times).all():
            return times
    raise InputError(
        "unordered_column",
        f"The values of {quoted([column])} are not all numbers, or all dates written as 2024-05-31, so their order in "
        f"time is not known: {quoted(labels)}. List them in the scheme's `order`.",
    )


def _places(labels: list[str], order: Sequence[str | float], column: str) -> list[float]:
    """Text in `order` is matched as text, and a number by its value."""
    place: dict[str | float | None, float] = {value: i for i, value in enumerate(order)}
    numbers = pl.Series(labels).cast(pl.Float64, strict=False)
    places = [place.get(label, place.get(number, -1)) for label, number in zip(labels, numbers, strict=True)]
    if unlisted := [label for label, found in zip(labels, places, strict=True) if found < 0]:
        raise InputError(
            "incomplete_order",
            f"The scheme's `order` lacks {quoted(unlisted)}, found in {quoted([column])}. Add them, or leave their "
            "records out with `where`.",
        )
    return places


def records_of(study: Study, cells: Cells, ids: Sequence[str]) -> Bools:
    """Marks the records of the individuals listed for a test."""
    ids = comparable(list(ids))
    datasets = study.records.phenotypes, study.markers and study.markers.genotypes, study.pedigree, study.kinship
    known = {name for dataset in datasets if dataset for name in dataset.ids}
    if unknown := [name for name in ids if name not in known]:
        raise InputError(
            "unknown_id",
            f"{len(unknown):,} of `test_ids` are not in the data: {quoted(unknown)}. The ids there look like "
            f"{quoted(study.records.ids, 3)}.",
        )
    listed = positions(study.records.ids, ids) >= 0
    if not cells.candidates[listed].any():
        raise InputError("nothing_to_test", "None of `test_ids` has a record that the models can use.")
    return listed
