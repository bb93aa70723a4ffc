import hashlib
import socket
import uuid

import pytest

from tests.harness import work
from tests.harness.api import WAIT, accepted, eventually, path_of
from tests.harness.problems import problem

TABLE = b"id,height\nA,1.5\nB,2.5\n"


def post(api, *files, headers=WAIT, **form):
    parts = [("file", file) for file in files]
    return api.http.post("/v1/datasets", data={"kind": "phenotypes"} | form, files=parts, headers=headers)


def test_an_upload_is_read_and_its_file_comes_back_unchanged(api):
    answer = post(api, ("plots.csv", TABLE), name="Trial 1", labels='{"site": "MI"}')
    dataset = api.succeeded(accepted(answer))
    assert answer.headers["location"] == path_of(dataset)
    assert (dataset["name"], dataset["labels"], dataset["summary"]["records"]) == ("Trial 1", {"site": "MI"}, 2)
    [file] = dataset["files"]
    assert (file["size"], file["sha256"]) == (len(TABLE), hashlib.sha256(TABLE).hexdigest())
    assert api.http.get(file["url"]).content == TABLE


def test_a_file_of_many_batches_arrives_whole(api):
    content = b"".join(hashlib.sha256(bytes([i])).digest() + b"\r\n--" for i in range(256)) * 1100
    [file] = accepted(post(api, ("large.bin", content), headers=None))["files"]
    assert file["sha256"] == hashlib.sha256(content).hexdigest()
    assert api.http.get(file["url"]).content == content


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        ("../../plots.csv", "plots.csv"),
        ("C:\\Users\\ana\\plots.csv", "plots.csv"),
        ("récolte 100% [a]*#?.csv", "récolte 100% [a]*#?.csv"),
        ("..", "file"),
        ("é" * 300 + ".csv", "é" * 98 + ".csv"),
    ],
)
def test_a_file_name_is_only_a_name(api, sent, kept):
    [file] = api.succeeded(accepted(post(api, (sent, TABLE))))["files"]
    assert file["name"] == kept
    assert api.http.get(file["url"]).content == TABLE


def test_two_files_of_one_name_are_both_kept(api):
    dataset = api.succeeded(accepted(post(api, ("2023/plots.csv", TABLE), ("2024/plots.csv", b"id,height\nC,3\n"))))
    assert [file["name"] for file in dataset["files"]] == ["plots.csv", "2-plots.csv"]
    assert dataset["summary"]["records"] == 3


def test_records_and_sources(api):
    first, second = api.records("phenotypes", work.RECORDS), api.records("phenotypes", [{"id": 7, "height": 3}])
    body = {"kind": "phenotypes", "sources": [first, second]}
    combined = api.succeeded(accepted(api.http.post("/v1/datasets", json=body)))
    assert combined["summary"]["first_ids"] == ["A", "B", "C", "7"]
    assert [origin["id"] for origin in combined["provenance"]["inputs"]] == [first, second]


@pytest.mark.parametrize(
    ("form", "field"),
    [
        ({"kind": "markers"}, "kind"),
        ({"option": "{}"}, "option"),
        ({"options": "{ploidy: 4}"}, "options"),
        ({"options": '{"ploidi": 4}'}, "options.ploidi"),
        ({"labels": '{"year": 2024}'}, "labels.year"),
        ({"file": "plots.csv"}, "file"),
    ],
)
def test_a_bad_form_names_its_field(api, form, field):
    refusal = problem(post(api, ("plots.csv", TABLE), **form), 422, "invalid_request")
    assert [error["field"] for error in refusal["errors"]] == [field]


@pytest.mark.parametrize("fields", [{}, {"records": []}, {"records": work.RECORDS, "sources": ["ds_1"]}])
def test_json_needs_records_or_sources(api, fields):
    problem(api.http.post("/v1/datasets", json={"kind": "phenotypes"} | fields), 422, "invalid_request")


def test_an_unreadable_file_fails_and_can_still_be_fetched(api):
    dataset = api.wait(accepted(post(api, ("empty.csv", b""))))
    assert dataset["status"] == "failed"
    assert "empty.csv" in dataset["error"]["message"]
    assert api.http.get(dataset["files"][0]["url"]).content == b""
    problem(api.http.get(f"{path_of(dataset)}/tables/excluded"), 409, "no_result")


def unfinished_form(label):
    fields = {"kind": "phenotypes", "labels": f'{{"cut": "{label}"}}'}
    parts = [f'name="{name}"\r\n\r\n{value}\r\n' for name, value in fields.items()]
    parts.append('name="file"; filename="cut.csv"\r\n\r\n' + "A,1.5\n" * 1_000_000)
    return "".join(f"--x\r\nContent-Disposition: form-data; {part}" for part in parts).encode()


def test_an_upload_cut_off_midway_leaves_nothing(service, api):
    label, address = uuid.uuid4().hex, api.http.base_url
    head = "POST /v1/datasets HTTP/1.1\r\nHost: localhost\r\nContent-Type: multipart/form-data; boundary=x\r\n"
    with socket.create_connection((address.host, address.port)) as connection:
        connection.sendall(f"{head}Content-Length: 9000000\r\n\r\n".encode() + unfinished_form(label))
        [partial] = eventually(lambda: list(service.data.glob("scratch/*/files/cut.csv")))
    eventually(lambda: not partial.exists())
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    problem(api.http.post("/v1/datasets", content=unfinished_form(label), headers=headers), 400, "malformed_multipart")
    assert api.http.get("/v1/datasets", params={"label": f"cut={label}"}).json()["items"] == []


def test_a_retried_upload_makes_one_dataset(api):
    headers = {"Idempotency-Key": uuid.uuid4().hex}
    first, again = (accepted(post(api, ("plots.csv", TABLE), headers=headers)) for _ in range(2))
    assert first["id"] == again["id"]
    problem(post(api, ("plots.csv", TABLE + b"C,3\n"), headers=headers), 422, "idempotency_key_reused")


def test_deleting_frees_files_views_and_cached_arrays(service, api):
    data = work.population(api)
    job = api.run(work.scan(data, "gblup"))
    assert api.http.get(job["plots"][0]["url"]).is_success
    ids = [job["id"], *data.values()]

    def stored():
        return [
            path for id_ in ids for pattern in ("blobs/*", "cache") for path in service.data.glob(f"{pattern}/{id_}")
        ]

    assert {path.name for path in stored()} == set(ids)
    for id_ in ids:
        assert api.http.delete(path_of(id_)).status_code == 204
        problem(api.http.get(path_of(id_)), 404, "not_found")
    eventually(lambda: not stored())
