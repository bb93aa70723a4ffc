"""A new batch of genotypes, read in the terms of the training set: its markers, counted alleles and frequencies."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kinfold.core.arrays import Floats, Ints
from kinfold.core.data.genotypes import MISSING, Genotypes, flipped
from kinfold.core.data.matching import MarkerMatch, match_markers
from kinfold.core.errors import InputError, Notice
from kinfold.core.exclusions import gather
from kinfold.core.linear import product
from kinfold.core.markers import Markers
from kinfold.core.relationships.genomic import Features
from kinfold.core.workspace import Workspace


def match_batch(training: Genotypes, needed: Ints, batch: Genotypes) -> MarkerMatch:
    """Matches the rows `needed` of the training genotypes, and gives its `reference` as rows of those too."""
    if batch.ploidy != training.ploidy:
        raise different_ploidy(training.ploidy, batch.ploidy)
    match = match_markers(training.markers[needed], batch.markers)
    return replace(match, reference=needed[match.reference])


def different_ploidy(training: int, batch: int) -> InputError:
    return InputError(
        "different_ploidy",
        f"The model was fitted to dosages from 0 to {training}, and the new genotypes were read as 0 to {batch}. "
        "Upload them in the same coding, with the same `ploidy` option.",
    )


def aligned(training: Genotypes, batch: Genotypes, match: MarkerMatch, individuals: Ints) -> Genotypes:
    """Some of the batch under the training set's marker table. A marker that was not matched has no calls."""
    whole = batch.calls.dtype == np.uint8
    calls = np.full((len(training.markers), len(individuals)), MISSING if whole else np.nan, batch.calls.dtype)
    matched = batch.calls.take(individuals, axis=1)[match.batch]
    matched[match.flipped] = flipped(matched[match.flipped], batch.ploidy)
    calls[match.reference] = matched
    return replace(training, ids=[batch.ids[i] for i in individuals], calls=calls)


def restricted(genotypes: Genotypes, rows: Ints, individuals: Ints) -> Genotypes:
    """Some individuals, with calls at the markers `rows` alone."""
    return aligned(genotypes, genotypes, MarkerMatch(rows, rows, np.zeros(len(rows), bool), gather([])), individuals)


def coding_notices(training: Genotypes, batch: Genotypes, match: MarkerMatch) -> list[Notice]:
    """Dosage files name no alleles, so a batch that counts the other ones shows only in its frequencies.

    Among relatives of the training set, or even among strangers, the commoner allele tends to stay the commoner.
    """
    ours, theirs = training.markers[match.reference], batch.markers[match.batch]
    before, now = (side["mean"].to_numpy() / training.ploidy - 0.5 for side in (ours, theirs))
    telling = (np.abs(before) > 0.2) & (theirs["called"].to_numpy() > 0)
    agreement = (np.sign(before) * np.where(match.flipped, -now, now))[telling]
    if len(agreement) < 20 or agreement.mean() > -0.1:
        return []
    message = (
        "Alleles that were rare in the fit's genotypes are common in the new ones, which probably count the other "
        "allele. That would turn the ranking upside down. Recode the batch, or give the alleles of both in their maps."
    )
    return [Notice("opposite_coding", message)]


@dataclass(frozen=True)
class BatchRelatives:
    """The relationships of an `aligned` batch to the `training` individuals.

    `absent` is the part of Kii that the markers which the batch lacks would bring. The candidates' values there are
    unknown, not average, so it is added to their variance and lowers their reliability.
    """

    training: Features
    batch: Markers
    absent: float
    workspace: Workspace

    def diagonal(self, rows: Ints) -> Floats:
        squares = self._squares[rows]
        return np.where(squares > 0, squares + self.absent, 0)

    def features(self, rows: Ints) -> Floats:
        return self._of(rows).transposed(slice(None)).T

    def block(self, rows: Ints, columns: Ints) -> Floats:
        return self._matrix[rows].take(np.searchsorted(self.training.individuals, columns), axis=1)

    def times(self, rows: Ints, columns: Ints, a: Floats) -> Floats:
        if len(self.batch) >= len(self.training.individuals):
            return product(self.block(rows, columns), a)
        return self._of(rows).times(replace(self.training, individuals=columns).transposed_times(a))

    def _of(self, rows: Ints) -> Features:
        return Features(self.batch, self.training.scales, rows)

    @cached_property
    def _squares(self) -> Floats:
        return self._of(np.arange(len(self.batch.genotypes.ids))).squares()

    @cached_property
    def _matrix(self) -> Floats:
        """Computed once for all traits."""
        return self._of(np.arange(len(self.batch.genotypes.ids))).between(self.training, self.workspace)
