"""Fits to a training set that cannot tell a model's variances apart: one season shows no variance of seasons."""

from numpy.random import Generator

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.methods.method import Fit, Model

INSEPARABLE = "inseparable_variances"


def separable_fit(model: Model, y: Floats, rng: Generator) -> tuple[Fit, list[Notice]]:
    """The model's fit or, failing that, one with as many of its random terms as these records can tell apart.

    That is the model which a breeder with only these records would have had to use.
    """
    if fit := _fit_if_separable(model, y, rng):
        return fit, []
    fit = model.on(model.design.with_only([])).fit(y, rng)
    kept, dropped = list[str](), list[str]()
    for name in model.design.further_terms:
        if fuller := _fit_if_separable(model.on(model.design.with_only([*kept, name])), y, rng):
            fit = fuller
            kept.append(name)
        else:
            dropped.append(name)
    message = f"Those records cannot show the variance of {quoted(dropped)}, so they were fitted without it."
    return fit, [Notice("terms_dropped", message)]


def _fit_if_separable(model: Model, y: Floats, rng: Generator) -> Fit | None:
    try:
        return model.fit(y, rng)
    except InputError as error:
        if error.code != INSEPARABLE:
            raise
        return None
