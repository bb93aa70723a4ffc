import os
import signal
import time
from io import BytesIO

import polars as pl
import pytest
from python_calamine import CalamineWorkbook

from tests.harness import work
from tests.harness.api import path_of
from tests.harness.problems import problem
from tests.harness.processes import live_processes


@pytest.fixture(scope="module")
def job(api, data):
    return api.run(work.scan(data))


def test_a_page_is_sorted_and_filtered(api, job):
    query = {"sort": "p_value", "filter": "p_value:lt:0.5", "limit": 3}
    page = api.http.get(f"{path_of(job)}/tables/associations", params=query).json()
    expected = api.table(job, "associations").filter(pl.col("p_value") < 0.5).sort("p_value", maintain_order=True)
    assert (page["rows"], page["total"]) == (expected.head(3).to_dicts(), expected.height)


@pytest.mark.parametrize(("format", "separator"), [("csv", ","), ("tsv", "\t")])
def test_a_download_holds_the_whole_table(api, job, format, separator):
    answer = api.http.get(f"{path_of(job)}/tables/associations", params={"format": format})
    assert answer.headers["content-disposition"] == f'attachment; filename="associations.{format}"'
    downloaded = pl.read_csv(BytesIO(answer.content), separator=separator)
    assert downloaded["p_value"].equals(api.table(job, "associations")["p_value"])


@pytest.mark.parametrize("url", ["tables/associations", "tables/associations/download"])
@pytest.mark.parametrize("format", ["csv", "parquet", "xlsx"])
def test_a_download_is_filtered_sorted_and_then_cut(service, api, job, url, format):
    query = {"format": format, "filter": ["p_value:gt:0.01", "p_value:lt:0.9"], "sort": "-p_value", "limit": 50}
    before = set(service.data.glob(f"blobs/*/{job['id']}/*"))
    content = BytesIO(api.http.get(f"{path_of(job)}/{url}", params=query).raise_for_status().content)
    if format == "xlsx":
        header, *rows = (
            CalamineWorkbook.from_filelike(content).get_sheet_by_index(0, load_merged_cells=False).to_python()
        )
        markers = [row[header.index("marker")] for row in rows]
    else:
        markers = getattr(pl, f"read_{format}")(content)["marker"].to_list()
    passing = api.table(job, "associations").filter(pl.col("p_value").is_between(0.01, 0.9, "none"))
    assert markers == passing.sort("p_value", descending=True, maintain_order=True)["marker"][:50].to_list()
    assert set(service.data.glob(f"blobs/*/{job['id']}/*")) == before
    problem(api.http.get(f"{path_of(job)}/{url}", params=query | {"sort": "nothing"}), 422, "unknown_column")


@pytest.mark.parametrize(
    "view",
    [
        "tables/associations?format=csv",
        "tables/associations?format=parquet",
        "tables/associations/download?format=parquet&sort=p_value",
        "tables/associations/download?format=xlsx&limit=50",
        "plots/qq",
    ],
)
def test_a_download_can_be_resumed_and_is_not_sent_twice(api, job, view):
    url = f"{path_of(job)}/{view}"
    whole = api.http.get(url)
    tag, size = whole.headers["etag"], len(whole.content)
    time.sleep("xlsx" in view)  # A workbook has a date, to the second.
    rest = api.http.get(url, headers={"Range": "bytes=100-", "If-Range": tag})
    assert (rest.status_code, rest.headers["content-range"]) == (206, f"bytes 100-{size - 1}/{size}")
    assert rest.content == whole.content[100:]
    unchanged = api.http.get(url, headers={"If-None-Match": f'"other", W/{tag}'})
    assert (unchanged.status_code, unchanged.content, unchanged.headers["etag"]) == (304, b"", tag)
    other = api.http.get(f"{path_of(job)}/tables/summary?format=csv").headers["etag"]
    stale = api.http.get(url, headers={"Range": "bytes=100-", "If-Range": other, "If-None-Match": other})
    assert (stale.status_code, stale.content) == (200, whole.content)


def test_every_form_of_a_range(api, data):
    url = api.get(data["genotypes"])["files"][0]["url"]
    whole = api.http.get(url).content
    parts = {"0-0": whole[:1], "5-9": whole[5:10], "-7": whole[-7:], "3-999999999": whole[3:], "-999999999": whole}
    ignored = dict.fromkeys(["9-5", "-", "0-1,5-6", "x-y"], whole)
    for status, cases in ((206, parts), (200, ignored)):
        for text, content in cases.items():
            answer = api.http.get(url, headers={"Range": f"bytes={text}"})
            assert (answer.status_code, answer.content) == (status, content), text
    for text in (f"{len(whole)}-", "-0"):
        problem(answer := api.http.get(url, headers={"Range": f"bytes={text}"}), 416, "range_not_satisfiable")
        assert answer.headers["content-range"] == f"bytes */{len(whole)}"


def test_a_view_that_cannot_be_had_says_why(api, job):
    assert "associations" in problem(api.http.get(f"{path_of(job)}/tables/association"), 404, "not_found")["detail"]
    problem(api.http.get(f"{path_of(job)}/plots/nothing"), 404, "not_found")
    problem(api.http.get(f"{path_of(job)}/tables/associations?format=csv&cursor=5"), 422, "invalid_request")
    problem(api.http.get(f"{path_of(job)}/tables/associations?limit=10001"), 422, "invalid_request")
    problem(api.http.get(f"{path_of(job)}/tables/associations?sort=nothing"), 422, "unknown_column")


@pytest.mark.parametrize(
    ("view", "media_type", "start"),
    [
        ("plots/manhattan", "image/png", b"\x89PNG"),
        ("plots/qq?format=svg", "image/svg+xml", b"<"),
        ("tables/summary?format=xlsx", "application/vnd.openxml", b"PK"),
        ("report", "text/html", b"<!"),
    ],
)
def test_a_view_is_made_once_and_kept(service, api, job, view, media_type, start):
    def kept():
        return {path: path.stat().st_mtime_ns for path in service.data.glob(f"blobs/*/{job['id']}/view-*/*")}

    before, first = kept(), api.http.get(f"{path_of(job)}/{view}")
    assert first.headers["content-type"].startswith(media_type)
    assert first.content.startswith(start)
    assert "default-src 'none'" in first.headers["content-security-policy"]
    assert len(after := kept()) == len(before) + 1
    assert api.http.get(f"{path_of(job)}/{view}").content == first.content
    assert kept() == after


def test_the_api_outlives_the_process_that_draws(service, api, job):
    assert api.http.get(f"{path_of(job)}/plots/qq").is_success
    api_pid = service.events("Request answered")[-1]["pid"]
    children = [pid for pid, parent, _ in live_processes("ppid") if parent == api_pid]
    assert children
    for pid in children:
        os.kill(pid, signal.SIGKILL)
    statuses = [api.http.get(f"{path_of(job)}/plots/manhattan?format=svg").status_code for _ in range(3)]
    assert set(statuses) <= {200, 503}
    assert statuses[-1] == 200
    assert service.events("Request answered")[-1]["pid"] == api_pid


def test_a_large_table_is_paged_and_converted_like_a_small_one(api):
    data = work.population(api, 40, 30_000)
    job = api.run(work.scan(data) | {"model": {"method": "gblup"}, "heritability_grid": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]})
    table, url = api.table(job, "associations"), f"{path_of(job)}/tables/associations"
    assert table.height * table.width > 2_000_000
    assert api.http.get(url, params={"limit": 2}).json()["rows"] == table.head(2).to_dicts()
    problem(api.http.get(url, params={"sort": "nothing"}), 422, "unknown_column")
    top = api.http.get(url, params={"format": "parquet", "sort": "p_value", "limit": 20_000}).content
    assert pl.read_parquet(top).equals(table.sort("p_value", nulls_last=True, maintain_order=True).head(20_000))
