import pytest

from tests.harness import work
from tests.harness.api import Api
from tests.harness.processes import Service, free_port, kinfold_here

PORTAL = "https://portal.example"


@pytest.fixture(scope="session")
def data(api):
    return work.population(api)


@pytest.fixture
def busy(api, data):
    """A job that is running, and will be for as long as the test."""
    job = api.submit(work.endless(data))
    yield job
    api.http.delete(f"/v1/jobs/{job['id']}")


class Guarded(Service):
    """A service with keys, a portal, a listed webhook host and small limits."""

    def __init__(self, folder):
        self.hook_port = free_port()
        limits = {"max_upload_size": "2MB", "max_json_size": "50KB", "max_queued": 4, "memory_limit": "2GB"}
        limits |= {"max_fits": 500_000, "max_rows": 2 * 10**6, "sweep_seconds": 2}
        hooks = {"webhook_hosts": f"127.0.0.1:{self.hook_port}", "webhook_retry_seconds": 0.1}
        super().__init__(folder, cors_origins=PORTAL, **limits, **hooks)
        self.api = self.caller("wheat")

    def keys(self, *arguments):
        done = kinfold_here("keys", *arguments, **self.settings)
        assert done.exit_code == 0, done.stderr
        return done.stdout.strip()

    def caller(self, project, *flags):
        return Api(self.api.url, self.keys("create", "--project", project, *flags))


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    with Guarded(tmp_path_factory.mktemp("guarded")) as running:
        yield running
