"""The JSON of a predictor's errors. `kind` tells their forms apart."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from kinfold.core.base.array_files import Arrays, Json
from kinfold.core.base.forms import QuadraticForm
from kinfold.core.base.linear import Matrix
from kinfold.core.fitting.errors import EquationErrors, Errors, KernelErrors, TabulatedErrors, ValueErrors


def errors_to_json(errors: Errors) -> Json:
    return {
        "root": errors.root,
        "genetic": _value_errors_to_json(errors.genetic),
        "classes": errors.classes,
        "whole": errors.whole and _value_errors_to_json(errors.whole),
        "own": errors.own,
    }


def errors_from_json(stored: Json, array: Arrays) -> Errors:
    return Errors(
        root=array(stored["root"]),
        genetic=_value_errors(stored["genetic"], array),
        classes={name: array(pev) for name, pev in stored["classes"].items()},
        whole=stored["whole"] and _kernel_errors(stored["whole"], array),
        own=None if stored["own"] is None else array(stored["own"]),
    )


def _value_errors_to_json(errors: ValueErrors) -> Json:
    if isinstance(errors, EquationErrors):
        return {
            "kind": "equations",
            "information": matrix_to_json(errors.information),
            "kernel_inverse": matrix_to_json(errors.kernel_inverse),
            "fixed": matrix_to_json(errors.fixed),
            "weights": errors.weights,
        }
    if isinstance(errors, TabulatedErrors):
        own = {"pev": errors.pev, "kinship": errors.kinship, "variance": errors.variance, "of_fixed": errors.of_fixed}
        return {"kind": "table"} | own
    return {
        "kind": "markers" if errors.in_marker_space else "kernel",
        "cross": errors.cross,
        "mixes": errors.mixes,
        "explained": form_to_json(errors.explained),
    }


def _value_errors(stored: Json, array: Arrays) -> ValueErrors:
    if stored["kind"] == "equations":
        names = ("information", "kernel_inverse", "fixed")
        information, kernel_inverse, fixed = (csr_array(matrix_from_json(stored[name], array)) for name in names)
        return EquationErrors(information, kernel_inverse, fixed, array(stored["weights"]))
    if stored["kind"] == "table":
        pev, kinship, of_fixed = (array(stored[name]) for name in ("pev", "kinship", "of_fixed"))
        return TabulatedErrors(pev, kinship, stored["variance"], of_fixed)
    return _kernel_errors(stored, array)


def _kernel_errors(stored: Json, array: Arrays) -> KernelErrors:
    explained = form_from_json(stored["explained"], array)
    return KernelErrors(array(stored["cross"]), explained, tuple(stored["mixes"]), stored["kind"] == "markers")


def form_to_json(form: QuadraticForm) -> Json:
    return {"diagonal": form.diagonal, "factor": form.factor, "weights": form.weights, "triangular": form.triangular}


def form_from_json(stored: Json, array: Arrays) -> QuadraticForm:
    diagonal, factor, weights = (array(stored[name]) for name in ("diagonal", "factor", "weights"))
    return QuadraticForm(diagonal, factor, weights, stored["triangular"])


def matrix_to_json(matrix: Matrix) -> Any:
    if isinstance(matrix, np.ndarray):
        return matrix
    return {"shape": matrix.shape, "starts": matrix.indptr, "columns": matrix.indices, "values": matrix.data}


def matrix_from_json(stored: Any, array: Arrays) -> Matrix:
    if not (isinstance(stored, dict) and "starts" in stored):
        return array(stored)
    parts = tuple(np.array(array(stored[name])) for name in ("values", "columns", "starts"))
    return csr_array(parts, shape=tuple(stored["shape"]))
