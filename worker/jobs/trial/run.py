"""Checks and runs a `trial` job."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from kinfold.core.base.arrays import Ints
from kinfold.core.base.errors import InputError, quoted, unknown_name
from kinfold.core.base.exclusions import excluded, gather
from kinfold.core.base.shares import Share
from kinfold.core.base.threads import threads_for
from kinfold.core.data.ids import colliding_ids
from kinfold.core.data.study import Study
from kinfold.core.design.basis import MOST_DENSE
from kinfold.core.screening.omitted import FALSE_ALARM, design_columns
from kinfold.core.screening.outliers import outlier_notices
from kinfold.core.trials.analysis import TrialOptions
from kinfold.core.trials.splitting import Trial, trial_codes, trials_of
from kinfold.core.trials.tables import trial_tables
from kinfold.worker.analysis import Analysis, Context, Cost, Inputs, Result, Sharding, Shards, Tables
from kinfold.worker.jobs.trial.plots import PLOTS
from kinfold.worker.jobs.trial.report import findings
from kinfold.worker.jobs.trial.results import SCHEMAS, check_some_fitted, in_shape, second_stage, trial_notices
from kinfold.worker.jobs.trial.spec import TrialSpec, TrialSummary, weight_column
from kinfold.worker.studies.checks import check_study
from kinfold.worker.studies.comparison import MOST_SHARDS
from kinfold.worker.studies.costs import records_cost
from kinfold.worker.studies.loading import open_traits
from kinfold.worker.views.findings import Report

BYTES_PER_ROW = 300
MOST_SPLINES = 600
OVERHEAD = 3e9
"""The operations that take as long as the Python of one trial's two fits."""
FEWEST_SHARDS = 0.06
"""Trials share no work and use one core each, so even a second of them is worth dividing."""
ADVICE = "Tell the trials apart in `by`, or analyse fewer traits or trials in one job."


@dataclass(frozen=True)
class Season:
    """The records of a job, and the `trials` among them. `study.excluded` has those that belong to none."""

    study: Study
    trials: list[Trial]


def assess(spec: TrialSpec, inputs: Inputs) -> Cost:
    model = spec.model.with_entries_random
    check_study(spec, [model], inputs, columns=spec.trial_columns)
    id_column = inputs[spec.data.given["phenotypes"]].summary["id_column"]
    if id_column in spec.trial_columns or (id_column,) in (*model.terms.factors, *model.terms.random):
        raise InputError(
            "id_as_term",
            f"{quoted([id_column])} was read as the ids of the entries, which are in the model already. Leave it out "
            "of `by` and the model or, if another column names the entries, upload again with that as `id_column`.",
        )
    return records_cost(spec, inputs) + Cost(fits=2 * len(spec.traits), advice=ADVICE)


def open_season(spec: TrialSpec, context: Context) -> Season:
    study = open_traits(spec, context)
    classes, codes = trial_codes(study, spec.trial_columns)
    strays = excluded("record", study.records.numbering[codes < 0], f"no value for {quoted(spec.trial_columns, 6)}")
    return Season(replace(study, excluded=gather([study.excluded, strays])), trials_of(study, classes.levels, codes))


def check_columns(spec: TrialSpec, study: Study) -> None:
    """A bad cell or a misspelt check is a fault of the request, and not of one trial."""
    terms = spec.model.with_entries_random.terms
    positions = (terms.spatial.row, terms.spatial.column) if terms.spatial else ()
    for column in (*positions, *(name for slope in terms.covariates for name in slope.columns), terms.weights):
        if column:
            study.records.numbers(column)
    known = dict.fromkeys(study.records.phenotypes.ids)
    if strangers := [name for name in spec.checks if name not in known]:
        raise unknown_name("check", strangers[0], known)


def measure(spec: TrialSpec, season: Season, inputs: Inputs) -> Cost:
    """The largest matrices have a row for each plot, and a column for each entry, level and spline."""
    terms = spec.model.with_entries_random.terms
    records = season.study.records
    ids = pl.Series(records.ids)
    classes = [pl.DataFrame(list(map(records.text, product))) for product in (*terms.factors, *terms.random)]

    def width(plots: Ints) -> int:
        splines = min(len(plots) // 2, MOST_SPLINES) if terms.spatial else 0
        return min(ids[plots].n_unique(), MOST_DENSE) + sum(each[plots].n_unique() for each in classes) + splines

    sizes = [(len(trial.records), width(trial.records)) for trial in season.trials]
    rows = sum(2 * plots for plots, _ in sizes)
    memory = max((8 * columns * (12 * plots + 8 * columns) for plots, columns in sizes), default=0)
    operations = sum(OVERHEAD + 30.0 * plots * columns**2 for plots, columns in sizes)
    own = Cost(memory + BYTES_PER_ROW * rows, operations, 2 * len(sizes), rows, ADVICE)
    return records_cost(spec, inputs) + own


def options_of(spec: TrialSpec, season: Season) -> TrialOptions:
    terms = spec.model.with_entries_random.terms
    used = {*terms.columns, *spec.trial_columns}
    unused = [] if spec.model.factors == [] else [name for name in design_columns(season.study) if name not in used]
    return TrialOptions(
        terms,
        checks=frozenset(spec.checks),
        lower_is_better=frozenset(filter(spec.lower_is_better, spec.traits)),
        excludes_outliers=spec.outliers == "exclude",
        copied_records=spec.copied_records,
        unused=unused,
        alarm=FALSE_ALARM / max(len(unused) * len(season.trials), 1),
    )


def analyse_share(spec: TrialSpec, season: Season, share: Share) -> Tables:
    options = options_of(spec, season)
    study = season.study
    own = share.of(len(season.trials))
    parts = []
    for done, trial in enumerate(season.trials[own.start : own.stop]):
        workspace = study.workspace.within(done / len(own), done / len(own))
        workspace.progress(0, "fitting the trials")
        with threads_for(len(trial.records)):
            tables = trial_tables(replace(trial.within(study), workspace=workspace), options)
        names = {"trait": pl.lit(study.traits[trial.trait]), "trial": pl.lit(trial.name)}
        parts.append({name: table.lazy().with_columns(**names) for name, table in tables.items()})
    return stacked(parts)


def stacked(parts: Iterable[Mapping[str, pl.DataFrame | pl.LazyFrame]]) -> dict[str, pl.DataFrame]:
    """A trial lacks the tables and the columns that it has nothing for."""
    by_name = defaultdict(list)
    for part in parts:
        for name, table in part.items():
            by_name[name].append(table.lazy())
    return {name: pl.concat(tables, how="diagonal_relaxed").collect() for name, tables in by_name.items()}


def run(spec: TrialSpec, context: Context) -> Result | Shards:
    season = open_season(spec, context)
    check_columns(spec, season.study)
    context.reserve(cost := measure(spec, season, context.inputs))
    if (shards := context.shard_count(cost.operations, min(len(season.trials), MOST_SHARDS), FEWEST_SHARDS)) > 1:
        return Shards(shards)
    return conclude(spec, season, [analyse_share(spec, season, Share())], context)


def shard(spec: TrialSpec, context: Context, share: Share) -> Tables:
    return analyse_share(spec, open_season(spec, context), share)


def combine(spec: TrialSpec, context: Context, parts: Sequence[Tables]) -> Result:
    return conclude(spec, open_season(spec, context), parts, context)


def conclude(spec: TrialSpec, season: Season, parts: Sequence[Tables], context: Context) -> Result:
    study = season.study
    rows = stacked(parts)
    check_some_fitted(rows["summary"], spec)
    tables = {name: in_shape(name, rows[name], spec) for name in SCHEMAS}
    tables["excluded"] = gather([study.excluded, rows["excluded"].drop("trial")])
    troubles = trial_notices(rows["summary"], rows.get("notes"), spec)
    notices = [*study.notices, *colliding_ids(study.records.ids), *troubles, *outlier_notices(tables["outliers"])]
    datasets = second_stage(tables["means"], trial_names(spec, season.trials), spec, context.output)
    return Result(tables, notices, datasets=datasets)


def trial_names(spec: TrialSpec, trials: Sequence[Trial]) -> pl.DataFrame:
    """Each `trial`, with those columns of `by` whose names the dataset of means has no other use for."""
    levels = {trial.name: trial.level for trial in trials}
    taken = {"id", "trial", *map(weight_column, spec.traits)}
    columns = zip(spec.trial_columns, zip(*levels.values(), strict=True), strict=True)
    return pl.DataFrame({"trial": list(levels)} | {name: list(values) for name, values in columns if name not in taken})


TRIAL = Analysis(
    TrialSpec, TrialSummary, assess, run, PLOTS, Report("Field trials", findings), Sharding(shard, combine)
)
