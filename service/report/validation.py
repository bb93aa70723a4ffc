"""The answer of a `validate` or `bootstrap` job: which model predicts best, how surely, and with what bias.

Verdicts rest on `predictive_ability`, `skill` and `genetic_beta`, which site or sex effects cannot flatter.
A difference is claimed only where its 95% interval excludes zero.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from kinfold.service.report.story import Excerpt, Finding, Outcome, Row, Tone, counted, excerpt, listed, number


@dataclass(frozen=True)
class Estimate:
    value: float | None = None
    lower: float | None = None
    upper: float | None = None

    @property
    def has_interval(self) -> bool:
        return self.lower is not None and self.upper is not None

    def above(self, level: float) -> bool:
        return self.lower is not None and self.lower > level

    def below(self, level: float) -> bool:
        return self.upper is not None and self.upper < level

    def __format__(self, style: str) -> str:
        value, lower, upper = (format(x, style) if style and x is not None else number(x) for x in vars(self).values())
        return f"{value} (95% interval {lower} to {upper})" if self.has_interval else value


Metrics = dict[str, Estimate]


def metrics_of(summary: Row, outcome: Outcome) -> Metrics:
    rows = outcome.table("metrics", trait=summary["trait"], model=summary["model"])
    return {
        name: Estimate(*values) for name, *values in rows.select("metric", "estimate", "lower", "upper").iter_rows()
    }


def findings(outcome: Outcome) -> Iterator[Finding]:
    if outcome.spec["require"]:
        yield requirements(outcome.table("checks"))
    for models in outcome.table("summary").sort("rank", nulls_last=True, maintain_order=True).partition_by("trait"):
        best = models.row(0, named=True)
        metrics = metrics_of(best, outcome)
        yield accuracy(models, metrics, outcome)
        if not metrics[best["verdict_metric"]].has_interval or metrics[best["verdict_metric"]].above(0):
            yield from calibration(best, metrics, "beta" if best["verdict_metric"] == "skill" else "genetic_beta")


def requirements(checks: pl.DataFrame) -> Finding:
    failed = checks.filter(~pl.col("passed"))
    if failed.is_empty():
        return Finding("Passed: every required bound holds", tone="good", excerpt=excerpt("Bounds", checks))
    headline = f"Failed: {failed.height} of {counted(checks.height, 'required bound')} not met"
    return Finding(headline, tone="caution", excerpt=excerpt("Bounds not met", failed))


def accuracy(models: pl.DataFrame, metrics: Metrics, outcome: Outcome) -> Finding:
    best = models.row(0, named=True)
    verdict = metrics[best["verdict_metric"]]
    leads = dict(leads_of(best, outcome))
    details = [*scores(best, metrics), *margins(best, leads), *lowest_error(models), *test_design(best)]
    doubtful = verdict.value is None or (verdict.has_interval and not verdict.above(0))
    tone: Tone = "caution" if doubtful else "good" if verdict.has_interval else "plain"
    return Finding(f"{best['trait']}: {ruling(best['model'], verdict, leads)}", details, tone, league(models))


def ruling(model: str, verdict: Estimate, leads: dict[str, Estimate]) -> str:
    if verdict.value is None:
        return "the predictions could not be scored"
    if not verdict.has_interval:
        return f"{model} scores {'highest' if leads else f'{verdict:.2f}'}, with no interval to say how sure that is"
    if not verdict.above(0):
        return f"{'no model is' if leads else f'{model} is not'} shown to predict genetic merit"
    if not leads:
        return f"{model} predicts genetic merit better than chance"
    if rivals := [other for other, lead in leads.items() if not lead.above(0)]:
        return f"{model} scores highest, but is not clearly better than {listed(rivals)}"
    return f"{model} predicts best, clearly ahead of {listed(leads)}"


def leads_of(best: Row, outcome: Outcome) -> Iterator[tuple[str, Estimate]]:
    """By how much the best model beats each other one. The table has each pair once, in either order."""
    pairs = outcome.table("comparisons", trait=best["trait"], metric=best["verdict_metric"])
    ahead = pairs.filter(model=best["model"]).select("other_model", "difference", "lower", "upper")
    behind = pairs.filter(other_model=best["model"]).select("model", -pl.col("difference", "upper", "lower"))
    for other, *values in (*ahead.iter_rows(), *behind.iter_rows()):
        yield other, Estimate(*values)


def scores(best: Row, metrics: Metrics) -> Iterator[str]:
    ability, skill = metrics["predictive_ability"], metrics["skill"]
    if best["verdict_metric"] == "skill":
        yield "The test sets are too small for a fair correlation, so this verdict rests on skill."
    elif ability.value is not None:
        yield (
            f"The predictive ability of {best['model']} is {ability:.2f}. That is the correlation between its genetic "
            "values and records that it had not seen, once non-genetic effects are taken out."
        )
    if skill.value is not None:
        yield f"Its skill is {skill:.0%}: the share of squared error that it removes, beyond the fixed effects alone."


def margins(best: Row, leads: dict[str, Estimate]) -> Iterator[str]:
    known = [f"{other} by {lead:.3f}" for other, lead in leads.items() if lead.value is not None]
    if known:
        yield f"In {best['verdict_metric'].replace('_', ' ')}, on the same splits, it leads {listed(known)}."


def lowest_error(models: pl.DataFrame) -> Iterator[str]:
    """Models that differ in their fixed effects may rank otherwise as predictors of whole records."""
    if (closest := models["mse"].arg_min()) and models["mse"][closest] != models["mse"][0]:
        yield f"For predicting whole records, {models['model'][closest]} had the lowest mean squared error."


def test_design(best: Row) -> Iterator[str]:
    yield f"This rests on {counted(best['individuals'], 'individual')} in {counted(best['splits'], 'split')}."
    if best["seen_individuals"]:
        yield (
            "Some test individuals also had records in training, from another environment, year or trait (the table "
            "splits counts them). Unless the job scored only the others, candidates that were never tested will be "
            "predicted less well than this."
        )


def league(models: pl.DataFrame) -> Excerpt:
    columns = ("rank", "model", "predictive_ability", "skill", "genetic_beta", "mse", "alpha", "beta")
    return excerpt("Models", models, *columns, most=30)


def calibration(summary: Row, metrics: Metrics, slope_metric: str) -> Iterator[Finding]:
    slope, bias, model = metrics[slope_metric], metrics["bias"], summary["model"]
    if slope.value is None or not slope.has_interval:
        return
    faults = {
        "are inflated": slope.below(1),
        "understate the differences": slope.above(1),
        "run too high": bias.above(0),
        "run too low": bias.below(0),
    }
    found = [fault for fault, shown in faults.items() if shown]
    details = [f"A predicted difference of 1 goes with an observed difference of {slope:.2f}."]
    if bias.value is not None:
        details.append(f"On average, predicted less observed is {bias}.")
    verdict = listed(found) if found else "show no clear bias or inflation"
    yield Finding(f"{summary['trait']}: the predictions of {model} {verdict}", details, "caution" if found else "good")


def bootstrap_findings(outcome: Outcome) -> Iterator[Finding]:
    for summary in outcome.table("summary").iter_rows(named=True):
        metrics = metrics_of(summary, outcome)
        fitted = any(warning["code"] == "fitted_values" for warning in outcome.job["warnings"])
        headline = f"the mean squared error of {summary['model']} is {metrics['mse']}"
        yield Finding(f"{summary['trait']}: {headline}", list(resampled(summary, metrics, fitted)))
        if not fitted:
            yield from calibration(summary, metrics, "beta")


def resampled(summary: Row, metrics: Metrics, fitted: bool) -> Iterator[str]:
    if metrics["correlation"].value is not None:
        yield (
            f"Observed and predicted values correlate at {metrics['correlation']:.2f}. That includes any differences "
            "between sites or sexes, so it is not a measure of genetic accuracy."
        )
    yield f"This rests on {counted(summary['samples'], 'sample')} of {counted(summary['individuals'], 'individual')}."
    if fitted:
        yield "The model was fitted to these same records. A validate job gives its error on new ones, which is larger."
