"""Downloads that never end: their tables are replaced by named pipes, at which a reader waits for ever."""

import os
import socket
from contextlib import ExitStack, contextmanager

import httpx
import pytest

from tests.harness import work
from tests.harness.api import eventually, path_of

pytestmark = pytest.mark.xdist_group("guarded")


def helpers(service):
    return {pid for pid, line in service.family().items() if "anyio.to_process" in line}


def drafts(service):
    return list(service.data.glob("scratch/*"))


@contextmanager
def endless_downloads(service, caller, count):
    """The clients leave when the block ends."""
    datasets = [caller.records("phenotypes", work.RECORDS) for _ in range(count)]
    with ExitStack() as clients:
        for dataset in datasets:
            [table] = service.data.glob(f"blobs/*/{dataset}/*/tables/columns.parquet")
            table.unlink()
            os.mkfifo(table)
            client = clients.enter_context(socket.create_connection(("127.0.0.1", httpx.URL(caller.url).port)))
            head = f"GET {path_of(dataset)}/tables/columns?format=xlsx HTTP/1.1\r\nHost: localhost\r\n"
            client.sendall(f"{head}Authorization: {caller.http.headers['authorization']}\r\n\r\n".encode())
        yield


def test_downloads_hold_up_no_plot_and_stop_when_their_clients_leave(guarded):
    greedy, other = guarded.caller("greedy"), guarded.caller("other")
    plotted = [caller.get(work.population(caller, 40, 60)["genotypes"]) for caller in (greedy, other)]
    with endless_downloads(guarded, greedy, 3), endless_downloads(guarded, other, 2):
        eventually(lambda: len(drafts(guarded)) == 5, 60)
        for caller, dataset in zip((greedy, other), plotted, strict=True):
            assert caller.http.get(dataset["plots"][0]["url"], timeout=90).status_code == 200
        working = helpers(guarded)
        assert len(drafts(guarded)) == 5
    eventually(lambda: not drafts(guarded) and len(working - helpers(guarded)) >= 2, 60)
    assert other.http.get(plotted[1]["tables"][0]["url"], params={"format": "xlsx"}).status_code == 200
