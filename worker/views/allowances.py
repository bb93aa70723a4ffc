"""What a job's model allowed for, in words: a forgotten site or block spoils a result without any error."""

from collections.abc import Iterator

from kinfold.worker.methods import ModelSpec
from kinfold.worker.methods.terms import Polynomial, as_product
from kinfold.worker.views.findings import Outcome, counted, listed


def model_of(outcome: Outcome) -> ModelSpec | None:
    """None for a job that names no model of its own, as `predict`."""
    return ModelSpec.model_validate(outcome.spec["model"]).innermost if "model" in outcome.spec else None


def allowances(model: ModelSpec | None) -> Iterator[str]:
    if model is None:
        return
    terms = [
        term.column if isinstance(term, Polynomial) else " by ".join(as_product(term))
        for term in (*(model.factors or ()), *model.random, *model.covariates)
    ]
    terms = list(dict.fromkeys([*terms, model.gxe])) if model.gxe else terms
    if not terms:
        yield (
            "The model allows for no site, year, block or other such effect. If the records differ in any, name its "
            "column in the model and run it again."
        )
    else:
        yield f"The model allows for {listed(terms) if len(terms) <= 10 else counted(len(terms), 'term')}."
