"""A relationship matrix with a row for each pair."""

from statistics import median_high

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import quoted
from kinfold.core.data.columns import words
from kinfold.core.data.ids import composed_cells, repeated
from kinfold.core.data.phenotypes import parsed
from kinfold.core.readers import names
from kinfold.core.readers.decimals import with_points
from kinfold.core.readers.files import Source
from kinfold.core.readers.options import Options, Reading
from kinfold.core.readers.sheets import Header, Sheet, is_number
from kinfold.core.readers.tables import read_table

MAX_MEAN_DIAGONAL = 2.5
"""Fully inbred lines have 2."""
_ALL_PAIRS = "A list of pairs needs every pair, even those that are 0, and each id with itself. An inverse is not read."


def lists_pairs(sheet: Sheet, options: Options) -> bool:
    """Rows of two ids and a value, perhaps numbered. In a square of that width, no id would start two rows."""
    top = sheet.top_row(options)
    below = sheet.below(top)
    if not below or (width := median_high(row.width for row in below)) not in (3, 4):
        return False
    starts = [row.cells[width - 3] for row in (top, *below) if row.width == width]
    return len(below) > width or (width == 3 and bool(repeated(starts)) and below[-1].cells[0] == below[-1].cells[1])


def read_pairs(sheet: Sheet, options: Options) -> tuple[list[str], Floats, Reading]:
    """Each pair in one order or in both. Individuals keep the order in which they are first named."""
    top = sheet.top_row(options)
    headed = options.header_row is not None or not is_number(top.cells[top.width - 1])
    width = median_high(row.width for row in sheet.below(top))
    header = Header(["number", "first", "second", "value"][-width:], top.last if headed else top.number - 1)
    table = read_table(sheet, header)
    if "number" in table.cells and not names.counts_up(table.cells["number"].to_list()):
        raise sheet.source.error(
            "not_square", "is neither a square nor a list of pairs, with two ids and a value a row."
        )
    values, _ = parsed(with_points(table.cells["value"]))
    if np.isnan(values).any():
        raise table.error_at("bad_kinship", pl.Series(np.isnan(values)), "value", "which is not a number.")
    pairs = pl.DataFrame([composed_cells(table.cells[name]) for name in ("first", "second")])
    ids = pl.concat(pairs.get_columns()).unique(maintain_order=True)
    if len(ids) * (len(ids) + 1) // 2 > len(values):
        problem = f"has {len(values)} rows, too few for all pairs of its {len(ids)} ids. {_ALL_PAIRS}"
        raise sheet.source.error("bad_kinship", problem)
    i, j = pairs.select(pl.all().cast(pl.Enum(ids)).to_physical()).to_numpy().T
    matrix = np.full((len(ids), len(ids)), np.nan)
    matrix[j, i] = values
    matrix[i, j] = values
    if (twice := pl.Series(matrix[i, j] != values)).any():
        raise table.error_at("duplicate_ids", twice, "value", "and another row gives that pair another value.")
    _check_pairs(sheet.source, ids.to_list(), matrix)
    return ids.to_list(), matrix, Reading("pairs", header_row=top.number if headed else None)


def _check_pairs(source: Source, ids: list[str], matrix: Floats) -> None:
    """Mixed-model programs take the inverse in this form, with its rows numbered and often without its zeros."""
    if np.isnan(matrix).any():
        pair = quoted(ids[k] for k in np.unravel_index(np.isnan(matrix).argmax(), matrix.shape))
        problem = f"has no value for the pair {pair}. {_ALL_PAIRS}"
        raise source.error("bad_kinship", problem)
    numbered = names.counts_up(ids) and matrix.diagonal().mean() > MAX_MEAN_DIAGONAL
    if numbered or source.has_suffix(".giv") or any(word.endswith(("inv", "inverse")) for word in words(source.name)):
        problem = "seems from its name or its large diagonal to be an inverse. A list of pairs must have relationships."
        raise source.error("bad_kinship", f"{problem} If it has, upload it as a square.")
