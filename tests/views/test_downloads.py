import csv
import zipfile

import polars as pl
import pytest
from python_calamine import CalamineWorkbook

from kinfold.core.base.errors import InputError
from kinfold.worker.views.downloads import export

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1+1", "\t=1+1", "\r=1+1", "＝1+1", "-1\n=1+1"]
ORDINARY = ["007", "33-16", "-0.5", "+1e-3", "-", "+", "a\tb", 'a "b", c', "a\r=1", "Müller", "{=1+1}", "http://a.test"]
MARKUP = ["<r><t>a</t></r></is><f>1+1</f><is><r></r>", "_x0041_"]
TEXTS = FORMULAS + ORDINARY + MARKUP


def exported(table, format, folder):
    table.write_parquet(folder / "table.parquet")
    export(folder / "table.parquet", format, folder / "download")
    return folder / "download"


@pytest.fixture
def table():
    return pl.DataFrame({"=id": TEXTS}).with_columns(value=-0.5, missing=float("nan"), count=-3, kept=True)


@pytest.mark.parametrize(("format", "separator"), [("csv", ","), ("tsv", "\t")])
def test_delimited_text_marks_formulas_and_changes_nothing_else(table, tmp_path, format, separator):
    with exported(table, format, tmp_path).open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file, delimiter=separator)
    assert header == ["'=id", "value", "missing", "count", "kept"]
    assert [row[0] for row in rows] == ["'" + text for text in FORMULAS] + ORDINARY + MARKUP
    assert rows[0][1:] == ["-0.5", "", "-3", "true"]


def test_a_workbook_holds_text_as_typed_and_no_formula(table, tmp_path):
    path = exported(table, "xlsx", tmp_path)
    with path.open("rb") as file:
        header, *rows = CalamineWorkbook.from_filelike(file).get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert header == table.columns
    assert rows == [[text, -0.5, "", -3, True] for text in TEXTS]
    sheet = zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")
    assert b"<f>" not in sheet
    assert b"hyperlink" not in sheet


def test_parquet_is_the_table_itself(table, tmp_path):
    assert pl.read_parquet(exported(table, "parquet", tmp_path)).equals(table.fill_nan(None))


def test_numbers_keep_every_digit(tmp_path):
    table = pl.DataFrame({"p_value": [1.2345678901234567e-300, 0.1 + 0.2]})
    assert pl.read_csv(exported(table, "csv", tmp_path)).equals(table)


@pytest.mark.parametrize("format", ["csv", "xlsx"])
def test_an_empty_table_keeps_its_header(table, tmp_path, format):
    content = exported(table.clear(), format, tmp_path)
    text = zipfile.ZipFile(content).read("xl/worksheets/sheet1.xml") if format == "xlsx" else content.read_bytes()
    assert b"missing" in text


@pytest.mark.parametrize(
    ("columns", "words"),
    [({"n": pl.int_range(1_048_576)}, "1,048,576 rows"), ({"id": pl.lit("x" * 40_000)}, "one cell")],
)
def test_what_a_worksheet_cannot_hold_is_refused(tmp_path, columns, words):
    with pytest.raises(InputError, match=words):
        exported(pl.select(**columns), "xlsx", tmp_path)
