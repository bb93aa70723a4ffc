"""What the traits of a stored fit share."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kinfold.core.base.arrays import Floats, Ints, distinct
from kinfold.core.data.genotypes import Genotypes
from kinfold.core.data.markers import Markers
from kinfold.core.data.patches import Imputed
from kinfold.core.design.classes import Classes
from kinfold.core.design.design import Design
from kinfold.core.design.terms import Product
from kinfold.core.kernels.derived import Derived
from kinfold.core.kernels.genomic import Scaling
from kinfold.core.kernels.hybrids import Hybrids, Side
from kinfold.core.kernels.single_step import SingleStep


@dataclass(frozen=True)
class StoredPool:
    name: str
    sides: tuple[Side, ...]
    lines: Ints


@dataclass(frozen=True)
class StoredHybrids:
    """`columns` name the parents in the records. `parents` and the pools' lines are positions in the model's `ids`."""

    columns: Product
    ids: list[str]
    parents: Ints
    pools: tuple[StoredPool, ...]


@dataclass(frozen=True)
class StoredModel:
    """`ids` is the fit's population, and `used` its markers as rows of its genotypes.

    Where the records are of `hybrids`, `ids` and `training` are those of their parents.
    A single step has the `genotyped` among them, and any pedigree their `parents`.
    `probe` is K among the `training` individuals times `probe_vector`, by which a later pedigree or kinship is checked,
    and `group_probe` is the same for their shares of the parent groups.
    `imputed` has the dosages that were imputed for them, so that the model never depends on imputing them again.
    """

    relationship: str | None
    scaling: Scaling
    ids: list[str]
    used: Ints
    loadings: Floats
    kernel_scales: Mapping[str, float]
    hybrids: StoredHybrids | None
    maternal: str | None
    random: tuple[Classes, ...]
    environments: Classes | None
    residual_classes: Classes | None
    training: Ints
    genotyped: Ints
    parents: Ints
    probe: Floats
    group_probe: Floats
    imputed: Imputed | None

    def markers(self, genotypes: Genotypes) -> Markers:
        """The fit's own `genotypes`, as it read them."""
        if self.imputed is None:
            return Markers(genotypes, self.used)
        return Markers(self.imputed.describing(genotypes), self.used, patches=self.imputed.patches)


def stored_model(design: Design) -> StoredModel:
    population = design.population
    markers = design.study.markers
    terms = design.terms
    ids = population.ids
    relationship = design.relationship
    training = distinct(np.append(design.individual[design.usable], population.dam[design.usable]))
    genotyped = population.genotype_rows[training]
    if hybrids := population.hybrids:
        relationship = hybrids.pools[0].kernel
        ids = relationship.ids
        training = genotyped = np.unique(hybrids.parents)
    in_G = relationship.genotyped if isinstance(relationship, SingleStep) else training[:0]
    if len(in_G):
        genotyped = population.genotype_rows[in_G]
    probe: Floats = np.zeros(0)
    if relationship and terms.related_by:
        probe = relationship.carrier.times(training, training, probe_vector(len(training)))
    group_probe = np.zeros(0)
    if design.genotype_terms.groups:
        group_probe, _, _ = design.genotype_terms.split(probe_vector(len(training)) @ design.scores[training])
    return StoredModel(
        relationship=terms.relationship,
        scaling=terms.marker_scaling,
        ids=ids,
        used=markers.used if markers else np.zeros(0, int),
        loadings=design.genotype_terms.loadings,
        kernel_scales={name: own.scale for name, own in population.further.items() if isinstance(own, Derived)},
        hybrids=_stored_hybrids(hybrids, terms.parents) if hybrids else None,
        maternal=terms.maternal,
        random=tuple(design.coded[product].classes for product in terms.random),
        environments=design.environments.classes if design.environments else None,
        residual_classes=design.coded[terms.residual_by,].classes if terms.residual_by else None,
        training=training,
        genotyped=in_G,
        parents=population.pedigree.parents if population.pedigree else np.zeros((0, 2), np.int64),
        probe=probe,
        group_probe=group_probe,
        imputed=_imputed(markers, genotyped),
    )


def _stored_hybrids(hybrids: Hybrids, columns: Product) -> StoredHybrids:
    pools = tuple(StoredPool(pool.name, pool.sides, pool.lines) for pool in hybrids.pools)
    return StoredHybrids(columns, hybrids.ids, hybrids.parents, pools)


def _imputed(markers: Markers | None, individuals: Ints) -> Imputed | None:
    if not (markers and markers.patches):
        return None
    mean, variance = (markers.genotypes.markers[name].to_numpy() for name in ("mean", "variance"))
    patches = (patch.of(individuals) for patch in markers.patches)
    return Imputed(tuple(patch for patch in patches if len(patch.individuals)), mean, variance)


def probe_vector(size: int) -> Floats:
    """Any change to K among the training individuals shows in K times this."""
    return np.cos(np.arange(size))
