import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from kinfold.service.client import Client, KinfoldError, Resource
from tests.harness.processes import free_port
from tests.views.awkward import TRAIT


@pytest.fixture
def client(api):
    with Client(api.url) as client:
        yield client


@pytest.fixture
def flaky_url(api):
    """A proxy that passes every request on, but loses the first answer and replaces the second with a bare 502."""
    answers = []

    class Proxy(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name: value for name, value in self.headers.items() if name != "Host"}
            answers.append(answer := api.http.request(self.command, self.path, content=body, headers=headers))
            if len(answers) > 1:
                self.send_response_only(502 if len(answers) == 2 else answer.status_code)
                self.end_headers()
                self.wfile.write(answer.content)

        do_GET = do_POST = relay

    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_upload_that_is_sent_three_times_makes_one_whole_dataset(api, flaky_url, tmp_path):
    (file := tmp_path / "plots.csv").write_text("id,y\n007,1.5\n008,2.5\n")
    with Client(flaky_url) as client:
        dataset = client.upload("phenotypes", file, name="sent thrice", labels={"test": "flaky"})
    listed = api.http.get("/v1/datasets", params={"label": "test=flaky"}).json()["items"]
    assert [each["id"] for each in listed] == [dataset.id]
    assert (dataset["name"], dataset["summary"]["records"]) == ("sent thrice", 2)


def test_a_job_reports_progress_and_gives_frames_and_files(api, datasets, tmp_path):
    seen = []
    data = {kind: datasets[kind]["id"] for kind in ("genotypes", "phenotypes")}
    with Client(api.url, progress=seen.append) as client:
        job = client.run({"type": "gwas", "data": data, "traits": [TRAIT]})
        assert client.table(job, "summary").to_dicts() == job["summary"] == client.job(job.id)["summary"]
        assert client.save(job, "tables/summary", tmp_path / "new/summary.tsv").read_text().startswith("trait\t")
        client.delete(job)
        with pytest.raises(KinfoldError, match="not_found"):
            client.save(job, "report", tmp_path / "new/report.html")
    assert {each.id for each in seen} == {job.id}
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["summary.tsv"]


def test_rows_become_a_dataset_and_datasets_combine(client):
    seasons = [client.create_dataset("phenotypes", records=[{"id": "007", "y": y}]).id for y in (1.5, 2.5)]
    assert client.dataset(client.create_dataset("phenotypes", sources=seasons).id)["summary"]["records"] == 2


def test_refusals_and_failures_carry_the_services_own_words(client, datasets, tmp_path):
    data = {kind: datasets[kind]["id"] for kind in ("genotypes", "phenotypes")}
    with pytest.raises(KinfoldError, match="'nothing'") as refusal:
        client.submit({"type": "fit", "data": data, "traits": ["nothing"]})
    assert refusal.value.code == "unknown_trait"
    (file := tmp_path / "ragged.csv").write_text("id,m1,m2\na,0,1\nb,0,1,2,1\nc,1,1\n")
    with pytest.raises(KinfoldError, match=r"ragged\.csv"):
        client.upload("genotypes", file)


def test_waiting_can_time_out_and_a_job_can_be_cancelled(client):
    job = client.submit({"type": "simulate", "population": {"individuals": 5000, "markers": 20_000}})
    with pytest.raises(KinfoldError, match="still"):
        client.wait(job, timeout=0)
    with pytest.raises(KinfoldError, match="cancelled"):
        client.wait(client.cancel(job))


def test_a_service_that_stays_away_is_named():
    with (
        Client(url := f"http://127.0.0.1:{free_port()}", retry_for=0.3) as client,
        pytest.raises(KinfoldError, match=url),
    ):
        client.delete(Resource("jobs", {"id": "job_1"}))


@pytest.mark.parametrize("url", ["", "127.0.0.1:8000", "http://127.0.0.1:port"])
def test_what_is_not_a_url_is_refused_at_once(url):
    with pytest.raises(KinfoldError, match="must be like"):
        Client(url)


def test_the_client_loads_nothing_of_the_server():
    script = "import sys; from kinfold.service.client import Client; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"fastapi", "celery", "sqlalchemy", "pydantic", "scipy", "matplotlib", "kinfold.core"}
