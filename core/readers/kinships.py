"""Relationship matrices: a square of text with ids, a list of pairs, or GCTA's binary triangle."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.linalg

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.base.workspace import Progress
from kinfold.core.data.ids import repeated
from kinfold.core.data.kinship import Kinship
from kinfold.core.data.phenotypes import LARGEST
from kinfold.core.readers import names
from kinfold.core.readers.files import Source
from kinfold.core.readers.grids import Grid
from kinfold.core.readers.kinship_pairs import lists_pairs, read_pairs
from kinfold.core.readers.options import Options, Reading
from kinfold.core.readers.sheets import SPACES, Header, Row, Sheet, is_number
from kinfold.core.readers.synonyms import renamed
from kinfold.core.readers.tables import read_table

MAX_INDIVIDUALS = 20_000
ASYMMETRY = 1e-4
"""What rounding can explain, as a share of the largest value."""
NEGLIGIBLE_REPAIR = 1e-3
"""As a share of the mean diagonal. Rounding a singular matrix to a few decimals calls for such a repair."""


def read_kinship(sources: Sequence[Source], options: Options, progress: Progress) -> tuple[Kinship, Reading]:
    if len(sources) == 1 and not sources[0].has_suffix(".bin"):
        sheet = Sheet.of(sources[0], options)
        if lists_pairs(sheet, options):
            ids, matrix, reading = read_pairs(sheet, options)
        else:
            ids, matrix, reading = _read_square(sheet, options, progress)
    else:
        ids, matrix = _read_gcta(sources)
        reading = Reading("gcta")
    ids = renamed(ids, options.synonyms)
    _check(ids, matrix)
    progress(1, "checking the matrix")
    kinship = _repaired(ids, (matrix + matrix.T) / 2)
    return kinship, replace(reading, notices=[kinship.repair] if kinship.repair else [])


def _read_square(sheet: Sheet, options: Options, progress: Progress) -> tuple[list[str], Floats, Reading]:
    """The number of rows settles the layout: n + 1 cells in each of n rows means that there is no header."""
    top = sheet.top_row(options)
    count = sum(number >= top.number for number, _ in sheet.source.lines())
    below = sheet.below(top)
    width = below[0].width if below else top.width
    _check_size(count - 1)
    headed = count != width - 1 or _is_header(top, width)
    n = count - headed
    leading = width - n
    numbered = leading == 2 and names.counts_up([row.cells[0] for row in below])
    if n < 1 or not (leading in (0, 1) or numbered) or (leading == 0 and top.width != n):
        raise _not_square(sheet.source, count, width)
    if headed and leading and is_number(top.cells[0]) and top.width == width:
        raise sheet.source.error("missing_id", "is a square of numbers with no ids. Start each row with its id.")
    header = Header(top.cells[: top.width][-n:], top.last, top.number) if headed else Header([], top.number - 1)
    columns = header.names if len(header.names) == n else [str(j + 1) for j in range(n)]
    ids, matrix = _read_values(Grid(sheet, leading, columns, "bad_kinship"), header, progress)
    # A header that has the rows' ids in another order is followed. One that R has respelled cannot be.
    if headed and ids != columns and sorted(ids) == sorted(columns):
        position = {name: j for j, name in enumerate(columns)}
        matrix = matrix[:, [position[name] for name in ids]]
    return ids, matrix, Reading("square", header_row=header.row)


def _is_header(row: Row, width: int) -> bool:
    return row.names_its_ids or row.width < width or not row.cells[0] or not any(map(is_number, row.cells[1:]))


def _read_values(grid: Grid, header: Header, progress: Progress) -> tuple[list[str], Floats]:
    ids, parts = [], []
    for cells in grid.below(header, progress):
        values, _ = cells.numbers([])
        if (bad := ~(np.abs(values) < LARGEST)).any():
            raise cells.error_about(bad, "which is not a number. A kinship needs a value for every pair.")
        parts.append(values[cells.codes])
        ids += cells.leading[:, grid.leading - 1].to_list() if grid.leading else []
    if not grid.leading and (repeated(grid.columns) or any("." in name and is_number(name) for name in grid.columns)):
        raise _not_square(grid.sheet.source, len(grid.columns) + 1, len(grid.columns))
    return ids or list(grid.columns), np.concatenate(parts)


def _not_square(source: Source, rows: int, width: int) -> InputError:
    return source.error(
        "not_square",
        f"has {rows} rows of {width} cells, which is not a square matrix with ids. Each of n rows needs an id and n "
        "values. A triangle of text and an inverse are not read; if it is a square, is it cut short?",
    )


def _read_gcta(sources: Sequence[Source]) -> tuple[list[str], Floats]:
    """The lower triangle by rows, in float32. The file of marker counts is alike in all but its name."""
    wanted = [source for source in sources if not source.has_suffix(".n.bin")]
    binary = [source for source in wanted if source.has_suffix(".bin") or b"\0" in source.start(2**16)]
    if len(wanted) != 2 or len(binary) != 1:
        found = quoted(source.name for source in sources)
        raise InputError("missing_file", f"A kinship is one table, or GCTA's .grm.bin with its .grm.id. Got {found}.")
    sheet = Sheet(next(source for source in wanted if source not in binary), SPACES)
    columns = ["FID", "IID"][-sheet.head[0].width :]
    ids = read_table(sheet, Header(columns, int(sheet.head[0].cells[0].startswith("#")))).cells["IID"].to_list()
    _check_size(n := len(ids))
    size = 2 * n * (n + 1)
    if len(data := binary[0].start(size + 1)) != size:
        problem = f"does not have the {size} bytes that {n} ids call for. It is cut short, or belongs to other ids."
        raise binary[0].error("damaged_file", problem)
    triangle = np.frombuffer(data, "<f4")
    matrix = np.empty((n, n))
    if not np.isfinite(triangle).all():
        raise binary[0].error("bad_kinship", "has values that are not numbers. A kinship needs one for every pair.")
    for i in range(n):
        matrix[i, : i + 1] = matrix[: i + 1, i] = triangle[i * (i + 1) // 2 :][: i + 1]
    return ids, matrix


def _check_size(n: int) -> None:
    if n > MAX_INDIVIDUALS:
        advice = "Upload genotypes or a pedigree instead."
        raise InputError("too_many_individuals", f"A kinship may have {MAX_INDIVIDUALS} rows, not {n}. {advice}")


def _check(ids: list[str], matrix: Floats) -> None:
    if "" in ids:
        raise InputError("missing_id", f"Individual number {ids.index('') + 1} of the kinship has no id.")
    if twice := repeated(ids):
        raise InputError("duplicate_ids", f"The kinship has more than one row for {quoted(twice)}. Keep one of each.")
    i, j = np.unravel_index((matrix - matrix.T).argmax(), matrix.shape)
    if matrix[i, j] - matrix[j, i] > ASYMMETRY * max(matrix.max(), -matrix.min()):
        raise InputError(
            "asymmetric_kinship",
            f"The kinship is not symmetric: {quoted([ids[i]])} with {quoted([ids[j]])} is {matrix[i, j]:g} one way and "
            f"{matrix[j, i]:g} the other. Check that rows and columns are in the same order, and both halves filled.",
        )
    if (diagonal := matrix.diagonal()).min() < 0 or not diagonal.any():
        lowest = f"{diagonal.min():g} on its diagonal, for {quoted([ids[diagonal.argmin()]])}"
        raise InputError("bad_kinship", f"The kinship has {lowest}. Relationships are needed, not distances.")


def _repaired(ids: list[str], K: Floats) -> Kinship:
    """The nearest positive semi-definite matrix, K - U₋ diag(d₋) U₋', where d₋ are the negative eigenvalues."""
    scale = K.diagonal().mean()
    if _is_positive_definite(K, 1e-10 * scale):
        return Kinship(ids, K)
    d, U = scipy.linalg.eigh(K, subset_by_value=(-np.inf, 0), check_finite=False)
    root = U * np.sqrt(-d)
    change = root @ root.T
    if change.diagonal().max() < NEGLIGIBLE_REPAIR * scale:
        return Kinship(ids, K + change)
    message = (
        f"The kinship is not positive semi-definite: its smallest eigenvalue is {d.min():.3g}, against a mean diagonal "
        f"of {scale:.3g}. Its {len(d)} negative eigenvalues were set to zero, which changed no value by more than "
        f"{change.diagonal().max():.3g}."
    )
    return Kinship(ids, K + change, Notice("kinship_repaired", message))


def _is_positive_definite(K: Floats, jitter: float) -> bool:
    shifted = K.copy()
    shifted.flat[:: len(K) + 1] += jitter
    return bool(scipy.linalg.lapack.dpotrf(shifted.T, overwrite_a=True, clean=False)[1] == 0)
