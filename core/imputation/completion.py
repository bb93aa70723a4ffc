"""The markers of a job, with the gaps of their genotypes imputed from the individuals that have them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Array, Floats, Ints
from kinfold.core.base.errors import Notice, quoted
from kinfold.core.base.workspace import Workspace, content_key
from kinfold.core.data.genotypes import Genotypes
from kinfold.core.data.markers import Markers, filter_markers
from kinfold.core.data.patches import Patch, with_moments
from kinfold.core.imputation.gaps import Gaps, Imputation, gaps_of, usual_call_rate
from kinfold.core.imputation.imputer import Group, groups_of, patch_for

FEWEST_CALLS = 10
"""A marker with fewer is too little known to be kept for the sake of what can be imputed."""


def completed_markers(
    genotypes: Genotypes, batch: Ints, imputation: Imputation, min_maf: float, max_missing: float, workspace: Workspace
) -> tuple[Markers, pl.DataFrame]:
    """As `filter_markers`, but that a marker is not blamed for the batches that lack it, nor for poor samples."""
    rows = np.flatnonzero(genotypes.markers["variance"].to_numpy() > 0)
    gaps = gaps_of(genotypes, batch, rows, usual_call_rate(genotypes, batch, rows))
    if not (groups := groups_of(gaps, genotypes, rows, imputation)):
        return filter_markers(genotypes, min_maf, max_missing)
    fingerprint = content_key("imputed", genotypes.fingerprint, imputation, batch)
    imputed = with_moments(genotypes, [_patch(group, genotypes, rows, fingerprint, workspace) for group in groups])
    completed = replace(imputed.describing(genotypes), fingerprint=fingerprint)
    markers, left_out = filter_markers(completed, min_maf, max_missing, _missing_shares(genotypes, gaps))
    return replace(markers, patches=imputed.patches), left_out


def _patch(group: Group, genotypes: Genotypes, rows: Ints, key: str, workspace: Workspace) -> Patch:
    """Kept for the job's shards, and for the next job."""

    def arrays() -> dict[str, Array]:
        return vars(patch_for(group, genotypes, genotypes, rows, workspace.progress))

    return Patch(**workspace.remembered(content_key(key, group.individuals), arrays))


def _missing_shares(genotypes: Genotypes, gaps: Gaps) -> Floats:
    """Among the well-called individuals whose panel has the marker."""
    well_called = np.flatnonzero(~gaps.poorly_called)
    called = Markers(genotypes, np.arange(len(genotypes.markers))).tally(well_called)[0]
    typed = np.bincount(gaps.batch[well_called], minlength=len(gaps.panels)) @ gaps.panels
    return np.asarray(1 - called / np.where(called < FEWEST_CALLS, len(gaps.batch), typed))


def imputation_notices(ids: Sequence[str], parts: Sequence[Group | Patch]) -> list[Notice]:
    """The individuals of the `parts` are positions in `ids`."""
    if not (imputed := sorted(ids[i] for part in parts for i in part.individuals)):
        return []
    message = (
        f"The missing markers or calls of {len(imputed):,} of the {len(ids):,} genotyped individuals were imputed from "
        f"those that have them: {quoted(imputed)}. Reliabilities and intervals allow for that."
    )
    return [Notice("imputed_genotypes", message)]
