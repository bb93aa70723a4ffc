"""Plots to check a dataset by."""

from functools import partial

import polars as pl

from kinfold.worker.views.plots.marks import BLUE, bars, histogram, points
from kinfold.worker.views.plots.plot import Panel, Plot


def spread(column: str, title: str, counted: str, panel: Panel) -> None:
    histogram(panel, panel.rows[column], title, counted.capitalize())


def spread_of(name: str, table: str, column: str, title: str, caption: str) -> Plot:
    return Plot(name, table, (column,), partial(spread, column, title, table), caption)


def individual_quality(panel: Panel) -> None:
    points(panel, panel.rows["call_rate"], panel.rows["heterozygosity"])
    panel.axes.set(xlabel="Call rate of an individual", ylabel="Heterozygosity")


def trait_histogram(panel: Panel) -> None:
    bars(panel, *(column.to_numpy() for column in panel.rows["lower", "upper", "records"]))
    panel.axes.set(xlabel="Value", ylabel="Records")


def generations(panel: Panel) -> None:
    counts = panel.rows.group_by("generation").agg(pl.len())
    panel.axes.bar(counts["generation"], counts["len"], color=BLUE)
    panel.axes.locator_params(integer=True)
    panel.axes.set(xlabel="Generation", ylabel="Individuals")


PLOTS = (
    spread_of(
        "marker_call_rate",
        "markers",
        "call_rate",
        "Call rate of a marker",
        "Markers far left have failed.",
    ),
    spread_of(
        "allele_frequency",
        "markers",
        "minor_allele_frequency",
        "Minor allele frequency",
        "Markers near 0 hardly vary, and carry little information.",
    ),
    spread_of(
        "marker_heterozygosity",
        "markers",
        "heterozygosity",
        "Heterozygosity of a marker",
        "A marker that is heterozygous in nearly everyone probably reads two loci.",
    ),
    spread_of(
        "individual_call_rate",
        "individuals",
        "call_rate",
        "Call rate of an individual",
        "Individuals far left had poor DNA.",
    ),
    Plot(
        "individual_heterozygosity",
        "individuals",
        ("call_rate", "heterozygosity"),
        individual_quality,
        "An individual well above the others may be a mixed sample, or an outcross among inbred lines.",
    ),
    Plot(
        "traits",
        "histograms",
        ("lower", "upper", "records"),
        trait_histogram,
        "Lone bars far from the rest may be typing errors, or codes for a missing value.",
    ),
    Plot("generations", "individuals", ("generation",), generations, "How deep the pedigree goes."),
    spread_of(
        "self_relationship",
        "individuals",
        "diagonal",
        "Relationship of an individual with itself",
        "On the usual scale this is 1 for an outbred individual and 2 for an inbred line.",
    ),
    spread_of(
        "closest_relationship",
        "individuals",
        "closest_relationship",
        "Relationship with the closest relative",
        "Values as high as the diagonal point to duplicate samples.",
    ),
)
