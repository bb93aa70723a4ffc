"""Summaries of each trait, and the values that deserve a second look."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from kinfold.core.arrays import Bools, Floats
from kinfold.core.data.phenotypes import Phenotypes, missing_value_codes, parsed
from kinfold.core.errors import Notice, quoted

OUTLIER_DISTANCE = 5
"""In standard deviations, estimated from the quartiles so that an outlier cannot hide itself."""
BINS = 30

_WORD, _CODE = "not a number", "looks like a code for a missing value"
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
    """A column counts as a trait if most of its cells are numbers. Words and codes stay out of its summary."""
    rows: dict[str, list[Row]] = {name: [] for name in _SCHEMAS}
    individual = phenotypes.table[phenotypes.id_column].rank("dense").to_numpy()
    for text in phenotypes.table:
        values, words = parsed(text)
        numeric = text.name != phenotypes.id_column and 2 * words.sum() < text.count()
        counts = text.count(), text.null_count(), text.drop_nulls().n_unique()
        rows["columns"].append((text.name, "number" if numeric else "text", *counts))
        if not numeric:
            continue
        codes = missing_value_codes(values)
        sound = ~np.isnan(values) & ~codes
        suspects = {_WORD: words, _CODE: codes, "far from the other values": sound & _outlying(values, values[sound])}
        rows["suspect_values"] += _suspects(phenotypes, text, suspects)
        if len(y := values[sound]):
            sizes = len(y), text.null_count(), len(np.unique(individual[sound]))
            sd = y.std(ddof=1) if len(y) > 1 else None
            rows["traits"].append((text.name, *sizes, y.mean(), sd, y.min(), np.median(y), y.max()))
            rows["histograms"] += _histogram(text.name, y)
    return {name: pl.DataFrame(rows[name], schema, orient="row") for name, schema in _SCHEMAS.items()}


def suspect_notices(suspects: pl.DataFrame) -> list[Notice]:
    """Words and codes stop any job that uses their column. Outliers do not."""
    stopping = pl.col("reason").is_in([_WORD, _CODE])
    kinds = {
        "unusable_values": (stopping, "Correct them or list them in `missing`: a job that needs their numbers stops."),
        "outlying_values": (~stopping, "They are analysed as they are."),
    }
    return [
        Notice(code, f"{_described(found)} See the table `suspect_values`. {advice}")
        for code, (which, advice) in kinds.items()
        if len(found := suspects.filter(which))
    ]


def _described(suspects: pl.DataFrame) -> str:
    _, record, _, value, reason = suspects.row(0)
    traits = quoted(suspects["trait"].unique(maintain_order=True))
    return f"{len(suspects)} values in {traits} are suspect, such as {quoted([value])} in record {record}: {reason}."


def _outlying(values: Floats, sound: Floats) -> Bools:
    if len(sound) < 10:
        return np.zeros(len(values), bool)
    lower, median, upper = np.quantile(sound, [0.25, 0.5, 0.75])
    sd = (upper - lower) / 1.349 or sound.std()
    outlying: Bools = np.abs(values - median) > OUTLIER_DISTANCE * sd
    return outlying


def _suspects(phenotypes: Phenotypes, text: pl.Series, by_reason: dict[str, Bools]) -> Iterator[Row]:
    for reason, found in by_reason.items():
        yield from ((text.name, i + 1, phenotypes.ids[i], text[i], reason) for i in np.flatnonzero(found).tolist())


def _histogram(trait: str, y: Floats) -> Iterator[Row]:
    edges = np.unique(np.linspace(y.min(), y.max(), min(BINS, len(np.unique(y))) + 1))
    edges = edges if len(edges) > 1 else edges + np.array([-0.5, 0.5])
    counts = np.histogram(y, edges)[0].tolist()
    yield from ((trait, *bounds, count) for *bounds, count in zip(edges[:-1], edges[1:], counts, strict=True))
