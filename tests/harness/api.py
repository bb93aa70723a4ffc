"""A running service as tests see it."""

import json
import time
import weakref
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path

import httpx
import polars as pl

WAIT = {"Prefer": "wait=60"}
PATIENCE = 240


def eventually(condition, seconds=PATIENCE):
    """The first true value of `condition`. The limit only ends a test that would hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "What the test waited for never happened."
        time.sleep(0.05)
    return value


def path_of(resource):
    """Of a dataset or job, given as an id or as its JSON."""
    id_ = resource if isinstance(resource, str) else resource["id"]
    return f"/v1/{'datasets' if id_.startswith('ds_') else 'jobs'}/{id_}"


def check_schema(resource):
    """Every result that a test fetches is held against the schema that OpenAPI publishes."""
    from kinfold.service.api.schemas import Dataset, Job

    (Dataset if "kind" in resource else Job).model_validate(resource)


class Api:
    def __init__(self, url, key=None):
        self.url = url
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        transport = httpx.HTTPTransport(trust_env=False)
        self.http = httpx.Client(base_url=url, headers=headers, timeout=PATIENCE, transport=transport, trust_env=False)
        # Tests make clients freely. Sockets left open would warn in whichever later test collects them.
        weakref.finalize(self.http, transport.close)

    def get(self, resource, **request):
        answer = self.http.get(path_of(resource), **request)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def wait(self, resource):
        """The dataset or job once it has ended, however it ended."""

        def ended():
            found = self.get(resource, headers=WAIT)
            return found["status"] not in ("queued", "running") and found

        check_schema(found := eventually(ended))
        return found

    def succeeded(self, resource):
        found = self.wait(resource)
        assert found["status"] == "succeeded", found["error"]
        return found

    def post_files(self, kind, *paths, headers=None, **options):
        """The raw answer to an upload, without waiting."""
        with ExitStack() as stack:
            files = [("file", (Path(path).name, stack.enter_context(Path(path).open("rb")))) for path in paths]
            form = {"kind": kind, "options": json.dumps(options)}
            return self.http.post("/v1/datasets", data=form, files=files, headers=headers)

    def dataset(self, kind, *paths, **options):
        """An upload's JSON, once it has succeeded."""
        return self.succeeded(accepted(self.post_files(kind, *paths, **options)))

    def upload(self, kind, *paths, **options):
        return self.dataset(kind, *paths, **options)["id"]

    def records(self, kind, records, **options):
        """The id of a dataset sent as JSON rows."""
        body = {"kind": kind, "records": records, "options": options}
        return self.succeeded(accepted(self.http.post("/v1/datasets", json=body)))["id"]

    def upload_failure(self, kind, *paths, **options):
        return self._error(self.post_files(kind, *paths, **options))

    def submit(self, spec, **request):
        return accepted(self.http.post("/v1/jobs", json=spec, **request))

    def run(self, spec):
        return self.succeeded(self.submit(spec))

    def failure(self, spec):
        """`code` and `message`, whether they came as a 422 or as a failed job."""
        return self._error(self.http.post("/v1/jobs", json=spec))

    def _error(self, answer):
        if answer.status_code == 422:
            return answer.json() | {"message": answer.json()["detail"]}
        found = self.wait(accepted(answer))
        assert found["status"] == "failed", f"It {found['status']}."
        return found["error"]

    def table(self, resource, name):
        answer = self.http.get(f"{path_of(resource)}/tables/{name}", params={"format": "parquet"})
        assert answer.status_code == 200, answer.text
        return pl.read_parquet(BytesIO(answer.content))

    def point(self, alias, target):
        """The alias, once it has been moved."""
        answer = self.http.put(f"/v1/aliases/{alias}", json={"target": target})
        assert answer.status_code == 200, answer.text
        return answer.json()

    def is_ready(self):
        return self._passes("/readyz")

    def is_alive(self):
        return self._passes("/healthz")

    def _passes(self, probe):
        try:
            return self.http.get(probe).is_success
        except httpx.TransportError:
            return False


def accepted(answer):
    assert answer.status_code == 202, answer.text
    return answer.json()
