"""The answers of the jobs that study data or a design: `learning_curve`, `simulate` and `qc`."""

from collections.abc import Iterator

import polars as pl

from kinfold.service.report.story import Finding, Outcome, counted, excerpt, listed, number


def learning_curve(outcome: Outcome) -> Iterator[Finding]:
    for (trait, model), curves in outcome.table("curve").partition_by("trait", "model", as_dict=True).items():
        scored = curves.drop_nulls("test_mse_mean")
        if scored.is_empty():
            yield Finding(f"{trait}: the predictions of {model} could not be scored", tone="caution")
            continue
        best = scored.sort("size", "test_mse_mean", descending=[True, False]).row(0, named=True)
        curve = scored.filter(pl.col("markers").eq_missing(best["markers"])).sort("size")
        abilities = "test_predictive_ability_mean", "test_within_family_ability_mean"
        columns = ("size", "markers", "test_mse_mean", "test_mse_sd", *abilities, "train_mse_mean")
        details = [*last_step(curve), f"Each point is the mean of {counted(best['repeats'], 'random split')}."]
        if scored["markers"].n_unique() > 1:
            details.insert(0, f"This is with {counted(best['markers'], 'marker')}, the best count at the largest size.")
        yield Finding(f"{trait}: {course(model, curve)}", details, excerpt=excerpt("Curve", curve, *columns, most=30))


def course(model: str, curve: pl.DataFrame) -> str:
    sizes, errors = curve["size"], curve["test_mse_mean"]
    end = f"{number(errors[-1])} with {sizes[-1]:,}"
    if curve.height == 1:
        return f"the mean squared error of {model} is {end} individuals in training"
    return f"the mean squared error of {model} goes from {number(errors[0])} with {sizes[0]:,} individuals to {end}"


def last_step(curve: pl.DataFrame) -> Iterator[str]:
    sizes, errors = curve["size"], curve["test_mse_mean"]
    if curve.height > 1 and errors[-2] > 0:
        change = errors[-1] / errors[-2] - 1
        yield f"The last step, from {sizes[-2]:,} to {sizes[-1]:,} individuals, changed the error by {change:+.1%}."


def simulation(outcome: Outcome) -> Iterator[Finding]:
    traits = outcome.table("summary")
    first = traits.row(0, named=True)
    sizes = f"{counted(first['individuals'], 'individual')}, {counted(first['markers'], 'marker')}"
    columns = (
        "trait",
        "qtl",
        "heritability",
        "additive_variance",
        "epistatic_variance",
        "residual_variance",
        "outliers",
    )
    yield Finding(
        f"Simulated {sizes} and {counted(first['records'], 'record')}",
        ["They are stored as datasets, which any job can use. The table truth has the values to check its answers by."],
        excerpt=excerpt("Traits", traits, *columns, most=30),
    )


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


def quality(outcome: Outcome) -> Iterator[Finding]:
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
