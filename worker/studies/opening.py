"""Opens the datasets that a spec names."""

from dataclasses import replace

import polars as pl

from kinfold.core.data.ids import colliding_ids
from kinfold.core.data.stored import open_genotypes, open_kinship, open_pedigree, open_phenotypes
from kinfold.core.errors import Notice
from kinfold.core.exclusions import gather
from kinfold.core.markers import filter_markers
from kinfold.core.quality.genotypes import poorly_called
from kinfold.core.records import Records, all_records
from kinfold.core.study import Study, study_of
from kinfold.core.workspace import Workspace
from kinfold.worker.analysis import Context
from kinfold.worker.specs.data import Data, StudySpec
from kinfold.worker.views.tables import table_path


def open_records(data: Data, context: Context) -> Records:
    assert data.phenotypes
    covariates = open_phenotypes(context.folder(data.covariates)) if data.covariates else None
    return all_records(open_phenotypes(context.folder(data.phenotypes)), covariates)


def unread_markers(genotypes: str, context: Context) -> pl.DataFrame:
    """The markers that were left out when the dataset was read."""
    return pl.read_parquet(table_path(context.folder(genotypes), "excluded")).filter(kind="marker")


def call_rate_notices(genotypes: str, context: Context) -> list[Notice]:
    """A job repeats its dataset's warning, since a script may never look at the dataset."""
    return poorly_called(pl.read_parquet(table_path(context.folder(genotypes), "individuals")))


def open_study(spec: StudySpec, context: Context, workspace: Workspace | None = None) -> Study:
    """Models report their progress from 0 to 1 to `workspace`, so give one that stands for their part of the job."""
    data = spec.data
    study = study_of(open_records(data, context), spec.traits, [each.condition() for each in spec.where])
    if data.genotypes:
        genotypes = open_genotypes(context.folder(data.genotypes))
        markers, filtered = filter_markers(genotypes, spec.markers.min_maf, spec.markers.max_missing)
        left_out = gather([study.excluded, unread_markers(data.genotypes, context), filtered])
        notices = (*study.notices, *call_rate_notices(data.genotypes, context))
        study = replace(study, markers=markers, excluded=left_out, notices=notices)
    pedigree = open_pedigree(context.folder(data.pedigree)) if data.pedigree else None
    kinship = open_kinship(context.folder(data.kinship)) if data.kinship else None
    opened = study.records, study.markers.genotypes if study.markers else None, pedigree, kinship
    notices = (*study.notices, *colliding_ids(name for each in opened if each for name in each.ids))
    return replace(study, pedigree=pedigree, kinship=kinship, notices=notices, workspace=workspace or context.workspace)
