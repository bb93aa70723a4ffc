"""The terms of a model, as data."""

from dataclasses import dataclass, replace
from typing import Literal

from kinfold.core.kernels.genomic import Scaling

Product = tuple[str, ...]
"""Columns or markers taken together: multiplied if they are numbers, and combined if they are classes."""
RelationshipName = Literal["genomic", "pedigree", "single_step", "kinship", "identity"]
GxeCovariance = Literal["uniform", "diagonal", "factor_analytic", "unstructured"]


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
class Spatial:
    """The columns that place a plot in its field, and those that tell fields apart. `by` is None if nobody said."""

    row: str
    column: str
    by: Product | None = None

    @property
    def columns(self) -> Product:
        return (self.row, self.column, *(self.by or ()))


@dataclass(frozen=True)
class TraitTerms:
    """What one trait has beside the terms of all."""

    trait: str
    factors: tuple[Product, ...] = ()
    covariates: tuple[Slope, ...] = ()
    weights: str | None = None


@dataclass(frozen=True)
class Terms:
    """Without a `relationship` there is no genetic term, and without random terms either the model is least squares.

    `individual_effect` is None to have one just when records repeat. A model that is `scanned` needs the genotypes of
    every individual, even where its own terms do not. `nonadditive` has any of dominance, epistasis and gaussian.
    `forms_kernel` is its method's, for estimating costs.
    """

    relationship: RelationshipName | None = "genomic"
    marker_scaling: Scaling = "centered"
    pedigree_weight: float = 0.05
    nonadditive: tuple[str, ...] = ()
    parents: Product = ()
    maternal: str | None = None
    factors: tuple[Product, ...] = ()
    covariates: tuple[Slope, ...] = ()
    fixed_markers: tuple[Product, ...] = ()
    marker_rule: MarkerRule | None = None
    principal_components: int = 0
    random: tuple[Product, ...] = ()
    spatial: Spatial | None = None
    individual_effect: bool | None = None
    gxe: str | None = None
    gxe_covariance: GxeCovariance = "uniform"
    gxe_rank: int | None = None
    residual_by: str | None = None
    weights: str | None = None
    by_trait: tuple[TraitTerms, ...] = ()
    unlinked: Literal["exclude", "fixed"] = "exclude"
    scanned: bool = False
    forms_kernel: bool = True

    @property
    def uses_genotypes(self) -> bool:
        fixed = self.fixed_markers or self.marker_rule or self.principal_components
        return bool(fixed or self.scanned or self.related_by_markers)

    @property
    def related_by_markers(self) -> bool:
        return self.relationship in ("genomic", "single_step")

    @property
    def uses_pedigree(self) -> bool:
        return self.relationship in ("pedigree", "single_step")

    @property
    def related_by(self) -> str | None:
        """The kind of dataset, other than genotypes, from which the relationships come."""
        if self.uses_pedigree:
            return "pedigree"
        return "kinship" if self.relationship == "kinship" else None

    @property
    def has_correlated_environments(self) -> bool:
        """Whether a covariance matrix among the environments takes the place of the main genetic effect."""
        return bool(self.gxe) and self.gxe_covariance in ("factor_analytic", "unstructured")

    @property
    def classes(self) -> list[Product]:
        """The classifications that the random terms read."""
        return [*self.random, *((column,) for column in (self.gxe, self.residual_by) if column)]

    @property
    def further_variances(self) -> list[str]:
        """Those that the model is sure to have beside one genetic and one residual variance."""
        own = {
            "gxe": self.gxe,
            "individual": self.individual_effect,
            "residual_by": self.residual_by,
            "maternal": self.maternal,
            "sca": self.parents,
            "spatial": self.spatial,
        }
        return [*map(term_name, self.random), *self.nonadditive, *(name for name, present in own.items() if present)]

    @property
    def shared(self) -> "Terms":
        """Those that every trait has."""
        return replace(self, by_trait=())

    def of_trait(self, trait: str) -> "Terms":
        own = next((each for each in self.by_trait if each.trait == trait), TraitTerms(trait))
        return replace(
            self.shared,
            factors=(*own.factors, *(each for each in self.factors if each not in own.factors)),
            covariates=(*own.covariates, *self.covariates),
            weights=own.weights or self.weights,
        )

    @property
    def fixed_products(self) -> list[Product]:
        """The columns of each factor and each covariate, of any trait."""
        factors = [*self.factors, *(product for own in self.by_trait for product in own.factors)]
        slopes = [*self.covariates, *(slope for own in self.by_trait for slope in own.covariates)]
        return [*factors, *(slope.columns for slope in slopes)]

    @property
    def columns(self) -> list[str]:
        """Every column of the records that the model reads, for any trait."""
        products = [*self.fixed_products, *self.random, self.parents, self.spatial.columns if self.spatial else ()]
        singles = [self.gxe, self.residual_by, self.maternal, self.weights, *(own.weights for own in self.by_trait)]
        return list(dict.fromkeys([*(column for product in products for column in product), *filter(None, singles)]))


def term_name(product: Product) -> str:
    return ":".join(product)
