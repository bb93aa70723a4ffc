"""What a report says of hybrids' parents, of environments, and of the genetic trend."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from kinfold.worker.jobs.fit.values import in_order
from kinfold.worker.views.findings import Finding, Outcome, Row, excerpt, listed, number

POOR_AGREEMENT = 0.5
CLOSE_AGREEMENT = 0.8
"""Mean genetic correlations among environments. Under the second, ranks change enough to matter (Robertson 1959)."""


def further_findings(summary: Row, outcome: Outcome) -> Iterator[Finding]:
    trait = summary["trait"]
    if outcome.has("combining_ability"):
        yield from _best_lines(trait, outcome.table("combining_ability", trait=trait))
    if outcome.has("environment_correlations"):
        yield from _agreement(summary, outcome.table("environment_correlations", trait=trait))
    if outcome.has("trend"):
        yield from _progress(trait, outcome.table("trend", trait=trait), outcome.spec["trend"])


def _best_lines(trait: str, lines: pl.DataFrame) -> Iterator[Finding]:
    details = ["A line's general combining ability (gca) is what it adds to any hybrid. Use it to choose parents."]
    for (pool,), rows in lines.partition_by("pool", as_dict=True).items():
        if (ranked := in_order(rows))["rank"].n_unique() > 1:
            best = excerpt(f"Best lines of {pool}", ranked, "rank", "id", "gca", "lower", "upper", "reliability")
            headline = f"{trait}: {listed(ranked['id'].head(3))} combine best of the {ranked.height:,} lines of {pool}"
            yield Finding(headline, details, excerpt=best)


def _agreement(summary: Row, correlations: pl.DataFrame) -> Iterator[Finding]:
    pairs = correlations.filter(pl.col("environment") != pl.col("other_environment")).drop_nulls("correlation")
    if pairs.is_empty():
        return
    mean = float(pairs["correlation"].to_numpy().mean())
    advice = (
        "The best candidates overall are then not the best everywhere: see environment_predictions."
        if mean < CLOSE_AGREEMENT
        else "Candidates then rank much alike everywhere."
    )
    details = [f"{advice} A candidate's stability is how far its value moves among them, so lower is steadier."]
    if rank := summary.get("gxe_rank"):
        details.append(f"They are described by {rank} common factor{'s' * (rank > 1)}, and a variance for each.")
    by_environment = pairs.group_by("environment", maintain_order=True).agg(mean_correlation=pl.mean("correlation"))
    differ = np.ptp(by_environment["mean_correlation"].to_numpy()) > 1e-6
    least = excerpt("Environments least like the others", by_environment.sort("mean_correlation"), most=5)
    headline = f"{summary['trait']}: the mean genetic correlation between environments is {mean:.2f}"
    yield Finding(headline, details, "caution" if mean < POOR_AGREEMENT else "plain", least if differ else None)


def _progress(trait: str, trend: pl.DataFrame, column: str) -> Iterator[Finding]:
    if trend.height < 2:
        return
    first, last = trend.row(0, named=True), trend.row(-1, named=True)
    change = last["genetic_value"] - first["genetic_value"]
    details = []
    if "inbreeding" in trend:
        details.append(f"Mean inbreeding went from {first['inbreeding']:.1%} to {last['inbreeding']:.1%}.")
    headline = (
        f"{trait}: the mean breeding value {'rose' if change >= 0 else 'fell'} by {number(abs(change))} from {column} "
        f"{first['level']} to {last['level']}"
    )
    latest = trend.reverse()
    yield Finding(
        headline, details, excerpt=excerpt("Trend", latest, "level", "individuals", "genetic_value", "inbreeding")
    )
