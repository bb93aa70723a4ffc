"""Scoring the individuals of new datasets with a stored model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats, Ints, distinct
from kinfold.core.base.errors import InputError, Notice
from kinfold.core.base.exclusions import gather
from kinfold.core.base.linear import slices
from kinfold.core.base.workspace import Workspace
from kinfold.core.data.genotypes import Genotypes
from kinfold.core.data.markers import Markers
from kinfold.core.data.pedigree import Pedigree
from kinfold.core.data.records import Records, positions
from kinfold.core.design.groups import shares_in
from kinfold.core.design.links import unshared
from kinfold.core.fitting.effects import Kernels
from kinfold.core.imputation.completion import imputation_notices
from kinfold.core.kernels.base import Relationship
from kinfold.core.kernels.derived import DERIVED
from kinfold.core.kernels.dominance import Dominance
from kinfold.core.kernels.genomic import GenomicRelationship
from kinfold.core.kernels.marker_effects import MarkerEffects
from kinfold.core.prediction.batch import MatchedBatch, NewBatch, WithBatch, restricted
from kinfold.core.prediction.corrections import Corrections, corrections
from kinfold.core.prediction.imputed import with_imputation_error
from kinfold.core.prediction.predictor import Predictor, Subjects
from kinfold.core.prediction.scores import Scores, joined
from kinfold.core.prediction.stored_model import StoredModel, probe_vector

CELLS_AT_ONCE = 2**26
FEWEST_AT_ONCE = 500
PANEL_SAMPLE = 500


@dataclass(frozen=True)
class Chunk:
    """A `part` of the candidates: their `rows` in the `kernels`, and their genotypes as the model reads them."""

    part: slice
    kernels: Kernels
    rows: Ints
    markers: Markers | None


@dataclass(frozen=True)
class Candidates:
    """Everyone in the new `batch` if the model reads markers, or else in the new `relationship`.

    A model that has neither scores the individuals of the `planned` records, none of whom has a genetic value.
    """

    model: StoredModel
    stored: Sequence[Predictor]
    workspace: Workspace
    training: Genotypes | None = None
    batch: NewBatch | None = None
    relationship: Relationship | None = None
    pedigree: Pedigree | None = None
    planned: Records | None = None

    @property
    def genotypes(self) -> Genotypes | None:
        return self.batch.genotypes if self.batch else None

    @cached_property
    def ids(self) -> list[str]:
        if self.genotypes and self.relationship:
            related = set(self.relationship.ids)
            return [name for name in self.genotypes.ids if name in related]
        source = self.genotypes or self.relationship
        return source.ids if source else list(dict.fromkeys(self.planned.ids if self.planned else ()))

    @cached_property
    def needed(self) -> Ints:
        """The rows of the training genotypes that the model reads."""
        if self.training is None:
            return np.zeros(0, np.int64)
        named = [name for predictor in self.stored for product in predictor.genotype_terms.products for name in product]
        rows = Markers(self.training, self.model.used).named(named).used
        reads_all = self.model.relationship in ("genomic", "single_step") or self.model.loadings.size
        return distinct(np.append(rows, self.model.used) if reads_all else rows)

    @cached_property
    def matched(self) -> MatchedBatch | None:
        if not (self.training and self.batch):
            return None
        return MatchedBatch(self.batch, self.model.markers(self.training), self.needed)

    @cached_property
    def members(self) -> Ints:
        """Each candidate's position in the fit's population, or -1."""
        return positions(self.ids, self.model.ids)

    def scores(self) -> list[Scores]:
        """For each predictor, in the order of `ids`."""
        by_chunk = [[self._score(each, chunk) for each in self.predictors] for chunk in self._chunks()]
        by_predictor = zip(self.predictors, zip(*by_chunk, strict=True), strict=True)
        return [joined(parts).less_certain(self._unmatched_variance(each)) for each, parts in by_predictor]

    def described(self) -> pl.DataFrame:
        """Columns that say more of each candidate."""
        if not (self.relationship and self.pedigree):
            return pl.DataFrame()
        return pl.DataFrame({"inbreeding": self.relationship.diagonal(self._rows) - 1})

    def unscored(self) -> pl.DataFrame:
        """The markers that were not matched, and the individuals that only one of two datasets has."""
        parts = [self.matched.excluded()] if self.matched else []
        if self.genotypes and self.relationship:
            parts.append(unshared(self.genotypes.ids, self.relationship.ids, self.model.relationship))
        return gather(parts)

    def notices(self) -> list[Notice]:
        notices = [notice for predictor in self.predictors for notice in predictor.notices]
        if matched := self.matched:
            if lacking := len(matched.unmatched):
                share = f"{lacking:,} of the model's {len(self.needed):,} markers"
                notices.append(Notice("unmatched_markers", f"{share} could not be matched; see `excluded`."))
            notices += imputation_notices(matched.batch.genotypes.ids, matched.groups)
        return list(dict.fromkeys([*notices, *(self._corrections.notices if self._corrections else ())]))

    def _score(self, predictor: Predictor, chunk: Chunk) -> Scores:
        everyone = np.arange(len(chunk.rows))
        shares = self._shares[chunk.rows] if predictor.genotype_terms.groups else np.zeros((len(everyone), 0))
        terms = predictor.genotype_terms.values(chunk.markers, everyone, shares)
        scores = predictor.score(Subjects(chunk.kernels, chunk.rows, terms, self.members[chunk.part]))
        if chunk.markers is None:
            return scores
        return with_imputation_error(scores, predictor, chunk.markers, everyone, genomic=False)

    @cached_property
    def _shares(self) -> Floats:
        """Of the fit's parent groups, for everyone in the new pedigree."""
        assert self.pedigree
        terms = self.stored[0].genotype_terms
        shares = shares_in(self.pedigree, terms.groups, terms.split(terms.centres)[0])
        training = self._fitted_rows[self.model.training]
        if not np.allclose(probe_vector(len(training)) @ shares[training], self.model.group_probe, atol=1e-6):
            raise InputError(
                "changed_relationships",
                "The new pedigree gives the fit's own animals other parent groups, so the stored model does not apply. "
                "Upload it with the same `groups`, or run a new fit on it.",
            )
        return shares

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
        terms = predictor.genotype_terms
        if not len(terms.centres) or not self._panels:
            return 0.0
        some = np.arange(len(self._panels[0].genotypes.ids))
        full, reduced = (terms.values(panel, some, np.zeros((len(some), len(terms.groups)))) for panel in self._panels)
        return float(np.mean(((full - reduced) @ (predictor.slopes * terms.additive)) ** 2))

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
        place = self._corrections.place if self._corrections else self._fitted_rows
        return [each.among(self.relationship, place) for each in self.stored]

    @cached_property
    def _corrections(self) -> Corrections | None:
        if self.pedigree is None:
            return None
        return corrections(self.model, self.pedigree.parents, self._fitted_rows)

    @cached_property
    def _rows(self) -> Ints:
        """The candidates' positions in the new pedigree or kinship."""
        assert self.relationship
        return positions(self.ids, self.relationship.ids)

    @cached_property
    def _fitted_rows(self) -> Ints:
        """Those of the fit's individuals, or -1."""
        assert self.relationship
        return positions(self.model.ids, self.relationship.ids)

    def _chunks(self) -> Iterator[Chunk]:
        genotyped = positions(self.ids, self.genotypes.ids if self.genotypes else [])
        for part in slices(len(self.ids), self._at_once):
            workspace = self.workspace.within(part.start / len(self.ids), part.stop / len(self.ids))
            workspace.progress(0, "scoring the candidates")
            markers = self.matched.markers(genotyped[part], workspace.within(0, 0).progress) if self.matched else None
            if self.relationship:
                yield Chunk(part, self._with_derived({"genetic": self.relationship}), self._rows[part], markers)
            else:
                rows = len(self.model.ids) + np.arange(part.stop - part.start)
                yield Chunk(part, self._of_markers(markers, workspace), rows, markers)

    @property
    def _at_once(self) -> int:
        """A relationship takes at least four times the bytes of a call. Equations need no relationships at all."""
        if not (self.training or any(each.needs_blocks for each in self.stored)):
            return len(self.ids)
        relatives = len(self.model.genotyped) or len(self.model.training)
        widest = max(4 * relatives, len(self.training.markers) if self.training else 0)
        return max(FEWEST_AT_ONCE, CELLS_AT_ONCE // widest)

    def _of_markers(self, batch: Markers | None, workspace: Workspace) -> Kernels:
        if not (self.model.relationship and batch and self.matched):
            return {}
        model = self.model
        additive = GenomicRelationship(model.ids, model.training, workspace, self.matched.training, model.scaling)
        fitted = {"genetic": additive}
        if "dominance" in self.stored[0].effects.of("nonadditive"):
            fitted["dominance"] = Dominance.beside(additive)
        kernels = {name: WithBatch.beside(own, batch, self._at_the_mean) for name, own in fitted.items()}
        markers = MarkerEffects.of(kernels["genetic"], kernels["genetic"].unknown)
        return self._with_derived({**kernels, "markers": markers})

    def _with_derived(self, kernels: Kernels) -> Kernels:
        scales = self.model.kernel_scales
        return {**kernels, **{name: DERIVED[name].of(kernels["genetic"], scale) for name, scale in scales.items()}}
