import re
import socket
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from kinfold.store.settings import Settings
from tests.harness import work
from tests.harness.api import eventually
from tests.harness.processes import kinfold


def test_a_request_id_leads_from_the_api_to_the_worker(service, api):
    answer = api.http.post("/v1/jobs", json=work.TINY, headers={"X-Request-Id": "nightly-17"})
    assert answer.headers["x-request-id"] == "nightly-17"
    ids = {"request_id": "nightly-17", "job_id": api.succeeded(answer.json())["id"]}
    eventually(
        lambda: service.events("Request answered", status=202, **ids) and service.events("Step ended", **ids), 30
    )


def test_metrics_count_requests_by_route_and_jobs_by_status(api):
    def sample(name, **labels):
        samples = [
            each for family in text_string_to_metric_families(api.http.get("/metrics").text) for each in family.samples
        ]
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())

    jobs = sample("kinfold_jobs", type="simulate", status="succeeded")
    misses = sample("kinfold_http_requests_total", route="/v1/jobs/{id}", status="404")
    api.run(work.TINY)
    api.http.get("/v1/jobs/none")
    assert sample("kinfold_jobs", type="simulate", status="succeeded") == jobs + 1
    assert sample("kinfold_http_requests_total", route="/v1/jobs/{id}", status="404") == misses + 1
    assert sample("kinfold_workers") == 1


@pytest.mark.parametrize(
    ("setting", "value"),
    [("database_url", "mysql://ana:hunter2@db/x"), ("cache_size", "much"), ("webhook_hosts", "https://lims.example")],
)
def test_a_bad_setting_is_named_and_its_value_is_not(tmp_path, setting, value):
    done = kinfold("serve", data_dir=tmp_path, **{setting: value})
    assert done.returncode == 1
    assert done.stderr.startswith(f"KINFOLD_{setting.upper()}: ")
    assert value not in done.stderr


def test_a_port_in_use_is_said_plainly(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = kinfold("serve", "--port", taken.getsockname()[1], data_dir=tmp_path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "--port" in done.stderr


def test_the_manual_lists_every_setting():
    page = (Path(__file__).parents[2] / "docs/deployment.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `KINFOLD_(\w+)`", page, re.MULTILINE)) == {
        name.upper() for name in Settings.model_fields
    }
