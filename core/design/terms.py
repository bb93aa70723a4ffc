"""The terms of a model, as data."""

from dataclasses import dataclass
from typing import Literal

from kinfold.core.kernels.genomic import Scaling

Product = tuple[str, ...]
"""Columns or markers taken together: multiplied if they are numbers, and combined if they are classes."""


@dataclass(frozen=True)
class Slope:
    columns: Product
    power: int = 1

    @property
    def name(self) -> str:
        return term_name(self.columns) + (f"^{self.power}" if self.power > 1 else "")


@dataclass(frozen=True)
class MarkerRule:
    """Fit the `top` markers of a scan of the training records, or those `significant` at this Bonferroni level."""

    top: int | None = None
    significant: float | None = None


@dataclass(frozen=True)
class Terms:
    """Without a `relationship` there is no genetic term, and the model is least squares.

    `individual_effect` is None to have one just when records repeat. A model that is `scanned` needs the genotypes of
    every individual, even where its own terms do not.
    """

    relationship: Literal["genomic", "pedigree", "kinship", "identity"] | None = "genomic"
    marker_scaling: Scaling = "centered"
    factors: tuple[Product, ...] = ()
    covariates: tuple[Slope, ...] = ()
    fixed_markers: tuple[Product, ...] = ()
    marker_rule: MarkerRule | None = None
    principal_components: int = 0
    random: tuple[Product, ...] = ()
    individual_effect: bool | None = None
    gxe: str | None = None
    residual_by: str | None = None
    weights: str | None = None
    unlinked: Literal["exclude", "fixed"] = "exclude"
    scanned: bool = False

    @property
    def uses_genotypes(self) -> bool:
        fixed = self.fixed_markers or self.marker_rule or self.principal_components
        return bool(fixed or self.scanned or self.relationship == "genomic")

    @property
    def classes(self) -> list[Product]:
        """The classifications that the random terms read."""
        return [*self.random, *((column,) for column in (self.gxe, self.residual_by) if column)]

    @property
    def further_variances(self) -> list[str]:
        """Those that the model is sure to have beside one genetic and one residual variance."""
        own = {"gxe": self.gxe, "individual": self.individual_effect, "residual_by": self.residual_by}
        return [*map(term_name, self.random), *(name for name, present in own.items() if present)]

    @property
    def columns(self) -> list[str]:
        """Every column of the records that the model reads."""
        products = [*self.factors, *(slope.columns for slope in self.covariates), *self.random]
        singles = [column for column in (self.gxe, self.residual_by, self.weights) if column]
        return list(dict.fromkeys([*(column for product in products for column in product), *singles]))


def term_name(product: Product) -> str:
    return ":".join(product)
