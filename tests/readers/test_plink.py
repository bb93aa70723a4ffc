"""What PLINK's formats allow beyond their plainest form."""

from dataclasses import replace

import numpy as np
import pgenlib
import pytest

from tests.readers import formats
from tests.readers.formats import Population, text

POPULATION = Population.random(0, n=6, p=4)
WITH_POSITIONS = [formats.plink_bed, formats.plink_pgen, formats.plink_ped, formats.plink_tped]
IN_FAMILIES = [(family, str(number)) for family in ("north", "south") for number in (1, 2, 3)]


def with_file(files, suffix, content):
    return [(name, content if name.endswith(suffix) else old) for name, old in files]


def fam(pairs, *traits, separator=" "):
    return text(([*pair, 0, 0, 1, -9, *traits] for pair in pairs), separator)


def named(write, pairs):
    """The files of a format, with these pairs of FID and IID."""
    files = write(replace(POPULATION, ids=[f"<{i}>" for i in range(len(pairs))]))
    if write is formats.plink_bed:
        return with_file(files, ".fam", fam(pairs))
    if write is formats.plink_pgen:
        return with_file(files, ".psam", text([["#FID", "IID"], *pairs], "\t"))
    for i, pair in enumerate(pairs):
        for old, between in ((f"herd <{i}>", " "), (f"herd\t<{i}>", "\t"), (f"0_<{i}>", "_")):
            files = [(name, content.replace(old.encode(), between.join(pair).encode())) for name, content in files]
    return files


@pytest.mark.parametrize("separator", [" ", "\t"])
def test_a_fam_may_have_further_traits(upload, separator):
    content = fam((("f", name) for name in POPULATION.ids), 1.5, "NA", separator=separator)
    files = with_file(formats.plink_bed(POPULATION), ".fam", content)
    assert upload("genotypes", *(content for _, content in files)).data.ids == POPULATION.ids


@pytest.mark.parametrize("write", [*WITH_POSITIONS, formats.plink_raw, formats.plink_traw])
def test_ids_need_only_be_unique_within_a_family(upload, write):
    files = named(write, IN_FAMILIES)
    for options in ({}, {"duplicates": "first"}):
        dataset = upload("genotypes", *files, **options)
        assert dataset.data.ids == ["north_1", "north_2", "north_3", "south_1", "south_2", "south_3"]
        assert "FID_IID" in dataset.warnings["ids_with_family"]
    assert upload("genotypes", *files, id_column="IID", duplicates="first").data.ids == ["1", "2", "3"]
    distinct = named(write, [("f", name) for name in "uvwxyz"])
    assert upload("genotypes", *distinct).data.ids == list("uvwxyz")
    assert upload("genotypes", *distinct, id_column="FID_IID").data.ids[0] == "f_u"


def test_a_sample_that_was_genotyped_again_keeps_its_iid(upload):
    files = named(formats.plink_bed, list(zip("123456", "uvwxyu", strict=True)))
    assert upload("genotypes", *files, duplicates="last").data.ids == list("vwxyu")
    twice = named(formats.plink_bed, list(zip("ffffff", "uvwxyu", strict=True)))
    assert upload.refusal("genotypes", *twice).startswith("duplicate_ids")


@pytest.mark.parametrize(
    ("columns", "ids"), [("0_a_1 0_b", ["a_1", "b"]), ("a_1_a_1 b_b", ["a_1", "b"]), ("f_a_1 f_b", ["f_a_1", "f_b"])]
)
def test_the_ids_of_a_traw(upload, columns, ids):
    dataset = upload("genotypes", f"CHR SNP (C)M POS COUNTED ALT {columns}\n1 m 0 5 A G 0 1\n")
    assert (dataset.data.ids, dataset.summary.ploidy) == (ids, 2)


@pytest.mark.parametrize("write", WITH_POSITIONS)
def test_a_negative_position_leaves_a_marker_out(upload, write):
    dataset = upload("genotypes", *write(replace(POPULATION, positions=[5, -7, 0, 9])))
    whole = upload("genotypes", *write(POPULATION))
    assert list(dataset.excluded) == [POPULATION.markers[1]]
    np.testing.assert_array_equal(dataset.data.calls, whole.data.calls[[0, 2, 3]])


def test_a_negative_code_for_no_position_can_be_named(upload):
    dataset = upload("genotypes", *formats.plink_bed(replace(POPULATION, positions=[5, -9, -9, 9])), missing=[-9])
    assert dataset.marker_column("position") == [5, None, None, 9]


def test_a_pgen_keeps_fractions_that_come_late(upload, monkeypatch):
    monkeypatch.setattr("kinfold.core.readers.genotypes.calls.BLOCK_CELLS", 1)
    dosages = POPULATION.dosages * [1, 1, 1, 0.75]
    dataset = upload("genotypes", *formats.plink_pgen(replace(POPULATION, dosages=dosages)))
    np.testing.assert_array_equal(np.array(dataset.dosages, float), np.where(dosages < 0, np.nan, dosages))


def test_a_pgen_may_come_with_a_bim_and_a_fam(upload):
    pgen, (_, bim, family) = formats.plink_pgen(POPULATION), formats.plink_bed(POPULATION)
    assert upload("genotypes", pgen[0], bim, family).data.fingerprint == upload("genotypes", *pgen).data.fingerprint


def test_a_pgen_with_three_alleles_at_a_marker(upload, tmp_path):
    with pgenlib.PgenWriter(
        bytes(path := tmp_path / "a.pgen"), 2, 2, False, allele_ct_limit=3, hardcall_phase_present=True
    ) as writer:
        writer.append_alleles(np.array([0, 2, 1, 1], np.int32), True, 3)
        writer.append_alleles(np.array([0, 1, 1, 1], np.int32), True, 2)
    dataset = upload("genotypes", path, "#CHROM POS ID REF ALT\n1 1 m1 A C,G\n1 2 m2 A T\n", "#IID\nx\ny\n")
    assert (list(dataset.excluded), dataset.dosages) == (["m1"], [[1], [2]])


def test_a_pgen_must_fit_its_lists(upload):
    pgen, pvar, psam = (content for _, content in formats.plink_pgen(POPULATION))
    assert "the 7 individuals" in upload.refusal("genotypes", pgen, pvar, psam + b"more\tNA\n")
    assert "and 5 markers" in upload.refusal("genotypes", pgen, pvar + b"1\t1\tmore\tA\tC\n", psam)
    assert "needs its .pvar and .psam" in upload.refusal("genotypes", pgen, pvar)
    assert "--zst-decompress" in upload.refusal("genotypes", pgen, b"\x28\xb5\x2f\xfd\0\0", psam)
