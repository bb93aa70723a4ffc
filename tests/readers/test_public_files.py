"""Every public file is read, and checked against what it says of itself, or is refused by name."""

import csv
import gzip

import numpy as np
import polars as pl
import pytest
from bed_reader import open_bed
from cyvcf2 import VCF

from kinfold.core.data.matching import match_markers

# Each upload is a pattern of files, with its format, individuals, and markers or records.
READ = {
    "genotypes": {
        "barley_crosses/[gm]*": ("dosage", 245, 742),
        "loblolly_pine/genotypes*": ("dosage", 650, 2200),
        "maize_hybrids/genotypes*": ("dosage", 209, 7000),
        "rice_scores/genotypes*": ("dosage", 413, 3000),
        "textbook/single_step_genotypes.csv": ("dosage", 14, 10),
        "blupf90/snp6.txt": ("blupf90", 15, 100),
        "blupf90/snpqc1.txt": ("blupf90", 9, 100),
        "breedbase/dosage*": ("dosage", 9, 3839),
        "dart/*onerow*": ("dart_one_row", 94, 1000),
        "dart/*2Row*": ("dart_two_row", 250, 255),
        "dart/*Silico*": ("dart_silico", 218, 255),
        "flapjack/ped*": ("letters", 14, 20),
        "flapjack/sample*": ("letters", 250, 1565),
        "flapjack/tiny*": ("letters", 5, 1),
        "illumina/bovine*": ("illumina", 3, 6),
        "illumina/ggp*": ("illumina", 1, 5),
        "illumina/no_header*": ("illumina", 3, 6),
        "illumina/smarter*": ("illumina", 2, 2),
        "kasp_intertek/Intertek*": ("letters", 17, 5),
        "kasp_intertek/kasp*": ("long", 5, 5),
        "maize_mdp/*/*test.hmp*": ("hapmap", 281, 3092),
        "maize_mdp/*/*genotype.hmp*": ("hapmap", 281, 3092),
        "maize_mdp/gapit/mdp_[nS]*": ("dosage", 281, 3093),
        "maize_mdp/tassel/numeric*": ("dosage", 3, 3),
        "mice/mice.*": ("plink_bed", 1814, 10346),
        "pig_msuprp/[gm]*": ("dosage", 251, 20597),
        "plink_text/test.[pm]*": ("plink_ped", 20, 563),
        "plink_text/test.raw": ("plink_raw", 20, 563),
        "potato_gwaspoly/TableS1.csv": ("letters", 221, 3522),
        "soynam_met/genotypes*": ("dosage", 510, 4312),
        "wheat/markers.csv": ("dosage", 599, 1279),
    },
    "phenotypes": {
        "breedbase/*.xlsx": ("wide", 5, 15),
        "gcta_grm/*plink2.eigenvec": ("wide", 10, 10),
        "maize_mdp/gapit/mdp_traits.txt": ("wide", 301, 301),
        "maize_mdp/tassel/mdp_traits.txt": ("wide", 301, 301),
        "maize_mdp/*/mdp_phenotype.txt": ("wide", 284, 563),
        "maize_mdp/*/*structure.txt": ("wide", 286, 286),
        "mice/phenotypes.csv": ("wide", 1814, 1814),
        "pig_msuprp/phenotypes.csv": ("wide", 176, 176),
        "potato_gwaspoly/TableS2.csv": ("wide", 187, 187),
        "potato_met/pheno*": ("wide", 1237, 7655),
        "soynam_met/plots_fam*": ("wide", 510, 6098),
        "soynam_met/plots_four*": ("wide", 510, 2060),
        "barley_crosses/phenotypes.csv": ("wide", 245, 245),
        "blue_tit/phenotypes.csv": ("wide", 828, 828),
        "field_trials/belamkar*": ("wide", 273, 2700),
        "field_trials/besag*": ("wide", 64, 1188),
        "field_trials/durban*": ("wide", 272, 544),
        "field_trials/gilmour*": ("wide", 107, 330),
        "field_trials/john*": ("wide", 24, 72),
        "field_trials/stroup*": ("wide", 56, 242),
        "holstein_milk/phenotypes.csv": ("wide", 1359, 3397),
        "loblolly_pine/phenotypes.csv": ("wide", 861, 861),
        "maize_hybrids/parents.csv": ("wide", 209, 209),
        "maize_hybrids/phenotypes.csv": ("wide", 1254, 1254),
        "rice_scores/phenotypes.csv": ("wide", 413, 413),
        "textbook/groups_records.csv": ("wide", 5, 5),
        "textbook/maternal_records.csv": ("wide", 10, 10),
        "textbook/multitrait_records.csv": ("wide", 6, 6),
        "textbook/single_step_records.csv": ("wide", 14, 14),
        "soynam_met/checks*": ("wide", 8, 1424),
        "textbook/calves_records.csv": ("wide", 5, 5),
        "textbook/polynomial.csv": ("wide", 8, 8),
        "wheat/yield.csv": ("wide", 599, 599),
    },
    "pedigree": {
        "blupf90/rawpedigree6.txt": ("pedigree", 15, None),
        "breedbase/pedigree*": ("pedigree", 10, None),
        "pig_msuprp/pedigree.csv": ("pedigree", 253, None),
        "potato_met/ped.csv": ("pedigree", 1538, None),
        "textbook/calves_pedigree.csv": ("pedigree", 8, None),
        "textbook/groups_pedigree.csv": ("pedigree", 10, None),
        "textbook/maternal_pedigree.csv": ("pedigree", 14, None),
        "textbook/multitrait_pedigree.csv": ("pedigree", 9, None),
        "textbook/single_step_pedigree.csv": ("pedigree", 26, None),
        "textbook/threshold_pedigree.csv": ("pedigree", 4, None),
        "blue_tit/pedigree.csv": ("pedigree", 1040, None),
        "holstein_milk/pedigree.csv": ("pedigree", 6547, None),
        "loblolly_pine/pedigree.csv": ("pedigree", 2034, None),
    },
    "kinship": {
        "gcta_grm/*.grm.*": ("gcta", 10, None),
        "maize_mdp/*/KSN.txt": ("square", 264, None),
        "maize_mdp/*/mdp_kinship.txt": ("square", 277, None),
        "wheat/pedigree*": ("square", 599, None),
    },
}
REFUSED = {
    "genotypes": {
        "breedbase/*transposedVCF*": "is a transposed VCF",
        "dart/*Dose_Report*": "Give the `ploidy` option",
        "illumina/axiom*": "is an Axiom report",
        "kasp_intertek/Genotyping*": "is an LGC genotyping report",
        "kasp_intertek/agriplex*": "is an AgriPlex table",
        "potato_met/geno2.csv": "Give the `ploidy` option",
    },
    "phenotypes": dict.fromkeys(
        ["blupf90/dataqc1*", "blupf90/rawdata6*", "gcta_grm/*.phen", "gcta_grm/*gcta.e*"], "`columns`"
    )
    | {
        "textbook/threshold_records.csv": "`id_column`",
        "maize_mdp/*/mdp_traits.txt": "sent twice",
        "soynam_met/plots*": "sent twice",
    },
    "pedigree": dict.fromkeys(["blupf90/pedigreeqc1*", "blupf90/*XrefID*", "barley_crosses/crosses.csv"], "`columns`"),
    "kinship": {"blupf90/ginverse*": "to be an inverse"},
}
VCF_REFUSALS = {
    "passed_fileformat_header_000.vcf": "no samples",
    "passed_fileformat_header_001.vcf": "no rows",
    "passed_meta_contig.vcf": "no samples",
    "passed_symbolic_duplicates.vcf": "listed more than once",
    "zero_length_LAA.vcf": "no GT field",
}


def cases(by_kind):
    return [(kind, pattern, expected) for kind, uploads in by_kind.items() for pattern, expected in uploads.items()]


@pytest.fixture
def files(shared):
    return lambda pattern: sorted((shared / "data").glob(pattern))


def cells(path, separator=","):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return [row for row in csv.reader(file, delimiter=separator) if row]


def matrix(dataset):
    calls = dataset.data.calls.T
    return np.where(calls == 255, np.nan, calls)


def test_no_file_is_forgotten(files):
    listed = {path for _, pattern, _ in cases(READ) + cases(REFUSED) for path in files(pattern)}
    # The replies of BrAPI servers have their own tests.
    others = set(files("**/*.*")) - listed - set(files("brapi/**/*"))
    assert {path.name for path in others if path.is_file() and path.suffix != ".vcf"} == {"SOURCE.txt"}


@pytest.mark.parametrize(("kind", "pattern", "expected"), cases(READ))
def test_read(upload, files, kind, pattern, expected):
    dataset = upload(kind, *files(pattern))
    summary = dataset.summary
    assert kind != "phenotypes" or dataset.result.tables["suspect_values"].is_empty()
    assert (summary.format, summary.individuals, summary.markers or summary.records) == expected


@pytest.mark.parametrize(("kind", "pattern", "wording"), cases(REFUSED))
def test_refused(upload, files, kind, pattern, wording):
    assert wording in upload.refusal(kind, *files(pattern))


def test_every_vcf_agrees_with_htslib(upload, files):
    for path in files("**/*.vcf"):
        if path.name in VCF_REFUSALS:
            assert VCF_REFUSALS[path.name] in upload.refusal("genotypes", path)
            continue
        dataset, expected = upload("genotypes", path), []
        for record in VCF(str(path)):
            calls = [call[:-1] for call in record.genotypes] if "GT" in record.FORMAT else [[0] * 3]
            if len(record.ALT) < 2 and max(map(len, calls)) < 3:
                expected.append([np.nan if -1 in call else sum(call) * 2 / len(call) for call in calls])
        assert dataset.data.ids == VCF(str(path)).samples
        np.testing.assert_array_equal(matrix(dataset).T, expected, err_msg=path.name)


def test_the_bed_agrees_with_another_reader(upload, files):
    with open_bed(files("mice/*.bed")[0], num_threads=1) as bed:
        np.testing.assert_array_equal(
            upload("genotypes", *files("mice/mice.*")).data.calls.T, bed.read(dtype="int8").view("u1")
        )


def test_ped_and_raw_agree_once_their_alleles_are_aligned(upload, files):
    ped, raw = upload("genotypes", *files("plink_text/test.[pm]*")), upload("genotypes", *files("plink_text/test.raw"))
    flipped = match_markers(raw.data.markers, ped.data.markers).flipped
    np.testing.assert_array_equal(np.where(flipped, 2 - matrix(ped), matrix(ped)), matrix(raw))
    assert set(ped.marker_column("chromosome")) == {"24"}


def test_the_hapmap_agrees_with_its_numeric_copy_on_called_cells(upload, files):
    letters, numeric = (upload("genotypes", *files(f"maize_mdp/gapit/{name}")) for name in ("*.hmp*", "*numeric*"))
    kept = numeric.data.markers["marker"].is_in(letters.marker_column("marker")).to_numpy()
    X, Y = matrix(letters), matrix(numeric)[:, kept]
    assert letters.data.ids == numeric.data.ids
    agrees = ((X == Y) | np.isnan(X)).all(axis=0) | ((X + Y == 2) | np.isnan(X)).all(axis=0)
    # Where one homozygote never occurs, the numeric copy codes the heterozygote in its place.
    assert agrees[(X == 0).any(axis=0) & (X == 2).any(axis=0)].all()
    assert agrees.sum() == 3092 - 41


def test_one_row_dart_agrees_with_its_own_frequencies(upload, files):
    (path,) = files("dart/*onerow*")
    X, stated = matrix(upload("genotypes", path)), pl.read_csv(path, skip_rows=6, infer_schema=False)
    for dosage, column in enumerate(["FreqHomRef", "FreqHets", "FreqHomSnp"]):
        np.testing.assert_allclose((dosage == X).sum(0) / (X >= 0).sum(0), stated[column].cast(float), atol=1e-6)


def test_two_row_and_silico_dart_agree_with_their_cells(upload, files):
    (two,), (silico,) = files("dart/*2Row*"), files("dart/*Silico*")
    scores = np.array(cells(two)[4:])[:, 18:]
    dosage = {"10": 0, "11": 1, "01": 2, "--": np.nan}
    np.testing.assert_array_equal(
        matrix(upload("genotypes", two)).T, np.vectorize(dosage.get, [float])(scores[::2] + scores[1::2])
    )
    presence = np.char.replace(np.array(cells(silico)[6:])[:, 14:], "-", "nan").astype(float)
    np.testing.assert_array_equal(matrix(upload("genotypes", silico)).T, presence)


@pytest.mark.parametrize(
    ("pattern", "separator", "options"),
    [("wheat/markers.csv", ",", {}), ("breedbase/dosage*", "\t", {}), ("potato_met/geno2.csv", ",", {"ploidy": 4})],
)
def test_dosages_are_as_given(upload, files, pattern, separator, options):
    dataset, (_, *rows) = upload("genotypes", *files(pattern), **options), cells(*files(pattern), separator)
    given = np.array([[np.nan if cell == "NA" else float(cell) for cell in row[1:]] for row in rows], np.float32)
    np.testing.assert_array_equal(matrix(dataset), given.T if options else given)


@pytest.mark.parametrize(
    ("pattern", "separator", "skipped", "leading", "ploidy"),
    [
        ("potato_gwaspoly/TableS1.csv", ",", 1, 3, 4),
        ("flapjack/sample.dat", "\t", 2, 1, 2),
        ("kasp_intertek/*grid.csv", ",", 1, 1, 2),
    ],
)
def test_letters_count_the_stated_allele(upload, files, pattern, separator, skipped, leading, ploidy):
    dataset, rows = upload("genotypes", *files(pattern)), cells(*files(pattern), separator)
    calls = np.array([row[leading:] for row in rows[skipped:]])
    calls = calls[:, : len([name for name in rows[skipped - 1][leading:] if name])]
    calls = calls.T if dataset.summary.orientation == "markers_in_rows" else calls
    counts = np.char.count(calls, [allele or "!" for allele in dataset.marker_column("effect_allele")])
    expected = np.where(np.char.str_len(calls) == 1, ploidy * counts, counts)
    np.testing.assert_array_equal(
        matrix(dataset), np.where(np.isin(calls, ["", "NA", "?", "Uncallable"]), np.nan, expected)
    )


def test_the_two_copies_of_the_maize_traits_agree(upload, files):
    gapit, tassel = (upload("phenotypes", path).data for path in files("maize_mdp/*/mdp_traits.txt"))
    assert gapit.table.sort("Taxa").equals(tassel.table.sort("Taxa"))


def test_breedbase_values_lose_their_time_stamps(upload, files):
    data = upload("phenotypes", *files("breedbase/*.xlsx")).data
    assert data.numbers("harvest index|CO_334:0000015")[:3].tolist() == [0.8, 1.8, 2.8]


def test_files_without_a_header_are_read_once_their_columns_are_named(upload, files):
    data = upload("phenotypes", *files("blupf90/rawdata6.txt"), columns=["id", "mean", "y", "weight"]).data
    assert (len(data.ids), data.numbers("y")[0]) == (11, -1.28)


@pytest.mark.parametrize(("name", "eigenvalue"), [("KSN.txt", -0.37), ("mdp_kinship.txt", -0.13)])
def test_the_maize_kinships_are_repaired(upload, files, name, eigenvalue):
    kinship = upload("kinship", *files(f"maize_mdp/*/{name}")).data
    stated = float(kinship.repair.message.split("eigenvalue is ")[1].split(",")[0])
    assert stated == pytest.approx(eigenvalue, abs=0.005)
    assert np.linalg.eigvalsh(kinship.matrix).min() > -1e-10
