"""An individual's values for one trait, each a weighted sum of its effects in the terms of a model."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinfold.core.base.arrays import Floats
from kinfold.core.design.random import MATERNAL_ASPECTS
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.mixed.terms import Covariances, Role


@dataclass(frozen=True)
class Value:
    """Σ w'u. `weights` has the w (facets,) of each draw that counts, by the index of its term and its own."""

    weights: Mapping[tuple[int, int], Floats]

    def __add__(self, other: "Value") -> "Value":
        draws = dict.fromkeys([*self.weights, *other.weights])
        return Value({draw: np.add(self.weights.get(draw, 0), other.weights.get(draw, 0)) for draw in draws})

    def __mul__(self, multiple: float) -> "Value":
        return Value({draw: multiple * weights for draw, weights in self.weights.items()})

    def __sub__(self, other: "Value") -> "Value":
        return self + other * -1

    def __iter__(self) -> Iterator[tuple[int, int, Floats]]:
        return ((index, draw, weights) for (index, draw), weights in self.weights.items() if weights.any())


NOTHING = Value({})


@dataclass(frozen=True)
class Values:
    """Of trait j, on the engine's scale."""

    assembly: Assembly
    j: int

    @cached_property
    def genetic(self) -> Value:
        """The breeding value. Where environments are correlated, it is the mean over those with records."""
        if not self.assembly.design.terms.has_correlated_environments:
            return self._sum("genetic")
        own = [value for value in self._recorded_environments if value is not None]
        return sum(own, NOTHING) * (1 / len(own))

    @cached_property
    def nonadditive(self) -> Value:
        return self._sum("nonadditive")

    @cached_property
    def individual(self) -> Value:
        """Nothing for a trait without repeated records, in which it is a part of the residual."""
        return self._sum("individual") if self.assembly.trainings[self.j].individual_effect else NOTHING

    @cached_property
    def maternal(self) -> Value:
        return self._sum("genetic", aspect=1) if self.assembly.random[0].aspects == MATERNAL_ASPECTS else NOTHING

    @cached_property
    def environments(self) -> list[Value]:
        """The value in each. In one without records it is the breeding value."""
        return [self.genetic if value is None else value for value in self._recorded_environments]

    @property
    def unrecorded_environments(self) -> list[bool]:
        return [value is None for value in self._recorded_environments]

    def variances(self, value: Value, covariances: Covariances) -> dict[str, float]:
        """What multiplies Kii in its variance, by the name of each kernel."""
        variances: dict[str, float] = defaultdict(float)
        for (index, _), weights in value.weights.items():
            variances[self.assembly.random[index].kernel_name] += float(weights @ covariances[index] @ weights)
        return dict(variances)

    def effect_variances(self, covariances: Covariances) -> dict[str, float]:
        """In the trait's own units, and named as in `Effects`. That of `gxe` is the mean over the environments."""
        classes = self._sum("class") + self._sum("spatial") + self._sum("individual")
        variances = self.variances(self.genetic + self.nonadditive + classes, covariances)
        if self.maternal.weights:
            variances["maternal"] = self.variances(self.maternal, covariances)["genetic"]
        if deviations := [value - self.genetic for value in self._recorded_environments if value is not None]:
            variances["gxe"] = float(np.mean([sum(self.variances(own, covariances).values()) for own in deviations]))
        return {name: float(self.assembly.scales[self.j] ** 2 * variance) for name, variance in variances.items()}

    @cached_property
    def _recorded_environments(self) -> list[Value | None]:
        environments = self.assembly.design.environments
        if environments is None:
            return []
        training = self.assembly.trainings[self.j]
        recorded = set(environments.codes[training.records[training.individual >= 0]].tolist())
        return [self._in(code) if code in recorded else None for code in range(len(environments.classes.levels))]

    def _in(self, environment: int) -> Value:
        correlated = self.assembly.design.terms.has_correlated_environments
        value = self._sum("genetic", aspect=environment if correlated else 0)
        for index, term in enumerate(self.assembly.random):
            if term.draws or term.environment == environment:
                value += self._effect(index, draw=environment if term.draws else 0)
        return value

    def _sum(self, role: Role, aspect: int = 0) -> Value:
        indices = [index for index, term in enumerate(self.assembly.random) if term.role == role]
        return sum((self._effect(index, aspect) for index in indices), NOTHING)

    def _effect(self, index: int, aspect: int = 0, draw: int = 0) -> Value:
        return Value({(index, draw): self.assembly.is_facet(index, aspect, self.j).astype(float)})
