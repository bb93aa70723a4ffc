"""A stored model's files, field by field: JSON, in which an array stands as the name of its .npy file.

These names are the format, and the dataclasses may change without them. A change here is a new `FORMAT_VERSION`, and
needs a migration of the JSON from the one before.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Array
from kinfold.core.base.errors import Notice
from kinfold.core.base.linear import QuadraticForm
from kinfold.core.data.patches import Imputed, Patch
from kinfold.core.design.classes import Classes
from kinfold.core.design.fixed import RecordTerms
from kinfold.core.design.terms import Slope
from kinfold.core.fitting.effects import Effects, Loads
from kinfold.core.fitting.errors import EquationErrors, Errors, KernelErrors
from kinfold.core.prediction.predictor import Allowance, Predictor
from kinfold.core.prediction.stored_model import StoredModel

FORMAT_VERSION = 2

Json = dict[str, Any]
Arrays = Callable[[Any], Array]
"""Opens what stands for an array."""


def model_to_json(model: StoredModel) -> Json:
    terms, imputed = model.record_terms, model.imputed
    return {
        "relationship": model.relationship,
        "scaling": model.scaling,
        "ids": model.ids,
        "used": model.used,
        "loadings": model.loadings,
        "record_terms": {
            "factors": [_classes_to_json(each) for each in terms.factors],
            "covariates": [{"columns": each.columns, "power": each.power} for each in terms.covariates],
            "unlinked": terms.unlinked,
        },
        "random": [_classes_to_json(each) for each in model.random],
        "environments": model.environments and _classes_to_json(model.environments),
        "residual_classes": model.residual_classes and _classes_to_json(model.residual_classes),
        "weights": model.weights,
        "training": model.training,
        "probe": model.probe,
        "imputed": imputed and _imputed_to_json(imputed),
    }


def model_from_json(stored: Json, array: Arrays) -> StoredModel:
    terms = stored["record_terms"]
    return StoredModel(
        relationship=stored["relationship"],
        scaling=stored["scaling"],
        ids=stored["ids"],
        used=array(stored["used"]),
        loadings=array(stored["loadings"]),
        record_terms=RecordTerms(
            factors=tuple(map(_classes, terms["factors"])),
            covariates=tuple(Slope(tuple(each["columns"]), each["power"]) for each in terms["covariates"]),
            unlinked=tuple(terms["unlinked"]),
        ),
        random=tuple(map(_classes, stored["random"])),
        environments=stored["environments"] and _classes(stored["environments"]),
        residual_classes=stored["residual_classes"] and _classes(stored["residual_classes"]),
        weights=stored["weights"],
        training=array(stored["training"]),
        probe=array(stored["probe"]),
        imputed=stored["imputed"] and _imputed(stored["imputed"], array),
    )


def predictor_to_json(predictor: Predictor) -> Json:
    allowance = predictor.allowance
    return {
        "trait": predictor.trait,
        "fixed": predictor.effects.fixed,
        "terms": [
            {"name": name, "role": loads.role, "levels": loads.levels, "loads": loads.values}
            for name, loads in predictor.effects.random.items()
        ],
        "errors": predictor.errors and _errors_to_json(predictor.errors),
        "allowance": allowance
        and {
            "loads": allowance.loads,
            "slopes": allowance.slopes,
            "errors": allowance.errors and _errors_to_json(allowance.errors),
            "genetic_variance": allowance.genetic_variance,
        },
        "aliases": predictor.aliases,
        "products": predictor.products,
        "centres": predictor.centres,
        "variances": predictor.variances,
        "residuals": predictor.residuals.tolist(),
        "reproduces": predictor.reproduces,
        "genetic_sd": predictor.genetic_sd,
        "df": predictor.df,
        "notices": [{"code": each.code, "message": each.message} for each in predictor.notices],
    }


def predictor_from_json(stored: Json, array: Arrays) -> Predictor:
    terms = {each["name"]: _loads(each, array) for each in stored["terms"]}
    allowance = stored["allowance"]
    return Predictor(
        trait=stored["trait"],
        effects=Effects(array(stored["fixed"]), terms),
        errors=stored["errors"] and _errors(stored["errors"], array),
        allowance=allowance
        and Allowance(
            loads=array(allowance["loads"]),
            slopes=array(allowance["slopes"]),
            errors=allowance["errors"] and _errors(allowance["errors"], array),
            genetic_variance=allowance["genetic_variance"],
        ),
        aliases=array(stored["aliases"]),
        products=tuple(map(tuple, stored["products"])),
        centres=array(stored["centres"]),
        variances=stored["variances"],
        residuals=np.array(stored["residuals"]),
        reproduces=stored["reproduces"],
        genetic_sd=stored["genetic_sd"],
        df=stored["df"],
        notices=tuple(Notice(each["code"], each["message"]) for each in stored["notices"]),
    )


def _loads(stored: Json, array: Arrays) -> Loads:
    return Loads(stored["role"], array(stored["levels"]), array(stored["loads"]))


def _classes_to_json(classes: Classes) -> Json:
    return {"columns": classes.columns, "levels": classes.levels}


def _classes(stored: Json) -> Classes:
    return Classes(tuple(stored["columns"]), tuple(map(tuple, stored["levels"])))


def _errors_to_json(errors: Errors) -> Json:
    genetic, shared = errors.genetic, {"root": errors.root, "classes": errors.classes}
    if isinstance(genetic, EquationErrors):
        return shared | {
            "kind": "equations",
            "information": _sparse_to_json(genetic.information),
            "kernel_inverse": _sparse_to_json(genetic.kernel_inverse),
            "fixed": _sparse_to_json(genetic.fixed),
            "weights": genetic.weights,
        }
    form = genetic.explained
    return shared | {
        "kind": "markers" if genetic.in_marker_space else "kernel",
        "cross": genetic.cross,
        "explained": {
            "diagonal": form.diagonal,
            "factor": form.factor,
            "weights": form.weights,
            "triangular": form.triangular,
        },
    }


def _errors(stored: Json, array: Arrays) -> Errors:
    genetic: KernelErrors | EquationErrors
    if stored["kind"] == "equations":
        information, kernel_inverse, fixed = (
            _sparse(stored[name], array) for name in ("information", "kernel_inverse", "fixed")
        )
        genetic = EquationErrors(information, kernel_inverse, fixed, array(stored["weights"]))
    else:
        form = stored["explained"]
        diagonal, factor, weights = (array(form[name]) for name in ("diagonal", "factor", "weights"))
        explained = QuadraticForm(diagonal, factor, weights, form["triangular"])
        genetic = KernelErrors(array(stored["cross"]), explained, in_marker_space=stored["kind"] == "markers")
    return Errors(array(stored["root"]), genetic, {name: array(pev) for name, pev in stored["classes"].items()})


def _imputed_to_json(imputed: Imputed) -> Json:
    patches = [
        {"rows": each.rows, "individuals": each.individuals, "dosages": each.dosages, "variances": each.variances}
        for each in imputed.patches
    ]
    return {"patches": patches, "mean": imputed.mean, "variance": imputed.variance}


def _imputed(stored: Json, array: Arrays) -> Imputed:
    names = ("rows", "individuals", "dosages", "variances")
    patches = tuple(Patch(*(array(each[name]) for name in names)) for each in stored["patches"])
    return Imputed(patches, array(stored["mean"]), array(stored["variance"]))


def _sparse_to_json(matrix: csr_array) -> Json:
    return {"shape": matrix.shape, "starts": matrix.indptr, "columns": matrix.indices, "values": matrix.data}


def _sparse(stored: Json, array: Arrays) -> csr_array:
    parts = tuple(np.array(array(stored[name])) for name in ("values", "columns", "starts"))
    return csr_array(parts, shape=tuple(stored["shape"]))


def model_from_format_1(stored: Json) -> Json:
    return stored | {"residual_classes": None, "imputed": None}


def predictor_from_format_1(stored: Json, array: Arrays) -> Json:
    """Format 1 had the loads of `genetic` and `gxe` side by side, and a class's effects at all its levels."""
    effects = stored["effects"]
    errors = stored["errors"]
    variances = stored["variances"]
    loads = array(effects["genetic"])
    related = {"genetic": ("genetic", loads[:, :1]), "gxe": ("interaction", loads[:, 1:])}
    terms = [
        {"name": name, "role": role, "levels": effects["individuals"], "loads": own}
        for name, (role, own) in related.items()
        if name in variances
    ]
    for name, own in effects["classes"].items():
        role = "individual" if name == "individual" else "class"
        values = array(own)
        terms.append({"name": name, "role": role, "levels": np.arange(len(values)), "loads": values[:, None]})
    return stored | {
        "fixed": effects["fixed"],
        "terms": terms,
        "errors": errors and errors | {"kind": "markers" if errors["in_marker_space"] else "kernel"},
        "allowance": None,
        "residuals": [variances["residual"]],
        "reproduces": False,
    }
