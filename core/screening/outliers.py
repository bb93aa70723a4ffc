"""Records that lie too far from what the model expects of them, given all the other records.

    expected_i = y_i - (Py)_i / P_ii
    t_i² = d_i (df - 1) / (y'Py - d_i),   with d_i = (Py)_i² / P_ii and df = N - rank(X)

t is the externally studentised residual, and follows Student's t on df - 1 where the model holds. A wild record makes
its replicates and relatives look wild too, so the worst is taken out of P before the next is judged. A trial with
high yields often has large errors too, so a record must also stand out within each of its classes.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import special

from kinfold.core.arrays import Floats, Ints
from kinfold.core.errors import Notice, quoted
from kinfold.core.mixed.gls import Solution
from kinfold.core.models.linear import LinearModel
from kinfold.core.models.training import Training

FALSE_ALARM = 0.01
"""The chance that a trait with normal errors has any record named."""
MOST_OUTLIERS = 200
"""For one trait. Beyond that the model is at fault, and not the records."""
FEWEST_FOR_A_SPREAD = 20
"""The records that a level needs to be judged by its own spread."""

SCHEMA = pl.Schema(
    {"trait": pl.String, "record": pl.Int64, "id": pl.String}
    | dict.fromkeys(["observed", "expected", "studentised_residual"], pl.Float64)
)


@dataclass(frozen=True)
class _Residuals:
    """Py and diag(P) on the records, without those taken out. Each of these took uu' from P, for a u in `removed`."""

    solution: Solution
    Py: Floats
    diagonal: Floats
    yPy: float
    removed: tuple[Floats, ...] = ()

    @property
    def df(self) -> int:
        return self.solution.degrees("reml") - len(self.removed) - 1

    def studentised(self) -> Floats:
        """0 for a record that has a fixed effect to itself, since nothing can be expected of it."""
        testable = self.diagonal > 1e-4 * self.solution.inverse_diagonal
        standardised = np.where(testable, self.Py, 0) / np.sqrt(np.where(testable, self.diagonal, 1))
        others = np.maximum(self.yPy - standardised**2, 1e-12 * self.solution.yPy)
        return np.asarray(standardised / np.sqrt(others / self.df))

    def without(self, i: int) -> "_Residuals":
        column = self.solution.P_column(i) - sum(u * u[i] for u in self.removed)
        u = column / np.sqrt(self.diagonal[i])
        standardised = self.Py[i] / np.sqrt(self.diagonal[i])
        return _Residuals(
            self.solution,
            Py=self.Py - u * standardised,
            diagonal=self.diagonal - u**2,
            yPy=self.yPy - standardised**2,
            removed=(*self.removed, u),
        )


def outliers_of(training: Training, solution: Solution) -> pl.DataFrame:
    """Worst first. A trait of two values has none: its rare value is the measurement."""
    y = training.y
    if len(np.unique(y)) <= 2:
        return SCHEMA.to_frame()
    residuals = _Residuals(solution, solution.on_records(solution.Py), solution.P_diagonal, solution.yPy)
    records = training.design.study.records
    classes = _classes(training)
    rows: list[tuple[object, ...]] = []
    while residuals.df > 1 and len(rows) < min(MOST_OUTLIERS, len(y) / 10):
        t = residuals.studentised()
        distance = np.abs(t) / _spread(t, classes)
        i = int(distance.argmax())
        if 2 * special.stdtr(residuals.df, -distance[i]) > FALSE_ALARM / len(y):
            break
        record = training.records[i]
        expected = y[i] - residuals.Py[i] / residuals.diagonal[i]
        rows.append((training.trait, records.numbering[record], records.ids[record], y[i], expected, t[i]))
        residuals = residuals.without(i)
    return pl.DataFrame(rows, SCHEMA, orient="row")


def _classes(training: Training) -> list[Ints]:
    """Each record's level of every factor and random class."""
    design = training.design
    factors = [factor.codes(design.study.records) for factor in design.record_terms.factors]
    return [codes[training.records] for codes in (*factors, *design.codes.values())]


def _spread(t: Floats, classes: list[Ints]) -> Floats:
    """The largest standard deviation of t among a record's levels, and at least 1. From medians, to ignore slips."""
    spread = np.ones(len(t))
    of_level = pl.when(pl.len() >= FEWEST_FOR_A_SPREAD).then(pl.median("size") / special.ndtri(0.75)).otherwise(1)
    for codes in classes:
        levels = pl.DataFrame({"level": codes, "size": np.abs(t)})
        spread = np.maximum(spread, levels.select(of_level.over("level")).to_series().to_numpy())
    return spread


def outliers_under(model: LinearModel) -> pl.DataFrame:
    """Of every trait of the model's study, for a job that has no fit of all the records at hand."""
    trainings = model.trainings(model.design.study.y)
    return pl.concat(outliers_of(training, model.settle(training)[1].solution) for training in trainings)


def outlier_notices(outliers: pl.DataFrame) -> list[Notice]:
    """For the records that stayed in the analysis."""
    notices = []
    for (trait,), rows in outliers.filter(~pl.col("excluded")).group_by("trait", maintain_order=True):
        worst = rows.row(0, named=True)
        message = (
            f"For {quoted([trait])}, the table `outliers` names {len(rows):,} of the records as too far from the rest "
            f"to be chance. The worst is record {worst['record']} ({quoted([worst['id']])}): {worst['observed']:g} "
            f"where {worst['expected']:.4g} was expected. They were analysed as they are. Correct them, or set "
            "`outliers` to `exclude`."
        )
        notices.append(Notice("outlying_records", message))
    return notices
