"""Opens the datasets that a spec names."""

from dataclasses import replace
from itertools import chain

import polars as pl

from kinfold.core.base.arrays import Ints
from kinfold.core.base.exclusions import gather
from kinfold.core.base.workspace import Workspace
from kinfold.core.data.ids import colliding_ids
from kinfold.core.data.markers import Markers
from kinfold.core.data.records import Records, all_records
from kinfold.core.data.stored import open_genotypes, open_kinship, open_pedigree, open_phenotypes
from kinfold.core.data.study import Study, study_of
from kinfold.core.design.links import check_spellings
from kinfold.core.imputation.completion import completed_markers, imputation_notices
from kinfold.worker.analysis import Context
from kinfold.worker.datasets.batches import batches_in
from kinfold.worker.specs.data import Data, MarkerFilter, StudySpec, TraitsSpec
from kinfold.worker.views.tables import table_path


def open_records(data: Data, context: Context) -> Records:
    assert data.phenotypes
    covariates = open_phenotypes(context.folder(data.covariates)) if data.covariates else None
    return all_records(open_phenotypes(context.folder(data.phenotypes)), covariates)


def unread_markers(genotypes: str, context: Context) -> pl.DataFrame:
    """The markers that were left out when the dataset was read."""
    return pl.read_parquet(table_path(context.folder(genotypes), "excluded"), glob=False).filter(kind="marker")


def uploads_of(genotypes: str, context: Context) -> Ints:
    """For each individual, the number of the upload that it came in."""
    return batches_in(context.folder(genotypes)).to_numpy()


def open_markers(genotypes: str, wanted: MarkerFilter, context: Context) -> tuple[Markers, pl.DataFrame]:
    """The markers to use, with their gaps imputed, and those left out."""
    markers, filtered = completed_markers(
        open_genotypes(context.folder(genotypes)),
        uploads_of(genotypes, context),
        wanted.imputation,
        wanted.min_maf,
        wanted.max_missing,
        context.workspace.within(0, 0),
    )
    return markers, gather([unread_markers(genotypes, context), filtered])


def open_traits(spec: TraitsSpec, context: Context) -> Study:
    """The records alone."""
    study = study_of(open_records(spec.data, context), spec.traits, [each.condition() for each in spec.where])
    return replace(study, workspace=context.workspace)


def open_study(spec: StudySpec, context: Context, workspace: Workspace | None = None) -> Study:
    """Models report their progress from 0 to 1 to `workspace`, so give one that stands for their part of the job."""
    data = spec.data
    study = open_traits(spec, context)
    if data.genotypes:
        markers, left_out = open_markers(data.genotypes, spec.markers, context)
        notices = (*study.notices, *imputation_notices(markers.genotypes.ids, markers.patches))
        study = replace(study, markers=markers, excluded=gather([study.excluded, left_out]), notices=notices)
    pedigree = open_pedigree(context.folder(data.pedigree)) if data.pedigree else None
    kinship = open_kinship(context.folder(data.kinship)) if data.kinship else None
    genotypes = study.markers.genotypes if study.markers else None
    sources = {"genotypes": genotypes, "pedigree": pedigree, "kinship": kinship}
    listed = {name: source.ids for name, source in sources.items() if source}
    if spec.near_matches == "error":
        for name, ids in listed.items():
            check_spellings(study.records.ids, name, ids)
        if genotypes and pedigree:
            check_spellings(genotypes.ids, "pedigree", pedigree.ids, who="genotyped individuals")
    notices = (*study.notices, *colliding_ids(chain(study.records.ids, *listed.values())))
    return replace(study, pedigree=pedigree, kinship=kinship, notices=notices, workspace=workspace or context.workspace)
