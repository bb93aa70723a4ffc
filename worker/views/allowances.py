"""What a job's model allowed for, in words: a forgotten site or block spoils a result without any error."""

from collections.abc import Iterator

from kinfold.worker.methods import ModelSpec
from kinfold.worker.views.findings import Outcome, counted, listed


def model_of(outcome: Outcome) -> ModelSpec | None:
    """None for a job that names no model of its own, as `predict`."""
    return ModelSpec.model_validate(outcome.spec["model"]).innermost if "model" in outcome.spec else None


def allowances(model: ModelSpec | None) -> Iterator[str]:
    if model is None:
        return
    own = model.terms
    products = dict.fromkeys([*own.fixed_products, *own.random])
    terms = [" by ".join(product) for product in products]
    if own.gxe and own.gxe not in terms:
        terms.append(own.gxe)
    if own.gxe:
        terms.append(f"genotype by {own.gxe}")
    if own.spatial:
        terms.append("trends across the field")
    if own.maternal:
        terms.append("the dams' maternal genes")
    if not terms:
        yield (
            "The model allows for no site, year, block or other such effect. If the records differ in any, name its "
            "column in the model and run it again."
        )
    else:
        yield f"The model allows for {listed(terms) if len(terms) <= 10 else counted(len(terms), 'term')}."
