"""The cheapest way to hold each kind of V.

| model                          | rotation                     | features Φ                        |
|--------------------------------|------------------------------|-----------------------------------|
| least squares                  | none                         | none                              |
| one record each                | none: a Cholesky factor      |                                   |
| ... with random classes, or    | eigenvectors of K            | the classes                       |
| ... with K decomposed already  |                              |                                   |
| repeated records               | none                         | eigenvectors of K, and the classes|
| genotype by environment        | eigenvectors, by environment | eigenvectors of K, and the classes|
| more individuals than markers  | none                         | the markers, and the classes      |
"""

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csc_array

from kinfold.core.arrays import Floats
from kinfold.core.linear import slices
from kinfold.core.mixed.cholesky import CholeskyCovariance
from kinfold.core.mixed.structure import Covariance, Rotation, Structure
from kinfold.core.mixed.woodbury import COLUMNS_AT_ONCE, WoodburyCovariance
from kinfold.core.relationships.base import Relationship

Loads = dict[str, Floats]
"""For each component, what one unit of its variance adds to a diagonal."""


def covariance(structure: Structure) -> Covariance:
    relationship, individuals = structure.relationship, structure.individuals
    if relationship is None:
        return _assemble(structure, Rotation(np.sqrt(structure.weights)), {}, [])
    single = structure.one_record_each and structure.environment is None and "individual" not in structure.classes
    if not single or relationship.in_marker_space:
        return _absorbing(structure, relationship)
    if not structure.classes and not (structure.plain and relationship.has_spectrum(individuals)):
        return CholeskyCovariance(structure, relationship.block(individuals, individuals))
    if (structure.weights != 1).any():
        return _absorbing(structure, relationship)
    spectrum = relationship.spectrum(individuals)
    rotation = Rotation(np.ones(len(individuals)), ((np.arange(len(individuals)), spectrum.vectors),))
    return _assemble(structure, rotation, {"genetic": spectrum.values}, [])


def _absorbing(structure: Structure, relationship: Relationship) -> WoodburyCovariance:
    """The genetic term goes into Φ. An individual effect has the same eigenvectors, so it adds no columns."""
    rotation, on_records = _by_environment(structure, relationship)
    if relationship.in_marker_space and "individual" not in structure.classes:
        F = relationship.features(structure.individuals)
        return _assemble(structure, rotation, on_records, [(F, {"genetic": np.ones(F.shape[1])})], F.shape[1])
    spectrum = relationship.spectrum(structure.individuals)
    loads = {"genetic": spectrum.values, "individual": np.ones(len(spectrum.values))}
    return _assemble(structure, rotation, on_records, [(spectrum.vectors, loads)])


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
    structure: Structure,
    rotation: Rotation,
    on_records: Loads,
    genetic: list[tuple[Floats, Loads]],
    marker_count: int = 0,
) -> WoodburyCovariance:
    """Φ = O [ZF, Z1, Z2, ...], for the `genetic` features F (m, r) if there are any, and the levels with records."""
    N = len(structure.weights)
    classes = {name: Z[:, Z.sum(axis=0) > 0].tocsc() for name, Z in structure.classes.items() if name != "individual"}
    groups: list[tuple[Floats | csc_array, Loads]] = [
        *genetic,
        *((Z, {name: np.ones(Z.shape[1])}) for name, Z in classes.items()),
    ]
    features = np.empty((N, sum(columns.shape[1] for columns, _ in groups)), order="F")
    on_features = np.zeros((len(structure.components), features.shape[1]))
    start = 0
    for columns, loads in groups:
        count = columns.shape[1]
        for part in slices(count, COLUMNS_AT_ONCE):
            dense = structure.Z @ columns[:, part] if isinstance(columns, np.ndarray) else columns[:, part].toarray()
            features[:, start + part.start : start + part.stop] = rotation.forward(dense)
        on_features[:, start : start + count] = _by_component(structure, loads, count)
        start += count
    diagonals = _by_component(structure, on_records | {"residual": np.ones(N)}, N)
    return WoodburyCovariance(structure, rotation, diagonals, features, on_features, marker_count)


def _by_component(structure: Structure, loads: Loads, size: int) -> Floats:
    return np.stack([loads.get(name, np.zeros(size)) for name in structure.components])
