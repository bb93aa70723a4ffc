"""Newton's step for covariance matrices that must stay positive semi-definite.

    maximise  score'δ - δ'Hδ / 2   subject to   S = room + Σk δk Bk ⪰ 0

The problem is convex, and a primal-dual interior-point method solves it (the direction of Helmberg, Rendl, Vanderbei
and Wolkowicz 1996). A matrix can so lose rank and regain it, where the derivative by a Cholesky factor would vanish.
"""

import numpy as np
from scipy.optimize import nnls

from kinfold.core.base.arrays import Floats

MOST_ITERATIONS = 80
GAP = 1e-10
"""How much of the best gain a step may miss."""


def best_step(score: Floats, H: Floats, basis: Floats, room: Floats) -> Floats:
    """δ (p,). `basis` (p, terms, f, f) has the matrices B, and `room` (terms, f, f) entries no larger than about 1."""
    step = np.linalg.solve(H, score)
    if np.linalg.eigvalsh(room + np.tensordot(step, basis, 1)).min() >= 0:
        return step
    if basis.shape[2] == 1:
        return _within_bounds(score, H, basis[:, :, 0, 0], room[:, 0, 0])
    return _follow_central_path(score, H, basis, room)


def _within_bounds(score: Floats, H: Floats, basis: Floats, room: Floats) -> Floats:
    """For single variances the problem is one of non-negative least squares, which reaches a bound exactly.

    Parameters without bounds come first in H = R'R, so that their rows of the problem can always be met.
    """
    order = np.argsort(basis.any(axis=1), kind="stable")
    free = int(np.sum(~basis.any(axis=1)))
    lowest = -(basis @ room)[order]
    root = np.linalg.cholesky(H[np.ix_(order, order)]).T
    target = np.linalg.solve(root.T, score[order]) - root @ lowest
    bounded = nnls(root[free:, free:], target[free:])[0]
    unbounded = np.linalg.solve(root[:free, :free], target[:free] - root[:free, free:] @ bounded)
    return np.asarray(np.append(unbounded, bounded) + lowest)[np.argsort(order)]


def _follow_central_path(score: Floats, H: Floats, basis: Floats, room: Floats) -> Floats:
    """Keep S and its multiplier Z positive definite, while SZ = μI falls to zero and score - Hδ + B·Z = 0 is met."""
    step = 0.1 * np.einsum("kcjj->k", basis)
    S = room + np.tensordot(step, basis, 1)
    Z = np.linalg.inv(S) * max(1, np.abs(score).max())
    length, unmet = 0.5, 1.0
    for _ in range(MOST_ITERATIONS):
        gap = np.vdot(S, Z)
        gain = score @ step - step @ H @ step / 2
        if unmet < 1e-6 and gap < max(GAP, 1e-4 * gain):
            break
        mu = gap / (len(S) * S.shape[-1]) * max((1 - length) ** 2, 0.02)
        try:
            change, dS, dZ = _direction(score - H @ step, H, basis, S, Z, mu)
            length = _longest(np.concatenate([S, Z]), np.concatenate([dS, dZ]))
        except np.linalg.LinAlgError:
            # The boundary is within rounding error, so there is no more to gain.
            break
        step = step + length * change
        S = S + length * dS
        Z = Z + length * dZ
        unmet = unmet * (1 - length)
    return np.asarray(step)


def _direction(
    slope: Floats, H: Floats, basis: Floats, S: Floats, Z: Floats, mu: float
) -> tuple[Floats, Floats, Floats]:
    """Newton's changes to δ, S and Z, towards the point of the path at μ."""
    B = basis.reshape(len(basis), -1)
    inverse = np.linalg.inv(S)
    barrier = B @ (inverse @ basis @ Z).reshape(B.shape).T
    change = np.linalg.solve(H + barrier, slope + mu * B @ inverse.ravel())
    dS = (change @ B).reshape(S.shape)
    dZ = mu * inverse - Z - inverse @ dS @ Z
    return change, dS, (dZ + dZ.swapaxes(1, 2)) / 2


def _longest(matrices: Floats, changes: Floats) -> float:
    """The share of the changes, up to all, that leaves each matrix well inside the cone."""
    whiten = np.linalg.inv(np.linalg.cholesky(matrices))
    shrinkage = -np.linalg.eigvalsh(whiten @ changes @ whiten.swapaxes(1, 2)).min()
    return float(0.95 / max(shrinkage, 0.95))
