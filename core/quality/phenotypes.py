"""Summaries of each trait, and the values that deserve a second look."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Floats
from kinfold.core.base.errors import Notice, quoted
from kinfold.core.data.columns import is_label, mentions_design
from kinfold.core.data.phenotypes import Phenotypes, missing_value_codes, parsed, spreadsheet_errors

BINS = 30

_WORD = "not a number"
_CODE = "looks like a code for a missing value"
_ERROR = "a spreadsheet's error"
_COUNTS = dict.fromkeys(["records", "missing"], pl.Int64)
_SCHEMAS: dict[str, dict[str, type[pl.DataType]]] = {
    "columns": {"column": pl.String, "type": pl.String, **_COUNTS, "distinct": pl.Int64},
    "traits": {"trait": pl.String, **_COUNTS, "individuals": pl.Int64}
    | dict.fromkeys(["mean", "sd", "min", "median", "max"], pl.Float64),
    "histograms": {"trait": pl.String, "lower": pl.Float64, "upper": pl.Float64, "records": pl.Int64},
    "suspect_values": {"trait": pl.String, "record": pl.Int64} | dict.fromkeys(["id", "value", "reason"], pl.String),
}
Row = tuple[object, ...]


def phenotype_quality(phenotypes: Phenotypes) -> dict[str, pl.DataFrame]:
    """A column counts as a trait if most of its cells are numbers. Words and codes stay out of its summary.

    No value is suspect for its size alone: only a job's model knows what to expect of its trial and its individual.
    """
    rows: dict[str, list[Row]] = {name: [] for name in _SCHEMAS}
    individual = phenotypes.table[phenotypes.id_column].rank("dense").to_numpy()
    for text in phenotypes.table:
        values, words = parsed(text)
        errors = spreadsheet_errors(text) if words.any() else words
        words = words & ~errors
        numeric = text.name != phenotypes.id_column and 2 * words.sum() < text.count() - errors.sum()
        counts = text.count(), text.null_count(), text.drop_nulls().n_unique()
        rows["columns"].append((text.name, "number" if numeric else "text", *counts))
        rows["suspect_values"] += _suspects(phenotypes, text, {_ERROR: errors})
        if not numeric:
            continue
        sound = ~np.isnan(values)
        if not is_label(text.name):
            codes = missing_value_codes(text.name, values, phenotypes.not_missing)
            rows["suspect_values"] += _suspects(phenotypes, text, {_WORD: words, _CODE: codes})
            sound &= ~codes
        if len(y := values[sound]):
            sizes = len(y), text.null_count(), len(np.unique(individual[sound]))
            sd = y.std(ddof=1) if len(y) > 1 else None
            rows["traits"].append((text.name, *sizes, y.mean(), sd, y.min(), np.median(y), y.max()))
            rows["histograms"] += _histogram(text.name, y)
    return {name: pl.DataFrame(rows[name], schema, orient="row") for name, schema in _SCHEMAS.items()}


def suspect_notices(suspects: pl.DataFrame) -> list[Notice]:
    if suspects.is_empty():
        return []
    _, record, _, value, reason = suspects.row(0)
    traits = quoted(suspects["trait"].unique(maintain_order=True))
    message = (
        f"{len(suspects)} values in {traits} are suspect, such as {quoted([value])} in record {record}: {reason}. See "
        "the table `suspect_values`. Correct them or list them in `missing`: a job that needs their numbers stops."
    )
    return [Notice("unusable_values", message)]


def misspelt_labels(phenotypes: Phenotypes) -> list[Notice]:
    """`Ames` and `AMES` would be two sites, and in a long table `height` and `Height` become two traits."""
    design = [name for name in phenotypes.columns if mentions_design(name) and name != phenotypes.id_column]
    lists = [pl.Series(phenotypes.columns), *(phenotypes.table[name].drop_nulls().unique() for name in design)]
    alike = []
    for labels in lists:
        plain = labels.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s|\.$", "")
        alike += labels.filter(plain.is_duplicated() & (plain.str.len_chars() > 2)).sort().to_list()
    if not alike:
        return []
    message = (
        f"The names {quoted(alike, 10)} differ only in case, spaces or a full stop, and were taken for different "
        "things. If they are the same, spell them alike and upload again."
    )
    return [Notice("near_matching_labels", message)]


def _suspects(phenotypes: Phenotypes, text: pl.Series, by_reason: dict[str, Bools]) -> Iterator[Row]:
    for reason, found in by_reason.items():
        yield from ((text.name, i + 1, phenotypes.ids[i], text[i], reason) for i in np.flatnonzero(found).tolist())


def _histogram(trait: str, y: Floats) -> Iterator[Row]:
    edges = np.unique(np.linspace(y.min(), y.max(), min(BINS, len(np.unique(y))) + 1))
    edges = edges if len(edges) > 1 else edges + np.array([-0.5, 0.5])
    counts = np.histogram(y, edges)[0].tolist()
    yield from ((trait, *bounds, count) for *bounds, count in zip(edges[:-1], edges[1:], counts, strict=True))
