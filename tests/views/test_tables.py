import json

import polars as pl
import pytest

from kinfold.core.base.errors import InputError
from kinfold.worker.views.tables import has_plain_types, page


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "table[1].parquet"
    pl.DataFrame(
        {
            "id": ["007", "a,b", "x:eq:y", None, "Zed", "7"],
            "value": [0.5, float("nan"), -1.0, 0.5, float("inf"), 2.0],
            "rank": [3, 1, 2, 6, 5, 4],
            "kept": [True, False, True, None, True, False],
            "^.*$": [6, 5, 4, 3, 2, 1],
        }
    ).write_parquet(path)
    return path


def ranks(result):
    return [row["rank"] for row in result.rows]


def test_a_page_has_typed_columns_and_null_for_what_is_not_a_number(table):
    served = json.loads(page(table).model_dump_json())
    assert [column["type"] for column in served["columns"]] == ["string", "number", "integer", "boolean", "integer"]
    assert [row["value"] for row in served["rows"]] == [0.5, None, -1.0, 0.5, None, 2.0]
    assert served["rows"][0] == {"id": "007", "value": 0.5, "rank": 3, "kept": True, "^.*$": 6}
    assert (served["total"], served["next"]) == (6, None)


@pytest.mark.parametrize(
    ("sort", "expected"),
    [
        ("value", [2, 3, 6, 4, 1, 5]),
        ("-value", [4, 3, 6, 2, 1, 5]),
        ("-value,-rank", [4, 6, 3, 2, 5, 1]),
        ("rank,-rank", [1, 2, 3, 4, 5, 6]),
        ("^.*$", [4, 5, 6, 2, 1, 3]),
    ],
)
def test_sorting_puts_nulls_last_and_keeps_the_order_of_ties(table, sort, expected):
    assert ranks(page(table, sort=sort)) == expected


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        (["id:eq:007"], [3]),
        (["id:eq:x:eq:y"], [2]),
        (["id:ne:007"], [1, 2, 6, 5, 4]),
        (['id:in:7,"a,b"'], [1, 4]),
        (["id:in:"], []),
        (["id:contains:zE"], [5]),
        (["id:contains:.*"], []),
        (["id:eq:rank"], []),
        (["value:gt:0"], [3, 6, 4]),
        (["value:is:null"], [1, 5]),
        (["value:ge:5e-1", "kept:eq:true"], [3]),
        (["rank:lt:2.5"], [1, 2]),
        (["rank:le:1e300", "id:is:not_null"], [3, 1, 2, 5, 4]),
        (["rank:in:1,6"], [1, 6]),
        (["kept:in:false"], [1, 4]),
        (["^.*$:eq:6"], [3]),
    ],
)
def test_filters(table, filters, expected):
    result = page(table, filters=filters)
    assert (ranks(result), result.total) == (expected, len(expected))


def test_pages_of_a_table_full_of_ties_hold_every_row_once(tmp_path):
    path = tmp_path / "ties.parquet"
    pl.select(rank=pl.int_range(5000)).with_columns(tie=pl.col("rank") % 3).write_parquet(path, row_group_size=256)
    seen, cursor = [], None
    for _ in range(5):
        result = page(path, limit=999, cursor=cursor, sort="-tie", filters=["rank:ge:5"])
        seen, cursor = seen + ranks(result), result.next
    assert cursor is None
    assert seen == sorted(range(5, 5000), key=lambda rank: -(rank % 3))


def test_a_cursor_is_refused_under_another_order(table):
    with pytest.raises(InputError, match="same `sort`"):
        page(table, cursor=page(table, limit=2, sort="value").next)


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"limit": 0}, "from 1 to"),
        ({"cursor": "-1"}, "`next`"),
        ({"sort": "vaule"}, "Did you mean 'value'"),
        ({"sort": '"value'}, "unmatched double quote"),
        ({"sort": "\n"}, "column names"),
        ({"filters": ["value > 1"]}, "operators are"),
        ({"filters": ["value:gt:high"]}, "holds numbers"),
        ({"filters": ["value:gt:nan"]}, "holds numbers"),
        ({"filters": ["kept:eq:1"]}, "true or false"),
        ({"filters": ["id:is:empty"]}, "null or not_null"),
        ({"filters": ["rank:eq:1"] * 21}, "at most 20"),
    ],
)
def test_bad_parameters_are_explained(table, parameters, words):
    with pytest.raises(InputError, match=words):
        page(table, **parameters)


@pytest.mark.parametrize(("dtype", "plain"), [(pl.String, True), (pl.Int32, True), (pl.Categorical, False)])
def test_only_a_table_of_plain_types_may_be_sent_as_it_is_stored(tmp_path, dtype, plain):
    pl.DataFrame({"value": [0.5], "code": ["1"]}).cast({"code": dtype}).write_parquet(path := tmp_path / "t.parquet")
    assert has_plain_types(path) == plain


def test_a_page_of_a_wide_table_is_shorter_than_asked_and_leads_on(tmp_path):
    pl.DataFrame({f"trait{number}": range(2100) for number in range(500)}).write_parquet(path := tmp_path / "wide")
    first = page(path, limit=10_000)
    rest = page(path, limit=10_000, cursor=first.next)
    assert [row["trait0"] for row in (*first.rows, *rest.rows)] == list(range(2100))
    assert (len(first.rows), rest.next) == (2000, None)
