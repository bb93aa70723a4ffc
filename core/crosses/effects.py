"""The effects of the markers in a stored fit, and the map on which they lie."""

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats
from kinfold.core.crosses.linkage import GeneticMap, MapScale, map_among
from kinfold.core.data.markers import Markers
from kinfold.core.data.records import positions
from kinfold.core.prediction.candidates import Candidates
from kinfold.core.prediction.marker_slopes import fixed_slopes, random_slopes
from kinfold.core.prediction.predictor import Predictor
from kinfold.core.prediction.stored_model import StoredModel


def has_marker_effects(relationship: str | None, of_hybrids: bool) -> bool:
    """A few fixed markers beside a pedigree are a small part of what segregates, and would understate it."""
    return relationship in ("genomic", "single_step", None) and not of_hybrids


def marker_effects(model: StoredModel, predictor: Predictor, markers: Markers) -> Floats:
    """For every marker of the fit's genotypes: its whole slope in the genetic value, per copy of the counted allele."""
    genotyped = positions([model.ids[i] for i in model.genotyped], markers.genotypes.ids)
    return random_slopes(predictor, markers, genotyped) + fixed_slopes(predictor, markers)


def map_of(candidates: Candidates, scale: MapScale) -> GeneticMap | None:
    """Of the markers that the model reads: from the fit's genotypes, or else from the candidates'."""
    assert candidates.training
    descriptions = [candidates.training.markers[candidates.needed]]
    if matched := candidates.matched:
        in_batch = np.full(len(candidates.training.markers), -1)
        in_batch[matched.match.reference] = matched.match.batch
        rows = pl.Series(in_batch[candidates.needed]).replace(-1, None)
        descriptions.append(matched.batch.genotypes.markers.select(pl.all().gather(rows)))
    return map_among(descriptions, candidates.needed, scale)
