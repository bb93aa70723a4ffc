"""Checks and runs a `gwas` job."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from kinfold.core.base.array_files import open_tree, save_tree
from kinfold.core.base.shares import Share
from kinfold.core.base.workspace import Workspace
from kinfold.core.design.design import design_of
from kinfold.core.scan.costs import scan_cost
from kinfold.core.scan.findings import Findings
from kinfold.core.scan.genome import GenomeScan, Scanned
from kinfold.core.scan.null import Null
from kinfold.core.scan.nulls import Nulls
from kinfold.core.scan.passes import too_few_chromosomes
from kinfold.worker.analysis import Analysis, Context, Cost, Inputs, Result, Sharding, Shards, Tables
from kinfold.worker.jobs.gwas.plots import PLOTS
from kinfold.worker.jobs.gwas.report import findings
from kinfold.worker.jobs.gwas.spec import GwasSpec, GwasSummary
from kinfold.worker.studies.checks import check_no_repeats, check_study
from kinfold.worker.studies.costs import kernel_cost, least_cost, loading_cost
from kinfold.worker.studies.loading import open_study
from kinfold.worker.studies.screening import screened, with_outliers
from kinfold.worker.views.findings import Report

MOST_SHARDS = 64
NULL_SHARE = 0.5
"""How much of a scan's progress the null models stand for."""
BYTES_PER_ROW = 400
SINGLE_STEP_ADVICE = (
    "A single-step scan needs the equations factorised, and no iteration can stand in for that. Upload a pedigree, "
    "records and genotypes of fewer generations, or scan the genotyped alone with `genomic` relationships."
)


def assess(spec: GwasSpec, inputs: Inputs) -> Cost:
    check_study(spec, [spec.model], inputs, scanned=True)
    if spec.heritability_grid and spec.model.terms.individual_effect is None:
        check_no_repeats(spec, inputs, "`heritability_grid` cannot settle the variance of `individual`")
    chromosomes = inputs[spec.data.given["genotypes"]].summary["chromosomes"]
    if spec.leave_one_chromosome_out and chromosomes < 2:
        raise too_few_chromosomes()
    scans = len(spec.traits) * spec.grid_size
    refits = chromosomes + 1 if spec.leave_one_chromosome_out else 1
    rows = scans * inputs[spec.data.given["genotypes"]].summary["markers"]
    own = Cost(BYTES_PER_ROW * rows, fits=scans * refits, rows=rows)
    if spec.model.relationship == "single_step":
        # G and its inverse, the equations' dense part, and Z'PZ.
        own += Cost(32 * inputs[spec.data.given["genotypes"]].summary["individuals"] ** 2, advice=SINGLE_STEP_ADVICE)
    return least_cost(spec, [spec.model.terms], inputs) + own


def run(spec: GwasSpec, context: Context) -> Result | Shards:
    """A long scan saves its null models, and its shards then test blocks of markers, or whole chromosomes."""
    workspace = context.workspace
    scan = _scan(spec, context, workspace.within(0, NULL_SHARE))
    cost = scan_cost(scan)
    rows = len(spec.traits) * spec.grid_size * len(scan.markers)
    advice = SINGLE_STEP_ADVICE if spec.model.relationship == "single_step" else ""
    own = Cost(cost.memory + BYTES_PER_ROW * rows, cost.operations(1), advice=advice)
    context.reserve(loading_cost(spec, [scan.design.terms], context.inputs) + kernel_cost(scan.design) + own)
    if (count := _shard_count(spec, cost.each, context)) == 1:
        tested = scan.tested(scan.groups(), Share(), workspace.within(NULL_SHARE, 0.95))
        return _result(scan.findings(tested), context)
    for index, group in enumerate(scan.groups()):
        save_tree(group, context.output / "nulls" / f"{index:03}")
    return Shards(count, done=NULL_SHARE)


def shard(spec: GwasSpec, context: Context, share: Share) -> Tables:
    scan = _scan(spec, context, context.workspace.within(0, 0))
    parts = [scanned for _, scanned in scan.tested(_saved_groups(context), share, context.workspace)]
    return {"tests": pl.concat(part.tests for part in parts), "sets": pl.concat(part.sets for part in parts)}


def combine(spec: GwasSpec, context: Context, shards: Sequence[Tables]) -> Result:
    scan = _scan(spec, context, context.workspace)
    tests = pl.concat([tables["tests"] for tables in shards if len(tables["tests"])])
    scanned = Scanned(tests, pl.concat(tables["sets"] for tables in shards))
    return _result(scan.findings((group, scanned) for group in _saved_groups(context)), context)


def _scan(spec: GwasSpec, context: Context, workspace: Workspace) -> GenomeScan:
    study = screened(open_study(spec, context, workspace), spec, {"model": spec.model}, context)
    design = design_of(study, replace(spec.model.terms, scanned=True))
    variances = spec.model.method_for(study.traits).variances
    nulls = Nulls(
        design,
        variances,
        spec.heritability_grid or (),
        per_marker=spec.variance == "per_marker",
        test=spec.test,
        multi_locus=spec.alpha if spec.multi_locus else None,
    )
    lower_is_better = list(filter(spec.lower_is_better, spec.traits))
    return GenomeScan(nulls, spec.leave_one_chromosome_out, spec.alpha, lower_is_better)


def _saved_groups(context: Context) -> Iterator[list[Null]]:
    return (open_tree(list[Null], folder) for folder in sorted((context.prepared / "nulls").iterdir()))


def _shard_count(spec: GwasSpec, operations: float, context: Context) -> int:
    genotypes = context.inputs[spec.data.given["genotypes"]].summary
    most = min(MOST_SHARDS, genotypes["chromosomes" if spec.leave_one_chromosome_out else "markers"])
    # Threads share one long product well, and the many short factorisations of the chromosomes poorly.
    return context.shard_count(operations, most, least=1 if spec.leave_one_chromosome_out else 2)


def _result(findings: Findings, context: Context) -> Result:
    summary = findings.tables["summary"].select(*GwasSummary.model_fields)
    result = Result(findings.tables | {"summary": summary}, findings.notices)
    return with_outliers(result, findings.tables["outliers"], context)


GWAS = Analysis(
    GwasSpec, GwasSummary, assess, run, PLOTS, Report("Genome-wide association", findings), Sharding(shard, combine)
)
