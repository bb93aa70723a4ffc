"""The service across hosts: Redis, PostgreSQL, S3, the API, and two workers that share no folder."""

import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.harness.processes import KINFOLD, Process, Service, environment
from tests.harness.servers import Postgres, Redis, Seaweed


@dataclass
class Stack:
    folder: Path
    redis: Redis
    postgres: Postgres
    storage: Seaweed
    service: Service
    workers: list[Process]

    @property
    def api(self):
        return self.service.api

    def metric(self, name):
        lines = self.api.http.get("/metrics").text.splitlines()
        return next((float(line.split()[-1]) for line in lines if line.startswith(f"{name} ")), None)

    def mend(self):
        """Start whatever is not running, and wait until all of it answers."""
        for process in (self.redis, self.postgres, self.storage, self.service, *self.workers):
            if not process.is_running():
                process.start()
        self.service.ready().until(lambda: self.metric("kinfold_workers") == len(self.workers))


@contextmanager
def full_stack(**settings):
    """The API and the workers start together, on an empty database."""
    with ExitStack() as held:
        folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="kinfold-stack-")))
        folder.chmod(0o755)  # PostgreSQL may run as another user.
        servers = [held.enter_context(server(folder)) for server in (Redis, Postgres, Seaweed)]
        redis, postgres, storage = (server.start() for server in servers)
        urls = {"broker_url": redis.url, "database_url": postgres.new_database("kinfold"), "storage_url": storage.url}
        settings = {"workers": 1} | urls | storage.settings | settings
        service = Service(folder / "api", "api", **settings)
        workers = [
            Process([*KINFOLD, "worker"], folder / f"{name}.log", env=environment(data_dir=folder / name, **settings))
            for name in ("worker-1", "worker-2")
        ]
        for process in (service, *workers):
            held.callback(process.stop)
        stack = Stack(folder, redis, postgres, storage, service, workers)
        stack.mend()
        yield stack
