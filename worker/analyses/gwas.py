"""The `gwas` job: which markers are associated with each trait."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
import polars as pl
from pydantic import ConfigDict, Field, model_validator

from kinfold.core.exclusions import gather
from kinfold.core.models.population import markers_of
from kinfold.core.scan.findings import Findings, findings_of
from kinfold.core.scan.nulls import Null, Nulls
from kinfold.core.scan.passes import chromosome_codes, nulls_without, scan_markers, too_few_chromosomes
from kinfold.core.trees import open_tree, save_tree
from kinfold.core.workspace import Workspace
from kinfold.worker.analysis import Analysis, Context, Cost, Inputs, Result, Sharding, Shards, Tables
from kinfold.worker.specs.base import Schema
from kinfold.worker.specs.data import StudySpec
from kinfold.worker.specs.model import Heritability, ModelSpec
from kinfold.worker.studies.checks import check_study
from kinfold.worker.studies.costs import fit_cost, sizes_of
from kinfold.worker.studies.models import linear_model_of, terms_of
from kinfold.worker.studies.opening import open_study

MOST_SHARDS = 64
NULL_SHARE = 0.5
"""How much of a scan's progress the null models stand for."""


class GwasSpec(StudySpec):
    """A genome-wide association scan: tests each marker for an effect on each trait."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "type": "gwas",
                    "data": {"genotypes": "GENOTYPES_ID", "phenotypes": "PHENOTYPES_ID"},
                    "traits": ["yield"],
                    "model": {"method": "gblup", "factors": ["site"]},
                }
            ]
        }
    )

    type: Literal["gwas"]
    """Names the job type."""
    model: ModelSpec = ModelSpec()
    """What is fitted beside each marker. `gblup`, the default, allows for relatedness; `ols` does not, and finds many
    false hits among related individuals."""
    variance: Literal["null_model", "per_marker"] = "null_model"
    """Whether the heritability is estimated once, without markers, or again with each marker. `per_marker` takes about
    twice as long, and matters only for markers of large effect."""
    leave_one_chromosome_out: bool = False
    """Test each marker with relationships computed from the other chromosomes, which gains power. Needs a map."""
    heritability_grid: list[Heritability] | None = Field(default=None, min_length=1, max_length=50)
    """Repeat the scan at each of these heritabilities, instead of estimating one."""
    alpha: float = Field(default=0.05, gt=0, lt=1)
    """The accepted chance of even one false hit for a trait. A marker is `significant` below alpha / markers tested."""

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        model, grid, per_marker = self.model, self.heritability_grid, self.variance == "per_marker"
        given = model.heritability is not None or model.variances is not None
        if model.method not in ("ols", "gblup"):
            raise ValueError("A scan's `model.method` is `ols` or `gblup`: the others predict, and give no tests.")
        if model.method == "ols" and (grid or per_marker):
            raise ValueError("`per_marker` and `heritability_grid` need `gblup`: `ols` has no heritability.")
        if sum(map(bool, (grid, per_marker, given))) > 1:
            raise ValueError("Choose one of `per_marker`, `heritability_grid`, and a given heritability or variances.")
        if grid and (model.random or model.gxe or model.individual_effect or len(set(grid)) < len(grid)):
            raise ValueError("`heritability_grid` needs distinct values, and a model with no further random terms.")
        if per_marker and model.likelihood == "ml":
            raise ValueError("`per_marker` estimates by REML. Remove `likelihood`, or use `null_model`.")
        if self.leave_one_chromosome_out and terms_of(model).relationship != "genomic":
            raise ValueError("`leave_one_chromosome_out` needs `gblup` with `genomic` relationships.")
        return self


class GwasSummary(Schema):
    """The scan of one trait, at one heritability if there is a grid."""

    trait: str
    """The trait that was scanned."""
    n: int
    """Records used."""
    excluded_records: int
    """Records left out. The `excluded` table gives the reason for each."""
    individuals: int
    """Genotyped individuals among the records used."""
    markers_tested: int
    """Rows of `associations` for this trait."""
    threshold: float
    """The p-value at or below which a marker is significant: `alpha` divided by `markers_tested`."""
    significant: int
    """Markers that pass the threshold."""
    familywise_error_unadjusted: float
    """The chance of at least one false hit if independent markers were each tested at `alpha` itself."""
    inflation: float
    """The median test statistic over its value when no marker has an effect. Well above 1, suspect false hits."""
    heritability: float | None
    """The genetic share of the variance, from 0 to 1, as estimated or given. Null for `ols`."""
    converged: bool
    """False if the variances did not settle, in which case do not rely on the scan."""
    sum_r_squared: float
    """The sum of all markers' `r_squared`. It can pass 1, because neighbouring markers explain the same variance."""
    joint_r_squared: float | None
    """The share of variance, beyond the fixed terms, that the significant markers explain together. Null if none."""
    joint_adjusted_r_squared: float | None
    """`joint_r_squared`, lowered for the number of markers fitted."""
    joint_f: float | None
    """The F statistic of the significant markers together. They were chosen for their effects, so it flatters them."""
    joint_residual_se: float | None
    """The standard deviation of what the joint fit leaves unexplained, in the trait's units."""


def assess(spec: GwasSpec, inputs: Inputs) -> Cost:
    check_study(spec, [spec.model], inputs, scanned=True)
    chromosomes = inputs[spec.data.given["genotypes"]].summary["chromosomes"]
    if spec.leave_one_chromosome_out and chromosomes < 2:
        raise too_few_chromosomes()
    per_marker, grid = spec.variance == "per_marker", len(spec.heritability_grid or [0])
    null = fit_cost(spec, spec.model, inputs, decomposed=per_marker or grid > 1)
    sizes = sizes_of(spec, terms_of(spec.model), inputs)
    rows, fits = sizes.markers * len(spec.traits) * grid, chromosomes + 1 if spec.leave_one_chromosome_out else 1
    if sizes.in_marker_space and spec.model.method != "ols":
        scanner = 14 * sizes.square if per_marker else 4 * sizes.individuals * sizes.markers
    else:
        scanner = sizes.square * (1 + 2 * spec.leave_one_chromosome_out) * (spec.model.method != "ols")
    thin = 32 * sizes.individuals * sizes.fixed * len(spec.traits) * (47 if per_marker else grid)
    memory = null.memory + scanner + thin + 400 * rows
    operations = null.operations * fits + _scan_operations(spec, inputs)
    return replace(null, memory=memory, operations=operations, fits=fits * len(spec.traits) * grid, rows=rows)


def run(spec: GwasSpec, context: Context) -> Result | Shards:
    """A long scan saves its null models, and its shards then test blocks of markers, or whole chromosomes."""
    nulls = _nulls(spec, context, context.workspace.within(0, NULL_SHARE))
    groups, count = nulls.groups(nulls.model.trainings(nulls.model.design.study.y)), _shard_count(spec, context)
    if count == 1:
        scanning = context.workspace.within(NULL_SHARE, 0.95)
        return _result(spec, nulls, ((group, _tests(spec, nulls, group, 0, 1, scanning)) for group in groups))
    for index, group in enumerate(groups):
        save_tree(group, context.output / "nulls" / f"{index:03}")
    return Shards(count, done=NULL_SHARE)


def shard(spec: GwasSpec, context: Context, index: int) -> Tables:
    nulls, count = _nulls(spec, context, context.workspace), _shard_count(spec, context)
    tests = [_tests(spec, nulls, group, index, count, context.workspace) for group in _saved_groups(context)]
    return {"tests": pl.concat(tests)}


def combine(spec: GwasSpec, context: Context, shards: Sequence[Tables]) -> Result:
    tests = pl.concat([tables["tests"] for tables in shards if len(tables["tests"])])
    return _result(spec, _nulls(spec, context, context.workspace), ((group, tests) for group in _saved_groups(context)))


def _nulls(spec: GwasSpec, context: Context, workspace: Workspace) -> Nulls:
    model = linear_model_of(
        spec.model, open_study(spec, context, workspace), replace(terms_of(spec.model), scanned=True)
    )
    return Nulls(model, spec.heritability_grid or (), spec.variance == "per_marker")


def _saved_groups(context: Context) -> Iterator[list[Null]]:
    return (open_tree(list[Null], folder) for folder in sorted((context.prepared / "nulls").iterdir()))


def _scan_operations(spec: GwasSpec, inputs: Inputs) -> float:
    sizes = sizes_of(spec, terms_of(spec.model), inputs)
    width = 0 if spec.model.method == "ols" else min(sizes.individuals, 2 * sizes.markers)
    rotated = spec.variance == "per_marker" or len(spec.traits) * len(spec.heritability_grid or [0]) > 1
    return float(sizes.individuals * sizes.markers * (width * (1 + rotated) + 50 + 2 * sizes.fixed * len(spec.traits)))


def _shard_count(spec: GwasSpec, context: Context) -> int:
    """An even number, so that two workers finish together."""
    pairs = _scan_operations(spec, context.inputs) / context.shard_operations / 2
    genotypes = context.inputs[spec.data.given["genotypes"]].summary
    most = min(MOST_SHARDS, genotypes["chromosomes" if spec.leave_one_chromosome_out else "markers"])
    return 1 if pairs < 1 else int(min(2 * math.ceil(pairs), most))


def _tests(
    spec: GwasSpec, nulls: Nulls, group: list[Null], index: int, count: int, workspace: Workspace
) -> pl.DataFrame:
    """The tests of this group's traits on share `index` of `count` shares of the markers."""
    markers = markers_of(nulls.model.design.study)
    if not spec.leave_one_chromosome_out:
        return scan_markers(group, markers.subset(np.array_split(np.arange(len(markers)), count)[index]), workspace)
    codes, tables = chromosome_codes(markers), [scan_markers(group, markers.subset(slice(0)), workspace)]
    own = range(index, codes.max() + 1, count)
    for k, code in enumerate(own):
        chromosome, part = markers.subset(codes == code), workspace.within(k / len(own), (k + 1) / len(own))
        tables += [scan_markers(each, chromosome, part) for each in nulls_without(nulls, group, chromosome.used)]
    return pl.concat(tables)


def _result(spec: GwasSpec, nulls: Nulls, scans: Iterable[tuple[list[Null], pl.DataFrame]]) -> Result:
    design, found = nulls.model.design, dict[str, list[Findings]]((trait, []) for trait in spec.traits)
    for group, tests in scans:
        for null in group:
            own = tests.filter(pl.col("trait") == null.trait, pl.col("grid_value").eq_missing(null.grid_value))
            found[null.trait].append(findings_of(null, markers_of(design.study), own.sort("row"), spec.alpha))
    findings = [each for trait in spec.traits for each in found[trait]]
    tables = {name: pl.concat([each.tables[name] for each in findings]) for name in findings[0].tables}
    records = len(design.study.records.phenotypes.ids)
    tables["summary"] = tables["summary"].with_columns(excluded_records=records - pl.col("n"))
    tables["summary"] = tables["summary"].select(*GwasSummary.model_fields)
    tables["excluded"] = gather([design.excluded, tables["excluded"], design.without_records()])
    return Result(tables, list(dict.fromkeys([*design.notices, *(n for each in findings for n in each.notices)])))


GWAS = Analysis(GwasSpec, GwasSummary, assess, run, Sharding(shard, combine))
