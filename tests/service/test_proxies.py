"""The service behind a real nginx."""

import re

import pytest

from kinfold.service.client import Client
from tests.harness import work
from tests.harness.api import Api, accepted
from tests.harness.problems import problem
from tests.harness.processes import Service, kinfold_here
from tests.harness.servers import Nginx
from tests.stored.test_backups import RELEASED, ROWS

PREFIX = "/breeding/kinfold"


def test_without_keys_even_a_proxy_that_adds_no_header_is_refused(api, tmp_path):
    location = f"location / {{ proxy_pass {api.url}; proxy_http_version 1.0; }}"
    with Nginx(tmp_path, location).start() as proxy:
        problem(Api(proxy.url).http.get("/v1/jobs"), 403, "forwarded_request")


@pytest.fixture(scope="module")
def prefixed(tmp_path_factory):
    service = Service(tmp_path_factory.mktemp("prefixed"), "api", root_path=f"{PREFIX}/")
    kinfold_here("restore", RELEASED, **service.settings)
    service.key = kinfold_here("keys", "create", **service.settings).stdout.strip()
    try:
        yield service.answering()
    finally:
        service.stop()


@pytest.mark.parametrize("ending", ["/", ""], ids=["prefix stripped", "prefix passed on"])
def test_every_link_stays_under_the_prefix(prefixed, tmp_path, ending):
    location = f"location {PREFIX}/ {{ proxy_pass {prefixed.api.url}{ending}; }} location / {{ return 404; }}"
    with Nginx(tmp_path, location).start() as proxy:
        http = Api(proxy.url, prefixed.key).http
        accepted(created := http.post(f"{PREFIX}/v1/jobs", json=work.TINY))
        dataset = http.get(f"{PREFIX}/v1/datasets/{ROWS['genotypes']['id']}").json()
        [fit] = http.get(f"{PREFIX}/v1/jobs", params={"type": "fit"}).json()["items"]
        page = http.get(f"{PREFIX}/", follow_redirects=True).text
        assets = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page)
        assert len(assets) >= 3
        for link in (created.headers["location"], dataset["files"][0]["url"], fit["tables"][0]["url"], *assets):
            assert http.get(link).status_code == 200, link
        assert all(link.startswith(f"{PREFIX}/v1/jobs/") for link in (fit["report"], fit["plots"][0]["url"]))
        assert http.get(f"{PREFIX}/openapi.json").json()["servers"] == [{"url": PREFIX}]
        assert "POST" in http.put(f"{PREFIX}/v1/jobs").headers["allow"]
        with Client(f"{proxy.url}{PREFIX}", prefixed.key) as client:
            assert client.table(client.job(fit["id"]), "predictions").height == 12
