"""The columns of X: those read from the records, and those computed from the genotypes."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Array, Bools, Floats, Ints
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.data.markers import Markers
from kinfold.core.data.records import Records, positions
from kinfold.core.design.classes import Classes
from kinfold.core.design.spatial import Surfaces
from kinfold.core.design.terms import Product, Slope, term_name
from kinfold.core.kernels.dominance import heterozygosity
from kinfold.core.kernels.genomic import Features, Scaling, marker_scales
from kinfold.core.mixed.terms import incidence_matrix

MOST_COLUMNS = 5000
MOST_CELLS = 2**28


@dataclass(frozen=True)
class Column:
    """A factor has a column for each level, and each fit takes its first `level` with records as the reference.

    The flags tell the kinds of term apart, since a user's column may have any name.
    """

    name: str
    term: str
    level: bool = False
    genetic: bool = False
    unlinked: bool = False
    spatial: bool = False


@dataclass(frozen=True)
class RecordTerms:
    """The intercept, factors, covariates, the slopes of the fields, and an effect for each `unlinked` individual."""

    factors: tuple[Classes, ...] = ()
    covariates: tuple[Slope, ...] = ()
    unlinked: tuple[str, ...] = ()
    surfaces: Surfaces | None = None

    @cached_property
    def columns(self) -> list[Column]:
        return [
            Column("intercept", "intercept"),
            *(Column(f"{each.name}[{label}]", each.name, level=True) for each in self.factors for label in each.labels),
            *(Column(slope.name, slope.name) for slope in self.covariates),
            *(Column(name, "spatial", spatial=True) for name in (self.surfaces.slope_names if self.surfaces else ())),
            *(Column(f"unlinked[{name}]", "unlinked", unlinked=True) for name in self.unlinked),
        ]

    @property
    def needs_columns(self) -> bool:
        """Whether a new record must say more than whose it is."""
        return bool(self.factors or self.covariates)

    def values(self, records: Records) -> csr_array:
        """(records, columns). A missing value or an unseen level makes the row's intercept NaN."""
        check_size(len(records), len(self.covariates))
        codes = [factor.codes(records) for factor in self.factors]
        slopes = np.array([_slope(records, slope) for slope in self.covariates]).reshape(-1, len(records)).T
        unknown = np.isnan(slopes).any(axis=1) | np.any([each < 0 for each in codes], axis=0)
        parts = [
            csr_array(np.where(unknown, np.nan, 1)[:, None]),
            *(incidence_matrix(each, len(factor.levels)) for each, factor in zip(codes, self.factors, strict=True)),
            csr_array(np.nan_to_num(slopes)),
        ]
        if self.surfaces:
            parts.append(self.surfaces.slopes(records))
        if self.unlinked:
            parts.append(incidence_matrix(positions(records.ids, self.unlinked), len(self.unlinked)))
        return csr_array(sparse.hstack(parts, format="csr"))


def check_size(records: int, columns: int) -> None:
    """Of the columns of X that are held dense. A factor may have any number of levels."""
    if columns > MOST_COLUMNS or records * columns > MOST_CELLS:
        raise InputError(
            "too_many_fixed_effects",
            f"The model has {columns:,} slopes on {records:,} records; the limits are {MOST_COLUMNS:,}, and "
            f"{MOST_CELLS:,} for the product of the two. Use fewer covariates, fixed markers or parent groups.",
        )


def _slope(records: Records, slope: Slope) -> Floats:
    with np.errstate(over="ignore"):
        values = np.prod([records.numbers(column) for column in slope.columns], axis=0) ** slope.power
    if (np.abs(values) > 1e100).any():
        raise InputError("term_too_large", f"The term {quoted([slope.name])} passes 1e100. Rescale its columns.")
    return np.asarray(values)


@dataclass(frozen=True)
class GenotypeTerms:
    """Slopes on an individual's genes: its heterozygosity, parent groups, principal components and chosen markers.

    Their part of a fit counts towards the genetic value, and that of heterozygosity towards the total value alone.
    `loadings` is (markers, components). `centres` is each column's mean over the genotyped, or over the pedigree.
    """

    loadings: Floats
    scaling: Scaling
    products: tuple[Product, ...]
    centres: Floats
    heterozygosity: bool = False
    groups: tuple[str, ...] = ()

    @classmethod
    def none(cls, scaling: Scaling = "centered") -> "GenotypeTerms":
        return cls(np.zeros((0, 0)), scaling, (), np.zeros(0))

    @property
    def columns(self) -> list[Column]:
        names = [*(f"PC{k + 1}" for k in range(self.loadings.shape[1])), *map(term_name, self.products)]
        return [
            *[Column("heterozygosity", "heterozygosity", genetic=True)] * self.heterozygosity,
            *(Column(f"group[{name}]", "group", genetic=True) for name in self.groups),
            *(Column(name, name, genetic=True) for name in names),
        ]

    @property
    def additive(self) -> Bools:
        """The columns that count towards the genetic value."""
        return np.arange(len(self.centres)) >= self.heterozygosity

    def split(self, values: Array) -> tuple[Array, Array, Array]:
        """From a value for each column: those of the groups, of the components, and of the markers."""
        ends = np.cumsum([self.heterozygosity, len(self.groups), self.loadings.shape[1]])
        _, of_groups, of_components, of_markers = np.split(values, ends)
        return of_groups, of_components, of_markers

    def values(self, markers: Markers | None, individuals: Ints, shares: Floats) -> Floats:
        """(individuals, columns), given their `shares` of the groups. A missing call takes its marker's mean."""
        if markers is None:
            return shares
        parts = [heterozygosity(markers, individuals)[:, None], shares] if self.heterozygosity else [shares]
        if self.loadings.shape[1]:
            parts.append(Features(markers, marker_scales(markers, self.scaling), individuals).times(self.loadings))
        return np.hstack([*parts, marker_products(markers, self.products, individuals)])

    def adding(self, products: tuple[Product, ...], centres: Floats) -> "GenotypeTerms":
        return replace(self, products=self.products + products, centres=np.append(self.centres, centres))


def marker_products(markers: Markers, products: tuple[Product, ...], individuals: Ints) -> Floats:
    """(individuals, products)."""
    values = np.ones((len(products), len(individuals)))
    if products:
        names = list(dict.fromkeys(name for product in products for name in product))
        named = markers.named(names)
        dosages = dict(zip(names, named.centred(individuals) + named.means[:, None], strict=True))
        for row, product in zip(values, products, strict=True):
            for name in product:
                row *= dosages[name]
    return values.T
