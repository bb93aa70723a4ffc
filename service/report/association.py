"""The answer of a `gwas` job: which markers are associated, and whether the scan can be believed."""

from collections.abc import Iterator

import polars as pl

from kinfold.core.scan.findings import INFLATED_ABOVE
from kinfold.service.report.models import allowances, model_of
from kinfold.service.report.story import Finding, Outcome, Row, counted, excerpt, number

COLUMNS = ("marker", "p_value", "significant", "chromosome", "position", "effect_allele", "frequency", "effect", "se")


def findings(outcome: Outcome) -> Iterator[Finding]:
    for (trait,), scans in outcome.table("summary").partition_by("trait", as_dict=True).items():
        yield one_scan(scans.row(0, named=True), outcome) if scans.height == 1 else grid(trait, scans)


def one_scan(scan: Row, outcome: Outcome) -> Finding:
    markers = outcome.table("associations", trait=scan["trait"])
    markers = markers.sort("neg_log10_p", descending=True, nulls_last=True, maintain_order=True)
    hits, cautions = scan["significant"], list(doubts(scan, outcome))
    headline = f"{counted(hits, 'marker')} {'is' if hits == 1 else 'are'}" if hits else "no marker is"
    details = [
        f"The scan tested {counted(scan['markers_tested'], 'marker')} on {counted(scan['n'], 'record')}. To count, "
        f"a marker needed p below {number(scan['threshold'])}, which allows for the number of tests.",
        *allowances(model_of(outcome)),
        *strength(scan, markers.row(0, named=True)),
        *cautions,
    ]
    return Finding(
        f"{scan['trait']}: {headline} significantly associated"
        + (", but some may be false" if hits and cautions else ""),
        details,
        "caution" if cautions else "good" if hits else "plain",
        excerpt("Strongest markers", markers, *COLUMNS),
    )


def strength(scan: Row, best: Row) -> Iterator[str]:
    if not scan["significant"]:
        yield "The trait may still be heritable: genes of small effect pass unseen in a scan of this size."
        return
    place = f" on chromosome {best['chromosome']}" if best["chromosome"] else ""
    yield (
        f"The strongest is {best['marker']}{place}: each copy of {best['effect_allele'] or 'the counted allele'} "
        f"goes with a change of {number(best['effect'])} (standard error {number(best['se'], 2)}). Effects picked for "
        "being the largest tend to be smaller in new material."
    )
    if scan["significant"] > 1 and scan["joint_r_squared"] is not None:
        yield f"The hits jointly explain {scan['joint_r_squared']:.0%} of the variation left by the other terms."


def doubts(scan: Row, outcome: Outcome) -> Iterator[str]:
    if scan["converged"] is False:
        yield "The model's variances did not converge, so do not rely on these p-values."
    if outcome.warns("inflated_statistics") and scan["inflation"] > INFLATED_ABOVE:
        cause = (
            "This scan ignores kinship, so family structure alone can do that. Repeat it with the method gblup."
            if outcome.spec["model"]["method"] == "ols"
            else "Many genes of small effect can do that, but so can population structure that the model has missed."
        )
        yield f"Across the genome, test statistics are {scan['inflation']:.2f} times what chance would give. {cause}"


def grid(trait: str, scans: pl.DataFrame) -> Finding:
    fewest, most = min(scans["significant"]), max(scans["significant"])
    count = counted(most, "marker") if fewest == most else f"from {fewest:,} to {most:,} markers"
    return Finding(
        f"{trait}: {count} significant, over {scans.height} assumed heritabilities",
        ["Trust most the scans whose inflation is near 1, and the markers that are significant in all of them."],
        excerpt=excerpt("Scans", scans, "heritability", "significant", "inflation", "joint_r_squared", most=30),
    )
