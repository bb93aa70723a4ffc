"""What estimated effects predict for the records of a design."""

from dataclasses import dataclass

import numpy as np

from kinfold.core.base.arrays import Floats, Ints, distinct
from kinfold.core.design.design import Design
from kinfold.core.fitting.effects import Effects
from kinfold.core.mixed.terms import Role


@dataclass(frozen=True)
class Prediction:
    """`predicted` = `background` + `total`, and is NaN where it cannot be estimated.

    `genetic` takes in the genotype terms of X, and the deviation in the record's environment. `total` adds the rest of
    what the individual itself shows. `background` is the rest of Xβ, the dam's maternal value, the field's trend and
    the random classes, a level without training records counting as 0.
    """

    predicted: Floats
    genetic: Floats
    background: Floats
    total: Floats


def predict_records(design: Design, effects: Effects, records: Ints) -> Prediction:
    """Whether the fixed part can be estimated is for the caller to say."""
    by_role = _related_effects(design, effects, records) | _class_effects(design, effects, records)
    of_records, slopes = np.split(effects.fixed, [design.background.shape[1]])
    terms = design.genotype_terms
    centred = design.genotype_values(records) - terms.centres

    def summed(*roles: Role) -> Floats:
        return sum((by_role[role] for role in roles if role in by_role), np.zeros(len(records)))

    background = (design.background @ of_records)[records] + terms.centres @ slopes
    background += summed("class", "spatial", "maternal")
    genetic = centred @ (slopes * terms.additive) + summed("genetic", "interaction")
    total = genetic + centred @ (slopes * ~terms.additive) + summed("nonadditive", "individual")
    return Prediction(background + total, genetic, background, total)


def trend_of(design: Design, effects: Effects, records: Ints) -> Floats:
    """The surface of each record's field at its plot."""
    is_spatial = np.array([column.spatial for column in design.record_terms.columns])
    slopes = effects.fixed[: len(is_spatial)] * is_spatial
    return np.asarray(design.background[records] @ slopes + _class_effects(design, effects, records).get("spatial", 0))


def _class_effects(design: Design, effects: Effects, records: Ints) -> dict[Role, Floats]:
    sums: dict[Role, Floats] = {}
    unrelated = effects.of("individual", "class", "spatial")
    for term in design.random:
        if loads := unrelated.get(term.name):
            values = loads.among(np.arange(len(term.kernel.ids))).values[:, 0]
            sums[term.role] = sums.get(term.role, 0) + (term.Z @ values)[records]
    return sums


def _related_effects(design: Design, effects: Effects, records: Ints) -> dict[Role, Floats]:
    individual = design.individual[records]
    dam = design.population.dam[records]
    rows = distinct(np.append(individual, dam))
    if not len(rows):
        return {}
    sums = {}
    for role, values in effects.of_relatives(design.population.kernels, rows).items():
        who = dam if role == "maternal" else individual
        column = design.environments.codes[records] if design.environments and role == "interaction" else 0
        sums[role] = np.where(who < 0, 0, values[np.searchsorted(rows, who), column])
    return sums
