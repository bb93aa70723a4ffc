"""Checks and runs a `qc` job."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from kinfold.core.base.errors import Notice
from kinfold.core.base.exclusions import gather
from kinfold.core.base.workspace import Workspace
from kinfold.core.data import stored
from kinfold.core.data.genotypes import Genotypes
from kinfold.core.data.ids import colliding_ids, no_shared_ids
from kinfold.core.data.kinship import Kinship
from kinfold.core.data.markers import Markers, filter_markers
from kinfold.core.data.pedigree import Pedigree
from kinfold.core.data.phenotypes import Phenotypes
from kinfold.core.kernels.components import principal_components
from kinfold.core.quality.identity import LEAST_COMPARED, PANEL_SIZE, Panel, error_concordance, likely_duplicates
from kinfold.core.quality.overlap import overlap_tables
from kinfold.core.quality.parentage import pedigree_conflicts
from kinfold.worker.analysis import Analysis, Context, Cost, Inputs, Result, Tables
from kinfold.worker.jobs.qc.plots import PLOTS
from kinfold.worker.jobs.qc.report import findings
from kinfold.worker.jobs.qc.spec import QcSpec, QcSummary
from kinfold.worker.views.findings import Report

COMPONENTS = 5

_OPENERS: dict[str, Callable[[Path], Genotypes | Phenotypes | Pedigree | Kinship]] = {
    "genotypes": stored.open_genotypes,
    "phenotypes": stored.open_phenotypes,
    "covariates": stored.open_phenotypes,
    "pedigree": stored.open_pedigree,
    "kinship": stored.open_kinship,
}
_FINDINGS = {
    "near_matches": "ids nearly match one of another dataset. They are not joined unless you give `synonyms`.",
    "duplicates": "pairs of samples have nearly the same calls: repeats, clones or mixed-up samples.",
    "pedigree_conflicts": "parents in the pedigree are contradicted by the markers.",
}


def assess(spec: QcSpec, inputs: Inputs) -> Cost:
    if spec.data.genotypes is None:
        return Cost()
    summary = inputs[spec.data.genotypes].summary
    n, p = summary["individuals"], summary["markers"]
    return Cost(
        memory=16 * min(n, p) * n + 8 * n * min(p, PANEL_SIZE) + 24 * min(n * n, 2**24),
        operations=n * p * min(n, p) + (summary["ploidy"] + 2) * n * n * min(p, PANEL_SIZE),
        rows=n,
        advice="Check the genotypes in batches of fewer individuals.",
    )


def run(spec: QcSpec, context: Context) -> Result:
    datasets = {name: _OPENERS[name](context.folder(dataset)) for name, dataset in spec.data.given.items()}
    ids = {name: dataset.ids for name, dataset in datasets.items()}
    tables = overlap_tables(ids) | {"excluded": gather([])}
    counts = {}
    names = []
    if isinstance(genotypes := datasets.get("genotypes"), Genotypes):
        markers, unused = filter_markers(genotypes, spec.markers.min_maf, spec.markers.max_missing)
        panel = Panel.of(markers, np.arange(len(genotypes.ids)))
        names = genotypes.markers["marker"].to_list()
        unread = pl.read_parquet(context.folder(spec.data.given["genotypes"]) / "tables/excluded.parquet", glob=False)
        tables["excluded"] = gather([unread, unused])
        counts["markers"] = len(markers)
        concordance = spec.min_concordance or error_concordance(panel)
        tables["duplicates"] = likely_duplicates(panel, concordance, context.workspace.within(0, 0.3).progress)
        tables |= _structure(markers, context.workspace.within(0.3, 1))
        if isinstance(pedigree := datasets.get("pedigree"), Pedigree):
            tables["pedigree_conflicts"], counts["pedigree_links_checked"] = pedigree_conflicts(panel, pedigree)
    found = {name: len(tables[name]) for name in _FINDINGS if name in tables}
    sets = [set(each) for each in ids.values()]
    summary = QcSummary(
        individuals=len(set.union(*sets)), shared_individuals=len(set.intersection(*sets)), **counts, **found
    )
    tables["summary"] = pl.DataFrame([summary.model_dump()], dict.fromkeys(QcSummary.model_fields, pl.Int64))
    collisions = colliding_ids(sorted(set.union(*sets)))
    return Result(tables, [*collisions, *_disjoint(tables["overlap"], ids, names), *_notices(found, summary)])


def _structure(markers: Markers, workspace: Workspace) -> Tables:
    ids = markers.genotypes.ids
    count = min(COMPONENTS, len(ids) - 1, len(markers))
    components = principal_components(markers, count, "centered", workspace)
    scores = {f"pc{k + 1}": components.scores[:, k] for k in range(count)}
    return {
        "principal_components": pl.DataFrame({"id": ids, **scores}),
        "explained_variance": pl.DataFrame({"component": range(1, count + 1), "share": components.shares.clip(0)}),
    }


def _disjoint(overlap: pl.DataFrame, ids: dict[str, list[str]], markers: list[str]) -> list[Notice]:
    """What would fail an analysis is only a finding here."""
    pairs = overlap.filter(pl.col("shared") == 0).select("dataset", "other_dataset").iter_rows()
    errors = (no_shared_ids(name, ids[name], other, ids[other], markers=markers) for name, other in pairs)
    return [Notice(error.code, error.message) for error in errors]


def _notices(found: dict[str, int], summary: QcSummary) -> list[Notice]:
    notices = [Notice(name, f"{n} {_FINDINGS[name]} See the table `{name}`.") for name, n in found.items() if n]
    if summary.markers is not None and summary.markers < LEAST_COMPARED:
        message = f"Samples cannot be told apart or checked by under {LEAST_COMPARED} markers, so none is listed."
        notices.append(Notice("too_few_markers", message))
    return notices


QC = Analysis(QcSpec, QcSummary, assess, run, PLOTS, Report("Quality check", findings))
