"""The answer of a `fit` or `predict` job: who ranks first, and how far to trust that."""

from collections.abc import Iterator

import polars as pl

from kinfold.worker.jobs.fit.check_varieties import against_checks
from kinfold.worker.jobs.fit.further_findings import further_findings
from kinfold.worker.jobs.fit.values import GENETIC, TOTAL, Value, genetic_in, in_order, total_in
from kinfold.worker.views.allowances import allowances, model_of
from kinfold.worker.views.findings import Finding, Outcome, Row, counted, excerpt, listed, number

LOW_RELIABILITY = 0.3
CANDIDATE_COLUMNS = ("lower", "upper", "reliability", "records", "maternal_value", "probability_top", "stability")


def findings(outcome: Outcome) -> Iterator[Finding]:
    summaries = outcome.table("summary").to_dicts()
    if outcome.has("index"):
        yield by_index(outcome, own_value(summaries[0], outcome))
    for summary in summaries:
        rows = outcome.table("predictions", trait=summary["trait"]) if outcome.has("predictions") else None
        if rows is not None and rows["genetic_value"].count() and not rows["rank"].count():
            yield unconverged(summary["trait"])
        elif rows is not None and rows["rank"].count():
            total = total_in(rows, genetic_in(summary, outcome))
            yield from lists(summary, rows, total, outcome)
            yield from against_checks(summary["trait"], rows, total, outcome)
            yield from further_findings(summary, outcome)
        else:
            yield without_genetics(summary, outcome)


def own_value(summary: Row, outcome: Outcome) -> Value:
    """The one that the job ranks by."""
    return TOTAL if summary.get("rank_by") == TOTAL.column else genetic_in(summary, outcome)


def lists(summary: Row, predictions: pl.DataFrame, total: Value, outcome: Outcome) -> Iterator[Finding]:
    """By both values where they differ, the job's own first. Hybrids are no parents, so they get one list."""
    own = own_value(summary, outcome)
    yield by_trait(summary, own, own.ranked(predictions), list(model_fit(summary, outcome)), outcome)
    if total is TOTAL and not outcome.has("combining_ability"):
        other = GENETIC if own is TOTAL else TOTAL
        # The chance of being among the best is by the job's own value.
        yield by_trait(summary, other, other.ranked(predictions).drop("probability_top", strict=False), [], outcome)


def unconverged(subject: str) -> Finding:
    reason = "The estimates had not settled, so any order could be wrong. Try a simpler model, or add records."
    return Finding(f"{subject}: nobody is ranked, because a fit did not converge", [reason], "caution")


def all_alike(candidates: pl.DataFrame) -> bool:
    return candidates.height != 1 and candidates["rank"].n_unique() <= 1


def leaders(candidates: pl.DataFrame) -> str:
    """Names nobody whose place is owed to the order of a tie."""
    if (tied := candidates.filter(rank=1).height) > 1:
        return f"{tied:,} of {candidates.height:,} candidates tie for first place"
    if candidates.height <= 3 or candidates["rank"][3] != 4:
        return f"{candidates['id'][0]} ranks first of {candidates.height:,}"
    return f"{listed(candidates['id'].head(3))} rank best of {candidates.height:,}"


def by_index(outcome: Outcome, value: Value) -> Finding:
    candidates = in_order(outcome.table("index"))
    if candidates.is_empty() and outcome.warns("not_converged"):
        return unconverged("Selection index")
    if all_alike(candidates):
        return Finding("The selection index does not tell the candidates apart", tone="caution")
    shown = candidates.select("rank", "id", "index")
    for (trait,), rows in outcome.table("predictions").partition_by("trait", as_dict=True).items():
        values = rows.unique("id").select("id", pl.col(value.column).alias(f"{trait} value"))
        shown = shown.join(values, "id", how="left", maintain_order="left")
    details = [f"The index weighs the traits' {value.name}s into one score. It is only as sure as they are: see below."]
    return Finding(
        f"Selection index: {leaders(candidates)} {value.purpose}", details, excerpt=excerpt("Best by the index", shown)
    )


def by_trait(summary: Row, value: Value, candidates: pl.DataFrame, about: list[str], outcome: Outcome) -> Finding:
    if all_alike(candidates):
        reason = f"The model finds no differences in {value.name} between them, so selecting on it would gain nothing."
        return Finding(
            f"{summary['trait']}: the candidates cannot be ranked {value.purpose}", [reason, *about], "caution"
        )
    columns = (*CANDIDATE_COLUMNS, *outcome.spec.get("carry", ()))
    best = excerpt(f"Best by {value.name}", candidates, "rank", "id", value.column, *columns)
    reliability = candidates.head(best.rows.height).select(pl.col("reliability").mean()).item()
    details = [value.meaning, *gain(candidates, value), *about, trust(reliability)]
    headline = f"{summary['trait']}: {leaders(candidates)} {value.purpose}"
    if not summary.get("converged", not outcome.warns("not_converged")):
        return Finding(f"{headline}, but a fit did not converge", details, "caution", best)
    if reliability is not None and reliability < LOW_RELIABILITY:
        return Finding(f"{headline}, but the order is very uncertain", details, "caution", best)
    return Finding(headline, details, "plain" if reliability is None else "good", best)


def gain(candidates: pl.DataFrame, value: Value) -> Iterator[str]:
    values = candidates[value.column].to_numpy()
    is_score = any(column.count() for column in candidates.select("^probability_-?[0-9].*$"))
    if len(values) >= 20:
        lead = values[:10].mean() - values.mean()
        side = "above" if lead > 0 else "below"
        scale = "on the liability that underlies the scores" if is_score else "in the trait's units"
        yield f"The ten best are predicted to lie {number(abs(lead))} {side} the average, {scale}."
    if "probability_top" in candidates and candidates["probability_top"].count():
        yield "A candidate's probability_top is its chance of being in the best tenth, or the job's top_fraction."
    if is_score:
        yield "The table predictions gives each candidate's chance of every score, under average conditions."


def model_fit(summary: Row, outcome: Outcome) -> Iterator[str]:
    yield from allowances(model := model_of(outcome))
    if summary.get("heritability") is not None:
        error = f" (standard error {summary['heritability_se']:.2f})" if summary["heritability_se"] else ""
        what = "the liability" if summary.get("trait_type") == "ordinal" else "a single record"
        yield f"In this model the heritability of {what} is {summary['heritability']:.2f}{error}."
        if model and model.random:
            yield "That is a share of all the variance, including that of random terms such as blocks."
    if summary.get("entry_mean_heritability") is not None:
        value = genetic_in(summary, outcome)
        yield (
            f"The {value.name}s make up {summary['entry_mean_heritability']:.0%} of the variance among the entries' "
            f"means over their records: that is the {'narrow' if value is GENETIC else 'broad'}-sense heritability of "
            "an entry mean."
        )
    if summary.get("reliabilities") == "approximate":
        yield "The equations were solved by iteration, so the reliabilities are approximate."
    if summary.get("r_hat") is not None:
        yield (
            f"The chains ran {summary['iterations']:,} sweeps each, and are worth {summary['effective_samples']:,.0f} "
            f"independent draws (R-hat {summary['r_hat']:.2f})."
        )
    if summary.get("r_squared") is not None:
        yield f"The model explains {summary['r_squared']:.0%} of the variation in the records that it was fitted to."


def trust(reliability: float | None) -> str:
    if reliability is None:
        return "This method gives no reliabilities. A validate job tells how well it predicts."
    return (
        f"The best candidates have a mean reliability of {reliability:.2f}, on a scale from 0 (nothing known) to 1 "
        "(known exactly). That is the model's own estimate: a validate job tests it against records held back."
    )


def without_genetics(summary: Row, outcome: Outcome) -> Finding:
    trait = summary["trait"]
    reason = "The model has no genetic term, so it ranks nobody."
    if outcome.job["type"] == "predict":
        columns = ("record", "id", "predicted", "predicted_lower", "predicted_upper")
        rows = excerpt("Predictions", outcome.table("predictions", trait=trait), *columns)
        return Finding(f"{trait}: {counted(summary['records'], 'record')} predicted", [reason], excerpt=rows)
    terms = excerpt("Coefficients", outcome.table("coefficients", trait=trait), "term", "estimate", "se", "p_value")
    headline = f"{trait}: fixed effects fitted to {counted(summary['n'], 'record')}"
    return Finding(headline, [*model_fit(summary, outcome), reason], excerpt=terms)
