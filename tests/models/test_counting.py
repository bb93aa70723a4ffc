"""A large K, which is counted where the calls allow, against the textbook product."""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kinfold.core.base import linear
from kinfold.core.base.workspace import Workspace
from kinfold.core.data.genotypes import Genotypes
from kinfold.core.data.markers import filter_markers
from kinfold.core.kernels import counting, genomic
from kinfold.core.kernels.genomic import genomic_relationship
from tests.harness.textbook import Panel


def markers_of(dosages, ploidy=2):
    return filter_markers(Genotypes.of(Panel(dosages).ids, dosages, ploidy=ploidy), 0, 1)[0]


def centred(dosages, markers):
    return Panel(dosages[:, markers.used]).W


def samples(n, p, missing):
    """All the individuals, shuffled, and half of them."""
    rng = np.random.default_rng(n)
    dosages = rng.binomial(2, rng.beta(0.5, 0.5, p), (n, p)).astype(float)
    dosages[rng.random((n, p)) < missing] = np.nan
    dosages[:2, 0] = 0, 2
    markers = markers_of(dosages)
    for individuals in (np.arange(n), rng.permutation(n), np.arange(n)[::2]):
        yield markers, individuals, centred(dosages, markers)[individuals]


@pytest.mark.parametrize(("n", "p"), [(2, 9), (33, 63), (31, 64), (64, 65), (300, 517)])
@pytest.mark.parametrize("missing", [0, 0.02, 0.5])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 1e-6)])
def test_counting_gives_the_product_of_the_centred_dosages(n, p, missing, dtype, tolerance, monkeypatch):
    monkeypatch.setattr(counting, "MARKERS_AT_ONCE", 192)
    for markers, individuals, W in samples(n, p, missing):
        counted = counting.counted_products(markers, individuals, dtype, Workspace().progress)
        assert counted.dtype == dtype
        assert np.array_equal(counted, counted.T)
        assert_allclose(counted, W @ W.T, rtol=0, atol=tolerance * (W**2).sum(axis=1).max())


@pytest.mark.parametrize(("n", "p"), [(2, 9), (63, 33), (512, 31), (1100, 70)])
@pytest.mark.parametrize("missing", [0, 0.02, 0.5])
def test_counting_gives_the_cross_products_of_the_markers(n, p, missing):
    for markers, individuals, W in samples(n, p, missing):
        counted = counting.counted_cross_products(markers, individuals, Workspace().progress)
        assert_allclose(counted, W.T @ W, rtol=0, atol=1e-14 * n)


def test_rare_alleles_lose_no_digits_to_the_count():
    """Almost every pair shares almost every homozygote, so the count is hundreds of times K."""
    dosages = np.random.default_rng(1).binomial(2, 0.002, (400, 9000)).astype(float)
    markers = markers_of(dosages)
    W = centred(dosages, markers)
    counted = counting.counted_products(markers, np.arange(400), np.float32, Workspace().progress)
    assert_allclose(counted, W @ W.T, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_individual_without_a_call_is_related_to_no_one_and_not_to_itself(dtype):
    dosages = np.random.default_rng(3).binomial(2, 0.3, (100, 9000)).astype(float)
    dosages[[7, 60]] = dosages[8, :-1] = np.nan
    counted = counting.counted_products(markers_of(dosages), np.arange(100), dtype, Workspace().progress)
    assert np.flatnonzero(~counted.any(axis=0)).tolist() == [7, 60]


@pytest.mark.parametrize(
    ("change", "ploidy", "scaling", "countable"),
    [
        (lambda x: x, 2, "centered", True),
        (lambda x: x, 2, "standardized", False),
        (lambda x: np.where(np.indices(x.shape).sum(axis=0) % 7, x, np.nan), 2, "centered", False),
        (lambda x: 0.9 * x, 2, "centered", False),
        (lambda x: 2 * x - (x == 1) * (np.arange(x.shape[1]) % 2), 4, "centered", False),
        (lambda x: x // 2, 1, "centered", False),
    ],
    ids=["diploid", "standardized", "gappy", "fractions", "tetraploid", "haploid"],
)
@pytest.mark.parametrize("double", [False, True])
def test_a_large_k_is_the_same_as_a_small_one(change, ploidy, scaling, countable, double, monkeypatch):
    markers, everyone = markers_of(change(Panel.of(np.random.default_rng(2)).dosages), ploidy), np.arange(60)
    counted = Mock(wraps=counting.counted_products)
    monkeypatch.setattr(genomic, "counted_products", counted)
    relationship = genomic_relationship(markers, scaling, everyone, Workspace())
    small = relationship.of(everyone).among(Workspace())
    few = relationship.of(everyone).cross_products(Workspace().progress)
    monkeypatch.setattr(linear, "SINGLE_PRECISION_ABOVE", 0)
    monkeypatch.setattr(genomic, "COUNTED_ABOVE", 0)
    large = relationship.of(everyone).among(Workspace(), double)
    assert counted.call_count == countable
    assert large.dtype == (np.float64 if double else np.float32)
    assert_allclose(large, small, rtol=0, atol=1e-13 if double else 2e-6)
    assert_allclose(relationship.of(everyone).cross_products(Workspace().progress), few, rtol=0, atol=1e-13)
