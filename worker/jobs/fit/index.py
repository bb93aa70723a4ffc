"""The selection index, which `fit` and `predict` share."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from pydantic import Field

from kinfold.core.base.errors import InputError, quoted
from kinfold.worker.specs.base import Name, Schema
from kinfold.worker.specs.data import Direction


class Index(Schema):
    """One score for each individual: the weighted sum of the values that `rank_by` names. The highest ranks first."""

    weights: dict[Name, Annotated[float, Field(ge=-1e12, le=1e12)]] = Field(min_length=1, max_length=100)
    """How much each trait counts. A negative weight favours low values, as does any weight on a trait whose
    `direction` is `lower`."""
    scale: Literal["genetic_sd", "raw"] = "genetic_sd"
    """`genetic_sd` first puts the traits on one scale, so that weights are relative importance. With `raw` a weight is
    the worth of one unit of its trait."""

    def check(self, traits: Sequence[str]) -> None:
        if strangers := [trait for trait in self.weights if trait not in traits]:
            message = f"`index.weights` names {quoted(strangers)}, but the fit's traits are {quoted(traits, 12)}."
            raise InputError("unknown_trait", message)
        if not any(self.weights.values()):
            raise InputError("empty_index", "Every weight of `index` is 0. Give some trait a weight.")

    def raw_weights(self, sds: Mapping[str, float], direction: Mapping[str, Direction]) -> dict[str, float]:
        """Per unit of each trait, given the `sds` of its ranked value. One that does not vary has nothing to add."""
        signed = {trait: -abs(w) if direction.get(trait) == "lower" else w for trait, w in self.weights.items()}
        if self.scale == "raw":
            return signed
        return {trait: w / sds[trait] if sds[trait] > 0 else 0.0 for trait, w in signed.items()}
