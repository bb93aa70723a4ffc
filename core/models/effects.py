"""Estimated effects, and the predictions that follow from them. Effects add up, which is what bagging needs."""

from dataclasses import dataclass, field

import numpy as np

from kinfold.core.arrays import Floats, Ints
from kinfold.core.models.design import Design


@dataclass(frozen=True)
class Effects:
    """`fixed` has an effect for each column of X, 0 for a dropped one.

    `genetic` is (m, 1 + environments): K[:, `individuals`] times its first column gives ĝ, and times each of the others
    an environment's deviations. `classes` has the effects of each random term's levels.
    """

    fixed: Floats
    individuals: Ints
    genetic: Floats
    classes: dict[str, Floats] = field(default_factory=dict)

    def __add__(self, other: "Effects") -> "Effects":
        classes: dict[str, Floats] = {name: effects + other.classes[name] for name, effects in self.classes.items()}
        return Effects(self.fixed + other.fixed, self.individuals, self.genetic + other.genetic, classes)

    def __truediv__(self, count: float) -> "Effects":
        classes: dict[str, Floats] = {name: effects / count for name, effects in self.classes.items()}
        return Effects(self.fixed / count, self.individuals, self.genetic / count, classes)


@dataclass(frozen=True)
class Prediction:
    """`predicted` = `background` + `genetic` + the individual effect, and is NaN where it cannot be estimated.

    `genetic` takes in the genotype terms of X, and under `gxe` the deviation in the record's environment.
    `background` is the rest of Xβ and the random classes, a level without training records counting as 0.
    """

    predicted: Floats
    genetic: Floats
    background: Floats


def predict_records(design: Design, effects: Effects, records: Ints) -> Prediction:
    """Whether the fixed part can be estimated is for the caller to say."""
    individual, count = design.individual[records], design.background.shape[1]
    linked, centres = individual >= 0, design.genotype_terms.centres
    background = design.background[records] @ effects.fixed[:count] + centres @ effects.fixed[count:]
    for name, codes in design.codes.items():
        background += effects.classes[name][codes[records]]
    genetic = np.zeros(len(records))
    genetic[linked] = (design.scores[individual[linked]] - centres) @ effects.fixed[count:]
    if design.relationship and linked.any():
        rows, place = np.unique(individual[linked], return_inverse=True)
        g = design.relationship.times(rows, effects.individuals, effects.genetic)
        genetic[linked] += g[place, 0]
        if design.environment is not None:
            genetic[linked] += g[place, 1 + design.environment[records[linked]]]
    own = np.where(linked, effects.classes["individual"][individual], 0) if "individual" in effects.classes else 0
    return Prediction(background + genetic + own, genetic, background)
