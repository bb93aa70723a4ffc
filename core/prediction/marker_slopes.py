"""Each marker's slope in the genetic value, per copy of the counted allele: a random part and a fixed one."""

import numpy as np

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.data.markers import Markers
from kinfold.core.kernels.genomic import Features, marker_scales
from kinfold.core.prediction.predictor import Predictor


def random_slopes(predictor: Predictor, markers: Markers, genotyped: Ints) -> Floats:
    """The b for which Wb = Ka, for every marker of the genotypes. The fit's K must be made of them.

    `genotyped` are the positions in the genotypes of the animals of a single step's G.
    """
    random = predictor.effects.random
    scales = marker_scales(markers, predictor.genotype_terms.scaling)
    slopes = np.zeros(len(markers.genotypes.markers))
    if "markers" in random:
        slopes[markers.used] = random["markers"].values[:, 0]
    elif indirect := predictor.indirect:
        F = Features(markers, scales, genotyped)
        slopes[markers.used] = indirect.blend.on_markers * scales * F.transposed_times(indirect.alpha["genetic"][:, 0])
    elif "genetic" in random:
        F = Features(markers, scales, random["genetic"].levels)
        slopes[markers.used] = scales * F.transposed_times(random["genetic"].values[:, 0])
    return slopes


def fixed_slopes(predictor: Predictor, markers: Markers, with_products: bool = True) -> Floats:
    """Through the principal components and as a fixed marker. In a product the others are taken at their means."""
    terms = predictor.genotype_terms
    _, of_components, of_products = terms.split(predictor.slopes)
    slopes = np.zeros(len(markers.genotypes.markers))
    if len(of_components):
        slopes[markers.used] = marker_scales(markers, terms.scaling) * (terms.loadings @ of_components)
    named = markers.named([name for product in terms.products for name in product])
    first = 0
    for product, effect in zip(terms.products, of_products, strict=True):
        factors = named.subset(slice(first, first + len(product)))
        first += len(product)
        if with_products or len(product) == 1:
            for k, row in enumerate(factors.used):
                slopes[row] += effect * np.delete(factors.means, k).prod()
    return slopes
