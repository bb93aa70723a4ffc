"""What imputed genotypes add to the error of a genetic value.

The true dosages are x̂ + e, and the value is predicted from x̂. So the error gains Σj bj ej: for the random effects of
the markers σg² Σj sj² Var(ej), where sj scales marker j in K, and for a fixed slope βj² Var(ej).
"""

from dataclasses import dataclass, replace

import numpy as np

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.data.markers import Markers
from kinfold.core.kernels.genomic import Scaling, marker_scales
from kinfold.core.prediction.predictor import Predictor, Scores


@dataclass(frozen=True)
class ImputationError:
    """How a model reads the `markers`: in K if it is `genomic`, and through the `loadings` of its components."""

    markers: Markers
    genomic: bool
    scaling: Scaling
    loadings: Floats

    def added_to(self, scores: Scores, predictor: Predictor, individuals: Ints) -> Scores:
        """`individuals` are the positions of the scored in the genotypes."""
        if not self.markers.patches:
            return scores
        in_kinship = np.zeros(len(self.markers.genotypes.markers))
        in_kinship[self.markers.used] = self.genomic * marker_scales(self.markers, self.scaling) ** 2
        weights = np.array([in_kinship, self._slopes(predictor) ** 2])
        unknown, fixed = np.sum([patch.error_variance(weights, individuals) for patch in self.markers.patches], axis=0)
        unexplained = scores.unexplained + predictor.genetic_variance * unknown + fixed
        return replace(scores, kinship=scores.kinship + unknown, unexplained=unexplained, imputed=unknown)

    def _slopes(self, predictor: Predictor) -> Floats:
        """βj for every marker of the genotypes. In a product of markers the others are taken at their means."""
        markers = self.markers
        components = self.loadings.shape[1]
        effects = predictor.effects.fixed[len(predictor.effects.fixed) - len(predictor.centres) :]
        slopes = np.zeros(len(markers.genotypes.markers))
        if components:
            slopes[markers.used] = marker_scales(markers, self.scaling) * (self.loadings @ effects[:components])
        named = markers.named([name for product in predictor.products for name in product])
        first = 0
        for product, effect in zip(predictor.products, effects[components:], strict=True):
            factors = named.subset(slice(first, first + len(product)))
            first += len(product)
            for k, row in enumerate(factors.used):
                slopes[row] += effect * np.delete(factors.means, k).prod()
        return slopes
