"""The cheapest way to hold each kind of V.

| model                          | rotation                     | features Φ                        |
|--------------------------------|------------------------------|-----------------------------------|
| least squares                  | none                         | none                              |
| one record each                | none: a Cholesky factor      |                                   |
| ... unweighted, with classes   | eigenvectors of K            | the classes                       |
|     or K decomposed already    |                              |                                   |
| repeated records               | none                         | eigenvectors of K, and the classes|
| genotype by environment        | eigenvectors, by environment | eigenvectors of K, and the classes|
| more individuals than markers  | none                         | the markers, and the classes      |
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array

from kinfold.core.arrays import Floats
from kinfold.core.linear import slices
from kinfold.core.mixed.cholesky import CholeskyCovariance
from kinfold.core.mixed.structure import Covariance, Rotation, Structure
from kinfold.core.mixed.woodbury import COLUMNS_AT_ONCE, WoodburyCovariance
from kinfold.core.relationships.base import Relationship
from kinfold.core.relationships.genomic import GenomicRelationship

Loads = dict[str, Floats]
"""For each component, what one unit of its variance adds to a diagonal."""


@dataclass(frozen=True)
class Columns:
    """Some columns of Φ before its rotation. They are fetched a few at a time, so that Φ is never held twice."""

    count: int
    values: Callable[[slice], Floats]
    loads: Loads


def covariance(structure: Structure) -> Covariance:
    relationship, individuals = structure.relationship, structure.individuals
    if relationship is None:
        return _assemble(structure, Rotation(np.sqrt(structure.weights)), {}, [])
    single = structure.one_record_each and structure.environment is None and "individual" not in structure.classes
    if not single or relationship.in_marker_space:
        return _absorbing(structure, relationship)
    if (structure.weights != 1).any() or not (structure.classes or relationship.has_spectrum(individuals)):
        return CholeskyCovariance(structure, relationship.block(individuals, individuals))
    spectrum = relationship.spectrum(individuals)
    rotation = Rotation(np.ones(len(individuals)), ((np.arange(len(individuals)), spectrum.vectors),))
    return _assemble(structure, rotation, {"genetic": spectrum.values}, [])


def _absorbing(structure: Structure, relationship: Relationship) -> WoodburyCovariance:
    """The genetic term goes into Φ. An individual effect has the same eigenvectors, so it adds no columns."""
    rotation, on_records = _by_environment(structure, relationship)
    individuals = structure.individuals
    if relationship.in_marker_space and "individual" not in structure.classes:
        assert isinstance(relationship, GenomicRelationship)
        F, p = relationship.of(individuals), len(relationship.markers)
        markers = Columns(p, lambda part: structure.on_records(F.transposed(part).T), {"genetic": np.ones(p)})
        gram = relationship.cross_products(individuals) if structure.plain else None
        return replace(_assemble(structure, rotation, on_records, [markers]), marker_count=p, known_gram=gram)
    spectrum, m = relationship.spectrum(individuals), len(individuals)
    loads = {"genetic": spectrum.values, "individual": np.ones(m)}
    vectors = Columns(m, lambda part: structure.on_records(spectrum.vectors[:, part]), loads)
    return _assemble(structure, rotation, on_records, [vectors])


def _by_environment(structure: Structure, relationship: Relationship) -> tuple[Rotation, Loads]:
    """Genotype by environment plus residual is block diagonal, and each block is diagonal in its eigenvectors."""
    scale = np.sqrt(structure.weights)
    if structure.environment is None:
        return Rotation(scale), {}
    blocks, values = [], np.zeros(len(scale))
    for records in structure.environment.T.tolil().rows:
        rows = np.array(records, np.int64)
        rows = rows[structure.individual[rows] >= 0]
        if len(rows):
            K = relationship.block(structure.individual[rows], structure.individual[rows])
            values[rows], U = eigh(K * np.outer(scale[rows], scale[rows]), driver="evd", check_finite=False)
            blocks.append((rows, U))
    return Rotation(scale, tuple(blocks)), {"gxe": np.maximum(values, 0)}


def _assemble(
    structure: Structure, rotation: Rotation, on_records: Loads, genetic: list[Columns]
) -> WoodburyCovariance:
    """Φ = O [ZF, Z1, Z2, ...], for the `genetic` features F if there are any, and the levels with records."""
    N = len(structure.weights)
    groups = [*genetic, *(_levels(name, Z) for name, Z in structure.classes.items() if name != "individual")]
    on_features = [_by_component(structure, group.loads, group.count) for group in groups]
    features, start = np.empty((N, sum(group.count for group in groups)), order="F"), 0
    for group in groups:
        for part in slices(group.count, COLUMNS_AT_ONCE):
            features[:, start + part.start : start + part.stop] = rotation.forward(group.values(part))
        start += group.count
    return WoodburyCovariance(
        structure,
        rotation,
        _by_component(structure, on_records | {"residual": np.ones(N)}, N),
        features,
        np.hstack([_by_component(structure, {}, 0), *on_features]),
    )


def _levels(name: str, Z: csr_array) -> Columns:
    seen = Z[:, Z.sum(axis=0) > 0].tocsc()
    return Columns(seen.shape[1], lambda part: seen[:, part].toarray(), {name: np.ones(seen.shape[1])})


def _by_component(structure: Structure, loads: Loads, size: int) -> Floats:
    return np.stack([loads.get(name, np.zeros(size)) for name in structure.components])
