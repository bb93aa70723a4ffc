"""What the traits of a stored fit share."""

from dataclasses import dataclass

import numpy as np

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.data.genotypes import Genotypes
from kinfold.core.data.markers import Markers
from kinfold.core.data.patches import Imputed
from kinfold.core.design.classes import Classes
from kinfold.core.design.design import Design
from kinfold.core.design.fixed import RecordTerms
from kinfold.core.kernels.genomic import Scaling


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
    residual_classes: Classes | None
    weights: str | None
    training: Ints
    probe: Floats
    imputed: Imputed | None

    def markers(self, genotypes: Genotypes) -> Markers:
        """The fit's own `genotypes`, as it read them."""
        if self.imputed is None:
            return Markers(genotypes, self.used)
        return Markers(self.imputed.describing(genotypes), self.used, patches=self.imputed.patches)


def stored_model(design: Design) -> StoredModel:
    training = np.unique(design.individual[design.usable & (design.individual >= 0)])
    markers, terms, relationship = design.study.markers, design.terms, design.relationship
    probe: Floats = np.zeros(0)
    if relationship and terms.relationship in ("pedigree", "kinship"):
        probe = relationship.times(training, training, probe_vector(len(training)))
    return StoredModel(
        relationship=terms.relationship,
        scaling=terms.marker_scaling,
        ids=design.population.ids,
        used=markers.used if markers else np.zeros(0, int),
        loadings=design.genotype_terms.loadings,
        record_terms=design.record_terms,
        random=tuple(design.coded[product].classes for product in terms.random),
        environments=design.environments.classes if design.environments else None,
        residual_classes=design.coded[terms.residual_by,].classes if terms.residual_by else None,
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
