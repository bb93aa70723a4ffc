"""The answer of a `fit` or `predict` job: who ranks first, and how far to trust that."""

from collections.abc import Iterator

import polars as pl

from kinfold.service.report.story import Finding, Outcome, Row, excerpt, listed, number

LOW_RELIABILITY = 0.3
COLUMNS = ("rank", "id", "genetic_value", "lower", "upper", "reliability", "records", "predicted")


def findings(outcome: Outcome) -> Iterator[Finding]:
    if outcome.has("index"):
        yield by_index(outcome)
    for summary in outcome.table("summary").iter_rows(named=True):
        if (
            outcome.has("predictions")
            and (rows := outcome.table("predictions", trait=summary["trait"]))["rank"].count()
        ):
            yield by_trait(summary, in_order(rows))
        else:
            yield unranked(summary, outcome)


def in_order(candidates: pl.DataFrame) -> pl.DataFrame:
    return candidates.drop_nulls("rank").sort("rank", maintain_order=True)


def leaders(candidates: pl.DataFrame) -> str:
    if candidates.height <= 3:
        return f"{candidates['id'][0]} ranks first of {candidates.height}"
    return f"{listed(candidates['id'].head(3))} rank highest of {candidates.height:,}"


def by_index(outcome: Outcome) -> Finding:
    candidates = in_order(outcome.table("index"))
    if candidates["index"].n_unique() <= 1 and candidates.height != 1:
        return Finding("The selection index does not tell the candidates apart", tone="caution")
    weights = listed(f"{trait} {weight:g}" for trait, weight in outcome.spec["index"]["weights"].items())
    unit = "genetic standard deviation" if outcome.spec["index"]["scale"] == "genetic_sd" else "unit of each trait"
    return Finding(
        f"Selection index: {leaders(candidates)}",
        [f"The weights, per {unit}, are {weights}."],
        excerpt=excerpt("Best by the index", candidates, "rank", "id", "index"),
    )


def by_trait(summary: Row, candidates: pl.DataFrame) -> Finding:
    best = excerpt("Best candidates", candidates, *COLUMNS)
    reliability = candidates.head(best.rows.height).select(pl.col("reliability").mean()).item()
    doubt = (
        ", but the fit did not converge"
        if summary.get("converged") is False
        else ", but the order is very uncertain"
        if reliability is not None and reliability < LOW_RELIABILITY
        else ""
    )
    details = [*direction(candidates), *model_fit(summary), *trust(reliability)]
    return Finding(f"{summary['trait']}: {leaders(candidates)}{doubt}", details, "caution" if doubt else "good", best)


def direction(candidates: pl.DataFrame) -> Iterator[str]:
    values = candidates["genetic_value"].to_numpy()
    if len(values) >= 20:
        gain = values[:10].mean() - values.mean()
        side = "above" if gain > 0 else "below"
        yield f"The ten best are predicted to lie {number(abs(gain))} {side} the average, in the trait's units."


def model_fit(summary: Row) -> Iterator[str]:
    if summary.get("heritability") is not None:
        error = f" (standard error {summary['heritability_se']:.2f})" if summary.get("heritability_se") else ""
        yield f"The heritability of a single record is {summary['heritability']:.2f}{error}."
    if summary.get("r_squared") is not None:
        yield f"The model explains {summary['r_squared']:.0%} of the variation in the records it was fitted to."


def trust(reliability: float | None) -> Iterator[str]:
    if reliability is not None:
        yield (
            f"The best candidates have a mean reliability of {reliability:.2f}, on a scale from 0 (nothing known) to 1 "
            "(known exactly). That is the model's own estimate: a validate job tests it against records held back."
        )


def unranked(summary: Row, outcome: Outcome) -> Finding:
    """A model of fixed effects alone, or one whose genetic variance came out as zero."""
    if not outcome.has("coefficients") or summary.get("r_squared") is None:
        reason = "The model gives no genetic differences between them, so selecting on it would gain nothing."
        return Finding(f"{summary['trait']}: the candidates cannot be ranked", [reason, *model_fit(summary)], "caution")
    terms = outcome.table("coefficients", trait=summary["trait"])
    return Finding(
        f"{summary['trait']}: the model explains {summary['r_squared']:.0%} of the variation in its records",
        ["It has no genetic term, so it ranks nobody. It will explain less in records that it has not seen."],
        excerpt=excerpt("Coefficients", terms, "term", "estimate", "se", "p_value"),
    )
