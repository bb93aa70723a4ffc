"""A later pedigree or kinship. It may add individuals to a fit's, but must leave their relationships alone."""

import numpy as np

from kinfold.core.base.errors import InputError, quoted
from kinfold.core.base.workspace import Workspace
from kinfold.core.data.kinship import Kinship
from kinfold.core.data.pedigree import Pedigree
from kinfold.core.data.records import positions
from kinfold.core.kernels.base import Relationship
from kinfold.core.kernels.pedigree import PedigreeRelationship
from kinfold.core.kernels.uploaded import UploadedRelationship
from kinfold.core.prediction.stored_model import StoredModel, probe_vector

NOBODY = np.zeros(0, np.int64)


def extended_pedigree(model: StoredModel, pedigree: Pedigree) -> PedigreeRelationship:
    A = PedigreeRelationship(pedigree.ids, NOBODY, Workspace(), pedigree.parents)
    _check_unchanged(model, A, "pedigree")
    return A


def extended_kinship(model: StoredModel, kinship: Kinship, workspace: Workspace) -> Relationship:
    K = UploadedRelationship(kinship.ids, NOBODY, workspace, kinship.matrix)
    _check_unchanged(model, K, "kinship")
    return K


def with_more_founders(A: PedigreeRelationship, longer: Pedigree, workspace: Workspace) -> PedigreeRelationship:
    """For a pedigree that has founders after the last animal of A. Nobody's inbreeding is traced again."""
    founders = np.ones(len(longer.ids) - len(A.ids))
    mendelian = np.append(A.mendelian, founders)
    diagonal = np.append(A.diagonal(np.arange(len(A.ids))), founders)
    return PedigreeRelationship(longer.ids, NOBODY, workspace, longer.parents, variances=(mendelian, diagonal))


def _check_unchanged(model: StoredModel, relationship: Relationship, source: str) -> None:
    training = [model.ids[i] for i in model.training]
    place = positions(training, relationship.ids)
    if (place < 0).any():
        absent = quoted(training[i] for i in np.flatnonzero(place < 0))
        raise InputError("changed_relationships", f"The kinship must include the fit's individuals. It lacks {absent}.")
    change = np.abs(relationship.times(place, place, probe_vector(len(place))) - model.probe)
    if change.max() > 1e-3 * np.abs(model.probe).max():
        raise InputError(
            "changed_relationships",
            f"The new {source} relates the fit's own individuals differently, most of all "
            f"{quoted([training[change.argmax()]])}, so the stored model does not apply. Run a new fit on it.",
        )
