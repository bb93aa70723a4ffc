"""Scoring with a stored single step. Its own animals keep their values, and their offspring inherit them.

A newly genotyped animal gets G[new, genotyped] α, which its markers and its parents give without a new run.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Floats, Ints, distinct
from kinfold.core.base.exclusions import gather
from kinfold.core.base.linear import slices
from kinfold.core.data.records import positions
from kinfold.core.fitting.effects import inherited
from kinfold.core.kernels.genomic import GenomicRelationship
from kinfold.core.kernels.pedigree import PedigreeRelationship
from kinfold.core.prediction.batch import WithBatch
from kinfold.core.prediction.candidates import Candidates, Chunk
from kinfold.core.prediction.indirect import Indirect
from kinfold.core.prediction.predictor import Predictor
from kinfold.core.prediction.scores import Scores, joined


@dataclass(frozen=True)
class Animals(Candidates):
    """Those of the new genotypes, or with a `whole_pedigree` everyone in it. It has all the genotyped."""

    whole_pedigree: bool = field(default=False, kw_only=True)

    @property
    def A(self) -> PedigreeRelationship:
        assert isinstance(self.relationship, PedigreeRelationship)
        return self.relationship

    @cached_property
    def ids(self) -> list[str]:
        return self.A.ids if self.whole_pedigree or self.genotypes is None else self.genotypes.ids

    def unscored(self) -> pl.DataFrame:
        return gather([self.matched.excluded()] if self.matched else [])

    def _chunks(self) -> Iterator[Chunk]:
        yield Chunk(slice(None), {"genetic": self.A}, self._rows, None)

    def scores(self) -> list[Scores]:
        """An animal that had no genotypes in the fit is scored by them, unless the fit knew it better already."""
        by_pedigree = super().scores()
        if not (self.matched and self.genotypes):
            return by_pedigree
        names = self.genotypes.ids
        new = np.flatnonzero(positions(names, self._genotyped_ids) < 0)
        places = positions(names, self.ids)[new]
        parts = [[own] for own in by_pedigree]
        for part in slices(len(new), self._at_once):
            self.workspace.progress(part.start / len(new), "scoring the newly genotyped")
            K = self._by_markers(new[part])
            related = self._pedigree_block(self._rows[places[part]])
            for own, predictor in zip(parts, self.predictors, strict=True):
                from_parents = own[0].of(places[part], predictor.genotype_terms.centres)
                own.append(self._genotyped(predictor, from_parents, K, related))
        return [self._better(each, joined(own), places) for each, own in zip(self.predictors, parts, strict=True)]

    def _by_markers(self, individuals: Ints) -> WithBatch:
        assert self.matched
        fitted = GenomicRelationship(
            self.matched.training.genotypes.ids,
            np.sort(self._genotype_rows),
            self.workspace.within(0, 0),
            self.matched.training,
            self.model.scaling,
        )
        return WithBatch.beside(fitted, self.matched.markers(individuals, fitted.workspace.progress), self._at_the_mean)

    @cached_property
    def _genotyped_ids(self) -> list[str]:
        """The fit's genotyped animals, in the order of G."""
        return [self.model.ids[i] for i in self.model.genotyped]

    @cached_property
    def _genotype_rows(self) -> Ints:
        assert self.training
        return positions(self._genotyped_ids, self.training.ids)

    def _pedigree_block(self, rows: Ints) -> Floats:
        """A[rows, the fit's genotyped], from their ancestors alone."""
        genotyped = self._fitted_rows[self.model.genotyped]
        ancestry, places = self.A.ancestry_of(np.append(rows, genotyped))
        return ancestry.block(places[len(rows) :], places[: len(rows)]).T

    def _genotyped(self, predictor: Predictor, scores: Scores, K: WithBatch, related: Floats) -> Scores:
        """`scores` are those from the pedigree alone, and `related` is their rows of A."""
        assert predictor.indirect
        indirect = predictor.indirect
        blend = indirect.blend
        rows = np.arange(len(K.fitted.ids), len(K.ids))
        G = blend.shift + blend.on_markers * K.block(rows, self._genotype_rows) + blend.on_pedigree * related
        effects = {role: G @ alpha for role, alpha in indirect.alpha.items()}
        kinship = blend.shift + blend.on_markers * K.diagonal(rows)
        kinship += blend.on_pedigree * self.A.diagonal(scores.rows)
        prior = predictor.variance_of("genetic") * kinship
        pev = np.clip(prior - _explained(indirect, G, K, rows), 0, prior)
        # The error variance that the pedigree gives is added to this.
        surplus = pev - predictor.pev(scores)
        score = replace(scores.genetic, random=effects["genetic"][:, 0], prior=prior, unexplained=surplus)
        return replace(
            scores,
            genetic=score,
            total=replace(score, allowance=scores.total.allowance),
            kinship=kinship,
            deviations=effects.get("interaction", scores.deviations),
            maternal=effects["maternal"][:, 0] if "maternal" in effects else scores.maternal,
        )

    def _better(self, predictor: Predictor, both: Scores, places: Ints) -> Scores:
        """From the scores of all by the pedigree, followed by those of the candidates at `places` by their markers."""
        chosen = np.arange(len(self.ids))
        by_markers = len(self.ids) + np.arange(len(places))
        certainty = predictor.prior(both) - predictor.pev(both)
        known_better = self._has_own_information[places] & (certainty[places] > certainty[by_markers])
        before = both.of(chosen, predictor.genotype_terms.centres)
        chosen[places[~known_better]] = by_markers[~known_better]
        return self._passed_on(before, both.of(chosen, predictor.genotype_terms.centres), places)

    @cached_property
    def _has_own_information(self) -> Bools:
        """The candidates that the fit knew by more than their parents: by records, genotypes or offspring."""
        known = np.zeros(len(self.model.ids) + 1, bool)
        known[np.concatenate([self.model.training, self.model.genotyped, distinct(self.model.parents.ravel())])] = True
        return known[self.members]

    def _passed_on(self, before: Scores, after: Scores, places: Ints) -> Scores:
        """The offspring of the newly genotyped inherit what their genotypes changed."""
        if not self.whole_pedigree:
            return after
        settled = np.where(self._has_own_information, after.rows, -1)
        settled[places] = after.rows[places]

        def changed(old: Floats, new: Floats) -> Floats:
            return old + inherited(new - old, self.A, settled, share=1 / 2)

        random = changed(before.genetic.random, after.genetic.random)
        return replace(
            after,
            genetic=replace(after.genetic, random=random),
            total=replace(after.total, random=random),
            deviations=changed(before.deviations, after.deviations),
            maternal=changed(before.maternal, after.maternal),
        )


def _explained(indirect: Indirect, G: Floats, K: WithBatch, rows: Ints) -> Floats:
    if indirect.explained is None:
        return np.full(len(rows), np.nan)
    return indirect.shared + indirect.explained(K.features(rows) if indirect.in_marker_space else G)
