"""The answer of a `crosses` job: the plan, and what it gains and keeps beside plain truncation."""

from collections.abc import Iterator

import polars as pl

from kinfold.worker.views.findings import Finding, Outcome, Row, counted, excerpt, number

MOST_SHOWN = 100
PLAN_COLUMNS = ("cross", "parent1", "parent2", "mean", "sd", "usefulness", "inbreeding", "rank")
FAMILIES = {"doubled_haploid": "doubled haploids", "inbred": "inbred lines", "outbred": "offspring"}


def findings(outcome: Outcome) -> Iterator[Finding]:
    summary = outcome.table("summary")
    leading = summary.row(0, named=True)
    parents = outcome.table("contributions")
    if leading["count"]:
        yield plan(leading, outcome, has_sexes=bool(parents["sex"].count()))
        yield beside_truncation(leading, is_default=outcome.spec["max_coancestry"] is None)
    else:
        reasons = [warning["message"] for warning in outcome.job["warnings"] if warning["code"] == "no_plan"]
        yield Finding("There is no plan within the limit on coancestry", reasons, "caution")
    if leading["count"] and len(summary) > 1:
        yield responses(summary.tail(-1))
    yield contributors(leading, parents)


def plan(row: Row, outcome: Outcome, has_sexes: bool) -> Finding:
    crosses = "this cross" if row["count"] == 1 else f"these {row['count']:,} crosses"
    headline = f"Make {crosses} of {counted(row['plan_parents'], 'parent')}, for {row['trait']}"
    among = f"{counted(row['pairs'], 'pair')} of {row['candidates']:,} candidates"
    details = [f"The plan is chosen from {among}. {_gains(row, outcome)}"]
    if row["judged_by"] == "usefulness":
        details.append(
            "A cross's usefulness is the expected mean of the share that you keep, and its rank is by that. Its sd is "
            "the spread of predicted values, so it is what selection on markers can use."
        )
    else:
        details.append("Crosses are judged by their mean: spreads need marker effects, a map and genotyped parents.")
    planned = outcome.table("plan")
    if (planned["inbreeding"] < 0).any():
        details.append("Inbreeding is negative where two parents are less related than the average pair.")
    if not has_sexes:
        details.append("No sexes are known, so any two candidates could be paired. Animals need males and females.")
    return Finding(headline, details, "good", excerpt("The plan", planned, *PLAN_COLUMNS, most=MOST_SHOWN))


def _gains(row: Row, outcome: Outcome) -> str:
    of_means = f"Its progeny should average {_against(row, row['plan_gain'])} the candidates"
    if row["plan_selected_gain"] is None:
        return f"{of_means}."
    best = f"the best {100 * outcome.spec['selected']:g}% of each family's {FAMILIES[row['progeny']]}"
    return f"{of_means}, and {best} {_against(row, row['plan_selected_gain'])} them."


def _against(row: Row, gain: float) -> str:
    return f"{number(abs(gain))} {'above' if (gain >= 0) == (row['direction'] == 'higher') else 'below'}"


def beside_truncation(row: Row, is_default: bool) -> Finding:
    measures = ("parents", "gain", "selected_gain", "coancestry", "diversity_kept", "inbreeding")
    ways = pl.DataFrame(
        [{"crosses": way} | {name: row[f"{way}_{name}"] for name in measures} for way in ("plan", "truncation")]
    )
    limit = f"The limit on coancestry is {row['max_coancestry']:g}"
    if is_default:
        limit += ", the default for this plan. A short program can afford more, and a long one less: set max_coancestry"
    details = [
        "Truncation makes as many crosses of the best means, however related their parents are. Its families start "
        "higher, but the diversity that it loses is the source of all later gain.",
        f"{limit}. Among all the candidates, before any selection, coancestry is {row['candidates_coancestry']:z.3f}.",
    ]
    return Finding(_trade(row), details, excerpt=excerpt("Plan and truncation", ways, *ways.columns))


def _trade(row: Row) -> str:
    gain = "selected_gain" if row["judged_by"] == "usefulness" else "gain"
    gains = f"gains {number(row[f'plan_{gain}'])}", f"gains {number(row[f'truncation_{gain}'])}"
    after = "After selection within families, the" if gain == "selected_gain" else "The"
    if row["plan_diversity_kept"] is None:
        return f"{after} plan {gains[0]}, and plain truncation {gains[1]}"
    return (
        f"{after} plan {gains[0]} and keeps {row['plan_diversity_kept']:.1%} of the diversity. "
        f"Plain truncation {gains[1]} and keeps {row['truncation_diversity_kept']:.1%}"
    )


def responses(traits: pl.DataFrame) -> Finding:
    worse = traits.filter(pl.col("plan_gain") < 0)["trait"]
    headline = (
        f"{', '.join(worse)} will get worse under this plan" if len(worse) else "No trait gets worse under this plan"
    )
    details = ["Gains are in each trait's own units, and are positive in the direction that is better."]
    columns = ("trait", "direction", "plan_gain", "truncation_gain")
    return Finding(
        headline, details, "caution" if len(worse) else "plain", excerpt("By trait", traits, *columns, most=30)
    )


def contributors(row: Row, parents: pl.DataFrame) -> Finding:
    optimum = f"{counted(row['contributors'], 'parent')} would gain {number(row['optimum_gain'])}"
    headline = f"With the limit on coancestry alone, {optimum}"
    details = [
        "These optimum contributions are each parent's share of the next generation, however many uses that takes. "
        "They serve for open pollination or doses of semen. A parent of low rank is here if it is little related to "
        "the rest."
    ]
    columns = ("id", "sex", "genetic_value", "rank", "contribution", "uses")
    return Finding(
        headline, details, excerpt=excerpt("Contributions", parents.filter(pl.col("contribution") > 0), *columns)
    )
