"""What a job on a study costs: the least that the summaries of its datasets prove, and then what its data show."""

from collections.abc import Iterable, Mapping
from typing import Any

from kinfold.core.base.linear import square_bytes
from kinfold.core.data.patches import BYTES_PER_CELL
from kinfold.core.design.design import Design
from kinfold.core.design.terms import Terms
from kinfold.core.imputation.donors import MOST_DONORS
from kinfold.core.imputation.gaps import Imputation
from kinfold.core.imputation.imputer import PREDICTORS
from kinfold.worker.analysis import Cost, Inputs
from kinfold.worker.specs.data import StudySpec, TraitsSpec

BASELINE = 400 * 2**20
"""The interpreter, its libraries and a few blocks of markers."""
BYTES_PER_RECORD = 1000
ADVICE = (
    "Analyse fewer individuals or records (upload fewer, or a thinner marker set: with fewer markers than individuals "
    "no square matrix is needed), use fewer random terms, or give the workers more memory."
)


def least_cost(spec: StudySpec, models: Iterable[Terms], inputs: Inputs) -> Cost:
    """Before any file is opened. What `where` keeps, and which solver will run, shows only in the data."""
    models = list(models)
    kernels = [_least_for_kernel(spec, terms, inputs) for terms in models]
    return loading_cost(spec, models, inputs) + max(kernels, key=lambda each: each.memory)


def records_cost(spec: TraitsSpec, inputs: Inputs) -> Cost:
    records = inputs[spec.data.given["phenotypes"]].summary["records"]
    return Cost(BASELINE + records * (BYTES_PER_RECORD + 32 * len(spec.traits)), 1e5 * records, advice=ADVICE)


def loading_cost(spec: StudySpec, models: Iterable[Terms], inputs: Inputs) -> Cost:
    """Of laying out the designs: the records, imputation and principal components."""
    cost = records_cost(spec, inputs)
    if not spec.data.genotypes:
        return cost
    genotypes = inputs[spec.data.genotypes].summary
    n = genotypes["individuals"]
    p = genotypes["markers"]
    if any(terms.principal_components for terms in models):
        cost += Cost(12 * min(n, p) ** 2, min(n, p) * n * p)
    donors = n if genotypes["format"] == "combined" else 0
    return cost + imputation_cost(genotypes, donors, spec.markers.imputation)


def kernel_cost(design: Design) -> Cost:
    """Of the passes over the markers that make K and give their effects."""
    study = design.study
    kernel = design.relationship
    terms = design.terms
    if not (kernel and study.markers and terms.relationship == "genomic" and terms.forms_kernel) or terms.parents:
        return Cost()
    m = len(kernel.members)
    return Cost(operations=m * len(study.markers) * (m * bool(kernel.footprint) + 20.0 * len(study.traits)))


def imputation_cost(genotypes: Mapping[str, Any], donors: int, imputation: Imputation) -> Cost:
    """From a summary of genotypes, any of whose missing calls may be imputed. `donors` serve a smaller panel."""
    n = genotypes["individuals"]
    p = genotypes["markers"]
    missing = 1 - genotypes["call_rate"]
    if imputation == "mean" or not missing:
        return Cost()
    regressions = 8.0 * min(donors, MOST_DONORS) * min(p, PREDICTORS) * p
    if imputation == "all":
        return Cost(BYTES_PER_CELL * n * p, regressions + 2e4 * n * p)
    return Cost(int(BYTES_PER_CELL * missing * n * p), regressions)


def _least_for_kernel(spec: StudySpec, terms: Terms, inputs: Inputs) -> Cost:
    """Any solver holds two matrices of the individuals with records, or one of them by the markers."""
    source = {"genomic": spec.data.genotypes, "kinship": spec.data.kinship}.get(str(terms.relationship))
    if spec.where or terms.parents or not (source and terms.forms_kernel):
        return Cost()
    phenotypes = inputs[spec.data.given["phenotypes"]].summary
    related = inputs[source].summary
    filled = max(phenotypes["filled"][trait] for trait in spec.traits) / phenotypes["records"]
    m = min(int(filled * phenotypes["individuals"]), related["individuals"])
    p = related["markers"] or m
    return Cost(min(2 * square_bytes(m), 8 * m * p), float(m * p * min(m, p)))
