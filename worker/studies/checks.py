"""What can be refused at once, from a spec and the summaries of its datasets."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from kinfold.core.base.errors import InputError, quoted, unknown_name
from kinfold.core.design.terms import Terms
from kinfold.core.design.training import repeated_records_in_least_squares
from kinfold.worker.analysis import Input, Inputs
from kinfold.worker.methods import ModelSpec
from kinfold.worker.methods.variances import trait_count
from kinfold.worker.specs.data import TraitsSpec


def check_study(
    spec: TraitsSpec, models: Iterable[ModelSpec], inputs: Inputs, *, columns: Sequence[str] = (), scanned: bool = False
) -> None:
    """`columns` are those that the job reads beside its models' own. `scanned` models need genotypes anyway."""
    models = list(models)
    terms = [model.terms for model in models]
    read = [*columns, *(each.column for each in spec.where), *(column for each in terms for column in each.columns)]
    _check_data(spec, terms, scanned)
    _check_columns(spec, read, inputs)
    for model, each in zip(models, terms, strict=True):
        _check_model(spec, model, each, inputs)
        _check_scores(spec, model, scanned, inputs)


def _check_data(spec: TraitsSpec, terms: list[Terms], scanned: bool) -> None:
    uses = {
        "genotypes": scanned or any(each.uses_genotypes for each in terms),
        "pedigree": any(each.uses_pedigree for each in terms),
        "kinship": any(each.relationship == "kinship" for each in terms),
    }
    hints = {
        "genotypes": "Name `fixed_markers` or `principal_components`, or use `genomic` or `single_step` relationships",
        "pedigree": "Set the model's `relationship` to `pedigree` or `single_step`",
        "kinship": "Set the model's `relationship` to `kinship`",
    }
    for kind, used in uses.items():
        if kind in spec.data.given and not used:
            raise InputError("unused_data", f"The model would ignore `data.{kind}`. {hints[kind]}, or leave it out.")
    for kind, used in uses.items():
        if used and kind not in spec.data.given:
            message = f"The model needs `data.{kind}`: the id of a `{kind}` dataset."
            if kind == "genotypes" and not (scanned or any(_has_marker_terms(each) for each in terms)):
                message += " Without one, set its `relationship` to `identity`, or with a pedigree to `pedigree`."
            raise InputError("missing_data", message)


def _has_marker_terms(terms: Terms) -> bool:
    return replace(terms, relationship=None).uses_genotypes


def _check_columns(spec: TraitsSpec, read: list[str], inputs: Inputs) -> None:
    summary = inputs[spec.data.given["phenotypes"]].summary
    own = summary["columns"]
    joined = inputs[spec.data.covariates].summary["columns"] if spec.data.covariates else []
    if summary["id_column"] in spec.traits:
        raise InputError(
            "id_as_trait",
            f"{quoted([summary['id_column']])} was read as the ids of the phenotypes, so it cannot be a trait. "
            "If another column holds the ids, upload again with that as the `id_column` option.",
        )
    for trait in spec.traits:
        if trait not in own:
            raise unknown_name("trait", trait, own)
    for column in read:
        if column not in own and column not in joined:
            raise unknown_name("column", column, [*own, *joined])
    if joined and not set(read) & set(joined):
        raise InputError(
            "unused_data",
            f"The model uses no column of `data.covariates`, which has {quoted(joined, 10)}. "
            "List some in its `covariates` or `factors`, or leave the dataset out.",
        )


def _check_model(spec: TraitsSpec, model: ModelSpec, terms: Terms, inputs: Inputs) -> None:
    if both := [column for column in terms.columns if column in spec.traits]:
        raise InputError(
            "trait_as_term", f"{quoted(both[:1])} is both a trait and a term of the model. It cannot explain itself."
        )
    if strangers := [own.trait for own in terms.by_trait if own.trait not in spec.traits]:
        raise unknown_name("trait", strangers[0], spec.traits)
    if fit := model.innermost.earlier_fit:
        _check_earlier_fit(spec, inputs[fit])
    given = model.innermost.given_variances
    if given and (count := trait_count(given)) != len(spec.traits):
        raise InputError(
            "wrong_variances",
            f"The job has {len(spec.traits)} `traits`, and `variances` has values for {count}. Variances are in a "
            "trait's own units, so give each as a list with one for each trait, in the order of `traits`.",
        )
    if len(spec.traits) not in (counts := model.recipe.traits):
        message = f"`{model.method}` needs from {counts[0]} to {counts[-1]} `traits`. For one, use `gblup`."
        raise InputError("wrong_trait_count", message)
    if terms.individual_effect is None:
        _check_default_individual_effect(spec, model.innermost, inputs)


def _check_scores(spec: TraitsSpec, model: ModelSpec, scanned: bool, inputs: Inputs) -> None:
    ordinal = [trait for trait, kind in spec.trait_types.items() if kind == "ordinal"]
    of_a_scan = "a scan tests the scores themselves, in a way that suits rare ones"
    if ordinal and (obstacle := of_a_scan if scanned else model.obstacle_to_scores):
        raise InputError("no_threshold_form", f"{quoted(ordinal[:1])} cannot be `ordinal` here: {obstacle}.")
    earlier = inputs[fit].summary if (fit := model.innermost.earlier_fit) else []
    for row in (row for row in earlier if row["trait"] in spec.traits):
        if (kind := row.get("trait_type", "continuous")) != spec.trait_types.get(row["trait"], "continuous"):
            raise InputError(
                "wrong_variances",
                f"The fit in `variances.from` took {quoted([row['trait']])} as `{kind}`, and its variances are on that "
                "scale. Give it the same type in `trait_types`.",
            )


def _check_earlier_fit(spec: TraitsSpec, fit: Input) -> None:
    converged = {row["trait"]: row["converged"] for row in fit.summary}
    if lacking := [trait for trait in spec.traits if not converged.get(trait)]:
        problem = "did not converge for" if lacking[0] in converged else f"is of {quoted(converged, 12)}, and not of"
        raise InputError("wrong_variances", f"The fit in `variances.from` {problem} {quoted(lacking[:1])}.")


def _check_default_individual_effect(spec: TraitsSpec, model: ModelSpec, inputs: Inputs) -> None:
    if not model.recipe.related and _repeated_trait(spec, inputs):
        raise repeated_records_in_least_squares()
    if model.heritability is not None:
        check_no_repeats(spec, inputs, "`heritability` cannot settle the variance of `individual`")
    if model.given_variances is not None and "individual" not in model.given_variances:
        check_no_repeats(spec, inputs, "`variances` lacks 'individual'", code="wrong_variances")


def check_no_repeats(
    spec: TraitsSpec, inputs: Inputs, problem: str, code: str = "heritability_with_components"
) -> None:
    if trait := _repeated_trait(spec, inputs):
        raise InputError(
            code,
            f"The repeated records of {quoted([trait])} bring an individual effect, and {problem}. Let the variances "
            "be estimated, give them all in `variances`, or set `individual_effect` to false.",
        )


def _repeated_trait(spec: TraitsSpec, inputs: Inputs) -> str | None:
    """A trait with more values than there are individuals, if all are sure to be analysed.

    Other repeats show only when the job reads the records: they may be those of checks without genotypes.
    """
    summary = inputs[spec.data.given["phenotypes"]].summary
    repeated = (trait for trait in spec.traits if summary["filled"][trait] > summary["individuals"])
    some_may_go = spec.where or spec.data.genotypes or spec.data.kinship or spec.copied_records == "exclude"
    return None if some_may_go else next(repeated, None)
