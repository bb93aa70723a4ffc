"""Opens the candidates of a stored fit, for `predict` and `crosses`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Ints
from kinfold.core.base.errors import Notice, quoted
from kinfold.core.base.exclusions import gather
from kinfold.core.data.genotypes import Genotypes
from kinfold.core.data.ids import colliding_ids, no_shared_ids
from kinfold.core.data.matching import Claims, check_positions
from kinfold.core.data.pedigree import Pedigree, with_founders
from kinfold.core.data.records import Records
from kinfold.core.data.stored import open_genotypes, open_kinship, open_pedigree
from kinfold.core.design.links import founders_added
from kinfold.core.kernels.identity import Identity
from kinfold.core.kernels.pedigree import PedigreeRelationship
from kinfold.core.prediction.batch import NewBatch
from kinfold.core.prediction.candidates import Candidates
from kinfold.core.prediction.extension import NOBODY, extended_kinship, extended_pedigree, with_more_founders
from kinfold.core.prediction.hybrids import Pairs
from kinfold.core.prediction.predictor import Predictor
from kinfold.core.prediction.single_step import Animals
from kinfold.core.prediction.stored import open_model
from kinfold.core.prediction.stored_model import StoredModel
from kinfold.worker.analysis import Context
from kinfold.worker.datasets.batches import batches_in, has_invented_names
from kinfold.worker.jobs.fit.spec import FitSpec
from kinfold.worker.jobs.predict.spec import CandidatesSpec
from kinfold.worker.specs.data import Data
from kinfold.worker.studies.loading import open_records, unread_markers, uploads_of


@dataclass(frozen=True)
class FitFolders:
    """Where a stored model lies, with its genotypes, and with the candidates' pedigree or else its own."""

    model: Path
    genotypes: Path | None
    pedigree: Path | None


@dataclass(frozen=True)
class OpenedFit:
    """All that is the same for any new genotypes. `uploads` numbers the upload that each of the fit's came in.

    The `pedigree` has the `listed` animals of its dataset, and after them as founders the fit's that those lack.
    """

    model: StoredModel
    predictors: list[Predictor]
    genotypes: Genotypes | None
    uploads: Ints
    pedigree: Pedigree | None = None
    A: PedigreeRelationship | None = None
    listed: int = 0


@dataclass(frozen=True)
class Opened:
    """With what a user should know of their datasets, and the markers that were left out when those were read."""

    candidates: Candidates
    notices: list[Notice]
    unread: pl.DataFrame


FitOpener = Callable[[FitFolders], OpenedFit]


def open_fit(folders: FitFolders) -> OpenedFit:
    model, predictors = open_model(folders.model)
    genotypes = open_genotypes(folders.genotypes) if folders.genotypes else None
    uploads = batches_in(folders.genotypes).to_numpy() if folders.genotypes else NOBODY
    if folders.pedigree is None:
        return OpenedFit(model, predictors, genotypes, uploads)
    fitted = [model.ids[i] for i in np.append(model.training, model.genotyped)]
    given = open_pedigree(folders.pedigree)
    pedigree = with_founders(given, fitted)
    A = extended_pedigree(model, pedigree)
    return OpenedFit(model, predictors, genotypes, uploads, pedigree, A, listed=len(given.ids))


def open_candidates(spec: CandidatesSpec, fit: FitSpec, context: Context, opener: FitOpener = open_fit) -> Opened:
    kept = (fit.data.genotypes, spec.data.pedigree or fit.data.pedigree)
    opened = opener(FitFolders(context.folder(spec.fit), *(context.folder(id_) if id_ else None for id_ in kept)))
    model = opened.model
    batch = _new_batch(spec, fit, opened, context) if spec.data.genotypes else None
    planned = open_records(spec.data, context) if spec.data.phenotypes else None
    kind = Pairs if model.hybrids else Candidates
    make = partial(Animals, whole_pedigree=bool(spec.data.pedigree)) if len(model.genotyped) else kind
    candidates = make(model, opened.predictors, context.workspace, opened.genotypes, batch, planned=planned)
    candidates, of_relatives = _related(candidates, opened, spec.data, context)
    if not candidates.ids:
        assert batch and candidates.relationship
        raise no_shared_ids("new genotypes", batch.genotypes.ids, str(model.relationship), candidates.relationship.ids)
    of_coding = candidates.matched.check_coding() if candidates.matched else []
    of_ids = colliding_ids([*candidates.ids, *(planned.ids if planned else ())])
    unread = unread_markers(spec.data.genotypes, context) if spec.data.genotypes else gather([])
    return Opened(candidates, [*of_coding, *of_ids, *of_relatives], unread)


def lines_without_a_pool(candidates: Candidates) -> list[Notice]:
    """With two pools of parents, only a named pair can say to which of them a new line belongs."""
    if not (isinstance(candidates, Pairs) and candidates.genotypes) or candidates.planned or len(candidates.pools) == 1:
        return []
    pooled = {line for pool in candidates.pools for line in pool}
    new = [name for name in candidates.genotypes.ids if name not in pooled]
    message = (
        f"{len(new):,} genotyped lines, such as {quoted(new)}, are in neither of the fit's pools, so none of their "
        "hybrids was scored. List the new lines' pairs in `data.phenotypes`."
    )
    return [Notice("lines_without_a_pool", message)] if new else []


def _related(
    candidates: Candidates, opened: OpenedFit, data: Data, context: Context
) -> tuple[Candidates, list[Notice]]:
    """With the relationships that a model takes from elsewhere than the markers."""
    model = candidates.model
    genotyped = candidates.genotypes.ids if candidates.genotypes else []
    named = _named(model, candidates.planned)
    if data.kinship:
        kinship = open_kinship(context.folder(data.kinship))
        K = extended_kinship(model, kinship, context.workspace)
        return replace(candidates, relationship=K), [kinship.repair] if kinship.repair else []
    if model.relationship == "identity":
        everyone = list(dict.fromkeys([*model.ids, *genotyped, *named]))
        return replace(candidates, relationship=Identity.of(everyone)), []
    if not (opened.pedigree and opened.A):
        return candidates, []
    needed = set(named if model.hybrids else genotyped if model.relationship == "single_step" else ())
    if data.pedigree and len(model.genotyped):  # It may have dropped genotyped animals whose parents the fit knew.
        needed |= {model.ids[i] for i in model.genotyped[(model.parents[model.genotyped] >= 0).any(axis=1)]}
    pedigree = with_founders(opened.pedigree, needed)
    A = with_more_founders(opened.A, pedigree, context.workspace)
    absent = [name for name in pedigree.ids[opened.listed :] if name in needed]
    who = "parents" if model.hybrids else "genotyped individuals"
    notices = [founders_added(absent, len(needed), who)] if absent else []
    return replace(candidates, relationship=A, pedigree=pedigree), notices


def _named(model: StoredModel, planned: Records | None) -> list[str]:
    """The individuals of the planned records, or for hybrids their parents."""
    if planned and model.hybrids:
        return [name for column in model.hybrids.columns for name in planned.text(column).drop_nulls()]
    return planned.ids if planned else []


def _new_batch(spec: CandidatesSpec, fit: FitSpec, opened: OpenedFit, context: Context) -> NewBatch:
    training = opened.genotypes
    assert training
    old = fit.data.given["genotypes"]
    new = spec.data.given["genotypes"]
    genotypes = open_genotypes(context.folder(new))
    if not spec.trust_markers:
        invented = (
            has_invented_names(training, context.inputs[old].summary),
            has_invented_names(genotypes, context.inputs[new].summary),
        )
        check_positions(training.markers, genotypes.markers, invented, "the new batch")
    claims = Claims(spec.flip, spec.trust_markers)
    return NewBatch(genotypes, uploads_of(new, context), opened.uploads, claims, spec.markers.imputation)
