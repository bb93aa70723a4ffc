"""The answer of a `qc` job: whether the datasets belong together."""

from collections.abc import Iterator

from kinfold.worker.views.findings import Finding, Outcome, counted, excerpt, listed

PROBLEMS = {
    "near_matches": (
        "Ids spelt nearly alike",
        "They are not joined. If two are one individual, use the option synonyms.",
    ),
    "duplicates": (
        "Likely duplicate samples",
        "Each pair has nearly the same markers: one sample, clones or sister lines.",
    ),
    "pedigree_conflicts": ("Parents that the markers contradict", "Check the cross and the samples."),
}


def findings(outcome: Outcome) -> Iterator[Finding]:
    counts = outcome.table("summary").row(0, named=True)
    if (overlap := outcome.table("overlap")).height:
        headline = f"{counts['shared_individuals']:,} of {counted(counts['individuals'], 'id')} are in every dataset"
        details = ["An analysis joins datasets by id. The table unmatched says which ids are missing from which."]
        yield Finding(
            headline, details, "plain" if counts["shared_individuals"] else "caution", excerpt("Shared ids", overlap)
        )
    for name, (title, advice) in PROBLEMS.items():
        if counts[name]:
            yield Finding(
                f"{title}: {counts[name]:,} to check", [advice], "caution", excerpt("Cases", outcome.table(name))
            )
    compared = counts["markers"] and not outcome.warns("too_few_markers")
    checked = {
        "near_matches": overlap.height,
        "duplicates": compared,
        "pedigree_conflicts": counts["pedigree_links_checked"],
    }
    if clear := [PROBLEMS[name][0].lower() for name, was in checked.items() if was and not counts[name]]:
        yield Finding(f"Found {listed(f'no {title}' for title in clear)}", tone="good")
    elif not any(checked.values()):
        yield Finding("There are too few markers to check the samples by", tone="caution")
