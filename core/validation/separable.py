"""Fits to a training set that cannot tell a model's variances apart: one season shows no variance of seasons."""

from numpy.random import Generator

from kinfold.core.arrays import Floats
from kinfold.core.errors import InputError, Notice, quoted
from kinfold.core.models.model import Fit, Model
from kinfold.core.validation.rebinding import random_terms, with_random_terms

INSEPARABLE = "inseparable_variances"


def separable_fit(model: Model, y: Floats, rng: Generator) -> tuple[Fit, list[Notice]]:
    """The model's fit or, failing that, one with as many of its random terms as these records can tell apart.

    That is the model which a breeder with only these records would have had to use.
    """
    if fit := _fit_if_separable(model, y, rng):
        return fit, []
    fit = with_random_terms(model, []).fit(y, rng)
    kept, dropped = list[str](), list[str]()
    for name in random_terms(model.design):
        if fuller := _fit_if_separable(with_random_terms(model, [*kept, name]), y, rng):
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
