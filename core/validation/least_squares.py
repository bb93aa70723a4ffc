"""Least squares by the sparse normal equations, so that thousands of contemporary groups cost little."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array, csr_array
from scipy.sparse.linalg import spsolve

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.errors import InputError
from kinfold.core.design.basis import estimable
from kinfold.core.design.design import Design
from kinfold.core.design.training import training_of
from kinfold.core.fitting.effects import Effects
from kinfold.core.fitting.records import predict_records
from kinfold.core.validation.plan import Tick
from kinfold.core.validation.shortcuts import Shortcut, rows_of


def least_squares(design: Design, y: Floats, records: Ints) -> Floats:
    """(2, records) predicted and genetic values, for a design of one trait. All NaN if `y` cannot be fitted."""
    with suppress(InputError):
        training = training_of(design, design.study.traits[0], y)
        X = csr_array(training.basis.fixed.X)
        XW = csr_array(X.T.multiply(design.weights[training.records]))
        effects = training.basis.scaling @ spsolve(csc_array(XW @ X), XW @ training.y, permc_spec="MMD_AT_PLUS_A")
        prediction = predict_records(design, Effects(effects, {}), records)
        known = estimable(design.X(records), training.basis.aliases)
        return np.array([np.where(known, prediction.predicted, np.nan), prediction.genetic])
    return np.full((2, len(records)), np.nan)


@dataclass(frozen=True)
class SparseLeastSquares(Shortcut):
    """Solves each split anew. One that cannot be fitted is left to a refit, which says why."""

    def predict(self, hidden: csr_array, split: Ints, record: Ints, tick: Tick) -> tuple[Floats, Bools]:
        design = self.whole.design
        values = np.empty((2, len(record)))
        solved = np.empty(hidden.shape[0], bool)
        for s, test in enumerate(rows_of(hidden)):
            tick(s)
            y = design.study.y[:, 0].copy()
            y[test] = np.nan
            rows = slice(*np.searchsorted(split, [s, s + 1]))
            values[:, rows] = least_squares(design, y, record[rows])
            solved[s] = not np.isnan(values[1, rows]).any()
        return values, solved
