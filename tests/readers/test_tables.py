"""Every ordinary way of saving a table gives the clean file's result."""

import csv
import gzip
import io
import json
from datetime import date

import numpy as np
import pytest
from pydantic import ValidationError

from kinfold.core.errors import InputError
from kinfold.core.readers import containers, files
from kinfold.worker.analyses.dataset import DatasetSpec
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
    "CRLF": lambda rows: text(rows, end="\r\n"),
    "bare CR": lambda rows: text(rows, end="\r"),
    "no final newline": lambda rows: text(rows)[:-1],
    "byte-order mark": lambda rows: b"\xef\xbb\xbf" + text(rows),
    "Windows text": lambda rows: text(rows).decode().encode("cp1252"),
    "UTF-16": lambda rows: text(rows, "\t").decode().encode("utf-16"),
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


def test_a_cell_may_span_lines(upload):
    data = upload("phenotypes", 'id,"plant\nheight",note\nA,1,"lodged,\nthen cut"\nB,2,\n').data
    assert data.labels("note") == ["lodged, then cut", None]
    assert data.numbers("plant height").tolist() == [1, 2]


def test_a_workbook_keeps_its_ids_and_dates(upload):
    data = upload("phenotypes", workbook(a=[["id", "sown", "y"], [4226, date(2024, 5, 3), 0.1], ["007", None, 2]])).data
    assert data.table.rows() == [("4226", "2024-05-03", "0.1"), ("007", None, "2")]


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
