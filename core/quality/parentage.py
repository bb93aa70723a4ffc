"""Parents that the markers contradict."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools
from kinfold.core.data.genotypes import MISSING
from kinfold.core.data.pedigree import UNKNOWN, Pedigree
from kinfold.core.quality.identity import LEAST_COMPARED, Panel

CONFLICT_RATE = 0.05
"""Genotyping errors stay well below this. A wrong parent, even a sib of the right one, lies well above."""

_CONFLICTS = pl.Schema({"id": pl.String, "parent": pl.String, "markers": pl.Int64, "conflicts": pl.Int64})

Evidence = tuple[int, int]
"""The markers that could have shown a conflict, and those that did."""


def pedigree_conflicts(panel: Panel, pedigree: Pedigree) -> tuple[pl.DataFrame, int]:
    """The links that the markers contradict, and how many links could be checked."""
    row = {name: i for i, name in enumerate(panel.ids)}
    outbred = _outbred(panel)
    conflicts, checked = [], 0
    for name, pair in zip(pedigree.ids, pedigree.parents.tolist(), strict=True):
        if name not in row:
            continue
        parents = [row[pedigree.ids[k]] for k in pair if k != UNKNOWN and pedigree.ids[k] in row]
        for parent, evidence in _links(panel, row[name], parents, outbred):
            checked += evidence[0] >= LEAST_COMPARED
            if _contradicts(evidence):
                conflicts.append((name, panel.ids[parent], *evidence))
    table = pl.DataFrame(conflicts, _CONFLICTS, orient="row")
    return table.with_columns(conflict_rate=pl.col("conflicts") / pl.col("markers")), checked


def _links(panel: Panel, child: int, parents: list[int], outbred: Bools) -> Iterator[tuple[int, Evidence]]:
    """A line that was selfed after its cross is rightly the opposite homozygote of one parent at many markers.

    So a lone parent is only checked among outbred individuals. With both, the test holds for any line: it cannot carry
    an allele that neither has. Each parent's own test then only says which of them to blame.
    """
    alone = {parent: _opposite_homozygotes(panel, child, parent) for parent in parents}
    if len(parents) == 1 and outbred[child] and outbred[parents[0]]:
        yield from alone.items()
    if len(parents) == 2:
        together = _foreign_alleles(panel, child, *parents)
        blamed = [parent for parent in alone if _contradicts(alone[parent])] or parents
        yield from ((parent, together if parent in blamed else (together[0], 0)) for parent in alone)


def _opposite_homozygotes(panel: Panel, child: int, parent: int) -> Evidence:
    telling = _is_homozygous(panel, child) & _is_homozygous(panel, parent)
    return int(telling.sum()), int((telling & (panel.calls[child] != panel.calls[parent])).sum())


def _foreign_alleles(panel: Panel, child: int, mother: int, father: int) -> Evidence:
    calls = panel.calls
    telling = _is_homozygous(panel, mother) & (calls[mother] == calls[father]) & (calls[child] != MISSING)
    return int(telling.sum()), int((telling & (calls[child] != calls[mother])).sum())


def _contradicts(evidence: Evidence) -> bool:
    markers, conflicts = evidence
    return markers >= LEAST_COMPARED and conflicts > max(CONFLICT_RATE * markers, 2)


def _is_homozygous(panel: Panel, i: int) -> Bools:
    return np.asarray((panel.calls[i] == 0) | (panel.calls[i] == panel.ploidy))


def _outbred(panel: Panel) -> Bools:
    """Who has at least 60% of the heterozygosity 1 - pᵏ - qᵏ that random mating gives at ploidy k."""
    k = panel.ploidy
    called = panel.calls != MISSING
    p = panel.calls.sum(axis=0, where=called) / np.maximum(called.sum(axis=0), 1) / k
    heterozygosity = 1 - p**k - (1 - p) ** k
    expected = np.array([row @ heterozygosity for row in called])
    observed = ((panel.calls > 0) & (panel.calls < k)).sum(axis=1)
    return np.asarray((observed > 0) & (observed >= 0.6 * expected))
