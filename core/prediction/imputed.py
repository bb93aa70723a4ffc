"""What imputed genotypes add to the error of a genetic value.

The true dosages are x̂ + e, and the value is predicted from x̂. So the error gains Σj bj ej: for the random effects of
the markers σg² Σj sj² Var(ej), where sj scales marker j in K, and for a fixed slope βj² Var(ej).
"""

from dataclasses import replace

import numpy as np

from kinfold.core.base.arrays import Ints
from kinfold.core.data.markers import Markers
from kinfold.core.kernels.genomic import marker_scales
from kinfold.core.prediction.marker_slopes import fixed_slopes
from kinfold.core.prediction.predictor import Predictor
from kinfold.core.prediction.scores import Scores


def with_imputation_error(
    scores: Scores, predictor: Predictor, markers: Markers, individuals: Ints, genomic: bool
) -> Scores:
    """`individuals` are the positions of the scored in the genotypes.

    A fit's `genomic` K still lacks the error, which that of a new batch has in its diagonal.
    """
    if not markers.patches:
        return scores
    in_kinship = np.zeros(len(markers.genotypes.markers))
    in_kinship[markers.used] = genomic * marker_scales(markers, predictor.genotype_terms.scaling) ** 2
    weights = np.array([in_kinship, fixed_slopes(predictor, markers) ** 2])
    unknown, fixed = np.sum([patch.error_variance(weights, individuals) for patch in markers.patches], axis=0)
    random = predictor.variance_of("genetic") * unknown
    scores = scores.less_certain(random + fixed, random)
    # A non-additive effect needs two dosages, or one twice over, to be known.
    lost = predictor.variance_of("nonadditive") * (1 - (scores.kinship / (scores.kinship + unknown + 1e-300)) ** 2)
    lost = np.where(unknown > 0, lost, 0)
    total = replace(scores.total, unexplained=scores.total.unexplained + lost, prior=scores.total.prior + lost)
    return replace(scores, total=total, kinship=scores.kinship + unknown, imputed=unknown)
