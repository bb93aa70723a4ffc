"""The answer of a `gwas` job: which loci it found, and whether the scan can be believed."""

from collections.abc import Iterator

import polars as pl

from kinfold.core.base.errors import quoted
from kinfold.core.scan.findings import INFLATED_ABOVE
from kinfold.core.scan.residuals import near_normal
from kinfold.worker.views.allowances import allowances, model_of
from kinfold.worker.views.findings import Finding, Outcome, Row, cell, counted, excerpt, listed, number

COLUMNS = (
    *("marker", "p_value", "significant", "chromosome", "position"),
    *("effect_allele", "frequency", "effect", "se", "genetic_variance_share"),
)
FLATTERED = "Effects picked for being the largest tend to be smaller in new material."
LOCUS_COLUMNS = (
    *("marker", "locus", "chromosome", "position", "start", "end", "p_value"),
    *("favourable_allele", "effect_allele", "effect", "se", "genetic_variance_share"),
)


def findings(outcome: Outcome) -> Iterator[Finding]:
    for (trait,), scans in outcome.table("summary").partition_by("trait", as_dict=True).items():
        yield one_scan(scans.row(0, named=True), outcome) if scans.height == 1 else grid(trait, scans)


def one_scan(scan: Row, outcome: Outcome) -> Finding:
    markers = outcome.table("associations", trait=scan["trait"])
    markers = markers.sort("neg_log10_p", descending=True, nulls_last=True, maintain_order=True)
    hits = scan["significant"]
    # A stored result may have no such table.
    loci = outcome.table("loci", trait=scan["trait"]) if scan.get("loci") else None
    cautions = list(doubts(scan, outcome))
    model = model_of(outcome)
    named = model is not None and isinstance(model.fixed_markers, list) and bool(model.fixed_markers)
    details = [
        *(strength(scan, markers.row(0, named=True)) if loci is None else of_loci(scan, loci, outcome)),
        f"The scan tested {counted(scan['markers_tested'], 'marker')} on {counted(scan['n'], 'record')}. To count, "
        f"a marker needed p below {number(scan['threshold'])}, which allows for the number of tests.",
        *allowances(model),
        *which_test(scan),
        *cofactors(scan, markers, outcome),
        *cautions,
    ]
    return Finding(
        f"{scan['trait']}: {headline(scan, named, bool(cautions))}",
        details,
        "caution" if cautions else "good" if hits else "plain",
        excerpt("Strongest markers", markers, *COLUMNS) if loci is None else excerpt("Loci", loci, *LOCUS_COLUMNS),
    )


def headline(scan: Row, beside_named_markers: bool, doubtful: bool) -> str:
    hits = scan["significant"]
    if scan["converged"] is False and not hits:
        return "the scan gives no answer, because its model did not converge"
    subject = f"{counted(hits, 'marker')} {'is' if hits == 1 else 'are'}" if hits else "no marker is"
    if loci := scan.get("loci"):
        subject = "1 locus is" if loci == 1 else f"{loci:,} loci are"
    beside = " beyond those fixed in the model" if beside_named_markers else ""
    return f"{subject} significantly associated{beside}{', but some may be false' if hits and doubtful else ''}"


def which_test(scan: Row) -> Iterator[str]:
    """Stored results may lack the columns that this and the next functions `get`."""
    if scan.get("test") == "saddlepoint":
        yield (
            "The p-values below 0.05 are from the saddlepoint test, which allows for a trait that is skewed, rare or "
            "has extreme records. They can be far larger than an effect and its standard error suggest."
        )
    elif scan.get("test") == "t":
        yield "The p-values are from the t test."


def cofactors(scan: Row, markers: pl.DataFrame, outcome: Outcome) -> Iterator[str]:
    if not scan.get("cofactors"):
        return
    if outcome.spec.get("multi_locus"):
        yield (
            f"The scan was repeated with the leads fitted, and ended with {counted(scan['cofactors'], 'cofactor')}. "
            "So the Manhattan plot shows each of them alone, without the neighbours that it explains."
        )
        return
    chosen = markers.filter("cofactor")["marker"]
    further = markers.filter("significant", ~pl.col("cofactor")).height
    names = listed(chosen) if len(chosen) <= 5 else f"{', '.join(chosen[:5])} and {len(chosen) - 5:,} more"
    yield (
        f"A first scan chose {names} as {'a cofactor' if len(chosen) == 1 else 'cofactors'}, and gave the p-values "
        f"shown for those. With them in the model, a second scan found "
        f"{counted(further, 'further marker') if further else 'no further marker'}."
    )


def of_loci(scan: Row, loci: pl.DataFrame, outcome: Outcome) -> Iterator[str]:
    best = loci.row(0, named=True)
    lower = outcome.spec["direction"].get(scan["trait"]) == "lower"
    unnamed = "the allele that the dosages count" if (best["effect"] < 0) == lower else "the allele of dosage 0"
    place = f" on chromosome {best['chromosome']}" if best["chromosome"] else ""
    yield (
        f"{'It' if len(loci) == 1 else 'The strongest'} is led by {best['marker']}{place}. Taking "
        f"{'lower' if lower else 'higher'} values as better, select for {best['favourable_allele'] or unnamed}, whose "
        f"frequency is {best['favourable_frequency']:.0%}: each copy {'takes off' if lower else 'adds'} "
        f"{number(abs(best['effect']))} (standard error {number(best['se'], 2)}). {FLATTERED}"
    )
    span = f", from {cell(best['start'])} to {cell(best['end'])}" if best["start"] != best["end"] else ""
    share = best["genetic_variance_share"]
    yield f"Its 95% credible set has {counted(best['markers'], 'marker')}{span}." + (
        "" if share is None else f" It accounts for {portion(share)} of the genetic variance."
    )
    if scan["significant"] > 1:
        yield (
            f"{scan['significant']:,} markers are significant. Linked markers show the same gene, so a locus counts "
            "only if its lead stays significant given the other leads."
        )
    limits = (each["message"] for each in outcome.job["warnings"] if each["code"] == "loci_cut_short")
    if any(message.startswith(quoted([scan["trait"]])) for message in limits):
        yield "The search for loci met its limit, so there may be more."


def strength(scan: Row, best: Row) -> Iterator[str]:
    if not scan["significant"]:
        if scan["converged"] is not False:
            yield "The trait may still be heritable: genes of small effect pass unseen in a scan of this size."
        return
    place = f" on chromosome {best['chromosome']}" if best["chromosome"] else ""
    yield (
        f"The strongest is {best['marker']}{place}: each copy of {best['effect_allele'] or 'the counted allele'} "
        f"goes with a change of {number(best['effect'])} (standard error {number(best['se'], 2)}). {FLATTERED}"
    )
    share = best.get("genetic_variance_share")
    joint = scan.get("joint_genetic_variance_share")
    if share is not None:
        together = scan["significant"] > 1 and joint is not None and joint > share
        yield (
            f"It accounts for {portion(share)} of the genetic variance"
            + (f", and the hits together for {portion(joint or 0)}." if together else ".")
        )
    elif scan["significant"] > 1 and scan["joint_r_squared"] is not None:
        yield f"The hits jointly explain {scan['joint_r_squared']:.0%} of the variation left by the other terms."


def portion(share: float) -> str:
    return "most or all" if share > 0.9 else "under 1%" if share < 0.01 else f"about {share:.0%}"


def doubts(scan: Row, outcome: Outcome) -> Iterator[str]:
    if scan["converged"] is False:
        yield "The model's variances did not converge, so do not rely on these p-values."
    if scan.get("test") == "t" and not near_normal(
        scan["residual_skewness"] or 0, scan["residual_excess_kurtosis"] or 0
    ):
        yield "The residuals are far from normal, so the t test finds false hits among rare alleles. Leave test unset."
    if outcome.warns("inflated_statistics") and scan["inflation"] > INFLATED_ABOVE:
        cause = inflation_cause(outcome)
        yield f"Across the genome, test statistics are {scan['inflation']:.2f} times what chance would give. {cause}"


def inflation_cause(outcome: Outcome) -> str:
    if (model := model_of(outcome)) and not model.recipe.related:
        return "This scan ignores kinship, so family structure alone can do that. Repeat it with the method gblup."
    if outcome.spec["model"]["relationship"] == "identity":
        return "This scan ignores kinship, so family structure alone can do that. Repeat it with genomic relationships."
    if outcome.spec.get("leave_one_chromosome_out"):
        return (
            "With its chromosome left out of the relationships, a marker carries the effects of all the genes linked "
            "to it. In families that is much of a chromosome, so a hit may lie far from any gene."
        )
    return "Many genes of small effect can do that, but so can population structure that the model has missed."


def grid(trait: str, scans: pl.DataFrame) -> Finding:
    fewest, most = min(scans["significant"]), max(scans["significant"])
    count = counted(most, "marker") if fewest == most else f"from {fewest:,} to {most:,} markers"
    return Finding(
        f"{trait}: {count} significant, over {scans.height} assumed heritabilities",
        ["Trust most the scans whose inflation is near 1, and the markers that are significant in all of them."],
        excerpt=excerpt(
            "Scans", scans, "heritability", "loci", "significant", "inflation", "test", "joint_r_squared", most=30
        ),
    )
