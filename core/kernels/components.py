"""Principal components of the genotypes, over all genotyped individuals."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.linalg import LinearOperator, eigsh

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import InputError
from kinfold.core.base.linear import product
from kinfold.core.base.workspace import Workspace
from kinfold.core.data.markers import Markers
from kinfold.core.kernels.genomic import Scaling, genomic_relationship


@dataclass(frozen=True)
class PrincipalComponents:
    """`scores` (individuals, k) = F `loadings` (markers, k). `shares` is each one's part of the total variance."""

    scores: Floats
    loadings: Floats
    shares: Floats


def principal_components(markers: Markers, count: int, scaling: Scaling, workspace: Workspace) -> PrincipalComponents:
    everyone = np.arange(len(markers.genotypes.ids))
    most = min(len(everyone) - 1, len(markers))
    if count > most:
        raise InputError(
            "too_many_components",
            f"{len(everyone)} individuals and {len(markers)} markers have at most {most} principal components, "
            f"not {count}. Lower `principal_components`.",
        )
    relationship = genomic_relationship(markers, scaling, everyone, workspace)
    F = relationship.of(everyone)
    if relationship.in_marker_space:
        values, loadings = _leading(F.cross_products(workspace.within(0, 0.4).progress), count)
    else:
        values, vectors = _leading(relationship.block(everyone, everyone), count)
        loadings = F.transposed_times(vectors) / np.sqrt(np.maximum(values, 1e-300))
    # Beyond the rank of the genotypes there is only rounding error, which must not be fitted as a covariate.
    loadings = np.where(values > 1e-6 * values[0], loadings, 0)
    scores = F.times(loadings)
    # An eigenvector's sign is arbitrary. This choice depends on no order, name or counted allele.
    sign = np.where(np.sum(scores**3, axis=0) < 0, -1, 1)
    return PrincipalComponents(sign * scores, sign * loadings, values / relationship.diagonal(everyone).sum())


def _leading(A: Floats, count: int) -> tuple[Floats, Floats]:
    """The largest eigenvalues of A and their vectors, largest first."""
    n = len(A)
    if n < max(1000, 10 * count):
        values, vectors = eigh(A, subset_by_index=(n - count, n - 1))
    else:
        operator = LinearOperator(A.shape, matvec=lambda x: product(A, x), dtype=np.float64)
        start = np.random.default_rng(0).normal(size=n)
        values, vectors = eigsh(operator, count, which="LA", v0=start, tol=10 * np.finfo(A.dtype).eps)
    return values[::-1], vectors[:, ::-1]
