"""How much a fit knows of a weighted sum of breeding values, g + l'β, with g random and β the genotype terms of X.

For any z with X'z = l, and k = Cov(y, g), the variance of its error is

    Var(g) - 2z'k + z'Vz - (k - Vz)'P(k - Vz)

That takes products with the kernels and one solve, however many individuals the sum has.
"""

import numpy as np

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.design.basis import basis_of
from kinfold.core.design.training import Training
from kinfold.core.fitting.inference.base import Inference


def explained(inference: Inference, records: Ints, weights: Floats) -> Floats:
    """Var(g) less that error variance, for each column of `weights` on the distinct individuals of these records."""
    solution = inference.solution
    k = _covariances(inference, inference.training.design.individual[records], weights)
    z = np.zeros(k.shape)
    z[inference.assembly.trait == inference.j] = inference.scale * _least_squares(inference.training, records, weights)
    Vz = solution.V(z) if z.any() else z
    return np.asarray(np.sum(z * (2 * k - Vz) + (k - Vz) * solution.P(k - Vz), axis=0))


def genetic_slopes(training: Training) -> list[str]:
    """The names of the genotype terms that these records can estimate."""
    columns = zip(training.design.columns, training.basis.kept, strict=True)
    return [column.name for column, kept in columns if kept and column.genetic]


def _covariances(inference: Inference, individuals: Ints, weights: Floats) -> Floats:
    """k (observations, sums)."""
    k = np.zeros((len(inference.solution.model.y), weights.shape[1]))
    for index, draw, facets in inference.values.genetic:
        term = inference.terms[index]
        incidence = term.incidences[draw]
        Z = incidence.combined(inference.scale * inference.solution.covariances[index] @ facets)
        k += Z @ term.kernel.times(incidence.levels, individuals, weights)
    return k


def _least_squares(training: Training, records: Ints, weights: Floats) -> Floats:
    """The z for which z'y is the least-squares estimate of l'β."""
    design = training.design
    terms = design.genotype_terms
    kept = training.basis.kept[design.background.shape[1] :]
    if not kept.any():
        return np.zeros((len(training.records), weights.shape[1]))
    wanted = ((design.genotype_values(records) - terms.centres) * terms.additive).T @ weights
    background = basis_of(design.background[training.records], design.record_terms.columns).fixed
    left = background.residual(design.genotype_values(training.records)[:, kept])
    return np.asarray(np.linalg.lstsq(left.T, wanted[kept])[0])
