"""The estimate of a dataset's memory. How well it fits the measured peak is for benchmarks/reading_memory.py."""

import gzip
import random

import numpy as np
import pytest

from kinfold.core.readers.profiles import profiles
from kinfold.worker.analysis import Input
from kinfold.worker.datasets.memory import BASELINE
from kinfold.worker.datasets.run import DATASET, DatasetSpec, assess_uploads
from tests.readers import formats
from tests.readers.formats import text


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return save


def beyond_baseline(kind, *paths):
    return assess_uploads(DatasetSpec(kind=kind), paths).memory - BASELINE


def calls(rows, columns):
    cells = np.random.default_rng(0).choice(list("012"), (rows, columns))
    return text([["id", *range(columns)], *([f"L{i:05}", *row] for i, row in enumerate(cells.tolist()))])


PACKINGS = {
    "plain": bytes,
    "gzip": lambda content: gzip.compress(content, 1),
    "zip": lambda content: formats.zipped(("a.csv", content)),
    "gzip in zip": lambda content: formats.zipped(("a.csv.gz", gzip.compress(content, 1))),
    "utf-16": lambda content: content.decode().encode("utf-16"),
    "carriage returns": lambda content: content.replace(b"\n", b"\r"),
}


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize(("rows", "columns"), [(3000, 40), (30, 4000)])
def test_the_shape_of_a_file_shows_in_its_start(saved, monkeypatch, packing, rows, columns):
    monkeypatch.setattr("kinfold.core.readers.profiles._SAMPLES", 2**17)
    (profile,) = profiles([saved(PACKINGS[packing](calls(rows, columns)))])
    assert len(profile.sample) < profile.size
    assert (profile.rows, profile.columns) == (pytest.approx(rows, rel=0.35), columns + 1)


def test_a_kinship_costs_its_square_in_either_format(saved):
    square = beyond_baseline("kinship", saved(calls(6, 10_000)))
    triangle = saved(b"", "a.grm.bin")
    with triangle.open("wb") as file:
        file.truncate(2 * 10_000 * 10_001)
    assert 4 * 8 * 10_000**2 < square == pytest.approx(beyond_baseline("kinship", triangle), rel=0.05)


def test_the_rows_of_a_report_are_calls_and_not_markers(saved):
    rows = b"m,L1,A,B\n" * 1_000_000
    report = beyond_baseline("genotypes", saved(b"SNP Name,Sample ID,Allele1 - AB,Allele2 - AB\n" + rows))
    assert 3 * report < beyond_baseline("genotypes", saved(b"marker,x,y,z\n" + rows))


def test_what_its_reader_refuses_is_left_to_it(saved):
    """The reader's message names the real cause."""
    packed = gzip.compress(calls(3000, 40))
    for content in (b"", packed[:-9], packed[:30] + packed[40:], b"PK\x03\x04", formats.zipped(("a", b"1\n" * 10**7))):
        assert beyond_baseline("phenotypes", saved(content)) == 0
    assert beyond_baseline("kinship", saved(calls(6, 30_000))) < 2**26


def test_any_bytes_have_an_estimate(saved):
    starts = [b"", b"BCF\x02", b"\x6c\x1b", b"##", b'{"', b"\x1f\x8b", b"a 1.", b"\0"]
    for seed in range(300):
        rng = random.Random(seed)
        content = rng.choice(starts) + bytes(rng.choices(b"\n\r\0 ,\ta1#\xff", k=rng.randrange(12)))
        assert (
            0 <= beyond_baseline(rng.choice(["genotypes", "phenotypes", "pedigree", "kinship"]), saved(content)) < 1e6
        )


def test_stacked_phenotypes_cost_all_their_columns():
    def estimate(*columns):
        summaries = [{"individuals": 10, "records": 10**5, "columns": names} for names in columns]
        inputs = {f"ds_{k}": Input(f"ds_{k}", "phenotypes", {}, each) for k, each in enumerate(summaries)}
        return DATASET.assess(DatasetSpec(kind="phenotypes", sources=list(inputs)), inputs).memory

    assert estimate(list("abc"), list("xyz")) > estimate(list("abc"), list("abc")) > estimate(list("abc")) > BASELINE
