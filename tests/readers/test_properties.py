"""Every format tells the same story, and a damaged file never gets past a reader unnamed."""

import gzip
import re
from contextlib import suppress

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from kinfold.core.base.errors import InputError
from kinfold.core.readers import grids
from kinfold.core.readers.genotypes import calls, spool
from kinfold.worker.jobs.gwas.run import GWAS
from tests.readers import formats
from tests.readers.formats import WRITERS, Population, text


def examples(count):
    checks = [HealthCheck.function_scoped_fixture, HealthCheck.too_slow]
    return settings(
        max_examples=count, derandomize=True, deadline=None, phases=[Phase.generate], suppress_health_check=checks
    )


def alt_dosages(dataset, population):
    counts_alt = np.array(dataset.marker_column("effect_allele")) == population.alt
    dosages = np.array(dataset.dosages, float)
    return np.nan_to_num(np.where(counts_alt, dosages, 2 - dosages), nan=-1)


@examples(3)
@given(seed=st.integers(0, 2**32), n=st.integers(20, 45), p=st.integers(8, 30))
def test_every_format_gives_the_same_scan(upload, seed, n, p):
    population, rng = Population.random(seed, n, p), np.random.default_rng(seed)
    y = population.dosages.clip(0) @ rng.normal(size=p) + rng.normal(size=n)
    phenotypes = upload("phenotypes", text([["id", "y"], *sorted(zip(population.ids, y, strict=True))]))
    alt = pl.DataFrame({"marker": population.markers, "alt": population.alt})
    scans = {}
    for write in WRITERS:
        genotypes = upload("genotypes", *write(population))
        spec = {"type": "gwas", "traits": ["y"], "model": {"method": "gblup", "heritability": 0.5}}
        scan = upload.job(GWAS, spec, genotypes=genotypes, phenotypes=phenotypes).tables["associations"]
        sign = pl.when(pl.col("effect_allele") == pl.col("alt")).then(1).otherwise(-1)
        scans[write.__name__] = scan.join(alt, on="marker").with_columns(pl.col("effect") * sign).sort("marker")
    for name, scan in scans.items():
        assert len(scan) == p, name
        assert scan["marker", "chromosome", "position"].equals(scans["dosage"]["marker", "chromosome", "position"]), (
            name
        )
        for column in ("effect", "se", "neg_log10_p"):
            np.testing.assert_allclose(scan[column], scans["dosage"][column], rtol=1e-6, atol=1e-8, err_msg=name)


@pytest.mark.parametrize("write", WRITERS)
def test_every_call_survives_any_size_of_batch(upload, monkeypatch, write):
    population = Population.random(1)
    whole = upload("genotypes", *write(population))
    monkeypatch.setattr(grids, "BATCH_CHARACTERS", 500)
    monkeypatch.setattr(calls, "BLOCK_CELLS", 70)
    monkeypatch.setattr(spool, "TILE_BYTES", 60)
    pieces = upload("genotypes", *write(population))
    assert pieces.data.ids == population.ids
    assert pieces.marker_column("marker") == population.markers
    assert pieces.marker_column("position") == population.positions
    np.testing.assert_array_equal(alt_dosages(pieces, population), population.dosages)
    assert pieces.data.fingerprint == whole.data.fingerprint


def cut_short(content, at):
    """Inside the body of a line: a cut between lines leaves a sound, smaller file."""
    if content.startswith((b"\x1f\x8b", b"PK", b"\x6c\x1b")):
        return content[: 1 + int(at * (len(content) - 2))]
    lines = content.splitlines(keepends=True)
    i = len(lines) - 1 - int(at * 5)
    return b"".join(lines[:i]) + lines[i][: len(lines[i]) // 2]


def ragged(content, at):
    if content.startswith(b"\x1f\x8b") and b"BCF" not in gzip.decompress(content):
        return gzip.compress(ragged(gzip.decompress(content), at))
    if content.startswith((b"\x1f\x8b", b"PK", b"\x6c\x1b")):
        return content[:20] + content[21:]
    lines = content.splitlines()
    i = len(lines) - 1 - int(at * 5)
    separator = max((b",", b";", b"\t", b" "), key=lines[i].count)
    lines[i] = lines[i] + separator + b"1" if at > 0.5 else lines[i].rpartition(separator)[0]
    return b"\n".join(lines)


def wrong_bytes(content, at):
    """In an archive, inside a member that holds calls: other parts can be lost without harm."""
    member = content.startswith(b"PK") and re.search(rb"sheet1\.xml|calls\.bed", content)
    i = member.end() + int(at * 20) if member else 4 + int(at * (len(content) - 5))
    return content[:i] + b"\x00\xff\x81junk" + content[i:]


@pytest.mark.parametrize("damage", [cut_short, ragged, wrong_bytes])
@pytest.mark.parametrize("write", WRITERS)
def test_a_damaged_file_gets_a_named_error(upload, write, damage):
    files = sorted(write(Population.random(2)), key=lambda file: "map" in file[0])
    (name, content), others = files[0], files[1:]
    for at in np.random.default_rng(3).random(4):
        assert repr(name) in upload.refusal("genotypes", (name, damage(content, at)), *others)


SAMPLES = [("genotypes", write(Population.random(4, 6, 4))) for write in WRITERS if write is not formats.bcf] + [
    ("phenotypes", [("a.csv", b"id;site;y\nA;x;1,5\nB;y;NA\nC;x;2,25\n")]),
    ("phenotypes", [("a.txt", b"<Phenotype>\ntaxa\tdata\nTaxa\ty\nA\t1\nB\t-999\n")]),
    ("phenotypes", [("a.csv", b"id,trait,value\nA,x,1\nA,y,2\nB,x,3\n")]),
    ("phenotypes", [("records.json", b'[{"id": "A", "y": 1.5}, {"id": "B", "y": null}]')]),
    ("pedigree", [("a.csv", b"id,sire,dam\nC,A,B\nD,C,0\nE,C,D\n")]),
    ("pedigree", [("a.txt", b"3 1 2\n4 3 0\n5 3 4\n")]),
    ("kinship", [("a.csv", b"id,A,B,C\nA,1,0.5,0\nB,0.5,1,0\nC,0,0,1\n")]),
    ("kinship", [("a.grm.bin", np.float32([1, 0.5, 1]).tobytes()), ("a.grm.id", b"f A\nf B\n")]),
]
EDITS = st.tuples(
    st.floats(0, 1),
    st.sampled_from([0, 1, 3, 20, 10**6]),
    st.sampled_from([b"", *(bytes([c]) for c in b'\n,\t "0-A\xff')]),
)


@examples(300)
@given(sample=st.sampled_from(SAMPLES), which=st.integers(0, 2), edits=st.lists(EDITS, min_size=1, max_size=3))
def test_any_edit_leaves_a_sound_dataset_or_a_named_error(upload, sample, which, edits):
    kind, files = sample[0], list(sample[1])
    name, content = files[which % len(files)]
    for at, length, inserted in edits:
        i = int(at * len(content))
        content = content[:i] + inserted + content[i + length :]
    files[which % len(files)] = name, content
    with suppress(InputError):
        dataset = upload(kind, *files)
        assert dataset.summary.individuals == len(set(dataset.data.ids)) > 0
        assert all(dataset.data.ids)
