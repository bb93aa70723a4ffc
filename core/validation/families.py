"""Who belongs to which family: by a column, by the pedigree, by a shared parent, or by the relationships.

Each function gives a label for each individual, and null for one whose family is not known.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.base.workspace import Workspace, content_key
from kinfold.core.data.pedigree import UNKNOWN, Pedigree
from kinfold.core.data.records import Records, positions
from kinfold.core.data.study import Study
from kinfold.core.design.hybrids import PAIR, crosses_in
from kinfold.core.design.terms import Product
from kinfold.core.kernels.base import Relationship
from kinfold.core.kernels.genomic import GenomicRelationship
from kinfold.core.kernels.uploaded import UploadedRelationship
from kinfold.core.mixed.terms import incidence_matrix
from kinfold.core.validation.duplicates import FEWEST_MARKERS
from kinfold.core.validation.layouts import Cells, stream

Labels = pl.Series
Source = Literal["auto", "pedigree", "relationships"]

FAMILY_COLUMN = re.compile(r"(full[\W_]*sib[\W_]*)?(family|fam|cross)[\W_]*(id|name|code|no|number)?", re.IGNORECASE)
MOST_CLUSTERED = 2500
MOST_MARKERS = 1500
SIB_CORRELATIONS = 0.3, 0.15
"""The least mean correlation in K within a family of full sibs, and of half sibs. They expect 0.5 and 0.25."""
DISTINCT = 0.15
"""The least mean silhouette of true families. The clusters that chance makes inside one large family stay under it."""


@dataclass(frozen=True)
class Families:
    """`labels` has one for each record. `source` says in words where they came from, if from anywhere."""

    labels: Labels
    source: str | None


def families_of(study: Study, cells: Cells, source: Source, column: str | None, parents: Product) -> Families:
    """From the `column` or `source` that is given, or else from the first in which most individuals have a sib.

    `parents` are the columns that name those of hybrids.
    """
    for words, labels in _candidates(study, cells.ids, source, column, parents):
        if column or source != "auto" or _mostly_sibs(labels):
            return Families(labels.gather(cells.individual), words)
    return Families(pl.Series(dtype=pl.String).clear(len(study.records)), None)


def _candidates(
    study: Study, ids: Sequence[str], source: Source, column: str | None, parents: Product
) -> Iterator[tuple[str, Labels]]:
    if column:
        if mixed := _in_several(study.records, column):
            raise InputError(
                "several_families",
                f"{quoted([column])} cannot give the families, since {quoted(mixed)} have more than one value in it.",
            )
        yield f"the column {column}", _by_column(study.records, column, ids)
    if source == "auto":
        for name in filter(FAMILY_COLUMN.fullmatch, study.records.readable_columns):
            if name not in study.traits and not _in_several(study.records, name):
                yield f"the column {name}", _by_column(study.records, name, ids)
    if parents:
        yield _by_shared_parent(study.records, parents, ids)
    if source != "relationships" and study.pedigree:
        yield _by_pedigree(study.pedigree, ids)
    if source != "pedigree" and (clusters := _by_relationships(study, ids)):
        yield "the relationships", pl.Series(clusters, dtype=pl.String)


def _with_sibs(labels: Labels) -> int:
    return int(labels.drop_nulls().is_duplicated().sum())


def _mostly_sibs(labels: Labels) -> bool:
    return 2 * _with_sibs(labels) >= len(labels)


def _in_several(records: Records, column: str) -> list[str]:
    memberships = pl.DataFrame({"id": records.ids, "label": records.text(column)}).drop_nulls().unique()["id"]
    return memberships.filter(memberships.is_duplicated()).unique().sort().to_list()


def _by_column(records: Records, column: str, ids: Sequence[str]) -> Labels:
    labels = records.text(column)
    return _of_each(ids, pl.Series(records.ids).filter(labels.is_not_null()), labels.drop_nulls())


def _of_each(ids: Sequence[str], owners: pl.Series, labels: Labels) -> Labels:
    return labels.extend_constant(None, 1).gather(positions(ids, owners))


def _by_shared_parent(records: Records, columns: Product, ids: Sequence[str]) -> tuple[str, Labels]:
    """On the side with fewer lines, which has the testers if there are any."""
    crosses = crosses_in(records, columns)
    column, side = min(zip(columns, PAIR, strict=True), key=lambda each: crosses[each[1]].n_unique())
    return f"the hybrids that share a parent in {column}", _of_each(ids, crosses["id"], crosses[side])


def _by_pedigree(pedigree: Pedigree, ids: Sequence[str]) -> tuple[str, Labels]:
    """Full sibs if most individuals have one, and otherwise half sibs, through the parent that gives more of them."""
    # The extra last row and name are what -1 finds.
    parents = np.vstack([pedigree.parents, [UNKNOWN, UNKNOWN]])[positions(ids, pedigree.ids)]
    names = pl.Series([*pedigree.ids, None], dtype=pl.String)
    sides = [names.gather(side) for side in parents.T]
    pair = pl.concat_str(pl.min_horizontal(sides), pl.max_horizontal(sides), separator=" x ")
    full = pl.select(pl.when(sides[0].is_not_null() & sides[1].is_not_null()).then(pair)).to_series()
    if _mostly_sibs(full):
        return "the full sibs of the pedigree", full
    return "the half sibs of the pedigree", max(sides, key=_with_sibs)


def _by_relationships(study: Study, ids: Sequence[str]) -> list[str | None]:
    """Empty if there are none. A sample of the individuals is clustered, and each other joins the nearest cluster."""
    if study.markers and len(study.markers) >= FEWEST_MARKERS:
        place = positions(ids, study.markers.genotypes.ids)
    elif study.kinship:
        place = positions(ids, study.kinship.ids)
    else:
        return []
    rows = place[place >= 0]
    if len(rows) < 3:
        return []
    sample = np.sort(stream(0, "families").permutation(len(rows))[:MOST_CLUSTERED])
    relationship = _relationship(study, rows[sample])
    key = content_key("families", relationship.key, rows)
    found = study.workspace.remembered(key, lambda: {"cluster": _clusters(relationship, rows, sample)})
    clusters = iter(found["cluster"].tolist())
    return [f"cluster {next(clusters) + 1}" if row >= 0 else None for row in place]


def _relationship(study: Study, members: Ints) -> Relationship:
    """A thinned panel tells sibs from strangers as well as the whole, at a small part of the cost."""
    if study.markers and len(study.markers) >= FEWEST_MARKERS:
        by_name = study.markers.table["marker"].arg_sort().to_numpy()
        thinned = study.markers.subset(np.sort(by_name[:: 1 + len(by_name) // MOST_MARKERS]))
        return GenomicRelationship(thinned.genotypes.ids, members, Workspace(), thinned, "centered")
    assert study.kinship
    return UploadedRelationship(study.kinship.ids, members, Workspace(), study.kinship.matrix)


def _clusters(relationship: Relationship, rows: Ints, sample: Ints) -> Ints:
    """K is centred on these individuals, so that the kinship which they all share makes no family."""
    K = relationship.block(rows[sample], rows[sample]).astype(np.float32)
    means = K.mean(axis=0)
    K -= means + means[:, None] - means.mean()
    scale = 1 / np.sqrt(np.maximum(np.diag(K), 1e-12))
    cluster = np.empty(len(rows), int)
    cluster[sample] = _sibships(1 - K * scale * scale[:, None])
    if len(others := np.setdiff1d(np.arange(len(rows)), sample)):
        weights = incidence_matrix(cluster[sample], cluster[sample].max() + 1).toarray()
        weights *= scale[:, None] / weights.sum(axis=0)
        weights -= weights.mean(axis=0)
        for part in np.array_split(others, 1 + len(others) // 10_000):
            cluster[part] = np.argmax(relationship.times(rows[part], rows[sample], weights) - means @ weights, axis=1)
    return cluster


def _sibships(distance: Floats) -> Ints:
    """Average linkage on one less the correlation, cut at full sibs, half sibs or, failing both, a correlation of 0."""
    tree = linkage(squareform(distance, checks=False).clip(0), "average")
    for correlation in SIB_CORRELATIONS:
        cluster = fcluster(tree, 1 - correlation, "distance") - 1
        if cluster.max() and _silhouette(distance, cluster) >= DISTINCT:
            return np.asarray(cluster)
    return np.asarray(fcluster(tree, 1, "distance") - 1)


def _silhouette(distance: Floats, cluster: Ints) -> float:
    """The mean of `(b - a) / max(a, b)`, for the mean distance `a` within a cluster and `b` to the nearest other."""
    sizes = np.bincount(cluster)
    own = (cluster, np.arange(len(cluster)))
    totals = incidence_matrix(cluster, len(sizes)).T @ distance
    within = totals[own] / np.maximum(sizes[cluster] - 1, 1)
    totals[own] = np.inf
    between = (totals / sizes[:, None]).min(axis=0)
    return float(np.mean((sizes[cluster] > 1) * (between - within) / np.maximum(within, between)))
