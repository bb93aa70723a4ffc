"""How the candidates compare with the checks: those that the job names, and any without relationships."""

from collections.abc import Iterator

import polars as pl

from kinfold.worker.jobs.fit.values import Value
from kinfold.worker.views.allowances import model_of
from kinfold.worker.views.findings import Finding, Outcome, counted, excerpt, listed, number

CHECK_TERM = r"(?s)^unlinked\[(.*)\]$"
NONE = pl.DataFrame(schema={"id": pl.String, "estimate": pl.Float64, "se": pl.Float64})


def against_checks(trait: str, predictions: pl.DataFrame, total: Value, outcome: Outcome) -> Iterator[Finding]:
    """On the total values, since the effect of a check without relationships is all that it shows."""
    ranked = total.ranked(predictions)
    named = outcome.spec.get("checks", [])
    unlinked = _unlinked(trait, outcome)
    if strangers := sorted(set(named) - {*ranked.filter(pl.col("id").is_in(named))["id"], *unlinked["id"]}):
        advice = "Check their spelling. A check without genotypes needs `unlinked: fixed` in the model."
        yield Finding(f"{trait}: there is no value for the checks {listed(strangers[:10])}", [advice], "caution")
    checks = pl.concat([_related(ranked, named, total), unlinked])
    if checks.is_empty():
        return
    sign = -1 if outcome.spec["direction"].get(trait) == "lower" else 1
    checks = checks.sort(sign * pl.col("estimate"), descending=True, maintain_order=True)
    name, value, se = checks.row(0)
    candidates = ranked.filter(~pl.col("id").is_in(named))
    ahead = candidates.filter(sign * pl.col(total.column) > sign * value).height
    share = f"{ahead:,} of {counted(candidates.height, 'candidate')}" if ahead else "no candidate"
    details = [f"On the scale of the {total.name}s, {name} stands at {number(value)} (standard error {number(se, 2)})."]
    if not unlinked.is_empty():
        details.append(
            "Individuals with records but no relationships count as checks. Such a one is judged by its own records "
            "alone, while candidates' values are drawn towards the average, so with few records it may lead by luck."
        )
    headline = f"{trait}: {share} {'are' if ahead > 1 else 'is'} predicted to beat the best check, {name}"
    yield Finding(headline, details, "plain" if ahead else "caution", excerpt("Checks", checks))


def _related(ranked: pl.DataFrame, named: list[str], total: Value) -> pl.DataFrame:
    if not named:
        return NONE
    own = ranked.filter(pl.col("id").is_in(named))
    return own.select("id", estimate=total.column, se=pl.col(f"{total.prefix}pev").sqrt())


def _unlinked(trait: str, outcome: Outcome) -> pl.DataFrame:
    """Their effects have the same zero as the total values, unless one of them was dropped as redundant."""
    model = model_of(outcome)
    if model is None or model.unlinked != "fixed" or not outcome.has("coefficients"):
        return NONE
    terms = outcome.table("coefficients", trait=trait)
    checks = terms.select(pl.col("term").str.extract(CHECK_TERM).alias("id"), "estimate", "se").drop_nulls("id")
    return NONE if checks["estimate"].has_nulls() else checks.cast(NONE.schema)
