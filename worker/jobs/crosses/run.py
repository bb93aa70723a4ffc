"""Checks and runs a `crosses` job."""

from collections.abc import Sequence
from dataclasses import replace

from kinfold.core.base.errors import InputError, Notice, quoted, unknown_name
from kinfold.core.base.exclusions import gather
from kinfold.core.crosses.decision import decide
from kinfold.core.crosses.effects import has_marker_effects
from kinfold.core.crosses.families import POPULATION, Breeding, families_of, map_for
from kinfold.core.crosses.hybrids import hybrid_values
from kinfold.core.crosses.linkage import GeneticMap, MapScale, unknown_unit
from kinfold.core.crosses.parents import MOST_CANDIDATES, NO_SEX, Parents
from kinfold.core.crosses.tables import PlanTables
from kinfold.core.crosses.values import Aim, Values, for_aims, values_of
from kinfold.core.prediction.candidates import Candidates
from kinfold.core.prediction.hybrids import Pairs
from kinfold.core.prediction.predictor import Predictor
from kinfold.core.readers import names
from kinfold.worker.analysis import Analysis, Context, Cost, Inputs, Result
from kinfold.worker.jobs.crosses.plots import PLOTS
from kinfold.worker.jobs.crosses.report import findings
from kinfold.worker.jobs.crosses.sexes import recorded_sexes
from kinfold.worker.jobs.crosses.spec import CrossesSpec, CrossesSummary, UsesBySex
from kinfold.worker.jobs.fit.spec import FitSpec
from kinfold.worker.jobs.predict.candidates import lines_without_a_pool, open_candidates
from kinfold.worker.jobs.predict.checks import check_candidates, scoring_cost
from kinfold.worker.views.findings import Report

BYTES_PER_PAIR = 64
"""Of parents in either order: coancestry, spread, merit, and what is worked out from them."""
ADVICE = "Name fewer `candidates`, lower `max_listed`, or plan for one `trait`."


def assess(spec: CrossesSpec, inputs: Inputs) -> Cost:
    fit = FitSpec.model_validate(inputs[spec.fit].spec)
    spec = _with_own_candidates(spec, fit)
    if not (fit.model.terms.relationship or fit.model.terms.uses_genotypes):
        raise InputError("no_genetic_values", "Crosses need genetic values, and the fit's model has no genetic term.")
    check_candidates(spec, fit, inputs)
    if spec.trait and spec.trait not in fit.traits:
        raise unknown_name("trait", spec.trait, fit.traits)
    if fit.data.genotypes and has_marker_effects(fit.model.terms.relationship, bool(fit.model.terms.parents)):
        _check_genotypes(spec, [own for own in (fit.data.genotypes, spec.data.genotypes) if own], inputs)
    sizes = [inputs[dataset].summary["individuals"] for dataset in spec.data.given.values()]
    count = len(spec.choice().named) or min(sizes, default=0)
    return _cost(spec, fit, inputs, count, aims=1)


def _with_own_candidates(spec: CrossesSpec, fit: FitSpec) -> CrossesSpec:
    if spec.data.genotypes or spec.data.pedigree or fit.model.terms.parents:
        return spec
    return spec.model_copy(update={"data": spec.data.model_copy(update={"genotypes": fit.data.genotypes})})


def _check_genotypes(spec: CrossesSpec, datasets: list[str], inputs: Inputs) -> None:
    summaries = [inputs[dataset].summary for dataset in datasets]
    if (ploidy := summaries[0]["ploidy"]) > 2 and spec.progeny not in (None, "outbred"):
        message = f"At ploidy {ploidy} the spread is known only for `outbred` progeny, such as the clones of a cross."
        raise InputError("unsupported_progeny", message)
    units = {summary.get("map_unit") for summary in summaries}
    if "unknown" in units and "cM" not in units and not (spec.map_unit or spec.cm_per_mb):
        raise unknown_unit()


def _cost(
    spec: CrossesSpec, fit: FitSpec, inputs: Inputs, count: int, aims: int, places: GeneticMap | None = None
) -> Cost:
    n = min(count, MOST_CANDIDATES)
    p = inputs[spec.fit].summary[0]["markers"]
    rows = min(spec.max_listed, len(spec.pairs or ()) or n * n // 2) * aims
    linked = [own.stop - own.start for own in places.chromosomes] if places else [0]
    memory = BYTES_PER_PAIR * n * n + 3 * n * p + 4 * (n + 2 * POPULATION) * max(linked) + 200 * rows
    operations = (1.0 + 2 * aims) * n * n * p + (aims * n + 2.0 * POPULATION) * sum(size**2 for size in linked)
    searching = 2e4 * n * (n + (spec.count or 0))
    return scoring_cost(spec, fit, inputs) + Cost(memory, operations + searching, rows=rows, advice=ADVICE)


def run(spec: CrossesSpec, context: Context) -> Result:
    fit = FitSpec.model_validate(context.inputs[spec.fit].spec)
    spec = _with_own_candidates(spec, fit)
    opened = open_candidates(spec, fit, replace(context, workspace=context.workspace.within(0, 0.2)))
    aims, of_aims = _aims(spec, fit, opened.candidates.stored)
    candidates = for_aims(opened.candidates, aims)
    breeding = Breeding(aims, spec.progeny, spec.selected, MapScale(spec.map_unit, spec.cm_per_mb))
    places = map_for(candidates, breeding)
    values, of_sexes = _values(spec, candidates, aims)
    of_pairs = _check_sexes(spec, fit, values.parents)
    context.reserve(_cost(spec, fit, context.inputs, len(values.parents.ids), len(aims), places))
    families = families_of(candidates, values, places, breeding, context.workspace.within(0.2, 0.7))
    decision = decide(families, spec.limits(), context.workspace.within(0.7, 1))
    tables = PlanTables(families, decision, spec.max_listed).all()
    tables["excluded"] = gather([opened.unread, values.excluded])
    of_scoring = [*opened.notices, *candidates.notices()]
    notices = [*of_scoring, *of_aims, *of_sexes, *families.notices, *of_pairs, *decision.notices]
    return Result(tables, notices)


def _aims(spec: CrossesSpec, fit: FitSpec, predictors: Sequence[Predictor]) -> tuple[list[Aim], list[Notice]]:
    """What the plan is for, and then the traits whose response it reports."""
    direction = fit.direction | spec.direction
    traits = [Aim(name, {name: 1.0}, -1 if direction.get(name) == "lower" else 1) for name in fit.traits]
    if spec.trait:
        return [aim for aim in traits if aim.name == spec.trait], []
    if index := spec.index or fit.index:
        sds = {each.trait: each.sd(total=bool(fit.model.terms.parents)) for each in predictors}
        weights = index.raw_weights(sds, direction)
        weighed = [replace(aim, sign=-1) if weights[aim.name] < 0 else aim for aim in traits if aim.name in weights]
        return [Aim("selection index" if "index" in weights else "index", weights), *weighed], []
    message = f"The plan is for {quoted(fit.traits[:1])}, the fit's first trait. For others, give `trait` or `index`."
    return traits, [Notice("first_trait", message)] if len(traits) > 1 else []


def _values(spec: CrossesSpec, candidates: Candidates, aims: list[Aim]) -> tuple[Values, list[Notice]]:
    if isinstance(candidates, Pairs):
        notices = [] if spec.pairs or spec.males else lines_without_a_pool(candidates)
        return hybrid_values(candidates, aims, spec.choice()), notices
    _check_genotyped(spec, candidates)
    sexes, notices = (None, []) if spec.males else recorded_sexes(candidates.pedigree, candidates.planned)
    values = values_of(candidates, aims, spec.choice(), sexes)
    if len(unsexed := values.excluded.filter(reason=NO_SEX)["name"]):
        message = f"{len(unsexed):,} candidates are left out, since their sex is not recorded: {quoted(unsexed)}."
        notices.append(Notice("unknown_sexes", message))
    return values, notices


def _check_genotyped(spec: CrossesSpec, candidates: Candidates) -> None:
    """Without `data.pedigree`, the candidates of a single step are the genotyped alone."""
    if spec.data.pedigree or candidates.pedigree is None:
        return
    choice = spec.choice()
    strangers = {*choice.named, *choice.paired}.difference(candidates.ids)
    if ungenotyped := sorted(strangers.intersection(candidates.pedigree.ids)):
        message = (
            f"The candidates are the genotyped, and lack {quoted(ungenotyped)}. To add those, give `data.pedigree`."
        )
        raise InputError("unknown_candidate", message)


def _check_sexes(spec: CrossesSpec, fit: FitSpec, parents: Parents) -> list[Notice]:
    columns = [*fit.model.terms.columns, *fit.carry]
    if not (parents.has_sexes or spec.males or spec.pairs) and (place := names.find(columns, names.SEX)) is not None:
        raise InputError(
            "no_sexes",
            f"The fit has a column {quoted([columns[place]])}, but the candidates have no sexes, so the plan would "
            "pair two of one sex. Give them in `data.phenotypes`, or name the `males` and the `females`.",
        )
    if isinstance(spec.max_uses, UsesBySex) and not parents.has_sexes:
        message = "`max_uses` is by sex, but the candidates have none. Give one number, or `males` and `females`."
        raise InputError("no_sexes", message)
    if parents.pairs is None:
        return []
    alike = parents.pairs[~parents.possible[tuple(parents.pairs.T)]]
    if not len(alike):
        return []
    example = quoted(parents.ids[i] for i in alike[0])
    message = f"{len(alike):,} of the pairs, such as {example}, are of one sex. They are predicted, but not planned."
    return [Notice("same_sex", message)]


CROSSES = Analysis(CrossesSpec, CrossesSummary, assess, run, PLOTS, Report("Crossing plan", findings))
