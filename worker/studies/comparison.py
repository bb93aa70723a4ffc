"""What `validate` and `learning_curve` share: binding several models to one study, and cutting work into shards."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.base.exclusions import gather
from kinfold.core.base.workspace import Workspace
from kinfold.core.design.design import Design
from kinfold.core.screening.outliers import outlier_table
from kinfold.core.validation.duplicates import check_no_copies, duplicates_table, with_duplicates, with_parents
from kinfold.core.validation.families import families_of
from kinfold.core.validation.grouping import cells_of, left_out, usable_values, with_values_in
from kinfold.core.validation.layouts import stream
from kinfold.core.validation.refits import Refits
from kinfold.core.validation.setup import Setup, blaming
from kinfold.core.validation.strata import Strata
from kinfold.core.validation.targets import adjusted_and_outliers
from kinfold.worker.analysis import Context, Cost, Inputs, Result, Tables
from kinfold.worker.studies.checks import check_study
from kinfold.worker.studies.comparison_spec import ComparisonSpec
from kinfold.worker.studies.costs import kernel_cost, loading_cost
from kinfold.worker.studies.loading import open_study
from kinfold.worker.studies.screening import screened, with_outliers

MOST_SHARDS = 500
ADJUSTED = "adjusted.npy"
OUTLIERS = "noted_outliers.parquet"


def check_comparison(spec: ComparisonSpec, inputs: Inputs, columns: Sequence[str], scanned: bool = False) -> None:
    """`columns` are those that the job reads beside its models' own and its families'."""
    given = spec.data.given
    sources = {"pedigree": ["pedigree"], "relationships": ["genotypes", "kinship"]}.get(str(spec.families), [])
    if sources and not given.keys() & set(sources):
        needed = " or ".join(f"`data.{kind}`" for kind in sources)
        raise InputError("missing_data", f"Families from the {spec.families} need {needed}.")
    if spec.families == "pedigree" and not any(each.terms.uses_pedigree for each in spec.models.values()):
        spec = spec.model_copy(update={"data": spec.data.model_copy(update={"pedigree": None})})
    columns = [*columns, *filter(None, [spec.family_column])]
    check_study(spec, spec.models.values(), inputs, columns=columns, scanned=scanned)


def set_up(spec: ComparisonSpec, context: Context, workspace: Workspace, column: str | None = None) -> Setup:
    """Records without a value in `column` are left out."""
    refits = Refits(workspace)
    study = open_study(spec, context, refits.workspace)
    study = with_values_in(study, column) if column else study
    study = screened(study, spec, spec.models, context)
    models = {name: spec.model_on(name, study) for name in spec.models}
    designs = [model.design for model in models.values()]
    cells = cells_of(designs)
    if spec.duplicates != "ignore":
        cells = with_duplicates(cells, study)
    if spec.parents:
        cells = with_parents(cells, study, spec.parents, merge_lines=spec.duplicates != "ignore")
    if spec.duplicates == "check":
        check_no_copies(cells, study)
    source = spec.families if isinstance(spec.families, str) else "auto"
    families = families_of(study, cells, source, spec.family_column, spec.parents)
    return Setup(models, cells, Strata.of(designs, families), list(spec.tops.values()), spec.scored_value, refits)


def adjust(setup: Setup, context: Context, progress: float) -> None:
    """Leaves the adjusted phenotypes and the outliers for the job's later steps."""
    setup.refits.refitting(progress, "estimating the non-genetic effects")
    adjusted, outliers = adjusted_and_outliers(list(setup.models.values()))
    np.save(context.output / ADJUSTED, adjusted)
    outlier_table(outliers).write_parquet(context.output / OUTLIERS)


def adjusted_in(context: Context) -> Floats:
    return np.asarray(np.load(context.prepared / ADJUSTED))


def completed(result: Result, spec: ComparisonSpec, setup: Setup, context: Context) -> Result:
    """Adds what the job found in its data: duplicates, outliers, and all that it left out."""
    duplicates = duplicates_table(setup.cells)
    excluded = gather([left_out(setup.designs, setup.cells), result.tables["excluded"]])
    of_data = dict.fromkeys(notice for design in setup.designs for notice in design.notices)
    notices = [*of_data, *result.notices, *duplicate_notices(spec, duplicates), *variance_notices(spec, context.inputs)]
    result = replace(result, tables={**result.tables, "duplicates": duplicates, "excluded": excluded}, notices=notices)
    return with_outliers(result, pl.read_parquet(context.prepared / OUTLIERS, glob=False), context)


def duplicate_notices(spec: ComparisonSpec, duplicates: pl.DataFrame) -> list[Notice]:
    if duplicates.is_empty():
        return []
    likeness = (
        "hybrids have the same parents as another, or duplicates of them"
        if spec.parents
        else "samples differ from another only as genotyping errors do"
    )
    together = spec.keeps_duplicates_together
    fate = "stayed on one side of each split" if together else "count as seen where the scheme parts them"
    message = (
        f"{len(duplicates):,} {likeness}: {quoted(duplicates['id'])}. "
        f"Such duplicates {fate}. The table `duplicates` lists them."
    )
    return [Notice("duplicates", message)]


def variance_notices(spec: ComparisonSpec, inputs: Inputs) -> list[Notice]:
    """A fit is among the inputs only as the source of some model's variances."""
    fits = [each for each in inputs.values() if each.type == "fit"]
    if not any(fit.spec["data"]["phenotypes"] == spec.data.phenotypes for fit in fits):
        return []
    message = (
        "`variances.from` names a fit of these same phenotypes. If it had the test records, they helped to estimate "
        "the variances, which is a little optimistic."
    )
    return [Notice("earlier_variances", message)]


def check_own_faults(setup: Setup, troubles: pl.DataFrame, fits: Mapping[str, int]) -> None:
    """If no training set could fit a model as it stands, and all the records cannot either, the fault is its own.

    `troubles` has a row for each fault of a `split`, and `fits` says how many splits each model had.
    """
    failed = troubles.filter(pl.col("code").is_in(["terms_dropped", "not_fitted"]))
    for name, model in setup.models.items():
        if failed.filter(model=name)["split"].n_unique() == fits[name]:
            with blaming(name):
                model.fit(model.design.study.y, stream(0, "unused"))


def summary_of(setup: Setup) -> pl.DataFrame:
    """A row for each model and trait, with how many records of the phenotypes it could use and how many not."""
    study = setup.study
    total = len(study.records.phenotypes.ids)
    rows = []
    for name, model in setup.models.items():
        used = np.sum(~np.isnan(usable_values(model.design)), axis=0).tolist()
        rows += [(name, trait, count, total - count) for trait, count in zip(study.traits, used, strict=True)]
    counts = pl.DataFrame(rows, ["model", "trait", "records", "excluded_records"], orient="row")
    return counts.with_columns(
        family_source=pl.lit(setup.strata.family_source, pl.String), rank_by=pl.lit(setup.rank_by)
    )


def comparison_cost(spec: ComparisonSpec, designs: Sequence[Design], inputs: Inputs) -> Cost:
    """What comes before the splits. Every model keeps its K, and all the records are fitted to find outliers."""
    cost = loading_cost(spec, [design.terms for design in designs], inputs)
    kernels = [design.population.kernels.values() for design in designs if design.terms.forms_kernel]
    footprints = sorted(sum(kernel.footprint for kernel in own if not kernel.has_sparse_inverse) for own in kernels)
    return sum(map(kernel_cost, designs), cost + Cost(sum(footprints[:-1])))


def shard_count(operations: float, units: int, context: Context) -> int:
    """Resampling is mostly Python on one core, so even a quarter of a shard's work is worth dividing."""
    return context.shard_count(operations, min(units, MOST_SHARDS), least=0.25)


def stacked(parts: Sequence[Tables]) -> Mapping[str, pl.DataFrame]:
    return {name: pl.concat(part[name] for part in parts) for name in parts[0]}
