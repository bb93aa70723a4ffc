"""The sparse factorisation, against dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from kinfold.core.base.factorisation import Factoriser, error_variances


def equations(seed, size, links):
    rng = np.random.default_rng(seed)
    W = sparse.random_array((size, size), density=links / size, format="csr", rng=rng)
    return sparse.csr_array(W.T @ W + sparse.diags_array(rng.uniform(0.1, 1, size))), W


@pytest.mark.parametrize(("size", "links"), [(1, 1), (40, 0), (30, 10), (200, 1), (300, 2), (300, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_the_dense_inverse(seed, size, links):
    C, W = equations(seed, size, links)
    factorisation, inverse = Factoriser(C).factorise(C), np.linalg.inv(C.toarray())
    rng, everyone = np.random.default_rng(seed), np.arange(size)
    assert factorisation.log_determinant == pytest.approx(-np.linalg.slogdet(inverse)[1])
    for B in (rng.normal(size=(size, 1)), rng.normal(size=(size, 3))):
        assert_allclose(factorisation.solve(B), inverse @ B, atol=1e-10)
    assert_allclose(factorisation.at(*C.nonzero()), inverse[C.nonzero()], atol=1e-10)
    assert factorisation.trace(C, 0, 0) == pytest.approx(size)
    assert_allclose(factorisation.between(W, W, everyone, everyone), np.diag(W @ inverse @ W.T), atol=1e-10)
    some = rng.permutation(size)[:7]
    assert_allclose(factorisation.block(some), inverse[np.ix_(some, some)], atol=1e-10)


def test_an_entry_that_the_factor_lacks_is_unknown_and_never_wrong():
    C, _ = equations(0, 300, 2)
    factorisation, inverse = Factoriser(C).factorise(C), np.linalg.inv(C.toarray())
    assert len(factorisation.D) > 200 and len(factorisation.tail) > 20
    found = factorisation.at(*np.indices(C.shape).reshape(2, -1)).reshape(C.shape)
    assert 0.5 < np.isnan(found).mean() < 1
    assert_allclose(found[~np.isnan(found)], inverse[~np.isnan(found)], atol=1e-10)
    other = equations(1, 300, 3)[1]
    assert_allclose(error_variances(C, factorisation, other), np.diag(other @ inverse @ other.T), atol=1e-10)


def test_equations_named_as_dense_need_no_pattern():
    C, _ = equations(2, 300, 2)
    dense = np.arange(5, 300, 10)
    rng, full = np.random.default_rng(0), C.toarray()
    full[np.ix_(dense, dense)] += np.cov(rng.normal(size=(len(dense), 50)))
    factorisation = Factoriser(C, dense).factorise(sparse.csr_array(full))
    assert_allclose(factorisation.solve(full), np.eye(300), atol=1e-10)


def test_a_tree_does_not_fill_in():
    child = np.arange(1, 500)
    links = sparse.csr_array((np.ones(499), (child, np.random.default_rng(0).integers(child))), shape=(500, 500))
    counts = Factoriser(links + sparse.eye_array(500)).column_counts
    assert len(counts) > 490 and counts.max() == 1


@pytest.mark.parametrize("place", [0, -1])
@pytest.mark.parametrize("value", [-1, np.nan])
def test_a_matrix_that_is_not_positive_definite_is_refused(place, value):
    C, _ = equations(0, 300, 2)
    factoriser = Factoriser(C)
    i = factoriser.factorise(C).order[place]
    C[i, i] = value
    with pytest.raises(np.linalg.LinAlgError):
        factoriser.factorise(C)
