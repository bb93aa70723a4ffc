"""Genetic architectures: which loci are QTL, and what they do to the traits."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from kinfold.core.base.arrays import Array, Floats, Ints
from kinfold.core.base.errors import InputError
from kinfold.core.simulation.populations import Population


@dataclass(frozen=True, kw_only=True)
class Genetics:
    """l QTL and k interacting pairs of them, acting on t traits in n individuals.

    `Q` is (n, l) dosages, and `loci` says where each QTL lies. `hidden` lists the loci that are not markers.
    `effects` and `dominance_effects` are (l, t), `pairs` (k, 2) and `pair_effects` (k, t). `additive`, `epistatic` and
    `dominance` are (n, t) values.
    """

    Q: Array
    loci: Ints
    hidden: Ints
    effects: Floats
    pairs: Ints
    pair_effects: Floats
    additive: Floats
    epistatic: Floats
    dominance_effects: Floats
    dominance: Floats
    residual_variance: float

    @property
    def total(self) -> Floats:
        return self.additive + self.epistatic + self.dominance


@dataclass(frozen=True)
class Polygenic:
    """QTL at random loci, with normal effects that give each trait a genetic variance of about 1.

    A pair's term is the product of its two centred dosages. `epistasis` is the pairs' share of the genetic variance,
    and `dominance` that of the dominance effects, whose mean is `heterosis` times their standard deviation.
    """

    qtl: int = 50
    heritability: float = 0.5
    genetic_correlation: float = 0.0
    epistasis: float = 0.0
    epistatic_pairs: int = 10
    dominance: float = 0.0
    heterosis: float = 0.0

    @property
    def hidden_loci(self) -> int:
        return self.qtl

    def draw(self, population: Population, traits: int, rng: Generator) -> Genetics:
        dosages = population.dosages
        loci = np.sort(rng.choice(dosages.shape[1], self.qtl, replace=False))
        W = dosages[:, loci] - dosages[:, loci].mean(axis=0)
        count = self.epistatic_pairs if self.epistasis else 0
        pairs = np.array([np.sort(rng.choice(self.qtl, 2, replace=False)) for _ in range(count)], int).reshape(-1, 2)
        products = W[:, pairs[:, 0]] * W[:, pairs[:, 1]]
        q = with_variance(max(1 - self.epistasis - self.dominance, 0), W, self.effects(self.qtl, traits, rng))
        w = with_variance(self.epistasis, products, self.effects(count, traits, rng))
        D = population.dominance_terms(loci) if self.dominance else W
        d = with_variance(self.dominance, D, self.heterosis + self.effects(self.qtl, traits, rng))
        return Genetics(
            Q=dosages[:, loci],
            loci=loci,
            hidden=loci,
            effects=q,
            pairs=pairs,
            pair_effects=w,
            dominance_effects=d,
            additive=W @ q,
            epistatic=products @ w,
            dominance=D @ d,
            residual_variance=1 / self.heritability - 1,
        )

    def effects(self, count: int, traits: int, rng: Generator) -> Floats:
        shared = rng.standard_normal((count, 1))
        own = rng.standard_normal((count, traits))
        return np.asarray(np.sqrt(self.genetic_correlation) * shared + np.sqrt(1 - self.genetic_correlation) * own)


def with_variance(variance: float, terms: Floats, effects: Floats) -> Floats:
    """The effects, scaled so that each column of `terms @ effects` has this variance."""
    if variance == 0:
        return np.zeros_like(effects)
    spread = (terms @ effects).std(axis=0)
    if not spread.all():
        raise InputError("no_variation", "The QTL do not vary in this population. Ask for more individuals or QTL.")
    return np.asarray(effects * np.sqrt(variance) / spread)


LECTURE_MARKER_PAIRS = np.array([(3, 37), (6, 34), (9, 31), (12, 28)]) - 1
LECTURE_EFFECTS = np.array([[1 / 2], [-1], [1 / 8], [1 / 2]])


@dataclass(frozen=True)
class LectureArchitecture:
    """Gianola's trait, `y = Q1/2 - Q2 + Q3/8 + Q4/2 - Q1 Q2 + e`.

    Each QTL is the mean of two markers, rounded to even as R does. It is placed at the first of them.
    """

    residual_variance: float = 1.0

    @property
    def hidden_loci(self) -> int:
        return 0

    def draw(self, population: Population, traits: int, rng: Generator) -> Genetics:
        Q = np.round(population.dosages[:, LECTURE_MARKER_PAIRS].mean(axis=2))
        q = np.tile(LECTURE_EFFECTS, traits)
        w = np.full((1, traits), -1.0)
        return Genetics(
            Q=Q.astype(np.uint8),
            loci=LECTURE_MARKER_PAIRS[:, 0],
            hidden=np.array([], int),
            effects=q,
            pairs=np.array([[0, 1]]),
            pair_effects=w,
            dominance_effects=np.zeros_like(q),
            additive=Q @ q,
            epistatic=(Q[:, [0]] * Q[:, [1]]) @ w,
            dominance=np.zeros((len(Q), traits)),
            residual_variance=self.residual_variance,
        )
