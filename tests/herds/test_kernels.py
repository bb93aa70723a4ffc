"""A and H, against their definitions written out in full."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kinfold.core.base import linear
from kinfold.core.base.errors import InputError
from kinfold.core.kernels import single_step as kernel_module
from kinfold.core.kernels import single_step_markers
from kinfold.core.kernels.single_step import LEAST_WEIGHT
from kinfold.core.kernels.single_step_markers import ThroughMarkers
from tests.harness.textbook import pedigree_matrix
from tests.herds.populations import dropped, pedigree_of, single_step

SIZE = 90
EVERYONE = np.arange(SIZE)


def random_parents(rng):
    """With selfing, matings of close relatives, and one parent unknown."""
    parents = np.array([rng.integers(max(i - 25, -1), i, 2) if i > 9 else [-1, -1] for i in range(SIZE)])
    parents[rng.random(parents.shape) < 0.05] = -1
    return parents


@pytest.fixture(params=[False, True], ids=["whole", "through the markers"])
def through_markers(request, monkeypatch):
    monkeypatch.setattr(kernel_module, "ALWAYS_WHOLE", 0 if request.param else SIZE)
    monkeypatch.setattr(single_step_markers, "MARKERS_AT_ONCE", 6)
    return request.param


def by_definition(parents, genotyped, dosages, w):
    """H, and G with a place for every individual that has dosages."""
    A = pedigree_matrix(parents)
    p = dosages[genotyped].mean(axis=0) / 2
    W = (dosages - 2 * p)[:, np.ptp(dosages[genotyped], axis=0) > 0]
    G = (1 - w) * W @ W.T / (2 * np.sum((p * (1 - p))[np.ptp(dosages[genotyped], axis=0) > 0])) + w * A
    among = np.ix_(genotyped, genotyped)
    moments = [[1, G[among].mean()], [1, np.diag(G[among]).mean()]]
    shift, scale = np.linalg.solve(moments, [A[among].mean(), np.diag(A[among]).mean()])
    G = shift + scale * G
    B = A[:, genotyped] @ np.linalg.inv(A[among])
    return A + B @ (G - A)[among] @ B.T, G


def case(seed, count=40, weight=0.05):
    rng = np.random.default_rng(seed)
    parents = random_parents(rng)
    genotyped, dosages = rng.permutation(SIZE)[:count], dropped(parents, 20, rng)
    dosages[genotyped[1]] = dosages[genotyped[0]]
    kernel = single_step(pedigree_of(parents), genotyped, dosages[genotyped], weight)
    return kernel, *by_definition(parents, genotyped, dosages, max(weight, LEAST_WEIGHT)), dosages


@pytest.mark.parametrize("seed", range(10))
def test_inbreeding_and_the_inverse_are_the_tabular_methods(seed):
    parents = random_parents(np.random.default_rng(seed))
    kernel, A = pedigree_of(parents), pedigree_matrix(parents)
    assert_allclose(kernel.diagonal(EVERYONE), np.diag(A))
    assert_allclose(kernel.inverse.matrix @ A, np.eye(SIZE), atol=1e-10)
    ancestry, rows = kernel.ancestry_of(np.array([70, 30, 50]))
    assert len(ancestry.ids) < SIZE
    assert_allclose(ancestry.block(rows, rows), A[np.ix_([70, 30, 50], [70, 30, 50])])


@pytest.mark.parametrize(("count", "weight"), [(40, 0.05), (40, 0), (40, 1), (SIZE, 0.3)])
def test_a_single_step_with_clones_is_its_definition(through_markers, count, weight):
    kernel, H, _, _ = case(1, count, weight)
    assert isinstance(kernel.G, ThroughMarkers) == through_markers
    assert_allclose(kernel.block(EVERYONE, EVERYONE), H, atol=1e-9)
    assert_allclose(kernel.times(EVERYONE[::2], EVERYONE[::3], np.ones(30)), H[::2, ::3].sum(axis=1), atol=1e-9)
    assert_allclose(kernel.diagonal(EVERYONE), np.diag(H), atol=1e-9)
    assert_allclose(kernel.inverse.matrix @ H, np.eye(SIZE), atol=1e-6)
    assert_allclose(kernel.inverse_times(H), np.eye(SIZE), atol=1e-6)
    assert kernel.inverse.log_determinant == pytest.approx(np.linalg.slogdet(H)[1])
    assert np.abs(np.log(kernel.rough_inverse_diagonal / np.diag(np.linalg.inv(H)))).max() < np.log(3)


def test_the_diagonal_of_a_herd_too_large_to_trace_is_exact_for_the_genotyped(monkeypatch):
    monkeypatch.setattr(kernel_module, "EXACT_DIAGONAL_UP_TO", 0)
    parents = np.array([[-1, -1]] * 4 + [[0, 1], [2, 3], [4, -1], [6, -1]])
    dosages = dropped(parents, 30, np.random.default_rng(0))
    H = by_definition(parents, np.array([4, 5]), dosages, 0.05)[0]
    kernel = single_step(pedigree_of(parents), np.array([4, 5]), dosages[4:6])
    assert_allclose(kernel.diagonal(np.arange(8))[4:], np.diag(H)[4:])


def test_a_newly_genotyped_animal_follows_from_alpha(through_markers):
    kernel, H, G, dosages = case(2)
    effects = H @ np.random.default_rng(0).normal(size=(SIZE, 2))
    genotyped, blend = kernel.genotyped, kernel.blend
    alpha = kernel.alpha(effects)
    F = (dosages[:, kernel.markers.used] - kernel.markers.means) * kernel.F.scales
    of_markers = blend.on_markers * F @ kernel.F.transposed_times(alpha)
    of_pedigree = blend.on_pedigree * kernel.carrier.times(EVERYONE, genotyped, alpha)
    expected = G[:, genotyped] @ np.linalg.solve(G[np.ix_(genotyped, genotyped)], effects[genotyped])
    assert_allclose(blend.shift * alpha.sum(axis=0) + of_markers + of_pedigree, expected, atol=1e-8)


def test_what_own_records_leave_unknown_is_the_dense_formulas(through_markers):
    kernel, H, _, _ = case(3)
    G = H[np.ix_(kernel.genotyped, kernel.genotyped)]
    d = np.random.default_rng(0).uniform(0.1, 20, len(G)) * (np.arange(len(G)) % 4 > 0)
    C = np.linalg.inv(G) + np.diag(d) - np.outer(d, d) / d.sum()
    assert_allclose(kernel.G.posterior(d).pev, np.diag(np.linalg.inv(C)), atol=1e-6)
    assert_allclose(kernel.G.posterior(0 * d).pev, np.diag(G), atol=1e-6)


def test_single_precision_through_the_markers_stays_close(monkeypatch):
    monkeypatch.setattr(kernel_module, "ALWAYS_WHOLE", 0)
    d = np.random.default_rng(0).uniform(0, 20, 40)
    expected = case(3)[0].G.posterior(d).pev
    monkeypatch.setattr(linear, "SINGLE_PRECISION_ABOVE", 0)
    kernel, H, _, _ = case(3)
    posterior = kernel.G.posterior(d)
    assert posterior.explained.factor.dtype == np.float32
    assert_allclose(posterior.pev, expected, atol=1e-4)
    assert_allclose(kernel.inverse_times(H), np.eye(SIZE), atol=1e-3)


def test_a_single_genotyped_animal_changes_nothing():
    kernel = case(4)[0]
    alone = type(kernel).of(kernel.pedigree, kernel.markers, "centered", np.where(EVERYONE == 50, 0, -1), 0.05)
    assert_allclose(alone.block(EVERYONE, EVERYONE), pedigree_matrix(kernel.pedigree.parents), atol=1e-12)
    with pytest.raises(InputError, match="in the pedigree"):
        type(kernel).of(kernel.pedigree, kernel.markers, "centered", np.full(SIZE, -1), 0.05)


def test_lines_selfed_for_many_generations_keep_their_genomic_relationships():
    parents = np.array([[-1, -1]] * 3 + [[i, i] for i in range(SIZE - 3)])
    genotyped = EVERYONE[-6:]
    dosages = 2.0 * np.random.default_rng(0).integers(2, size=(6, 40))
    kernel = single_step(pedigree_of(parents), genotyped, dosages)
    assert not kernel.pedigree.has_sparse_inverse
    assert_allclose(kernel.block(genotyped, genotyped), kernel.G.times(np.eye(6)), atol=1e-4)
    assert_allclose(kernel.diagonal(genotyped), np.diag(kernel.G.times(np.eye(6))), atol=1e-3)
