"""Scoring the individuals of new datasets with a stored model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.base.linear import slices
from kinfold.core.base.workspace import Workspace
from kinfold.core.data.genotypes import Genotypes
from kinfold.core.data.kinship import Kinship
from kinfold.core.data.markers import Markers
from kinfold.core.data.pedigree import Pedigree
from kinfold.core.data.records import positions
from kinfold.core.design.fixed import GenotypeTerms
from kinfold.core.kernels.base import Relationship
from kinfold.core.kernels.genomic import Features, marker_scales
from kinfold.core.kernels.identity import Identity
from kinfold.core.kernels.pedigree import PedigreeRelationship, with_founders
from kinfold.core.kernels.uploaded import UploadedRelationship
from kinfold.core.prediction.batch import BatchRelatives, MatchedBatch, NewBatch, restricted
from kinfold.core.prediction.imputed import ImputationError
from kinfold.core.prediction.predictor import Predictor, Relatives, Scores, joined
from kinfold.core.prediction.stored_model import StoredModel, probe_vector

CELLS_AT_ONCE = 2**26
FEWEST_AT_ONCE = 500
PANEL_SAMPLE = 500


@dataclass(frozen=True)
class Candidates:
    """Everyone in the new `batch` if the model reads markers, or else in the new `relationship`.

    A model that has neither scores the individuals `recorded`, none of whom has a genetic value.
    """

    model: StoredModel
    stored: Sequence[Predictor]
    workspace: Workspace
    training: Genotypes | None = None
    batch: NewBatch | None = None
    relationship: Relationship | None = None
    recorded: Sequence[str] = ()

    @property
    def genotypes(self) -> Genotypes | None:
        return self.batch.genotypes if self.batch else None

    @cached_property
    def ids(self) -> list[str]:
        if self.genotypes and self.relationship:
            related = set(self.relationship.ids)
            return [name for name in self.genotypes.ids if name in related]
        source = self.genotypes or self.relationship
        return source.ids if source else list(dict.fromkeys(self.recorded))

    @cached_property
    def needed(self) -> Ints:
        """The rows of the training genotypes that the model reads."""
        if self.training is None:
            return np.zeros(0, np.int64)
        named = [name for predictor in self.stored for product in predictor.products for name in product]
        rows = Markers(self.training, self.model.used).named(named).used
        reads_all = self.model.relationship == "genomic" or self.model.loadings.size
        return np.union1d(rows, self.model.used) if reads_all else np.unique(rows)

    @cached_property
    def matched(self) -> MatchedBatch | None:
        if not (self.training and self.batch):
            return None
        return MatchedBatch(self.batch, self.model.markers(self.training), self.needed)

    def scores(self) -> list[Scores]:
        """For each predictor, in the order of `ids`."""
        predictors, parts = self.predictors, []
        for rows, relatives, markers, workspace in self._chunks():
            workspace.progress(0, "scoring the candidates")
            parts.append([self._score(each, rows, relatives, markers) for each in predictors])
        scores = [joined(list(own)) for own in zip(*parts, strict=True)]
        return [
            replace(own, unexplained=own.unexplained + self._unmatched_variance(predictor))
            for predictor, own in zip(predictors, scores, strict=True)
        ]

    def _score(self, predictor: Predictor, rows: Ints, relatives: Relatives | None, markers: Markers | None) -> Scores:
        scores = predictor.score(relatives, rows, self._terms(predictor, markers, len(rows)))
        if markers is None:
            return scores
        error = ImputationError(markers, self.model.relationship == "genomic", self.model.scaling, self.model.loadings)
        return error.added_to(scores, predictor, np.arange(len(rows)))

    @cached_property
    def _at_the_mean(self) -> Ints:
        """The rows that the model reads and the batch lacks, if they are not imputed."""
        if self.matched and self.matched.batch.imputation == "mean":
            return self.matched.unmatched
        return np.zeros(0, np.int64)

    def _unmatched_variance(self, predictor: Predictor) -> float:
        """The mean square of what the fixed markers and components lose, in the training set, with the batch's panel.

        A marker that the batch lacks is unknown, not average, and a fixed one may be a major gene.
        """
        if not len(predictor.centres) or not self._panels:
            return 0.0
        full, reduced = (self._terms(predictor, panel, len(panel.genotypes.ids)) for panel in self._panels)
        return float(np.mean(((full - reduced) @ predictor.effects.fixed[-len(predictor.centres) :]) ** 2))

    @cached_property
    def _panels(self) -> list[Markers]:
        """If markers are left at the mean, some of the fit's genotyped individuals: with them, and without."""
        if not (self.matched and len(self._at_the_mean)):
            return []
        training = self.matched.training.genotypes
        some = np.argsort(training.ids)[:: math.ceil(len(training.ids) / PANEL_SAMPLE)]
        panels = (restricted(training, rows, some) for rows in (self.needed, self.matched.match.reference))
        return [Markers(panel, self.model.used) for panel in panels]

    @cached_property
    def predictors(self) -> list[Predictor]:
        """With their training individuals numbered as in the new pedigree or kinship."""
        if self.relationship is None:
            return list(self.stored)
        place = positions(self.model.ids, self.relationship.ids)
        return [each.among(self.relationship, place) for each in self.stored]

    def _chunks(self) -> Iterator[tuple[Ints, Relatives | None, Markers | None, Workspace]]:
        # A relationship takes at least four times the bytes of a call.
        widest = max(4 * len(self.model.training), len(self.training.markers) if self.training else 0)
        related = positions(self.ids, self.relationship.ids) if self.relationship else None
        genotyped = positions(self.ids, self.genotypes.ids if self.genotypes else [])
        for part in slices(len(self.ids), max(FEWEST_AT_ONCE, CELLS_AT_ONCE // widest)):
            workspace = self.workspace.within(part.start / len(self.ids), part.stop / len(self.ids))
            markers = self.matched.markers(genotyped[part], workspace.within(0, 0).progress) if self.matched else None
            if related is not None:
                yield related[part], self.relationship, markers, workspace
            else:
                yield np.arange(part.stop - part.start), self._relatives(markers, workspace), markers, workspace

    def _relatives(self, batch: Markers | None, workspace: Workspace) -> Relatives | None:
        if not (self.model.relationship and batch and self.matched):
            return None
        markers = self.matched.training
        scales = marker_scales(markers, self.model.scaling)
        absent = np.isin(markers.used, self._at_the_mean)
        variance = float(scales[absent] ** 2 @ markers.table["variance"].to_numpy()[absent])
        return BatchRelatives(Features(markers, scales, self.model.training), batch, variance, workspace)

    def _terms(self, predictor: Predictor, markers: Markers | None, count: int) -> Floats:
        if markers is None:
            return np.zeros((count, 0))
        terms = GenotypeTerms(self.model.loadings, self.model.scaling, predictor.products, predictor.centres)
        return terms.values(markers, np.arange(count))


def unrelated_candidates(model: StoredModel, ids: Sequence[str]) -> Relationship:
    """For a fit without relationships: its own individuals, and any others, of whom it knows nothing."""
    return Identity.of(list(dict.fromkeys([*model.ids, *ids])))


def extended_relationship(model: StoredModel, source: Pedigree | Kinship, workspace: Workspace) -> Relationship:
    """A pedigree or kinship may add individuals to the fit's, but must leave the training set's relationships alone."""
    training = [model.ids[i] for i in model.training]
    if isinstance(source, Pedigree):
        source = with_founders(source, training)
    place = positions(training, source.ids)
    if (place < 0).any():
        absent = quoted(name for name, i in zip(training, place, strict=True) if i < 0)
        raise InputError("changed_relationships", f"The kinship must include the fit's individuals. It lacks {absent}.")
    none = np.zeros(0, np.int64)
    relationship = (
        PedigreeRelationship(source.ids, none, workspace, source.parents)
        if isinstance(source, Pedigree)
        else UploadedRelationship(source.ids, none, workspace, source.matrix)
    )
    change = relationship.times(place, place, probe_vector(len(place))) - model.probe
    if np.abs(change).max() > 1e-3 * np.abs(model.probe).max():
        raise InputError(
            "changed_relationships",
            f"The new {model.relationship} relates the fit's own individuals differently, most of all "
            f"{quoted([training[np.abs(change).argmax()]])}, so the stored model does not apply. Run a new fit on it.",
        )
    return relationship
