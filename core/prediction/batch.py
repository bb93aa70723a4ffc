"""A new batch of genotypes, read in the terms of the training set: its markers, counted alleles and frequencies."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.errors import Notice
from kinfold.core.base.exclusions import excluded, gather
from kinfold.core.base.linear import product
from kinfold.core.base.workspace import Progress, content_key
from kinfold.core.data.coding import Side, check_coding
from kinfold.core.data.genotypes import MISSING, Genotypes, flipped
from kinfold.core.data.markers import Markers
from kinfold.core.data.matching import Claims, MarkerMatch, match_markers
from kinfold.core.imputation.gaps import Gaps, Imputation, gaps_of, usual_call_rate
from kinfold.core.imputation.imputer import Group, groups_of, patch_for
from kinfold.core.kernels.base import Relationship
from kinfold.core.kernels.genomic import Features, GenomicRelationship


@dataclass(frozen=True)
class NewBatch:
    """`uploads` numbers the upload that each individual came in, and `training_uploads` is that for the fit's."""

    genotypes: Genotypes
    uploads: Ints
    training_uploads: Ints
    claims: Claims
    imputation: Imputation


@dataclass(frozen=True)
class MatchedBatch:
    """`needed` are the rows of the `training` genotypes that the model reads. The others help to impute those."""

    batch: NewBatch
    training: Markers
    needed: Ints

    @cached_property
    def match(self) -> MarkerMatch:
        batch = self.batch
        return match_markers(self.training.genotypes.markers, batch.genotypes.markers, batch.claims.flip, self.needed)

    @cached_property
    def is_needed(self) -> Bools:
        """For each matched marker."""
        return np.isin(self.match.reference, self.needed)

    @cached_property
    def unmatched(self) -> Ints:
        return np.setdiff1d(self.needed, self.match.reference, assume_unique=True)

    @cached_property
    def groups(self) -> list[Group]:
        """Those with calls to impute."""
        return groups_of(self._gaps, self.training.genotypes, self.needed, self.batch.imputation)

    def excluded(self) -> pl.DataFrame:
        """The markers that the model reads and could not match, and those of the batch that it does not read."""
        names = self.training.genotypes.markers["marker"]
        unread = np.ones(len(names), bool)
        unread[self.needed] = False
        unmatched = self.match.excluded.filter(~pl.col("name").is_in(names.filter(unread).implode()))
        idle = names.gather(self.match.reference[~self.is_needed])
        return gather([unmatched, excluded("marker", idle, "the model does not read it")])

    def check_coding(self) -> list[Notice]:
        match = self.match
        is_training = self.batch.genotypes.fingerprint == self.training.genotypes.fingerprint
        if self.batch.claims.trusted or (is_training and not match.flipped.any()):
            return []
        training = Side(self.training.genotypes, match.reference, np.zeros(len(match.reference), bool))
        return check_coding(training, Side(self.batch.genotypes, match.batch, match.flipped), "the new batch")

    def markers(self, individuals: Ints, progress: Progress) -> Markers:
        """Some of the batch as the model reads them, with their gaps imputed."""
        training = self.training.genotypes
        genotypes = aligned(training, self.batch.genotypes, self.match, individuals)
        groups = groups_of(self._gaps.of(individuals), training, self.needed, self.batch.imputation)
        patches = tuple(patch_for(group, genotypes, training, self.needed, progress) for group in groups)
        return Markers(genotypes, self.training.used, patches=patches)

    @cached_property
    def _gaps(self) -> Gaps:
        training = self.training.genotypes
        match = self.match
        varies = training.markers["variance"].to_numpy()[match.reference] > 0
        usual_rate = usual_call_rate(training, self.batch.training_uploads, match.reference[varies])
        gaps = gaps_of(self.batch.genotypes, self.batch.uploads, match.batch[varies], usual_rate)
        return gaps.moved(match.batch, match.reference, len(training.markers))


def aligned(training: Genotypes, batch: Genotypes, match: MarkerMatch, individuals: Ints) -> Genotypes:
    """Some of the batch under the training set's frequencies and call rates. An unmatched marker has no calls."""
    source = np.full(len(training.markers), -1)
    source[match.reference] = match.batch
    calls = batch.calls.take(individuals, axis=1)[source]
    calls[source < 0] = MISSING if calls.dtype == np.uint8 else np.nan
    swapped = match.reference[match.flipped]
    calls[swapped] = flipped(calls[swapped], batch.ploidy)
    markers = training.markers.with_columns(pl.col("called") * len(individuals) / len(training.ids))
    return replace(training, ids=[batch.ids[i] for i in individuals], markers=markers, calls=calls)


def restricted(genotypes: Genotypes, rows: Ints, individuals: Ints) -> Genotypes:
    """Some individuals, with calls at the markers `rows` alone."""
    return aligned(genotypes, genotypes, MarkerMatch(rows, rows, np.zeros(len(rows), bool), gather([])), individuals)


@dataclass(frozen=True)
class WithBatch(Relationship):
    """A fit's kernel of markers, with the individuals of an `aligned` batch after its own.

    `absent` is the part of Kii that the markers which the batch lacks would bring, if they are not imputed. The
    candidates' values there are unknown, not average, so it is added to their variance and lowers their reliability.
    """

    fitted: GenomicRelationship
    batch: Markers
    absent: float

    @classmethod
    def beside(cls, fitted: GenomicRelationship, batch: Markers, lacking: Ints) -> "WithBatch":
        """`lacking` are the rows of those markers."""
        absent = float(fitted.marker_variances[np.isin(fitted.markers.used, lacking)].sum())
        return cls(fitted.ids + batch.genotypes.ids, np.zeros(0, np.int64), fitted.workspace, fitted, batch, absent)

    @property
    def key(self) -> str:
        return content_key(self.fitted.key, self.batch.genotypes.calls)

    def diagonal(self, rows: Ints) -> Floats:
        diagonal = np.empty(len(rows))
        is_new = rows >= self._first
        if is_new.any():
            diagonal[is_new] = self._of_batch[rows[is_new] - self._first]
        if not is_new.all():
            diagonal[~is_new] = self._of_fitted[rows[~is_new]]
        return diagonal

    def unknown(self, rows: Ints) -> Floats:
        """The part of Kii that stands for absent markers, and for the error of imputed dosages."""
        return self._unknown[rows]

    @cached_property
    def _unknown(self) -> Floats:
        markers = self.fitted.markers
        weights = np.zeros((1, len(markers.genotypes.markers)))
        weights[0, markers.used] = self.fitted.marker_variances / markers.table["variance"].to_numpy()
        everyone = np.arange(len(self.batch.genotypes.ids))
        imputed = sum((patch.error_variance(weights, everyone)[0] for patch in self.batch.patches), 0.0 * everyone)
        return np.append(np.zeros(self._first), self.absent + imputed)

    def squares(self, rows: Ints) -> Floats:
        return self.diagonal(rows)

    def features(self, rows: Ints) -> Floats:
        return self.of(rows).transposed(slice(None)).T

    def _compute(self, rows: Ints, columns: Ints) -> Floats:
        if (rows >= self._first).all() and np.isin(columns, self.fitted.members).all():
            return self._to_members[rows - self._first].take(np.searchsorted(self.fitted.members, columns), axis=1)
        K = np.empty((len(rows), len(columns)))
        for left in (rows < self._first, rows >= self._first):
            for right in (columns < self._first, columns >= self._first):
                K[np.ix_(left, right)] = self.of(rows[left]).between(self.of(columns[right]), self.workspace)
        K += (rows[:, None] == columns) * self.unknown(columns)
        return K

    def _compute_times(self, rows: Ints, columns: Ints, a: Floats) -> Floats:
        if len(self.batch) >= len(self.fitted.members):
            return product(self._compute(rows, columns), a)
        return self.of(rows).times(self.of(columns).transposed_times(a))

    @property
    def _first(self) -> int:
        return len(self.fitted.ids)

    def of(self, rows: Ints) -> Features:
        """Of individuals that are all the fit's, or all the batch's."""
        if (rows < self._first).all():
            return self.fitted.of(rows)
        return replace(self.fitted.of(rows - self._first), markers=self.batch)

    @cached_property
    def _of_batch(self) -> Floats:
        squares = self.of(np.arange(self._first, len(self.ids))).squares()
        return np.where(squares > 0, squares + self._unknown[self._first :], 0)

    @cached_property
    def _of_fitted(self) -> Floats:
        return self.of(np.arange(self._first)).squares()

    @cached_property
    def _to_members(self) -> Floats:
        """Computed once for all traits."""
        new = self.of(np.arange(self._first, len(self.ids)))
        return new.between(self.of(self.fitted.members), self.workspace)
