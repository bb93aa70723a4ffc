"""The compiled loops over pedigrees, whose parents come before their offspring."""

import numpy as np

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.base.compiled import compiled
from kinfold.core.base.linear import add_multiple


def busier_parents(parents: Ints) -> Ints:
    """Of each individual's parents the one with more offspring, which in a herd is the sire, or -1 for a founder."""
    offspring = np.append(np.bincount(parents[parents >= 0], minlength=len(parents)), 0)
    first, second = parents.T
    return np.asarray(np.where(offspring[first] >= offspring[second], first, second))


def mendelian_variances(parents: Ints) -> tuple[Floats, Floats]:
    """D and diag(A) in A = TDT'."""
    sires = busier_parents(parents)
    children = np.flatnonzero((parents >= 0).all(axis=1))
    children = children[np.argsort(sires[children], kind="stable")]
    mates = parents[children].sum(axis=1) - sires[children]
    diagonal = np.ones(len(parents))
    diagonal[children] = _inbred_diagonal(np.array(parents, np.int32), children, sires[children], mates)[children]
    return 1 - np.append(diagonal, 0)[parents].sum(axis=1) / 4, diagonal


@compiled
def _inbred_diagonal(parents: Ints, children: Ints, sires: Ints, mates: Ints) -> Floats:
    """1 + A[sire, mate] / 2. Each sire's column of A is found once, over no more than his mates' ancestors and his own
    (Sargolzaei, Iwaisaki and Colleau 2005). The arrays have a last entry for the unknown parent, -1.
    """
    diagonal = np.ones(len(parents) + 1)
    diagonal[-1] = 0
    share = np.zeros(len(diagonal))
    column = np.zeros(len(diagonal))
    traced_for = np.full(len(diagonal), -1, np.int32)
    traced = np.empty(len(parents), np.int32)
    path = np.empty(len(parents), np.int32)
    start = 0
    while start < len(children):
        sire = sires[start]
        stop = np.searchsorted(sires, sire, side="right")
        traced_for[-1] = sire
        own = count = _trace(parents, sire, sire, traced_for, path, traced, 0)
        for k in range(start, stop):
            count = _trace(parents, mates[k], sire, traced_for, path, traced, count)
        share[sire] = 1
        for j in traced[:own][::-1]:
            share[parents[j, 0]] += share[j] / 2
            share[parents[j, 1]] += share[j] / 2
        for k in range(count):
            j = traced[k]
            column[j] = (column[parents[j, 0]] + column[parents[j, 1]]) / 2
            if k < own:
                column[j] += share[j] * (1 - (diagonal[parents[j, 0]] + diagonal[parents[j, 1]]) / 4)
                share[j] = 0
        for k in range(start, stop):
            diagonal[children[k]] = 1 + column[mates[k]] / 2
        start = stop
    return diagonal


@compiled
def _trace(parents: Ints, youngest: int, sire: int, traced_for: Ints, path: Ints, traced: Ints, count: int) -> int:
    """Adds to the `count` in `traced` an individual and its ancestors, parents first, unless they are there."""
    path[0] = youngest
    depth = 0 if traced_for[youngest] != sire else -1
    while depth >= 0:
        j = path[depth]
        waiting = parents[j, 0] if traced_for[parents[j, 0]] != sire else parents[j, 1]
        if traced_for[waiting] != sire:
            depth += 1
            path[depth] = waiting
        else:
            traced_for[j] = sire
            traced[count] = j
            count += 1
            depth -= 1
    return count


@compiled
def mark_ancestors(parents: Ints, marked: Bools) -> None:
    """Marks the ancestors of those that are marked."""
    for i in range(len(parents) - 1, -1, -1):
        for side in range(2):
            if marked[i] and parents[i, side] >= 0:
                marked[parents[i, side]] = True


@compiled
def inherited_variances(parents: Ints, given: Ints, variances: Floats) -> Floats:
    """The `variances` of those `given`, and for the others that of the mean of two independent parents."""
    inherited = np.zeros(len(parents) + 1)
    is_given = np.zeros(len(parents), np.bool_)
    inherited[given] = variances
    is_given[given] = True
    for i in np.flatnonzero(~is_given):
        inherited[i] = (inherited[parents[i, 0]] + inherited[parents[i, 1]]) / 4
    return inherited[:-1]


@compiled
def add_rows(x: Floats, rows: Ints, a: Floats) -> None:
    """x[rows] += a, for rows that may repeat. It is many times as quick as `np.add.at`."""
    for i in range(len(rows)):
        for k in range(x.shape[1]):
            x[rows[i], k] += a[i, k]


@compiled
def pedigree_times(parents: Ints, D: Floats, x: Floats) -> None:
    """Replace x (n, k) by TDT'x: one pass up the pedigree and one down (Colleau 2002)."""
    for i in range(len(x) - 1, -1, -1):
        for side in range(2):
            if parents[i, side] >= 0:
                add_multiple(x, parents[i, side], i, 0.5)
    for i in range(len(x)):
        for k in range(x.shape[1]):
            x[i, k] *= D[i]
        for side in range(2):
            if parents[i, side] >= 0:
                add_multiple(x, i, parents[i, side], 0.5)
