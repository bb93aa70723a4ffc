"""The stored model: plain arrays and JSON, with a format version.

The files hold the fields of `StoredModel` and of the dataclasses inside it, by name. Changing any of those is a new
format, and needs a new `FORMAT_VERSION` and a migration from the old one in `open_model`.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kinfold.core.arrays import Floats, Ints
from kinfold.core.data.genotypes import Genotypes
from kinfold.core.data.ids import comparable
from kinfold.core.errors import InputError
from kinfold.core.imputation.patches import Imputed
from kinfold.core.markers import Markers
from kinfold.core.models.classes import Classes
from kinfold.core.models.design import Design
from kinfold.core.models.fixed import RecordTerms
from kinfold.core.prediction.predictor import Predictor
from kinfold.core.relationships.genomic import Scaling
from kinfold.core.trees import open_tree, save_tree

FORMAT_VERSION = 2


@dataclass(frozen=True)
class StoredModel:
    """What the traits of a fit share. `ids` is its population, and `used` its markers as rows of its genotypes.

    `probe` is K among the `training` individuals times `probe_vector`, by which a later pedigree or kinship is checked.
    `imputed` has the dosages that were imputed for them, so that the model never depends on imputing them again.
    """

    relationship: str | None
    scaling: Scaling
    ids: list[str]
    used: Ints
    loadings: Floats
    record_terms: RecordTerms
    random: tuple[Classes, ...]
    environments: Classes | None
    weights: str | None
    training: Ints
    probe: Floats
    imputed: Imputed | None = None

    def markers(self, genotypes: Genotypes) -> Markers:
        """The fit's own `genotypes`, as it read them."""
        if self.imputed is None:
            return Markers(genotypes, self.used)
        return Markers(self.imputed.describing(genotypes), self.used, patches=self.imputed.patches)


def stored_model(design: Design) -> StoredModel:
    training = np.unique(design.individual[design.usable & (design.individual >= 0)])
    markers, terms, relationship = design.study.markers, design.terms, design.relationship
    probe: Floats = np.zeros(0)
    if relationship and terms.relationship != "genomic":
        probe = relationship.times(training, training, probe_vector(len(training)))
    return StoredModel(
        relationship=terms.relationship,
        scaling=terms.marker_scaling,
        ids=design.population.ids,
        used=markers.used if markers else np.zeros(0, int),
        loadings=design.genotype_terms.loadings,
        record_terms=design.record_terms,
        random=design.random,
        environments=design.environments,
        weights=terms.weights,
        training=training,
        probe=probe,
        imputed=_imputed(markers, design.population.genotype_rows[training]),
    )


def _imputed(markers: Markers | None, individuals: Ints) -> Imputed | None:
    if not (markers and markers.patches):
        return None
    mean, variance = (markers.genotypes.markers[name].to_numpy() for name in ("mean", "variance"))
    patches = (patch.of(individuals) for patch in markers.patches)
    return Imputed(tuple(patch for patch in patches if len(patch.individuals)), mean, variance)


def probe_vector(size: int) -> Floats:
    """Any change to K among the training individuals shows in K times this."""
    return np.cos(np.arange(size))


def save_model(model: StoredModel, folder: Path) -> None:
    save_tree(model, folder / "model" / "shared")
    (folder / "model" / "format.json").write_text(json.dumps({"format_version": FORMAT_VERSION}))


def save_predictor(predictor: Predictor, index: int, folder: Path) -> None:
    save_tree(predictor, folder / "model" / f"trait-{index:03}")


def open_model(folder: Path) -> tuple[StoredModel, list[Predictor]]:
    version = json.loads((folder / "model" / "format.json").read_text())["format_version"]
    if version > FORMAT_VERSION:
        message = f"This fit was stored in format {version}, by a later release. Upgrade the workers."
        raise InputError("unknown_format_version", message)
    traits = sorted((folder / "model").glob("trait-*"))
    model = _with_comparable_ids(open_tree(StoredModel, folder / "model" / "shared"))
    return model, [open_tree(Predictor, each) for each in traits]


def _with_comparable_ids(model: StoredModel) -> StoredModel:
    unlinked = tuple(comparable(list(model.record_terms.unlinked)))
    return replace(model, ids=comparable(model.ids), record_terms=replace(model.record_terms, unlinked=unlinked))
