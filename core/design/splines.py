"""A smooth surface over one field: a tensor product of cubic P-splines, in its ANOVA form.

    f(r, c) = β₁r + β₂c + β₃rc + f₁(r) + f₂(c) + f₃(r) c + r f₄(c) + f₅(r, c)

The first three terms are fixed. Each of the five smooth parts is random with a variance of its own, which sets how
smooth it is (Lee, Durbán and Eilers 2013; Rodríguez-Álvarez et al. 2018).
"""

from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.interpolate import BSpline

from kinfold.core.base.arrays import Bools, Floats

MOST_SEGMENTS = 40
"""Of a side, which has one for each row or column. f₅ has half as many, since its basis is the product of two."""
FEWEST_TO_BEND = 4
"""With fewer rows or columns than this, the trend across them is a straight line."""


@dataclass(frozen=True)
class Axis:
    """The rows of a field, or its columns: `count` different ones, from `low` to `high`."""

    low: float
    high: float
    count: int

    @classmethod
    def of(cls, positions: Floats) -> "Axis":
        return cls(float(positions.min()), float(positions.max()), len(np.unique(positions)))

    @property
    def slopes(self) -> bool:
        return self.count > 1

    @property
    def bends(self) -> bool:
        return self.count >= FEWEST_TO_BEND

    def holds(self, positions: Floats) -> Bools:
        return (self.low <= positions) & (positions <= self.high)

    def scaled(self, positions: Floats) -> Floats:
        """From -1 to 1."""
        return np.asarray(np.clip(2 * (positions - self.low) / (self.high - self.low or 1) - 1, -1, 1))

    def curves(self, positions: Floats, segments: int) -> tuple[Floats, Floats]:
        """BU (plots, k) and d (k,), where B has the B-splines and U diag(d) U' penalises their second differences."""
        knots = -1 + 2 * np.arange(-3, segments + 4) / segments
        B = BSpline.design_matrix(self.scaled(positions), knots, 3, extrapolate=True)
        differences = np.diff(np.eye(segments + 3), 2, axis=0)
        d, U = np.linalg.eigh(differences.T @ differences)
        # The first two are the straight lines. The signs are fixed so that a stored model reads alike on any machine.
        return np.asarray(B @ (U[:, 2:] * np.sign(U[0, 2:]))), d[2:]


def linear_parts(rows: Axis, columns: Axis, row: Floats, column: Floats) -> dict[str, Floats]:
    """Each is (plots, 1)."""
    r = rows.scaled(row)[:, None]
    c = columns.scaled(column)[:, None]
    parts = {
        "row": (rows.slopes, r),
        "column": (columns.slopes, c),
        "row:column": (rows.slopes and columns.slopes, r * c),
    }
    return {name: values for name, (present, values) in parts.items() if present}


def smooth_parts(rows: Axis, columns: Axis, row: Floats, column: Floats, segments: list[int]) -> dict[str, Floats]:
    """Each is a Z (plots, k) whose effects are independent and have one variance. Each side has its `segments`."""
    parts = {}
    if rows.bends:
        parts["f(row)"] = _whitened(*rows.curves(row, segments[0]))
    if columns.bends:
        parts["f(column)"] = _whitened(*columns.curves(column, segments[1]))
    if rows.bends and columns.slopes:
        parts["f(row):column"] = parts["f(row)"] * columns.scaled(column)[:, None]
    if columns.bends and rows.slopes:
        parts["row:f(column)"] = parts["f(column)"] * rows.scaled(row)[:, None]
    if rows.bends and columns.bends:
        of_row, row_penalty = rows.curves(row, ceil(segments[0] / 2))
        of_column, column_penalty = columns.curves(column, ceil(segments[1] / 2))
        products = (of_row[:, :, None] * of_column[:, None]).reshape(len(row), -1)
        parts["f(row):f(column)"] = _whitened(products, np.add.outer(row_penalty, column_penalty).ravel())
    return parts


def _whitened(curves: Floats, penalty: Floats) -> Floats:
    return curves / np.sqrt(penalty)
