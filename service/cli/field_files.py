"""The demo's data in the shapes that come from a lab and a field, for the tutorial."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

from kinfold.core.simulation.simulate import Simulation

BLOCKS = 10
CHECKS = {"Check-A": 0.5, "Check-B": 1.5, "Check-C": -0.5}
"""Each check's merit, in genetic standard deviations."""
UNUSED_HAPMAP_COLUMNS = ("strand", "assembly#", "center", "protLSID", "assayLSID", "panelLSID", "QCcode")


def write_hapmap(program: Simulation, path: Path) -> None:
    """G is the allele that the dosages count."""
    calls = np.array(["AA", "AG", "GG"])[program.dosages]
    markers = program.markers.select(
        pl.col("marker").alias("rs#"),
        pl.lit("A/G").alias("alleles"),
        pl.col("chromosome").alias("chrom"),
        pl.col("position").alias("pos"),
        *(pl.lit("NA").alias(name) for name in UNUSED_HAPMAP_COLUMNS),
    )
    columns = dict(zip(program.individuals["id"], calls.tolist(), strict=True))
    markers.hstack(pl.DataFrame(columns)).write_csv(path, separator="\t")


def write_plots(records: pl.DataFrame, units: Mapping[str, tuple[float, float]], folder: Path) -> None:
    """Lays the records out in blocks of unequal soil, each with every check. `units` has each trait's mean and sd."""
    random = np.random.default_rng(0)
    lines = records.with_columns(block=1 + random.permutation(records.height) % BLOCKS, merit=pl.lit(0.0))
    means = records.group_by("environment", maintain_order=True).agg(pl.col(*units).mean())
    checks = means.join(pl.DataFrame({"block": range(1, BLOCKS + 1)}), how="cross", maintain_order="left_right").join(
        pl.DataFrame({"id": list(CHECKS), "merit": list(CHECKS.values())}), how="cross", maintain_order="left_right"
    )
    plots = pl.concat([lines, checks], how="diagonal").sort("environment", "block", maintain_order=True)
    block, is_check = plots.select(pl.struct("environment", "block").rle_id(), pl.col("id").is_in(list(CHECKS)))
    for trait, (_, sd) in units.items():
        soil = random.normal(size=block.n_unique())[block]
        noise = random.normal(size=plots.height) * is_check.to_numpy()
        plots = plots.with_columns((pl.col(trait) + sd * (pl.col("merit") + soil + noise)).round(2))
    plots = plots.select("environment", "block", pl.col("id").alias("entry_code"), "family", *units)
    plots.filter(~is_check).write_csv(folder / "plots.csv")
    plots.filter(is_check).write_csv(folder / "checks.csv")
