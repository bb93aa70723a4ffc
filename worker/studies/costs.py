"""What fitting a model will cost, from the summaries of its datasets. It follows the routes of core/mixed/routes.py."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kinfold.core.imputation.donors import MOST_DONORS
from kinfold.core.imputation.gaps import Imputation
from kinfold.core.imputation.imputer import PREDICTORS
from kinfold.core.imputation.patches import BYTES_PER_CELL
from kinfold.core.linear import precision
from kinfold.core.models.terms import Product, Terms
from kinfold.core.multitrait.routes import multitrait_cost
from kinfold.worker.analysis import Cost, Inputs
from kinfold.worker.specs.data import StudySpec
from kinfold.worker.specs.model import ModelSpec
from kinfold.worker.studies.models import terms_of

BASELINE = 400 * 2**20
"""The interpreter, its libraries and a few blocks of markers."""
ITERATIONS = 8
ADVICE = (
    "Analyse fewer individuals or records (upload fewer, or a thinner marker set: with fewer markers than individuals "
    "no square matrix is needed), use fewer random terms, or give the workers more memory."
)


@dataclass(frozen=True)
class Sizes:
    """Generous guesses: `individuals` have records, the `population` gets values, and X has `fixed` columns."""

    records: int
    individuals: int
    population: int
    markers: int
    fixed: int
    levels: int
    repeated: bool

    @property
    def in_marker_space(self) -> bool:
        return 0 < self.markers < 0.6 * self.individuals

    @property
    def square(self) -> int:
        """The bytes of one matrix of individuals by individuals."""
        return self.individuals**2 * precision(self.individuals**3).itemsize


def sizes_of(spec: StudySpec, terms: Terms, inputs: Inputs) -> Sizes:
    summaries = {kind: inputs[dataset].summary for kind, dataset in spec.data.given.items()}
    phenotypes = summaries["phenotypes"]
    levels = summaries.get("covariates", phenotypes)["levels"] | phenotypes["levels"]
    source = summaries.get(terms.relationship if terms.relationship in ("pedigree", "kinship") else "genotypes")
    population = (source or phenotypes)["individuals"]
    filled = [phenotypes["filled"][trait] for trait in spec.traits]
    records = min(phenotypes["records"], sum(filled)) * _kept(spec, levels)
    if terms.relationship != "pedigree" and terms.unlinked == "exclude":
        # Individuals that the model lacks are left out, and the others are taken to have the usual number of records.
        records *= min(1, population / phenotypes["individuals"])
    records = max(math.ceil(records), 1)
    individuals = min(records, phenotypes["individuals"], records if terms.relationship == "pedigree" else population)
    chosen = (terms.marker_rule.top or 100) if terms.marker_rule else len(terms.fixed_markers)
    fixed = 1 + len(terms.covariates) + terms.principal_components + chosen
    if terms.gxe and not any(terms.gxe in product for product in terms.factors):
        fixed += _levels((terms.gxe,), levels, records)
    return Sizes(
        records=records,
        individuals=individuals,
        population=max(population, individuals),
        markers=summaries["genotypes"]["markers"] if "genotypes" in summaries else 0,
        fixed=fixed + min(5000, sum(_levels(product, levels, records) for product in terms.factors)),
        levels=sum(_levels(product, levels, records) for product in terms.random),
        repeated=phenotypes["records"] > phenotypes["individuals"],
    )


def fit_cost(spec: StudySpec, model: ModelSpec, inputs: Inputs, *, decomposed: bool = False) -> Cost:
    """One fit of all the traits. `decomposed` says that the job takes the eigenvectors of K whatever the model."""
    terms, traits = terms_of(model), len(spec.traits)
    sizes = sizes_of(spec, terms, inputs)
    memory, operations = 8.0 * sizes.records * (6 * sizes.fixed + 4 * traits), 6.0 * sizes.records * sizes.fixed**2
    if model.method == "multitrait_gblup":
        joint_memory, joint = multitrait_cost(sizes.individuals, traits, _cells(spec, sizes, inputs), sizes.fixed)
        memory, operations = memory + sizes.square + joint_memory, joint + sizes.individuals**2 * sizes.markers
    elif terms.relationship:
        engine_memory, once, each = _engine(sizes, terms, decomposed or traits > 2)
        memory, operations = memory + engine_memory, operations + once + traits * _solutions(model) * each
    if terms.principal_components:
        side = min(sizes.population, sizes.markers)
        memory, operations = memory + 12 * side**2, operations + side * sizes.population * sizes.markers
    if spec.data.genotypes:
        genotypes = inputs[spec.data.genotypes].summary
        donors = genotypes["individuals"] if genotypes["format"] == "combined" else 0
        imputing = imputation_cost(genotypes, donors, spec.markers.imputation)
        memory, operations = memory + imputing.memory, operations + imputing.operations
    return Cost(int(BASELINE + memory), operations + 20.0 * traits * sizes.individuals * sizes.markers, advice=ADVICE)


def imputation_cost(genotypes: Mapping[str, Any], donors: int, imputation: Imputation) -> Cost:
    """From a summary of genotypes, any of whose missing calls may be imputed. `donors` serve a smaller panel."""
    n, p, missing = genotypes["individuals"], genotypes["markers"], 1 - genotypes["call_rate"]
    if imputation == "mean" or not missing:
        return Cost()
    regressions = 8.0 * min(donors, MOST_DONORS) * min(p, PREDICTORS) * p
    if imputation == "all":
        return Cost(BYTES_PER_CELL * n * p, regressions + 2e4 * n * p)
    return Cost(int(BYTES_PER_CELL * missing * n * p), regressions)


def _engine(sizes: Sizes, terms: Terms, decomposed: bool) -> tuple[float, float, float]:
    """Peak bytes, the operations done once, and the operations of each solution."""
    N, m, p = sizes.records, sizes.individuals, sizes.markers
    own_effect = sizes.repeated if terms.individual_effect is None else terms.individual_effect
    if terms.relationship == "genomic" and sizes.in_marker_space and not (own_effect or terms.gxe):
        q = p + sizes.levels
        return 8.0 * (N * q + 6 * q * q), 2.0 * N * q * q, q**3
    kinship, decomposition = float(m * m * p) if terms.relationship == "genomic" else 0.0, 12.0 * m**3
    if not (own_effect or sizes.repeated or terms.gxe or sizes.levels):
        if decomposed:
            return 5.0 * sizes.square, kinship + decomposition, 0.7 * m**3
        return 3.0 * sizes.square, kinship, 0.7 * m**3
    q = sizes.levels + (m if own_effect or sizes.repeated or terms.gxe else 0)
    thin = 2 * N * (q + m) if terms.gxe else N * q
    memory = 3.0 * sizes.square + 8.0 * (thin + 5 * q * q)
    return max(memory, 5.0 * sizes.square), kinship + decomposition, q**3 + 4.0 * N * q * q


def _kept(spec: StudySpec, levels: Mapping[str, int]) -> float:
    """The share of the records that `where` keeps, if each listed level has twice an even share of them."""
    lists = [each.condition() for each in spec.where if each.op == "in"]
    return min([1, *(2 * len(each.values) / max(levels[each.column], 1) for each in lists)])


def _cells(spec: StudySpec, sizes: Sizes, inputs: Inputs) -> int:
    """The observed values of all traits, taking them to be missing as often among the analysed as in the dataset."""
    summary = inputs[spec.data.given["phenotypes"]].summary
    shares = [min(1, summary["filled"][trait] / summary["individuals"]) for trait in spec.traits]
    return math.ceil(sizes.individuals * sum(shares))


def _solutions(model: ModelSpec) -> int:
    reweightings = 40 if model.bagged.method == "t_gblup" else 1
    return ITERATIONS + reweightings * (model.bags * model.max_stages // 4 if model.method == "iterated_bagging" else 1)


def _levels(product: Product, levels: Mapping[str, Any], records: int) -> int:
    """Combinations are usually nested, so the product of the columns' counts would be far too many."""
    counts = [int(levels.get(column, 1)) for column in product]
    return min(math.prod(counts), max(*counts, records // 10), records)
