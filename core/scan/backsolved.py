"""x'Px and x'Py of the markers that a null model is solved by, which then need no pass over the genome.

Where the individuals far outnumber the markers, the solver holds K as FF' and already has the diagonal of F'Z'V⁻¹ZF.
The test is that of a marker's ridge effect against its own standard deviation (Gualdrón Duarte et al. 2014).
"""

from dataclasses import dataclass

import numpy as np

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.linear import row_squares
from kinfold.core.design.training import Training
from kinfold.core.kernels.genomic import GenomicRelationship
from kinfold.core.mixed.solution import Solution
from kinfold.core.mixed.solvers.gls import DenseSolution


@dataclass(frozen=True)
class Backsolved:
    """x'V⁻¹x, x'Px and x'Py for these ascending `rows` of the genotypes, with V scaled to σe² = 1."""

    rows: Ints
    whole: Floats
    xx: Floats
    xy: Floats


def backsolved(training: Training, null: Solution) -> Backsolved | None:
    """None too for a K that leaves out the very markers to be tested."""
    kernel = training.design.relationship
    if not (isinstance(null, DenseSolution) and isinstance(kernel, GenomicRelationship)) or kernel.whole:
        return None
    if (whole := null.inverse.of_features(kernel, training.Z)) is None:
        return None
    sums = kernel.of(training.individuals).transposed_times(training.Z.T @ np.column_stack([null.Py, null.A]))
    xx = whole - row_squares(sums[:, 1:])
    residual = null.residual_variance
    return Backsolved(
        kernel.markers.used,
        whole * residual / kernel.scales**2,
        xx * residual / kernel.scales**2,
        sums[:, 0] * residual / kernel.scales,
    )
