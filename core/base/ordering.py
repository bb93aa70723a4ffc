"""The order in which to eliminate sparse equations: always one with the fewest neighbours (minimum degree).

Eliminating an equation joins all its neighbours. Those links are not written out. The equation stays in its neighbours'
lists as an *element* that stands for them, and absorbs the elements that it was a member of (George and Liu 1989).

A degree falls by at most one with each neighbour that goes. So a lower bound is kept for each equation, and its true
degree is counted only when that bound is the least of all.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.sparse import csc_array, csr_array

from kinfold.core.base.arrays import Ints
from kinfold.core.base.compiled import compiled

DENSE_FROM = 6
"""Once every equation is linked to one in this many of those that remain, LAPACK is quicker with the rest."""
NONE, REMAINING = -1, -2

Graph: TypeAlias = tuple[Ints, Ints, Ints, Ints, Ints]
"""Equation i has the `links` from `starts[i]` to `stops[i]`. Its `absorber` is REMAINING until it goes, and then NONE
until another element absorbs it. `spans[i]` says where the members of an element lie."""


@dataclass(frozen=True)
class Elimination:
    """Equation `order[j]` goes j-th. `L` (equations, head) has the entries below the diagonal of the sparse columns."""

    order: Ints
    L: csc_array


def minimum_degree(pattern: csr_array, dense: Ints) -> Elimination:
    """For a symmetric pattern, which need not show that the `dense` equations are all linked."""
    count = pattern.shape[0]
    bound = np.maximum(np.diff(pattern.indptr) - 1, 0).astype(np.int64)
    # So high a bound stays above the number of those that remain.
    bound[dense] = count
    head, starts, members = _eliminate(pattern.indptr.astype(np.int64), pattern.indices.astype(np.int32), bound)
    order = np.append(head, np.flatnonzero(np.bincount(head, minlength=count) == 0))
    place = np.empty(count, np.int32)
    place[order] = np.arange(count)
    L = csc_array((np.ones(len(members), bool), place[members], starts), shape=(count, len(head)))
    L.sort_indices()
    return Elimination(order, L)


@compiled
def _eliminate(starts: Ints, links: Ints, bound: Ints) -> tuple[Ints, Ints, Ints]:
    """The sparse equations in order, and the neighbours that each had when it went. Overwrites `links` and `bound`."""
    count = len(starts) - 1
    absorber = np.full(count, REMAINING, np.int32)
    spans = np.zeros((count, 2), np.int64)
    graph = starts, starts[1:].copy(), links, absorber, spans
    seen = np.zeros(count, np.int64)
    after, before = _rings(bound)
    order = np.empty(count, np.int64)
    member_starts = np.zeros(count + 1, np.int64)
    members = np.empty(len(links) + count, np.int32)
    step = least = visit = 0
    while step < count:
        while after[count + least] == count + least:
            least += 1
        if least * DENSE_FROM > count - step:
            break
        pivot = after[count + least]
        first = member_starts[step]
        if first + count > len(members):
            members = np.concatenate((members, members))
        visit += 1
        degree = _list_neighbours(graph, pivot, members, first, seen, visit)
        if degree > least:
            bound[pivot] = degree
            _move(after, before, pivot, count + degree)
            continue
        _make_element(graph, pivot, first, first + degree)
        _unlink(after, before, pivot)
        for member in members[first : first + degree]:
            bound[member] = max(bound[member], degree) - 1
            least = min(least, bound[member])
            _move(after, before, member, count + bound[member])
        order[step] = pivot
        step += 1
        member_starts[step] = first + degree
    return order[:step], member_starts[: step + 1], members[: member_starts[step]]


@compiled
def _list_neighbours(graph: Graph, i: int, members: Ints, first: int, seen: Ints, visit: int) -> int:
    """Writes them to `members` from `first` on, and counts them. Links that say nothing new are dropped on the way."""
    starts, stops, links, absorber, spans = graph
    seen[i] = visit
    kept = starts[i]
    stop = first
    for link in range(starts[i], stops[i]):
        other = _outermost(absorber, links[link])
        if seen[other] == visit:
            continue
        seen[other] = visit
        links[kept] = other
        kept += 1
        if absorber[other] == REMAINING:
            members[stop] = other
            stop += 1
            continue
        for entry in range(spans[other, 0], spans[other, 1]):
            if seen[members[entry]] != visit:
                seen[members[entry]] = visit
                members[stop] = members[entry]
                stop += 1
    stops[i] = kept
    return stop - first


@compiled
def _make_element(graph: Graph, i: int, first: int, stop: int) -> None:
    """Its members lie from `first` to `stop`, and it absorbs the elements that it is linked to."""
    starts, stops, links, absorber, spans = graph
    for link in range(starts[i], stops[i]):
        if absorber[links[link]] == NONE:
            absorber[links[link]] = i
    absorber[i] = NONE
    spans[i] = first, stop


@compiled
def _outermost(absorber: Ints, i: int) -> int:
    """The element that has come to stand for i, or i itself. The way there is shortened for next time."""
    while absorber[i] >= 0:
        if absorber[absorber[i]] >= 0:
            absorber[i] = absorber[absorber[i]]
        i = absorber[i]
    return i


@compiled
def _rings(bound: Ints) -> tuple[Ints, Ints]:
    """The equations with the same bound form a ring through `after` and `before`, with entry count + bound of those."""
    count = len(bound)
    after = np.arange(2 * count + 1).astype(np.int32)
    before = after.copy()
    for i in range(count - 1, -1, -1):
        _move(after, before, i, count + bound[i])
    return after, before


@compiled
def _unlink(after: Ints, before: Ints, i: int) -> None:
    after[before[i]] = after[i]
    before[after[i]] = before[i]


@compiled
def _move(after: Ints, before: Ints, i: int, ring: int) -> None:
    """Takes i from its ring, and puts it first in another."""
    _unlink(after, before, i)
    after[i] = after[ring]
    before[i] = ring
    before[after[ring]] = i
    after[ring] = i
