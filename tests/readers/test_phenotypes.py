import json

import numpy as np
import pytest

from kinfold.core.base.errors import InputError
from kinfold.core.data import stored
from kinfold.core.data.phenotypes import Phenotypes
from tests.readers.formats import text


def column(upload, *cells, separator="\t", **options):
    rows = [["id", "y"], *([f"L{i}", cell] for i, cell in enumerate(cells))]
    return upload("phenotypes", text(rows, separator), **options).data.numbers("y")


def test_missing_values(upload):
    np.testing.assert_equal(column(upload, 1, "", "NA", "NaN", ".", "N/A", "#N/A", 2), [1, *[np.nan] * 6, 2])
    np.testing.assert_equal(column(upload, 1, "-999", "-999.0", "nd", missing=[-999, "nd"]), [1, *[np.nan] * 3])
    np.testing.assert_equal(column(upload, "1,5", "-999,0", missing="-999"), [1.5, np.nan])


def test_marker_calls_sent_as_phenotypes_are_refused(upload):
    header = "rs# alleles chrom pos strand assembly# center protLSID assayLSID panel QCcode L1"
    with pytest.raises(InputError, match="Upload it as `genotypes`"):
        upload("phenotypes", f"{header}\nm1 A/C 1 5 + NA NA NA NA NA NA CC\n".encode())


@pytest.mark.parametrize("word", ["dead", "inf", "1e999", "12%", "<0.1"])
def test_a_stray_word_is_named_with_its_row(upload, word):
    dataset = upload("phenotypes", ("trial.csv", f"Title\nid,y,z\nA,1,1\nB,{word},2\nC,3,3\n"))
    with pytest.raises(InputError, match=rf"row 4 of 'trial.csv' \(record 2, id 'B'\): '{word}'.*`missing`"):
        dataset.data.numbers("y")
    assert dataset.data.numbers("z").tolist() == [1, 2, 3]
    assert dataset.result.tables["suspect_values"].rows() == [("y", 2, "B", word, "not a number")]
    assert "unusable_values" in dataset.warnings


@pytest.mark.parametrize("values", [[50, 90, 10, -9], [0.1, -1.2, 0.7, -9], [-30, 12, 45, -999], [-999, -999]])
def test_a_missing_value_code_is_never_analysed(values):
    with pytest.raises(InputError, match="`missing` option"):
        Phenotypes.of(list("abcd")[: len(values)], y=values).numbers("y")


def test_minus_nine_among_its_like_is_a_value():
    assert Phenotypes.of(list("abcd"), y=[-9, -7, 4, 12]).numbers("y")[0] == -9


def with_code(values, code, name="y"):
    return Phenotypes.of([f"L{i}" for i in range(len(values) + 10)], **{name: [*values, *[code] * 10]})


NORMAL = np.random.default_rng(0).normal(size=200)


@pytest.mark.parametrize(
    ("values", "code"),
    [
        ((7000 + 800 * NORMAL).round(), 0),
        ((5.2 + 0.6 * NORMAL).round(2), 0),
        ((-1.5 + 0.2 * NORMAL).round(2), 0),
        ((180 + 15 * NORMAL).round(), -1),
        ((5 + NORMAL).round(), 99),
    ],
)
def test_a_code_far_from_the_other_values_stops_a_job(values, code):
    with pytest.raises(InputError, match=r"`missing` option.*`not_missing`"):
        with_code(values, code).numbers("y")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("lodging", (8 + 0.5 * NORMAL).round()),
        ("vigour", (14 + 2 * NORMAL).round() / 2),
        ("stand", (60 + 6 * NORMAL).round()),
        ("kernel_number", (500 + 50 * NORMAL).round()),
        ("toxin", np.exp(NORMAL).round(2)),
        ("yield", np.abs(3 + 1.2 * NORMAL).round(2)),
        ("deviation", NORMAL.round(2)),
    ],
)
def test_zero_is_a_value_of_scores_counts_and_what_runs_down_to_it(name, values):
    assert with_code(values, 0, name).numbers(name)[-1] == 0


def test_a_true_zero_or_minus_nine_can_be_vouched_for(upload):
    content = text([["id", "y", "z"], ["A", 0, -9], *([f"L{i}", 50 + i / 10, i] for i in range(20))])
    doubted, vouched = upload("phenotypes", content), upload("phenotypes", content, not_missing=[0, -9])
    assert doubted.result.tables["suspect_values"]["value"].to_list() == ["0", "-9"]
    for dataset in (vouched, upload.combine(vouched), upload.combine(doubted, not_missing=[0, -9])):
        assert (dataset.data.numbers("y")[0], dataset.data.numbers("z")[0], dataset.warnings) == (0, -9, {})


def test_neither_labels_nor_the_best_trial_are_suspect(upload):
    rows = [[f"L{i}", i + 1, 1 + i % 3, 100 + i, "good", round(30 + z, 2)] for i, z in enumerate(NORMAL)]
    rows += [["L1", "9999", "border", "unknown", "best", 90.5]]
    dataset = upload("phenotypes", text([["id", "Plot No", "block", "sire", "trial", "yield"], *rows]))
    assert (len(dataset.result.tables["suspect_values"]), dataset.warnings) == (0, {})


def test_a_code_is_suspect_in_a_trait_and_not_in_a_label(upload):
    labels = ["REPNO", "plotid", "litter", "tester", "mgs", "contemporary_group", "age_class", "seedlot", "fam"]
    traits = ["plot_weight", "litter_size", "heading_date", "lipid", "yield_per_year"]
    values = [0, -9, "x", *range(5000, 5020)]
    rows = [[f"L{i}", *[value] * len(labels + traits)] for i, value in enumerate(values)]
    suspects = upload("phenotypes", text([["id", *labels, *traits], *rows])).result.tables["suspect_values"]
    assert suspects["trait"].to_list() == [trait for trait in traits for _ in range(3)]


@pytest.mark.parametrize("content", ["id,site,y\nA,Ames,1\nB,AMES,2\n", "id,trait,value\nA,Ames,1\nB,Ames.,2\n"])
def test_one_name_in_two_spellings_is_pointed_out(upload, content):
    assert "'Ames'" in upload("phenotypes", content).warnings["near_matching_labels"]


def test_an_unknown_column_gets_the_closest_names():
    with pytest.raises(InputError, match="Did you mean 'yield'"):
        Phenotypes.of(["a"], **{"yield": [1]}).numbers("Yeild")


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["1,234", "2,5"], "\t", [1.234, 2.5]),
        (["1,234", "2,345"], ";", [1.234, 2.345]),
        (["1.234", "2.5"], ";", [1.234, 2.5]),
        (["1.234", "987"], ",", [1.234, 987]),
        (["1.234,5", "2.345", "987"], ";", [1234.5, 2345, 987]),
        (["1,234.5", "2,345"], "\t", [1234.5, 2345]),
        (["1 234,5", "−2,5e1"], ";", [1234.5, -25]),
        (["1.25e0", "2.125e0"], ",", [1.25, 2.125]),
    ],
)
def test_numbers_as_countries_write_them(upload, cells, separator, expected):
    assert column(upload, *cells, separator=separator).tolist() == expected


@pytest.mark.parametrize(
    ("cells", "separator"),
    [(["2,265", "2,834"], "\t"), (['"2,265"', "987"], ","), (["2.265", "987"], ";"), (["2.265", "1,5"], ";")],
)
def test_a_number_that_reads_two_ways_names_the_option(upload, cells, separator):
    with pytest.raises(InputError, match=r"Row 2 .*'2.265' in column 'y'.*`decimal`"):
        column(upload, *cells, separator=separator)
    assert {column(upload, cells[0], separator=separator, decimal=mark)[0] for mark in ".,"} == {2.265, 2265}


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("y,Taxa\n1,A\n2,B\n", ["A", "B"]),
        ("calf,y\n02003,1\n1002.250,2\n", ["02003", "1002.250"]),
        (",plant,y\n1,A,1\n2,B,2\n", ["A", "B"]),
        (",plant,y\n1,775,1\n2,2166,2\n", ["775", "2166"]),
        (",y\n1,0.5\n2,1.5\n", ["1", "2"]),
        ("id,2019,2020\nA,1,2\nB,3,4\n", ["A", "B"]),
        ("id,y\nNA,1\n1.5,2\n", ["NA", "1.5"]),
    ],
)
def test_the_ids_are_found_and_kept_as_typed(upload, content, ids):
    assert upload("phenotypes", content).data.ids == ids


@pytest.mark.parametrize(
    ("content", "column"),
    [
        ("Plot,Rep,Entry,y\n1,1,2,5\n2,1,1,6\n3,2,2,7\n", "Entry"),
        ("PLOTNO,REPNO,ENTRYNO,y\n1,1,2,5\n2,1,1,6\n3,2,2,7\n", "ENTRYNO"),
        ("Blocks,Entries,y\n1,2,5\n1,1,6\n2,2,7\n", "Entries"),
        ("Sr. No.,Pedigree,y\n1,CML2,5\n2,CML1,6\n3,CML2,7\n", "Pedigree"),
        ("Rank,GEN,y\n2,1,5\n1,2,6\n", "GEN"),
        ("yield,gen\n5.1,G1\n6.2,G1\n7.5,G2\n", "gen"),
        ("weighed,Ear tag,y\n2024-05-01,17,5\n2024-05-02,18,6\n", "Ear tag"),
        ('[{"date": "May", "tag": "17", "y": 5}]', "tag"),
        ("ewe,gen,y\n1,1,5\n2,1,6\n3,2,7\n", "ewe"),
        ("gen,animal,y\n1,1,5\n1,2,6\n2,3,7\n", "animal"),
        ("family,block,y\nF,1,5\nG,1,6\n", "family"),
    ],
)
def test_the_id_column_of_a_field_book(upload, content, column):
    dataset = upload("phenotypes", content)
    assert (dataset.summary.id_column, dataset.warnings) == (column, {})


@pytest.mark.parametrize(
    "content",
    [
        "plot_id,kind,y\n1,A,5\n2,B,6\n",
        "Reps,kind,y\n1,A,5\n2,B,6\n",
        "Bloco,Tratamento,y\n1,A,5\n2,B,6\n",
        "sowingDate,kind,y\nMay,A,5\nJune,B,6\n",
        "herd,gen,ewe,y\n1,0,7,5\n1,1,8,6\n",
        "ID,Entry,y\n1,2,5\n2,1,6\n3,2,7\n",
        "Ruta,Entry,y\n101,2,5\n102,1,6\n103,2,7\n",
        "Ort,Entry,y\nKiel,2,5\nKiel,1,6\n",
    ],
)
def test_where_no_column_is_clearly_the_id_the_user_chooses(upload, content):
    assert "`id_column`" in upload.refusal("phenotypes", content)
    assert upload("phenotypes", content, id_column="y").summary.id_column == "y"


def test_plot_numbers_are_not_taken_for_the_lines_beside_them(upload):
    content = "ID,line,y\n1,3,1\n2,1,2\n3,2,3\n"
    assert "`id_column`" in upload.refusal("phenotypes", content)
    assert upload("phenotypes", content, id_column="line").data.ids == ["3", "1", "2"]


def test_a_record_without_an_id_is_named(upload):
    assert upload.refusal("phenotypes", "id,y\nA,1\n,2\n").startswith("missing_id: Row 3")


@pytest.mark.parametrize("first", ["A,x,1.5", "A,x,NA", "7,x,2"])
def test_the_first_record_is_not_lost_without_a_header(upload, first):
    content = f"{first}\nB,y,2.5\nC,x,3\n"
    assert "`columns` option" in upload.refusal("phenotypes", content)
    assert len(upload("phenotypes", content, columns=["id", "site", "y"]).data.ids) == 3


def test_a_header_of_numbers_can_be_pointed_out(upload):
    content = "plant,2019,2020\nA,1,2\nB,3,4\n"
    assert "set `header_row` to 1" in upload.refusal("phenotypes", content)
    assert upload("phenotypes", content, header_row=1).data.numbers("2020").tolist() == [2, 4]


def test_a_repeated_column_name_is_numbered(upload):
    dataset = upload("phenotypes", "id,y,y,y_2\nA,1,2,3\n")
    assert dataset.data.table.rows(named=True) == [{"id": "A", "y": "1", "y_3": "2", "y_2": "3"}]
    assert "'y_3'" in dataset.warnings["columns_renamed"]


def test_a_header_that_comes_again_is_no_record(upload):
    assert upload("phenotypes", "id,y\nA,1\nid,y\nB,2\n").data.ids == ["A", "B"]
    assert upload.refusal("phenotypes", "id,y,z\nid,2023,2024\nA,1,2\nB,3,4\n").startswith("second_header: Row 2")


def test_a_name_that_would_be_taken_for_a_pattern_is_refused(upload):
    for content in ("id,^y$\nA,1\n", "id,trait,value\nA,^y$,1\n"):
        assert upload.refusal("phenotypes", content).startswith("bad_column_name")


def test_a_record_with_the_word_hybrid_is_not_the_header(upload):
    assert upload("phenotypes", "plant,type,y\nA,hybrid,1\nB,inbred,2\n").data.ids == ["A", "B"]


def test_totals_are_not_records(upload):
    dataset = upload("phenotypes", "site,id,y\nx,A,1\nx,B,3\nTotal,,4\n,Mean,2\n")
    assert dataset.data.ids == ["A", "B"]
    assert "From row 4 on" in dataset.warnings["totals_left_out"]


@pytest.mark.parametrize(
    "header", ["<Trait>\ty\tz", "<Covariate>\n<Trait>\ty\tz\t", "<Phenotype>\ntaxa\tdata\tdata\nTaxa\ty\tz"]
)
def test_tassel(upload, header):
    data = upload("phenotypes", f"{header}\n811\t59.5\t-999\n33-16\t-999.0\t2\n").data
    assert data.table.rows(named=True)[0] == {"Taxa": "811", "y": "59.5", "z": None}
    assert data.labels("y")[1] is None


def test_a_breedbase_download(upload):
    trait = "dry matter content|CO_334:0000092"
    content = (
        '"Date of Download: 2024-05-03_10:00:00"\n"Search Parameters: Trait List:  Trial List: 139, 144"\n\n'
        f'"studyYear","germplasmDbId","germplasmName","observationUnitName","{trait}","notes"\n'
        '"2014","38878","UG120001","plot 1","30.1",""\n"2014","38879","UG120002","plot 2","","rot"\n'
    )
    dataset = upload("phenotypes", content)
    assert (dataset.data.ids, dataset.summary.header_row) == (["UG120001", "UG120002"], 4)
    np.testing.assert_equal(dataset.data.numbers(trait), [30.1, np.nan])


def test_long_quoted_cells_do_not_hide_the_separator(upload):
    traits = [f'"root quality, on a scale of 1 to 5; number {j}|CO_334:{j:07}"' for j in range(30)]
    rows = [[f'"{"a long, long story " * 40}"', f'"C{i}"', *[f'"{i}"'] * 30] for i in range(3)]
    dataset = upload("phenotypes", text([['"studyDescription"', '"germplasmName"', *traits], *rows]))
    assert (dataset.data.ids, len(dataset.data.columns)) == (["C0", "C1", "C2"], 32)


def test_field_book_rows_become_records(upload):
    content = (
        "plot_id,name,trait,value,timestamp,person,location,number\n"
        "p1,A,height,10,2024-05-03 10:00,Ann,39.1; -96.5,1\np1,A,colour,red,2024-05-03 10:01,Bo,39.2; -96.5,1\n"
        "p2,A,height,12,2024-05-03 10:02,Ann,,1\np2,A,height,13,2024-05-04 10:02,Ann,,2\n"
    )
    assert upload("phenotypes", content).data.table.rows() == [
        ("p1", "A", "1", "10", "red", "2024-05-03 10:00", "2024-05-03"),
        ("p2", "A", "1", "12", None, "2024-05-03 10:02", "2024-05-03"),
        ("p2", "A", "2", "13", None, "2024-05-04 10:02", "2024-05-04"),
    ]
    assert upload("phenotypes", content, format="wide").summary.records == 4


def test_every_measurement_keeps_its_own_day(upload):
    once = "id,trait,value,timestamp\nA,height,10,2024-05-03 10:00\nA,yield,5,2024-09-01T08:00:00\n"
    assert upload("phenotypes", once).data.table.rows(named=True) == [
        {"id": "A", "height": "10", "yield": "5", "height_date": "2024-05-03", "yield_date": "2024-09-01"}
    ]
    series = upload("phenotypes", once + "A,height,90,2024-09-01 09:00\n").data.table
    assert series.select("date", "height", "yield").rows() == [("2024-05-03", "10", None), ("2024-09-01", "90", "5")]


def test_a_trait_in_two_units_keeps_them(upload):
    assert upload("phenotypes", "id,trait,value,unit\nA,y,1,t\nB,y,900,kg\n").data.labels("unit") == ["t", "kg"]


def test_a_long_table_keeps_its_sites_apart(upload):
    content = "id,location,date,trait,value\nA,north,d,y,1\nA,south,d,y,2\nA,south,d,z,3\n"
    data = upload("phenotypes", content).data
    assert (data.labels("location"), data.labels("z")) == (["north", "south"], [None, "3"])


def test_trials_stack_by_column_name(upload):
    first, second = ("2023.csv", "id,y,z\nA,1,2\n"), ("2024.csv", "y;Taxa\n3,5;B\nx;C\n")
    together = upload("phenotypes", first, second)
    assert together.data.table.rows() == [("A", "1", "2"), ("B", "3.5", None), ("C", "x", None)]
    assert "'z'" in together.warnings["columns_differ"]
    combined = upload.combine(upload("phenotypes", first), upload("phenotypes", second))
    assert combined.data.table.equals(together.data.table)
    with pytest.raises(InputError, match=r"row 3 of '2024\.csv' \(record 3"):
        combined.data.numbers("y")


def test_a_column_that_is_spelled_a_little_differently_is_the_same(upload):
    dataset = upload("phenotypes", "id,plant_height,P,p\nA,1,2,3\n", "id,Plant height,P,p\nB,4,5,6\n")
    assert (dataset.data.table.rows(), dataset.warnings) == ([("A", "1", "2", "3"), ("B", "4", "5", "6")], {})


def test_synonyms_merge_only_what_they_name(upload):
    content = "id,y\nb73,1\nB73,2\nmo17,3\n"
    assert upload("phenotypes", content).data.ids == ["b73", "B73", "mo17"]
    assert upload("phenotypes", content, synonyms={"b73": "B73"}).data.ids == ["B73", "B73", "mo17"]
    assert upload("phenotypes", "id,synonym\nB73,b73\n", content).data.ids == ["B73", "B73", "mo17"]
    titled = "Names in use\nKept by J. Doe\n\nsynonym,id\nb73,B73\nMO-17,Mo17\n"
    assert upload("phenotypes", titled, content).data.ids == ["B73", "B73", "mo17"]
    assert upload.refusal("phenotypes", content, synonyms={"a": "b", "b": "c"}).startswith("conflicting_synonyms")


def test_derived_columns(upload):
    content, year = "id,environ\nA,IA_2012\nB,\n", {"column": "environ", "split": "_", "part": 2}
    assert upload("phenotypes", content, derive={"year": year}).data.labels("year") == ["2012", None]
    assert "'IA_2012' in column 'environ' has no part 3" in upload.refusal(
        "phenotypes", content, derive={"a": year | {"part": 3}}
    )


@pytest.mark.parametrize("name", ["y.*$", "*", "row", "literal"])
def test_a_column_name_is_only_a_name(upload, name):
    wide = upload("phenotypes", f"id;{name};y2\nA;1,5;2\nB;NA;3\n")
    long = upload("phenotypes", f"id,{name},trait,value\nA,1.5,y2,2\nB,NA,y2,3\n")
    for data in (wide.data, long.data, upload.combine(wide, long, key=["id"]).data):
        assert (data.columns, data.labels(name)[:2]) == (["id", name, "y2"], ["1.5", None])


def test_traits_are_summarised_without_their_codes(upload):
    y = [*np.random.default_rng(0).normal(50, 2, 40).round(1).tolist(), 500]
    rows = [["id", "site", "y"], *([f"L{i % 20}", "x", value] for i, value in enumerate([*y, -999, "NA"]))]
    dataset = upload("phenotypes", text(rows))
    tables = dataset.result.tables
    expected = ("y", 41, 1, 20, np.mean(y), np.std(y, ddof=1), min(y), np.median(y), 500)
    assert tables["traits"].rows() == [pytest.approx(expected)]
    assert sorted(tables["suspect_values"]["value"]) == ["-999"]
    assert tables["histograms"]["records"].sum() == 41
    assert dataset.summary.levels == {"id": 20, "site": 1, "y": len(set(y)) + 1}


def test_another_format_version_is_not_guessed_at(upload):
    folder = upload("phenotypes", "id,y\nA,1\n").folder
    (folder / "dataset.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="format 99"):
        stored.open_phenotypes(folder)
