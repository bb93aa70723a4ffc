"""Downloads and plots that never end: their tables are replaced by named pipes, at which a reader waits for ever."""

import os
import socket
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from tests.harness.api import accepted, eventually, path_of

pytestmark = pytest.mark.xdist_group("guarded")

WORKBOOK, PLOT = "tables/markers?format=xlsx", "plots/marker_call_rate"


def helpers(service):
    return {pid for pid, line in service.family().items() if "anyio.to_process" in line}


def drafts(service):
    return list(service.data.glob("scratch/*"))


@contextmanager
def endless(service, caller, view, count):
    """Requests for this view of as many datasets, whose clients leave when the block ends."""
    datasets = [genotypes(caller) for _ in range(count)]
    with ExitStack() as clients:
        for dataset in datasets:
            for table in list(service.data.glob(f"blobs/*/{dataset}/*/tables/*.parquet")):
                table.unlink()
                os.mkfifo(table)
            client = clients.enter_context(socket.create_connection(("127.0.0.1", httpx.URL(caller.url).port)))
            head = f"GET {path_of(dataset)}/{view} HTTP/1.1\r\nHost: localhost\r\n"
            client.sendall(f"{head}Authorization: {caller.http.headers['authorization']}\r\n\r\n".encode())
        yield


def genotypes(caller):
    files = {"file": ("calls.csv", b"id,m1,m2\nA,0,2\nB,2,1\nC,1,0\n")}
    return caller.succeeded(accepted(caller.http.post("/v1/datasets", data={"kind": "genotypes"}, files=files)))["id"]


def gets(caller, view):
    return caller.http.get(f"{path_of(genotypes(caller))}/{view}").status_code == 200


def test_no_project_takes_every_helper_and_work_stops_when_its_client_leaves(guarded):
    greedy, other = guarded.caller("greedy"), guarded.caller("other")
    with endless(guarded, greedy, WORKBOOK, 3):
        eventually(lambda: len(drafts(guarded)) == 3)
        assert gets(greedy, PLOT)
        with endless(guarded, greedy, PLOT, 2):
            eventually(lambda: len(drafts(guarded)) == 5)
            assert gets(other, PLOT)
            assert gets(other, WORKBOOK)
            working = helpers(guarded)
            assert len(drafts(guarded)) >= 5
    eventually(lambda: not drafts(guarded) and len(working - helpers(guarded)) >= 2)
    assert gets(greedy, WORKBOOK)
