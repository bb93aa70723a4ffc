"""Every ordinary way of saving a table gives the clean file's result."""

import csv
import gzip
import io
import json
from datetime import date

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from pydantic import ValidationError

from kinfold.core.base.errors import InputError
from kinfold.core.data.ids import colliding_ids
from kinfold.core.readers import containers, files
from kinfold.worker.datasets.run import DatasetSpec
from tests.readers.formats import text, workbook, zipped

IDS = ["02003", "33-16", "Müller 2", "W10004_1020/PHK76"]
TABLES = {
    "phenotypes": [
        ["id", "height", "yield"],
        *map(list, zip(IDS, [1.5, "NA", -2.125, 10], [2265, 3.5, 4, 5], strict=True)),
    ],
    "genotypes": [
        ["id", "m1", "m2", "m3"],
        *map(list, zip(IDS, [0, 1, 2, 0.5], [2, "NA", 0, 1], [1, 1, 0, 2], strict=True)),
    ],
    "pedigree": [["id", "sire", "dam"], *map(list, zip(IDS, [0, 0, *IDS[:2]], [0, 0, *IDS[1:3]], strict=True))],
    "kinship": [["id", *IDS], *([name, *row] for name, row in zip(IDS, (np.eye(4) + 0.25).tolist(), strict=True))],
}


def quoted(rows, separator=",", quoting=csv.QUOTE_NONNUMERIC):
    csv.writer(file := io.StringIO(), delimiter=separator, quoting=quoting).writerows(rows)
    return file.getvalue()


def decimal_commas(rows):
    return [[str(cell).replace(".", ",") for cell in row] for row in rows]


def numbered(rows, start):
    return [["", *rows[0]], *([i, *row] for i, row in enumerate(rows[1:], start))]


SAVED = {
    "tabs": lambda rows: text(rows, "\t"),
    "semicolons and decimal commas": lambda rows: text(decimal_commas(rows), ";"),
    "tabs and decimal commas": lambda rows: text(decimal_commas(rows), "\t"),
    "quoted decimal commas": lambda rows: quoted(decimal_commas(rows)),
    "spaces": lambda rows: quoted(rows, " "),
    "aligned with spaces": lambda rows: quoted(rows, "|").replace("|", "    "),
    "spaces after commas": lambda rows: text(rows, ", "),
    "all quoted": lambda rows: quoted(rows, quoting=csv.QUOTE_ALL),
    "spaces that do not break": lambda rows: text(rows).decode().replace(" ", "\u00a0"),
    "CRLF": lambda rows: text(rows, end="\r\n"),
    "bare CR": lambda rows: text(rows, end="\r"),
    "no final newline": lambda rows: text(rows)[:-1],
    "byte-order mark": lambda rows: b"\xef\xbb\xbf" + text(rows),
    "Windows text": lambda rows: text(rows).decode().encode("cp1252"),
    "UTF-16": lambda rows: text(rows, "\t").decode().encode("utf-16"),
    "UTF-16 without its mark": lambda rows: text(rows, "\t").decode().encode("utf-16-le"),
    "gzip": lambda rows: gzip.compress(text(rows)),
    "zip": lambda rows: zipped(("trial/data.csv", text(rows))),
    "xlsx": lambda rows: workbook(data=[["Trial of 2024"], [], *rows], empty=[]),
    "JSON records": lambda rows: json.dumps([dict(zip(rows[0], row, strict=True)) for row in rows[1:]]),
    "titles": lambda rows: b"Yield trial, 2024\nExported by J. Doe\n\n" + text(rows),
    "padded titles": lambda rows: text([["Yield trial"] + [""] * (len(rows[0]) - 1), *rows]),
    "empty rows": lambda rows: text([*rows[:2], [], [""] * len(rows[0]), *rows[2:], []]),
    "trailing separators": lambda rows: text(rows, end=",\n"),
    "trailing separators below the header": lambda rows: text(rows[:1]) + text(rows[1:], end=",\n"),
    "R's row names": lambda rows: quoted([rows[0][1:], *rows[1:]], "\t"),
    "an empty corner": lambda rows: quoted([["", *rows[0][1:]], *rows[1:]]),
    "R's row numbers": lambda rows: quoted(numbered(rows, 1)),
    "R's row numbers under a short header": lambda rows: quoted([rows[0], *numbered(rows, 1)[1:]], " "),
    "pandas's index": lambda rows: text(numbered(rows, 0)),
}


def content(dataset):
    data = dataset.data
    values = {
        "phenotypes": lambda: [data.numbers(name) for name in ("height", "yield")],
        "genotypes": lambda: [dataset.marker_column("marker"), dataset.dosages],
        "pedigree": lambda: data.parents,
        "kinship": lambda: data.matrix,
    }
    return data.ids, values[dataset.kind]()


@pytest.mark.parametrize("kind", TABLES)
def test_every_way_of_saving_gives_the_clean_result(upload, subtests, kind):
    clean = content(upload(kind, text(TABLES[kind])))
    assert sorted(clean[0]) == IDS
    for name, save in SAVED.items():
        with subtests.test(name):
            np.testing.assert_equal(content(upload(kind, save(TABLES[kind]))), clean)


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b"", "empty_file"),
        (b"\n \n", "empty_file"),
        (b"%PDF-1.4\n\x00\x01", "unreadable_file"),
        (b"PK\x03\x04..", "damaged_file"),
    ],
)
def test_what_is_no_table_is_refused(upload, kind, content, code):
    assert upload.refusal(kind, content).startswith(code)


@pytest.mark.parametrize("kind", ["phenotypes", "genotypes", "pedigree"])
@pytest.mark.parametrize("change", [lambda row: row[:-1], lambda row: [*row, 1]])
def test_a_ragged_row_is_named(upload, kind, change):
    rows = TABLES[kind]
    assert upload.refusal(kind, text([*rows[:2], change(rows[2]), *rows[3:]])).startswith("ragged_row: Row 3 of")


def test_a_short_header_that_a_spreadsheet_padded_is_not_shifted(upload):
    assert upload.refusal("phenotypes", "height,yield,\nA,1,2\nB,3,4\n").startswith("ragged_row")


def test_an_unclosed_quote_swallows_no_records(upload):
    assert upload.refusal("phenotypes", 'id,y,note\nA,1,"tall\nB,2,\nC,3,\n').startswith("unbalanced_quotes: Row 2")


@pytest.mark.parametrize("name", ["Été", "A−1", "小麦", "Ünal", "ñ", "Сулу", "A°"])
def test_utf8_is_never_taken_for_windows_text(upload, name):
    assert upload("phenotypes", f"id;y\n{name};1\n").data.ids == [name]


@pytest.mark.parametrize(
    ("encoding", "ids"),
    [
        *(("cp1252", [name, "B"]) for name in ["Peña", "Thérèse", "Søren", "Ração", "Œuf", "Größe", "m³", "L’été"]),
        *(("cp1252", [name, "B"]) for name in ["Muñoz", "Ibáñez", "Città", "Umeå", "goût"]),
        ("cp1252", ["Ordóñez", "Andrés", "Ramón"]),
        ("cp1250", ["Wałęsa", "Żyto"]),
        ("cp1250", ["Dvořák", "Kříž"]),
        ("gb18030", ["京科968", "农大108"]),
    ],
)
@pytest.mark.parametrize("plain_rows", [0, 500])
def test_the_encoding_is_found_and_named(upload, encoding, ids, plain_rows):
    ids = [*ids, *(f"L{i}" for i in range(plain_rows))]
    dataset = upload("phenotypes", ("id,y\n" + "".join(f"{name},1.5\n" for name in ids)).encode(encoding))
    assert (dataset.data.ids, dataset.summary.encoding) == (ids, encoding)


def test_the_sample_for_the_encoding_may_end_within_a_character(upload, monkeypatch):
    for size in (20, 21, 22):
        monkeypatch.setattr(files, "_SAMPLE", size)
        for ids in (["小麦小麦小麦小麦"], ["A" * (size - 6) + "é"]):
            assert upload("phenotypes", f"id,y\n{ids[0]},1\n").data.ids == ids


def test_an_encoding_can_be_given(upload):
    content = "id,y\nGyőző,1\n".encode("cp1250")
    assert upload("phenotypes", content, encoding="windows-1250").data.ids == ["Győző"]
    assert upload("phenotypes", "id,y\nБезостая,1\n".encode("cp1251"), encoding="cp1251").data.ids == ["Безостая"]
    assert "`encoding`" in upload.refusal("phenotypes", content, encoding="utf-8")


@pytest.mark.parametrize("kind", TABLES)
def test_an_accent_is_the_same_however_it_is_encoded(upload, kind):
    decomposed = text(TABLES[kind]).decode().replace("ü", "u\u0308", 1)
    np.testing.assert_equal(content(upload(kind, decomposed)), content(upload(kind, text(TABLES[kind]))))


def test_stored_ids_match_new_uploads_unless_they_would_collide(upload):
    old = upload("pedigree", "id,sire,dam\nA,0,0\nB,0,0\nC,0,0\n")
    ids = ["Jose\u0301", "Jos\u00e9", "Rene\u0301"]
    (old.folder / "dataset.json").write_text(json.dumps({"format_version": 1, "ids": ids}))
    assert old.data.ids == ["Jose\u0301", "Jos\u00e9", "Ren\u00e9"]
    assert "Ren" not in colliding_ids(old.data.ids)[0].message
    combined = upload.combine(old, upload("pedigree", "id,sire,dam\nD,Rene\u0301,0\n"))
    assert (combined.summary.individuals, list(combined.warnings)) == (4, ["colliding_ids"])


@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_a_long_file_reads_alike_whether_or_not_a_late_cell_needs_its_quotes(upload, separator):
    rows = [f'"A{i}"{separator}{"x" * 500}{separator} {i}.5\n' + "\n" * (i == 7) for i in range(2500)]
    start = "".join([separator.join(["id", "note", "y"]) + "\n", *rows])
    plain, quoted = (
        upload("phenotypes", start + separator.join(["B", note, "1"])).data for note in ("a", f'"a{separator}""b"""')
    )
    assert plain.table[:-1].equals(quoted.table[:-1])
    assert plain.places.equals(quoted.places)
    assert (plain.table.row(2499)[::2], plain.places[-1]) == (("A2499", "2499.5"), "row 2503 of 'data.txt'")
    assert quoted.table[-1, "note"] == f'a{separator}"b"'


def test_a_cell_may_span_lines(upload):
    data = upload("phenotypes", 'id,"plant\nheight",note\nA,1,"lodged,\nthen cut"\nB,2,\n').data
    assert data.labels("note") == ["lodged, then cut", None]
    assert data.numbers("plant height").tolist() == [1, 2]


def test_a_workbook_keeps_its_ids_and_dates(upload):
    data = upload("phenotypes", workbook(a=[["id", "sown", "y"], [4226, date(2024, 5, 3), 0.1], ["007", None, 2]])).data
    assert data.table.rows() == [("4226", "2024-05-03", "0.1"), ("007", None, "2")]


def edited_workbook(rows, edit):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for i, row in enumerate(rows):
            sheet.write_row(i, 0, row)
        edit(sheet)
    return file.getvalue()


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        ([1.234, "2.000,5"], {}, [1.234, 2000.5]),
        ([1.234, "1.234"], {"decimal": ","}, [1.234, 1234]),
        ([987, 123.456], {}, [987, 123.456]),
    ],
)
def test_a_number_is_never_parsed_again(upload, cells, options, expected):
    rows = [["id", "y"], *zip("AB", cells, strict=True)]
    for saved in (workbook(a=[["A title"], [], *rows]), SAVED["JSON records"](rows)):
        assert upload("phenotypes", saved, **options).data.numbers("y").tolist() == expected


def test_a_merged_cell_fills_its_rows(upload):
    def merge(sheet):
        sheet.merge_range("A1:C1", "Trial of 2024")
        sheet.merge_range("B3:B4", "north")

    rows = [[], ["id", "site", "y"], ["A", None, 1], ["B", None, 2], ["C", None, 3]]
    assert upload("phenotypes", edited_workbook(rows, merge)).data.labels("site") == ["north", "north", None]


def test_a_spreadsheets_errors_are_listed_and_never_analysed(upload):
    def break_formulas(sheet):
        for cell in ("B2", "B3", "C3"):
            sheet.write_formula(cell, "=1/0", None, "#DIV/0!")

    book = edited_workbook([["id", "y", "dam"], ["A", 1, "x"], ["B", 2, "x"], ["C", 3, "x"]], break_formulas)
    dataset = upload("phenotypes", book)
    assert dataset.result.tables["suspect_values"]["id"].to_list() == ["A", "B", "B"]
    for use in (lambda: dataset.data.numbers("y"), lambda: dataset.data.labels("dam")):
        with pytest.raises(InputError, match="#DIV/0!"):
            use()
    assert upload("phenotypes", book, missing=["#DIV/0!"]).data.labels("y") == [None, None, "3"]
    assert upload.refusal("pedigree", book).startswith("spreadsheet_error: Row 3")


def test_formulas_that_were_never_calculated_are_pointed_out(upload):
    book = workbook(a=[["id", "kg", "y"], ["A", 1.5, "=B2*2"], ["B", 2.5, "=B3*2"]])
    assert "'y'" in upload("phenotypes", book).warnings["only_zeros"]
    assert not upload("phenotypes", book, not_missing=[0]).warnings


@pytest.mark.parametrize("kind", ["phenotypes", "pedigree"])
@pytest.mark.parametrize("cell", ["D3", "F2", "F9"])
def test_a_note_beside_the_table_changes_nothing(upload, kind, cell):
    rows = [["calf", *TABLES[kind][0][1:]], *TABLES[kind][1:]]
    noted = edited_workbook(rows, lambda sheet: sheet.write(cell, "scored after rain"))
    np.testing.assert_equal(content(upload(kind, noted)), content(upload(kind, text(rows))))


def test_a_stray_cell_far_away_is_named_before_the_sheet_is_opened(upload):
    book = edited_workbook(TABLES["phenotypes"], lambda sheet: sheet.write("XFD1048576", "x"))
    assert "row 1048576 and column XFD" in upload.refusal("phenotypes", book)


def test_one_of_several_sheets_must_be_chosen(upload):
    book = workbook(north=[["id", "y"], ["A", 1]], south=[["id", "y"], ["B", 2]])
    assert "'north', 'south'. Name one in the `sheet` option" in upload.refusal("phenotypes", book)
    assert upload("phenotypes", book, sheet="south").data.ids == ["B"]
    assert "Did you mean 'south'" in upload.refusal("phenotypes", book, sheet="suoth")


def test_records_may_differ_in_their_keys_but_not_nest(upload):
    data = upload("phenotypes", '[{"y": 1.50, "id": 7}, {"id": "007", "site": "a\\tb"}]').data
    assert data.table.rows() == [("7", "1.50", None), ("007", None, "a\tb")]
    assert upload.refusal("phenotypes", '[{"id": "A"}, {"id": ["B"]}]').startswith("bad_record: Row 2")


def test_a_long_line_is_refused(upload, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE", 2**20)
    assert "limit of 1 MiB" in upload.refusal("genotypes", b"id,m\nA," + b"0" * 2**21)


@pytest.mark.parametrize("pack", [gzip.compress, lambda content: zipped(("a.csv", content))])
def test_what_unpacks_out_of_all_proportion_is_refused(upload, pack):
    assert "over 500 times its size" in upload.refusal("genotypes", pack(b"0" * 2**25))


def test_the_unpacked_size_is_limited(upload, monkeypatch):
    monkeypatch.setattr(containers, "MAX_UNPACKED", 2**20)
    assert "limit of 1 MiB" in upload.refusal("genotypes", zipped(("a.csv", b"0,1\n" * 2**19)))
    (path := upload.root / "a.gz").write_bytes(gzip.compress(b"0,1" * 2**20))
    with pytest.raises(InputError, match="limit of 1 MiB"):
        list(files.Source("a.gz", path).lines(limit=2**20))


def test_an_archive_writes_nothing_where_its_names_point(upload):
    assert upload("phenotypes", zipped(("../../escaped.csv", b"id,y\nA,1\n"))).data.ids == ["A"]
    assert not list(upload.root.parent.rglob("escaped.csv"))


@pytest.mark.parametrize(
    "spec",
    [
        {"kind": "phenotypes", "options": {"ploidy": 4}},
        {"kind": "phenotypes", "options": {"format": "vcf"}},
        {"kind": "genotypes", "options": {"ploidy": 4}, "sources": ["a", "b"]},
        {"kind": "kinship", "sources": ["a", "b"]},
        {"kind": "phenotypes", "sources": ["a", "a"]},
    ],
)
def test_what_would_be_ignored_is_refused(spec):
    with pytest.raises(ValidationError):
        DatasetSpec(**spec)


def test_a_spec_with_its_defaults_filled_in_is_still_valid():
    spec = DatasetSpec(kind="kinship")
    assert DatasetSpec.model_validate_json(spec.model_dump_json()) == spec


def test_a_spreadsheets_error_is_no_level_of_a_factor(bench):
    ids = [f"L{i // 3}" for i in range(30)]
    y = np.random.default_rng(0).normal(size=30)
    records = pl.DataFrame({"id": ids, "site": ["north", "south", "#REF!"] * 10, "y": y})
    data = {"phenotypes": bench.upload("phenotypes", records)}
    model = {"relationship": "identity"}
    refusal = bench.refusal("fit", data, traits=["y"], model=model | {"factors": ["site"]})
    assert refusal.startswith("spreadsheet_error: Column 'site' has a bad value in row 4")
    assert bench.refusal("fit", data, traits=["y"], model=model) == refusal
    assert bench.run("fit", data, traits=["y"], model=model | {"factors": []})["summary"]["n"].to_list() == [30]
