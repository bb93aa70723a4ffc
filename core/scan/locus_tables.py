"""What a scan reports of its loci: the leads, their credible sets, and the trait by each lead's genotype."""

from dataclasses import replace

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import Notice, quoted
from kinfold.core.data.markers import Markers
from kinfold.core.scan.loci import MOST_LOCI, MOST_MARKERS, leads_of
from kinfold.core.scan.null import Null
from kinfold.core.scan.residuals import TEST_NAME


def locus_tables(null: Null, markers: Markers, sets: pl.DataFrame, lower_is_better: bool) -> dict[str, pl.DataFrame]:
    """Loci are numbered from the strongest."""
    leads = leads_of(sets).with_columns(locus=pl.int_range(1, pl.len() + 1))
    own = replace(markers, used=leads["lead"].to_numpy())
    sets = sets.join(leads.select("lead", "locus"), on="lead")
    members = _members(
        null, markers, sets.sort("locus", pl.col("row") != pl.col("lead"), -pl.col("probability"), "row")
    )
    return {
        "loci": _loci(null, own, leads, members, lower_is_better),
        "locus_markers": members,
        "locus_genotypes": _genotypes(null, own),
    }


def limit_notices(null: Null, sets: pl.DataFrame) -> list[Notice]:
    if not sets["cut_short"].any():
        return []
    message = (
        f"{quoted([null.trait])} may have more loci than `loci` lists, and its credible sets may lack markers. The "
        f"search takes at most {MOST_LOCI} loci from {MOST_MARKERS:,} markers, and fewer if the individuals are very "
        "few or very many. Check the scan's `inflation`."
    )
    return [Notice("loci_cut_short", message)]


def _members(null: Null, markers: Markers, sets: pl.DataFrame) -> pl.DataFrame:
    """Each of the `sets` starts with its lead."""
    own = replace(markers, used=sets["row"].to_numpy())
    parts = (replace(markers, used=each["row"].to_numpy()) for each in sets.partition_by("locus"))
    r_squared = np.concatenate([np.zeros(0), *(_r_squared(each.centred(null.analysed)) for each in parts)])
    return own.table.select(
        locus=sets["locus"],
        lead=markers.genotypes.markers["marker"].gather(sets["lead"]),
        marker="marker",
        chromosome="chromosome",
        position="position",
        r_squared=r_squared,
        probability=sets["probability"],
        neg_log10_p=sets["neg_log10_p"],
    )


def _r_squared(x: Floats) -> Floats:
    """Of each row with the first."""
    x -= x.mean(axis=1, keepdims=True)
    squares = np.einsum("ij,ij->i", x, x)
    return np.asarray(np.minimum((x @ x[0]) ** 2 / (squares * squares[0]), 1))


def _loci(null: Null, markers: Markers, leads: pl.DataFrame, members: pl.DataFrame, lower: bool) -> pl.DataFrame:
    sample = markers.among(null.analysed)
    placed = pl.col("position").filter(pl.col("chromosome").eq_missing(pl.col("chromosome").first()))
    spans = members.group_by("locus", maintain_order=True).agg(start=placed.min(), end=placed.max(), markers=pl.len())
    effect = leads["effect"].to_numpy()
    counted_is_better = pl.Series((effect > 0) != lower)
    return markers.table.select(
        locus=leads["locus"],
        marker="marker",
        chromosome="chromosome",
        position="position",
        start=spans["start"],
        end=spans["end"],
        markers=spans["markers"].cast(pl.Int64),
        effect_allele="effect_allele",
        other_allele="other_allele",
        effect=effect,
        se=leads["se"],
        p_value=10.0 ** -leads["neg_log10_p"].to_numpy(),
        neg_log10_p=leads["neg_log10_p"],
        test=leads.select(TEST_NAME).to_series(),
        favourable_allele=pl.when(counted_is_better).then("effect_allele").otherwise("other_allele"),
        favourable_frequency=np.where(counted_is_better, sample.frequency, 1 - sample.frequency),
        genetic_variance_share=null.genetic_share(effect**2 * sample.variance),
    )


def _genotypes(null: Null, leads: Markers) -> pl.DataFrame:
    # About a mean of -1, only a missing call reads as 0.
    dosage = np.rint(leads.centred(null.mean_records.individuals, means=np.full(len(leads), -1.0))).astype(np.int64) - 1
    locus, individual = np.nonzero(dosage >= 0)
    table = pl.DataFrame({"locus": locus + 1, "dosage": dosage[dosage >= 0], "y": null.mean_records.values[individual]})
    y = pl.col("y")
    quartiles = {"lower_quartile": 0.25, "median": 0.5, "upper_quartile": 0.75}
    classes = table.group_by("locus", "dosage").agg(
        individuals=pl.len().cast(pl.Int64),
        mean=y.mean(),
        minimum=y.min(),
        **{name: y.quantile(share, "linear") for name, share in quartiles.items()},
        maximum=y.max(),
    )
    return classes.sort("locus", "dosage")
