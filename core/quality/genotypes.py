"""Call rate, allele frequency and heterozygosity, by marker and by individual."""

import polars as pl

from kinfold.core.base.errors import Notice, quoted
from kinfold.core.data.genotypes import Genotypes
from kinfold.core.data.tally import Tally

LOW_CALL_RATE = 0.5


def marker_quality(genotypes: Genotypes, tally: Tally) -> pl.DataFrame:
    called = pl.col("called")
    frequency = pl.when(called > 0).then(pl.col("mean") / genotypes.ploidy)
    return genotypes.markers.with_columns(tally.markers()["heterozygous"]).select(
        "marker",
        "chromosome",
        "position",
        "effect_allele",
        "other_allele",
        call_rate=called / len(genotypes.ids),
        frequency=frequency,
        minor_allele_frequency=pl.min_horizontal(frequency, 1 - frequency),
        heterozygosity=_heterozygosity(genotypes.ploidy),
    )


def individual_quality(genotypes: Genotypes, tally: Tally) -> pl.DataFrame:
    called = pl.col("called")
    return tally.individuals().select(
        id=pl.Series(genotypes.ids),
        call_rate=called / len(genotypes.markers),
        frequency=pl.when(called > 0).then(pl.col("total") / called / genotypes.ploidy),
        heterozygosity=_heterozygosity(genotypes.ploidy),
    )


def poorly_called(individuals: pl.DataFrame) -> list[Notice]:
    poor = individuals.filter(pl.col("call_rate") < LOW_CALL_RATE).sort("call_rate", "id")["id"]
    message = (
        f"Over half of the calls are missing for {len(poor):,} of the individuals: {quoted(poor)}. A call that a job "
        "does not impute counts as the marker's mean, which pulls its individual towards the average."
    )
    return [Notice("low_call_rate", message)] if len(poor) else []


def _heterozygosity(ploidy: int) -> pl.Expr:
    return pl.when((pl.col("called") > 0) & pl.lit(ploidy > 1)).then(pl.col("heterozygous") / pl.col("called"))
