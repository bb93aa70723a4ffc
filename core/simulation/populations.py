"""Populations: individuals and their dosages at loci in linkage disequilibrium."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.random import Generator
from scipy.special import ndtri

from kinfold.core.base.arrays import Array, Bools, Floats, Ints
from kinfold.core.base.linear import slices
from kinfold.core.base.workspace import Progress

CHROMOSOME_CENTIMORGANS = 100
BASES_PER_CENTIMORGAN = 1_000_000
BLOCK_CALLS = 4_000_000


@dataclass(frozen=True)
class Population:
    """n individuals at p loci.

    `individuals` has `id` and, where there are families, `family`, `mother` and `father`.
    `loci` has `chromosome` and `position`. `dosages` is (n, p), in bytes.
    """

    individuals: pl.DataFrame
    loci: pl.DataFrame
    dosages: Array
    ploidy: int = field(default=2, kw_only=True)

    @property
    def genotyped(self) -> tuple[pl.DataFrame, Array]:
        """Those whose markers a breeder would have, and their dosages."""
        return self.individuals, self.dosages

    def dominance_terms(self, loci: Ints) -> Floats:
        """(n, loci): the pairs of unlike alleles, x(φ - x), less the part that is linear in x under random mating."""
        x = self.dosages[:, loci].astype(float)
        φ = self.ploidy
        p = x.mean(axis=0) / φ
        terms = 2 * p * (φ - 1) * x - x * (x - 1)
        return np.asarray(terms - terms.mean(axis=0))


def numbered(prefix: str, count: int) -> list[str]:
    """Names that sort in the order of their numbers: `L01` to `L12`."""
    return [f"{prefix}{number:0{len(str(count))}d}" for number in range(1, count + 1)]


def row_blocks(rows: int, columns: int) -> Iterator[slice]:
    """Slices of rows, each small enough to hold as floats."""
    return slices(rows, BLOCK_CALLS // columns)


@dataclass(frozen=True)
class Families:
    """Full-sib families of equal size, each from two inbred or outbred founders."""

    individuals: int = 400
    markers: int = 1000
    chromosomes: int = 10
    founders: int = 20
    families: int = 20
    inbred: bool = False
    linkage_range: float = 5.0
    ploidy: int = 2

    def draw(self, hidden_loci: int, rng: Generator, progress: Progress) -> Population:
        loci = evenly_spaced(self.markers + hidden_loci, self.chromosomes)
        gaps = centimorgans_from_previous(loci)
        haplotypes = founder_haplotypes(self.ploidy * self.founders, np.exp(-gaps / self.linkage_range), rng)
        founders = haplotypes.reshape(self.founders, self.ploidy, -1)
        crosses = np.array([rng.choice(self.founders, 2, replace=False) for _ in range(self.families)])
        family = np.arange(self.individuals) * self.families // self.individuals
        dosages = np.empty((self.individuals, len(loci)), np.uint8)
        for block in row_blocks(*dosages.shape):
            progress(block.start / self.individuals, "crossing the founders")
            dosages[block] = self.offspring(founders, crosses[family[block]], gaps, rng)
        return Population(self.pedigree(family, crosses), loci, dosages, ploidy=self.ploidy)

    def offspring(self, founders: Bools, parents: Ints, gaps: Floats, rng: Generator) -> Array:
        """Inbred offspring are doubled haploids: one gamete of the cross between two pure lines, twice."""
        if self.inbred:
            return 2 * gametes(founders[parents, 0], gaps, rng)
        return self.gametes_of(founders, parents[:, 0], gaps, rng) + self.gametes_of(founders, parents[:, 1], gaps, rng)

    def gametes_of(self, founders: Bools, parents: Ints, gaps: Floats, rng: Generator) -> Array:
        """A polyploid's sets of chromosomes pair at random in each meiosis, with no double reduction."""
        sets = np.tile(np.arange(self.ploidy), (len(parents), 1))
        pairs = np.split(rng.permuted(sets, axis=1), self.ploidy // 2, axis=1) if self.ploidy > 2 else [sets]
        return np.asarray(sum(gametes(founders[parents[:, None], pair], gaps, rng) for pair in pairs))

    def pedigree(self, family: Ints, crosses: Ints) -> pl.DataFrame:
        mother, father = np.array(numbered("P", self.founders))[crosses[family].T]
        names = np.array(numbered("F", self.families))[family]
        ids = numbered("L", self.individuals)
        return pl.DataFrame({"id": ids, "family": names, "mother": mother, "father": father})


def evenly_spaced(count: int, chromosomes: int) -> pl.DataFrame:
    chromosome, fraction = np.divmod((np.arange(count) + 0.5) * chromosomes / count, 1)
    position = 1 + fraction * CHROMOSOME_CENTIMORGANS * BASES_PER_CENTIMORGAN
    return pl.DataFrame({"chromosome": chromosome + 1, "position": position}).cast(pl.Int64)


def centimorgans_from_previous(loci: pl.DataFrame) -> Floats:
    """Infinite at the start of a chromosome."""
    gap = pl.col("position").diff().over("chromosome") / BASES_PER_CENTIMORGAN
    return loci.select(gap.fill_null(np.inf)).to_series().to_numpy()


def founder_haplotypes(count: int, ρ: Floats, rng: Generator) -> Bools:
    """(count, p) alleles: a Gaussian chain `z_j = ρ_j z_(j-1) + √(1 - ρ_j²) ε`, cut at each locus's frequency."""
    thresholds = ndtri(rng.uniform(0.1, 0.9, len(ρ)))
    z = np.zeros(count)
    alleles = np.empty((len(ρ), count), bool)
    for j, threshold in enumerate(thresholds):
        z = ρ[j] * z + np.sqrt(1 - ρ[j] ** 2) * rng.standard_normal(count)
        alleles[j] = z < threshold
    return np.ascontiguousarray(alleles.T)


def gametes(pairs: Bools, gaps: Floats, rng: Generator) -> Array:
    """One gamete from each of (n, 2, p) pairs of haplotypes, with Haldane's recombination `r = (1 - e^(-2d)) / 2`."""
    recombines = rng.random(pairs[:, 0].shape, np.float32) < (1 - np.exp(-2 * gaps / 100)) / 2
    return np.where(np.logical_xor.accumulate(recombines, axis=1), pairs[:, 0], pairs[:, 1]).astype(np.uint8)


@dataclass(frozen=True)
class LecturePopulation:
    """Gianola's unrelated individuals on one chromosome.

    Each individual draws its own probabilities of dosage 0, 1 and 2 from Dirichlet(`frequencies`), and uses them at
    every locus, which correlates the loci. At locus j those of 1 and 2 are first multiplied by `exp(-decay j)`.
    """

    individuals: int = 1000
    markers: int = 40
    frequencies: tuple[float, float, float] = (0.15, 0.25, 0.60)
    decay: float = 1.0

    def draw(self, hidden_loci: int, rng: Generator, progress: Progress) -> Population:
        dosages = np.empty((self.individuals, self.markers + hidden_loci), np.uint8)
        fading = np.exp(-self.decay * np.arange(dosages.shape[1]))
        for block in row_blocks(*dosages.shape):
            progress(block.start / self.individuals, "drawing genotypes")
            aa, Aa, AA = rng.dirichlet(self.frequencies, block.stop - block.start).T[:, :, None]
            u = rng.random(dosages[block].shape) * (aa + fading * (Aa + AA))
            dosages[block] = (u > aa).astype(np.uint8) + (u > aa + fading * Aa)
        individuals = pl.DataFrame({"id": numbered("L", self.individuals)})
        return Population(individuals, evenly_spaced(dosages.shape[1], 1), dosages)
