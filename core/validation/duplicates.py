"""Samples entered twice. Split between training and test, each would predict the other's record, noise and all."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import bdtrc

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.base.linear import slices
from kinfold.core.base.workspace import Workspace, content_key
from kinfold.core.data.kinship import Kinship
from kinfold.core.data.markers import Markers
from kinfold.core.data.records import positions
from kinfold.core.data.study import Study
from kinfold.core.design.hybrids import crosses_in
from kinfold.core.design.terms import Product
from kinfold.core.quality.identity import MOST_DUPLICATES, Panel, error_concordance, likely_duplicates
from kinfold.core.validation.layouts import NO_PARENT, Cells, crossed

FEWEST_MARKERS = 50
"""With fewer, distinct individuals are often alike at them all."""
KINSHIP_ERROR = 0.02
"""Of the mean squared distance between individuals. It is what about one wrong call in a hundred comes to."""
TOLERANCES = 1e-9, 0.02, 0.1
"""In standard deviations. A copy may have been rounded, or measured again on the same plot."""
CLONES_CLOSER = 10
"""The records of true clones may lie this many times closer than those of strangers: a heritability of 0.99."""
BEYOND_CHANCE = 1e-3


def with_duplicates(cells: Cells, study: Study) -> Cells:
    return replace(cells, genotype=_first_alike(cells.ids, study)[cells.individual])


def with_parents(cells: Cells, study: Study, columns: Product, merge_lines: bool) -> Cells:
    """Hybrids of one pair are duplicates, whichever way round it is named. So may two lines be, with `merge_lines`."""
    crosses = crosses_in(study.records, columns)
    named = [*crosses["parent1"], *crosses["parent2"]]
    lines = sorted(set(named))
    line = _first_alike(lines, study) if merge_lines else np.arange(len(lines))
    hybrid = positions(crosses["id"].to_list(), cells.ids)
    parents = np.full((len(cells.ids), 2), NO_PARENT)
    parents[hybrid] = line[positions(named, lines)].reshape(2, -1).T
    _, first, pair = np.unique(crossed(*np.sort(parents[hybrid]).T), return_index=True, return_inverse=True)
    links = np.hstack([[hybrid, hybrid[first][pair]], [cells.individual, cells.genotype]])
    genotype = _first_linked(links, len(cells.ids))
    return replace(cells, genotype=genotype[cells.individual], parents=parents[cells.individual])


def _first_alike(ids: Sequence[str], study: Study) -> Ints:
    """For each id, the place of its first duplicate: by the markers or, without enough of them, by a kinship."""
    if study.markers and len(study.markers) >= FEWEST_MARKERS:
        return _first_linked(_by_markers(study.markers, ids, study.workspace), len(ids))
    return _first_linked(_by_kinship(study.kinship, ids), len(ids)) if study.kinship else np.arange(len(ids))


def _first_linked(pairs: Ints, count: int) -> Ints:
    links = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(count, count))
    group = connected_components(links, directed=False)[1]
    return np.asarray(np.unique(group, return_index=True)[1][group])


def _by_markers(markers: Markers, ids: Sequence[str], workspace: Workspace) -> Ints:
    """(2, pairs): places in `ids`."""

    def search() -> dict[str, Ints]:
        rows = positions(ids, markers.genotypes.ids)
        if (rows >= 0).sum() < 2:
            return {"pairs": np.zeros((2, 0), int)}
        panel = Panel.of(markers, rows[rows >= 0])
        found = likely_duplicates(panel, error_concordance(panel), workspace.within(0, 0).progress)
        found = found.filter(pl.col("markers") >= FEWEST_MARKERS)
        return {"pairs": np.array([positions(found[side].to_list(), ids) for side in ("id", "other_id")])}

    key = content_key("duplicates", markers.genotypes.fingerprint, markers.used, np.array(ids))
    return np.asarray(workspace.remembered(key, search)["pairs"])


def _by_kinship(kinship: Kinship, ids: Sequence[str]) -> Ints:
    """The pairs whose `Kii + Kjj - 2Kij` is next to nothing."""
    place = positions(ids, kinship.ids)
    known = np.flatnonzero(place >= 0)
    if len(rows := place[known]) < 2:
        return np.zeros((2, 0), int)
    diagonal = np.diag(kinship.matrix)[rows]
    total = sum(kinship.matrix[np.ix_(rows[part], rows)].sum(dtype=float) for part in slices(len(rows), 512))
    limit = KINSHIP_ERROR * 2 * (diagonal.mean() - total / len(rows) ** 2)
    pairs = [np.zeros((2, 0), int)]
    for i, row in enumerate(rows):
        distance = diagonal[i] + diagonal[:i] - 2 * kinship.matrix[row, rows[:i]]
        alike = np.flatnonzero(distance < limit)[:MOST_DUPLICATES]
        pairs.append(known[np.array([np.full(len(alike), i), alike])])
    return np.hstack(pairs)


def duplicates_table(cells: Cells) -> pl.DataFrame:
    """Each sample that repeats one whose id sorts earlier."""
    ids = pl.Series(cells.ids)
    repeats = cells.individual != cells.genotype
    later, first = np.unique([cells.individual[repeats], cells.genotype[repeats]], axis=1)
    return pl.DataFrame({"id": ids.gather(later), "duplicate_of": ids.gather(first)})


def check_no_copies(cells: Cells, study: Study) -> None:
    """Stops where duplicates have the same records more often than even clones would, on a very heritable trait."""
    if np.array_equal(cells.individual, cells.genotype):
        return
    for j, trait in enumerate(study.traits):
        observed = cells.observed[:, j]
        individuals, first, place = np.unique(cells.individual[observed], return_index=True, return_inverse=True)
        means = np.bincount(place, cells.y[observed, j]) / np.bincount(place)
        if copies := _copies(means, cells.genotype[observed][first]):
            named = "; ".join(quoted(cells.ids[k] for k in individuals[list(pair)]) for pair in copies[:5])
            raise InputError(
                "copied_samples",
                f"In {len(copies):,} of the pairs of samples that have the same genotype, the records of "
                f"{quoted([trait])} agree too closely for chance: {named}. They look like one individual entered "
                "twice, which inflates heritability and accuracy. Leave one of each out with `where`, or upload again "
                "without it. If each was measured by itself, set `duplicates` to `together`.",
            )


def _copies(means: Floats, genotype: Ints) -> list[tuple[int, int]]:
    """The pairs of duplicates that agree within the first tolerance at which more do than chance explains."""
    order = np.argsort(genotype, kind="stable").tolist()
    pairs = [(one, other) for one, other in pairwise(order) if genotype[one] == genotype[other]]
    strangers = np.sort(means[np.unique(genotype, return_index=True)[1]])
    gaps = np.array([abs(means[one] - means[other]) for one, other in pairs])
    for tolerance in np.multiply(TOLERANCES, means.std()):
        close = gaps <= tolerance
        chance = 1 - (1 - _share_within(strangers, tolerance)) ** CLONES_CLOSER
        if close.any() and bdtrc(close.sum() - 1, len(pairs), chance) < BEYOND_CHANCE:
            return [pair for pair, agrees in zip(pairs, close, strict=True) if agrees]
    return []


def _share_within(ordered: Floats, tolerance: float) -> float:
    """Of all pairs of the values. One more pair is counted, so that it is never 0."""
    count = len(ordered)
    close = np.sum(np.searchsorted(ordered, ordered + tolerance, side="right") - np.arange(count) - 1)
    return float((close + 1) / (count * (count - 1) / 2 + 1))
