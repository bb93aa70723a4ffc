"""What a single step keeps for animals that are genotyped later."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kinfold.core.base.arrays import Floats
from kinfold.core.base.forms import QuadraticForm
from kinfold.core.fitting.assembly import RELATED
from kinfold.core.kernels.single_step import SingleStep
from kinfold.core.kernels.single_step_genomic import Blend
from kinfold.core.methods.method import TraitFit
from kinfold.core.mixed.terms import Role


@dataclass(frozen=True)
class Indirect:
    """An animal's row of G times `alpha` (genotyped, columns) gives its effects in each role.

    Its error variance is σg² G[n, n] less `shared`, and less `explained` of that row or, `in_marker_space`, of
    its row of F.
    """

    blend: Blend
    alpha: Mapping[Role, Floats]
    shared: float
    explained: QuadraticForm | None
    in_marker_space: bool


def indirect_of(fit: TraitFit, H: SingleStep) -> Indirect:
    alpha = {loads.role: H.alpha(loads.values) for loads in fit.effects.of(*RELATED).values()}
    if fit.inference is None:
        return Indirect(H.blend, alpha, 0.0, None, False)
    new_animals = fit.inference.approximation().new_animals
    assert new_animals
    # Where the genetic value is a mean over environments, that of the one with most weight stands for it.
    ((_, _, weights), *_) = fit.inference.values.genetic
    facet = int(np.argmax(weights))
    share = fit.variances.of_effects["genetic"] / (fit.inference.solution.covariances[0][facet, facet] or 1)
    explained = new_animals.explained[facet].times(share)
    return Indirect(H.blend, alpha, float(share * new_animals.shared[facet]), explained, new_animals.in_marker_space)
