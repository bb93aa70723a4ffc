"""The JSON of what the traits share, and of each trait's predictor."""

from collections.abc import Mapping

import numpy as np

from kinfold.core.base.array_files import Arrays, Json
from kinfold.core.base.errors import Notice
from kinfold.core.data.ids import comparable
from kinfold.core.data.patches import Imputed, Patch
from kinfold.core.design.fixed import GenotypeTerms
from kinfold.core.fitting.effects import Draws, Effects, Loads
from kinfold.core.fitting.liability import Link
from kinfold.core.kernels.single_step_genomic import Blend
from kinfold.core.prediction.formats.errors import (
    errors_from_json,
    errors_to_json,
    form_from_json,
    form_to_json,
    matrix_from_json,
    matrix_to_json,
)
from kinfold.core.prediction.formats.terms import (
    classes_from_json,
    classes_to_json,
    record_terms_from_json,
    record_terms_to_json,
)
from kinfold.core.prediction.indirect import Indirect
from kinfold.core.prediction.predictor import Allowance, Predictor
from kinfold.core.prediction.stored_model import StoredHybrids, StoredModel, StoredPool


def model_to_json(model: StoredModel) -> Json:
    return {
        "relationship": model.relationship,
        "scaling": model.scaling,
        "ids": model.ids,
        "used": model.used,
        "loadings": model.loadings,
        "kernel_scales": model.kernel_scales,
        "hybrids": model.hybrids and _hybrids_to_json(model.hybrids),
        "maternal": model.maternal,
        "random": [classes_to_json(each) for each in model.random],
        "environments": model.environments and classes_to_json(model.environments),
        "residual_classes": model.residual_classes and classes_to_json(model.residual_classes),
        "training": model.training,
        "genotyped": model.genotyped,
        "parents": model.parents,
        "probe": model.probe,
        "group_probe": model.group_probe,
        "imputed": model.imputed and _imputed_to_json(model.imputed),
    }


def model_from_json(stored: Json, array: Arrays) -> StoredModel:
    return StoredModel(
        relationship=stored["relationship"],
        scaling=stored["scaling"],
        ids=comparable(stored["ids"]),
        used=array(stored["used"]),
        loadings=array(stored["loadings"]),
        kernel_scales=stored["kernel_scales"],
        hybrids=stored["hybrids"] and _hybrids(stored["hybrids"], array),
        maternal=stored["maternal"],
        random=tuple(map(classes_from_json, stored["random"])),
        environments=stored["environments"] and classes_from_json(stored["environments"]),
        residual_classes=stored["residual_classes"] and classes_from_json(stored["residual_classes"]),
        training=array(stored["training"]),
        genotyped=array(stored["genotyped"]),
        parents=array(stored["parents"]),
        probe=array(stored["probe"]),
        group_probe=array(stored["group_probe"]),
        imputed=stored["imputed"] and _imputed(stored["imputed"], array),
    )


def predictor_to_json(predictor: Predictor) -> Json:
    terms = predictor.genotype_terms
    link = predictor.link
    return {
        "trait": predictor.trait,
        "fixed": predictor.effects.fixed,
        "terms": _loads_to_json(predictor.effects.random),
        "errors": predictor.errors and errors_to_json(predictor.errors),
        "allowance": predictor.allowance and _allowance_to_json(predictor.allowance),
        "indirect": predictor.indirect and _indirect_to_json(predictor.indirect),
        "draws": predictor.draws and _draws_to_json(predictor.draws),
        "link": link and {"categories": link.categories, "thresholds": link.thresholds, "sd": link.sd},
        "average_background": predictor.average_background,
        "aliases": matrix_to_json(predictor.aliases),
        "record_terms": record_terms_to_json(predictor.record_terms),
        "weights": predictor.weights,
        "heterozygosity": terms.heterozygosity,
        "groups": terms.groups,
        "products": terms.products,
        "centres": terms.centres,
        "variances": predictor.variances,
        "residuals": predictor.residuals.tolist(),
        "reproduces": predictor.reproduces,
        "genetic_sd": predictor.genetic_sd,
        "total_sd": predictor.total_sd,
        "df": predictor.df,
        "notices": [{"code": each.code, "message": each.message} for each in predictor.notices],
    }


def predictor_from_json(stored: Json, array: Arrays, model: StoredModel) -> Predictor:
    link = stored["link"]
    return Predictor(
        trait=stored["trait"],
        effects=Effects(array(stored["fixed"]), _loads(stored["terms"], array)),
        errors=stored["errors"] and errors_from_json(stored["errors"], array),
        allowance=stored["allowance"] and _allowance(stored["allowance"], array),
        indirect=stored["indirect"] and _indirect(stored["indirect"], array),
        draws=stored["draws"] and _draws(stored["draws"], array),
        link=link and Link(array(link["categories"]), array(link["thresholds"]), link["sd"]),
        average_background=stored["average_background"],
        aliases=matrix_from_json(stored["aliases"], array),
        record_terms=record_terms_from_json(stored["record_terms"], array),
        genotype_terms=GenotypeTerms(
            model.loadings,
            model.scaling,
            products=tuple(map(tuple, stored["products"])),
            centres=array(stored["centres"]),
            heterozygosity=stored["heterozygosity"],
            groups=tuple(stored["groups"]),
        ),
        weights=stored["weights"],
        variances=stored["variances"],
        residuals=np.array(stored["residuals"]),
        reproduces=stored["reproduces"],
        genetic_sd=stored["genetic_sd"],
        total_sd=stored["total_sd"],
        df=stored["df"],
        notices=tuple(Notice(each["code"], each["message"]) for each in stored["notices"]),
    )


def _loads_to_json(random: Mapping[str, Loads]) -> list[Json]:
    return [
        {"name": name, "role": own.role, "levels": own.levels, "loads": own.values, "listed": own.listed}
        for name, own in random.items()
    ]


def _loads(stored: list[Json], array: Arrays) -> dict[str, Loads]:
    return {
        each["name"]: Loads(each["role"], array(each["levels"]), array(each["loads"]), each["listed"])
        for each in stored
    }


def _allowance_to_json(allowance: Allowance) -> Json:
    errors = allowance.errors and errors_to_json(allowance.errors)
    loads = _loads_to_json(allowance.loads)
    return {"loads": loads, "slopes": allowance.slopes, "errors": errors, "variances": allowance.variances}


def _allowance(stored: Json, array: Arrays) -> Allowance:
    errors = stored["errors"] and errors_from_json(stored["errors"], array)
    return Allowance(_loads(stored["loads"], array), array(stored["slopes"]), errors, stored["variances"])


def _draws_to_json(draws: Draws) -> Json:
    return {"fixed": draws.effects.fixed, "terms": _loads_to_json(draws.effects.random), "variances": draws.variances}


def _draws(stored: Json, array: Arrays) -> Draws:
    variances = {name: array(own) for name, own in stored["variances"].items()}
    return Draws(Effects(array(stored["fixed"]), _loads(stored["terms"], array)), variances)


def _indirect_to_json(indirect: Indirect) -> Json:
    blend = indirect.blend
    return {
        "blend": {"shift": blend.shift, "on_markers": blend.on_markers, "on_pedigree": blend.on_pedigree},
        "alpha": indirect.alpha,
        "shared": indirect.shared,
        "explained": indirect.explained and form_to_json(indirect.explained),
        "in_marker_space": indirect.in_marker_space,
    }


def _indirect(stored: Json, array: Arrays) -> Indirect:
    return Indirect(
        blend=Blend(*(stored["blend"][name] for name in ("shift", "on_markers", "on_pedigree"))),
        alpha={role: array(own) for role, own in stored["alpha"].items()},
        shared=stored["shared"],
        explained=stored["explained"] and form_from_json(stored["explained"], array),
        in_marker_space=stored["in_marker_space"],
    )


def _hybrids_to_json(hybrids: StoredHybrids) -> Json:
    pools = [{"name": pool.name, "sides": pool.sides, "lines": pool.lines} for pool in hybrids.pools]
    return {"columns": hybrids.columns, "ids": hybrids.ids, "parents": hybrids.parents, "pools": pools}


def _hybrids(stored: Json, array: Arrays) -> StoredHybrids:
    pools = tuple(StoredPool(each["name"], tuple(each["sides"]), array(each["lines"])) for each in stored["pools"])
    return StoredHybrids(tuple(stored["columns"]), stored["ids"], array(stored["parents"]), pools)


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
