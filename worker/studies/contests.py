"""What `validate` and `learning_curve` share: binding several models to one study, and cutting work into shards."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from kinfold.core.arrays import Floats
from kinfold.core.errors import Notice
from kinfold.core.models.design import Design
from kinfold.core.multitrait.routes import multitrait_cost
from kinfold.core.study import Study
from kinfold.core.validation.costs import SECOND, Dimensions
from kinfold.core.validation.running import Entrant
from kinfold.worker.analysis import Context, Inputs, Shards, Tables
from kinfold.worker.specs.model import ModelSpec
from kinfold.worker.specs.validation import ContestSpec
from kinfold.worker.studies.costs import sizes_of
from kinfold.worker.studies.models import model_of, terms_of

MOST_SHARDS = 500
ADJUSTED = "adjusted.npy"


def entrants_of(spec: ContestSpec, study: Study) -> list[Entrant]:
    return [
        Entrant(name, model_of(model, study), joint=model.method == "multitrait_gblup")
        for name, model in spec.models.items()
    ]


def notices_of(designs: Sequence[Design]) -> list[Notice]:
    return list(dict.fromkeys(notice for design in designs for notice in design.notices))


def record_counts(entrants: Sequence[Entrant]) -> pl.DataFrame:
    """For each model and trait, how many records of the phenotypes it could use and how many not."""
    rows = []
    for entrant in entrants:
        design, study = entrant.model.design, entrant.model.design.study
        used = (design.usable[:, None] & ~np.isnan(study.y)).sum(axis=0).tolist()
        total = len(study.records.phenotypes.ids)
        rows += [(entrant.name, trait, count, total - count) for trait, count in zip(study.traits, used, strict=True)]
    return pl.DataFrame(rows, ["model", "trait", "records", "excluded_records"], orient="row")


def dimensions_of(spec: ContestSpec, model: ModelSpec, inputs: Inputs) -> Dimensions:
    terms = terms_of(model)
    sizes = sizes_of(spec, terms, inputs)
    few_markers = terms.relationship == "genomic" and sizes.in_marker_space
    return Dimensions(sizes.records, sizes.individuals, sizes.markers if few_markers else None)


def refit_operations(spec: ContestSpec, model: ModelSpec, sizes: Dimensions, inputs: Inputs) -> float:
    """One fit of every trait, once the relationship matrix is at hand."""
    terms = terms_of(model)
    whole = sizes_of(spec, terms, inputs)
    if model.method == "multitrait_gblup":
        cells = sizes.individuals * len(spec.traits)
        return 0.02 * SECOND + 5 * multitrait_cost(sizes.individuals, len(spec.traits), cells, whole.fixed)[1]
    once = (sizes.refit if terms.relationship else 0.002 * SECOND) + 10.0 * sizes.records * whole.fixed**2
    fits = 1.0 + len(terms.random) + 2 * bool(terms.gxe)
    fits *= 5 if model.bagged.method == "t_gblup" else 1
    fits *= model.bags * min(model.max_stages, 3) / 10 if model.method == "iterated_bagging" else 1
    if not terms.marker_rule:
        return len(spec.traits) * fits * once
    scan = sizes.individuals * whole.markers * (200.0 + sizes.individuals * bool(terms.relationship))
    return len(spec.traits) * ((1 + fits) * once + scan)


def shard_count(operations: float, units: int, context: Context) -> int:
    """Resampling is mostly Python on one core, so even a quarter of a shard's work is worth dividing."""
    return context.shard_count(operations, min(units, MOST_SHARDS), least=0.25)


def hand_over(adjusted: Floats, shards: int, done: float, context: Context) -> Shards:
    np.save(context.output / ADJUSTED, adjusted)
    return Shards(shards, done)


def handed_over(context: Context) -> Floats:
    return np.asarray(np.load(context.prepared / ADJUSTED))


def stacked(parts: Sequence[Tables]) -> Mapping[str, pl.DataFrame]:
    return {name: pl.concat(part[name] for part in parts) for name in parts[0]}
