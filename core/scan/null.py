"""A null model of a scan, reduced to the plain arrays that testing markers needs."""

from dataclasses import dataclass

import numpy as np

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import Notice
from kinfold.core.design.terms import Product
from kinfold.core.fitting.reported import Variances
from kinfold.core.scan.per_marker import RatioGrid
from kinfold.core.scan.residuals import Shape
from kinfold.core.scan.scanner import Scanner
from kinfold.core.scan.selection import Choice
from kinfold.core.screening.outliers import Outlier


@dataclass(frozen=True)
class MeanRecords:
    """The mean record of each of these columns of the genotypes, adjusted for the factors and covariates."""

    individuals: Ints
    values: Floats


@dataclass(frozen=True)
class Null:
    """One trait's model without the tested marker, at one heritability if there is a grid of them.

    `analysed` are the genotypes' columns that count. `terms` are the fixed effects reported, with estimates `beta` and
    Var(β̂) = σe² root root'. `fixed_markers` are all that the model fits, whether named or chosen by a rule.
    `genetic_variance` is among the analysed individuals, and `choice` is the scan by which a rule chose.
    """

    trait: str
    grid_value: float | None
    records: int
    analysed: Ints
    variances: Variances
    terms: list[str]
    beta: Floats
    root: Floats
    fixed_markers: tuple[Product, ...]
    scanner: Scanner
    ratios: RatioGrid | None
    notices: tuple[Notice, ...]
    unresolved: bool
    shape: Shape
    genetic_variance: float
    choice: Choice | None
    outliers: list[Outlier]
    mean_records: MeanRecords

    @property
    def cofactors(self) -> int:
        """How many markers a rule or `multi_locus` chose. They are the last of the `terms`."""
        return self.choice.cofactors if self.choice else 0

    def genetic_share(self, variance: Floats) -> Floats:
        """A ratio of two estimates, so it is held between 0 and 1. NaN where there is no genetic variance."""
        return np.asarray(np.clip(variance / (self.genetic_variance or np.nan), 0, 1))
