"""The answer of a `validate` job: which model predicts best, how surely, and with what bias.

Verdicts rest on `predictive_ability`, `skill` and `genetic_beta`, which site or sex effects cannot flatter, and on
`within_family_ability`, which family means cannot.
"""

from collections.abc import Iterator

import polars as pl

from kinfold.worker.jobs.validate.estimates import Estimate, Metrics, estimates, leads_of, metrics_of
from kinfold.worker.methods import ModelSpec
from kinfold.worker.views.allowances import allowances
from kinfold.worker.views.findings import Finding, Outcome, Row, Tone, counted, excerpt, listed

WITHIN = "within_family_ability"
TESTED_PARENTS = {2: "both parents", 1: "one parent", 0: "neither parent"}
LEAGUE = (
    "rank",
    "model",
    "predictive_ability",
    WITHIN,
    "skill",
    "genetic_beta",
    "mse",
    "brier",
    "auc",
    "alpha",
    "beta",
    "lr_slope",
)


def findings(outcome: Outcome) -> Iterator[Finding]:
    if outcome.spec["require"]:
        yield requirements(outcome.table("checks"))
    for of_trait in outcome.table("summary").partition_by("trait"):
        models = of_trait.sort("rank", nulls_last=True, maintain_order=True)
        best = models.row(0, named=True)
        metrics = metrics_of(best, outcome)
        if not predicts_genetics(models):
            yield fixed_effects_only(models, metrics, outcome)
            yield from calibration(best, metrics, "beta")
            continue
        yield accuracy(models, metrics, outcome)
        # There is no sense in asking whether predictions that may be noise are on the right scale.
        if metrics[best["verdict_metric"]].above(0):
            yield from calibration(best, metrics, "beta" if best["verdict_metric"] == "skill" else "genetic_beta")
        yield from revisions(best, metrics)
        if outcome.has("by_tested_parents"):
            yield from new_parents(best, outcome)


def predicts_genetics(models: pl.DataFrame) -> bool:
    """A model of fixed effects alone scores 0 on both, up to rounding."""
    return any(abs(score) > 1e-9 for name in ("predictive_ability", "skill") for score in models[name].drop_nulls())


def requirements(checks: pl.DataFrame) -> Finding:
    failed = checks.filter(~pl.col("passed"))
    if failed.is_empty():
        return Finding("Passed: every required bound holds", tone="good", excerpt=excerpt("Bounds", checks))
    headline = f"Failed: {failed.height} of {counted(checks.height, 'required bound')} not met"
    return Finding(headline, tone="caution", excerpt=excerpt("Bounds not met", failed))


def accuracy(models: pl.DataFrame, metrics: Metrics, outcome: Outcome) -> Finding:
    best = models.row(0, named=True)
    verdict = metrics[best["verdict_metric"]]
    # Skill is relative to a model's own fixed effects, so it cannot compare two models.
    basis = "mse" if best["verdict_metric"] == "skill" else "predictive_ability"
    leads = leads_of(best, basis, outcome)
    details = [*scores(best, metrics, outcome), *margins(basis, leads), *lowest_error(models), *design(best, outcome)]
    headline = f"{best['trait']}: {ruling(best, verdict, leads)}"
    tone: Tone = "good" if verdict.above(0) else "caution"
    if (within := metrics.get(WITHIN)) and within.has_interval and verdict.has_interval and basis != "mse":
        headline += within_families(verdict, within)
        tone = tone if within.above(0) else "caution"
    return Finding(headline, details, tone, excerpt("Models", models, *LEAGUE, most=30))


def fixed_effects_only(models: pl.DataFrame, metrics: Metrics, outcome: Outcome) -> Finding:
    best = models.row(0, named=True)
    leads = leads_of(best, "mse", outcome)
    details = [
        f"The mean squared error of {best['model']} is {metrics['mse']}.",
        *margins("mse", leads),
        "No model here predicted any genetic differences, so none of them can rank candidates.",
        *design(best, outcome),
    ]
    verdict = rivals(best["model"], leads) if leads else f"{best['model']} predicts by its fixed effects alone"
    return Finding(f"{best['trait']}: {verdict}", details, excerpt=excerpt("Models", models, *LEAGUE, most=30))


def ruling(best: Row, verdict: Estimate, leads: Metrics) -> str:
    """Block or cage effects add to skill, so only predictive ability supports a claim about genetic merit."""
    model = best["model"]
    feat = "records better than fixed effects alone" if best["verdict_metric"] == "skill" else "genetic merit"
    if verdict.value is None:
        return "the predictions could not be scored"
    if not verdict.has_interval:
        return f"{model} scores {'best' if leads else f'{verdict:.2f}'}, with no interval to say how sure that is"
    if not verdict.above(0):
        return f"{f'even {model}, which scores best,' if leads else model} is not shown to predict {feat}"
    return rivals(model, leads) if leads else f"{model} is shown to predict {feat}"


def within_families(pooled: Estimate, within: Estimate) -> str:
    """The end of a headline."""
    if not within.above(0):
        return "; it is not shown to rank sibs within a family" if pooled.above(0) else ""
    if not pooled.above(0):
        return "; it does rank sibs within a family"
    return f"; its ability is {within.value:.2f} within families, and {pooled.value:.2f} over all"


def rivals(model: str, leads: Metrics) -> str:
    if rivals := [other for other, lead in leads.items() if not lead.above(0)]:
        return f"{model} scores best, but is not clearly better than {listed(rivals)}"
    return f"{model} predicts best, clearly ahead of {listed(leads)}"


def scores(best: Row, metrics: Metrics, outcome: Outcome) -> Iterator[str]:
    ability, skill = metrics["predictive_ability"], metrics["skill"]
    model = ModelSpec.model_validate(outcome.spec["models"][best["model"]]).innermost
    if best["verdict_metric"] == "skill" and outcome.warns("small_folds"):
        yield "The test sets are too small for a fair correlation, so this verdict rests on squared errors."
    elif best["verdict_metric"] == "skill":
        yield (
            "No model here predicted any genetic differences, as happens when those tested have neither records nor "
            "relatives in training. So this verdict rests on squared errors."
        )
    elif ability.value is not None:
        yield (
            f"The predictive ability of {best['model']} is {ability:.2f}. That is the correlation between its genetic "
            "values and records that it had not seen, once non-genetic effects are taken out."
        )
    yield from scored_value(best) if best["verdict_metric"] != "skill" else ()
    yield from family_means(best, metrics)
    if skill.value is not None:
        yield f"Its skill is {skill:.0%}: the share of squared error that it removes, beyond the fixed effects alone."
        if outcome.warns("not_predicted"):
            yield "Nothing predicts the mean of a new site or year, so there skill counts the differences within it."
        if model.random or model.spatial or model.maternal:
            yield "That share includes what its other terms explain, such as blocks, so it is not all genetic."
    yield from categories(metrics)
    yield from allowances(model)


def categories(metrics: Metrics) -> Iterator[str]:
    if (brier := metrics.get("brier")) and brier.value is not None:
        yield f"The Brier score is {brier:.3f}: the mean squared error of the probabilities of the categories."
    if (auc := metrics.get("auc")) and auc.value is not None:
        yield (
            f"The AUC is {auc:.2f}: how often a record of the higher value is predicted above one of the lower, where "
            "chance gives 0.5. Differences between sites or sexes count towards it."
        )


def scored_value(summary: Row) -> Iterator[str]:
    if summary.get("rank_by") == "total_value":
        yield (
            "The value scored is the total (total_value), which suits advancing clones, lines and hybrids. "
            "For choosing parents, set rank_by to genetic_value."
        )
    else:
        yield (
            "The value scored is the breeding value (genetic_value), which suits choosing parents. "
            "For advancing clones, lines and hybrids, set rank_by to total_value."
        )


def family_means(summary: Row, metrics: Metrics) -> Iterator[str]:
    source = summary.get("family_source")
    if (within := metrics.get(WITHIN)) and within.value is not None:
        yield (
            f"Within families{f', taken from {source},' if source else ''} the ability is {within:.2f}. Expect that "
            "when choosing among sibs: the overall figure also counts the differences of families and generations."
        )
    elif source:
        yield "The test sets hold too few sibs to say how well it ranks within a family."


def margins(metric: str, leads: Metrics) -> Iterator[str]:
    measure, style = ("mean squared error", "") if metric == "mse" else ("predictive ability", ".3f")
    if known := [f"{other} by {lead:{style}}" for other, lead in leads.items() if lead.value is not None]:
        yield f"In {measure}, on the same splits, it leads {listed(known)}."


def lowest_error(models: pl.DataFrame) -> Iterator[str]:
    """Models that differ in their fixed effects may rank otherwise as predictors of whole records."""
    if (closest := models["mse"].arg_min()) and models["mse"][closest] != models["mse"][0]:
        yield f"For predicting whole records, {models['model'][closest]} had the lowest mean squared error."


def design(best: Row, outcome: Outcome) -> Iterator[str]:
    scheme = outcome.spec["scheme"]
    by = f" by {scheme['column']}" if "column" in scheme else ""
    tested = f"{counted(best['individuals'], 'individual')} tested in {counted(best['splits'], 'split')}"
    yield f"This rests on {tested} (scheme {scheme['method']}{by})."
    if best["seen_individuals"]:
        yield (
            f"Of those, {best['seen_individuals']:,} also had records in training, from another environment, year or "
            "trait, or from a duplicate sample. Candidates that were never tested will be predicted less well."
        )


def calibration(summary: Row, metrics: Metrics, slope_metric: str) -> Iterator[Finding]:
    slope = metrics[slope_metric]
    bias = metrics["bias"]
    model = summary["model"]
    if slope.value is None or not slope.has_interval:
        return
    details = [f"A predicted difference of 1 goes with an observed difference of {slope:.2f}."]
    if bias.value is not None:
        details.append(f"On average, predicted minus observed is {bias}.")
    verdict, tone = scale_verdict(slope, bias)
    yield Finding(f"{summary['trait']}: the predictions of {model} {verdict}", details, tone)


def scale_verdict(slope: Estimate, bias: Estimate) -> tuple[str, Tone]:
    faults = {
        "are inflated": slope.below(1),
        "understate the differences": slope.above(1),
        "run too high": bias.above(0),
        "run too low": bias.below(0),
    }
    if found := [fault for fault, shown in faults.items() if shown]:
        return listed(found), "caution"
    return f"show no clear {'bias or ' * bias.has_interval}inflation", "good"


def revisions(summary: Row, metrics: Metrics) -> Iterator[Finding]:
    if not (slope := metrics.get("lr_slope")) or slope.value is None:
        return
    details = [
        "This compares each individual's breeding value before its season's records with that after: the LR method.",
        f"A difference of 1 before was one of {slope:.2f} after.",
        f"On average, before minus after is {metrics['lr_bias']}.",
        f"The two correlate at {metrics['lr_correlation']:.2f}. That is the accuracy before, as a share of that after.",
    ]
    verdict, tone = scale_verdict(slope, metrics["lr_bias"])
    if not slope.has_interval:
        verdict, tone = f"have an LR slope of {slope:.2f}, with no interval to say how sure that is", "plain"
    yield Finding(f"{summary['trait']}: the early breeding values of {summary['model']} {verdict}", details, tone)


def new_parents(best: Row, outcome: Outcome) -> Iterator[Finding]:
    rows = outcome.table("by_tested_parents", trait=best["trait"], metric="predictive_ability").drop_nulls("estimate")
    own = rows.filter(model=best["model"]).select(
        pl.col("tested_parents").replace_strict(TESTED_PARENTS), "estimate", "lower", "upper"
    )
    # A kind without an interval, where others have one, is a few stray hybrids.
    if not (abilities := dict(estimates(own.drop_nulls() if own["lower"].count() else own))):
        return
    details = [
        f"With {parents} among those of the training hybrids, it is {each:.2f}." for parents, each in abilities.items()
    ]
    if len(abilities) < len(TESTED_PARENTS) and outcome.spec["scheme"]["method"] != "new_parents":
        details.append("Crosses of new lines are harder to predict. The scheme new_parents tests all three kinds.")
    figures = listed(f"{each.value:.2f} with {parents} tested" for parents, each in abilities.items())
    shown = excerpt(
        "By tested parents", rows, "model", "tested_parents", "individuals", "estimate", "lower", "upper", most=30
    )
    yield Finding(f"{best['trait']}: the predictive ability of {best['model']} is {figures}", details, excerpt=shown)
