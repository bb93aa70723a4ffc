"""The `gwas` job: which markers are associated with each trait."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, Self

import polars as pl
from pydantic import ConfigDict, Field, model_validator

from kinfold.core.design.design import design_of
from kinfold.core.scan.costs import scan_cost
from kinfold.core.scan.findings import Findings
from kinfold.core.scan.genome import GenomeScan
from kinfold.core.scan.nulls import Null, Nulls
from kinfold.core.scan.passes import too_few_chromosomes
from kinfold.core.scan.residuals import Test, TestChoice
from kinfold.core.shares import Share
from kinfold.core.trees import open_tree, save_tree
from kinfold.core.workspace import Workspace
from kinfold.worker.analysis import Analysis, Context, Cost, Inputs, Result, Sharding, Shards, Tables
from kinfold.worker.methods import ModelSpec
from kinfold.worker.specs.base import Schema
from kinfold.worker.specs.data import StudySpec
from kinfold.worker.specs.model import Heritability
from kinfold.worker.studies.checks import check_no_repeats, check_study
from kinfold.worker.studies.costs import kernel_cost, least_cost, opening_cost
from kinfold.worker.studies.opening import open_study
from kinfold.worker.studies.screening import screened, with_outliers

MOST_SHARDS = 64
NULL_SHARE = 0.5
"""How much of a scan's progress the null models stand for."""
BYTES_PER_ROW = 400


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
    test: TestChoice = "auto"
    """How p-values are found. `auto` takes the t test where the residuals are near normal, and otherwise the
    saddlepoint test. On a skewed trait or a rare 0/1 trait, `t` finds many false hits among rare alleles."""
    alpha: float = Field(default=0.05, gt=0, lt=1)
    """The accepted chance of even one false hit for a trait. A marker is `significant` below alpha / markers tested."""

    @property
    def grid_size(self) -> int:
        return len(self.heritability_grid) if self.heritability_grid else 1

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        model, grid, per_marker = self.model, self.heritability_grid, self.variance == "per_marker"
        given = model.heritability is not None or model.variances is not None
        if not model.recipe.scans:
            raise ValueError("A scan's `model.method` is `ols` or `gblup`: the others predict, and give no tests.")
        if not model.recipe.related and (grid or per_marker):
            raise ValueError("`per_marker` and `heritability_grid` need `gblup`: `ols` has no heritability.")
        if sum(map(bool, (grid, per_marker, given))) > 1:
            raise ValueError("Choose one of `per_marker`, `heritability_grid`, and a given heritability or variances.")
        if grid and (model.terms.further_variances or len(set(grid)) < len(grid)):
            raise ValueError("`heritability_grid` needs distinct values, and a model with no further random terms.")
        if per_marker and model.likelihood == "ml":
            raise ValueError("`per_marker` estimates by REML. Remove `likelihood`, or use `null_model`.")
        if self.leave_one_chromosome_out and model.terms.relationship != "genomic":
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
    """False if the variances did not settle, in which case no marker is called significant."""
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
    joint_genetic_variance_share: float | None = None
    """The share of the genetic variance that the significant markers explain together. Null if none, and for `ols`."""
    cofactors: int = 0
    """Markers that a rule in `fixed_markers` chose. `associations` has the tests that chose them."""
    test: Test = "t"
    """What gave the p-values below 0.05: `saddlepoint` allows for residuals that are not normal."""
    residual_skewness: float | None = None
    """Of the individuals' studentised residuals. From 0.7 in size they are not near normal."""
    residual_excess_kurtosis: float | None = None
    """Of the same residuals. From 2 they are not near normal."""


def assess(spec: GwasSpec, inputs: Inputs) -> Cost:
    check_study(spec, [spec.model], inputs, scanned=True)
    if spec.heritability_grid and spec.model.terms.individual_effect is None:
        check_no_repeats(spec, inputs, "`heritability_grid` cannot settle the variance of `individual`")
    chromosomes = inputs[spec.data.given["genotypes"]].summary["chromosomes"]
    if spec.leave_one_chromosome_out and chromosomes < 2:
        raise too_few_chromosomes()
    scans, refits = len(spec.traits) * spec.grid_size, chromosomes + 1 if spec.leave_one_chromosome_out else 1
    rows = scans * inputs[spec.data.given["genotypes"]].summary["markers"]
    own = Cost(BYTES_PER_ROW * rows, fits=scans * refits, rows=rows)
    return least_cost(spec, [spec.model.terms], inputs) + own


def run(spec: GwasSpec, context: Context) -> Result | Shards:
    """A long scan saves its null models, and its shards then test blocks of markers, or whole chromosomes."""
    workspace = context.workspace
    scan = _scan(spec, context, workspace.within(0, NULL_SHARE))
    cost, rows = scan_cost(scan), len(spec.traits) * spec.grid_size * len(scan.markers)
    own = Cost(cost.memory + BYTES_PER_ROW * rows, cost.operations(1))
    context.reserve(opening_cost(spec, [scan.design.terms], context.inputs) + kernel_cost(scan.design) + own)
    if (count := _shard_count(spec, cost.each, context)) == 1:
        tested = scan.tested(scan.groups(), Share(), workspace.within(NULL_SHARE, 0.95))
        return _result(scan.findings(tested), context)
    for index, group in enumerate(scan.groups()):
        save_tree(group, context.output / "nulls" / f"{index:03}")
    return Shards(count, done=NULL_SHARE)


def shard(spec: GwasSpec, context: Context, share: Share) -> Tables:
    scan = _scan(spec, context, context.workspace.within(0, 0))
    return {"tests": pl.concat(tests for _, tests in scan.tested(_saved_groups(context), share, context.workspace))}


def combine(spec: GwasSpec, context: Context, shards: Sequence[Tables]) -> Result:
    scan = _scan(spec, context, context.workspace)
    tests = pl.concat([tables["tests"] for tables in shards if len(tables["tests"])])
    return _result(scan.findings((group, tests) for group in _saved_groups(context)), context)


def _scan(spec: GwasSpec, context: Context, workspace: Workspace) -> GenomeScan:
    study = screened(open_study(spec, context, workspace), spec, {"model": spec.model}, context)
    design = design_of(study, replace(spec.model.terms, scanned=True))
    variances = spec.model.method_for(study.traits).variances
    nulls = Nulls(
        design, variances, spec.heritability_grid or (), per_marker=spec.variance == "per_marker", test=spec.test
    )
    return GenomeScan(nulls, spec.leave_one_chromosome_out, spec.alpha)


def _saved_groups(context: Context) -> Iterator[list[Null]]:
    return (open_tree(list[Null], folder) for folder in sorted((context.prepared / "nulls").iterdir()))


def _shard_count(spec: GwasSpec, operations: float, context: Context) -> int:
    genotypes = context.inputs[spec.data.given["genotypes"]].summary
    most = min(MOST_SHARDS, genotypes["chromosomes" if spec.leave_one_chromosome_out else "markers"])
    return context.shard_count(operations, most, least=2)


def _result(findings: Findings, context: Context) -> Result:
    summary = findings.tables["summary"].select(*GwasSummary.model_fields)
    result = Result(findings.tables | {"summary": summary}, findings.notices)
    return with_outliers(result, findings.tables["outliers"], context)


GWAS = Analysis(GwasSpec, GwasSummary, assess, run, Sharding(shard, combine))
