import json

import numpy as np
import pytest

from kinfold.core.data.genotypes import Genotypes
from tests.readers import formats
from tests.readers.formats import Population, text

HAPMAP = "rs#\talleles\tchrom\tpos\tstrand\tassembly#\tcenter\tprotLSID\tassayLSID\tpanel\tQCcode\tA\tB\tC\n"


def vcf(*records, samples="A B C", keys="GT"):
    """A record is its ID, REF, ALT and calls."""
    rows = [[1, j + 1, *cells[:3], ".", ".", ".", keys, *cells[3:]] for j, cells in enumerate(map(str.split, records))]
    header = f"#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT {samples}".split()
    return text([["##fileformat=VCFv4.3"], header, *rows], "\t")


def hapmap(alleles, calls):
    return HAPMAP + "\t".join(["m", alleles, "1", "5", *["NA"] * 7, *calls.split()])


def alleles(dataset):
    return dataset.data.markers.select("effect_allele", "other_allele").rows()


@pytest.mark.parametrize(
    ("calls", "options", "dosages", "ploidy", "warning"),
    [
        ("0 1 2", {}, [0, 1, 2], 2, None),
        ("0 1 NA", {}, [0, 1, None], 1, "ploidy_inferred"),
        ("0 1 1", {"ploidy": 2}, [0, 1, 1], 2, None),
        ("-1 0 1", {}, [0, 1, 2], 2, "centered_dosages"),
        ("-1 0.5 NA", {}, [0, 1.5, None], 2, "centered_dosages"),
        ("-1 0 2", {"missing": [-1]}, [None, 0, 2], 2, None),
        ("0 3 4", {"ploidy": 4}, [0, 3, 4], 4, None),
        ("0.25 1.5 9", {"missing": ["9"]}, [0.25, 1.5, None], 2, None),
        ("AA GA GG", {}, [0, 1, 2], 2, None),
        ("A a/g G", {}, [0, 1, 2], 2, None),
        ("A H B", {}, [0, 1, 2], 2, None),
        ("AATT TTAA TTTA", {}, [2, 2, 3], 4, None),
        ("-:- TA:- ?", {}, [0, 1, None], 2, None),
        ("-- A/- CA", {}, [None, None, 1], 2, None),
    ],
)
def test_codings(upload, calls, options, dosages, ploidy, warning):
    dataset = upload("genotypes", text([["marker", "x", "y", "z"], ["m", *calls.split()]]), **options)
    assert [row[0] for row in dataset.dosages] == dosages
    assert dataset.summary.ploidy == ploidy
    assert set(dataset.warnings) - {"low_call_rate"} == {warning} - {None}


@pytest.mark.parametrize("value", ["3", "4", "5", "9", "-9", "-1", "2.5", "-0.2", "inf"])
def test_a_value_outside_the_ploidy_names_its_cell_and_both_options(upload, value):
    refusal = upload.refusal("genotypes", f"id,m1,m2\nA,0,2\nB,1,{value}\n")
    assert all(part in refusal for part in ("Row 3", "'m2'", repr(value), "`ploidy`", "`missing`"))


def test_minus_one_for_missing_among_presences_is_not_read_as_a_homozygote(upload):
    rng = np.random.default_rng(0)
    calls = np.where(rng.random((60, 50)) < 0.05, -1, rng.random((60, 50)) < rng.random(50))
    content = text([["id", *range(100, 150)], *([f"L{i}", *row] for i, row in enumerate(calls))])
    assert upload.refusal("genotypes", content).startswith("ambiguous_coding")
    assert upload("genotypes", content, missing=[-1]).summary.ploidy == 1
    assert upload("genotypes", content, ploidy=2).dosages == (calls + 1).tolist()


def test_fractions_that_come_late_are_kept(upload, monkeypatch):
    monkeypatch.setattr("kinfold.core.readers.grids.BATCH_CHARACTERS", 1)
    assert upload("genotypes", "marker,x,y\nm1,2,NA\nm2,0.5,1\nm3,0,1\n").dosages == [[2, 0.5, 0], [None, 1, 1]]


@pytest.mark.parametrize(
    ("corner", "options", "ids"),
    [
        ("", {}, ["r1", "r2"]),
        ("taxa", {}, ["r1", "r2"]),
        ("SNP", {}, ["c1", "c2"]),
        ("", {"orientation": "markers_in_rows"}, ["c1", "c2"]),
        ("marker", {"orientation": "individuals_in_rows"}, ["r1", "r2"]),
    ],
)
def test_orientation(upload, corner, options, ids):
    assert upload("genotypes", f"{corner},c1,c2\nr1,0,1\nr2,2,2\n", **options).data.ids == ids


def test_a_map_tells_the_orientation(upload):
    assert upload("genotypes", "id,x,y\nm1,0,1\nm2,2,2\n", "marker,chr,pos\nm2,1,5\nm1,1,9\n").data.ids == ["x", "y"]


def test_a_map_is_joined_by_name_and_positions_need_no_order(upload):
    dataset = upload("genotypes", "SNP;Chr;cM\nm3;2;0,5\nm1;1.0;9\nother;1;1\n", "id,m1,m2,m3\nA,0,1,2\nB,1,1,0\n")
    assert dataset.data.markers[:, :3].rows() == [("m1", "1", 9), ("m2", None, None), ("m3", "2", 0.5)]
    assert "'m2'" in dataset.warnings["unmapped_markers"]


@pytest.mark.parametrize(
    ("marker_map", "code"),
    [
        ("marker,chr,pos\nx,1,5\n", "no_shared_markers"),
        ("marker,chr,pos\nm1,1,5\nm1,2,5\n", "duplicate_markers"),
        ("marker,chr,pos\nm1,1,far\n", "bad_position"),
        ("id,m1,m2\nC,0,1\nD,1,2\n", "not_a_map"),
    ],
)
def test_a_bad_map(upload, marker_map, code):
    assert upload.refusal("genotypes", "id,m1,m2\nA,0,1\nB,2,2\n", marker_map).startswith(code)


def test_147_chromosomes_are_147_labels(upload):
    rows = [["marker", "chrom", "pos", "A", "B"], *([f"m{j}", j + 1, 1000 - j, 0, 2] for j in range(147))]
    dataset = upload("genotypes", text(rows))
    assert dataset.summary.chromosomes == 147
    assert dataset.marker_column("chromosome")[22:26] == ["23", "24", "25", "26"]


@pytest.mark.parametrize("content", ["L1,0,1,2\nL2,1,1,0\n", "L1 AA AG NN\nL2 AG GG CC\n", "0,1,2,2\n1,1,0,2\n"])
def test_the_first_sample_is_not_lost_without_a_header(upload, content):
    assert upload.refusal("genotypes", content).startswith("missing_header: Row 1")


@pytest.mark.parametrize("options", [{}, {"id_column": "id"}])
def test_calls_before_the_ids_are_not_lost(upload, options):
    assert upload.refusal("genotypes", "m1,id,m2\n0,1,1\n1,2,2\n", **options).startswith("misplaced_column")


def test_columns_that_describe_individuals_are_not_markers(upload):
    dataset = upload("genotypes", "FID,IID,sex,m1\nf,A,1,0\nf,B,2,2\n")
    assert (dataset.data.ids, dataset.dosages) == (["A", "B"], [[0], [2]])


@pytest.mark.parametrize("content", ["id,m1\nA,0\nB,1\nA,2\n", vcf("m1 A G 0/0 0/1 1/1", samples="A B A")])
def test_an_individual_genotyped_twice(upload, content):
    assert "'A'. Set the `duplicates` option" in upload.refusal("genotypes", content)
    assert upload("genotypes", content, duplicates="first").dosages == [[0], [1]]
    last = upload("genotypes", content, duplicates="last")
    assert (last.data.ids, last.dosages, list(last.excluded)) == (["B", "A"], [[1], [2]], ["A"])


def test_stored_ids_that_differ_only_in_their_accents_stay_apart_when_combined(upload):
    old, twins = upload("genotypes", "id,m\nx,0\ny,2\n"), ["Jos\u00e9", "Jose\u0301"]
    facts = old.folder / "dataset.json"
    facts.write_text(json.dumps(json.loads(facts.read_text()) | {"ids": twins}))
    combined = upload.combine(old, upload("genotypes", "id,m\nz,2\n"))
    assert (combined.data.ids, "colliding_ids" in combined.warnings) == ([*twins, "z"], True)


def test_a_repeated_marker_name_without_a_position_is_refused(upload):
    assert upload.refusal("genotypes", "id,m1,m1\nA,0,1\nB,2,2\n").startswith("duplicate_markers")


def test_a_marker_with_three_alleles_is_left_out_and_named(upload):
    for content in ("marker,A,B,C\nbad,AA,AC,GG\nm,AA,AC,CC\n", vcf("bad A C,G 0/0 0/1 2/2", "m A C 0/0 0/1 1/1")):
        dataset = upload("genotypes", content)
        assert (dataset.marker_column("marker"), dataset.dosages) == (["m"], [[0], [1], [2]])
        assert "more than two alleles" in dataset.excluded["bad"]


def test_a_word_among_letters_is_named(upload):
    content = "id,m1,m2\nA,AA,CT\nB,AG,oops\n"
    assert "Row 3 of 'data.txt' has in column 'm2' 'oops'" in upload.refusal("genotypes", content)
    assert upload("genotypes", content, missing=["oops"]).dosages == [[0, 1], [1, None]]


@pytest.mark.parametrize(
    ("listed", "calls", "expected", "dosages"),
    [
        ("G/A", "GG AG AA", ("A", "G"), [0, 1, 2]),
        ("A/C", "GG GT TT", ("T", "G"), [0, 1, 2]),
        ("A/G", "A - R", ("G", "A"), [0, None, 1]),
        ("+/-", "+ 0 -", ("-", "+"), [0, 1, 2]),
    ],
)
def test_hapmap_takes_its_alleles_from_the_calls(upload, listed, calls, expected, dosages):
    dataset = upload("genotypes", hapmap(listed, calls))
    assert (alleles(dataset), [row[0] for row in dataset.dosages]) == ([expected], dosages)


def test_vcf_counts_alt_whatever_its_frequency(upload):
    dataset = upload("genotypes", vcf("m1 T A 1/1 1|1 0|1", "m2 T . 0/0 0/. 0", samples="a_1 b_2_x 007"))
    assert dataset.data.ids == ["a_1", "b_2_x", "007"]
    assert (alleles(dataset), dataset.dosages) == ([("A", "T"), (None, "T")], [[2, 0], [2, None], [1, 0]])


def test_vcf_takes_its_ploidy_from_the_calls(upload):
    dataset = upload("genotypes", vcf("m1 T A 0/0/0/1 1/1/1/1 ./././.", "m2 T A 0/1 0/0/0/0 0/0/1/1"))
    assert (dataset.summary.ploidy, dataset.dosages) == (4, [[1], [4], [None]])
    assert "ploidy 2" in dataset.excluded["m2"]
    assert upload("genotypes", vcf("m T A 0 1 .")).summary.ploidy == 1
    assert upload("genotypes", vcf("x T A 0/1 1 0")).dosages == [[1], [2], [0]]


def test_vcf_markers_without_their_own_name_are_named_by_position(upload):
    content = vcf(*(f"{name} T A 0/0 0/1 1/1" for name in (".", "rs1", "rs1", "rs2")))
    assert upload("genotypes", content).marker_column("marker") == ["1:1", "rs1:1:2", "rs1:1:3", "rs2"]


@pytest.mark.parametrize(("ds", "flipped"), [((0.25, 1, 1.5), False), ((1.75, 1, 0.5), True)])
def test_vcf_dosages_are_checked_against_the_calls(upload, ds, flipped):
    content = vcf("m T A 0/0:{} 0/1:{} 1/1:{}".format(*ds), keys="GT:DS")
    assert upload("genotypes", content).dosages == [[0], [1], [2]]
    dataset = upload("genotypes", content, vcf_field="DS")
    assert (dataset.dosages, "dosages_flipped" in dataset.warnings) == ([[0.25], [1], [1.5]], flipped)


def test_a_call_stands_in_for_a_missing_dosage(upload):
    content = vcf("m1 T A 0/1 ./.:1.5 1/1:.", "m2 T A ./. 0/0:0.25 1/1:2", keys="GT:DS")
    content += vcf("m3 T A 0/0 0/1 1/1").splitlines(True)[-1]
    assert upload("genotypes", content, vcf_field="DS").dosages == [[1, None, 0], [1.5, 0.25, 1], [2, 2, 2]]


def test_a_call_that_stands_in_is_not_flipped_with_the_dosages(upload):
    content = vcf("m T A 0/0:1.75 1/1 1:0.25", keys="GT:DS")
    assert upload("genotypes", content, vcf_field="DS").dosages == [[0.25], [2], [1.5]]


@pytest.mark.parametrize(
    ("calls", "dosages"),
    [
        ("1:1 0:0.125 0/1:1", [2, 0.25, 1]),
        ("1 .:0.5 0/1:0.75", [2, 1, 0.75]),
        ("1:2 0:0.25 0/1:1", [2, 0.25, 1]),
        ("1/1:2 .:0.5 0/1:1", [2, 0.5, 1]),
        ("1:1 0:0.25 .:0.5", [1, 0.25, 0.5]),
    ],
)
def test_a_haploid_dosage_is_on_the_scale_of_the_others(upload, calls, dosages):
    dataset = upload("genotypes", vcf(f"x T A {calls}", keys="GT:DS"), vcf_field="DS")
    assert [row[0] for row in dataset.dosages] == dosages


def test_dosages_that_contradict_the_calls_are_refused(upload):
    content = vcf("m T A 0/0:1 0/1:2 1/1:1", keys="GT:DS")
    assert "agree with GT neither" in upload.refusal("genotypes", content, vcf_field="DS")


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (vcf("m1 T A 0/1 0/0/0/1 1/1", "m2 T A 0/0 0/1/1/1 0/1", "m3 T A 0/1 ./. 1"), {}),
        (vcf(*["m T A 0/1:1 0/0/0/1:1 1/1:2"] * 2, keys="GT:DS"), {"vcf_field": "DS"}),
        ("id,m1,m2\nA,AT,CC\nB,AATT,CCCG\nC,TT,CG\n", {"ploidy": 4}),
    ],
)
def test_samples_of_different_ploidy_are_named(upload, content, options):
    refusal = upload.refusal("genotypes", content, **options)
    assert "differ in ploidy: 2 of ploidy 2 ('A', 'C'), 1 of ploidy 4 ('B')" in refusal


def test_a_letter_for_missing_does_not_cost_the_markers(upload):
    content = text([["marker", *"xyz"], *([f"m{j}", "A", "G", "AX"[j % 2]] for j in range(30))])
    assert "unknown allele 'X'. To read such calls as missing" in upload.refusal("genotypes", content)
    assert upload("genotypes", content, missing=["X"]).summary.markers == 30


def test_vcf_with_dosages_alone(upload):
    content = vcf("m T A 0.5 . 2", keys="DS")
    assert "`vcf_field`" in upload.refusal("genotypes", content)
    assert upload("genotypes", content, vcf_field="DS").dosages == [[0.5], [None], [2]]


def test_bgzip_cut_between_its_blocks_is_noticed(upload):
    ((_, content),) = formats.bgzipped_vcf(Population.random(0))
    assert "cut short" in upload.refusal("genotypes", content[:-28])


def test_plink_files_are_told_by_content_and_must_fit(upload):
    population = Population.random(0, n=8)
    bed, bim, fam = (content for _, content in formats.plink_bed(population))
    assert upload("genotypes", bim, bed, fam).marker_column("effect_allele") == population.alt
    assert "is cut short: it has 30 of the 31 bytes" in upload.refusal("genotypes", bed[:-1], bim, fam)
    assert "needs its .bim and its .fam" in upload.refusal("genotypes", bed, bim)
    assert "more than the 7 individuals" in upload.refusal("genotypes", bed, bim, b"\n".join(fam.splitlines()[:-1]))
    assert "ploidy 2, not 4" in upload.refusal("genotypes", bed, bim, fam, ploidy=4)


def test_plink_raw_names(upload):
    dataset = upload("genotypes", "FID IID PAT MAT SEX PHENOTYPE a_b_G a_b_HET c_0 d_T(/C)\nf A 0 0 1 -9 1 1 0 0\n")
    assert (dataset.marker_column("marker"), dataset.summary.ploidy) == (["a_b", "c", "d"], 2)
    assert alleles(dataset) == [("G", None), (None, None), ("T", "C")]


def test_dart_without_its_descriptive_columns_is_not_taken_for_dosages(upload):
    content = "AlleleID,A,B,C\n100|F|0-9:A>G-9:A>G,0,1,2\n"
    assert upload.refusal("genotypes", content).startswith("ambiguous_format")
    assert upload("genotypes", content, format="dart_one_row").dosages == [[0], [2], [1]]


def test_dart_pairs_that_were_sorted_apart_are_refused(upload):
    lines = formats.dart_two_row(Population.random(0))[0][1].splitlines()
    assert upload.refusal("genotypes", b"\n".join(lines[:3] + lines[:2:-1])).startswith("unpaired_row: Row 4")


def test_illumina_records_its_strand_and_takes_a_file_for_each_sample(upload):
    header = "[Data]\nSample ID,SNP Name,Allele1 - AB,Allele2 - AB,Allele1 - Forward,Allele2 - Forward\n"
    files = header + "x,m1,A,A,T,T\nx,m2,A,B,A,C\n", header + "y,m1,B,B,C,C\n"
    forward, ab = upload("genotypes", *files), upload("genotypes", *files, strand="ab")
    assert (forward.dosages, alleles(forward)[0]) == ([[2, 1], [0, None]], ("T", "C"))
    assert (ab.dosages, "AB alleles" in ab.summary.counted_allele) == ([[0, 1], [2, None]], True)
    assert upload.refusal("genotypes", *files, files[1]).startswith("duplicate_ids")


def test_illuminas_matrix_has_its_markers_in_rows(upload):
    dataset = upload("genotypes", "[Header]\nNum SNPs\t2\n[Data]\n\tx\ty\tz\nm1\tAA\tAB\t--\nm2\tBB\tAB\tAA\n")
    assert (dataset.data.ids, dataset.dosages) == (["x", "y", "z"], [[0, 2], [1, 1], [None, 0]])


def test_illuminas_matrix_may_have_a_score_behind_each_call(upload):
    dataset = upload("genotypes", "[Data]\n\tx\ty\tz\nm1\tAA|0.7\tAB|1\t--|NaN\nm2\tBB|0,93\tAB|0.8\tAA|0.81\n")
    assert (dataset.dosages, dataset.summary.missing_codes) == ([[0, 2], [1, 1], [None, 0]], ["--"])


@pytest.mark.parametrize("stars", ["", "*,*,*,*,*,order,order,order\n"])
def test_dartag_doses(upload, stars):
    content = stars + "MarkerID,AvgCountRef,AvgCountSnp,Chrom,ChromPos,x,y,z\nm1,90.5,30.1,chr2,77,4,-,1\n"
    assert "`ploidy`" in upload.refusal("genotypes", content)
    dataset = upload("genotypes", content, ploidy=4)
    assert (dataset.dosages, dataset.data.markers[0, :3].rows()) == ([[4], [None], [1]], [("m1", "chr2", 77)])
    assert dataset.summary.counted_allele == "the reference allele"


def test_a_public_dartag_report_counts_the_allele_whose_reads_it_calls_ref(upload, shared):
    (path,) = (shared / "data/dart").glob("*Dose_Report*")
    frequency = upload("genotypes", path, ploidy=4).result.tables["markers"]["frequency"].to_numpy()
    ref, snp = np.loadtxt(path, delimiter=",", skiprows=8, usecols=(1, 2), unpack=True)
    assert np.corrcoef(frequency, ref / (ref + snp))[0, 1] > 0


def test_blupf90_fractions(upload):
    assert upload("genotypes", "  7 0.252.005.00\n 12 1.500.001.00\n").dosages == [[0.25, 2, None], [1.5, 0, 1]]
    assert upload.refusal("genotypes", "7 0.252.00\n8 1.500.00\n9 1.500.0\n").startswith("ragged_row: Row 3")


BIMBAM = 'rs1, A, T, 0.25, 2, NA\n"rs2" "G" "C" 1 0.5 0\n'


@pytest.mark.parametrize("ids", ["x\ny\nz\n", "ID\r\nx\r\ny\r\nz", "f x 0 0 1 2.5\nf y 0 0 1 NA\nf z 0 0 1 1\n"])
def test_bimbam_takes_its_ids_from_a_further_file(upload, ids):
    dataset = upload("genotypes", ids, BIMBAM)
    assert (dataset.data.ids, dataset.dosages) == (["x", "y", "z"], [[0.25, 1], [2, 0.5], [None, 0]])
    assert alleles(dataset) == [("A", "T"), ("G", "C")]


@pytest.mark.parametrize(
    ("ids", "wording"),
    [([], "one file of its 3 ids"), (["x\ny\n"], "lists 2 ids"), (["1.5\n0.2\n3\n"], "one id a line")],
)
def test_bimbam_without_fitting_ids(upload, ids, wording):
    assert wording in upload.refusal("genotypes", BIMBAM, *ids)


def test_a_word_among_bimbams_dosages_is_named(upload):
    assert "'failed'" in upload.refusal("genotypes", "m1,A,T,0.1,failed,2\nm2,A,T,1,1,0\n", "x\ny\nz\n")


def test_nothing_but_missing_calls_is_refused(upload):
    assert "Every call is missing" in upload.refusal("genotypes", "id,m1,m2\nA,NA,NA\n")


@pytest.mark.parametrize("step", [1, 0.25])
def test_stored_counts_and_quality_tables_follow_their_definitions(upload, step):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((37, 9)) < 0.2, np.nan, rng.choice(np.arange(0, 4.1, step), (37, 9)))
    X[:, 0] = 3 * step
    dataset = upload("genotypes", text([["id", *"abcdefghi"], *([f"L{i}", *row] for i, row in enumerate(X))]), ploidy=4)
    for markers in (dataset.data.markers, Genotypes.of(dataset.data.ids, X, ploidy=4).markers):
        np.testing.assert_allclose(markers["variance"], np.nansum((X - np.nanmean(X, 0)) ** 2, 0) / 37, atol=0)
    for name, axis in (("markers", 0), ("individuals", 1)):
        table, called = dataset.result.tables[name], (~np.isnan(X)).sum(axis)
        np.testing.assert_allclose(table["call_rate"], called / X.shape[axis])
        np.testing.assert_allclose(table["frequency"], np.nanmean(X, axis) / 4)
        np.testing.assert_allclose(table["heterozygosity"], ((X > 0.5) & (X < 3.5)).sum(axis) / called)
    assert dataset.summary.first_values == [row[:5] for row in dataset.dosages[:5]]


def test_the_fingerprint_follows_the_content(upload):
    contents = ["id,m\nA,0\nB,2\n", "taxa\tm\nA\t0\nB\t2", "id,m\nA,2\nB,0\n", "id,m\nA,0\nC,2\n", "id,k\nA,0\nB,2\n"]
    first, same, *others = (upload("genotypes", content).data.fingerprint for content in contents)
    assert first == same
    assert len({first, *others}) == 4
